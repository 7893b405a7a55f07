//! Client libraries that were written for RedisBloom.

use super::build_compatible_server;
use test_support::{Server, run_node, run_python};

/// The script's arguments are the protocol to request and the protocol of the reply types, since
/// Redis 6.2 limits modules to RESP2 types.
fn run_with_both_protocols(run: fn(&str, &Server, &[&str]) -> String, script: &str) {
    let server = build_compatible_server().start();
    let reply_protocol = if server.program().has_version(7, 0) { "3" } else { "2" };
    for protocols in [["2", "2"], ["3", reply_protocol]] {
        assert_eq!(run(script, &server, &protocols), "passed\n");
        server.connect().assert_ok("FLUSHALL");
    }
}

#[test]
fn every_sketch_method_of_redis_py_works_under_both_protocols() {
    run_with_both_protocols(run_python, "tests/clients/redis_py_sketches.py");
}

#[test]
fn every_sketch_method_of_node_redis_works_under_both_protocols() {
    run_with_both_protocols(run_node, "tests/clients/node_redis_sketches.mjs");
}
