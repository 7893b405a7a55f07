//! Filters of hundreds of megabytes and more.

use super::{
    MIB, count_bulk, get_filter_size, get_peak_resident_bytes, reserve_filter_of_size, scan_chunks,
    select_quick_or_stress,
};
use test_support::{Client, Server};

/// Returns the minimum `SLOWLOG` duration of five runs of `command`. CPU load can only increase it.
fn measure_min_microseconds(
    client: &mut Client,
    prepare: impl Fn(&mut Client),
    command: &str,
) -> i64 {
    let measure_once = |_| {
        client.assert_ok("FLUSHALL");
        prepare(client);
        client.assert_ok("CONFIG SET slowlog-log-slower-than 0");
        client.run(command);
        let entries: Vec<Vec<redis::Value>> = client.query("SLOWLOG GET 1");
        assert!(get_filter_size(client, "big") > 1024 * MIB);
        redis::from_redis_value_ref(&entries[0][2]).unwrap()
    };
    (0..5).map(measure_once).min().unwrap()
}

#[test]
fn creating_or_growing_a_gibibyte_blocks_the_server_for_under_10_ms() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in ["blocked", "redisbloom"] {
        let reserve = format!("BF.RESERVE big 0.01 900000000 LAYOUT {layout}");
        let creation = measure_min_microseconds(&mut client, |_| {}, &reserve);
        let fill_first_layer = |client: &mut Client| {
            client.assert_ok(format!("BF.RESERVE big 1e-12 5000 EXPANSION 32768 LAYOUT {layout}"));
            count_bulk(client, "BF.BULKADD", "big", 0..5000);
            assert!(get_filter_size(client, "big") < MIB);
        };
        let growth = measure_min_microseconds(&mut client, fill_first_layer, "BF.ADD big one-more");
        println!("{layout}: over 1 GiB is created in {creation} µs, and grown in {growth} µs");
        assert!(creation < 10_000 && growth < 10_000);
    }
}

#[test]
fn saving_loading_and_syncing_a_filter_needs_no_second_copy() {
    let (bytes, mut server) = (select_quick_or_stress(96, 1024) * MIB, Server::start());
    let mut client = server.connect();
    reserve_filter_of_size(&mut client, "big", bytes);
    // With eight items per page, one page in 3,000 stays untouched.
    let items = 0..8 * bytes as u64 / 4096;
    count_bulk(&mut client, "BF.BULKADD", "big", items.clone());
    let assert_one_copy = |server: &Server, operation: &str| {
        let peak = get_peak_resident_bytes(server);
        println!("{} MiB at the peak of {operation} {} MiB", peak / MIB, bytes / MIB);
        // The margin covers the server itself and the buffers of the bulk commands.
        assert!((bytes * 9 / 10..bytes + 64 * MIB).contains(&peak));
        let found_count = count_bulk(&mut server.connect(), "BF.BULKEXISTS", "big", items.clone());
        assert_eq!(found_count, items.end);
    };

    client.assert_ok("SAVE");
    assert_one_copy(&server, "saving");
    assert_one_copy(&server.start_replica(), "receiving");
    server.restart();
    assert_one_copy(&server, "loading");

    let mut client = server.connect();
    client.run("BGSAVE");
    client.wait_for_background_saves();
    client.assert_ok("CONFIG SET aof-use-rdb-preamble no");
    client.assert_ok("CONFIG SET appendonly yes");
    client.wait_for_background_saves();
    for child in ["rdb_last_cow_size", "aof_last_cow_size"] {
        assert!(client.get_info_number(child) < 32 * MIB, "{child}");
    }
    server.reconfigure(|builder| builder.config("appendonly", "yes"));
    server.restart();
    assert_one_copy(&server, "replaying a rewritten AOF of");
}

/// At error rate 0.01, this capacity needs about 8/7 × 2^32 bits.
const CAPACITY: u64 = 512_000_000;
const BYTES_IN_2_POW_32_BITS: usize = 1 << 29;

#[test]
fn probes_reach_past_2_pow_32_bits() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in ["blocked", "redisbloom"] {
        client.assert_ok(format!("BF.RESERVE {layout} 0.01 {CAPACITY} NONSCALING LAYOUT {layout}"));
        count_bulk(&mut client, "BF.BULKADD", layout, 0..12_000);
        let bytes = get_filter_size(&mut client, layout) as usize;
        let (mut offset, mut set_bits) = (0, [0.0; 2]);
        for (_, chunk) in scan_chunks(&mut client, layout).skip(1) {
            let set_bit_count = chunk.iter().map(|byte| byte.count_ones()).sum::<u32>();
            set_bits[usize::from(offset >= BYTES_IN_2_POW_32_BITS)] += f64::from(set_bit_count);
            offset += chunk.len();
        }
        let expected = 1.0 - BYTES_IN_2_POW_32_BITS as f64 / bytes as f64;
        let fraction = set_bits[1] / (set_bits[0] + set_bits[1]);
        // Over 12,000 items, six standard errors of a fraction of 0.13 are 0.018.
        assert!(
            expected > 0.1 && (fraction - expected).abs() < 0.02,
            "{fraction} of {layout}'s bits"
        );
    }
}

#[test]
fn a_full_layer_meets_its_error_rate() {
    let (server, capacity) = (Server::start(), select_quick_or_stress(CAPACITY / 512, CAPACITY));
    let mut client = server.connect();
    client.assert_ok(format!("BF.RESERVE big 0.01 {capacity} NONSCALING"));
    count_bulk(&mut client, "BF.BULKADD", "big", 0..capacity);
    let probe_count = capacity.min(1 << 24);
    assert_eq!(count_bulk(&mut client, "BF.BULKEXISTS", "big", 0..probe_count), probe_count);
    let false_positive_count =
        count_bulk(&mut client, "BF.BULKEXISTS", "big", capacity..capacity + probe_count);
    let (rate, bits) =
        (false_positive_count as f64 / probe_count as f64, 8 * get_filter_size(&mut client, "big"));
    println!("{bits} bits with {capacity} items: {rate:.5} false positives, for 0.01 requested");
    // Six standard errors of the count.
    assert!(rate < 0.01 + 6.0 * (0.01 / probe_count as f64).sqrt());
}
