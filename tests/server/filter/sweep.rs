//! Background expiry of idle windowed filters, and their TTLs.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use super::*;

fn get_filter_size(client: &mut Client, key: &str) -> i64 {
    client.query_ints(format!("BF.INFO {key} SIZE"))[0]
}

#[test]
fn expired_items_are_freed_without_a_write_and_the_filter_remains() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let replica = server.start_replica();
    let mut client = server.connect();
    client.assert_ok("SELECT 3");
    client.assert_ok("BF.RESERVE w 0.01 1000000 WINDOW 1h");
    add_ids(&mut client, "w", 0..1_000_000);
    assert!(client.query_int("MEMORY USAGE w") > 1 << 20);
    clock.advance(30 * DAY);
    wait_until("the memory is freed", || client.query_int("MEMORY USAGE w") < 500);
    replica.wait_for_sync(&server);
    assert_eq!(replica.get_digest(), server.get_digest());

    assert!(add_ids(&mut client, "w", 0..1_000_000) > 990_000);
    assert_eq!(client.query_map("BF.STATS w")["window-ms"], HOUR.to_string());
    replica.wait_for_sync(&server);
    assert_eq!(replica.get_digest(), server.get_digest());
}

#[test]
fn a_sweep_removes_only_expired_items() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE w 1e-9 100 WINDOW 1h");
    add_ids(&mut client, "w", 0..100_000);
    clock.advance(30 * MINUTE);
    assert_eq!(client.query_int("BF.ADD w later"), 1);
    let full_size = get_filter_size(&mut client, "w");
    clock.advance(50 * MINUTE);
    wait_until("the first items are freed", || get_filter_size(&mut client, "w") < full_size / 10);
    assert_eq!((client.query_int("BF.EXISTS w later"), client.query_int("BF.CARD w")), (1, 1));
}

#[test]
fn a_server_over_maxmemory_recovers_when_a_window_expires() {
    for layout in NATIVE_LAYOUTS {
        let clock = MockClock::new();
        let server = clock.server_builder().start();
        let mut client = server.connect();
        client.assert_ok(format!("BF.RESERVE w 1e-6 1000000 WINDOW 1h LAYOUT {layout}"));
        (0..100).for_each(|batch_index| {
            _ = add_ids(&mut client, "w", 10_000 * batch_index..10_000 * (batch_index + 1))
        });
        let used_bytes = client.get_info_number("used_memory");
        let filter_bytes = get_filter_size(&mut client, "w");
        client.assert_ok(format!("CONFIG SET maxmemory {}", used_bytes - filter_bytes / 2));
        client.assert_error_contains("SET other 1", "OOM");
        clock.advance(2 * HOUR);
        wait_until("writes are accepted again", || client.try_run("SET other 1").is_ok());
    }
}

const WINDOW_COUNT: i64 = 50_000;

/// Creates `WINDOW_COUNT` windows and expires their items. Returns the dirty count before the first
/// sweep.
fn create_expired_windows(client: &mut Client, clock: &MockClock) -> i64 {
    client.run_pipeline((0..WINDOW_COUNT).map(|key| format!("BF.INSERT w{key} WINDOW 1h ITEMS a")));
    let dirty_count = client.get_info_number("rdb_changes_since_last_save");
    clock.advance(DAY);
    dirty_count
}

#[test]
fn a_backward_clock_jump_during_a_time_slice_does_not_block_the_server() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let (mut client, mut watcher) = (server.connect(), server.connect_raw().into_stream());
    watcher.set_nonblocking(true).unwrap();
    let first = create_expired_windows(&mut client, &clock);
    let (mut dirty_count, mut jump_count) = (first, 0);
    while jump_count < 8 && dirty_count - first < WINDOW_COUNT / 4 {
        watcher.write_all(b"PING\r\n").unwrap();
        let send_time = Instant::now();
        while send_time.elapsed() < Duration::from_micros(150) {}
        // If the `PING` has no reply yet, the server is probably inside a maintenance time slice.
        if watcher.read(&mut [0; 4096]).is_err() && dirty_count > first {
            clock.jump_wall_clock(-MINUTE);
            jump_count += 1;
        }
        let before = dirty_count;
        dirty_count = client.get_info_number("rdb_changes_since_last_save");
        assert!(dirty_count - before < WINDOW_COUNT / 2, "no client was served meanwhile");
        _ = watcher.read(&mut [0; 4096]);
    }
}

#[test]
fn a_sweep_runs_several_time_slices_between_cron_ticks() {
    let clock = MockClock::new();
    let server = clock.server_builder().config("hz", 1).start();
    let mut client = server.connect();
    let mut dirty_count = create_expired_windows(&mut client, &clock);
    let mut slice_times = Vec::new();
    wait_until("five time slices run within two seconds", || {
        let now = client.get_info_number("rdb_changes_since_last_save");
        if std::mem::replace(&mut dirty_count, now) < now {
            slice_times.push(Instant::now());
        }
        slice_times
            .last_chunk()
            .is_some_and(|&[first, _, _, _, fifth]| (fifth - first).as_secs() < 2)
    });
}

#[test]
fn a_paused_primary_sweeps_nothing() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.run("BF.INSERT w WINDOW 1s ITEMS a");
    client.assert_ok(format!("CLIENT PAUSE {DAY} WRITE"));
    let dirty_count = client.get_info_number("rdb_changes_since_last_save");
    clock.advance(MINUTE);
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(client.get_info_number("rdb_changes_since_last_save"), dirty_count);
    client.assert_ok("CLIENT UNPAUSE");
    wait_until("the sweep runs", || {
        client.get_info_number("rdb_changes_since_last_save") > dirty_count
    });
}

#[test]
fn item_expiry_invalidates_client_side_caches() {
    let server = Server::start();
    let (mut client, mut reader) = (server.connect(), server.connect_raw().switch_to_resp3());
    client.run("BF.INSERT w WINDOW 500ms ITEMS a");
    reader.run("CLIENT TRACKING on");
    reader.run("BF.EXISTS w a");
    let push = String::from_utf8(reader.receive()).unwrap();
    assert!(push.contains("invalidate") && push.ends_with("w\r\n"), "{push}");
    assert_eq!(client.query_int("BF.EXISTS w a"), 0);
}

#[test]
fn with_a_window_the_ttl_is_an_idle_timeout_that_every_add_resets() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.run("BF.INSERT w WINDOW 100s EX 125 ITEMS a");
    for add in ["BF.INSERT w WINDOW 100s EX 125 ITEMS b", "BF.ADD w b", "BF.BULKADD w LINES b"] {
        clock.advance(110 * SECOND);
        client.run(add);
        client.assert_ok("DEBUG RELOAD");
        clock.advance(10 * SECOND);
        assert!((100..=115).contains(&client.query_int("TTL w")), "{add}");
        assert_eq!(client.query_int("BF.EXISTS w b"), 1, "{add}");
    }
    clock.advance(116 * SECOND);
    assert_eq!(client.query_int("EXISTS w"), 0);
}

#[test]
fn an_add_extends_the_ttl_to_cover_the_window() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("BF.INSERT short WINDOW 1h EX 5 ITEMS a");
    client.run("BF.INSERT outside WINDOW 1h ITEMS a");
    assert_eq!(client.query_int("TTL outside"), -1);
    client.run("EXPIRE outside 5");
    client.run("BF.ADD outside a");
    assert!(client.query_int("TTL short").min(client.query_int("TTL outside")) > 3500);
}
