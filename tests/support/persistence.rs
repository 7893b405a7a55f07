//! Checks that data survives each persistence, replication and copy mechanism.

use std::collections::BTreeMap;

use super::builder::ServerBuilder;
use super::client::{Client, cmd};
use super::server::Server;

/// Redis 6.2 reports, replicates and (for modules) sets expiries only as relative times, so they
/// drift by the process's scheduling delay.
const RELATIVE_EXPIRY_DRIFT_MS: i64 = 1000;

/// Runs `write` on a new server, and asserts that each key of database 0 then has
/// the same digest and expiry after replication, AOF replay, AOF rewrite, an RDB
/// restart, `DUMP` and `RESTORE`, and `COPY`. Keys must live for a minute or more.
///
/// Returns the server with the restored data, for further checks.
#[track_caller]
pub fn assert_persists_and_replicates(
    builder: ServerBuilder,
    write: impl FnOnce(&mut Client),
) -> Server {
    let mut server = builder.config("appendonly", "yes").start();
    let replica = server.start_replica();
    write(&mut server.connect());
    let expected = KeyspaceSnapshot::capture(&server);
    assert!(!expected.keys.is_empty(), "nothing was written");

    replica.wait_for_sync(&server);
    expected.assert_matches(&replica, "the replication stream");
    drop(replica);
    expected.assert_matches(&server.start_replica(), "a full sync");

    server.restart();
    expected.assert_matches(&server, "replaying the appended AOF");
    for preamble in ["no", "yes"] {
        let setting = format!("CONFIG SET aof-use-rdb-preamble {preamble}");
        server.connect().assert_ok(&setting);
        server.rewrite_aof();
        server.restart();
        expected.assert_matches(&server, &format!("an AOF rewrite with {setting}"));
    }

    server.connect().assert_ok("SAVE");
    server.reconfigure(|builder| builder.config("appendonly", "no"));
    server.restart();
    expected.assert_matches(&server, "a restart from RDB");

    expected.replace_keys_by_copies(&mut server.connect());
    expected.assert_matches(&server, "COPY");
    expected.replace_keys_by_dumps(&mut server.connect());
    expected.assert_matches(&server, "DUMP and RESTORE");
    server
}

/// The digest and expiry of every key in database 0.
#[derive(Debug)]
pub struct KeyspaceSnapshot {
    keys: BTreeMap<Vec<u8>, KeyState>,
}

#[derive(Debug)]
struct KeyState {
    digest: String,
    expires_at_ms: Option<i64>,
}

impl KeyspaceSnapshot {
    pub fn capture(server: &Server) -> Self {
        let mut client = server.connect();
        let names: Vec<Vec<u8>> = client.query("KEYS *");
        let keys = names.into_iter().map(|name| {
            let (digest,) = client.query(cmd("DEBUG DIGEST-VALUE").arg(&name));
            let expires_at_ms = if server.program().has_version(7, 0) {
                Some(client.query_int(cmd("PEXPIRETIME").arg(&name))).filter(|&at| at >= 0)
            } else {
                let remaining_ms = client.query_int(cmd("PTTL").arg(&name));
                (remaining_ms >= 0).then(|| client.get_time_ms() + remaining_ms)
            };
            let state = KeyState { digest, expires_at_ms };
            (name, state)
        });
        Self { keys: keys.collect() }
    }

    /// `operation` names the persistence or replication step, for the failure message.
    #[track_caller]
    pub fn assert_matches(&self, server: &Server, operation: &str) {
        let actual = Self::capture(server);
        assert_eq!(actual.get_escaped_names(), self.get_escaped_names(), "keys after {operation}");
        let has_absolute_expiry = server.program().has_version(7, 0);
        let max_drift_ms = if has_absolute_expiry { 0 } else { RELATIVE_EXPIRY_DRIFT_MS };
        for ((name, expected), actual) in self.keys.iter().zip(actual.keys.values()) {
            let is_same_expiry = match (expected.expires_at_ms, actual.expires_at_ms) {
                (Some(expected), Some(actual)) => (expected - actual).abs() <= max_drift_ms,
                (expected, actual) => expected == actual,
            };
            assert!(
                actual.digest == expected.digest && is_same_expiry,
                "key {} changed after {operation}: {expected:?} became {actual:?}",
                name.escape_ascii()
            );
        }
    }

    fn get_escaped_names(&self) -> Vec<String> {
        let escape_name = |name: &Vec<u8>| name.escape_ascii().to_string();
        self.keys.keys().map(escape_name).collect()
    }

    fn replace_keys_by_copies(&self, client: &mut Client) {
        for name in self.keys.keys() {
            assert_eq!(client.query_int(cmd("COPY").arg(name).arg("the:copy")), 1);
            client.assert_ok(cmd("RENAME the:copy").arg(name));
        }
    }

    fn replace_keys_by_dumps(&self, client: &mut Client) {
        for (name, state) in &self.keys {
            let payload = client.query_bytes(cmd("DUMP").arg(name));
            let expiry = state.expires_at_ms.unwrap_or(0);
            let options = ["REPLACE", "ABSTTL"];
            client.assert_ok(cmd("RESTORE").arg((name, expiry, payload)).arg(&options));
        }
    }
}
