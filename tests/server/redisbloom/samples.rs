//! Filters that real versions of RedisBloom created. The fixtures' README describes them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::read_fixture;
use crate::filter::{
    Chunk, add_items, assert_contains_items, dump_chunks, find_present_items, load_chunks,
};
use test_support::{Client, Server, assert_persists_and_replicates, format_reply};

pub const VERSIONS: [&str; 3] = ["v1.1.1", "v2.2.18", "v8.8.0"];

pub struct Sample {
    pub key: String,
    pub item_count: u64,
    /// Version 1.1 wrote a header that Bloomgate corrects on load, and reports a different `Size`.
    pub is_version_1: bool,
    record: Json,
}

pub fn load_samples(version: &str) -> Vec<Sample> {
    let records: Vec<Json> =
        serde_json::from_slice(&read_fixture(&format!("{version}.json"))).unwrap();
    let sample = |record: Json| Sample {
        key: record["key"].as_str().unwrap().to_owned(),
        item_count: record["items"].as_u64().unwrap(),
        is_version_1: version.starts_with("v1."),
        record,
    };
    records.into_iter().map(sample).collect()
}

impl Sample {
    /// The arguments of `BF.RESERVE` after the key, unless an add created the filter.
    pub fn get_reserve_args(&self) -> Option<String> {
        Some(self.get_strings("reserve")?.join(" "))
    }

    pub fn chunks(&self) -> Vec<Chunk> {
        let pairs: Vec<(i64, String)> =
            serde_json::from_value(self.record["scandump"].clone()).unwrap();
        let decode = |(iterator, data)| (iterator, BASE64_STANDARD.decode(data).unwrap());
        pairs.into_iter().map(decode).collect()
    }

    fn get_strings(&self, field: &str) -> Option<Vec<String>> {
        let text = |value: &Json| match value {
            Json::String(text) => text.clone(),
            Json::Null => "nil".to_owned(),
            number => number.to_string(),
        };
        Some(self.record[field].as_array()?.iter().map(text).collect())
    }

    #[track_caller]
    pub fn assert_matches_recording(&self, client: &mut Client) {
        let key = &self.key;
        assert_eq!(client.query_string(format!("TYPE {key}")), "MBbloom--");
        assert_contains_items(client, key, key, 0..self.item_count);
        let false_positives = find_present_items(client, key, "other", 0..20_000);
        assert_eq!(Json::from(false_positives), self.record["false_positives"], "{key}");
        assert_eq!(Some(client.query(format!("BF.DEBUG {key}"))), self.get_strings("debug"));

        let info = client.run(format!("BF.INFO {key}"));
        let mut info: Vec<_> = info.as_sequence().unwrap().iter().map(format_reply).collect();
        let (recorded_info, recorded_chunks) = (self.get_strings("info").unwrap(), self.chunks());
        if self.is_version_1 {
            info[3].clone_from(&recorded_info[3]);
        }
        assert_eq!(info, recorded_info);
        let first_chunk = usize::from(self.is_version_1);
        assert!(
            dump_chunks(client, key)[first_chunk..] == recorded_chunks[first_chunk..],
            "the dump of {key} differs"
        );
    }

    #[track_caller]
    fn assert_grows_as_recorded(&self, client: &mut Client) {
        let Some(recorded) = self.record["scandump_sha256_after_5000_more"].as_str() else {
            return;
        };
        add_items(client, &self.key, &self.key, self.item_count..self.item_count + 5000);
        let bytes: Vec<u8> =
            dump_chunks(client, &self.key).into_iter().flat_map(|(_, data)| data).collect();
        assert_eq!(hex::encode(Sha256::digest(bytes)), recorded, "{}", self.key);
    }
}

#[test]
fn redisbloom_rdb_files_load_and_match_the_recorded_lookups_and_growth() {
    for version in &VERSIONS[..2] {
        let server =
            Server::builder().file("dump.rdb", read_fixture(&format!("{version}.rdb"))).start();
        let mut client = server.connect();
        for sample in load_samples(version) {
            sample.assert_matches_recording(&mut client);
            client.assert_ok("DEBUG RELOAD");
            sample.assert_matches_recording(&mut client);
            sample.assert_grows_as_recorded(&mut client);
        }
    }
}

#[test]
fn redisbloom_chunks_persist_and_match_the_recorded_lookups_and_growth() {
    for version in VERSIONS {
        let server = assert_persists_and_replicates(Server::builder(), |client| {
            load_samples(version)
                .iter()
                .for_each(|sample| load_chunks(client, &sample.key, &sample.chunks()));
        });
        for sample in load_samples(version) {
            sample.assert_matches_recording(&mut server.connect());
            sample.assert_grows_as_recorded(&mut server.connect());
        }
    }
}

#[test]
fn the_same_commands_create_the_same_filters_in_the_redisbloom_layout() {
    let server = Server::builder().module_args("layout redisbloom").start();
    let mut client = server.connect();
    for sample in VERSIONS[1..].iter().flat_map(|version| load_samples(version)) {
        client.assert_ok("FLUSHALL");
        if let Some(arguments) = sample.get_reserve_args() {
            client.assert_ok(format!("BF.RESERVE {} {arguments}", sample.key));
        }
        add_items(&mut client, &sample.key, &sample.key, 0..sample.item_count);
        sample.assert_matches_recording(&mut client);
    }
}

#[test]
fn filters_from_version_1_continue_to_grow() {
    let server = Server::builder().file("dump.rdb", read_fixture("v1.1.1.rdb")).start();
    let mut client = server.connect();
    for Sample { key, item_count, .. } in load_samples("v1.1.1") {
        add_items(&mut client, &key, &key, item_count..20_000);
        client.assert_ok("DEBUG RELOAD");
        assert_contains_items(&mut client, &key, &key, 0..20_000);
    }
}
