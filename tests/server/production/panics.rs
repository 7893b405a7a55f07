//! Panic handling at the FFI boundary, tested with `tests/panicking`, a module on Bloomgate's host
//! layer.

use std::fs;

use test_support::{Server, get_faulty_module_path};

fn start_faulty_server() -> Server {
    Server::builder().without_module().other_module(get_faulty_module_path()).start()
}

/// Asserts that the log has a panic report with `message`, then truncates the log, because
/// `Server::drop` fails on any report.
#[track_caller]
fn consume_panic_report(server: &Server, message: &str) {
    let log = server.read_log();
    assert!(log.contains("Bloomgate panicked at") && log.contains(message), "{log}");
    fs::write(server.dir().join("server.log"), "").unwrap();
}

#[test]
fn a_panic_in_a_handler_becomes_an_error_reply_and_a_log_line() {
    let server = start_faulty_server();
    let mut client = server.connect();
    client.assert_error_contains(
        "FAULTY.CALL key",
        "ERR internal error in Bloomgate; see the server's log",
    );
    consume_panic_report(&server, "100%s of a handler");
    assert_eq!(client.query_string("PING"), "PONG");
}

#[test]
fn a_panic_while_saving_fails_the_save_and_keeps_the_previous_file() {
    let server = start_faulty_server();
    let mut client = server.connect();
    client.assert_ok("SAVE");
    let read_rdb = || fs::read(server.dir().join("dump.rdb")).unwrap();
    let valid_rdb = read_rdb();
    client.assert_ok("FAULTY.STORE key");
    client.query_error("SAVE");
    consume_panic_report(&server, "half a save");
    assert_eq!(read_rdb(), valid_rdb);

    client.assert_ok("CONFIG SET aof-use-rdb-preamble no");
    client.run("BGREWRITEAOF");
    client.wait_for_background_saves();
    consume_panic_report(&server, "half a rewrite");
    assert_eq!(client.get_info_field("aof_last_bgrewrite_status"), "err");
}
