//! `EX` and `PX` at creation.

use super::*;

#[test]
fn only_the_creating_command_sets_the_ttl() {
    let server = Server::start();
    let mut client = server.connect();
    for create in [
        "BF.RESERVE f 0.01 10 EX 1000",
        "BF.RESERVE f 0.01 10 EX 1000 LAYOUT elastic",
        "BF.RESERVE f 0.01 10 px 1000000 LAYOUT redisbloom",
        "BF.RESERVE f 0.01 10 WINDOW 1ms EX 1000",
        "BF.INSERT f ex 1000 ITEMS a",
        "BF.INSERT f PX 1000000 OVERFILL ITEMS a",
    ] {
        client.run("DEL f");
        let before = client.get_time_ms();
        client.run(create);
        add_ids(&mut client, "f", 0..100);
        client.run("BF.INSERT f EX 5000 ITEMS b");
        client.assert_error_contains("BF.RESERVE f 0.01 10 EX 5000", "exists");
        let (remaining_ms, elapsed) = (client.query_int("PTTL f"), client.get_time_ms() - before);
        assert!(
            (1_000_000 - elapsed..=1_000_000).contains(&remaining_ms),
            "{create}: {remaining_ms}"
        );
    }
    client.run("BF.ADD lasting a");
    client.run("BF.INSERT lasting EX 5 ITEMS b");
    assert_eq!(client.query_int("TTL lasting"), -1);
}

#[test]
fn an_invalid_ttl_creates_no_key() {
    let server = Server::start();
    let mut client = server.connect();
    for option in ["EX", "EX 0", "PX 0", "EX -1", "EX 1.5", "EX 9223372036854775807", "EX 1 PX 1"] {
        client.assert_error_contains(format!("BF.RESERVE f 0.01 10 {option}"), "EX");
        client.assert_error_contains(format!("BF.INSERT f {option} ITEMS a"), "EX");
    }
    assert_eq!(client.query_int("DBSIZE"), 0);
}

#[test]
fn aof_replay_does_not_restore_an_expired_filter() {
    let mut server = Server::builder().config("appendonly", "yes").start();
    let mut client = server.connect();
    // Disable active expiry, so that the AOF contains no `DEL`.
    client.assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    assert_eq!(client.query_ints("BF.INSERT f PX 50 ITEMS a"), [1]);
    let deadline = client.get_time_ms() + 50;
    wait_until("the TTL has elapsed", || client.get_time_ms() > deadline);
    server.restart();
    assert_eq!(server.connect().query_int("EXISTS f"), 0);
}

#[test]
fn an_insert_returns_its_results_even_if_the_filter_expires_immediately() {
    let server = Server::start();
    let replica = server.start_replica();
    let mut client = server.connect();
    for key in 0..200 {
        assert_eq!(client.query_ints(format!("BF.INSERT {key} PX 1 WINDOW 1ms ITEMS a a")), [1, 0]);
    }
    wait_until("all have expired", || client.query::<Vec<String>>("KEYS *").is_empty());
    wait_until("the replica has deleted the keys", || replica.connect().query_int("DBSIZE") == 0);
}
