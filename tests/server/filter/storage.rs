//! Persistence and replication of each filter feature.

use super::*;

fn use_every_feature(client: &mut Client, clock: &MockClock) {
    client.assert_ok(format!(
        "BF.RESERVE window {NEGLIGIBLE_ERROR_RATE} 1000 WINDOW 20m EX 5000 LAYOUT blocked"
    ));
    client.assert_ok("BF.RESERVE cleared-window 0.01 100 WINDOW 20m LAYOUT blocked");
    client.assert_ok("BF.RESERVE elastic-window 1e-9 100 WINDOW 20m EX 5000");
    client.assert_ok("BF.RESERVE once 0.01 100 WINDOW 20m NORENEW");
    client.assert_ok("BF.RESERVE blocked-once 0.01 100 WINDOW 20m NORENEW LAYOUT blocked");
    // Seven generations, of which the first two expire. Each renews half of the previous one's
    // items.
    for generation in 0..7 {
        clock.advance(5 * MINUTE);
        for key in ["window", "cleared-window", "elastic-window", "once", "blocked-once"] {
            add_ids(client, key, 600 * generation..600 * generation + 1200);
        }
    }
    client.assert_ok("BF.CLEAR cleared-window");
    client.run("BF.ADD cleared-window a");

    // Rotated by the server's own clock, in a script and a transaction too.
    client.run("BF.INSERT brief WINDOW 8ms LAYOUT blocked ITEMS a");
    let script = "return redis.call('BF.BULKADD', KEYS[1], 'LINES', 'a\\nb')";
    for round in 0..5 {
        let now = client.get_time_ms();
        wait_until("the generation has closed", || client.get_time_ms() >= now + 2);
        match round % 3 {
            0 => _ = client.run(cmd("EVAL").arg((script, 1, "brief"))),
            1 => _ = client.run_pipeline(["MULTI", "BF.MADD brief a c", "BF.ADD brief d", "EXEC"]),
            _ => _ = add_ids(client, "brief", 0..500),
        }
    }
    wait_until("the sweep has emptied it", || {
        client.query_ints("BF.INFO brief FILTERS") == [1]
            && client
                .query_string(cmd("EVAL").arg(("return redis.call('BF.DEBUG', 'brief')[2]", 0)))
                .contains("capacity:1 size:0")
    });

    add_ids(client, "several-chunks", 0..200_000);
    client.run("BF.INSERT overfilled CAPACITY 100 OVERFILL PX 5000000 ITEMS a");
    add_ids(client, "overfilled", 0..500);
    client.run(cmd("BF.BULKADD lines LINES").arg("\u{FEFF}a\r\n\r\nb"));
    for layout in LAYOUTS {
        client.assert_ok(format!("BF.RESERVE {layout} 0.01 100 LAYOUT {layout} EX 5000"));
        add_ids(client, layout, 0..2000);
        client.assert_ok(format!("BF.CLEAR {layout}"));
        add_ids(client, layout, 2000..2500);
    }
}

#[test]
fn every_feature_survives_persistence_replication_and_scandump() {
    let clock = MockClock::new();
    let server = assert_persists_and_replicates(clock.server_builder(), |client| {
        use_every_feature(client, &clock)
    });
    let mut client = server.connect();
    for key in ["window", "elastic-window"] {
        assert_eq!(
            (count_present(&mut client, key, 0..9000), client.query_int(format!("BF.CARD {key}"))),
            (3600, 3600)
        );
    }
    for key in client.query::<Vec<String>>("KEYS *") {
        // The digest includes the key's TTL, which a dump omits.
        client.run(format!("PERSIST {key}"));
        let chunks = dump_chunks(&mut client, &key);
        load_chunks(&mut client, "copy", &chunks);
        assert_eq!(get_key_digest(&mut client, "copy"), get_key_digest(&mut client, &key), "{key}");
        client.run("DEL copy");
    }
}

#[test]
fn only_a_state_change_replicates_fires_an_event_and_invalidates_watch() {
    let clock = MockClock::new();
    let mut recorder = SideEffectRecorder::start(clock.server_builder(), "f w");
    recorder.run(format!("BF.RESERVE f {NEGLIGIBLE_ERROR_RATE} 3 NONSCALING"));
    recorder.run(format!("BF.RESERVE w {NEGLIGIBLE_ERROR_RATE} 100 WINDOW 20m"));
    let rotate = format!("BF.ADVANCE w {}", recorder.client.get_time_ms() + 10 * MINUTE);
    for (command, event) in [
        ("BF.CLEAR f", None),
        ("BF.BULKADD f WIDTH 1 ab", Some("bf.add")),
        ("BF.BULKADD f WIDTH 1 ba", None),
        ("BF.BULKADD f WIDTH 1 cd", None),
        ("BF.BULKEXISTS f WIDTH 1 cd", None),
        ("BF.INSERT f EX 100 ITEMS a", None),
        ("BF.STATS f", None),
        ("BF.ESTIMATE 0.01 10 EX 100", None),
        ("BF.CLEAR f", Some("bf.clear")),
        ("BF.CLEAR f", None),
        ("BF.ADD w a", Some("bf.add")),
        ("BF.ADD w a", None),
        (&rotate, Some("bf.advance")),
        (&rotate, None),
        ("BF.EXISTS w a", None),
        // The add returns 0, but renews the item.
        ("BF.ADD w a", Some("bf.add")),
        ("BF.BULKADD w LINES a", None),
    ] {
        if command == rotate && event.is_some() {
            clock.advance(10 * MINUTE);
        }
        recorder.assert_events(command, event);
    }
}

#[test]
fn a_replica_serves_bulk_and_stats_reads_and_rejects_the_writes() {
    let server = Server::start();
    let replica = server.start_replica();
    let (mut client, mut reader) = (server.connect(), replica.connect());
    client.run("BF.INSERT w WINDOW 1h ITEMS a");
    replica.wait_for_sync(&server);
    for read in ["BF.BULKEXISTS w LINES a", "BF.STATS w", "BF.ESTIMATE 0.01 10"] {
        assert_eq!(reader.run(read), client.run(read));
    }
    for write in ["BF.BULKADD w LINES b", "BF.CLEAR w", "BF.ADVANCE w 1"] {
        reader.assert_error_contains(write, "READONLY");
    }
}

#[test]
fn an_aof_rewritten_without_the_preamble_replays_to_the_same_digest() {
    let builder = Server::builder().config("appendonly", "yes");
    let mut server = builder.config("aof-use-rdb-preamble", "no").start();
    let mut client = server.connect();
    for layout in LAYOUTS {
        client.assert_ok(format!("BF.RESERVE {layout} 0.01 10 LAYOUT {layout}"));
        add_items(&mut client, layout, "item", 0..1000);
        server.rewrite_aof();
        add_items(&mut client, layout, "item", 1000..2000);
    }
    let expected = server.get_digest();
    server.restart();
    assert_eq!(server.get_digest(), expected);
}

#[test]
fn filters_created_by_insert_or_loadchunk_have_the_same_bits_after_a_failover() {
    let server = Server::start();
    let other_settings = "error-rate 0.2 initial-size 7 expansion-factor 5 layout redisbloom";
    let replica = Server::builder().module_args(other_settings).replica_of(&server).start();
    replica.wait_for_sync(&server);
    let mut client = server.connect();
    for (key, options) in [("a", ""), ("b", "LAYOUT redisbloom")] {
        client.run(format!("BF.INSERT {key} {options} ITEMS first"));
        add_items(&mut client, key, "item", 0..500);
        let chunks = dump_chunks(&mut client, key);
        load_chunks(&mut client, &format!("{key}:loaded"), &chunks);
    }
    replica.wait_for_sync(&server);
    let mut replica_client = replica.connect();
    replica_client.assert_ok("REPLICAOF NO ONE");
    for key in ["a", "b", "a:loaded", "b:loaded"] {
        let [primary_state, replica_state] = [&mut client, &mut replica_client].map(|client| {
            add_items(client, key, "item", 500..2000);
            (get_key_digest(client, key), find_present_items(client, key, "other", 0..5000))
        });
        assert!(primary_state == replica_state, "{key} differs");
    }
}

#[test]
fn filters_and_their_ttls_persist_and_then_grow_identically() {
    for layout in LAYOUTS {
        let is_layered = LAYERED_LAYOUTS.contains(&layout);
        let mut expected = String::new();
        let builder = Server::builder().module_args(&format!("layout {layout}"));
        let server = assert_persists_and_replicates(builder, |client| {
            client.assert_ok("BF.RESERVE empty 0.01 1000");
            if is_layered {
                client.run("BF.INSERT full CAPACITY 2 ERROR 1e-9 NONSCALING ITEMS a b c");
            }
            client.run(cmd("BF.ADD").arg((b"\xff\0\r\n", b"\0")));
            client.assert_ok("BF.RESERVE chunks 0.001 1500000");
            add_items(client, "chunks", "item", 0..1000);

            client.run("BF.ADD grown first");
            client.run("EXPIRE grown 3600");
            add_items(client, "grown", "item", 0..3000);
            assert!(client.query_int("TTL grown") > 0, "growth kept the TTL");
            let chunks = dump_chunks(client, "grown");
            load_chunks(client, "loaded", &chunks);

            load_chunks(client, "further", &chunks);
            add_items(client, "further", "item", 3000..10_000);
            expected = get_key_digest(client, "further");
        });
        let mut client = server.connect();
        assert_contains_items(&mut client, "chunks", "item", 0..1000);
        if is_layered {
            client.assert_error_contains("BF.ADD full z", "full");
        }
        for key in ["grown", "loaded"] {
            assert_contains_items(&mut client, key, "item", 0..3000);
            client.run(format!("PERSIST {key}"));
            add_items(&mut client, key, "item", 3000..10_000);
            assert_eq!(get_key_digest(&mut client, key), expected);
        }
    }
}

#[test]
fn the_digest_distinguishes_filters_that_differ_only_in_their_bits() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in LAYOUTS {
        client.assert_ok(format!("BF.RESERVE a 1e-9 100 LAYOUT {layout}"));
        client.run_pipeline(["COPY a b REPLACE", "BF.ADD a one", "BF.ADD b two"]);
        assert_eq!(client.query_map("BF.INFO a"), client.query_map("BF.INFO b"));
        assert_ne!(get_key_digest(&mut client, "a"), get_key_digest(&mut client, "b"));
        client.run("DEL a");
    }
}

#[test]
fn a_filter_recreated_after_expiry_is_the_same_on_a_replica_and_after_aof_replay() {
    let mut server = Server::builder().config("appendonly", "yes").start();
    let replica = server.start_replica();
    let mut client = server.connect();
    client.assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    client.run_pipeline(["BF.INSERT k CAPACITY 5 ITEMS old", "PEXPIRE k 1"]);
    let deadline = client.get_time_ms() + 2;
    wait_until("the TTL has passed", || client.get_time_ms() > deadline);
    assert_eq!(client.query_int("BF.ADD k old"), 1);
    let expected = server.get_digest();
    replica.wait_for_sync(&server);
    assert_eq!(replica.get_digest(), expected);
    server.restart();
    assert_eq!(server.get_digest(), expected);
}
