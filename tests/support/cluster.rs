//! A cluster on loopback, with slot migration and failover operations.

use std::collections::HashMap;
use std::time::Duration;

use redis::cluster::{ClusterClient, ClusterConnection};

use crate::{Client, Server, cmd, format_reply, wait_until};

const SLOT_COUNT: usize = 16_384;
pub const PRIMARIES: usize = 3;

pub struct Cluster {
    pub primaries: Vec<Server>,
    /// `replicas[i]` replicates `primaries[i]`.
    pub replicas: Vec<Server>,
}

impl Cluster {
    /// Starts three primaries, and a replica for each of the first `replica_count`.
    pub fn start(replica_count: usize) -> Self {
        let builder = Server::builder()
            .config("cluster-enabled", "yes")
            .config("cluster-node-timeout", 4000)
            .config("cluster-replica-validity-factor", 0);
        let start = |count| (0..count).map(|_| builder.clone().start()).collect();
        let cluster = Self { primaries: start(PRIMARIES), replicas: start(replica_count) };
        let slots: Vec<_> = (0..SLOT_COUNT).collect();
        let assignments =
            cluster.primaries.iter().zip(slots.chunks(SLOT_COUNT.div_ceil(PRIMARIES)));
        for (epoch, (primary, assigned_slots)) in (1..).zip(assignments) {
            primary.connect().assert_ok(cmd("CLUSTER ADDSLOTS").arg(assigned_slots));
            primary.connect().assert_ok(format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        }
        for (index, node) in cluster.nodes().enumerate() {
            for earlier in cluster.nodes().take(index) {
                node.connect().assert_ok(format!("CLUSTER MEET 127.0.0.1 {}", earlier.port()));
            }
        }
        for (replica, primary) in cluster.replicas.iter().zip(&cluster.primaries) {
            let (mut client, replicate_command) =
                (replica.connect(), format!("CLUSTER REPLICATE {}", get_node_id(primary)));
            wait_until("the replica knows its primary", || {
                client.try_run(&replicate_command).is_ok()
            });
            replica.wait_for_sync(primary);
        }
        cluster.wait_for_convergence();
        cluster
    }

    fn nodes(&self) -> impl Iterator<Item = &Server> {
        self.primaries.iter().chain(&self.replicas)
    }

    /// Returns cluster connections, which follow redirections and survive the failure of a node.
    pub fn connections(&self) -> impl Iterator<Item = ClusterConnection> + use<> {
        let client = ClusterClient::builder(self.nodes().map(Server::url))
            .min_retry_wait(1)
            .max_retry_wait(20)
            .connection_timeout(Duration::from_secs(30))
            .build()
            .unwrap();
        std::iter::repeat_with(move || client.get_connection().unwrap())
    }

    /// Waits until every node is up and reports the same roles, epochs and slots.
    pub fn wait_for_convergence(&self) {
        let mut clients: Vec<_> = self.nodes().map(Server::connect).collect();
        wait_until("all nodes report the same topology", || {
            let topologies: Vec<_> = clients.iter_mut().map(get_topology).collect();
            topologies.iter().all(|topology| *topology == topologies[0])
                && clients
                    .iter_mut()
                    .all(|node| node.query_string("CLUSTER INFO").contains("state:ok"))
        });
    }

    pub fn wait_for_promotion(&self, index: usize) {
        let mut client = self.primaries[index].connect();
        wait_until("the replica is promoted", || client.get_info_field("role") == "master");
        self.wait_for_convergence();
    }

    /// Returns the slots of `tags` in which the primary at `index` has keys.
    pub fn get_used_slots(&self, index: usize, tags: impl Iterator<Item = String>) -> Vec<i64> {
        let mut client = self.primaries[index].connect();
        let mut slots: Vec<_> =
            tags.map(|tag| client.query_int(format!("CLUSTER KEYSLOT {tag}"))).collect();
        slots.retain(|slot| client.query_int(format!("CLUSTER COUNTKEYSINSLOT {slot}")) > 0);
        slots
    }

    /// Migrates `slot` with `MIGRATE`, three keys at a time, as `redis-cli --cluster reshard` does.
    pub fn migrate_keys(&self, slot: i64, from: &Server, to: &Server) {
        let (mut source, mut target) = (from.connect(), to.connect());
        target.assert_ok(format!("CLUSTER SETSLOT {slot} IMPORTING {}", get_node_id(from)));
        source.assert_ok(format!("CLUSTER SETSLOT {slot} MIGRATING {}", get_node_id(to)));
        loop {
            let keys: Vec<String> = source.query(format!("CLUSTER GETKEYSINSLOT {slot} 3"));
            if keys.is_empty() {
                break;
            }
            source.run(cmd("MIGRATE 127.0.0.1").arg((to.port(), "", 0, 60_000, "KEYS", keys)));
        }
        let assign_command = format!("CLUSTER SETSLOT {slot} NODE {}", get_node_id(to));
        target.assert_ok(&assign_command);
        source.assert_ok(&assign_command);
    }

    /// Migrates `slot` atomically: a snapshot, a write stream, then the ownership change. Valkey
    /// and Redis have different commands for it.
    pub fn migrate_atomically(&self, slot: i64, from: &Server, to: &Server) {
        let (mut coordinator, list_jobs_command, success_state);
        if from.program().is_valkey() {
            (coordinator, list_jobs_command, success_state) =
                (from.connect(), "CLUSTER GETSLOTMIGRATIONS", "success");
            coordinator.assert_ok(format!(
                "CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {}",
                get_node_id(to)
            ));
        } else {
            (coordinator, list_jobs_command, success_state) =
                (to.connect(), "CLUSTER MIGRATION STATUS ALL", "completed");
            coordinator.run(format!("CLUSTER MIGRATION IMPORT {slot} {slot}"));
        }
        wait_until("the migration has ended", || {
            let jobs: Vec<HashMap<String, redis::Value>> = coordinator.query(list_jobs_command);
            let states: Vec<_> = jobs.iter().map(|job| format_reply(&job["state"])).collect();
            assert!(!states.contains(&"failed".to_owned()), "{jobs:?}");
            states.iter().all(|state| state == success_state)
        });
        // In Redis, the migration stays active on the source until it learns the slot's new owner.
        self.wait_for_convergence();
    }
}

fn get_node_id(node: &Server) -> String {
    node.connect().query_string("CLUSTER MYID")
}

/// Returns one sorted line per node: its id, then its epoch and slots if it owns any, or else its
/// primary's id.
fn get_topology(node: &mut Client) -> Vec<String> {
    let format_request = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [id, _, _, "-", _, _, epoch, _, ref slots @ ..] if !slots.is_empty() => {
            format!("{id} {epoch} {slots:?}")
        }
        [id, _, _, primary, ..] => format!("{id} {primary}"),
        _ => panic!("CLUSTER NODES has the line {line:?}"),
    };
    let mut nodes: Vec<_> =
        node.query_string("CLUSTER NODES").lines().map(format_request).collect();
    nodes.sort();
    nodes
}
