//! Checks that the test harness detects the faults that the other tests rely on it to detect.

use test_support::{KeyspaceSnapshot, Server, assert_persists_and_replicates, cmd};

fn start_plain_server() -> Server {
    Server::builder().without_module().start()
}

#[test]
fn built_in_types_persist_and_replicate() {
    let server = assert_persists_and_replicates(Server::builder().without_module(), |client| {
        client.assert_ok(cmd("SET").arg((b"\xff\0", "", "EX", 600)));
        assert_eq!(client.query_int("SADD set a b"), 2);
    });
    assert_eq!(server.connect_resp3().query_ints("SMISMEMBER set a z"), [1, 0]);
    let reply = server.connect_raw().run(cmd("MGET set").arg(b"\xff\0"));
    assert_eq!(reply, b"*2\r\n$-1\r\n$0\r\n\r\n");
}

#[test]
#[should_panic(expected = "key k changed")]
fn a_changed_expiry_is_detected() {
    let server = start_plain_server();
    server.connect().assert_ok("SET k v EX 600");
    let before = KeyspaceSnapshot::capture(&server);
    server.connect().run("EXPIRE k 700");
    before.assert_matches(&server, "EXPIRE");
}

#[test]
#[should_panic(expected = "the module panicked")]
fn a_logged_panic_fails_the_test() {
    start_plain_server().connect().assert_ok("DEBUG LOG panic");
}

#[test]
fn a_failed_start_returns_the_log() {
    let builder = Server::builder().without_module();
    let log = builder.config("no-such-setting", 1).assert_start_fails();
    assert!(log.contains("no-such-setting"), "{log}");
}

#[test]
#[should_panic(expected = "INCR k: ERR value is not an integer")]
fn an_error_reply_in_a_pipeline_fails_the_test() {
    start_plain_server().connect().run_pipeline(["SET k v", "INCR k", "PING"]);
}

#[test]
#[should_panic(expected = "EXEC: ERR value is not an integer")]
fn an_error_nested_in_a_pipeline_reply_fails_the_test() {
    start_plain_server().connect().run_pipeline(["MULTI", "SET k v", "INCR k", "EXEC"]);
}
