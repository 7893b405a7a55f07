//! Replication, persistence, keyspace events and memory accounting.

use super::samples::query_strings;
use super::workload::run_random_commands;
use super::{build_compatible_server, format_items, start_from_aof};
use test_support::{SideEffectRecorder, assert_persists_and_replicates, cmd, wait_until};

#[test]
fn all_four_types_persist_and_replicate_with_binary_items_a_single_value_and_ttls() {
    let server = assert_persists_and_replicates(build_compatible_server(), |client| {
        run_random_commands(client, 1, 0.9);
        client.run_pipeline([
            "TDIGEST.CREATE one",
            "TDIGEST.ADD one 7",
            "TDIGEST.CREATE none",
            "TOPK.RESERVE odd 4",
        ]);
        client.run(cmd("TOPK.ADD odd").arg(&["", "a\0b", "a\0b"]));
        client.run_pipeline(["EXPIRE one 1000", "EXPIRE odd 1000"]);
    });
    let mut client = server.connect();
    assert_eq!(query_strings(&mut client, "TDIGEST.QUANTILE one 0.5"), ["7"]);
    assert_eq!(query_strings(&mut client, "TOPK.LIST odd WITHCOUNT"), ["a\0b", "2", "", "1"]);
}

#[test]
fn a_late_replica_matches_the_primary_despite_reads_and_saves_on_both() {
    let primary = build_compatible_server().start();
    run_random_commands(&mut primary.connect(), 1, 0.9);
    let replica = primary.start_replica();
    for seed in 2..5 {
        let reads = ["TDIGEST.QUANTILE td0 0.5", "TDIGEST.CDF td1 9", "DUMP td2", "SAVE"];
        let mut reader = [&primary, &replica][seed as usize % 2].connect();
        // `SAVE` is rejected while the full sync's child process exists.
        reader.wait_for_background_saves();
        reader.run_pipeline(reads);
        run_random_commands(&mut primary.connect(), seed, 0.9);
        replica.wait_for_sync(&primary);
        assert_eq!(replica.get_digest(), primary.get_digest());
    }
    replica.connect().assert_error_contains("CF.COMPACT cf0", "READONLY");
}

#[test]
fn an_aof_rewrite_keeps_keys_outside_database_0() {
    let mut server = build_compatible_server()
        .config("appendonly", "yes")
        .config("aof-use-rdb-preamble", "no")
        .start();
    let mut client = server.connect();
    client.assert_ok("SELECT 3");
    run_random_commands(&mut client, 1, 0.9);
    let digest = server.get_digest();
    server.rewrite_aof();
    server.restart();
    assert_eq!(server.get_digest(), digest);
    assert!(server.connect().get_info("keyspace").contains_key("db3"));
}

#[test]
fn a_replayed_increment_applies_the_pairs_before_an_invalid_one_as_redisbloom_did() {
    let server = start_from_aof(
        build_compatible_server(),
        &["TOPK.RESERVE k 3", "TOPK.INCRBY k a 2 b -1 c 3"],
    );
    assert_eq!(query_strings(&mut server.connect(), "TOPK.LIST k WITHCOUNT"), ["a", "2"]);
}

#[test]
fn only_changes_replicate_and_fire_events() {
    let mut recorder = SideEffectRecorder::start(build_compatible_server(), "c t d");
    assert_eq!(recorder.run("CMS.INITBYPROB c 0.01 0.01").replicated, ["CMS.INITBYDIM c 200 7"]);
    for (command, event) in [
        ("CMS.INCRBY c a 1", Some("cms.incrby")),
        ("CMS.INCRBY c a 0", None),
        ("CMS.INCRBY c a 1 b x", None),
        ("CMS.MERGE c 1 c WEIGHTS 2", Some("cms.merge")),
        ("CMS.MERGE c 1 c WEIGHTS -1", None),
        ("TOPK.RESERVE t 2", Some("topk.reserve")),
        ("TOPK.ADD t a", Some("topk.add")),
        ("TOPK.INCRBY t a 1 b -1", None),
        ("TDIGEST.CREATE d", Some("tdigest.create")),
        ("TDIGEST.RESET d", None),
        ("TDIGEST.ADD d 1 2", Some("tdigest.add")),
        ("TDIGEST.ADD d 1 inf", None),
        ("TDIGEST.QUANTILE d 0.5", None),
        ("TDIGEST.MERGE d 1 missing", None),
        ("TDIGEST.MERGE d 1 d", Some("tdigest.merge")),
        ("TDIGEST.RESET d", Some("tdigest.reset")),
    ] {
        recorder.assert_events(command, event);
    }
}

#[test]
fn info_and_memory_usage_count_each_type() {
    let server = build_compatible_server().start();
    let mut client = server.connect();
    client.run_pipeline([
        "CF.RESERVE cf 8192",
        "CMS.INITBYDIM cms 1024 2",
        "TOPK.RESERVE topk 2 1024 1 1",
        "TDIGEST.CREATE tdigest",
    ]);
    client.run_pipeline([
        format!("CF.INSERT cf ITEMS {}", format_items("", 9000)),
        format!("TOPK.ADD topk {}", format_items("", 99)),
    ]);
    let fields = [
        ("cf", "filters", "filter_bytes"),
        ("cms", "sketches", "bytes"),
        ("topk", "sketches", "bytes"),
        ("tdigest", "sketches", "bytes"),
    ];
    for (key, count_field, bytes_field) in fields {
        let get_totals = || {
            [count_field, bytes_field]
                .map(|field| server.connect().get_info_number(&format!("bf_{key}_{field}")))
        };
        let [count, size] = get_totals();
        assert!(
            count == 1
                && (size..size + 900).contains(&client.query_int(format!("MEMORY USAGE {key}"))),
            "{key}"
        );
        client.run(format!("UNLINK {key}"));
        wait_until("the value is freed", || get_totals() == [0, 0]);
    }
}

#[test]
#[ignore = "needs a server with bundled jemalloc"]
fn active_defrag_reduces_fragmentation_and_changes_no_value() {
    let server = build_compatible_server()
        .config("hz", 100)
        .config("active-defrag-ignore-bytes", 1)
        .config("active-defrag-threshold-lower", 1)
        .config("active-defrag-cycle-min", 50)
        .start();
    let mut client = server.connect();
    let lines = [
        "CF.INSERT f@ CAPACITY 4 ITEMS 1 2 3 4 5",
        "CMS.INITBYDIM c@ 20 2",
        "TOPK.RESERVE t@ 3",
        "TOPK.ADD t@ a b",
        "TDIGEST.CREATE d@ COMPRESSION 2",
        "TDIGEST.ADD d@ 1 2",
    ];
    client.run_pipeline(
        (0..8000).flat_map(|key| lines.map(|line| line.replace('@', &key.to_string()))),
    );
    client.run_pipeline(
        (0..8000).filter(|key| key % 4 > 0).map(|key| format!("DEL f{key} c{key} t{key} d{key}")),
    );
    let digest = server.get_digest();
    let get_fragmented_bytes = || server.connect().get_info_number("allocator_frag_bytes");
    // Three quarters of some 12 MB were deleted.
    wait_until("the fragmentation is reported", || get_fragmented_bytes() > 7 << 20);
    let initial_bytes = get_fragmented_bytes();
    client.assert_ok("CONFIG SET activedefrag yes");
    wait_until("the fragmentation has halved", || get_fragmented_bytes() < initial_bytes / 2);
    assert_eq!(server.get_digest(), digest);
}

#[test]
fn a_digest_of_low_compression_and_huge_weight_still_reloads() {
    let server = build_compatible_server().start();
    let mut client = server.connect();
    for compression in 1..=4 {
        client.assert_ok(format!("TDIGEST.CREATE d{compression} COMPRESSION {compression}"));
        client.assert_ok(format!("TDIGEST.ADD d{compression} 1"));
        for _ in 0..60 {
            client.assert_ok(format!("TDIGEST.MERGE d{compression} 1 d{compression}"));
            let payload = client.query_bytes(format!("DUMP d{compression}"));
            client.assert_ok(cmd("RESTORE copy 0").arg(payload).arg("REPLACE"));
        }
        assert_eq!(
            query_strings(&mut client, &format!("TDIGEST.QUANTILE d{compression} 0.5")),
            ["1"]
        );
    }
}
