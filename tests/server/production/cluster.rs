//! Redis Cluster: slot migration and failover under load.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use redis::cluster::ClusterClient;

use super::load::{Workload, get_hash_tags};
use super::resync::assert_same_data;
use super::{MIB, count_bulk, get_filter_size, reserve_filter_of_size, select_quick_or_stress};
use test_support::cluster::{Cluster, PRIMARIES};
use test_support::{
    Client, Port, Server, cmd, get_module_path, get_project_path, run_for_stdout, run_python,
    wait_until,
};

/// Migrates used slots from each primary to the next, until `slot_count` have moved.
fn reshard_under_load(migrate: fn(&Cluster, i64, &Server, &Server), slot_count: usize) {
    let (cluster, mut load, mut moved_count) = (Cluster::start(PRIMARIES), Workload::new(), 0);
    load.run_during(cluster.connections(), |progress| {
        progress.wait_for_steps(300);
        for from in (0..PRIMARIES).cycle() {
            let (source, target) =
                (&cluster.primaries[from], &cluster.primaries[(from + 1) % PRIMARIES]);
            for slot in cluster
                .get_used_slots(from, get_hash_tags())
                .into_iter()
                .take(slot_count - moved_count)
            {
                migrate(&cluster, slot, source, target);
                progress.wait_for_steps(10);
                moved_count += 1;
            }
            cluster.wait_for_convergence();
            if moved_count == slot_count {
                break;
            }
        }
    });
    load.assert_stored_in(&mut cluster.connections().next().unwrap());
    for (primary, replica) in cluster.primaries.iter().zip(&cluster.replicas) {
        assert_same_data(primary, replica);
    }
    println!("{moved_count} slots moved: {}", load.format_summary());
}

#[test]
fn nothing_is_lost_while_slots_move_key_by_key() {
    reshard_under_load(Cluster::migrate_keys, select_quick_or_stress(12, 1000));
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9"]
fn nothing_is_lost_in_atomic_slot_migration() {
    reshard_under_load(Cluster::migrate_atomically, select_quick_or_stress(6, 100));
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9"]
fn a_target_ignores_its_limits_only_during_an_atomic_migration() {
    let cluster = Cluster::start(0);
    let [source, target, _] = &cluster.primaries[..] else { unreachable!() };
    let (mut from, mut to) = (source.connect(), target.connect());
    from.run("BF.ADD {b} item");
    // Slows the snapshot, so that later `COPY` commands reach the target in the write stream.
    from.assert_ok("CONFIG SET rdb-key-save-delay 20000");
    to.assert_ok("CONFIG SET bf.max-filter-bytes 1");
    let slot = from.query_int("CLUSTER KEYSLOT b");
    let copy_count = thread::scope(|scope| {
        scope.spawn(|| cluster.migrate_atomically(slot, source, target));
        let copy = |index: &i64| {
            thread::sleep(Duration::from_millis(10));
            from.try_run(format!("COPY {{b}} {{b}}{index}")).is_ok()
        };
        (0..200).take_while(copy).count() as i64
    });
    assert_eq!(to.query_int("DBSIZE"), 1 + copy_count);
    assert_eq!(to.query_int("BF.EXISTS {b} item"), 1);
    to.assert_error_contains("COPY {b} {b}rejected", "failed to copy");
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9"]
fn merges_continue_during_atomic_slot_migration() {
    let cluster = Cluster::start(0);
    let [source, target, _] = &cluster.primaries[..] else { unreachable!() };
    let mut from = source.connect();
    from.run_pipeline([
        "CMS.INITBYDIM {b}sum 9 2",
        "CMS.INITBYDIM {b}one 9 2",
        "CMS.INCRBY {b}one a 1",
    ]);
    from.assert_ok("CONFIG SET rdb-key-save-delay 50000");
    let slot = from.query_int("CLUSTER KEYSLOT b");
    let merge_count = thread::scope(|scope| {
        scope.spawn(|| cluster.migrate_atomically(slot, source, target));
        let merge = |_: &i64| {
            thread::sleep(Duration::from_millis(5));
            from.try_run("CMS.MERGE {b}sum 2 {b}sum {b}one").is_ok()
        };
        (0..200).take_while(merge).count() as i64
    });
    assert_eq!(target.connect().query_ints("CMS.QUERY {b}sum a"), [merge_count]);
}

#[test]
fn a_merge_across_slots_is_rejected() {
    let cluster = Cluster::start(0);
    for merge in ["CMS.MERGE {b}to 1 {f}from", "TDIGEST.MERGE {b}to 2 {b}from {f}from"] {
        cluster.primaries[0].connect().assert_error_contains(merge, "CROSSSLOT");
    }
    // The first primary owns both slots. The server checks a script's calls on a separate code
    // path.
    let mut client = cluster.primaries[0].connect();
    client.assert_ok("CMS.INITBYDIM {b}to 9 2");
    client.assert_ok("CMS.INITBYDIM {f}from 9 2");
    let script = "return redis.call('CMS.MERGE', KEYS[1], 1, '{f}from')";
    client.query_error(cmd("EVAL").arg((script, 1, "{b}to")));
    client.assert_error_contains("CMS.MERGE {b}to 9 {b}to", "wrong number of keys");
}

#[test]
fn writes_acknowledged_by_a_replica_survive_a_failover() {
    let (mut cluster, mut load) = (Cluster::start(PRIMARIES), Workload::new());
    load.run_during(cluster.connections(), |progress| {
        for index in 0..select_quick_or_stress(1, PRIMARIES) {
            progress.wait_for_steps(select_quick_or_stress(500, 10_000));
            assert!(!cluster.get_used_slots(index, get_hash_tags()).is_empty());
            progress.allow_write_loss(|| {
                cluster.replicas[0].wait_for_sync(&cluster.primaries[index]);
                // Dropping the primary is `kill -9`.
                cluster.primaries[index] = cluster.replicas.remove(0);
                cluster.wait_for_promotion(index);
            });
        }
        progress.wait_for_steps(500);
    });
    load.assert_stored_in(&mut cluster.connections().next().unwrap());
    println!("{} failovers: {}", PRIMARIES - cluster.replicas.len(), load.format_summary());
}

#[test]
fn migrate_fails_above_the_targets_bulk_limit_and_the_source_keeps_the_filter() {
    let limit = select_quick_or_stress(8, 512) * MIB;
    // A filter that is near its capacity does not compress either.
    let source = Server::builder().config("rdbcompression", "no").start();
    let target = Server::builder().config("proto-max-bulk-len", limit).start();
    let (mut client, items) = (source.connect(), 0..limit as u64 / 1000);
    let migrate = |key| format!("MIGRATE 127.0.0.1 {} {key} 0 100000", target.port());
    for (key, bytes) in [("under", limit - limit / 200), ("over", limit)] {
        reserve_filter_of_size(&mut client, key, bytes);
        count_bulk(&mut client, "BF.BULKADD", key, items.clone());
    }
    let sizes = ["under", "over"].map(|key| get_filter_size(&mut client, key));

    let start = Instant::now();
    client.assert_ok(migrate("under"));
    let duration = start.elapsed();
    let error = client.query_error(migrate("over"));
    assert_eq!(count_bulk(&mut client, "BF.BULKEXISTS", "over", items.clone()), items.end);

    target.connect().assert_ok(format!("CONFIG SET proto-max-bulk-len {}", 2 * limit));
    // The source can still cache the connection that the target closed.
    wait_until("MIGRATE succeeds", || client.try_run(migrate("over")).is_ok());
    for key in ["under", "over"] {
        assert_eq!(
            count_bulk(&mut target.connect(), "BF.BULKEXISTS", key, items.clone()),
            items.end
        );
    }
    println!(
        "MIGRATE moves {} bytes in {duration:.1?}; {} bytes get {error:?}",
        sizes[0], sizes[1]
    );
}

#[test]
fn the_example_spreads_one_filter_over_all_primaries() {
    let cluster = Cluster::start(0);
    let output = run_python("examples/sharded_filter.py", &cluster.primaries[0], &[]);
    let numbers: Vec<u64> =
        output.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    let [found, 20_000, false_positives, 20_000] = numbers[..] else { panic!("{output}") };
    assert_eq!(found, 20_000);
    // At the example's rate of 0.01 the mean is at most 200, and six standard deviations are 85.
    assert!(false_positives <= 285, "{output}");
    assert!(cluster.primaries.iter().all(|primary| primary.connect().query_int("DBSIZE") > 0));
}

/// A child process that gets `SIGTERM` on drop, so that it can stop its servers.
struct ScriptProcess(Child);

impl Drop for ScriptProcess {
    fn drop(&mut self) {
        run_for_stdout(Command::new("sh").arg("-c").arg(format!("kill {}", self.0.id())));
        self.0.wait().unwrap();
    }
}

#[test]
fn the_cluster_script_starts_three_primaries_and_three_replicas_and_keeps_their_data() {
    let (ports, data) = ([(); 6].map(|()| Port::reserve()), tempfile::tempdir().unwrap());
    for is_new in [true, false] {
        let mut command = Command::new(get_project_path("scripts/cluster.sh"));
        command.arg(get_module_path()).arg(data.path()).stdout(Stdio::piped());
        command.args(ports.iter().map(|port| port.number.to_string()));
        let mut script = ScriptProcess(command.spawn().unwrap());
        let mut lines = BufReader::new(script.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("is ready")));

        let urls = ports.each_ref().map(|port| format!("redis://127.0.0.1:{}", port.number));
        let is_primary = |url: &&String| {
            let mut node = Client::connect(url, Default::default());
            node.get_info_field("role") == "master"
        };
        assert_eq!(urls.iter().filter(is_primary).count(), 3);
        let mut cluster = ClusterClient::new(urls).unwrap().get_connection().unwrap();
        assert_eq!(cmd("BF.ADD seen a").query(&mut cluster), Ok(is_new));
    }
}

#[test]
fn every_shard_sweeps_its_windows_and_replicates_the_sweep() {
    let cluster = Cluster::start(PRIMARIES);
    let mut connection = cluster.connections().next().unwrap();
    let keys = || (0..60).map(|number| format!("window{number}"));
    for key in keys() {
        cmd(&format!("BF.INSERT {key} WINDOW 1s ITEMS"))
            .arg((0..500).collect::<Vec<_>>())
            .exec(&mut connection)
            .unwrap();
    }
    for key in keys() {
        let usage = cmd(&format!("MEMORY USAGE {key}"));
        wait_until("the items are freed", || usage.query::<i64>(&mut connection).unwrap() < 300);
    }
    for (primary, replica) in cluster.primaries.iter().zip(&cluster.replicas) {
        assert_same_data(primary, replica);
    }
}
