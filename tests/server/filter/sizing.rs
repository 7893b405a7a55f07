//! `OVERFILL`, `BF.STATS` and `BF.ESTIMATE`.

use redis::Value;

use super::*;

#[test]
fn an_overfilled_filter_keeps_its_size_and_items_and_reports_its_rising_error_rate() {
    const PROBE_COUNT: u64 = 1_000_000;
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok(format!("BF.RESERVE f 0.05 40000 OVERFILL {SEED}"));
    let size = client.query_ints("BF.INFO f SIZE");
    for items in [20_000, 40_000, 80_000, 120_000] {
        add_ids(&mut client, "f", 0..items);
        assert_eq!(count_present(&mut client, "f", 0..items), items as i64);
        assert_eq!(
            (client.query_ints("BF.INFO f SIZE"), client.query_ints("BF.INFO f FILTERS")),
            (size.clone(), vec![1])
        );
        // With at least 5,000 false positives, the relative standard error is below 1.5%.
        let measured =
            count_present(&mut client, "f", items..items + PROBE_COUNT) as f64 / PROBE_COUNT as f64;
        assert_eq!(measured > 0.1, items > 40_000);
        for command in ["BF.STATS f", &format!("BF.ESTIMATE 0.05 40000 OVERFILL ITEMS {items}")] {
            let estimated = get_numeric_field(&mut client, command, "estimated-error-rate");
            assert!((estimated / measured - 1.0).abs() <= 0.1, "{command}: {estimated} {measured}");
        }
    }
}

#[test]
fn stats_have_the_documented_fields_and_agree_with_info() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok(format!("BF.RESERVE f {NEGLIGIBLE_ERROR_RATE} 100"));
    add_ids(&mut client, "f", 0..250);
    // The module API of Redis 6.2 has no map replies.
    let reply = server.connect_resp3().run("BF.STATS f");
    assert_eq!(matches!(reply, Value::Map(_)), server.program().has_version(7, 0));
    let fields: Vec<_> = reply.as_map_iter().unwrap().collect();
    let names: Vec<_> = fields.iter().map(|(name, _)| format_reply(name)).collect();
    assert_eq!(
        names.join(" "),
        "layout error-rate estimated-error-rate capacity max-capacity items layers hashes bytes \
         bits-per-item window-ms"
    );
    assert!(matches!(fields[1].1, Value::Double(rate) if (rate / 1e-15 - 1.0).abs() < 1e-12));
    assert_eq!(client.query_map("BF.STATS f")["layout"], "blocked");
    let bytes = client.query_ints("BF.INFO f SIZE")[0] as f64;
    let names = ["capacity", "items", "layers", "bytes", "bits-per-item", "window-ms"];
    let expected = [300.0, 250.0, 2.0, bytes, 8.0 * bytes / 250.0, 0.0];
    assert_eq!(names.map(|name| get_numeric_field(&mut client, "BF.STATS f", name)), expected);
    // An optimal filter has log₂(1/rate) hashes.
    assert!((45.0..60.0).contains(&get_numeric_field(&mut client, "BF.STATS f", "hashes")));
}

#[test]
fn an_estimate_equals_the_stats_of_the_created_filter() {
    let server = Server::start();
    let mut client = server.connect();
    let option_sets =
        ["", "EXPANSION 1", "EXPANSION 5", "WINDOW 1d", "LAYOUT redisbloom", "EX 100"];
    let fixed_size_options = ["NONSCALING", "NONSCALING LAYOUT redisbloom", "OVERFILL"];
    for (option_sets, item_counts) in
        [(&option_sets[..], &[0, 1000, 1001, 30_000][..]), (&fixed_size_options, &[0, 500, 1000])]
    {
        for (options, &items) in
            option_sets.iter().flat_map(|options| item_counts.iter().map(move |n| (options, n)))
        {
            let filter = format!("{NEGLIGIBLE_ERROR_RATE} 1000 {options}");
            let estimate = client.query_map(format!("BF.ESTIMATE {filter} ITEMS {items}"));
            if items == 1000 {
                assert_eq!(client.query_map(format!("BF.ESTIMATE {filter}")), estimate);
            }
            assert_eq!(client.query_int("DBSIZE"), 0);
            client.assert_ok(format!("BF.RESERVE f {filter}"));
            // RedisBloom's hash collisions far exceed this error rate, and `BF.CARD` omits false
            // positives, so add until it reaches `items`.
            let mut next_id = 0;
            while let missing_count @ 1.. = items - client.query_int("BF.CARD f") as u64 {
                add_ids(&mut client, "f", next_id..next_id + missing_count);
                next_id += missing_count;
            }
            assert_eq!(client.query_map("BF.STATS f"), estimate, "{filter} with {items}");
            client.run("DEL f");
        }
    }
}

#[test]
fn an_elastic_estimate_is_within_5_percent_of_the_filter_size() {
    let server = Server::start();
    let mut client = server.connect();
    for item_count in [1000, 30_000] {
        let options = "1e-9 1000 LAYOUT elastic";
        let estimate = get_numeric_field(
            &mut client,
            &format!("BF.ESTIMATE {options} ITEMS {item_count}"),
            "bytes",
        );
        client.assert_ok(format!("BF.RESERVE f {options} {SEED}"));
        add_ids(&mut client, "f", 0..item_count);
        let actual = get_numeric_field(&mut client, "BF.STATS f", "bytes");
        assert!((estimate / actual - 1.0).abs() <= 0.05, "estimated {estimate}, actual {actual}");
        client.run("DEL f");
    }
}

#[test]
fn an_estimate_is_returned_for_filters_above_the_memory_limits() {
    let server = Server::builder().module_args("max-filter-bytes 1000000").start();
    let mut client = server.connect();
    let estimate_command = "BF.ESTIMATE 0.01 1000000000";
    assert!((1.2e9..1.6e9).contains(&get_numeric_field(&mut client, estimate_command, "bytes")));
    assert_eq!(get_numeric_field(&mut client, estimate_command, "max-capacity"), 0.0);
    assert_eq!(
        get_numeric_field(&mut client, "BF.ESTIMATE 0.01 10 NONSCALING ITEMS 99", "items"),
        10.0
    );

    let max_count = i64::MAX;
    let saturated = format!("BF.ESTIMATE 0.01 10 OVERFILL ITEMS {max_count}");
    assert!((0.99..=1.0).contains(&get_numeric_field(
        &mut client,
        &saturated,
        "estimated-error-rate"
    )));
    client.assert_error_contains(format!("BF.ESTIMATE 0.01 {max_count}"), "larger than");
    client.assert_error_contains(format!("BF.ESTIMATE 0.01 10 ITEMS {max_count}"), "larger than");
    client.assert_error_contains(
        format!("BF.ESTIMATE 0.01 10 EXPANSION 1 ITEMS {max_count}"),
        "4096",
    );
}

#[test]
fn invalid_arguments_get_an_error_that_names_the_cause() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("SET text x");
    for (command, cause) in [
        ("BF.STATS missing", "ERR not found"),
        ("BF.STATS text", "WRONGTYPE"),
        ("BF.STATS text more", "wrong number of arguments"),
        ("BF.ESTIMATE 0.01", "wrong number of arguments"),
        ("BF.ESTIMATE 1000 0.01", "error rate"),
        ("BF.ESTIMATE 0.01 0", "capacity"),
        ("BF.ESTIMATE 0.01 10 ITEMS", "ITEMS"),
        ("BF.ESTIMATE 0.01 10 ITEMS -1", "ITEMS"),
        ("BF.ESTIMATE 0.01 10 SOON", "unknown option"),
        ("BF.RESERVE f 0.01 10 ITEMS 5", "unknown option"),
        ("BF.RESERVE f 0.01 10 OVERFILL NONSCALING", "OVERFILL"),
        ("BF.RESERVE f 0.01 10 EXPANSION 2 OVERFILL", "OVERFILL"),
        ("BF.INSERT f OVERFILL LAYOUT redisbloom ITEMS a", "OVERFILL"),
    ] {
        client.assert_error_contains(command, cause);
    }
    assert_eq!(client.query_int("DBSIZE"), 1);
}

#[test]
fn max_capacity_is_where_maxmemory_stops_the_growth() {
    let builder = Server::builder().config("maxmemory", "16mb");
    let server = builder.config("maxmemory-policy", "volatile-lru").start();
    let mut client = server.connect();
    client.assert_ok(format!("BF.RESERVE f {NEGLIGIBLE_ERROR_RATE} 10000"));
    let max_count = get_numeric_field(&mut client, "BF.STATS f", "max-capacity") as u64;
    for start in (0..max_count).step_by(10_000) {
        assert_eq!(add_ids(&mut client, "f", start..start + 10_000), 10_000);
    }
    client.assert_error_contains("BF.ADD f one-more", "OOM");
}

#[test]
fn a_filter_reserved_for_a_thousand_keeps_its_rate_at_a_million() {
    const PROBE_COUNT: u64 = 200_000;
    for layout in NATIVE_LAYOUTS {
        let server = Server::start();
        let mut client = server.connect();
        client.assert_ok(format!("BF.RESERVE k 0.01 1000 {SEED} LAYOUT {layout}"));
        add_items(&mut client, "k", "item", 0..1_000_000);
        // At exactly the requested rate the count is binomial; allow it four standard deviations.
        let mean = 0.01 * PROBE_COUNT as f64;
        let false_positives = find_present_items(&mut client, "k", "other", 0..PROBE_COUNT).len();
        assert!(false_positives as f64 <= mean + 4.0 * mean.sqrt(), "{false_positives}");
        assert_contains_items(&mut client, "k", "item", 0..20_000);
    }
}
