//! Sizes that are rejected.

use super::build_compatible_server;
use test_support::{Server, cmd};

/// Each takes about 8 MB.
const LARGE_CREATE_COMMANDS: [&str; 4] = [
    "CF.RESERVE k 8000000",
    "CMS.INITBYDIM k 1000000 2",
    "TOPK.RESERVE k 9 1000000 1 0.9",
    "TDIGEST.CREATE k COMPRESSION 85000",
];

#[test]
fn excessive_sizes_are_rejected_and_create_no_key() {
    let server = build_compatible_server().start();
    let mut client = server.connect();
    for (command, expected_text) in [
        ("CMS.INITBYDIM k 4000000000 10", "max-filter-bytes"),
        ("CMS.INITBYDIM k 1 65537", "depth must be at most 65536"),
        ("CMS.INITBYPROB k 1e-300 0.5", "invalid init arguments"),
        ("CMS.INITBYPROB k 0.5 1e-300", "invalid init arguments"),
        ("TOPK.RESERVE k 4294967295", "max-filter-bytes"),
        ("TOPK.RESERVE k 1048577", "k must be at most 1048576"),
        ("TOPK.RESERVE k 1 1 65537 0.9", "depth must be at most 65536"),
        ("TDIGEST.CREATE k COMPRESSION 100001", "compression must be at most 100000"),
        ("TDIGEST.CREATE k COMPRESSION 1000000000", "max-filter-bytes"),
        ("TDIGEST.MERGE k 9223372036854775807 a", "wrong number"),
    ] {
        client.assert_error_contains(command, expected_text);
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
}

#[test]
fn the_memory_limit_applies_to_creation_copy_and_restore_but_not_to_a_replica() {
    let server = build_compatible_server().start();
    let replica = Server::builder().module_args("max-filter-bytes 1mb").replica_of(&server).start();
    replica.wait_for_sync(&server);
    let mut client = server.connect();
    for create_command in LARGE_CREATE_COMMANDS {
        client.assert_ok(create_command);
        replica.wait_for_sync(&server);
        assert_eq!(replica.connect().query_int("EXISTS k"), 1);
        let payload = client.query_bytes("DUMP k");
        let used_bytes = client.get_info_number("used_memory");
        client.assert_ok(format!("CONFIG SET maxmemory {}", used_bytes + (3 << 20)));
        client.assert_error_contains(create_command.replace(" k ", " other "), "OOM");
        client.query_error("COPY k other");
        client.query_error(cmd("RESTORE other 0").arg(payload));
        assert_eq!(client.query_int("DEL k other"), 1, "{create_command}");
        client.assert_ok("CONFIG SET maxmemory 0");
    }
}
