//! The `elastic` layout: automatic selection, memory usage and memory limits.

use super::*;

fn get_layout(client: &mut Client, key: &str) -> String {
    client.query_map(format!("BF.STATS {key}"))["layout"].clone()
}

#[test]
fn auto_selects_elastic_unless_an_option_requires_blocked() {
    let server = Server::start();
    let mut client = server.connect();
    for (command, layout) in [
        ("BF.ADD f a", "elastic"),
        ("BF.BULKADD f LINES a", "elastic"),
        ("BF.INSERT f CAPACITY 1000000 ERROR 1e-9 ITEMS a", "elastic"),
        ("BF.RESERVE f 0.01 100 WINDOW 1h", "elastic"),
        ("BF.RESERVE f 0.01 100 layout ELASTIC", "elastic"),
        ("BF.RESERVE f 0.01 100", "blocked"),
        ("BF.INSERT f NONSCALING ITEMS a", "blocked"),
        ("BF.INSERT f OVERFILL ITEMS a", "blocked"),
        ("BF.INSERT f EXPANSION 2 ITEMS a", "blocked"),
        ("BF.INSERT f ERROR 1e-10 ITEMS a", "blocked"),
    ] {
        client.run(command);
        assert_eq!(get_layout(&mut client, "f"), layout, "{command}");
        client.run("DEL f");
    }
    for options in ["0.01 9 NONSCALING", "0.01 9 OVERFILL", "0.01 9 EXPANSION 2", "1e-10 9"] {
        client.assert_error_contains(
            format!("BF.RESERVE f {options} LAYOUT elastic"),
            "use LAYOUT blocked",
        );
    }
    client.assert_error_contains("BF.RESERVE f 0.01 9 NORENEW", "needs a WINDOW");
    assert_eq!(client.query_int("DBSIZE"), 0);
}

#[test]
fn the_capacity_is_the_larger_of_the_hint_and_the_items() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE f 1e-9 1000 LAYOUT elastic");
    for (items, capacity) in [(10, 1000), (5000, 5000)] {
        add_ids(&mut client, "f", 0..items);
        let fields =
            ["CAPACITY", "ITEMS", "EXPANSION"].map(|field| get_info_value(&mut client, "f", field));
        assert_eq!(fields, [capacity, items as i64, 2]);
    }
}

#[test]
fn with_norenew_an_item_is_new_once_per_window_despite_repeated_adds() {
    for layout in NATIVE_LAYOUTS {
        let clock = MockClock::new();
        let server = clock.server_builder().start();
        let mut client = server.connect();
        client.assert_ok(format!("BF.RESERVE w 1e-9 100 WINDOW 20m NORENEW LAYOUT {layout}"));
        assert_eq!(client.query_int("BF.ADD w a"), 1);
        for _ in 0..3 {
            let before = get_key_digest(&mut client, "w");
            clock.advance(6 * MINUTE);
            assert_eq!(
                (client.query_int("BF.ADD w a"), get_key_digest(&mut client, "w")),
                (0, before),
                "{layout}"
            );
        }
        clock.advance(8 * MINUTE);
        assert_eq!(client.query_int("BF.ADD w a"), 1, "{layout}");
    }
}

/// A `blocked` window starts generations on adds, so an old generation can expire while the newest
/// still accepts items.
#[test]
fn with_norenew_an_expired_item_is_reinserted_before_any_sweep() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in NATIVE_LAYOUTS {
        client.assert_ok("FLUSHALL");
        // No sweep can run inside a transaction.
        client.assert_ok("MULTI");
        client.run(format!("BF.RESERVE w 1e-9 100 WINDOW 400ms NORENEW LAYOUT {layout}"));
        client.run_pipeline(["BF.ADD w a", "DEBUG SLEEP 0.45", "BF.ADD w b", "DEBUG SLEEP 0.06"]);
        client.run_pipeline(["BF.ADD w a", "BF.EXISTS w a"]);
        let replies: Vec<redis::Value> = client.query("EXEC");
        assert_eq!(replies[5..], [1, 1].map(redis::Value::Int), "{layout}");
    }
}

#[test]
#[ignore = "needs Redis 8.2"]
fn a_filter_of_five_items_stays_within_its_size_limit() {
    const KEYS: i64 = 16_000;
    let server = Server::start();
    let mut client = server.connect();
    for (options, max_bytes) in [("", 128), ("WINDOW 1h", 176)] {
        client.assert_ok("FLUSHALL");
        let before = client.get_info_number("used_memory");
        for first in (0..KEYS).step_by(100) {
            client.run_pipeline(
                (first..first + 100)
                    .map(|id| format!("BF.INSERT u:{id} {options} ITEMS a b c d e")),
            );
        }
        let bytes_per_key = (client.get_info_number("used_memory") - before) / KEYS;
        assert!(bytes_per_key <= max_bytes, "{bytes_per_key} bytes with {options:?}");
    }
}

#[test]
fn at_a_memory_limit_an_add_is_rejected_and_nothing_is_lost() {
    for (group, add) in [("BF", "BF.MADD f"), ("CF", "CF.INSERT f ITEMS")] {
        let server = Server::builder().module_args("max-filter-bytes 1mb").start();
        let replica = server.start_replica();
        let mut client = server.connect();
        client.run(format!("{group}.INSERT f ERROR 1e-9 ITEMS first"));
        let build_batch = |number: u64| (5000 * number..5000 * (number + 1)).collect::<Vec<_>>();
        let rejected_batch = (0..).find(|&number| {
            let replies: Vec<redis::Value> = client.query(cmd(add).arg(build_batch(number)));
            replies.iter().any(|reply| matches!(reply, redis::Value::ServerError(_)))
        });
        client.assert_error_contains(format!("{group}.ADD f one-more"), "max-filter-bytes");
        assert_eq!(client.query_int(format!("{group}.EXISTS f one-more")), 0);
        for number in 0..rejected_batch.unwrap() {
            assert_eq!(
                client.query_ints(cmd(&format!("{group}.MEXISTS f")).arg(build_batch(number))),
                [1; 5000]
            );
        }
        assert_eq!(client.get_info("bf")["bf_adds_refused"], "2");
        replica.wait_for_sync(&server);
        assert_eq!(replica.get_digest(), server.get_digest());
    }
}

#[test]
fn a_scan_during_growth_contains_every_earlier_item() {
    let server = Server::start();
    let (mut client, mut scanner) = (server.connect(), server.connect());
    add_ids(&mut client, "f", 0..150_000);
    let mut next_id = 150_000;
    let grow = |_: &Chunk| {
        add_ids(&mut client, "f", next_id..next_id + 100_000);
        next_id += 100_000;
    };
    let chunks: Vec<_> = scan_chunks(&mut scanner, "f").inspect(grow).collect();
    assert!(chunks.len() > 3);
    load_chunks(&mut client, "copy", &chunks);
    assert_eq!(count_present(&mut client, "copy", 0..150_000), 150_000);
}

#[test]
fn info_counts_the_filters_that_exceed_their_error_rate() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE f 1e-9 10 OVERFILL");
    add_ids(&mut client, "grows", 0..5000);
    for (command, count) in [
        ("BF.BULKADD f WIDTH 1 0123456789", "0"),
        ("BF.ADD f a", "1"),
        ("COPY f g", "2"),
        ("BF.CLEAR f", "1"),
        ("DEL g", "0"),
    ] {
        client.run(command);
        assert_eq!(client.get_info("bf")["bf_filters_past_error_rate"], count, "{command}");
    }
}
