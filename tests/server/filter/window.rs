//! `WINDOW`.

use super::*;

/// Polls until `item` expires. `add_time_bounds` are the server times before and after its latest
/// add. Each result is checked against the times around that lookup, so a slow machine cannot cause
/// a failure.
fn assert_expires_after_window(
    client: &mut Client,
    item: &str,
    add_time_bounds: (i64, i64),
    window_ms: i64,
) {
    wait_until("the item has expired", || {
        let before = client.get_time_ms();
        let is_present = client.query_int(format!("BF.EXISTS w {item}")) == 1;
        match is_present {
            true => assert!(
                before - add_time_bounds.1 < window_ms * 5 / 4,
                "the item is present after 1.25 windows"
            ),
            false => assert!(
                client.get_time_ms() - add_time_bounds.0 > window_ms,
                "the item expired within one window"
            ),
        }
        !is_present
    });
}

fn add_with_timestamps(client: &mut Client, item: &str) -> (i64, i64) {
    let before = client.get_time_ms();
    client.run(format!("BF.ADD w {item}"));
    (before, client.get_time_ms())
}

#[test]
fn an_item_expires_between_1_and_1_25_windows_after_its_latest_add() {
    for layout in NATIVE_LAYOUTS {
        let server = Server::start();
        let mut client = server.connect();
        client.assert_ok(format!("BF.RESERVE w 1e-9 100 WINDOW 400ms LAYOUT {layout}"));
        let (_, first) = add_with_timestamps(&mut client, "a");
        wait_until("half a window has passed", || client.get_time_ms() >= first + 200);
        let renewed = add_with_timestamps(&mut client, "a");
        assert_expires_after_window(&mut client, "a", renewed, 400);
        assert_eq!(client.query_int("BF.ADD w a"), 1);
    }
}

#[test]
fn reads_skip_expired_items_without_writing() {
    for layout in NATIVE_LAYOUTS {
        let (server, clock) = (Server::start(), MockClock::new());
        let replica = clock.server_builder().replica_of(&server).start();
        let mut client = server.connect();
        client.assert_ok(format!("BF.RESERVE w 0.001 1000 WINDOW 1h LAYOUT {layout}"));
        add_ids(&mut client, "w", 0..100_000);
        replica.wait_for_sync(&server);
        clock.advance(75 * MINUTE);
        let mut reader = replica.connect();
        assert_eq!(count_present(&mut reader, "w", 0..100_000), 0);
        assert_eq!(
            (reader.query_int("BF.CARD w"), reader.query_ints("BF.INFO w ITEMS")),
            (0, vec![0])
        );
        assert_eq!(get_numeric_field(&mut reader, "BF.STATS w", "estimated-error-rate"), 0.0);
        assert_eq!(get_key_digest(&mut reader, "w"), get_key_digest(&mut client, "w"));
    }
}

#[test]
fn every_add_command_returns_0_for_a_present_item_and_renews_it() {
    for layout in NATIVE_LAYOUTS {
        let clock = MockClock::new();
        let server = clock.server_builder().start();
        let mut client = server.connect();
        let insert =
            format!("BF.INSERT w ERROR 1e-9 WINDOW 20m LAYOUT {layout} ITEMS a b c d left");
        assert_eq!(client.query_ints(insert), [1; 5]);
        clock.advance(10 * MINUTE);
        assert_eq!(client.query_int("BF.ADD w a"), 0);
        assert_eq!(client.query_ints("BF.MADD w b new"), [0, 1]);
        assert_eq!(client.query_ints("BF.INSERT w ITEMS c"), [0]);
        assert_eq!(client.query_int("BF.BULKADD w LINES COUNT d"), 0);
        assert_eq!(client.query_int("BF.CARD w"), 6);

        clock.advance(20 * MINUTE);
        assert_eq!(client.query_ints("BF.MEXISTS w a b c d new left"), [1, 1, 1, 1, 1, 0]);
        assert_eq!(client.query_int("BF.CARD w"), 5);
        clock.advance(5 * MINUTE);
        assert_eq!(client.query_ints("BF.MEXISTS w a b c d new"), [0; 5]);
    }
}

#[test]
fn capacity_is_for_one_window_and_more_items_make_the_filter_grow() {
    for layout in NATIVE_LAYOUTS {
        let server = Server::builder().module_args("expansion-factor 0").start();
        let mut client = server.connect();
        client.assert_ok(format!("BF.RESERVE w 1e-9 1000 WINDOW 1h LAYOUT {layout}"));
        assert_eq!(client.query_ints("BF.INFO w CAPACITY"), [1000]);
        assert_eq!(add_ids(&mut client, "w", 0..1000), 1000);
        assert_eq!(client.query_ints("BF.INFO w CAPACITY"), [1000]);
        assert_eq!(add_ids(&mut client, "w", 0..20_000), 19_000);
        assert!(client.query_ints("BF.INFO w CAPACITY")[0] >= 20_000);
        assert_eq!(count_present(&mut client, "w", 0..30_000), 20_000);
    }
}

#[test]
fn a_filter_with_a_future_timestamp_keeps_its_items_and_then_expires_them_normally() {
    for layout in NATIVE_LAYOUTS {
        let server = Server::start();
        let replica = server.start_replica();
        let mut client = server.connect();
        let fast_clock = MockClock::new();
        fast_clock.jump_wall_clock(2 * HOUR);
        let source = fast_clock.server_builder().start();
        source.connect().assert_ok(format!("BF.RESERVE w 1e-9 100 WINDOW 200ms LAYOUT {layout}"));
        load_chunks(&mut client, "w", &dump_chunks(&mut source.connect(), "w"));
        let add_time_bounds = add_with_timestamps(&mut client, "a");
        assert_expires_after_window(&mut client, "a", add_time_bounds, 200);
        // The sweep that frees the item can fall between the two digests.
        wait_until("the replica has the same data", || replica.get_digest() == server.get_digest());
    }
}

#[test]
fn a_window_is_a_duration_and_needs_a_filter_that_can_grow() {
    let server = Server::start();
    let mut client = server.connect();
    for (duration, ms) in [("60", 6e4), ("0.5", 500.0), ("1ms", 1.0), ("24H", 8.64e7)] {
        client.assert_ok(format!("BF.RESERVE w 0.01 10 window {duration}"));
        assert_eq!(get_numeric_field(&mut client, "BF.STATS w", "window-ms"), ms);
        client.run("DEL w");
    }
    let durations = ["", "0", "-1", "0.0001", "3661d", "1y", "soon"];
    let conflicts = ["1h NONSCALING", "1h EXPANSION 0", "1h OVERFILL", "1h LAYOUT redisbloom"];
    for arguments in durations.into_iter().chain(conflicts) {
        client.assert_error_contains(format!("BF.RESERVE w 0.01 10 WINDOW {arguments}"), "WINDOW");
        client.assert_error_contains(format!("BF.INSERT w WINDOW {arguments} ITEMS a"), "WINDOW");
        client.assert_error_contains(format!("BF.ESTIMATE 0.01 10 WINDOW {arguments}"), "WINDOW");
    }
    assert_eq!(client.query_int("DBSIZE"), 0);

    client.assert_ok("BF.RESERVE plain 0.01 10");
    client.assert_ok("BF.RESERVE shorter 0.01 10 WINDOW 1m");
    for key in ["plain", "shorter"] {
        client.assert_error_contains(
            format!("BF.INSERT {key} WINDOW 1h ITEMS a"),
            "exists without that WINDOW",
        );
        client.assert_error_contains(
            format!("BF.INSERT {key} NOCREATE WINDOW 1h ITEMS a"),
            "exists without that WINDOW",
        );
        assert_eq!(client.query_int(format!("BF.CARD {key}")), 0);
    }
    assert_eq!(client.query_ints("BF.INSERT shorter WINDOW 60 ITEMS a"), [1]);
}

#[test]
fn advancing_needs_a_filter_and_a_time() {
    for layout in NATIVE_LAYOUTS {
        let server = Server::start();
        let mut client = server.connect();
        client.assert_error_contains("BF.ADVANCE w 1", "ERR not found");
        client.assert_ok("SET text x");
        client.assert_error_contains("BF.ADVANCE text 1", "WRONGTYPE");
        client.assert_ok(format!("BF.RESERVE w 0.01 10 WINDOW 3660d LAYOUT {layout}"));
        for time in ["-1", "1.5", "now", "9007199254740993"] {
            client.assert_error_contains(format!("BF.ADVANCE w {time}"), "time");
        }
        for time in [1_i64 << 53, 0, 1 << 53, 0] {
            client.assert_ok(format!("BF.ADVANCE w {time}"));
            client.run("BF.ADD w a");
            client.assert_ok("DEBUG RELOAD");
            assert_eq!(client.query_int("BF.EXISTS w a"), 1);
        }
    }
}

/// Simulates an AOF piped in by a client: adds use the current time, and `BF.ADVANCE` has past
/// timestamps.
#[test]
fn replaying_old_rotations_between_adds_loses_no_item() {
    for layout in NATIVE_LAYOUTS {
        let server = Server::start();
        let mut client = server.connect();
        client.assert_ok(format!("BF.RESERVE w 1e-9 100 WINDOW 24h LAYOUT {layout}"));
        let start = client.get_time_ms();
        for (id, hours_ago) in (0..).zip([23, 17, 11, 5]) {
            client.assert_ok(format!("BF.ADVANCE w {}", start - hours_ago * HOUR));
            client.assert_ok(format!("BF.ADVANCE w {} REWIND", start - 2 * hours_ago * HOUR));
            add_ids(&mut client, "w", id..id + 1);
        }
        assert_eq!(count_present(&mut client, "w", 0..4), 4);
    }
}

#[test]
fn a_created_window_always_accepts_items_within_its_capacity() {
    let clock = MockClock::new();
    let server = clock.server_builder().module_args("max-filter-bytes 1mb").start();
    let mut client = server.connect();
    let reserve = |capacity| format!("BF.RESERVE w 0.01 {capacity} WINDOW 20m LAYOUT blocked");
    client.assert_error_contains(reserve(1_000_000), "max-filter-bytes");
    let capacity =
        (1..40).rev().map(|n| n * 5000).find(|&n| client.try_run(reserve(n)).is_ok()).unwrap();
    for round in 0..12 {
        add_ids(&mut client, "w", 0..capacity);
        // Excess items are rejected before they use the memory reserved for later generations.
        _ = client
            .try_run(build_bulk_command("BF.BULKADD w COUNT", round << 32..(round << 32) + 50_000));
        assert!(client.query_ints("BF.INFO w SIZE")[0] <= 1 << 20);
        clock.advance(5 * MINUTE);
    }
}
