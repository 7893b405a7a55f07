//! `max-filter-bytes`, `maxmemory` and the number of layers.

use redis::Value;

use super::*;

/// At 0.01 a million items take from 1.2 to 2 MB in a layered layout.
const MILLION: u64 = 1_000_000;

#[test]
fn every_creation_path_enforces_max_filter_bytes() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in LAYERED_LAYOUTS {
        client.assert_ok(format!("BF.RESERVE {layout} 0.01 {MILLION} LAYOUT {layout}"));
        let (header, payload) = (
            dump_chunks(&mut client, layout).remove(0),
            client.query_bytes(format!("DUMP {layout}")),
        );
        let size = get_info_value(&mut client, layout, "SIZE");

        let limited = Server::builder().module_args(&format!("max-filter-bytes {}", size - 1));
        let limited = limited.start();
        let mut limited_client = limited.connect();
        limited_client.assert_error_contains(
            format!("BF.RESERVE k 0.01 {MILLION} LAYOUT {layout}"),
            "max-filter-bytes",
        );
        limited_client.assert_error_contains(
            format!("BF.INSERT k CAPACITY {MILLION} LAYOUT {layout} ITEMS a"),
            "max-filter-bytes",
        );
        limited_client
            .assert_error_contains(build_load_chunk_command("k", &header), "max-filter-bytes");
        limited_client.assert_error_contains(cmd("RESTORE k 0").arg(&payload), "Bad data format");
        assert_eq!(limited_client.query_int("DBSIZE"), 0);

        let exact = Server::builder().module_args(&format!("max-filter-bytes {size}")).start();
        exact.connect().assert_ok(format!("BF.RESERVE k 0.01 {MILLION} LAYOUT {layout}"));
    }
}

/// An elastic filter allocates as items arrive, so its capacity hint is not checked.
#[test]
fn an_elastic_filter_above_max_filter_bytes_cannot_be_loaded_or_restored() {
    let source = Server::start();
    let mut client = source.connect();
    client.assert_ok("BF.RESERVE k 0.01 100 LAYOUT elastic");
    add_ids(&mut client, "k", 0..200_000);
    let limit = get_info_value(&mut client, "k", "SIZE") / 2;
    let server = Server::builder().module_args(&format!("max-filter-bytes {limit}")).start();
    let mut target = server.connect();
    target.assert_error_contains(
        cmd("RESTORE k 0").arg(client.query_bytes("DUMP k")),
        "Bad data format",
    );
    assert_eq!(target.query_int("DBSIZE"), 0);
    let error = scan_chunks(&mut client, "k")
        .find_map(|chunk| target.try_run(build_load_chunk_command("k", &chunk)).err());
    assert!(error.as_ref().is_some_and(|error| error.contains("max-filter-bytes")), "{error:?}");
}

#[test]
fn a_partially_rejected_add_keeps_and_replicates_the_inserted_items() {
    let server = Server::builder().module_args("max-filter-bytes 4kb").start();
    let replica = Server::builder().replica_of(&server).start();
    replica.wait_for_sync(&server);
    let mut client = server.connect();
    for layout in LAYERED_LAYOUTS {
        client.assert_ok(format!("BF.RESERVE {layout} 1e-9 10 EXPANSION 1000 LAYOUT {layout}"));
        let items: Vec<_> = (0..20).map(|number| format!("item:{number}")).collect();
        let reply: Vec<Value> = match client.run(cmd("BF.MADD").arg(layout).arg(items)) {
            Value::Array(elements) => elements,
            other => panic!("{other:?}"),
        };
        assert_eq!(reply[..10], vec![Value::Int(1); 10]);
        assert!(
            reply.len() == 11 && get_error_text(&reply[10]).unwrap().contains("max-filter-bytes")
        );
        assert_contains_items(&mut client, layout, "item", 0..10);
    }
    replica.wait_for_sync(&server);
    assert_eq!(replica.get_digest(), server.get_digest());
}

#[test]
fn without_eviction_a_filter_must_fit_in_the_remaining_maxmemory() {
    let server = Server::builder().config("maxmemory", "32mb").start();
    let mut client = server.connect();
    for layout in LAYERED_LAYOUTS {
        let reserve = |key| format!("BF.RESERVE {key} 0.01 {} LAYOUT {layout}", 14 * MILLION);
        client.assert_ok(reserve("first"));
        assert!(client.query_error(reserve("second")).starts_with("OOM "));
        client.query_error("COPY first second");
        assert_eq!(client.query_int("DBSIZE"), 1);
        client.assert_ok("FLUSHALL SYNC");
        client.assert_ok(reserve("second"));
        client.assert_ok("FLUSHALL SYNC");
    }
}

#[test]
fn with_eviction_a_filter_may_take_half_of_maxmemory() {
    let builder = Server::builder().config("maxmemory", "32mb");
    let server = builder.config("maxmemory-policy", "allkeys-lru").start();
    let mut client = server.connect();
    assert!(client.query_error(format!("BF.RESERVE k 0.01 {}", 14 * MILLION)).starts_with("OOM "));
    for key in 0..8 {
        client.assert_ok(format!("BF.RESERVE {key} 0.01 {}", 7 * MILLION));
    }
    assert!(client.get_info_number("evicted_keys") > 0);
}

#[test]
fn above_maxmemory_lookups_work_and_adds_are_rejected() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("BF.ADD k a");
    client.assert_ok("CONFIG SET maxmemory 1");
    for write in ["BF.ADD k b", "BF.MADD k b", "BF.INSERT k ITEMS b", "BF.RESERVE new 0.01 1"] {
        assert!(client.query_error(write).starts_with("OOM "), "{write}");
    }
    assert_eq!(client.query_int("BF.EXISTS k a"), 1);
}

#[test]
fn local_limits_never_reject_data_from_a_primary_an_aof_or_an_rdb_file() {
    let mut server = Server::builder().config("appendonly", "yes").start();
    let limited = || Server::builder().module_args("max-filter-bytes 1").config("maxmemory", 1);
    let streaming_replica = limited().replica_of(&server).start();
    streaming_replica.wait_for_sync(&server);
    let mut client = server.connect();
    for layout in LAYOUTS {
        let options = if LAYERED_LAYOUTS.contains(&layout) { "EXPANSION 10000" } else { "" };
        client.assert_ok(format!("BF.RESERVE {layout} 0.01 10 {options} LAYOUT {layout}"));
        add_items(&mut client, layout, "item", 0..100);
        let payload = client.query_bytes(format!("DUMP {layout}"));
        client.assert_ok(cmd(&format!("RESTORE {layout}:restored 0")).arg(payload));
        client.run(format!("COPY {layout} {layout}:copy"));
    }
    client.wait_for_background_saves();
    client.assert_ok("SAVE");
    let expected = server.get_digest();
    for replica in [streaming_replica, limited().replica_of(&server).start()] {
        replica.wait_for_sync(&server);
        assert_eq!(replica.get_digest(), expected);
    }
    for aof in ["yes", "no"] {
        server.reconfigure(|_| limited().config("appendonly", aof));
        server.restart();
        assert_eq!(server.get_digest(), expected, "appendonly {aof}");
    }
}

#[test]
fn a_filter_stops_growing_at_4096_layers() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 1e-9 1 EXPANSION 1");
    assert_eq!(add_items(&mut client, "k", "item", 0..4096), 4096);
    client.assert_error_contains("BF.ADD k another", "4096");
    assert_eq!(get_info_value(&mut client, "k", "FILTERS"), 4096);
    client.assert_ok("DEBUG RELOAD");
    assert_contains_items(&mut client, "k", "item", 0..4096);
}

#[test]
fn a_redisbloom_filter_reports_its_actual_layer_limit() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE k 0.01 1 EXPANSION 1 LAYOUT redisbloom");
    let error = (0..).find_map(|item| client.try_run(format!("BF.ADD k {item}")).err()).unwrap();
    assert!(
        error.contains(&format!("at most {})", get_info_value(&mut client, "k", "FILTERS"))),
        "{error}"
    );
}

#[test]
fn the_memory_check_uses_the_allocators_size_class() {
    let server = Server::builder().config("maxmemory", "150mb").start();
    let mut client = server.connect();
    // The filter has about 138 MiB of bits, which the allocator rounds up to 160 MiB.
    client.assert_error_contains("BF.RESERVE k 0.01 100000000", "OOM");
    client.assert_ok("BF.RESERVE k 0.01 90000000");
    client.assert_ok("SET other 1");
}

fn start_with_volatile_lru(maxmemory: &str) -> Server {
    Server::builder()
        .config("maxmemory", maxmemory)
        .config("maxmemory-policy", "volatile-lru")
        .start()
}

#[test]
fn under_a_volatile_policy_a_filter_is_rejected_when_there_is_too_little_to_evict() {
    let server = start_with_volatile_lru("100mb");
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW locked 1m 0 PENALTY 1h"), 0);
    let replies = ["a", "b", "c"]
        .map(|key| client.try_run(format!("BF.RESERVE {key} 0.01 38000000 NONSCALING")));
    assert!(replies[0].is_ok() && replies[2].as_ref().is_err_and(|error| error.starts_with("OOM")));
    client.assert_ok("SET other 1");
    assert_eq!(client.query_int("RL.ALLOW locked 1m 5"), 0);
}

#[test]
fn under_a_volatile_policy_a_full_cache_evicts_keys_for_a_small_filter() {
    let server = start_with_volatile_lru("32mb");
    let mut client = server.connect();
    client.assert_ok("SELECT 2");
    let page = "x".repeat(10_000);
    for key in 0..4000 {
        client.run_pipeline([format!("HSET {key} page {page}"), format!("EXPIRE {key} 1000")]);
    }
    assert!(client.get_info_number("evicted_keys") > 0);
    client.assert_ok("SELECT 0");
    client.assert_ok(format!("BF.RESERVE reserved 0.01 {}", 2 * MILLION));
    add_items(&mut client, "grown", "item", 0..300_000);
    wait_until("writes are accepted", || client.try_run("SET other 1").is_ok());
}

#[test]
fn the_restore_payload_does_not_count_against_maxmemory() {
    let server = Server::builder().config("maxmemory", "16mb").start();
    let mut client = server.connect();
    for (layout, items) in
        LAYERED_LAYOUTS.into_iter().flat_map(|layout| [(layout, 1), (layout, MILLION / 2)])
    {
        client.assert_ok(format!(
            "BF.RESERVE k 0.01 {} NONSCALING LAYOUT {layout}",
            62 * MILLION / 10
        ));
        for start in (0..items).step_by(20_000) {
            let ids: Vec<u8> =
                (start..items.min(start + 20_000)).flat_map(u64::to_le_bytes).collect();
            client.run(cmd("BF.BULKADD k WIDTH 8 COUNT").arg(ids));
        }
        let payload = client.query_bytes("DUMP k");
        client.run("DEL k");
        client.assert_ok(cmd("RESTORE k 0").arg(&payload));
        assert!(client.try_run(cmd("RESTORE second 0").arg(&payload)).is_err(), "{layout} {items}");
        client.run("DEL k");
    }
}

#[test]
fn a_layer_that_the_server_could_not_load_again_is_rejected() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE grows 0.01 100000 EXPANSION 32000 LAYOUT redisbloom");
    let ids: Vec<u8> = (0..110_000_u64).flat_map(u64::to_le_bytes).collect();
    for reply in [
        client.try_run("BF.RESERVE big 0.01 3200000000 LAYOUT redisbloom"),
        client.try_run(cmd("BF.BULKADD grows WIDTH 8 COUNT").arg(ids)),
    ] {
        let is_rejected = reply.is_err_and(|error| error.contains("Redis 6.2"));
        assert_eq!(is_rejected, !ServerBinary::under_test().has_version(7, 0));
    }
    client.assert_ok("BF.RESERVE blocked 0.01 3200000000");
}

#[test]
fn a_size_that_cannot_fit_is_rejected_before_allocating_and_the_filter_stays_usable() {
    let server = Server::builder().config("maxmemory", "64mb").start();
    let mut client = server.connect();
    for layout in LAYERED_LAYOUTS {
        for capacity in [10_i64.pow(10), 10_i64.pow(18), i64::MAX] {
            client.assert_error_contains(
                format!("BF.RESERVE k 0.01 {capacity} LAYOUT {layout}"),
                "max-filter-bytes",
            );
        }
        client.assert_ok(format!("BF.RESERVE {layout} 1e-9 1000 EXPANSION 32768 LAYOUT {layout}"));
        add_items(&mut client, layout, "item", 0..1000);
        assert!(client.query_error(format!("BF.ADD {layout} another")).starts_with("OOM "));
        assert_contains_items(&mut client, layout, "item", 0..1000);
    }
    assert!(client.get_info_number("used_memory_peak") < 16 << 20);
    client.assert_ok("CONFIG SET maxmemory 0");
    for layout in LAYERED_LAYOUTS {
        assert_eq!(client.query_int(format!("BF.ADD {layout} another")), 1);
    }
}
