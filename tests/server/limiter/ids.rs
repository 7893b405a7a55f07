//! An id is charged once until it is settled: `KEEP`, expired ids, and refunds with settlements.

use super::*;
use test_support::{KeyspaceSnapshot, assert_persists_and_replicates};

/// 2027-01-15 08:00:00 UTC.
const START_SECONDS: i64 = 1_800_000_000;

#[track_caller]
fn get_usage(client: &mut Client, rule: &str) -> i64 {
    query_rules(client, &format!("RL.PEEK k {rule}")).1[0][0]
}

#[test]
fn a_request_that_exceeds_its_lease_is_charged_its_actual_cost() {
    let (server, clock) = start_server_at(START_SECONDS);
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k MONTH 100000 COST 100 ID x"), 1);
    clock.advance(62 * SECOND);
    assert_eq!(
        [client.query_int("RL.SETTLE k x 50000"), client.query_int("RL.SETTLE k x 70000")],
        [1, 0]
    );
    assert_eq!(get_usage(&mut client, "MONTH 100000"), 50_000);
}

#[test]
fn an_excess_counts_in_the_current_period_of_the_calls_own_calendar() {
    let (server, clock) = start_server_at(START_SECONDS + 57);
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k MINUTE 100000 COST 4000 ID x"), 1);
    clock.advance(4 * SECOND);
    assert_eq!(
        (client.query_int("RL.SETTLE k x 90000"), get_usage(&mut client, "MINUTE 100000")),
        (1, 86_000)
    );

    // The day began at 08:30 UTC, and in Tokyo the next begins at 15:00 UTC.
    for (key, calendar, reset) in [
        ("anchored", format!("ANCHOR {}", START_SECONDS + 1800), 24 * HOUR + 30 * MINUTE),
        ("zoned", "TZ Asia/Tokyo".to_owned(), 31 * HOUR),
        ("offset", "TZ +09:00".to_owned(), 31 * HOUR),
    ] {
        let (server, clock) = start_server_at(START_SECONDS);
        let mut client = server.connect();
        assert_eq!(
            client.query_int(format!("RL.ALLOW {key} DAY 100 {calendar} COST 1 ID x KEEP 1d")),
            1
        );
        client.assert_ok("DEBUG RELOAD");
        clock.advance(8 * HOUR);
        assert_eq!(client.query_int(format!("RL.SETTLE {key} x 101")), 1);
        assert_duration_near(
            query_info(&mut client, &format!("RL.PEEK {key} DAY 100")).retry_after,
            reset - 8 * HOUR,
        );
    }
}

#[test]
fn an_expired_id_reopens_without_a_charge_unless_it_has_no_slot_or_is_locked_out() {
    let (server, clock) = start_server_at(START_SECONDS);
    let mut client = server.connect();
    let call = "RL.ALLOW k MONTH 4000 CONCURRENT 1 COST 4000 ID x LEASE 1m";
    let first = query_info(&mut client, call);
    clock.advance(MINUTE);
    assert_eq!(client.query_int("RL.ALLOW k CONCURRENT 1 COST 0 ID other LEASE 5m"), 1);
    let (denied, rules) = query_rules(&mut client, call);
    assert_eq!((denied.allowed, rules[0][2]), (false, 0));
    assert_duration_near(denied.retry_after, 5 * MINUTE);
    assert_eq!(
        [client.query_int("RL.SETTLE k other"), client.query_int("RL.BLOCK k 1m")],
        [1, MINUTE]
    );
    assert_duration_near(query_info(&mut client, call).retry_after, MINUTE);
    client.run("RL.UNBLOCK k");
    let reopened = query_info(&mut client, call);
    assert_eq!((reopened.allowed, reopened.receipt), (true, first.receipt));
    assert_eq!(get_usage(&mut client, "CONCURRENT 1"), 1);
    assert_eq!(
        (client.query_int("RL.SETTLE k x 2500"), get_usage(&mut client, "MONTH 4000")),
        (1, 2500)
    );
}

#[test]
fn an_id_with_another_cost_is_an_error_and_without_one_a_renewal() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(
        [
            client.query_int("RL.ALLOW k 1m 10 ID x"),
            client.query_int("RL.ALLOW k 1m 10 COST 3 ID y")
        ],
        [1, 1]
    );
    let digest = server.get_digest();
    client.assert_error_contains(
        "RL.ALLOW k 1m 10 COST 999999 ID x",
        "another cost: charged 1, requested COST 999999",
    );
    client.assert_error_contains("RL.ALLOW k 1m 10 UPTO 2 ID y", "charged 3, requested UPTO 2");
    client.assert_error_contains("RL.BOOK k 1m 10 COST 2 ID y", "another cost");
    client.assert_error_contains("RL.ALLOWALL 2 new k 1m 10 1 1m 10 2 ID x", "another cost");
    assert_eq!(server.get_digest(), digest);
    assert_eq!(
        (client.query_int("RL.ALLOW k 1m 10 ID y"), get_usage(&mut client, "1m 10")),
        (1, 4)
    );
}

#[test]
fn no_unit_is_credited_by_both_a_refund_and_a_settlement() {
    let (server, clock) = start_server_at(START_SECONDS);
    let mut client = server.connect();
    let receipt = query_info(&mut client, "RL.ALLOW k 1s 100 DAY 10 COST 5 ID a").receipt;
    assert_eq!(client.query_int(format!("RL.REFUND k {receipt} 5")), 5);
    assert_eq!(client.query_int("RL.ALLOW k 1s 100 DAY 10 COST 10"), 1);
    clock.advance(1200);
    assert_eq!(
        [client.query_int("RL.SETTLE k a 0"), client.query_int("RL.ALLOW k 1s 100 DAY 10 COST 5")],
        [1, 0]
    );
}

#[test]
fn a_settlement_after_a_refund_sets_the_net_cost() {
    let server = Server::start();
    let mut client = server.connect();
    let receipt = query_info(&mut client, "RL.ALLOW k 1h 100 COST 5 ID a").receipt;
    assert_eq!(
        [client.query_int(format!("RL.REFUND k {receipt} 2")), client.query_int("RL.SETTLE k a 4")],
        [2, 1]
    );
    assert_eq!(get_usage(&mut client, "1h 100"), 4);
}

#[test]
fn keep_sets_how_long_an_id_is_retained_and_whether_it_extends_the_ttl() {
    let (server, clock) = start_server_at(START_SECONDS);
    let mut client = server.connect();
    for (key, options, ttl) in [
        ("plain", "", MINUTE),
        ("cost", "COST 1", MINUTE + HOUR),
        ("upto", "UPTO 1", MINUTE + HOUR),
        ("keep", "KEEP 5m", 6 * MINUTE),
        ("none", "COST 1 keep 0S", MINUTE),
    ] {
        assert_eq!(client.query_int(format!("RL.ALLOW {key} 1s 10 ID x {options}")), 1);
        assert_duration_near(client.query_int(format!("PTTL {key}")), ttl + 2 * SECOND);
    }
    client.run_pipeline(
        ["a", "b KEEP 0", "c KEEP 5m", "d", "e"].map(|id| format!("RL.ALLOW k YEAR 99 ID {id}")),
    );
    clock.advance(10 * MINUTE);
    let replies = ["a 2", "b 2", "c 2", "d", "d 2"]
        .map(|arguments| client.query_int(format!("RL.SETTLE k {arguments}")));
    assert_eq!(replies, [1, 0, 0, 0, 0]);
    clock.advance(HOUR);
    assert_eq!(
        [client.query_int("RL.SETTLE k e 2"), client.query_int("RL.ALLOW k YEAR 99 ID e")],
        [0, 1]
    );
    assert_eq!(get_usage(&mut client, "YEAR 99"), 7);
    client.assert_error_contains("RL.ALLOW k 1m 1 KEEP 1h", "KEEP needs an ID");
    client.assert_error_contains("RL.ALLOW k 1m 1 ID x KEEP -1", "KEEP must be 0, or a duration");
}

#[test]
fn expired_ids_are_freed_in_the_background_on_a_primary_and_its_replica() {
    const ID_COUNT: i64 = 50_000;
    let (primary, clock) = start_server_at(START_SECONDS);
    let (mut client, replica) = (primary.connect(), clock.server_builder().start());
    replica.connect().assert_ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    replica.wait_for_sync(&primary);
    client.run_pipeline(
        (0..ID_COUNT).map(|id| format!("RL.ALLOW k MONTH 100000000 ID {id:064} LEASE 10m")),
    );
    client.run("RL.ALLOW small MONTH 100 ID x");
    assert!(client.query_int("MEMORY USAGE k") <= 32 * ID_COUNT);
    clock.advance(11 * MINUTE);
    wait_until("only the newest ids remain", || client.query_int("MEMORY USAGE k") < 32 * 6000);
    let newest = (ID_COUNT - 4096..ID_COUNT).map(|id| format!("RL.SETTLE k {id:064} 2")).take(100);
    assert!(client.run_pipeline(newest).iter().all(|reply| *reply == redis::Value::Int(1)));
    assert_eq!(client.query_int(format!("RL.SETTLE k {:064} 2", 0)), 0);
    clock.advance(HOUR);
    wait_until("all ids are freed", || {
        client.query_int("MEMORY USAGE k") + client.query_int("MEMORY USAGE small") < 400
    });
    assert_eq!(get_usage(&mut client, "MONTH 100000000"), ID_COUNT + 100);
    replica.wait_for_sync(&primary);
    KeyspaceSnapshot::capture(&primary).assert_matches(&replica, "replication");
}

#[test]
fn expired_ids_refunds_and_rebookings_are_stored_and_replicated() {
    let server = assert_persists_and_replicates(Server::builder(), |client| {
        let receipt =
            query_info(client, "RL.ALLOW k 1h 100 YEAR 100 TZ Asia/Tokyo COST 9 ID a LEASE 1ms")
                .receipt;
        client.run(format!("RL.REFUND k {receipt} 4"));
        client.run("RL.ALLOW k 1h 100 ID b LEASE 1ms KEEP 0");
        wait_for_clock(client, receipt + 5);
        client.run_pipeline(["RL.ALLOW k 1h 100 ID c", "RL.ALLOW k 1h 100 ID c KEEP 2h"]);
        client.run_pipeline([
            "RL.BOOK queue 1m 1 ID a",
            "RL.BLOCK queue 5m",
            "RL.BOOK queue 1m 1 ID a",
        ]);
    });
    let mut client = server.connect();
    client.assert_ok("DEBUG RELOAD");
    assert_eq!((client.query_int("RL.SETTLE k a 1"), get_usage(&mut client, "YEAR 100")), (1, 3));
}
