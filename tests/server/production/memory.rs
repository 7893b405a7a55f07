//! Memory accounting, freeing, and behaviour at `maxmemory`.

use redis::Cmd;

use super::load::{Workload, connect_workers};
use super::{
    MIB, build_bulk_command, build_log_command, reserve_filter_of_size, select_quick_or_stress,
};
use test_support::{Client, Server, cmd, wait_until};

/// Starts a server without the slow log, whose allocations depend on CPU load.
fn start_without_slowlog() -> Server {
    Server::builder().config("slowlog-log-slower-than", -1).start()
}

/// Returns `used_memory` once only the querying client is connected, so that client buffers are
/// constant.
fn get_used_memory(server: &Server) -> i64 {
    let mut used = 0;
    wait_until("the other clients have disconnected", || {
        let info = server.connect().get_info("default");
        used = info["used_memory"].parse().unwrap();
        info["connected_clients"] == "1"
    });
    used
}

/// Returns the filter count and the limiter count from `INFO`.
fn get_value_counts(client: &mut Client) -> [i64; 2] {
    ["bf_filters", "bf_limiters"].map(|field| client.get_info_number(field))
}

fn wait_until_all_is_freed(client: &mut Client) {
    wait_until("every value is freed", || {
        get_value_counts(client) == [0, 0]
            && client.get_info_number("bf_filter_bytes")
                + client.get_info_number("bf_limiter_bytes")
                == 0
    });
}

/// Builds the commands that create one value, from its key and the current time in milliseconds.
type ValueFactory = fn(&str, u64) -> Vec<Cmd>;

fn build_filter_commands(key: &str, options: &str, items: u64) -> Vec<Cmd> {
    vec![
        cmd(&format!("BF.RESERVE {key} 0.01 {options}")),
        build_bulk_command("BF.BULKADD", key, 0..items),
    ]
}

/// Each kind of value: a description, a count that takes at least a megabyte, and its factory.
const VALUE_KINDS: [(&str, usize, ValueFactory); 10] = [
    ("a default filter", 5000, |key, _| build_filter_commands(key, "100", 1)),
    ("a grown filter", 300, |key, _| build_filter_commands(key, "10", 2000)),
    ("a large filter", 2, |key, _| build_filter_commands(key, "1000000", 1)),
    ("a windowed filter", 1000, |key, _| {
        build_filter_commands(key, "100 WINDOW 1d LAYOUT blocked", 200)
    }),
    ("a small elastic window", 2000, |key, _| build_filter_commands(key, "100 WINDOW 1d", 50)),
    ("a large elastic filter", 12, |key, _| {
        build_filter_commands(key, "100 LAYOUT elastic", 100_000)
    }),
    ("a redisbloom filter", 1000, |key, _| {
        build_filter_commands(key, "100 LAYOUT redisbloom", 400)
    }),
    ("a limiter with one call", 20_000, |key, _| vec![cmd(&format!("RL.ALLOW {key} 1d 5"))]),
    ("a limiter with 100 calls", 5000, |key, now| vec![build_log_command(key, now, 100)]),
    ("a limiter with 10,000 calls", 50, |key, now| vec![build_log_command(key, now, 10_000)]),
];

#[test]
fn memory_usage_is_within_5_percent_of_the_change_in_used_memory() {
    let server = start_without_slowlog();
    let now = server.connect().get_time_ms() as u64;
    for (description, count, factory) in VALUE_KINDS {
        let keys = || (0..count).map(|index| format!("k{index}"));
        let replace_values = |factory: ValueFactory| {
            let replace = |key: String| {
                let [delete, expire] = [format!("DEL {key}"), format!("EXPIRE {key} 9999")];
                [vec![cmd(&delete)], factory(&key, now), vec![cmd(&expire)]].concat()
            };
            server.connect().run_pipeline(keys().flat_map(replace));
            let usages =
                server.connect().run_pipeline(keys().map(|key| format!("MEMORY USAGE {key}")));
            let usages = usages.into_iter().map(redis::from_redis_value::<i64>);
            (usages.sum::<Result<i64, _>>().unwrap(), get_used_memory(&server))
        };
        // The baseline has the same keys with string values, which cancels out the server's hash
        // tables. The first round is a warm-up for allocations at a command's first use.
        replace_values(factory);
        let before = replace_values(|key, _| vec![cmd(&format!("SET {key} x"))]);
        let after = replace_values(factory);
        let (reported, actual) = (after.0 as f64, (before.0 + after.1 - before.1) as f64);
        println!("{description}: MEMORY USAGE is {:.3} of the actual size", reported / actual);
        assert!((reported / actual - 1.0).abs() < 0.05, "{description}: {reported} for {actual}");
        server.connect().assert_ok("FLUSHALL");
    }
}

#[test]
fn nothing_leaks_over_a_mixed_run() {
    let server = start_without_slowlog();
    // The server pools 36 KB for each client that has been blocked at the same time, so all
    // workers block together before the first measurement.
    server.connect().run("RL.ALLOW full 1h 1");
    std::thread::scope(|scope| {
        for mut connection in connect_workers(&server) {
            let acquire = cmd("RL.ACQUIRE full 1h 1 TIMEOUT 1s");
            scope.spawn(move || assert_eq!(acquire.query(&mut connection), Ok(0)));
        }
    });
    let measure_after = |steps| {
        Workload::new().run(&server, steps);
        let mut client = server.connect();
        client.assert_ok("DEBUG RELOAD");
        client.assert_ok("FLUSHALL");
        wait_until_all_is_freed(&mut client);
        drop(client);
        get_used_memory(&server)
    };
    let (baseline, steps) = (measure_after(2000), select_quick_or_stress(10_000, 500_000));
    let growth = measure_after(steps) - baseline;
    println!("used_memory grew by {growth} bytes over {steps} steps");
    // The margin covers the server's own allocations. Unlike a leak, they are independent of
    // `steps`.
    assert!(growth < 32 << 10);
}

#[test]
fn at_maxmemory_writes_are_rejected_but_reads_refunds_and_clears_succeed() {
    let server = Server::builder().config("maxmemory", "16mb").start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE grows 0.01 1000 EXPANSION 30000");
    client.query_int("BF.ADD grows a");
    let receipt = client.query_ints("RL.ALLOW limiter 1d 5 WITHINFO")[4];
    client.assert_error_contains(build_bulk_command("BF.BULKADD", "grows", 0..2000), "OOM");
    let reserve = |index| format!("BF.RESERVE f{index} 0.01 500000");
    let error = (0..100).find_map(|index| client.try_run(reserve(index)).err());
    assert!(error.unwrap().starts_with("OOM"));
    assert!((12 * MIB..17 * MIB).contains(&client.get_info_number("used_memory")));

    client.assert_ok("CONFIG SET maxmemory 4mb");
    for write in ["BF.ADD grows b", "RL.ALLOW limiter 1d 5", "CL.THROTTLE throttle 1 1 1"] {
        client.assert_error_contains(write, "OOM");
    }
    assert_eq!(
        [client.query_int("BF.EXISTS grows a"), client.query_int("RL.PEEK limiter 1d 5")],
        [1, 1]
    );
    assert_eq!(client.query_int(format!("RL.REFUND limiter {receipt} 1")), 1);
    client.assert_ok("BF.CLEAR grows");
}

#[test]
fn eviction_removes_entire_filters_and_limiters() {
    let builder = Server::builder().config("maxmemory", "8mb");
    let server = builder.config("maxmemory-policy", "allkeys-lru").start();
    let mut client = server.connect();
    let now = client.get_time_ms() as u64;
    for index in 0..100 {
        client.assert_ok(format!("BF.RESERVE filter{index} 0.01 100000"));
        client.assert_ok(build_log_command(&format!("limiter{index}"), now, 30_000));
    }
    assert!(client.get_info_number("used_memory") < 9 * MIB);
    client.assert_ok("CONFIG SET maxmemory 0");
    let keys = client.query_int("DBSIZE");
    wait_until("evicted values are freed", || {
        get_value_counts(&mut client).iter().sum::<i64>() == keys
    });
    assert!(get_value_counts(&mut client).iter().all(|count| (1..100).contains(count)));
}

#[test]
fn unlink_and_flushall_async_free_large_values_in_the_background() {
    let server = start_without_slowlog();
    let (mut client, mut freed_count) = (server.connect(), 0);
    let now = client.get_time_ms() as u64;
    for command in ["UNLINK blocked redisbloom", "FLUSHALL ASYNC"] {
        reserve_filter_of_size(&mut client, "blocked", 20 * MIB);
        client.assert_ok("BF.RESERVE redisbloom 0.01 10000000 LAYOUT redisbloom");
        client.assert_ok(build_log_command("limiter", now, 60_000));
        client.run(command);
        client.run("UNLINK limiter");
        wait_until_all_is_freed(&mut client);
        freed_count += 2;
        wait_until("they count as lazily freed", || {
            client.get_info_number("lazyfreed_objects") >= freed_count
        });
        assert!(client.get_info_number("used_memory") < 5 * MIB);
    }
}

#[test]
#[ignore = "needs a server with bundled jemalloc"]
fn active_defrag_moves_values_and_changes_none() {
    let server = Server::builder()
        .config("hz", 100)
        .config("active-defrag-ignore-bytes", 1)
        .config("active-defrag-threshold-lower", 1)
        .config("active-defrag-cycle-min", 50)
        .config("active-defrag-cycle-max", 75)
        .start();
    let mut client = server.connect();
    let now = client.get_time_ms() as u64;
    let keys =
        || VALUE_KINDS.iter().flat_map(|&(_, count, factory)| vec![factory; 2 * count]).zip(0..);
    server.connect().run_pipeline(keys().flat_map(|(factory, key)| factory(&key.to_string(), now)));
    server.connect().run_pipeline(
        keys().filter(|(_, key)| key % 4 > 0).map(|(_, key)| cmd(&format!("DEL {key}"))),
    );
    let digest = server.get_digest();
    let get_fragmented_bytes = || server.connect().get_info_number("allocator_frag_bytes");
    // Three quarters of about 20 MiB were deleted. The server's baseline fragmentation is about 4
    // MiB.
    wait_until("INFO reports the fragmentation", || get_fragmented_bytes() > 12 * MIB);
    let before = get_fragmented_bytes();

    client.assert_ok("CONFIG SET activedefrag yes");
    wait_until("fragmentation is below a third", || get_fragmented_bytes() < before / 3);
    println!("active defrag cut {before} fragmented bytes to {}", get_fragmented_bytes());
    assert_eq!(server.get_digest(), digest);
    let mut load = Workload::new();
    load.run(&server, 1000);
    load.assert_stored_in(&mut client.connection);
}

/// Compares the allocator's active pages. RSS also includes freed pages, which decay with time.
#[test]
#[ignore = "needs a server with bundled jemalloc"]
fn a_large_growing_filter_keeps_the_allocators_slabs_dense() {
    const BATCH_ITEMS: u64 = 100_000;
    let server = Server::builder().config("hz", 100).start();
    let mut client = server.connect();
    let mut max_unused_bytes = 0;
    // At this capacity one table takes all items, and its pages change size class several times.
    client.assert_ok("BF.RESERVE k 0.01 20000000 LAYOUT elastic");
    for first in (0..11_000_000).step_by(BATCH_ITEMS as usize) {
        client.run(build_bulk_command("BF.BULKADD", "k", first..first + BATCH_ITEMS));
        if first >= 7_000_000 {
            let unused_bytes = client.get_info_number("allocator_active")
                - client.get_info_number("allocator_allocated");
            max_unused_bytes = max_unused_bytes.max(unused_bytes);
        }
    }
    let filter_bytes = client.query_int("MEMORY USAGE k");
    println!("{max_unused_bytes} unused bytes in slabs, for a filter of {filter_bytes}");
    assert!(max_unused_bytes < filter_bytes / 3);
    assert_eq!(super::count_bulk(&mut client, "BF.BULKEXISTS", "k", 0..11_000_000), 11_000_000);
}
