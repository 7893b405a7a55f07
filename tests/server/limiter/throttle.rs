//! `CL.THROTTLE`, and its compatibility with redis-cell.

use super::*;
use test_support::{Server, get_redis_cell_path};

/// Asserts that the reply is `expected`, with a tolerance of the seconds since `start_time`.
#[track_caller]
fn assert_reply(client: &mut Client, command: &str, expected: &[i64], start_time: i64) {
    let reply = client.query_ints(command);
    let tolerance_seconds = (client.get_time_ms() - start_time) / 1000 + 1;
    let are_waits_equal = (3..5).all(|field| {
        (reply[field] - expected[field]).abs() <= tolerance_seconds
            && (reply[field] < 0) == (expected[field] < 0)
    });
    assert!(
        reply[..3] == expected[..3] && are_waits_equal,
        "{command}: got {reply:?}, expected {expected:?}"
    );
}

#[test]
fn a_burst_is_allowed_and_the_reply_has_five_fields() {
    let server = Server::start();
    let mut client = server.connect();
    let start = client.get_time_ms();
    assert_eq!(client.query_ints("CL.THROTTLE k 2 1 1000 0"), [0, 3, 3, -1, 0]);
    assert_eq!(client.query_ints("CL.THROTTLE k 2 1 1000 4"), [1, 3, 3, -1, 0]);
    assert_eq!(client.query_int("EXISTS k"), 0);
    assert_eq!(client.query_ints("CL.THROTTLE k 2 1 1000"), [0, 3, 2, -1, 1000]);
    assert_reply(&mut client, "CL.THROTTLE k 2 1 1000 2", &[0, 3, 0, -1, 3000], start);
    assert_reply(&mut client, "CL.THROTTLE k 2 1 1000 2", &[1, 3, 0, 2000, 3000], start);
    assert_eq!(client.query_ints("CL.THROTTLE single 0 3 1"), [0, 1, 0, -1, 1]);
}

#[test]
fn the_value_is_the_tat_in_decimal_nanoseconds_and_expires_at_that_time() {
    let server = Server::start();
    let mut client = server.connect();
    let start = client.get_time_ms();
    let tat = (start + HOUR) * 1_000_000 + 7;
    client.assert_ok(format!("SET k {tat}"));
    assert_reply(&mut client, "CL.THROTTLE k 2 1 3600", &[0, 3, 1, -1, 7200], start);
    assert_eq!(client.query_string("GET k"), (tat + HOUR * 1_000_000).to_string());
    // The expiry rounds up by at most 16 ms, and Redis 6.2 may set it a little later still.
    assert!((client.query_int("PTTL k") - 2 * HOUR).abs() <= client.get_time_ms() - start + 17);
    client.assert_ok("SET stale 5");
    assert_eq!(client.query_ints("CL.THROTTLE stale 2 1 3600"), [0, 3, 2, -1, 3600]);
    assert_eq!(client.query_int("STRLEN stale"), 19);
}

#[test]
fn zero_negative_and_overflowing_arguments_are_rejected() {
    let server = Server::start();
    let mut client = server.connect();
    for (arguments, expected_text) in [
        ("1 0 60", "count"),
        ("1 -1 60", "count"),
        ("1 1000000001 1", "count"),
        ("1 1 0", "period"),
        ("1 1 -60", "period"),
        ("1 1 9223372036854775807", "period"),
        ("-1 1 60", "max_burst"),
        ("9223372036854775807 1 60", "max_burst"),
        ("99999999999999999999 1 60", "max_burst"),
        ("1 1 60 -9223372036854775807", "quantity"),
        ("1 1 60 9223372036854775807", "quantity"),
        ("1 1", "wrong number of arguments"),
        ("1 1 60 1 1", "wrong number of arguments"),
    ] {
        client.assert_error_contains(format!("CL.THROTTLE k {arguments}"), expected_text);
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
}

#[test]
fn a_key_with_a_non_timestamp_string_is_rejected_and_unchanged() {
    let server = Server::start();
    let mut client = server.connect();
    for text in [&b"hello"[..], b"", b"-5", b"1.5", b"\xff", b"18446744073709551616"] {
        client.assert_ok(cmd("SET k").arg(text));
        client.assert_error_contains("CL.THROTTLE k 1 1 60", "not a CL.THROTTLE time");
        assert_eq!(client.query_bytes("GET k"), text);
    }
}

#[test]
#[ignore = "needs PEER_CELL"]
fn redis_cell_returns_the_same_replies_and_both_modules_read_each_others_keys() {
    let library = get_redis_cell_path();
    let peer = Server::builder().without_module().other_module(library).start();
    let server = Server::start();
    let (mut peer_client, mut client) = (peer.connect(), server.connect());
    let mut rng = fastrand::Rng::with_seed(3);
    for key in 0..100 {
        // No token is refilled during the test, so the counts must be equal.
        let quota = format!("{} {} {}", rng.u32(..12), rng.u32(1..8), rng.u32(5000..90_000));
        let start = client.get_time_ms();
        for _ in 0..12 {
            let command = format!("CL.THROTTLE {key} {quota} {}", rng.u32(1..5));
            assert_reply(&mut client, &command, &peer_client.query_ints(&command), start);
            let (source, target) = if rng.bool() {
                (&mut peer_client, &mut client)
            } else {
                (&mut client, &mut peer_client)
            };
            if let Some(state) = source.query::<Option<String>>(format!("GET {key}")) {
                target.assert_ok(format!("SET {key} {state}"));
            }
        }
    }
}

#[test]
fn a_replica_without_the_module_applies_the_writes() {
    let primary = Server::start();
    let replica = Server::builder().without_module().replica_of(&primary).start();
    replica.wait_for_sync(&primary);
    primary.connect().run_pipeline(["CL.THROTTLE k 5 1 3600"; 3]);
    replica.wait_for_sync(&primary);
    assert_eq!(replica.connect().query_string("GET k"), primary.connect().query_string("GET k"));
}

#[test]
fn rounding_never_over_admits_large_quantities_at_a_high_rate() {
    let server = Server::start();
    let mut client = server.connect();
    let start = client.get_time_ms();
    let mut admitted = 0;
    while client.get_time_ms() < start + 500 {
        admitted +=
            (1 - client.query_ints("CL.THROTTLE k 49999999 600000000 1 10000000")[0]) * 10_000_000;
    }
    let max_admitted = 50_000_000 + 600_000 * (client.get_time_ms() + 1 - start);
    assert!(
        (50_000_000..=max_admitted).contains(&admitted),
        "admitted {admitted}, limit {max_admitted}"
    );
}

#[test]
fn a_negative_quantity_refunds_tokens_up_to_the_capacity() {
    let server = Server::start();
    let mut client = server.connect();
    for (quantity, reply) in [
        (100, [0, 100, 0]),
        (-40, [0, 100, 40]),
        (40, [0, 100, 0]),
        (-500, [0, 100, 100]),
        (100, [0, 100, 0]),
        (1, [1, 100, 0]),
    ] {
        assert_eq!(
            client.query_ints(format!("CL.THROTTLE t 99 99 60000 {quantity}"))[..3],
            reply,
            "{quantity}"
        );
    }
    client.run("CL.THROTTLE missing 99 99 60 -1");
    assert_eq!(client.query_int("EXISTS missing"), 0);
}

#[test]
fn after_a_rate_increase_the_wait_is_that_of_an_empty_bucket() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    assert_eq!(client.query_ints("CL.THROTTLE k 9 10 86400 10")[0], 0);
    assert_eq!(client.query_ints("CL.THROTTLE k 99 100 60"), [1, 100, 0, 1, 60]);
    clock.advance(600);
    assert_eq!(client.query_ints("CL.THROTTLE k 99 100 60")[0], 0);
}
