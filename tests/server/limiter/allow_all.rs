//! `RL.ALLOWALL`.

use super::*;

fn query_multi_key_info(client: &mut Client, command: &str) -> (i64, i64, Vec<DecisionInfo>) {
    let reply: Vec<redis::Value> = client.query(format!("{command} WITHINFO"));
    let [allowed, retry_after, infos] = reply.try_into().unwrap();
    let infos: Vec<[i64; 5]> = redis::from_redis_value(infos).unwrap();
    let parse_integer = |value| redis::from_redis_value(value).unwrap();
    (
        parse_integer(allowed),
        parse_integer(retry_after),
        infos.into_iter().map(DecisionInfo::from).collect(),
    )
}

#[test]
fn every_key_is_charged_its_own_cost_with_the_same_receipt() {
    let server = Server::start();
    let reply =
        query_multi_key_info(&mut server.connect_resp3(), "RL.ALLOWALL 2 a b 1m 5 1 1h 1000 300");
    let receipt = reply.2[0].receipt;
    let infos = [[1, 4, 0, MINUTE, receipt], [1, 700, 0, HOUR, receipt]];
    assert_eq!(reply, (1, 0, infos.map(DecisionInfo::from).to_vec()));
    assert!(receipt > 0);
}

#[test]
fn when_the_tenant_denies_the_user_is_not_charged() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOW tenant 1h 1");
    let (allowed, retry_after, infos) =
        query_multi_key_info(&mut client, "RL.ALLOWALL 2 user tenant 1m 5 1 1h 1 1");
    assert_eq!((allowed, infos[0]), (0, [1, 5, 0, 0, 0].into()));
    assert_eq!(infos[1], [0, 0, retry_after, retry_after, 0].into());
    assert_eq!(client.query_int("EXISTS user"), 0);
}

#[test]
fn the_retry_time_is_the_maximum_or_minus_1_if_any_key_can_never_allow() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOWALL 2 a b 5m 1 1 1h 1 1"), 1);
    let (_, retry_after, infos) =
        query_multi_key_info(&mut client, "RL.ALLOWALL 2 a b 5m 1 1 1h 1 1");
    assert_eq!(
        [retry_after - 55 * MINUTE, retry_after],
        [infos[0].retry_after, infos[1].retry_after]
    );
    assert_eq!(query_multi_key_info(&mut client, "RL.ALLOWALL 2 a b 5m 1 2 1h 1 1").1, -1);
}

#[test]
fn force_charges_every_key_and_the_retry_time_includes_the_charge() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOW a 5m 1");
    let (allowed, retry_after, infos) =
        query_multi_key_info(&mut client, "RL.ALLOWALL 2 a b 5m 1 1 1h 1 1 FORCE");
    assert_eq!((allowed, retry_after), (0, HOUR));
    assert_eq!(infos[1], [1, 0, 0, HOUR, infos[0].receipt].into());
    assert_eq!(query_info(&mut client, "RL.PEEK a 5m 10").remaining, 8);
}

#[test]
fn a_lockout_on_one_key_denies_the_call() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOW b 1m 0 PENALTY 1h");
    assert_eq!(client.query_int("RL.ALLOWALL 2 a b 1m 5 1 1m 5 1"), 0);
}

#[test]
fn a_repeated_key_or_another_type_is_an_error_that_charges_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("SET text x");
    client.assert_error_contains("RL.ALLOWALL 3 a b a 1m 5 1 1m 5 1 1h 5 1", "repeated");
    client.assert_error_contains("RL.ALLOWALL 2 a text 1m 5 1 1m 5 1 FORCE", "WRONGTYPE");
    assert_eq!(client.query_int("DBSIZE"), 1);
}

#[test]
fn at_most_64_keys_are_accepted() {
    let server = Server::start();
    let mut client = server.connect();
    let build_command = |count: usize| {
        let keys: String = (0..count).map(|key| format!(" k{key}")).collect();
        format!("RL.ALLOWALL {count}{keys}{}", " 1h 1 1".repeat(count))
    };
    client.assert_error_contains(build_command(65), "from 1 to 64");
    assert_eq!(
        [
            client.query_int(build_command(64)),
            client.query_int(build_command(64)),
            client.query_int("DBSIZE")
        ],
        [1, 0, 64]
    );
}

#[test]
fn command_getkeys_returns_the_key_arguments() {
    let server = Server::start();
    for command in ["RL.ALLOWALL 2 a b 1m 5 1 1m 5 1 FORCE", "RL.APPLY a x b y"] {
        let keys: Vec<String> = server.connect().query(format!("COMMAND GETKEYS {command}"));
        assert_eq!(keys, ["a", "b"], "{command}");
    }
}
