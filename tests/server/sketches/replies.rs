//! The recorded replies of RedisBloom 8.8, and each one that differs in Bloomgate.

use super::build_compatible_server;
use crate::redisbloom::{add_error_code, read_fixture};

/// The prefix of each reply that differs from the recorded one under both protocols.
const DIFFERENCES: &[(&str, &str)] = &[
    // The conventions of all Bloomgate commands.
    ("CF.EXISTS str one", "-WRONGTYPE"),
    ("CF.COUNT str one", "-WRONGTYPE"),
    ("CF.DEL str one", "-WRONGTYPE"),
    ("CF.RESERVE odd 100 UNKNOWN 5", "-ERR syntax error: unknown option"),
    ("CF.INSERT short c 10 i one", "-ERR Unknown argument"),
    ("CF.DEBUG short", "-ERR not found"),
    (
        "CMS.INCRBY c big 4294967294 big 1 one 1 huge 9223372036854775807",
        "*4\r\n:4294967294\r\n-ERR CMS: INCRBY overflow\r\n:7\r\n-ERR",
    ),
    ("COPY a copy", ":1"),
    ("CONFIG SET cf-bucket-size 256", "-ERR"),
    // An invalid increment rejects the whole command, so the count of `two` is 1 lower from here
    // on.
    ("TOPK.INCRBY t one 100001", "-ERR TopK: increment must be"),
    ("TOPK.INCRBY t two 1 one -1", "-ERR TopK: increment must be"),
    ("TOPK.COUNT t two one six", "*3\r\n:11\r\n:2\r\n:0"),
    ("TOPK.LIST t WITHCOUNT", "*4\r\n$3\r\ntwo\r\n:11\r\n$4\r\nfour\r\n:3"),
    ("TOPK.LIST t with", "*4\r\n$3\r\ntwo\r\n:11\r\n$4\r\nfour\r\n:3"),
    // A t-digest of one value has a rank.
    ("TDIGEST.RANK h 7", "*1\r\n:0"),
];

/// Differing replies that contain a double: the command, the RESP2 reply and the RESP3 reply.
const DOUBLE_DIFFERENCES: &[(&str, &str, &str)] = &[
    ("TDIGEST.QUANTILE h 0.5", "*1\r\n$1\r\n7\r\n", "*1\r\n,7\r\n"),
    ("TDIGEST.CDF h 7", "*1\r\n$3\r\n0.5\r\n", "*1\r\n,0.5\r\n"),
];

/// Reformats each double with Rust's `Display`, since servers format them differently.
fn normalize_doubles(reply: &str) -> String {
    let lines = reply.split_terminator("\r\n").filter(|line| !line.starts_with('$'));
    let normalize_line = |line: &str| match line.trim_start_matches(',').parse::<f64>() {
        Ok(number) => format!("{}{number} ", if line.starts_with(',') { "," } else { "" }),
        Err(_) => format!("{line} "),
    };
    lines.map(normalize_line).collect()
}

#[test]
fn every_reply_matches_the_recording_except_for_the_listed_differences() {
    let server = build_compatible_server().start();
    // Redis 6.2 does not tell modules the protocol, so they reply with RESP2 types.
    let mut clients = vec![(server.connect_raw(), "resp2")];
    if server.program().has_version(7, 0) {
        clients.push((server.connect_raw().switch_to_resp3(), "resp3"));
    }
    for (mut client, protocol) in clients {
        client.run("FLUSHALL");
        for line in String::from_utf8(read_fixture("sketch-replies.jsonl")).unwrap().lines() {
            let record: serde_json::Value = serde_json::from_str(line).unwrap();
            let command = record["command"].as_str().unwrap();
            // Only Redis 8 supports module settings without the module's prefix.
            if command.starts_with("CONFIG GET")
                && (server.program().is_valkey() || !server.program().has_version(8, 0))
            {
                continue;
            }
            let expected = add_error_code(record[protocol].as_str().unwrap());
            let reply: String = client.run(command).into_iter().map(char::from).collect();
            if let Some((_, prefix)) =
                DIFFERENCES.iter().find(|(listed_command, _)| *listed_command == command)
            {
                assert!(reply.starts_with(prefix), "{protocol}: {command}: {reply}");
            } else if let Some(&(_, resp2, resp3)) =
                DOUBLE_DIFFERENCES.iter().find(|(listed_command, ..)| *listed_command == command)
            {
                assert_eq!(reply, if protocol == "resp3" { resp3 } else { resp2 }, "{command}");
            } else if command.starts_with("TDIGEST") || command.starts_with("TOPK.INFO") {
                assert_eq!(normalize_doubles(&reply), normalize_doubles(&expected), "{command}");
            } else {
                assert_eq!(reply, expected, "{command}");
            }
        }
    }
}
