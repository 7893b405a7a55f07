//! Tests of the filter core against simple models, with explicit timestamps.

mod accuracy;
mod counting;
mod counting_windows;
mod elastic;
mod estimates;
mod merge;
mod scalable;
mod windows;

use std::ops::Range;

use proptest::test_runner::{Config, RngSeed};

use super::batch::{self, InsertResult, OnError};
use super::blocked::Blocked;
use super::elastic::Elastic;
use super::redisbloom::RedisBloom;
use super::*;
use crate::base::memory::{FixedLimits, MemoryLimit};
use crate::base::time::{DurationMillis, Now, UnixMillis};

const UNLIMITED: &dyn MemoryLimit = &FixedLimits::NONE;

fn at(millis: u64) -> UnixMillis {
    UnixMillis(millis as i64)
}

fn spec(error_rate: f64, capacity: u64, seed: u64) -> Spec {
    let seed = Some(Seed(u128::from(seed).to_le_bytes()));
    Spec {
        error_rate,
        capacity,
        expansion: 2,
        when_full: WhenFull::Grow,
        has_explicit_growth: false,
        cuckoo_parameters: Default::default(),
        window: None,
        seed,
    }
}

fn window(millis: u64) -> Option<WindowSpec> {
    Some(WindowSpec {
        length: DurationMillis(millis as i64),
        idle_ttl: DurationMillis::ZERO,
        renews: true,
    })
}

fn seeded_config(case_count: u32) -> Config {
    Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn encode_ids(ids: impl IntoIterator<Item = u64>) -> Vec<[u8; 8]> {
    ids.into_iter().map(u64::to_le_bytes).collect()
}

fn as_slices(items: &[[u8; 8]]) -> impl Iterator<Item = &[u8]> + Clone {
    items.iter().map(|item| &item[..])
}

fn insert_items<'a>(
    filter: &mut dyn Filter,
    items: impl Iterator<Item = &'a [u8]>,
    limit: &dyn MemoryLimit,
) -> InsertResult {
    batch::insert_items(filter, items, InsertOptions::new(limit), OnError::Stop, || false)
}

fn add_range<L: Layout>(filter: &mut L, ids: Range<u64>) -> InsertResult {
    insert_items(filter, as_slices(&encode_ids(ids)), UNLIMITED)
}

fn count_present<L: Layout>(filter: &L, ids: Range<u64>) -> u64 {
    let count = |start: u64| {
        let batch = encode_ids(start..ids.end.min(start + 1024));
        batch::find_items(filter, as_slices(&batch), at(0)).bits().count_ones() as u64
    };
    ids.clone().step_by(1024).map(count).sum()
}

fn collect_chunks<L: Dump>(filter: &L) -> Vec<(i64, Vec<u8>)> {
    let mut chunks = Vec::new();
    filter.for_each_chunk(&mut |iterator, chunk| chunks.push((iterator, chunk.to_vec())));
    chunks
}

fn load_chunks<L: Dump>(chunks: &[(i64, Vec<u8>)]) -> Result<L> {
    let mut filter = L::load_header(chunks[0].0, &chunks[0].1, UNLIMITED)?;
    chunks[1..]
        .iter()
        .try_for_each(|(iterator, chunk)| filter.load_chunk(*iterator, chunk, UNLIMITED))?;
    Ok(filter)
}

/// Scans `filter`, calls `before_chunk` before each chunk, and loads the scanned chunks.
fn scan_with_writes<L: Dump>(filter: &mut L, mut before_chunk: impl FnMut(&mut L)) -> Result<L> {
    let (mut chunks, mut iterator) = (Vec::new(), 0);
    while let Some((next, chunk)) = filter.scan(iterator)? {
        assert!((1..1 << 53).contains(&next) && chunk.len() <= 1 << 20);
        chunks.push((next, chunk.into_owned()));
        iterator = next;
        before_chunk(filter);
    }
    load_chunks(&chunks)
}

/// Whether `ACCURACY=full` is set, as by `make accuracy`.
fn is_full_run() -> bool {
    std::env::var("ACCURACY").is_ok_and(|mode| mode == "full")
}
