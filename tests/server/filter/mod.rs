//! The `BF.*` commands, in every layout. Cases that need many lookups are in the core's own tests.

mod arguments;
mod bulk;
mod chunks;
mod clear;
mod commands;
mod deletion;
mod deletion_bulk;
mod deletion_window;
mod effects;
mod elastic;
mod encodings;
mod error_rates;
mod examples;
mod input;
mod lengths;
mod limits;
mod maintenance;
mod memory_checks;
mod merge;
mod sizing;
mod storage;
mod sweep;
mod ttl;
mod window;

use std::ops::Range;

use redis::Cmd;

use test_support::*;

pub const LAYOUTS: [&str; 3] = ["blocked", "elastic", "redisbloom"];
/// The layouts that grow by layers, and accept `NONSCALING` and `EXPANSION`.
const LAYERED_LAYOUTS: [&str; 2] = ["blocked", "redisbloom"];
/// The layouts that accept `SEED` and `WINDOW`, and whose dump chunks have checksums.
const NATIVE_LAYOUTS: [&str; 2] = ["blocked", "elastic"];

/// An iterator and its data, as `BF.SCANDUMP` returns them.
pub type Chunk = (i64, Vec<u8>);

/// Runs `command` on the items `<prefix>:<number>` in batches, and concatenates the results.
fn query_items(client: &mut Client, command: &str, prefix: &str, numbers: Range<u64>) -> Vec<i64> {
    let items: Vec<_> = numbers.map(|number| format!("{prefix}:{number}")).collect();
    items.chunks(5000).flat_map(|batch| client.query_ints(cmd(command).arg(batch))).collect()
}

/// Adds the items `<prefix>:<number>`, and returns how many were new.
pub fn add_items(client: &mut Client, key: &str, prefix: &str, numbers: Range<u64>) -> i64 {
    query_items(client, &format!("BF.MADD {key}"), prefix, numbers).iter().sum()
}

/// Returns the numbers for which `<prefix>:<number>` is reported present.
pub fn find_present_items(
    client: &mut Client,
    key: &str,
    prefix: &str,
    numbers: Range<u64>,
) -> Vec<u64> {
    let results = query_items(client, &format!("BF.MEXISTS {key}"), prefix, numbers.clone());
    numbers.zip(results).filter(|&(_, result)| result == 1).map(|(number, _)| number).collect()
}

#[track_caller]
pub fn assert_contains_items(client: &mut Client, key: &str, prefix: &str, numbers: Range<u64>) {
    let present_count = find_present_items(client, key, prefix, numbers.clone()).len();
    assert_eq!(present_count, numbers.count(), "{key} lost items");
}

/// Returns a lazy iterator over the `BF.SCANDUMP` chunks of `key`. The first chunk is the header.
pub fn scan_chunks<'a>(client: &'a mut Client, key: &'a str) -> impl Iterator<Item = Chunk> + 'a {
    let mut iterator = 0;
    std::iter::from_fn(move || {
        let chunk: Chunk = client.query(format!("BF.SCANDUMP {key} {iterator}"));
        iterator = chunk.0;
        assert_eq!(iterator == 0, chunk.1.is_empty(), "only the end has no data");
        // node-redis stores the iterator in a double, and Jedis requires it to be positive.
        assert!((0..1 << 53).contains(&iterator));
        (iterator != 0).then_some(chunk)
    })
}

pub fn dump_chunks(client: &mut Client, key: &str) -> Vec<Chunk> {
    scan_chunks(client, key).collect()
}

pub fn build_load_chunk_command(key: &str, (iterator, data): &Chunk) -> Cmd {
    cmd("BF.LOADCHUNK").arg((key, iterator, data)).clone()
}

#[track_caller]
pub fn load_chunks(client: &mut Client, key: &str, chunks: &[Chunk]) {
    for chunk in chunks {
        client.assert_ok(build_load_chunk_command(key, chunk));
    }
}

pub fn get_key_digest(client: &mut Client, key: &str) -> String {
    client.query::<(String,)>(format!("DEBUG DIGEST-VALUE {key}")).0
}

/// One field of `BF.INFO`.
#[track_caller]
pub fn get_info_value(client: &mut Client, key: &str, field: &str) -> i64 {
    client.query_ints(format!("BF.INFO {key} {field}"))[0]
}

/// An error rate so low that tests can assume no false positives. It selects the `blocked` layout.
const NEGLIGIBLE_ERROR_RATE: &str = "1e-15";
const SEED: &str = "SEED 000102030405060708090a0b0c0d0e0f";

/// Builds `command` with `ids` as `WIDTH 8` data.
fn build_bulk_command(command: &str, ids: Range<u64>) -> Cmd {
    let data: Vec<u8> = ids.flat_map(u64::to_le_bytes).collect();
    cmd(command).arg(("WIDTH", 8, data)).clone()
}

/// Adds `ids`, and returns how many were new.
#[track_caller]
fn add_ids(client: &mut Client, key: &str, ids: Range<u64>) -> i64 {
    client.query_int(build_bulk_command(&format!("BF.BULKADD {key} COUNT"), ids))
}

#[track_caller]
fn count_present(client: &mut Client, key: &str, ids: Range<u64>) -> i64 {
    client.query_int(build_bulk_command(&format!("BF.BULKEXISTS {key} COUNT"), ids))
}

/// Returns the numeric field `name` of a `BF.STATS` or `BF.ESTIMATE` reply.
#[track_caller]
fn get_numeric_field(client: &mut Client, command: &str, name: &str) -> f64 {
    client.query_map(command)[name].parse().unwrap()
}
