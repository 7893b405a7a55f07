//! The `used_memory` of limiters, including the key and its TTL.

use super::*;

/// Returns the increase in `used_memory` that `fill` causes, after its connection has closed.
fn measure_memory_growth(server: &Server, fill: impl FnOnce(&mut Client)) -> i64 {
    let mut client = server.connect();
    let mut get_used_memory = || {
        wait_until("other clients have disconnected", || {
            client.get_info_number("connected_clients") == 1
        });
        client.get_info_number("used_memory")
    };
    // A command's first call allocates its latency histogram.
    server.connect().run_pipeline(["RL.ALLOW warm 60 0", "TIME", "INFO everything"]);
    server.connect().query_error("RL.APPLY warm x");
    let initial_bytes = get_used_memory();
    fill(&mut server.connect());
    get_used_memory() - initial_bytes
}

/// Returns the bytes per key with `call_count` calls that are `interval_ms` apart.
fn measure_bytes_per_key(call_count: i64, interval_ms: i64) -> i64 {
    // Just under a power of two, so that the server's hash tables have finished growing.
    const KEY_COUNT: i64 = 4000;
    let server = Server::start();
    let total_bytes = measure_memory_growth(&server, |client| {
        let now = client.get_time_ms();
        for key in (0..KEY_COUNT).map(|key| format!("rl:user:{key:05}")) {
            client.run_pipeline(
                (1..call_count)
                    .rev()
                    .map(|call| build_admit_command(&key, now - call * interval_ms, HOUR, 1)),
            );
            assert_eq!(query_info(client, &format!("RL.ALLOW {key} 1h {call_count}")).remaining, 0);
        }
    });
    total_bytes / KEY_COUNT
}

#[test]
#[ignore = "needs Redis 8.2"]
fn a_limiter_with_5_calls_takes_at_most_160_bytes() {
    let bytes = measure_bytes_per_key(5, MINUTE);
    assert!(bytes <= 160, "{bytes:?}");
}

#[test]
#[ignore = "needs Redis 8.2"]
fn a_limiter_with_100_calls_takes_at_most_425_bytes() {
    let bytes = measure_bytes_per_key(100, 600);
    assert!(bytes <= 425, "{bytes:?}");
}

#[test]
fn a_million_calls_in_a_minute_take_at_most_256_kb_and_are_freed_on_expiry() {
    let server = Server::start();
    let start = server.connect().get_time_ms() - 2 * MINUTE;
    let bytes = measure_memory_growth(&server, |client| {
        for second in 0..60 {
            let times = second * 1000..(second + 1) * 1000;
            client
                .run_pipeline(times.map(|time| build_admit_command("k", start + time, MINUTE, 17)));
        }
    });
    assert!(bytes <= 256_000, "{bytes}");
    let mut client = server.connect();
    assert_eq!(query_info(&mut client, "RL.PEEK k 1h 2000000").remaining, 980_000);
    assert!(client.query_int("MEMORY USAGE k") > 120_000);
    assert_eq!(client.query_int("RL.ALLOW k 1m 1"), 1);
    assert!(client.query_int("MEMORY USAGE k") < 200);
}

#[test]
fn memory_usage_is_within_5_percent_of_the_used_memory_growth() {
    let server = Server::start();
    let actual = measure_memory_growth(&server, |client| insert_long_log(client, "k", 2_000_000));
    let reported = server.connect().query_int("MEMORY USAGE k");
    assert!((actual - reported).abs() <= actual / 20, "{reported} reported, {actual} actual");
}

#[test]
#[ignore = "needs Redis 8.2"]
fn a_limiter_with_only_calendar_rules_takes_at_most_176_bytes() {
    const KEY_COUNT: i64 = 4000;
    let call = |call: i64| format!("RL.ALLOW rl:user:{:05} DAY 1000 MONTH 20000", call % KEY_COUNT);
    let bytes = measure_memory_growth(&Server::start(), |client| {
        _ = client.run_pipeline((0..20 * KEY_COUNT).map(call))
    }) / KEY_COUNT;
    println!("{bytes} bytes per key");
    assert!(bytes <= 176, "{bytes}");
}

#[test]
fn an_id_of_any_length_takes_at_most_32_bytes() {
    const CALL_COUNT: i64 = 20_000;
    let server = Server::start();
    let call = |id: i64| format!("RL.ALLOW k CONCURRENT {CALL_COUNT} ID {id:0128} LEASE 1h");
    let bytes =
        measure_memory_growth(&server, |client| _ = client.run_pipeline((0..CALL_COUNT).map(call)));
    println!("{} bytes per call", bytes / CALL_COUNT);
    assert!(bytes / CALL_COUNT <= 32, "{}", bytes / CALL_COUNT);
    assert!((server.connect().query_int("MEMORY USAGE k") - bytes).abs() < bytes / 20);
    server.connect().run_pipeline((1..CALL_COUNT).map(|id| format!("RL.SETTLE k {id:0128}")));
    let mut client = server.connect();
    client.run("RL.ALLOW j CONCURRENT 1 ID a LEASE 1h");
    let one_call_bytes = client.query_int("MEMORY USAGE j");
    assert!(one_call_bytes <= 600, "{one_call_bytes}");
    assert_eq!(client.query_int("MEMORY USAGE k"), one_call_bytes);
}

#[test]
fn a_large_limiter_is_freed_in_the_background_when_it_expires_but_not_by_del() {
    let clock = MockClock::new();
    let server = clock.server_builder().config("lazyfree-lazy-user-del", "no").start();
    let mut client = server.connect();
    let has_lazy_free_thread = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        let mut names = threads.flat_map(|thread| std::fs::read(thread?.path().join("comm")));
        names.any(|name| name.starts_with(b"bloomgate-free"))
    };
    let script = "for n = 1, 60000 do redis.call('RL.ALLOW', KEYS[1], '1h', 60000, 'ID', n) end";
    client.run(cmd("EVAL").arg((script, 1, "k")));
    let limiter_bytes = client.query_int("MEMORY USAGE k");
    assert_eq!([client.query_int("COPY k copy"), client.query_int("DEL copy")], [1, 1]);
    assert!(!has_lazy_free_thread());

    let used_bytes = client.get_info_number("used_memory");
    clock.advance(2 * HOUR);
    wait_until("the worker thread has freed the limiter", || {
        has_lazy_free_thread()
            && client.get_info_number("used_memory") < used_bytes - limiter_bytes / 2
    });
}
