//! `RL.ALLOW`, `RL.PEEK` and `RL.REFUND`.

use std::sync::Barrier;
use std::thread;

use redis::Value;

use super::*;

#[test]
fn five_calls_are_allowed_and_the_reply_is_an_integer_under_both_protocols() {
    let server = Server::start();
    for (mut client, key) in [(server.connect(), "two"), (server.connect_resp3(), "three")] {
        let replies = client.run_pipeline(vec![format!("RL.ALLOW {key} 60 5"); 7]);
        assert_eq!(replies, [1, 1, 1, 1, 1, 0, 0].map(Value::Int));
        assert_eq!(client.query_string(format!("TYPE {key}")), "ratelimit");
        assert_eq!(client.run(format!("RL.PEEK {key} 60 6")), Value::Int(1));
    }
}

#[test]
fn five_of_ten_calls_are_allowed_inside_multi_and_inside_lua() {
    let server = Server::start();
    let mut client = server.connect();
    client.run_pipeline(["MULTI"].into_iter().chain(["RL.ALLOW multi 1m 5"; 10]));
    assert_eq!(client.query_ints("EXEC"), [1, 1, 1, 1, 1, 0, 0, 0, 0, 0]);
    let script = "local allowed = 0
        for _ = 1, 10 do
            if redis.call('RL.ALLOW', KEYS[1], '1m', 5) == 1 then allowed = allowed + 1 end
        end
        return allowed";
    assert_eq!(client.query_int(cmd("EVAL").arg((script, 1, "lua"))), 5);
}

#[test]
fn exactly_100_of_400_concurrent_clients_are_allowed() {
    let server = Server::start();
    let start = &Barrier::new(400);
    let clients: Vec<_> = (0..400).map(|_| server.connect()).collect();
    let allowed_count: i64 = thread::scope(|scope| {
        let call = |mut client: Client| {
            scope.spawn(move || {
                start.wait();
                client.query_int("RL.ALLOW shared 1h 100")
            })
        };
        let calls: Vec<_> = clients.into_iter().map(call).collect();
        calls.into_iter().map(|call| call.join().unwrap()).sum()
    });
    assert_eq!(allowed_count, 100);
}

#[test]
fn exactly_6000_pipelined_calls_are_allowed_under_a_limit_of_6000() {
    let server = Server::start();
    let replies = server.connect().run_pipeline(["RL.ALLOW k 1h 6000"; 7000]);
    assert_eq!(replies.iter().filter(|&reply| *reply == Value::Int(1)).count(), 6000);
}

#[test]
fn no_period_contains_more_receipts_than_the_limit() {
    let server = Server::start();
    let (mut client, mut receipts) = (server.connect(), Vec::new());
    while receipts.len() < 170 {
        let info = query_info(&mut client, "RL.ALLOW k 30ms 17");
        receipts.extend(info.allowed.then_some(info.receipt));
    }
    assert!(receipts.windows(18).all(|calls| calls[17] - calls[0] >= 30), "{receipts:?}");
}

#[test]
fn a_denied_cost_is_not_charged_so_a_smaller_one_is_allowed() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(
        [4, 7, 6, 1].map(|cost| client.query_int(format!("RL.ALLOW k 1h 10 COST {cost}"))),
        [1, 0, 1, 0]
    );
}

#[test]
fn the_first_call_under_a_limit_of_one_is_allowed_with_0_remaining() {
    let server = Server::start();
    let mut client = server.connect();
    let (before, first, after) =
        (client.get_time_ms(), query_info(&mut client, "RL.ALLOW k 100s 1"), client.get_time_ms());
    assert_eq!(first, [1, 0, 0, 100_000, first.receipt].into());
    assert!((before..=after).contains(&first.receipt));
    assert_retry_at(&mut client, "RL.ALLOW k 100s 1", first.receipt + 100_000);
}

#[test]
fn calls_that_record_nothing_create_no_key() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_ints("RL.ALLOW k 60 10 COST 11 WITHINFO"), [0, 10, -1, 0, 0]);
    assert_eq!(client.query_ints("RL.ALLOW k 60 0 WITHINFO"), [0, 0, -1, 0, 0]);
    assert_eq!(client.query_ints("RL.ALLOW k 60 0 COST 0 WITHINFO"), [1, 0, 0, 0, 0]);
    assert_eq!(client.query_ints("RL.PEEK k 60 10 COST 3 WITHINFO"), [1, 10, 0, 0, 0]);
    assert_eq!(client.query_int("RL.REFUND k 5 5"), 0);
    assert_eq!(client.query_int("DBSIZE"), 0);
}

#[test]
fn a_client_that_waits_for_the_retry_time_is_allowed() {
    let server = Server::start();
    let mut client = server.connect();
    for _ in 0..20 {
        let info = query_info(&mut client, "RL.ALLOW k 40ms 2");
        if !info.allowed {
            sleep(Duration::from_millis(info.retry_after as u64));
            assert_eq!(client.query_int("RL.ALLOW k 40ms 2"), 1);
        }
    }
}

#[test]
fn when_one_rule_denies_nothing_is_charged_and_the_retry_time_is_the_maximum() {
    let server = Server::start();
    let mut client = server.connect();
    let now = client.get_time_ms();
    client.assert_ok(build_admit_command("k", now - 30 * MINUTE, HOUR, 95));
    client.assert_ok(build_admit_command("k", now, HOUR, 5));
    assert_retry_at(&mut client, "RL.ALLOW k 5m 5 1h 200", now + 5 * MINUTE);
    assert_retry_at(&mut client, "RL.ALLOW k 5m 5 1h 100", now + 30 * MINUTE);
    assert_eq!(query_info(&mut client, "RL.PEEK k 1h 200").remaining, 100);
}

#[test]
fn history_survives_a_change_of_limit_and_calls_with_a_shorter_period() {
    let server = Server::start();
    let mut client = server.connect();
    let first = query_info(&mut client, "RL.ALLOW k 1h 3 COST 3");
    wait_for_clock(&mut client, first.receipt + 20);
    assert_eq!(client.query_int("RL.ALLOW k 10ms 1"), 1);
    assert_eq!(query_info(&mut client, "RL.ALLOW k 1h 10").remaining, 5);
    assert!(client.query_int("PTTL k") > HOUR - 5 * MINUTE);
}

#[test]
fn a_forced_cost_is_recorded_although_the_call_is_denied() {
    let server = Server::start();
    let mut client = server.connect();
    let first = query_info(&mut client, "RL.ALLOW k 1h 1000 COST 900");
    let forced = query_info(&mut client, "RL.ALLOW k 1h 1000 COST 300 FORCE");
    assert!(!forced.allowed && forced.remaining == 0 && forced.receipt >= first.receipt);
    assert_eq!(query_info(&mut client, "RL.PEEK k 1h 2000").remaining, 800);
    assert_retry_at(&mut client, "RL.ALLOW k 1h 1000 COST 0", first.receipt + HOUR);
}

#[test]
fn a_lockout_denies_every_call_is_not_extended_and_keeps_the_key() {
    let server = Server::start();
    let mut client = server.connect();
    let call = "RL.ALLOW k 1m 10 PENALTY 1h";
    assert_eq!(client.query_int(format!("{call} COST 10")), 1);
    let start = query_info(&mut client, &format!("{call} FORCE"));
    assert_eq!(start, [0, 0, HOUR, HOUR, start.receipt].into());
    wait_for_clock(&mut client, start.receipt + 20);
    assert_eq!(client.query_int(format!("RL.REFUND k {} 1", start.receipt)), 1);
    for call in [call, "RL.ALLOW k 1ms 10 PENALTY 2h", "RL.PEEK k 1m 1000 COST 0"] {
        assert_retry_at(&mut client, call, start.receipt + HOUR);
        assert_eq!(query_info(&mut client, call).remaining, 0);
    }
    assert!(client.query_int("PTTL k") > HOUR - 5 * MINUTE);
    client.run("DEL k");
    assert_eq!(client.query_int(call), 1);
}

#[test]
fn nine_cycles_of_charge_and_refund_restore_the_full_limit() {
    let server = Server::start();
    let mut client = server.connect();
    for _ in 0..9 {
        let receipt = query_info(&mut client, "RL.ALLOW k 1h 10 COST 3").receipt;
        assert_eq!(
            [2, 5, 1].map(|units| client.query_int(format!("RL.REFUND k {receipt} {units}"))),
            [2, 1, 0]
        );
    }
    assert_eq!(client.query_ints("RL.PEEK k 1h 10 WITHINFO"), [1, 10, 0, 0, 0]);
}

#[test]
fn a_refund_removes_neither_a_newer_nor_an_expired_charge() {
    let server = Server::start();
    let mut client = server.connect();
    let now = client.get_time_ms();
    client.assert_ok(build_admit_command("k", now - 6 * MINUTE, 5 * MINUTE, 4));
    client.assert_ok(build_admit_command("k", now - 2 * MINUTE, 5 * MINUTE, 2));
    client.assert_ok(build_admit_command("k", now - MINUTE - 1, 5 * MINUTE, 3));
    assert_eq!(client.query_int(format!("RL.REFUND k {} 9", now - 6 * MINUTE)), 0);
    assert_eq!(client.query_int(format!("RL.REFUND k {} 9", now - 2 * MINUTE)), 2);
    assert_eq!(query_info(&mut client, "RL.PEEK k 5m 10").remaining, 7);
}

#[test]
fn a_key_has_a_ttl_and_decisions_do_not_depend_on_it() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW brief 20ms 1"), 1);
    wait_until("the key has expired", || client.query_int("DBSIZE") == 0);

    let now = client.get_time_ms();
    client.assert_ok(build_admit_command("kept", now - MINUTE, MINUTE, 1));
    for ttl_command in ["PERSIST kept", "EXPIRE kept 30", "EXPIRE kept 9000"] {
        assert_eq!(client.query_int(ttl_command), 1);
        let receipt = query_info(&mut client, "RL.ALLOW kept 1m 3").receipt;
        let ttl = client.query_int("PTTL kept");
        assert!(
            (receipt + MINUTE - client.get_time_ms()..=MINUTE + 2000).contains(&ttl),
            "{ttl_command}: {ttl}"
        );
    }
}

#[test]
fn info_counts_limiters_their_bytes_and_calls() {
    let server = Server::start();
    let mut client = server.connect();
    client.run_pipeline([
        "RL.ALLOW a 1h 1",
        "RL.ALLOW a 1h 1",
        "RL.PEEK a 1h 1",
        "CL.THROTTLE t 0 1 60",
    ]);
    client.run("RL.ALLOWALL 2 b c 1h 1 1 1h 1 1");
    let fields = ["limiters", "limiter_bytes", "calls_allowed", "calls_denied"];
    let read_counters =
        |client: &mut Client| fields.map(|name| client.get_info_number(&format!("bf_{name}")));
    assert_eq!(read_counters(&mut client), [3, 3 * 48, 3, 1]);
    insert_long_log(&mut client, "a", 100_000);
    assert!(read_counters(&mut client)[1] > 100_000);
    client.assert_ok("FLUSHALL");
    assert_eq!(read_counters(&mut client), [0, 0, 3, 1]);
}
