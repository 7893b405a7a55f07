//! Wall-clock jumps, and failovers between servers with clock skew.

use test_support::{Client, DAY, HOUR, MINUTE, MockClock, SECOND, Server, wait_until};

/// Runs a limiter, a throttle and a windowed filter that each allow one call per second. Returns
/// whether each allowed the call.
fn run_rate_limited_calls(client: &mut Client) -> [bool; 3] {
    let is_new = client.query_int("BF.EXISTS window a") == 0;
    if is_new {
        client.run("BF.INSERT window WINDOW 800ms ITEMS a");
    }
    [
        client.query_int("RL.ALLOW limiter 1s 1") == 1,
        client.query_ints("CL.THROTTLE throttle 0 1 1")[0] == 0,
        is_new,
    ]
}

#[test]
fn a_backward_clock_jump_of_any_size_does_not_stall_limiters_or_windows() {
    for jump_ms in [8 * SECOND, 59 * MINUTE, 2 * HOUR, 365 * DAY] {
        let clock = MockClock::new();
        let server = clock.server_builder().start();
        let mut client = server.connect();
        assert_eq!(run_rate_limited_calls(&mut client), [true; 3]);
        clock.jump_wall_clock(-jump_ms);
        assert_eq!(run_rate_limited_calls(&mut client), [false; 3], "the clock jump reset a limit");
        for _ in 0..5 {
            clock.advance(SECOND);
            assert_eq!(
                run_rate_limited_calls(&mut client),
                [true; 3],
                "{jump_ms} ms backward jump"
            );
        }
    }
}

#[test]
fn a_backward_clock_jump_corrected_within_an_hour_loses_no_state() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.run("BF.INSERT window WINDOW 1h EX 3600 ITEMS a");
    assert_eq!(client.query_int("RL.ALLOW locked 1m 0 PENALTY 1h"), 0);
    clock.jump_wall_clock(-2 * HOUR);
    assert_eq!(
        (client.query_int("BF.ADD window b"), client.query_int("RL.ALLOW locked 1m 5")),
        (1, 0)
    );
    assert_eq!(client.query_ints("CL.THROTTLE throttle 0 1 3600")[0], 0);
    clock.advance(50 * MINUTE);
    clock.jump_wall_clock(2 * HOUR);
    assert_eq!(client.query_ints("BF.MEXISTS window a b"), [1, 1]);
    let retry_after_ms = client.query_ints("RL.ALLOW locked 1m 5 WITHINFO")[2];
    assert!((9 * MINUTE..=10 * MINUTE).contains(&retry_after_ms), "{retry_after_ms}");
    assert_eq!(client.query_ints("CL.THROTTLE throttle 0 1 3600")[0], 1);
}

#[test]
fn after_an_hour_module_time_follows_a_backward_jump_and_idle_keys_are_corrected() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    clock.jump_wall_clock(365 * DAY);
    assert_eq!(client.query_int("RL.ALLOW daily 1d 1"), 1);
    client.run("BF.INSERT window WINDOW 1d EX 86400 ITEMS a");
    clock.jump_wall_clock(-365 * DAY);
    assert_eq!(client.query_int("RL.PEEK daily 1d 1"), 0);
    clock.advance(61 * MINUTE);
    let receipt = client.query_ints("RL.ALLOW other 1s 1 WITHINFO")[4];
    assert!((receipt - client.get_time_ms()).abs() < MINUTE);
    wait_until("the TTLs are a day again", || {
        client.query_int("PTTL daily").max(client.query_int("PTTL window")) < 2 * DAY
    });
    assert_eq!(
        (client.query_int("RL.PEEK daily 1d 1"), client.query_int("BF.EXISTS window a")),
        (0, 1)
    );
    clock.advance(30 * HOUR);
    assert_eq!(
        (client.query_int("RL.PEEK daily 1d 1"), client.query_int("BF.EXISTS window a")),
        (1, 0)
    );
}

#[test]
fn a_failover_to_a_slower_clock_neither_stalls_nor_resets_limits() {
    for skew_ms in [8 * SECOND, 59 * MINUTE] {
        let (primary, slow_clock) = (Server::start(), MockClock::new());
        slow_clock.jump_wall_clock(-skew_ms);
        let replica = slow_clock.server_builder().replica_of(&primary).start();
        replica.wait_for_sync(&primary);
        // The periods are longer than the test, so the primary cannot expire the keys first.
        primary.connect().run_pipeline([
            "RL.ALLOW limiter 5s 1",
            "RL.ALLOW peeked 5s 1",
            "CL.THROTTLE throttle 0 1 5",
            "BF.INSERT window WINDOW 4s ITEMS a",
        ]);
        replica.wait_for_sync(&primary);
        let mut client = replica.connect();
        client.assert_ok("REPLICAOF NO ONE");
        let mut run_calls = || {
            let throttle = 1 - client.query_ints("CL.THROTTLE throttle 0 1 5")[0];
            [
                client.query_int("RL.ALLOW limiter 5s 1"),
                client.query_int("RL.PEEK peeked 5s 1"),
                throttle,
                1 - client.query_int("BF.EXISTS window a"),
            ]
        };
        assert_eq!(run_calls(), [0; 4], "{skew_ms} ms of clock skew");
        slow_clock.advance(5 * SECOND);
        assert_eq!(run_calls(), [1; 4], "{skew_ms} ms of clock skew");
    }
}

#[test]
fn clock_skew_correction_reaches_replicas_and_the_aof() {
    let clock = MockClock::new();
    let mut server = clock.server_builder().config("appendonly", "yes").start();
    server.connect().run_pipeline(["RL.ALLOW limiter 1h 5", "BF.INSERT window WINDOW 1h ITEMS a"]);
    server.stop();
    clock.jump_wall_clock(-30 * MINUTE);
    server.start_process();
    let replica = server.start_replica();
    let mut client = server.connect();
    let receipt = client.query_ints("RL.ALLOW limiter 1h 5 WITHINFO")[4];
    assert!(receipt <= client.get_time_ms());
    assert_eq!(client.query_ints("BF.MADD window a b"), [0, 1]);
    replica.wait_for_sync(&server);
    let digest = server.get_digest();
    assert_eq!(replica.get_digest(), digest);
    server.restart();
    assert_eq!(server.get_digest(), digest);
}
