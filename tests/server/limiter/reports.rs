//! `UPTO`, `WITHRULES`, `RL.INFO` and `RL.TOP`.

use std::collections::BTreeMap;

use redis::{Value, from_redis_value_ref};

use super::*;

#[test]
fn upto_grants_the_remaining_units_atomically() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(
        [8, 10].map(|max_cost| client.query_int(format!("RL.ALLOW k 1h 10 1d 50 UPTO {max_cost}"))),
        [8, 2]
    );
    let denied = query_info(&mut client, "RL.ALLOW k 1h 10 1d 50 UPTO 100");
    assert_eq!((denied.allowed, denied.receipt), (false, 0));
    assert_duration_near(denied.retry_after, HOUR);
}

#[test]
fn withrules_identifies_the_rule_that_denied() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOW k 1m 10 1h 3 COST 4 FORCE");
    let (_, rules) = query_rules(&mut client, "RL.ALLOW k 1m 10 1h 3 CONCURRENT 2 ID a");
    assert_eq!(
        [&rules[0][..3], &rules[1][..2], &rules[2]],
        [&[4, 6, 0][..], &[4, 0], &[0, 2, 0, 0]]
    );
    assert_duration_near(rules[1][2], HOUR);

    let (allowed, retry_after, keys): (i64, i64, Vec<Value>) =
        client.query("RL.ALLOWALL 2 other k FOR 1s 1 FOR 1m 10 1h 3 WITHRULES");
    assert_duration_near(retry_after, HOUR);
    let rule_counts: Vec<_> =
        keys.iter().map(|key| key.as_sequence().unwrap()[5].as_sequence().unwrap().len()).collect();
    assert_eq!((allowed, rule_counts), (0, vec![1, 2]));
}

#[test]
fn info_reports_usage_lockout_and_bookings_under_both_protocols() {
    // Noon UTC.
    let (server, _clock) = start_server_at(1_803_988_800);
    assert_eq!(server.connect().run("RL.INFO k"), Value::Nil);
    server.connect().run_pipeline([
        "RL.ALLOW k 10m 3 DAY 9 COST 3 ID a",
        "RL.BOOK k 10m 3",
        "RL.BLOCK k 1h",
    ]);
    for mut client in [server.connect(), server.connect_resp3()] {
        let fields: BTreeMap<String, Value> = client.query("RL.INFO k");
        let get_integer = |name: &str| from_redis_value_ref::<i64>(&fields[name]).unwrap();
        assert_eq!(["period-ms", "used", "open-calls"].map(get_integer), [10 * MINUTE, 3, 1]);
        assert_duration_near(get_integer("lockout-ms"), HOUR);
        assert_duration_near(get_integer("booked-ms"), 10 * MINUTE);
        let calendar: BTreeMap<String, Vec<i64>> =
            from_redis_value_ref(&fields["calendar"]).unwrap();
        assert_eq!((calendar.len(), calendar["day"][0]), (1, 4));
        assert_duration_near(calendar["day"][1], 12 * HOUR);
    }
}

#[test]
fn top_ranks_keys_by_their_recent_denial_count() {
    let (server, clock) = start_server_at(1_800_000_000);
    let mut client = server.connect();
    client.run_pipeline(["RL.ALLOW worst 1h 1"; 6]);
    client.assert_ok("SELECT 2");
    client.run_pipeline(
        ["CL.THROTTLE paced 0 1 3600"; 3]
            .into_iter()
            .chain(["RL.ALLOWALL 2 fine worst 1h 1 1 1h 0 1"]),
    );
    let mut query_top = |count| {
        client
            .query::<Vec<Value>>(format!("RL.TOP {count}"))
            .iter()
            .map(|row| from_redis_value_ref(row).unwrap())
            .collect::<Vec<(String, i64, i64)>>()
    };
    assert_eq!(
        query_top(""),
        [("worst".into(), 0, 5), ("paced".into(), 2, 2), ("worst".into(), 2, 1)]
    );
    assert_eq!(query_top("1").len(), 1);
    clock.advance(2 * MINUTE);
    assert_eq!(query_top(""), []);
}

#[test]
#[ignore = "needs Redis 7.4 or Valkey"]
fn top_is_as_privileged_as_slowlog() {
    let server = Server::start();
    for rules in ["+@ratelimit +@read", "+@all -@dangerous", "+@all -@admin"] {
        server.connect().assert_ok(format!("ACL SETUSER app reset on nopass ~* {rules}"));
        let mut client = server.connect();
        client.assert_ok("AUTH app anything");
        client.run("RL.INFO k");
        client.assert_error_contains("RL.TOP", "NOPERM");
    }
}
