//! The cost and the result of memory checks on a server at `maxmemory`.

use std::ops::Range;

use redis::{Cmd, Value};

use super::*;

const ITEM_COUNT: u64 = 4000;

fn build_command(prefix: &str, numbers: Range<u64>) -> Cmd {
    let mut command = cmd(prefix);
    numbers.for_each(|number| _ = command.arg(number.to_le_bytes().as_slice()));
    command
}

fn build_bulk_add(numbers: Range<u64>) -> Cmd {
    let data: Vec<u8> = numbers.flat_map(u64::to_le_bytes).collect();
    cmd("BF.BULKADD k WIDTH 8 COUNT").arg(data).clone()
}

/// Runs `command`, and returns whether `maxmemory` rejected any item, and its memory check count.
fn count_checks(client: &mut Client, command: Cmd) -> (bool, i64) {
    let count_before = client.get_info_number("bf_memory_checks");
    let replies = match client.try_run_pipeline([command]).remove(0) {
        Value::Array(replies) => replies,
        reply => vec![reply],
    };
    let errors: Vec<_> = replies.iter().filter_map(get_error_text).collect();
    assert!(errors.iter().all(|error| error.starts_with("OOM")), "{}", errors[0]);
    (!errors.is_empty(), client.get_info_number("bf_memory_checks") - count_before)
}

/// Adds items to `k` until one is rejected. Returns the number of the first item of that command.
fn fill_until_rejected(client: &mut Client, add_prefix: &str) -> u64 {
    let is_rejected = |&first: &u64| {
        let command = build_command(add_prefix, first..first + ITEM_COUNT);
        let (is_rejected, check_count) = count_checks(client, command);
        assert!(check_count <= 1, "{add_prefix}: {check_count} memory checks");
        is_rejected
    };
    (0..10_000_000).step_by(ITEM_COUNT as usize).find(is_rejected).unwrap()
}

fn start_with_eviction() -> Server {
    let builder =
        Server::builder().config("maxmemory", "5mb").config("slowlog-log-slower-than", -1);
    builder.config("maxmemory-policy", "allkeys-lru").start()
}

#[test]
fn a_bloom_command_at_maxmemory_makes_at_most_one_check() {
    let server = start_with_eviction();
    let mut client = server.connect();
    for options in [
        "1e-9 100 LAYOUT elastic",
        "1e-9 100 WINDOW 1h",
        "1e-9 10000 EXPANSION 1000 LAYOUT blocked",
        "1e-9 10000 EXPANSION 1000 LAYOUT redisbloom",
    ] {
        client.assert_ok(format!("BF.RESERVE k {options}"));
        let end = fill_until_rejected(&mut client, "BF.MADD k");
        let (stored, new) = (0..ITEM_COUNT, end..end + 3 * ITEM_COUNT);
        for (command, expected) in [
            (build_command("BF.MADD k", stored.clone()), (false, 0)),
            (build_command("BF.ADD k", 0..1), (false, 0)),
            (build_bulk_add(stored), (false, 1)),
            (build_command("BF.INSERT k ITEMS", new.clone()), (true, 1)),
            (build_bulk_add(new), (true, 1)),
        ] {
            assert_eq!(count_checks(&mut client, command), expected, "{options}");
        }
        assert_eq!(client.query_int("DEL k"), 1);
    }
}

#[test]
fn a_cuckoo_command_at_maxmemory_makes_at_most_one_check() {
    for (layout, creation) in [
        ("auto", "CF.INSERT k ERROR 1e-9 ITEMS a"),
        ("redisbloom", "CF.RESERVE k 4096 EXPANSION 1024"),
    ] {
        let builder = Server::builder().module_args(&format!("layout {layout}"));
        let server =
            builder.config("maxmemory", "5mb").config("maxmemory-policy", "allkeys-lru").start();
        let mut client = server.connect();
        client.run(creation);
        let end = fill_until_rejected(&mut client, "CF.INSERT k ITEMS");
        for prefix in ["CF.INSERT k ITEMS", "CF.INSERTNX k ITEMS"] {
            let command = build_command(prefix, end..end + 2 * ITEM_COUNT);
            assert_eq!(count_checks(&mut client, command), (true, 1), "{layout}: {prefix}");
        }
    }
}

#[test]
fn near_maxmemory_without_eviction_a_command_makes_at_most_one_check() {
    let server = Server::builder().config("maxmemory", "4mb").start();
    let mut client = server.connect();
    client.run("CF.INSERT k ERROR 1e-9 ITEMS a");
    let end = fill_until_rejected(&mut client, "CF.INSERT k ITEMS");
    // The server accepts the next command, and the filter reaches the limit during it.
    client.assert_ok(format!("CONFIG SET maxmemory {}", (4 << 20) + (256 << 10)));
    let is_rejected = |first: u64| {
        let command = build_command("CF.INSERT k ITEMS", first..first + ITEM_COUNT);
        let (is_rejected, check_count) = count_checks(&mut client, command);
        assert!(check_count <= 1, "{check_count} memory checks");
        is_rejected
    };
    assert!((end..end + 1_000_000).step_by(ITEM_COUNT as usize).any(is_rejected));
}

fn start_volatile_cluster_node() -> Server {
    let builder = Server::builder().config("cluster-enabled", "yes").config("maxmemory", "32mb");
    let server = builder.config("maxmemory-policy", "volatile-lru").start();
    let mut client = server.connect();
    client.assert_ok(cmd("CLUSTER ADDSLOTS").arg(Vec::from_iter(0..16384)));
    wait_until("the cluster is up", || {
        client.query_string("CLUSTER INFO").contains("cluster_state:ok")
    });
    server
}

fn write_strings(client: &mut Client, numbers: Range<u64>, bytes: usize, options: &str) {
    let value = "x".repeat(bytes);
    for number in numbers {
        client.assert_ok(format!("SET {number} {value} {options}"));
    }
}

#[test]
fn a_full_cluster_node_under_a_volatile_policy_evicts_for_a_filter() {
    let server = start_volatile_cluster_node();
    let mut client = server.connect();
    write_strings(&mut client, 0..4000, 10_000, "EX 1000");
    assert!(client.get_info_number("evicted_keys") > 0);
    client.assert_ok("BF.RESERVE small 0.01 20000");
    client.assert_ok("BF.RESERVE large 0.01 2000000");
    wait_until("eviction has ended", || client.try_run("SET other 1").is_ok());
    add_items(&mut client, "grown", "item", 0..300_000);
}

#[test]
fn keys_without_a_ttl_do_not_count_as_evictable() {
    let server = start_volatile_cluster_node();
    let mut client = server.connect();
    write_strings(&mut client, 0..20, 1_000_000, "");
    write_strings(&mut client, 20..1000, 10, "EX 1000");
    wait_until("the keys are sampled", || {
        client.query_string("INFO commandstats").contains("cmdstat_memory")
    });
    client.assert_error_contains("BF.RESERVE k 0.01 12000000 NONSCALING", "OOM");
    assert_eq!(client.query_int("DBSIZE"), 1000);
}

#[test]
fn a_memory_check_runs_no_server_command() {
    let builder = Server::builder().config("maxmemory", "16mb");
    let server = builder.config("maxmemory-policy", "volatile-lru").start();
    let mut client = server.connect();
    write_strings(&mut client, 0..100, 10, "EX 1000");
    client.assert_ok("BF.RESERVE k 0.01 6200000 NONSCALING");
    let payload = client.query_bytes("DUMP k");
    // No cron tick can run inside the transaction.
    let commands = ["MULTI", "CONFIG RESETSTAT", "BF.RESERVE second 0.01 6200000 NONSCALING"];
    let restore = cmd("RESTORE third 0").arg(payload).clone();
    let commands = commands.map(cmd).into_iter().chain([restore]);
    let replies = client.try_run_pipeline(commands.chain(["INFO commandstats", "EXEC"].map(cmd)));
    let Some(Value::Array(results)) = replies.last() else { panic!("{replies:?}") };
    assert!(results[1..3].iter().all(|result| get_error_text(result).is_some()), "{results:?}");
    let stats = format_reply(&results[3]);
    assert!(!stats.contains("cmdstat_memory") && !stats.contains("cmdstat_client"), "{stats}");
}
