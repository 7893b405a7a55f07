//! Stored samples of Bloomgate's formats, which every later version must load completely.
//!
//! Each directory under `tests/fixtures/bloomgate` was written once, by [`write_samples`], and is
//! never changed. All times in it are in the year 9000, so no reply depends on the current date.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use super::sample_values::{FILTERS, build_future_windows_aof, write_values};
use test_support::{Client, Server, cmd, get_project_path};

/// A limit above every sample's usage, so that `RL.PEEK` reveals the units used.
const PEEK_LIMIT: i64 = 9_999_999;

/// The filters whose `SCANDUMP` chunks are stored, besides those of [`FILTERS`].
const OTHER_SCANNED_FILTERS: [&str; 7] = [
    "window",
    "elastic-window",
    "merged-elastic",
    "merged-blocked",
    "counting",
    "counting-window",
    "counting-window-small",
];

fn get_family(key: &str) -> &'static str {
    if key.starts_with("counting") { "CF" } else { "BF" }
}

/// Returns one line per key with the state that read commands report.
fn format_keyspace(client: &mut Client) -> String {
    let mut keys: Vec<String> = client.query("KEYS *");
    keys.sort();
    let mut text = String::new();
    for key in keys {
        let type_name = client.query_string(format!("TYPE {key}"));
        let state = if type_name == "ratelimit" {
            // Retry delays are omitted, because they depend on the current time.
            let mut peek_remaining = |period| {
                client.query_ints(format!("RL.PEEK {key} {period} {PEEK_LIMIT} WITHINFO"))[1]
            };
            let remaining = ["10ms", "1s", "1m", "1h"].map(&mut peek_remaining);
            let policy_text = match &*key {
                "calendar" | "named" | "booked" | "options" | "booked-id" => {
                    let used =
                        ["DAY", "YEAR", "CONCURRENT"].map(|rule| PEEK_LIMIT - peek_remaining(rule));
                    let info: Vec<redis::Value> = client.query(format!("RL.INFO {key}"));
                    let (lockout_ms, booked_ms) = (&info[5], &info[9]);
                    format!(
                        " used {used:?} lockout and bookings {:?}",
                        [lockout_ms, booked_ms]
                            .map(|value| redis::from_redis_value_ref::<i64>(value).unwrap())
                    )
                }
                "bucket" | "retained" => {
                    let used = ["DAY", "CONCURRENT"].map(|rule| PEEK_LIMIT - peek_remaining(rule));
                    let tokens = ["10 1h", "100 1d"].map(|rate| {
                        client.query_ints(format!("RL.PEEK {key} BUCKET 1000 {rate} WITHINFO"))[1]
                    });
                    format!(" used {used:?} tokens {tokens:?}")
                }
                _ => String::new(),
            };
            format!("remaining {remaining:?}{policy_text}")
        } else if get_family(&key) == "CF" {
            let counts = (0..20).map(|item| client.query_int(format!("CF.COUNT {key} {item}")));
            format!("counts {:?}", counts.collect::<Vec<_>>())
        } else if key.starts_with("cms") {
            let counts = client.query_ints(format!("CMS.QUERY {key} a b c"));
            format!("{:?} counts {counts:?}", client.query_map(format!("CMS.INFO {key}")))
        } else if key == "topk" {
            let items: Vec<String> = client.query("TOPK.LIST topk WITHCOUNT");
            format!("width {} items {items:?}", client.query_map("TOPK.INFO topk")["width"])
        } else if let Err(error) = client.try_run(format!("BF.CARD {key}")) {
            assert!(error.contains("half-loaded"), "{error}");
            "half-loaded".to_owned()
        } else {
            let mut stats = client.query_map(format!("BF.STATS {key}"));
            stats.retain(|name, _| ["capacity", "items", "layers", "window-ms"].contains(&&**name));
            let probes: Vec<_> = (0..400).flat_map(u64::to_le_bytes).collect();
            let present = client.query_bytes(cmd("BF.BULKEXISTS").arg((&key, "WIDTH", 8, probes)));
            format!("{stats:?} present {}", hex::encode(present))
        };
        writeln!(text, "{key} {type_name} {state}").unwrap();
    }
    text
}

/// Returns the AOF, with the files of a multi-part AOF concatenated.
fn read_aof(server: &Server) -> Vec<u8> {
    let manifest = server.dir().join("appendonlydir/appendonly.aof.manifest");
    let Ok(parts) = fs::read_to_string(&manifest) else {
        return fs::read(server.dir().join("appendonly.aof")).unwrap();
    };
    let names = parts.lines().map(|line| line.split(' ').nth(1).unwrap());
    names.flat_map(|name| fs::read(manifest.with_file_name(name)).unwrap()).collect()
}

fn write_samples(directory: &Path) {
    let server = Server::builder()
        .file("appendonly.aof", build_future_windows_aof())
        .config("appendonly", "yes")
        .config("appendfsync", "always")
        .config("aof-use-rdb-preamble", "no")
        .start();
    let mut client = server.connect();
    write_values(&mut client);
    fs::create_dir_all(directory).unwrap();
    let write = |name, contents: &[u8]| fs::write(directory.join(name), contents).unwrap();
    write("answers.txt", format_keyspace(&mut client).as_bytes());
    write("appended.aof", &read_aof(&server));
    server.rewrite_aof();
    write("rewritten.aof", &read_aof(&server));
    client.assert_ok("SAVE");
    write("dump.rdb", &fs::read(server.dir().join("dump.rdb")).unwrap());
    let mut chunks = String::new();
    for key in FILTERS.map(|(key, _)| key).into_iter().chain(OTHER_SCANNED_FILTERS) {
        let (command, mut iterator) = (format!("{}.SCANDUMP {key}", get_family(key)), 0);
        while let (next @ 1.., Some(chunk)) =
            client.query::<(i64, Option<Vec<u8>>)>(format!("{command} {iterator}"))
        {
            writeln!(chunks, "{key} {next} {}", hex::encode(chunk)).unwrap();
            iterator = next;
        }
    }
    write("scandump.txt", chunks.as_bytes());
}

fn assert_samples_load(directory: &Path) {
    let read_text = |name| fs::read_to_string(directory.join(name)).unwrap();
    let (expected, mut digests) = (read_text("answers.txt"), Vec::new());
    for (sample, name, appendonly) in [
        ("dump.rdb", "dump.rdb", "no"),
        ("appended.aof", "appendonly.aof", "yes"),
        ("rewritten.aof", "appendonly.aof", "yes"),
    ] {
        let builder = Server::builder().file(name, fs::read(directory.join(sample)).unwrap());
        let server = builder.config("appendonly", appendonly).start();
        assert_eq!(format_keyspace(&mut server.connect()), expected, "{sample} in {directory:?}");
        digests.push(server.get_digest());
    }
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");

    let server = Server::start();
    let mut client = server.connect();
    for line in read_text("scandump.txt").lines() {
        let (key_and_iterator, chunk) = line.rsplit_once(' ').unwrap();
        let command = format!("{}.LOADCHUNK {key_and_iterator}", get_family(line));
        client.assert_ok(cmd(&command).arg(hex::decode(chunk).unwrap()));
    }
    let loaded = format_keyspace(&mut client);
    assert!(loaded.lines().count() >= FILTERS.len());
    assert!(loaded.lines().all(|line| expected.contains(line)), "{loaded}");
}

#[test]
fn the_stored_samples_of_every_version_load_completely() {
    let entries = fs::read_dir(get_project_path("tests/fixtures/bloomgate")).unwrap();
    let versions: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!versions.is_empty());
    versions.iter().for_each(|directory| assert_samples_load(directory));
}

/// Set `SAMPLES_DIR` to generate the samples of a new version.
#[test]
fn samples_written_by_this_build_load_completely() {
    let temporary = tempfile::tempdir().unwrap();
    let directory =
        std::env::var_os("SAMPLES_DIR").map_or(temporary.path().to_owned(), get_project_path);
    write_samples(&directory);
    assert_samples_load(&directory);
}
