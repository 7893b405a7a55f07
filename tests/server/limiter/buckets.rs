//! `BUCKET` rules.

use super::*;

#[test]
fn a_bucket_admits_a_burst_and_then_refills_smoothly() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    let first = query_info(&mut client, "RL.ALLOW k BUCKET 20 5 1h COST 20");
    assert_eq!((first.allowed, first.remaining), (true, 0));
    assert_retry_at(&mut client, "RL.ALLOW k BUCKET 20 5 1h", first.receipt + 12 * MINUTE);
    assert_retry_at(&mut client, "RL.ALLOW k bucket 20 5 1H COST 3", first.receipt + 36 * MINUTE);
    assert_eq!(query_info(&mut client, "RL.ALLOW k BUCKET 20 5 1h COST 21").retry_after, -1);
    clock.advance(25 * MINUTE);
    assert_eq!(client.query_int("RL.ALLOW k BUCKET 20 5 1h UPTO 10"), 2);
    clock.advance(5 * HOUR);
    assert_eq!(query_info(&mut client, "RL.PEEK k BUCKET 20 5 1h").remaining, 20);
}

#[test]
fn usage_survives_a_change_of_capacity_or_count() {
    let server = Server::start();
    let mut client = server.connect();
    let receipt = query_info(&mut client, "RL.ALLOW k BUCKET 10 1 1d COST 8").receipt;
    assert_eq!(query_info(&mut client, "RL.PEEK k BUCKET 100 1 1d").remaining, 92);
    assert_retry_at(&mut client, "RL.PEEK k BUCKET 5 1 1d", receipt + 4 * DAY);
    let retry_after = query_info(&mut client, "RL.ALLOW k BUCKET 5 4 1d").retry_after;
    assert_duration_near(retry_after, DAY);
    assert_eq!(query_info(&mut client, "RL.PEEK k BUCKET 10 1 2d").remaining, 10);
}

#[test]
fn a_bucket_and_a_quota_make_one_decision() {
    let server = Server::start();
    let mut client = server.connect();
    let command = "RL.ALLOW k BUCKET 5 1 1d 1h 7 COST 4";
    assert_eq!(client.query_int(command), 1);
    let (info, rules) = query_rules(&mut client, command);
    assert!(!info.allowed);
    assert_eq!([&rules[0][..2], &rules[1][..2]], [[4, 1], [4, 3]]);
    assert_duration_near(info.retry_after, 3 * DAY);
    assert_eq!(client.query_int("RL.ALLOWALL 2 other k FOR 1h 9 FOR BUCKET 5 1 1d COST 2"), 0);
    assert_eq!(client.query_int("EXISTS other"), 0);
}

#[test]
fn force_and_settlements_put_a_bucket_in_debt() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW forced BUCKET 5 1 1d COST 9 FORCE"), 0);
    client.run("RL.ALLOW settled BUCKET 5 1 1d COST 2 ID a");
    assert_eq!(client.query_int("RL.SETTLE settled a 9"), 1);
    for key in ["forced", "settled"] {
        let info = query_info(&mut client, &format!("RL.PEEK {key} BUCKET 5 1 1d"));
        assert_duration_near(info.retry_after, 5 * DAY);
    }
    client.run("RL.ALLOW lower BUCKET 5 1 1d COST 5 ID a");
    client.run("RL.SETTLE lower a 1");
    assert_eq!(query_info(&mut client, "RL.PEEK lower BUCKET 5 1 1d").remaining, 4);
}

#[test]
fn bookings_are_spaced_at_the_refill_rate() {
    let server = Server::start();
    let mut client = server.connect();
    let slots: Vec<_> =
        (0..4).map(|_| client.query_ints("RL.BOOK k BUCKET 2 1 1m MAXWAIT 1h")[2]).collect();
    assert_eq!([slots[2] - slots[0], slots[3] - slots[0]], [MINUTE, 2 * MINUTE]);
}

#[test]
fn a_key_with_one_bucket_is_as_small_as_a_plain_key_at_any_usage() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOW a 1h 5");
    client.run_pipeline((0..1000).map(|_| "RL.ALLOW b BUCKET 5000 1 1h"));
    assert_eq!(client.query_int("MEMORY USAGE b"), client.query_int("MEMORY USAGE a"));
}

#[test]
fn an_invalid_bucket_is_an_error_that_names_the_parameter() {
    let server = Server::start();
    let mut client = server.connect();
    for (rules, expected) in [
        ("BUCKET -1 5 1s", "BUCKET capacity must be an integer"),
        ("BUCKET 20 0 1s", "BUCKET count must be"),
        ("BUCKET 20 1s", "BUCKET count must be"),
        ("BUCKET 20 5 0", "period"),
        ("BUCKET 9999 1 1d", "must refill within 3660d"),
        ("BUCKET 5 1 1m BUCKET 9 2 60s", "same period"),
        ("BUCKET 1 1 1 BUCKET 1 1 2 BUCKET 1 1 3 BUCKET 1 1 4 BUCKET 1 1 5", "at most 4"),
    ] {
        client.assert_error_contains(format!("RL.ALLOW k {rules}"), expected);
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
    client.run_pipeline((1..=16).map(|hours| format!("RL.ALLOW k BUCKET 1 1 {hours}h")));
    client.assert_error_contains("RL.ALLOW k BUCKET 1 1 17h", "16");
}

#[test]
fn a_cancelled_booking_leaves_the_queue_of_a_key_that_has_only_a_bucket() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOW k BUCKET 1 1 1h");
    assert_eq!(client.query_ints("RL.BOOK k BUCKET 1 1 1h MAXWAIT 2h ID a")[0], 1);
    assert_eq!(client.query_int("RL.PEEK k 1s 5"), 0);
    assert_eq!(client.query_int("RL.SETTLE k a 0"), 1);
    assert_eq!(client.query_int("RL.PEEK k 1s 5"), 1);
}
