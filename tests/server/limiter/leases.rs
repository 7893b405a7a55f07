//! `ID`, `LEASE`, `CONCURRENT` and `RL.SETTLE`.

use std::sync::Mutex;
use std::thread;

use super::*;

fn acquire_slot(client: &mut Client, id: &str) -> i64 {
    client.query_int(format!("RL.ALLOW k CONCURRENT 1 ID {id} LEASE 1m"))
}

#[test]
fn a_crashed_workers_slot_is_freed_when_its_lease_expires_despite_other_traffic() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k CONCURRENT 2 ID dead LEASE 1m"), 1);
    for iteration in 0..5 {
        assert_eq!(client.query_int(format!("RL.ALLOW k CONCURRENT 2 ID {iteration} LEASE 1h")), 1);
        let denied = query_info(&mut client, "RL.ALLOW k CONCURRENT 2 ID other");
        assert_duration_near(denied.retry_after, MINUTE - iteration * 10 * SECOND);
        assert_eq!(client.query_int(format!("RL.SETTLE k {iteration}")), 1);
        clock.advance(10 * SECOND);
    }
    clock.advance(10 * SECOND);
    assert_eq!(query_info(&mut client, "RL.PEEK k CONCURRENT 2").remaining, 2);
}

#[test]
fn a_repeated_or_late_release_frees_no_other_slot() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    assert_eq!(
        [
            acquire_slot(&mut client, "a"),
            client.query_int("RL.SETTLE k a"),
            acquire_slot(&mut client, "b")
        ],
        [1; 3]
    );
    assert_eq!([client.query_int("RL.SETTLE k a"), acquire_slot(&mut client, "c")], [0; 2]);
    clock.advance(MINUTE);
    assert_eq!(
        [
            acquire_slot(&mut client, "c"),
            client.query_int("RL.SETTLE k b"),
            acquire_slot(&mut client, "d")
        ],
        [1, 0, 0]
    );
}

#[test]
fn a_job_that_renews_keeps_its_slot_and_is_charged_once_even_in_a_lockout() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    let job = "RL.ALLOW k 1d 100 CONCURRENT 1 COST 7 ID job LEASE 1m";
    let first = query_info(&mut client, job);
    client.run("RL.BLOCK k 2m");
    for _ in 0..5 {
        clock.advance(40 * SECOND);
        let (renewal, rules) = query_rules(&mut client, job);
        assert_eq!(
            (renewal.allowed, renewal.receipt, rules[0][0], rules[1][0]),
            (true, first.receipt, 7, 1)
        );
        assert_eq!(acquire_slot(&mut client, "other"), 0);
    }
}

#[test]
fn a_retry_returns_the_first_result_and_a_denial_stores_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    for (call, expected) in [("UPTO 9 ID a", 5), ("COST 3 ID b FORCE", 0)] {
        let replies =
            [(); 2].map(|()| client.query_ints(format!("RL.ALLOW k 1h 5 {call} WITHINFO")));
        assert_eq!(
            [replies[0][0], replies[1][0], replies[1][4]],
            [expected, expected, replies[0][4]]
        );
    }
    let digest = server.get_digest();
    assert_eq!(
        [client.query_int("RL.ALLOW k 1h 5 ID denied"), client.query_int("RL.SETTLE k denied")],
        [0, 0]
    );
    assert_eq!(
        (server.get_digest(), query_info(&mut client, "RL.PEEK k 1h 100").remaining),
        (digest, 92)
    );
}

#[test]
fn settling_corrects_the_cost_once_and_an_expired_lease_keeps_the_estimate() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    client.run_pipeline(
        ["less", "more", "lost"].map(|id| format!("RL.ALLOW k 2h 1000 DAY 1000 COST 100 ID {id}")),
    );
    let settled = ["less 40", "less 0", "more 130"]
        .map(|arguments| client.query_int(format!("RL.SETTLE k {arguments}")));
    clock.advance(MINUTE + HOUR);
    assert_eq!((settled, client.query_int("RL.SETTLE k lost 0")), ([1, 0, 1], 0));
    let (_, rules) = query_rules(&mut client, "RL.PEEK k 2h 1000 DAY 1000");
    assert_eq!([rules[0][0], rules[1][0]], [270; 2]);
}

#[test]
fn a_cost_settled_long_after_its_period_still_counts() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k 1m 100 COST 0 ID slow LEASE 1h"), 1);
    clock.advance(30 * MINUTE);
    assert_eq!(
        [client.query_int("RL.SETTLE k slow 100"), client.query_int("RL.ALLOW k 1m 100")],
        [1, 0]
    );
}

#[test]
fn a_request_denied_by_its_token_limit_acquires_no_slot_and_charges_no_key() {
    let server = Server::start();
    let mut client = server.connect();
    let format_policy = |cost| {
        format!(
            "RL.ALLOWALL 2 req tok FOR 1m 60 CONCURRENT 8 PENALTY 1h FOR 1m 9000 MONTH 50000 COST {cost} ID r1"
        )
    };
    assert_eq!((client.query_int(format_policy(9001)), client.query_int("DBSIZE")), (0, 0));
    assert_eq!(
        [client.query_int(format_policy(4000)), client.query_int(format_policy(4000))],
        [1, 1]
    );
    // The id is still open on one key, which allows the call and is not charged again.
    assert_eq!(
        [client.query_int("RL.SETTLE tok r1 2500"), client.query_int(format_policy(4000))],
        [1, 1]
    );
    assert_eq!(query_info(&mut client, "RL.PEEK req 1m 60").remaining, 59);
    assert_eq!(query_info(&mut client, "RL.PEEK tok 1m 9000").remaining, 2500);
}

#[test]
fn a_penalty_starts_only_on_the_key_whose_own_rules_denied() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(
        client.query_int("RL.ALLOWALL 2 fine spent FOR 1m 5 PENALTY 1h FOR DAY 0 PENALTY 1h"),
        0
    );
    assert_eq!([client.query_int("RL.UNBLOCK fine"), client.query_int("RL.UNBLOCK spent")], [0, 1]);
}

/// Each client records an interval in which its lease was certainly valid, by the server's clock.
#[test]
fn concurrent_leases_never_exceed_the_limit_with_200_clients_of_which_some_crash() {
    const LIMIT: i64 = 8;
    const LEASE: i64 = 150;
    let server = Server::start();
    let events = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for worker in 0..200 {
            let (mut client, events) = (server.connect(), &events);
            scope.spawn(move || {
                let call = format!("RL.ALLOW k CONCURRENT {LIMIT} ID {worker} LEASE {LEASE}ms");
                let mut attempts = std::iter::repeat_with(|| query_info(&mut client, &call));
                let start_time = attempts
                    .find(|info| info.allowed || (sleep(Duration::from_millis(20)), false).1)
                    .unwrap()
                    .receipt;
                let mut end_time = start_time + LEASE;
                if worker % 4 > 0 {
                    sleep(Duration::from_millis(10));
                    end_time = end_time.min(client.get_time_ms());
                    client.run(format!("RL.SETTLE k {worker}"));
                }
                events.lock().unwrap().extend([(start_time, 1), (end_time, -1)]);
            });
        }
    });
    let mut events = events.into_inner().unwrap();
    events.sort_unstable();
    let lease_counts = events
        .iter()
        .scan(0, |lease_count, (_, delta)| Some((*lease_count += delta, *lease_count).1));
    assert_eq!(lease_counts.max(), Some(LIMIT));
}

#[test]
fn settling_a_refunded_call_removes_no_other_calls_units() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.run("RL.ALLOW k 1h 100 YEAR 10 COST 5");
    clock.advance(SECOND);
    let receipt = query_info(&mut client, "RL.ALLOW k 1h 100 YEAR 10 COST 5 ID a").receipt;
    assert_eq!(
        [client.query_int(format!("RL.REFUND k {receipt} 5")), client.query_int("RL.SETTLE k a 0")],
        [5, 1]
    );
    assert_eq!(query_info(&mut client, "RL.PEEK k YEAR 10").remaining, 5);
}
