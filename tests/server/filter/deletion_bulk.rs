//! `CF.BULKADD`, `CF.BULKEXISTS` and `CF.CLEAR`, in both layouts.

use super::*;

const DELETABLE_LAYOUTS: [&str; 2] = ["auto", "redisbloom"];

fn configure_server(layout: &str) -> ServerBuilder {
    Server::builder().module_args(&format!("layout {layout} error-rate 1e-9"))
}

#[test]
fn a_bulk_add_stores_every_copy_and_reports_the_new_items() {
    for layout in DELETABLE_LAYOUTS {
        assert_persists_and_replicates(configure_server(layout), |client| {
            assert_eq!(client.query_bytes("CF.BULKADD f WIDTH 1 aba"), [0b1100_0000]);
            let trimmed_lines = cmd("CF.BULKADD f LINES").arg(" b \n\nc\n").clone();
            assert_eq!(client.query_bytes(trimmed_lines), [0b0010_0000]);
            let counts = ["a", "b", "c"].map(|item| client.query_int(format!("CF.COUNT f {item}")));
            assert_eq!(counts, [2, 2, 1]);
            assert_eq!(client.query_bytes("CF.BULKEXISTS f WIDTH 1 xcay"), [0b0110_0000]);
            client.run(build_bulk_command("CF.BULKADD large", 0..9000));
            let lookup = build_bulk_command("CF.BULKEXISTS large COUNT", 0..9000);
            assert_eq!(client.query_int(lookup), 9000);
            client.assert_error_contains("CF.BULKADD missing LINES NOCREATE a", "not found");
        });
    }
}

#[test]
fn deleting_bulk_added_items_never_removes_a_colliding_one() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok(format!("CF.RESERVE f 100 ERROR 0.25 {SEED}"));
    assert!(client.query_int(build_bulk_command("CF.BULKADD f COUNT", 0..4000)) < 4000);
    client.run_pipeline((0..2000_u64).map(|id| cmd("CF.DEL f").arg(&id.to_le_bytes()).clone()));
    assert_eq!(client.query_int(build_bulk_command("CF.BULKEXISTS f COUNT", 2000..4000)), 2000);
}

#[test]
fn a_bulk_add_that_does_not_fit_adds_nothing() {
    for layout in DELETABLE_LAYOUTS {
        let server = configure_server(layout).start();
        let mut client = server.connect();
        client.assert_ok("CF.RESERVE fixed 64 EXPANSION 0");
        client.run("CF.BULKADD fixed WIDTH 1 abcdef");
        client.run("CF.BULKADD growing WIDTH 1 abcdef");
        let digest = server.get_digest();
        client.assert_error_contains(build_bulk_command("CF.BULKADD fixed", 0..59), "is full");
        if layout == "auto" {
            for (key, copy_count) in [("growing", 1024), ("missing", 1025)] {
                let data = format!("xyz{}", "a".repeat(copy_count));
                client.assert_error_contains(
                    format!("CF.BULKADD {key} WIDTH 1 {data}"),
                    "1024 copies",
                );
            }
        }
        assert_eq!(server.get_digest(), digest);
    }
}

#[test]
fn a_bulk_add_past_max_filter_bytes_creates_no_key() {
    for layout in DELETABLE_LAYOUTS {
        let arguments = format!("layout {layout} max-filter-bytes 4096");
        let server = Server::builder().module_args(&arguments).start();
        let mut client = server.connect();
        client
            .assert_error_contains(build_bulk_command("CF.BULKADD f", 0..9000), "max-filter-bytes");
        assert_eq!(client.query_int("DBSIZE"), 0);
    }
}

#[test]
fn clear_restores_a_new_filter_and_keeps_its_ttl() {
    for layout in DELETABLE_LAYOUTS {
        assert_persists_and_replicates(configure_server(layout), |client| {
            client.assert_ok("CF.RESERVE f 100 BUCKETSIZE 4 EXPANSION 2 EX 900");
            let digest = get_key_digest(client, "f");
            client.run(build_bulk_command("CF.BULKADD f", 0..5000));
            client.run(cmd("CF.DEL f").arg(&[0_u8; 8]));
            client.assert_ok("CF.CLEAR f");
            assert_eq!(get_key_digest(client, "f"), digest);
            assert!(client.query_int("TTL f") > 0);
            client.run("CF.ADD f a");
            client.assert_error_contains("CF.CLEAR missing", "not found");
        });
    }
}

#[test]
fn only_changes_are_replicated_and_in_commands_that_the_layouts_replica_has() {
    for (layout, add, clear) in [
        ("auto", "CF.BULKADD k LINES a", &["CF.CLEAR k"][..]),
        ("redisbloom", "CF.INSERT k ITEMS a", &["DEL k", "CF.LOADCHUNK k 1 …"]),
    ] {
        let mut recorder = SideEffectRecorder::start(configure_server(layout), "k");
        recorder.assert_events("CF.BULKADD k LINES a", Some("cf.add"));
        assert_eq!(recorder.run("CF.BULKADD k LINES a").replicated, [add]);
        let effects = recorder.run("CF.CLEAR k");
        assert_eq!(effects.replicated, clear);
        assert_eq!(effects.events, ["cf.clear"]);
        recorder.assert_events("CF.CLEAR k", None);
        assert_eq!(recorder.run("CF.INSERT k EX 9 ITEMS a").replicated, ["CF.INSERT k ITEMS a"]);
    }
}
