//! Allocation failures, renamed commands, and loading the module twice.

use super::count_bulk;
use test_support::{Server, cmd, get_module_path, wait_until};

const RESERVE_WITH_LARGE_EXPANSION: &str = "BF.RESERVE k 0.01 50000 EXPANSION 16000";
const OOM_LOG_MESSAGE: &str = "Bloomgate stops the server: out of memory";

#[test]
fn a_replica_that_cannot_allocate_for_a_write_stops() {
    let grow = |server: &Server| {
        server.connect().assert_ok(RESERVE_WITH_LARGE_EXPANSION);
        count_bulk(&mut server.connect(), "BF.BULKADD", "k", 0..60_000);
    };
    let create = |server: &Server| server.connect().assert_ok("BF.RESERVE k 0.01 1000000000");
    let copy = |server: &Server| {
        server.connect().assert_ok("BF.RESERVE k 0.01 300000000");
        server.connect().run_pipeline(["COPY k second", "COPY k third"]);
    };
    for write in [&grow as &dyn Fn(&Server), &create, &copy] {
        let primary = Server::start();
        let mut replica = Server::builder().address_space(1 << 30).replica_of(&primary).start();
        replica.wait_for_sync(&primary);
        write(&primary);
        wait_until("the replica stops", || replica.read_log().contains(OOM_LOG_MESSAGE));
        replica.kill();
    }
}

#[test]
fn an_allocation_failure_during_aof_replay_stops_the_server() {
    let mut server = Server::builder().config("appendonly", "yes").start();
    server.connect().assert_ok(RESERVE_WITH_LARGE_EXPANSION);
    count_bulk(&mut server.connect(), "BF.BULKADD", "k", 0..60_000);
    server.stop();
    server.reconfigure(|builder| builder.address_space(1 << 30));
    assert!(!server.try_start() && server.read_log().contains(OOM_LOG_MESSAGE));
}

#[test]
fn an_allocation_failure_for_a_client_command_returns_an_error() {
    let server = Server::builder().address_space(1 << 30).start();
    server.connect().assert_error_contains("BF.RESERVE k 0.01 1000000000", "OOM");
    assert_eq!(server.connect().query_int("DBSIZE"), 0);
}

#[test]
fn a_failed_second_load_changes_nothing() {
    for command_groups in ["rl", "bf,rl"] {
        let server = Server::builder()
            .module_args(&format!("commands {command_groups} initial-size 7"))
            .start();
        let mut client = server.connect();
        assert_eq!(client.query_int("RL.ALLOW before 1h 1"), 1);
        for arguments in [&[][..], &["commands", "bf"], &["no-such-argument"]] {
            client.query_error(cmd("MODULE LOAD").arg(get_module_path().to_str()).arg(arguments));
        }
        assert_eq!(
            (client.query_int("RL.ALLOW before 1h 1"), client.query_int("RL.ALLOW after 1h 1")),
            (0, 1)
        );
        assert_eq!(client.query_int("DEL before after"), 2);
        if command_groups.contains("bf") {
            client.run("BF.ADD k a");
            assert_eq!(client.query_ints("BF.INFO k CAPACITY"), [7]);
        }
    }
}

#[test]
fn a_write_that_replicates_as_a_renamed_command_is_rejected_and_changes_nothing() {
    let builder = ["PEXPIREAT", "SET", "DEL"].iter().fold(Server::builder(), |builder, name| {
        builder.config("rename-command", format!("{name} hidden-{name}"))
    });
    let server = builder.start();
    let mut client = server.connect();
    client.run("BF.INSERT redisbloom LAYOUT redisbloom ITEMS a");
    client.run("BF.INSERT window WINDOW 1h ITEMS a");
    client.run("EXPIRE window 100");
    let before = server.get_digest();
    for (write, required_command) in [
        ("BF.RESERVE k 0.01 10 EX 100", "PEXPIREAT"),
        ("BF.INSERT k EX 100 ITEMS a", "PEXPIREAT"),
        ("BF.ADD window b", "PEXPIREAT"),
        ("CL.THROTTLE k 1 1 1", "SET"),
        ("BF.CLEAR redisbloom", "DEL"),
    ] {
        client.assert_error_contains(
            write,
            &format!("as {required_command}, which rename-command has hidden"),
        );
    }
    assert_eq!(server.get_digest(), before);
    assert_eq!((client.query_int("RL.ALLOW k 1h 1"), client.query_int("BF.ADD plain a")), (1, 1));
}
