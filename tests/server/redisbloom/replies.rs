//! The recorded replies of RedisBloom 8.8, compared byte for byte.

use super::read_fixture;
use test_support::Server;

/// Asserts that each recorded command returns its recorded reply. Where `may_differ` returns true,
/// numbers are ignored.
fn assert_replies(layout: &str, may_differ: impl Fn(&str, &str) -> bool) {
    let server = Server::builder().module_args(&format!("layout {layout}")).start();
    // Redis 6.2 does not tell modules the protocol, so they reply with RESP2 types.
    let has_resp3 = server.program().has_version(7, 0);
    for (mut client, is_resp3) in
        [(server.connect_raw(), false), (server.connect_raw().switch_to_resp3(), true)]
    {
        client.run("FLUSHALL");
        for line in String::from_utf8(read_fixture("replies.jsonl")).unwrap().lines() {
            let record: serde_json::Value = serde_json::from_str(line).unwrap();
            let command = record["command"].as_str().unwrap();
            let field = if is_resp3 && has_resp3 { "resp3" } else { "resp2" };
            let mut expected = add_error_code(record[field].as_str().unwrap());
            if is_resp3 {
                expected = expected.replace("$-1\r\n", "_\r\n");
            }
            let reply = client.query_string(command);
            if command == "BF.EXISTS str one" {
                assert!(reply.starts_with("-WRONGTYPE "), "{reply}");
            } else if may_differ(command, &expected) {
                assert_eq!(remove_numbers(&reply), remove_numbers(&expected), "{command}");
            } else {
                assert_eq!(reply, expected, "{command}");
            }
        }
    }
}

pub fn add_error_code(reply: &str) -> String {
    match reply.strip_prefix('-') {
        Some(text) if !text.starts_with("ERR ") && !text.starts_with("WRONGTYPE ") => {
            format!("-ERR {text}")
        }
        _ => reply.to_owned(),
    }
}

fn remove_numbers(reply: &str) -> String {
    reply.replace(|character: char| character.is_ascii_digit() || character == '.', "")
}

#[test]
fn the_redisbloom_layout_returns_every_recorded_reply() {
    assert_replies("redisbloom", |_, _| false);
}

#[test]
fn the_blocked_layout_differs_only_in_its_sizes() {
    assert_replies("blocked", |command, reply| command == "BF.DEBUG a" || reply.contains("+Size"));
}
