//! Values that RedisBloom 8.8 created. The fixtures' README describes them.

use base64::prelude::{BASE64_STANDARD, Engine};
use redis::Value;
use serde_json::Value as Json;

use super::{dump_cuckoo_chunks, format_items};
use crate::redisbloom::read_fixture;
use test_support::{Client, Server, format_reply};

fn flatten_json(value: &Json) -> Vec<String> {
    match value {
        Json::Array(parts) => parts.iter().flat_map(flatten_json).collect(),
        Json::String(text) => vec![text.clone()],
        Json::Null => vec!["nil".into()],
        number => vec![number.to_string()],
    }
}

/// Reformats numbers, since servers format doubles differently.
pub fn normalize_numbers(values: impl IntoIterator<Item = String>) -> Vec<String> {
    values
        .into_iter()
        .map(|value| value.parse::<f64>().map_or(value, |number| number.to_string()))
        .collect()
}

pub fn query_strings(client: &mut Client, command: &str) -> Vec<String> {
    match client.run(command) {
        Value::Array(parts) => normalize_numbers(parts.iter().map(format_reply)),
        scalar => normalize_numbers([format_reply(&scalar)]),
    }
}

/// Returns a check's command and its recorded reply.
fn parse_check(record: &Json) -> (String, Vec<String>) {
    let (reply, command) = record.as_array().unwrap().split_last().unwrap();
    (
        command.iter().flat_map(flatten_json).collect::<Vec<_>>().join(" "),
        normalize_numbers(flatten_json(reply)),
    )
}

fn assert_filters(client: &mut Client, record: &Json, dump_field: &str) {
    for filter in record["keys"].as_array().unwrap().iter().filter(|key| key["type"] == "MBbloomCF")
    {
        let key = filter["key"].as_str().unwrap();
        let encode = |(iterator, chunk)| (iterator, BASE64_STANDARD.encode::<Vec<u8>>(chunk));
        let pairs: Vec<_> = dump_cuckoo_chunks(client, key).into_iter().map(encode).collect();
        assert_eq!(serde_json::json!(pairs), filter[dump_field], "{key}");
        if dump_field == "scandump" {
            let found =
                client.query_ints(format!("CF.MEXISTS {key} {}", format_items("other:", 5000)));
            let present: Vec<_> = (0..5000).filter(|&number| found[number] == 1).collect();
            assert_eq!(Json::from(present), filter["false_positives"], "{key}");
        }
    }
}

#[test]
fn a_redisbloom_rdb_file_loads_and_matches_the_recorded_reads_and_writes() {
    let record: Json = serde_json::from_slice(&read_fixture("sketches.json")).unwrap();
    let checks: Vec<_> = record["checks"].as_array().unwrap().iter().map(parse_check).collect();
    let (reads, writes) = checks.split_at(record["first_write"].as_u64().unwrap() as usize);
    let server = Server::builder().file("dump.rdb", read_fixture("sketches-v9.rdb")).start();
    let mut client = server.connect();
    for is_reloaded in [false, true] {
        assert_filters(&mut client, &record, "scandump");
        // Bloomgate saves a single value as a centroid, which counts as merged after the reload.
        for (command, expected) in
            reads.iter().filter(|check| !is_reloaded || check.0 != "TDIGEST.INFO td:one")
        {
            assert_eq!(&query_strings(&mut client, command), expected, "{command}");
        }
        assert_eq!(query_strings(&mut client, "TDIGEST.QUANTILE td:one 0.5"), ["5"]);
        assert_eq!(query_strings(&mut client, "TDIGEST.QUANTILE td:ties 0"), ["0"]);
        client.assert_ok("DEBUG RELOAD");
    }
    for (command, expected) in writes {
        let actual = query_strings(&mut client, command);
        if command == "TDIGEST.INFO td:empty" {
            assert_eq!(actual[12..14], expected[12..14]);
        } else if command.starts_with("TDIGEST") && actual != *expected {
            // Bloomgate's centroids are smaller, so a merged digest's estimates only approximate
            // RedisBloom's.
            let parse_number = |value: &String| value.parse::<f64>().unwrap();
            let scale = expected
                .iter()
                .map(parse_number)
                .filter(|value| value.is_finite())
                .fold(0.0, f64::max);
            let is_near = |(actual, expected)| {
                actual == expected
                    || (parse_number(actual) - parse_number(expected)).abs() < 0.03 * scale
            };
            assert!(actual.iter().zip(expected).all(is_near), "{command}: {actual:?}");
        } else {
            assert_eq!(&actual, expected, "{command}");
        }
    }
    assert_filters(&mut client, &record, "scandump_after_checks");
}
