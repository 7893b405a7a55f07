//! Client libraries that were written for RedisBloom.

use crate::filter::LAYOUTS;
use test_support::{Server, run_node, run_python};

/// Runs a script for each layout and protocol. Its arguments are the protocol to request, the
/// protocol of the reply types (Redis 6.2 limits modules to RESP2 types), and the layout.
fn for_each_setting(run: impl Fn(&Server, &[&str]) -> String) {
    for layout in LAYOUTS {
        let server = Server::builder().module_args(&format!("layout {layout}")).start();
        let reply_protocol = if server.program().has_version(7, 0) { "3" } else { "2" };
        for args in [["2", "2", layout], ["3", reply_protocol, layout]] {
            assert_eq!(run(&server, &args), "passed\n");
            server.connect().assert_ok("FLUSHALL");
        }
    }
}

#[test]
fn every_bf_method_of_redis_py_works_under_both_protocols() {
    for_each_setting(|server, args| run_python("tests/clients/redis_py.py", server, args));
}

#[test]
fn every_bf_method_of_node_redis_works_under_both_protocols() {
    for_each_setting(|server, args| run_node("tests/clients/node_redis.mjs", server, args));
}
