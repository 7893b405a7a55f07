//! `BF.CLEAR`.

use std::thread;

use super::*;

#[test]
fn clearing_restores_the_initial_state_and_keeps_the_ttl() {
    let server = Server::start();
    let mut client = server.connect();
    for options in [
        "100",
        "100 EXPANSION 3",
        "9000 NONSCALING",
        "100 OVERFILL",
        "100 LAYOUT elastic",
        "100 LAYOUT redisbloom",
    ] {
        client.run("DEL f");
        client.assert_ok(format!("BF.RESERVE f 0.001 {options} EX 1000"));
        let (initial_state, initial_bytes) =
            (get_key_digest(&mut client, "f"), client.query_int("MEMORY USAGE f"));
        add_ids(&mut client, "f", 0..5000);
        client.assert_ok("BF.CLEAR f");
        assert_eq!(
            (get_key_digest(&mut client, "f"), client.query_int("MEMORY USAGE f")),
            (initial_state, initial_bytes),
            "{options}"
        );
        assert_eq!(
            (count_present(&mut client, "f", 0..5000), client.query_int("BF.CARD f")),
            (0, 0)
        );
        assert!((500..=1000).contains(&client.query_int("TTL f")));
    }
}

#[test]
fn clearing_a_window_removes_every_generation_and_later_items_still_expire() {
    for layout in NATIVE_LAYOUTS {
        let clock = MockClock::new();
        let server = clock.server_builder().start();
        let mut client = server.connect();
        client.assert_ok(format!("BF.RESERVE w 1e-6 100 WINDOW 20m {SEED} LAYOUT {layout}"));
        let initial_state = client.query_map("BF.STATS w");
        for minutes in [5, 10, 15] {
            clock.advance(5 * MINUTE);
            add_ids(&mut client, "w", 0..100 * minutes);
        }
        client.assert_ok("BF.CLEAR w");
        assert_eq!(client.query_map("BF.STATS w"), initial_state);
        assert_eq!(add_ids(&mut client, "w", 0..50), 50);
        clock.advance(20 * MINUTE);
        assert_eq!(count_present(&mut client, "w", 0..1500), 50);
        clock.advance(5 * MINUTE);
        assert_eq!(count_present(&mut client, "w", 0..1500), 0);
    }
}

/// With `DEL` instead of `BF.CLEAR`, the other client's next add would create a default filter.
#[test]
fn clearing_while_another_client_adds_keeps_the_parameters() {
    let server = Server::start();
    let (mut client, mut writer) = (server.connect(), server.connect());
    client.assert_ok("BF.RESERVE f 0.0001 1000000 EXPANSION 4");
    thread::scope(|scope| {
        let clearer = scope.spawn(|| {
            for _ in 0..50 {
                wait_until("the writer has added", || client.query_int("BF.CARD f") > 0);
                client.assert_ok("BF.CLEAR f");
            }
        });
        (0..).take_while(|_| !clearer.is_finished()).for_each(|id: u64| {
            writer.run(format!("BF.ADD f {id}"));
        });
    });
    let stats = client.query_map("BF.STATS f");
    assert_eq!((stats["error-rate"].parse(), &*stats["capacity"]), (Ok(0.0001), "1000000"));
    assert_eq!(client.query_ints("BF.INFO f EXPANSION"), [4]);
}

#[test]
fn a_filter_with_set_bits_and_a_zero_item_count_is_cleared() {
    let server = Server::start();
    let mut client = server.connect();
    // This layout's item counts are in the header chunk, so an add during a scan changes only the
    // bits.
    client.assert_ok("BF.RESERVE source 0.01 100 LAYOUT redisbloom");
    let header: (i64, Vec<u8>) = client.query("BF.SCANDUMP source 0");
    client.run("BF.ADD source a");
    let chunk: (i64, Vec<u8>) = client.query(format!("BF.SCANDUMP source {}", header.0));
    [header, chunk].into_iter().for_each(|pair| client.assert_ok(cmd("BF.LOADCHUNK f").arg(pair)));
    assert_eq!((client.query_int("BF.CARD f"), client.query_int("BF.EXISTS f a")), (0, 1));
    client.assert_ok("BF.CLEAR f");
    assert_eq!(client.query_int("BF.EXISTS f a"), 0);
}

#[test]
fn clearing_invalidates_a_scan_and_requires_a_fully_loaded_filter() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_error("BF.CLEAR f"), "ERR not found");
    client.assert_ok("SET text x");
    client.assert_error_contains("BF.CLEAR text", "WRONGTYPE");
    client.run("BF.ADD f a");
    client.assert_error_contains("BF.CLEAR f now", "wrong number of arguments");
    let header: (i64, Vec<u8>) = client.query("BF.SCANDUMP f 0");
    client.assert_ok(cmd("BF.LOADCHUNK half").arg(&header));
    client.assert_error_contains("BF.CLEAR half", "half-loaded");
    client.assert_ok("BF.CLEAR f");
    client.assert_error_contains(format!("BF.SCANDUMP f {}", header.0), "cleared");
}
