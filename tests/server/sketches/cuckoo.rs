//! Persistence, replication and limits of `CF.*`, which the recorded replies do not cover.

use super::{build_compatible_server, dump_cuckoo_chunks, format_items, start_from_aof};
use test_support::{Server, SideEffectRecorder, SideEffects, assert_persists_and_replicates, cmd};

#[test]
fn grown_full_empty_and_partly_loaded_filters_persist_and_replicate() {
    let server = assert_persists_and_replicates(build_compatible_server(), |client| {
        client.assert_ok("CF.RESERVE empty 100");
        client.assert_ok("CF.RESERVE grown 16 EXPANSION 2 BUCKETSIZE 3");
        client.assert_ok("CF.RESERVE full 8 EXPANSION 0");
        for key in ["grown", "full", "default"] {
            client.run(format!("CF.INSERT {key} ITEMS {}", format_items("", 500)));
        }
        client.run_pipeline((100..500).map(|item| format!("CF.DEL grown {item}")));
        client.assert_ok("CF.COMPACT grown");
        let header = dump_cuckoo_chunks(client, "default").remove(0);
        client.assert_ok(cmd("CF.LOADCHUNK half").arg(header));
    });
    let mut client = server.connect();
    assert_eq!(client.query_ints(format!("CF.MEXISTS grown {}", format_items("", 100))), [1; 100]);
    for command in ["CF.EXISTS half 1", "CF.ADD half 1", "CF.DEL half 1", "CF.SCANDUMP half 0"] {
        client.assert_error_contains(command, "half-loaded");
    }
    let data_chunk = dump_cuckoo_chunks(&mut client, "default").remove(1);
    client.assert_ok(cmd("CF.LOADCHUNK half").arg(data_chunk));
    assert_eq!(dump_cuckoo_chunks(&mut client, "half"), dump_cuckoo_chunks(&mut client, "default"));
}

#[test]
fn only_changes_replicate_and_fire_events_and_a_creation_replicates_its_header() {
    let mut recorder = SideEffectRecorder::start(build_compatible_server(), "k");
    assert_eq!(recorder.run("CF.RESERVE k 4 EXPANSION 0").replicated, ["CF.LOADCHUNK k 1 …"]);
    let partly_rejected = recorder.run("CF.INSERT k ITEMS 1 2 3 4 5 6");
    assert_eq!(partly_rejected.replicated, ["CF.INSERT k ITEMS 1 2 3 4"]);
    for no_op_command in
        ["CF.ADD k 8", "CF.ADDNX k 1", "CF.INSERTNX k ITEMS 1 7", "CF.DEL k 7", "CF.COMPACT k"]
    {
        assert_eq!(recorder.run(no_op_command), SideEffects::default(), "{no_op_command}");
    }
    recorder.assert_events("CF.DEL k 1", Some("cf.del"));
    recorder.assert_events("CF.COMPACT k", Some("cf.compact"));
    recorder.assert_events("CF.ADDNX k 1", Some("cf.add"));
}

#[test]
fn a_replica_matches_the_primary_regardless_of_its_own_settings() {
    let primary = build_compatible_server().start();
    let settings = "cf-bucket-size 7 cf-initial-size 16 cf-expansion-factor 0 CF_MAX_EXPANSIONS 1 max-filter-bytes 100";
    let replica = Server::builder().module_args(settings).replica_of(&primary).start();
    replica.wait_for_sync(&primary);
    let mut client = primary.connect();
    client.run(format!("CF.INSERT k CAPACITY 8 ITEMS {}", format_items("", 100)));
    client.run_pipeline(["CF.ADD k more", "CF.ADD other a", "CF.RESERVE reserved 4"]);
    replica.wait_for_sync(&primary);
    assert_eq!(replica.get_digest(), primary.get_digest());
}

#[test]
fn lenient_redisbloom_commands_replay_as_cuckoo_filters_and_lose_no_item() {
    let adds: Vec<_> = (0..20).map(|item| format!("CF.ADD fixed {item}")).collect();
    let insert = format!("CF.INSERT short c 10 i {}", format_items("", 100));
    let mut commands =
        vec!["CF.RESERVE expansion 8 UNKNOWN 5", "CF.RESERVE fixed 4 EXPANSION 0", &insert];
    commands.extend(adds.iter().map(String::as_str));
    let settings = "cf-expansion-factor 0 cf-max-expansions 1";
    let server = start_from_aof(Server::builder().module_args(settings), &commands);
    let mut client = server.connect();
    assert_eq!(client.query_string("TYPE short"), "MBbloomCF");
    assert_eq!(client.query_map("CF.INFO expansion")["Expansion rate"], "8");
    assert_eq!(client.query_ints(format!("CF.MEXISTS short {}", format_items("", 100))), [1; 100]);
    assert_eq!(client.query_ints(format!("CF.MEXISTS fixed {}", format_items("", 20))), [1; 20]);
}

#[test]
fn parameters_beyond_the_format_or_the_limits_are_rejected() {
    let server = Server::builder().module_args("layout redisbloom max-filter-bytes 64kb").start();
    let mut client = server.connect();
    client.assert_error_contains("CF.RESERVE k 100 ERROR 0.01", "cannot hold an error rate");
    client.assert_error_contains("CF.INSERT k ERROR 2 ITEMS a", "error rate must be");
    client.assert_error_contains("CF.RESERVE k 1000000", "max-filter-bytes");
    client.assert_error_contains("CF.RESERVE k 100 MAXITERATIONS EXPANSION", "Couldn't parse");
    assert_eq!(client.query_int("DBSIZE"), 0);
    client.assert_ok("CF.RESERVE expansion 4 EXPANSION 32768");
    client.run("CF.INSERT expansion ITEMS 1 2 3 4");
    client.assert_error_contains("CF.ADD expansion 5", "max-filter-bytes");
    client.assert_error_contains("BF.ADD expansion a", "WRONGTYPE");
    client.run("BF.ADD bloom a");
    client.assert_error_contains("CF.EXISTS bloom a", "WRONGTYPE");

    client.assert_ok("CF.RESERVE copies 2 BUCKETSIZE 1");
    client.run(format!("CF.INSERT copies ITEMS {}", "z ".repeat(3000)));
    assert_eq!(client.query_map("CF.INFO copies")["Number of filters"], "1024");
}
