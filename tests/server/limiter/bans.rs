//! `RL.BLOCK` and `RL.UNBLOCK`.

use super::*;
use test_support::SideEffectRecorder;

#[test]
fn only_unblock_shortens_a_lockout() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k 1d 5"), 1);
    assert_eq!(
        [client.query_int("RL.BLOCK k 2s"), client.query_int("RL.BLOCK k 1h")],
        [2 * SECOND, HOUR]
    );
    assert_duration_near(client.query_int("RL.BLOCK k 2s"), HOUR);
    assert_duration_near(query_info(&mut client, "RL.ALLOW k 1d 5 PENALTY 1s").retry_after, HOUR);
    assert_eq!(
        [
            client.query_int("RL.UNBLOCK k"),
            client.query_int("RL.UNBLOCK k"),
            client.query_int("RL.UNBLOCK missing")
        ],
        [1, 0, 0]
    );
    assert_eq!(query_info(&mut client, "RL.ALLOW k 1d 5").remaining, 3);
}

#[test]
fn a_short_penalty_does_not_shorten_the_wait_of_a_long_rule() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOW k 90d 1");
    assert_duration_near(
        query_info(&mut client, "RL.ALLOW k 90d 1 PENALTY 30").retry_after,
        90 * DAY,
    );
}

#[test]
fn each_write_fires_its_event_and_a_new_lockout_also_fires_rl_lockout() {
    let mut recorder = SideEffectRecorder::start(Server::builder(), "k");
    for (command, events) in [
        ("RL.BLOCK k 1h", "rl.block rl.lockout"),
        ("RL.BLOCK k 2h", "rl.block"),
        ("RL.BLOCK k 1h", ""),
        ("RL.BOOK k 1h 1 MAXWAIT 3h ID a", "rl.book"),
        ("RL.BOOK k 1h 1 MAXWAIT 3h ID a", ""),
        ("RL.BOOK k 1h 1 MAXWAIT 3h ID a LEASE 1h", "rl.renew"),
        ("RL.SETTLE k a 0", "rl.settle"),
        ("RL.SETTLE k a 0", ""),
        ("RL.UNBLOCK k", "rl.unblock"),
        ("RL.UNBLOCK k", ""),
        ("RL.ALLOW k DAY 0 CONCURRENT 1 ID b", ""),
        ("RL.ALLOW k DAY 0 PENALTY 1m", "rl.allow rl.lockout"),
        ("RL.INFO k", ""),
    ] {
        let effects = recorder.run(command);
        assert_eq!(effects.events.join(" "), events, "{command}");
        assert_eq!(
            (effects.replicated.len(), effects.broke_watch),
            (events.len().min(1), !events.is_empty()),
            "{command}"
        );
    }
}
