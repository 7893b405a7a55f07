//! `SHADOW` and `WARN`, which report without denying.

use super::*;
use test_support::SideEffectRecorder;

fn query_top_keys(client: &mut Client, kind: &str) -> String {
    test_support::format_reply(&client.run(format!("RL.TOP 5 {kind}")))
}

#[test]
fn a_shadow_key_is_charged_as_if_enforced_but_always_allows() {
    let server = Server::start();
    let mut client = server.connect();
    for _ in 0..5 {
        assert_eq!(client.query_int("RL.ALLOW trial 1h 2 SHADOW"), 1);
    }
    let info = query_info(&mut client, "RL.ALLOW trial 1h 2 shadow");
    assert_eq!((info.allowed, info.remaining, info.retry_after), (true, 0, 0));
    assert_eq!(query_info(&mut client, "RL.PEEK trial 1h 9").remaining, 7);
    assert_eq!(client.get_info_number("bf_calls_shadow_denied"), 4);
    assert_eq!(client.get_info_number("bf_calls_denied"), 0);
    assert!(query_top_keys(&mut client, "SHADOW").contains("trial"));
    assert!(!query_top_keys(&mut client, "").contains("trial"));
}

#[test]
fn a_shadow_key_does_not_stop_the_enforced_key_from_being_charged() {
    let server = Server::start();
    let mut client = server.connect();
    let command = "RL.ALLOWALL 2 enforced trial FOR 1h 3 FOR 1h 1 SHADOW";
    let verdicts: Vec<_> = (0..4).map(|_| client.query_int(command)).collect();
    assert_eq!(verdicts, [1, 1, 1, 0]);
    assert_eq!(query_info(&mut client, "RL.PEEK trial 1h 9").remaining, 8);
}

#[test]
fn a_warning_fires_once_when_a_rule_crosses_the_percentage() {
    let mut recorder = SideEffectRecorder::start(Server::builder(), "k");
    let has_warned: Vec<_> = (0..6)
        .map(|_| recorder.run("RL.ALLOW k 1d 100 1h 5 WARN 80").events.concat().contains("rl.warn"))
        .collect();
    assert_eq!(has_warned, [false, false, false, true, false, false]);

    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.MALLOW 3 low high high BUCKET 10 1 1d WARN 50 COSTS 4 5 1");
    assert_eq!(client.get_info_number("bf_calls_warned"), 1);
    let top_keys = query_top_keys(&mut client, "WARN");
    assert!(top_keys.contains("high") && !top_keys.contains("low"), "{top_keys}");
    for percent in ["0", "101", "half"] {
        client.assert_error_contains(format!("RL.ALLOW k 1h 5 WARN {percent}"), "from 1 to 100");
    }
}

#[test]
fn a_shadow_key_that_knows_the_id_with_another_cost_causes_no_error() {
    let server = Server::start();
    let mut client = server.connect();
    for cost in [5, 7] {
        let clauses = format!("FOR 1h 100 COST {cost} FOR 1h 100 COST {cost} SHADOW");
        assert_eq!(client.query_int(format!("RL.ALLOWALL 2 enforced trial {clauses} ID a")), 1);
        assert_eq!(client.query_int("RL.SETTLE enforced a"), 1);
    }
    assert_eq!(query_info(&mut client, "RL.PEEK enforced 1h 100").remaining, 88);
}

#[test]
fn a_shadow_key_with_too_many_buckets_causes_no_error() {
    let server = Server::start();
    let mut client = server.connect();
    client.run_pipeline((1..=16).map(|days| format!("RL.ALLOW trial BUCKET 5 1 {days}d")));
    client.assert_error_contains("RL.ALLOW trial BUCKET 5 1 17d", "bucket");
    let digest = server.get_digest();
    assert_eq!(client.query_int("RL.ALLOW trial BUCKET 5 1 17d SHADOW"), 1);
    assert_eq!(client.query_ints("RL.MALLOW 1 trial BUCKET 5 1 17d SHADOW"), [1]);
    assert_eq!(server.get_digest(), digest);
}
