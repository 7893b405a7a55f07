//! Waiters of `RL.ACQUIRE` during key deletion, replication, pauses, clock jumps and cluster changes.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use super::acquire::{Waiter, get_usage, get_waiter_count};
use test_support::cluster::Cluster;
use test_support::{Client, DAY, MINUTE, MockClock, Server, SideEffectRecorder, cmd, wait_until};

/// Takes the only slot of `key`, with the id `holder`, and starts a waiter for it.
fn start_slot_waiter(server: &Server, key: &str) -> Waiter {
    server.connect().run(format!("RL.ALLOW {key} 1h 9 CONCURRENT 1 ID holder LEASE 1h"));
    Waiter::start(server, &format!("{key} 1h 9 CONCURRENT 1 ID waiter TIMEOUT 1h"))
}

#[test]
fn removing_the_key_wakes_its_waiters_without_the_periodic_attempt() {
    let server = Server::start();
    let mut client = server.connect();
    for command in [
        "DEL k",
        "UNLINK k",
        "FLUSHDB",
        "FLUSHALL ASYNC",
        "RENAME k other",
        "RENAME source k",
        "COPY source k REPLACE",
        "MOVE k 1",
        "SWAPDB 0 1",
        "PEXPIREAT k 1",
    ] {
        // The periodic attempt comes 1 s after the arrival. CPU load can delay any one grant.
        wait_until(&format!("{command} wakes a waiter within 500 ms"), || {
            client.run_pipeline(["FLUSHALL", "RL.ALLOW source 1h 9", "RL.BLOCK k 1h"]);
            let start_time = client.get_time_ms();
            let mut waiter = Waiter::start(&server, "k 1h 9 TIMEOUT 1h WITHINFO");
            client.run(command);
            let info = waiter.receive_info();
            assert!(info.allowed, "{command}");
            info.receipt - start_time < 500
        });
    }
}

#[test]
fn key_expiry_admits_a_waiter_and_a_wrong_type_rejects_all() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    let mut waiter = start_slot_waiter(&server, "k");
    client.run("PEXPIRE k 10");
    assert_eq!((waiter.receive_verdict(), get_usage(&mut client, "k")), (1, 1));

    let waiters = [(); 3].map(|()| Waiter::start(&server, "k 1h 1 TIMEOUT 1h"));
    client.assert_ok("SET k text");
    waiters.into_iter().for_each(|mut waiter| waiter.assert_error(&["WRONGTYPE"]));
    assert_eq!((client.query_string("GET k"), get_waiter_count(&mut client)), ("text".into(), 0));
}

#[test]
fn grants_reach_replicas_and_the_aof_in_the_waiters_databases() {
    let mut server = Server::builder().config("appendonly", "yes").start();
    let (replica, mut client) = (server.start_replica(), server.connect());
    let mut waiters = Vec::new();
    for select in ["SELECT 0", "SELECT 3"] {
        client.run_pipeline([select, "RL.BLOCK k 1h"]);
        for id in 0..5 {
            let args = format!("k 5ms 2 1h 9 YEAR 9 ID {id} LEASE 1h TIMEOUT 1h");
            waiters.push(Waiter::start_after(&server, select, &args));
        }
    }
    client.run("RL.UNBLOCK k");
    assert!(waiters.drain(5..).all(|mut waiter| waiter.receive_verdict() == 1));
    assert_eq!((get_usage(&mut client, "k"), get_waiter_count(&mut client)), (5, 5));
    client.run_pipeline(["SELECT 0", "RL.UNBLOCK k"]);
    assert!(waiters.iter_mut().all(|waiter| waiter.receive_verdict() == 1));

    replica.wait_for_sync(&server);
    let digest = server.get_digest();
    assert_eq!(replica.get_digest(), digest);
    server.restart();
    assert_eq!(server.get_digest(), digest);
}

#[test]
fn a_grant_has_the_side_effects_of_rl_allow_and_a_timeout_has_none() {
    let mut recorder = SideEffectRecorder::start(Server::builder(), "k");
    let expected = recorder.run("RL.ALLOW k 200ms 1 1h 9");
    assert_eq!(expected.events, ["rl.allow"]);
    assert_eq!(recorder.run("RL.ACQUIRE k 200ms 1 1h 9 TIMEOUT 1m"), expected);
    recorder.assert_events("RL.ACQUIRE k 1h 1 TIMEOUT 10ms", None);
}

#[test]
fn client_pause_delays_grants_but_not_timeouts() {
    let server = Server::builder().config("appendonly", "yes").start();
    let mut client = server.connect();
    let mut waiter = start_slot_waiter(&server, "k");
    let mut short_waiter = server.connect_raw();
    short_waiter.send("RL.ACQUIRE k 1h 1 TIMEOUT 300ms");
    wait_until("the second call has arrived", || {
        get_waiter_count(&mut client) + client.get_info_number("bf_calls_denied") == 2
    });
    client.run_pipeline(["MULTI", "RL.SETTLE k holder", "CLIENT PAUSE 60000 WRITE", "EXEC"]);
    assert_eq!(short_waiter.receive(), b":0\r\n");
    sleep(Duration::from_millis(20));
    assert_eq!((get_usage(&mut client, "k"), get_waiter_count(&mut client)), (1, 1));
    client.assert_ok("CLIENT UNPAUSE");
    assert_eq!(waiter.receive_verdict(), 1);
}

#[test]
fn client_unblock_that_races_with_a_grant_leaves_no_client_without_a_reply() {
    let server =
        Server::builder().config("io-threads", 2).config("io-threads-do-reads", "yes").start();
    let mut clients: Vec<_> = (0..24).map(|_| server.connect()).collect();
    let format_unblock =
        |client: &mut Client| format!("CLIENT UNBLOCK {}", client.query_int("CLIENT ID"));
    let unblocks: Vec<_> = clients.iter_mut().map(format_unblock).collect();
    let end_time = Instant::now() + Duration::from_secs(1);
    scope(|scope| {
        for mut client in clients {
            client.connection.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
            scope.spawn(move || {
                while Instant::now() < end_time {
                    if let Err(error) = client.send("RL.ACQUIRE k 1ms 8 TIMEOUT 1s") {
                        return assert!(error.is_connection_dropped(), "{error}");
                    }
                }
            });
        }
        let mut client = server.connect();
        for unblock in unblocks.iter().cycle().take_while(|_| Instant::now() < end_time) {
            client.run(unblock);
        }
    });
    assert_eq!(get_waiter_count(&mut server.connect()), 0);
}

#[test]
fn a_waiter_is_rejected_above_maxmemory() {
    let server = Server::start();
    let mut client = server.connect();
    let mut waiter = start_slot_waiter(&server, "k");
    client.run_pipeline(["CONFIG SET maxmemory 1", "RL.SETTLE k holder"]);
    waiter.assert_error(&["OOM"]);
    assert_eq!(get_usage(&mut client, "k"), 1);
}

#[test]
#[ignore = "needs Redis 7.4 or Valkey"]
fn a_waiter_is_rejected_below_min_replicas_to_write() {
    let server = Server::start();
    let mut client = server.connect();
    let mut waiter = start_slot_waiter(&server, "k");
    client.run_pipeline([
        "MULTI",
        "RL.SETTLE k holder",
        "CONFIG SET min-replicas-to-write 1",
        "EXEC",
    ]);
    waiter.assert_error(&["ERR the server rejects writes"]);
    assert_eq!(get_usage(&mut client, "k"), 1);
}

#[test]
fn a_wall_clock_jump_neither_stalls_nor_times_out_a_waiter() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.run_pipeline(["RL.ALLOW short 5m 1", "RL.ALLOW long 30d 1"]);
    let mut admitted = Waiter::start(&server, "short 5m 1 TIMEOUT 1h");
    let mut denied = Waiter::start(&server, "long 30d 1 TIMEOUT 10m");
    let mut last = Waiter::start(&server, "long 30d 1 TIMEOUT 1h");
    clock.jump_wall_clock(-DAY);
    clock.advance(5 * MINUTE);
    assert_eq!(admitted.receive_verdict(), 1);
    clock.advance(5 * MINUTE);
    assert_eq!(denied.receive_verdict(), 0);
    clock.jump_wall_clock(31 * DAY);
    assert_eq!(last.receive_verdict(), 1);
}

#[test]
fn a_failover_ends_the_wait() {
    let server = Server::start();
    let replica = server.start_replica();
    let mut waiters = vec![start_slot_waiter(&server, "k")];
    if server.program().is_valkey() {
        // Valkey leaves such a client blocked.
        waiters.push(Waiter::start_after(&server, "CLIENT CAPA redirect", "k 1h 1 TIMEOUT 1h"));
    }
    server.connect().assert_ok("FAILOVER");
    waiters.iter_mut().for_each(|waiter| waiter.assert_error(&["UNBLOCKED", "READONLY"]));
    assert_eq!(get_waiter_count(&mut server.connect()), 0);
    assert_eq!(get_usage(&mut replica.connect(), "k"), 1);
}

#[test]
fn a_cluster_replicates_grants_in_several_slots_and_its_failover_ends_the_wait() {
    let cluster = Cluster::start(1);
    let (primary, replica) = (&cluster.primaries[0], &cluster.replicas[0]);
    let mut client = primary.connect();
    // The first primary has the slots of both keys. The pause makes one callback serve both.
    let waiters = ["b", "f"].map(|key| start_slot_waiter(primary, key));
    client.run_pipeline(["RL.SETTLE b holder", "RL.SETTLE f holder", "CLIENT PAUSE 20 WRITE"]);
    assert_eq!(waiters.map(|mut waiter| waiter.receive_verdict()), [1, 1]);
    replica.wait_for_sync(primary);
    assert_eq!(replica.get_digest(), primary.get_digest());

    let mut waiter = Waiter::start(primary, "b 1h 1 TIMEOUT 1h");
    replica.connect().assert_ok("CLUSTER FAILOVER");
    waiter.assert_error(&["TRYAGAIN", "UNBLOCKED"]);
}

fn assert_slot_move_ends_the_wait(migrate: fn(&Cluster, i64, &Server, &Server)) {
    let cluster = Cluster::start(0);
    let [source, target, _] = &cluster.primaries[..] else { unreachable!() };
    let mut client = source.connect();
    let (mut waiter, mut unaffected) =
        (start_slot_waiter(source, "b"), start_slot_waiter(source, "f"));
    let slot = client.query_int("CLUSTER KEYSLOT b");
    migrate(&cluster, slot, source, target);
    waiter.assert_error(&["TRYAGAIN"]);
    waiter.connection.send("RL.ACQUIRE b 1h 9 TIMEOUT 1h");
    waiter.assert_error(&["MOVED"]);
    wait_until("the source has no key in the slot", || {
        client.query_int(format!("CLUSTER COUNTKEYSINSLOT {slot}")) == 0
    });
    assert_eq!(get_usage(&mut target.connect(), "b"), 1);
    client.run("RL.SETTLE f holder");
    assert_eq!(unaffected.receive_verdict(), 1);
}

#[test]
fn moving_the_slot_key_by_key_ends_the_wait() {
    assert_slot_move_ends_the_wait(Cluster::migrate_keys);
}

#[test]
#[ignore = "needs Redis 8.4 or Valkey 9"]
fn moving_the_slot_atomically_ends_the_wait() {
    assert_slot_move_ends_the_wait(Cluster::migrate_atomically);
}

#[test]
fn during_a_slot_move_only_the_node_that_has_the_key_grants() {
    let cluster = Cluster::start(0);
    let [source, target, _] = &cluster.primaries[..] else { unreachable!() };
    let (mut source_client, mut target_client) = (source.connect(), target.connect());
    let mut waiter = start_slot_waiter(source, "b");
    let slot = source_client.query_int("CLUSTER KEYSLOT b");
    let [source_id, target_id] =
        [&mut source_client, &mut target_client].map(|client| client.query_string("CLUSTER MYID"));
    target_client.assert_ok(format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
    source_client.assert_ok(format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
    source_client.run("RL.SETTLE b holder");
    assert_eq!(waiter.receive_verdict(), 1);

    let args = "b 1h 9 CONCURRENT 1 ID next TIMEOUT 1h";
    let mut waiter = Waiter::start(source, args);
    source_client.assert_ok(cmd("MIGRATE 127.0.0.1").arg((target.port(), "b", 0, 60_000)));
    waiter.assert_error(&["TRYAGAIN"]);
    assert_eq!(source_client.query_int("DBSIZE"), 0);
    let mut waiter = Waiter::start_after(target, "ASKING", args);
    target_client.run_pipeline(["ASKING", "RL.SETTLE b waiter"]);
    assert_eq!(waiter.receive_verdict(), 1);
}
