//! Estimated error rates of filters, against measured ones.

use super::*;

const PROBE_COUNT: usize = 50_000;

/// Asserts that `<group>.STATS` is within a factor of 2 of the measured rate of `key`.
#[track_caller]
fn assert_estimate_matches(client: &mut Client, group: &str, key: &str) {
    let probes: Vec<_> = (0..PROBE_COUNT).map(|number| format!("absent{number}")).collect();
    let hit_count: i64 =
        client.query_ints(cmd(&format!("{group}.MEXISTS {key}")).arg(probes)).iter().sum();
    let measured = hit_count as f64 / PROBE_COUNT as f64;
    let estimated: f64 =
        client.query_map(format!("{group}.STATS {key}"))["estimated-error-rate"].parse().unwrap();
    assert!((0.5..2.0).contains(&(estimated / measured)), "{key}: {estimated} against {measured}");
}

/// Checks the `INFO` count, and that it survives a reload and returns to 0.
#[track_caller]
fn assert_past_error_rate_count(client: &mut Client, expected: i64) {
    assert_eq!(client.get_info_number("bf_filters_past_error_rate"), expected);
    for (command, expected) in [("DEBUG RELOAD", expected), ("FLUSHALL", 0)] {
        client.assert_ok(command);
        // Valkey frees the old values in the background.
        wait_until(command, || client.get_info_number("bf_filters_past_error_rate") == expected);
    }
}

#[test]
fn small_redisbloom_layers_are_estimated_and_counted() {
    let server = Server::builder().module_args("layout redisbloom").start();
    let mut client = server.connect();
    for (parameters, item_count, expected_count) in [
        ("0.001 5", 500, 1),
        ("0.001 10 EXPANSION 1", 300, 1),
        ("0.00001 20", 1000, 1),
        ("0.01 100", 5000, 0),
        ("0.01 5000 NONSCALING", 5000, 0),
    ] {
        client.assert_ok(format!("BF.RESERVE f {parameters}"));
        assert_eq!(client.get_info_number("bf_filters_past_error_rate"), 0);
        add_items(&mut client, "f", "item", 0..item_count);
        assert_estimate_matches(&mut client, "BF", "f");
        assert_past_error_rate_count(&mut client, expected_count);
    }
}

#[test]
fn native_filters_are_estimated_and_stay_within_their_error_rate() {
    let server = Server::start();
    let mut client = server.connect();
    for layout in NATIVE_LAYOUTS {
        client.assert_ok(format!("BF.RESERVE f 0.05 1000 {SEED} LAYOUT {layout}"));
        add_items(&mut client, "f", "item", 0..20_000);
        assert_estimate_matches(&mut client, "BF", "f");
        assert_past_error_rate_count(&mut client, 0);
    }
}

#[test]
fn cuckoo_filters_are_estimated_and_counted() {
    for (layout, parameters, item_count, expected_count) in [
        ("redisbloom", "1024", 700, 0),
        ("redisbloom", "1024", 19_000, 1),
        ("redisbloom", "64 EXPANSION 4 BUCKETSIZE 4", 6000, 1),
        ("redisbloom", "256 EXPANSION 2 BUCKETSIZE 1", 5000, 1),
        ("auto", "1024 ERROR 0.05", 19_000, 0),
    ] {
        let server = Server::builder().module_args(&format!("layout {layout}")).start();
        let mut client = server.connect();
        client.assert_ok(format!("CF.RESERVE f {parameters}"));
        client.run(cmd("CF.INSERT f ITEMS").arg((0..item_count).collect::<Vec<_>>()));
        assert_estimate_matches(&mut client, "CF", "f");
        assert_past_error_rate_count(&mut client, expected_count);
    }
}
