//! `RL.MALLOW` and `RL.SETTLEALL`.

use fastrand::Rng;
use redis::Value;

use super::*;
use test_support::SideEffectRecorder;

#[test]
fn a_batch_equals_the_same_calls_made_one_by_one() {
    let server = Server::start();
    let mut client = server.connect();
    let mut denial_count = 0;
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let rules = ["1h 20", "BUCKET 15 1 1d", "YEAR 25 1d 30", "BUCKET 30 1 1d 1h 12"];
        let options = ["", "PENALTY 1h", "SHADOW", "FORCE", "WARN 50"];
        let policy = format!("{} {}", rules[rng.usize(..4)], options[rng.usize(..5)]);
        for _ in 0..3 {
            let calls: Vec<_> = (0..rng.u8(1..20)).map(|_| (rng.u8(..5), rng.u8(..6))).collect();
            let keys: String = calls.iter().map(|(key, _)| format!(" b{seed}:{key}")).collect();
            let costs: String = calls.iter().map(|(_, cost)| format!(" {cost}")).collect();
            let batch = format!("RL.MALLOW {}{keys} {policy} COSTS{costs} WITHINFO", calls.len());
            let actual: Vec<Vec<i64>> = client.query(&batch);
            assert_eq!(actual.len(), calls.len());
            for ((key, cost), actual) in calls.iter().zip(actual) {
                let single = format!("RL.ALLOW s{seed}:{key} {policy} COST {cost} WITHINFO");
                let expected = client.query_ints(single);
                assert_eq!(actual[..2], expected[..2], "{batch}");
                assert!((actual[2] - expected[2]).abs() < 10 * SECOND, "retry time of {batch}");
                denial_count += 1 - actual[0];
            }
        }
    }
    assert!(denial_count > 100, "only {denial_count} denials were compared");
}

#[test]
fn a_resent_batch_charges_no_call_twice() {
    let server = Server::start();
    let mut client = server.connect();
    for _ in 0..3 {
        assert_eq!(client.query_ints("RL.MALLOW 4 a b a a 1h 2 ID batch"), [1, 1, 1, 0]);
    }
    assert_eq!(query_info(&mut client, "RL.PEEK a 1h 9").remaining, 7);
    assert_eq!(query_info(&mut client, "RL.PEEK b 1h 9").remaining, 8);
    assert_eq!(client.query_ints("RL.MALLOW 3 c c c 1h 5 UPTO 3"), [3, 2, 0]);
}

#[test]
fn an_error_in_any_key_changes_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    client.run_pipeline(["SET text x", "RL.ALLOW charged 1h 9 COST 3 ID batch"]);
    let digest = server.get_digest();
    let too_many_keys = format!("RL.MALLOW 1025 {}1h 5", "k ".repeat(1025));
    for (command, expected) in [
        ("RL.MALLOW 2 new text 1h 5", "WRONGTYPE"),
        ("RL.MALLOW 2 new charged 1h 9 COST 2 ID batch", "COST"),
        ("RL.MALLOW 2 a b 1h 5 COSTS 1", "one cost for each key"),
        ("RL.MALLOW 2 a b 1h 5 COSTS 1 2 3", "one cost for each key"),
        ("RL.MALLOW 2 a b 1h 5 COST 1 COSTS 1 2", "only one of"),
        ("RL.MALLOW 1 a CONCURRENT 5 ID x", "CONCURRENT"),
        ("RL.MALLOW 0 1h 5 COST 1", "numkeys"),
        (&too_many_keys, "1024"),
        ("RL.SETTLEALL 2 charged text batch 1 1", "WRONGTYPE"),
        ("RL.SETTLEALL 2 charged new batch 1", "cost"),
        ("RL.SETTLEALL 2 charged new batch 1 x", "cost"),
    ] {
        client.assert_error_contains(command, expected);
        assert_eq!(server.get_digest(), digest, "{command}");
    }
}

#[test]
fn a_batch_replicates_as_one_command() {
    let mut recorder = SideEffectRecorder::start(Server::builder(), "a");
    assert_eq!(recorder.run("RL.MALLOW 3 a b a 1h 2").replicated.len(), 1);
    recorder.assert_events("RL.MALLOW 2 a a 1h 2", None);
}

#[test]
fn the_largest_batch_is_decided_in_order() {
    let server = Server::start();
    let keys: String = (0..1024).map(|index| format!("k{} ", index % 100)).collect();
    let verdicts = server.connect().query_ints(format!("RL.MALLOW 1024 {keys}1h 7"));
    assert_eq!(verdicts, (0..1024).map(|index| i64::from(index < 700)).collect::<Vec<_>>());
}

#[test]
fn settleall_corrects_each_key_and_reports_which_had_the_id() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOWALL 2 slots tokens FOR CONCURRENT 1 1h 9 FOR 1h 100 COST 40 ID job");
    assert_eq!(client.query_ints("RL.SETTLEALL 3 slots tokens other job - 25 5"), [1, 1, 0]);
    assert_eq!(query_info(&mut client, "RL.PEEK tokens 1h 100").remaining, 75);
    assert_eq!(query_info(&mut client, "RL.PEEK slots 1h 9").remaining, 8);
    assert_eq!(client.query_int("RL.ALLOW slots CONCURRENT 1 ID next"), 1);
    assert_eq!(client.query_ints("RL.SETTLEALL 2 slots tokens next"), [1, 0]);
    assert_eq!(client.run("RL.INFO other"), Value::Nil);
}

#[test]
fn the_ids_of_a_batch_with_keep_0_detect_a_resend_and_hold_no_slot() {
    let server = test_support::assert_persists_and_replicates(Server::builder(), |client| {
        for _ in 0..2 {
            assert_eq!(client.query_ints("RL.MALLOW 3 k k k 1h 9 ID a LEASE 1h KEEP 0"), [1, 1, 1]);
        }
    });
    let mut client = server.connect();
    assert_eq!(client.query_ints("RL.MALLOW 3 k k k 1h 9 ID a LEASE 1h KEEP 0"), [1, 1, 1]);
    assert_eq!(query_info(&mut client, "RL.PEEK k 1h 9").remaining, 6);
    assert_eq!(client.query_int("RL.ALLOW k 1h 9 CONCURRENT 1 ID b LEASE 1d KEEP 0"), 1);
    let denial = query_info(&mut client, "RL.ALLOW k 1h 9 CONCURRENT 1 ID c");
    assert!(!denial.allowed);
    assert_duration_near(denial.retry_after, DAY);
}

#[test]
fn an_id_that_a_batch_and_a_single_call_share_does_not_exceed_the_slots() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k 1h 9 CONCURRENT 1 ID open"), 1);
    for id in ["open", "batch"] {
        assert_eq!(client.query_ints(format!("RL.MALLOW 1 k 1h 9 ID {id} KEEP 0")), [1]);
    }
    assert_eq!(client.query_int("RL.ALLOW k 1h 9 CONCURRENT 1 ID batch"), 0);
    assert_eq!(client.query_int("RL.SETTLE k open"), 1);
    assert_eq!(client.query_int("RL.ALLOW k 1h 9 CONCURRENT 1 ID batch"), 1);
    assert_eq!(client.query_int("RL.ALLOW k 1h 9 CONCURRENT 1 ID new"), 0);
    assert_eq!(query_info(&mut client, "RL.PEEK k 1h 9").remaining, 7);
}

#[test]
fn a_batch_without_options_equals_one_with_a_cost_of_1() {
    let server = Server::start();
    let mut client = server.connect();
    for expected in [[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 0, 0]] {
        assert_eq!(client.query_ints("RL.MALLOW 4 a b a a 1h 4"), expected);
        assert_eq!(client.query_ints("RL.MALLOW 4 c d c c 1h 4 COST 1"), expected);
    }
    assert_eq!(client.get_info_number("bf_calls_denied"), 10);
}
