//! `WINDOW`, `EX`, `PX` and `SEED` for `CF.*`.

use super::*;

#[test]
fn each_copy_has_its_own_window_and_a_delete_removes_the_oldest() {
    let clock = MockClock::new();
    let server = clock.server_builder().module_args("commands cf").start();
    let replica = Server::builder().module_args("commands cf").replica_of(&server).start();
    replica.wait_for_sync(&server);
    let mut client = server.connect();
    let count_copies = |client: &mut Client| {
        ["a", "b", "c"].map(|item| client.query_int(format!("CF.COUNT f {item}")))
    };
    client.run("CF.INSERT f WINDOW 4h ERROR 1e-9 ITEMS a b c");
    clock.advance(3 * HOUR);
    client.run("CF.INSERT f WINDOW 4h ITEMS a b c");
    assert_eq!(client.query_int("CF.DEL f a"), 1);
    assert_eq!(count_copies(&mut client), [1, 2, 2]);

    clock.advance(2 * HOUR);
    assert_eq!(count_copies(&mut client), [1, 1, 1]);
    assert_eq!([client.query_int("CF.DEL f b"), client.query_int("CF.DEL f b")], [1, 0]);
    assert_eq!(client.query_ints("CF.MEXISTS f a b c"), [1, 0, 1]);
    assert_eq!(client.query_map("CF.INFO f")["Number of items inserted"], "2");
    assert_eq!(client.query_map("CF.STATS f")["window-ms"], "14400000");

    clock.advance(3 * HOUR);
    assert_eq!(count_copies(&mut client), [0, 0, 0]);
    assert_eq!([client.query_int("CF.DEL f a"), client.query_int("CF.ADDNX f a")], [0, 1]);
    replica.wait_for_sync(&server);
    assert_eq!(replica.get_digest(), server.get_digest());
}

#[test]
fn addnx_of_a_present_item_and_a_delete_of_an_absent_one_change_nothing() {
    let clock = MockClock::new();
    let mut recorder = SideEffectRecorder::start(clock.server_builder(), "k");
    recorder.assert_events("CF.INSERTNX k WINDOW 4h EX 86400 ERROR 1e-9 ITEMS a", Some("cf.add"));
    clock.advance(2 * HOUR);
    for command in ["CF.ADDNX k a", "CF.INSERTNX k WINDOW 4h ITEMS a a", "CF.DEL k b"] {
        recorder.assert_events(command, None);
    }
    assert!(recorder.client.query_int("TTL k") <= 79_200);
    let replicated = recorder.run("CF.ADD k a").replicated;
    let names: Vec<_> =
        replicated.iter().map(|command| command.split(' ').next().unwrap()).collect();
    assert_eq!(names, ["CF.ADVANCE", "PEXPIREAT", "CF.ADD"]);
    assert!(recorder.client.query_int("TTL k") > 79_200);
}

#[test]
fn expired_copies_are_freed_in_the_background() {
    let clock = MockClock::new();
    let server = clock.server_builder().module_args("commands cf").start();
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE f 100 WINDOW 1h");
    client.run(build_bulk_command("CF.BULKADD f", 0..50_000));
    assert!(client.query_int("MEMORY USAGE f") > 50_000);
    clock.advance(75 * MINUTE);
    wait_until("the memory is freed", || client.query_int("MEMORY USAGE f") < 500);
}

#[test]
fn windowed_filters_persist_and_replicate() {
    let clock = MockClock::new();
    let server = assert_persists_and_replicates(clock.server_builder(), |client| {
        for hour in 0..7 {
            for (key, item_count) in [("small", 10), ("large", 3000)] {
                client.run(format!("CF.INSERT {key} WINDOW 4h PX 86400000 ERROR 0.25 ITEMS a"));
                let ids = hour * item_count / 2..(hour + 2) * item_count / 2;
                client.run(build_bulk_command(&format!("CF.BULKADD {key}"), ids.clone()));
                let deletes =
                    ids.step_by(3).map(|id| cmd("CF.DEL").arg((key, &id.to_le_bytes())).clone());
                client.run_pipeline(deletes);
            }
            if hour < 6 {
                clock.advance(HOUR);
            }
        }
    });
    assert!(server.connect().query_int("CF.COUNT small a") >= 5);
}

#[test]
fn a_seed_makes_equal_filters_and_a_ttl_without_a_window_is_not_renewed() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok(format!("CF.RESERVE reserved 1024 {SEED} PX 500000"));
    client.run("CF.ADD reserved a");
    client.run(format!("CF.INSERT inserted EX 900 {SEED} ITEMS a"));
    client.run(format!("CF.INSERTNX reserved EX 900 {SEED} ITEMS a"));
    assert!((1..=500).contains(&client.query_int("TTL reserved")));
    assert!((501..=900).contains(&client.query_int("TTL inserted")));
    assert_eq!(get_key_digest(&mut client, "reserved"), get_key_digest(&mut client, "inserted"));
}

#[test]
fn invalid_options_get_an_error_that_names_the_cause() {
    let server = Server::builder().module_args("cf-expansion-factor 0").start();
    let mut client = server.connect();
    for (options, cause) in [
        ("WINDOW 0", "WINDOW must be"),
        ("EX 0", "positive integers"),
        ("EX 1 PX 1", "only one"),
        ("SEED 00", "32 hex digits"),
    ] {
        client.assert_error_contains(format!("CF.RESERVE f 100 {options}"), cause);
        client.assert_error_contains(format!("CF.INSERT f {options} ITEMS a"), cause);
    }
    client.assert_error_contains("CF.RESERVE f 100 WINDOW 1h EXPANSION 0", "EXPANSION 0");
    client.assert_error_contains("CF.RESERVE f 100 WINDOW 1h NORENEW", "unknown option");
    assert_eq!(client.query_int("DBSIZE"), 0);

    // A window grows although the default expansion is 0.
    assert_eq!(client.query_ints("CF.INSERT f CAPACITY 4 WINDOW 1h ITEMS a b c d e"), [1; 5]);
    let cause = "requested 60000 ms, existing 3600000 ms;";
    client.assert_error_contains("CF.INSERT f WINDOW 1m ITEMS a", cause);

    let server = Server::builder().module_args("layout redisbloom").start();
    for options in ["WINDOW 1h", SEED] {
        server
            .connect()
            .assert_error_contains(format!("CF.RESERVE f 100 {options}"), "no WINDOW or SEED");
    }
}
