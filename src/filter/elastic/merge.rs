//! The union of fingerprint sets.
//!
//! Each fingerprint stays in the table of its length. One that starts with a shorter fingerprint of
//! the union is *covered*, and is dropped, as an add would have skipped its item. So the union
//! reports exactly the items that any input reports, and its counts give its exact error rate.

use std::ops::RangeInclusive;

use super::dump::get_chunk_count;
use super::duplicates::DuplicatePolicy;
use super::filter::Elastic;
use super::full::FullSet;
use super::params::{Entry, MAX_AGE, MAX_COMPACT_LEN, TABLE_COUNT, TableCounts, TableParams};
use super::set::FingerprintSet;
use super::table::Table;
use crate::base::cpu::Cpu;
use crate::base::memory::{AllocationRequest, MemoryLimit};
use crate::filter::bitmap::{BATCH_SIZE, BatchMask};
use crate::filter::dump::InstanceId;
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::check_allocation;
use crate::filter::{MergeParams, MergeableFilter};

/// An insert costs about as much as rebuilding this many entries.
const INSERT_COST: u64 = 8;

/// The entries that each input contributes to one hash range. A range then fits in the CPU's cache,
/// and still spans whole pages of most inputs.
const ENTRIES_PER_INPUT: u64 = 4096;

impl MergeableFilter for Elastic {
    fn get_merge_params(&self) -> MergeParams {
        MergeParams {
            seed: self.seed,
            error_rate: self.params.error_rate(),
            capacity: self.params.hint(),
        }
    }

    fn create_empty_copy(&self, _limit: &dyn MemoryLimit) -> Result<Self> {
        Ok(Elastic {
            seed: self.seed,
            params: self.params,
            instance_id: InstanceId::generate(),
            window_state: None,
            set: FingerprintSet::EMPTY,
        })
    }

    /// The choice between inserting and rebuilding keeps the time proportional to the sources. It
    /// depends only on the counts, so a replica makes the same choice.
    fn merge(&mut self, sources: &[&Self], limit: &dyn MemoryLimit) -> Result<bool> {
        let Elastic { set, params, instance_id, .. } = self;
        let mut inputs: Vec<_> = sources.iter().map(|source| &source.set).collect();
        let source_length: u64 = inputs.iter().map(|input| input.len()).sum();
        if set.len() > INSERT_COST * source_length + ENTRIES_PER_INPUT {
            let union = build_union(&inputs, params, limit)?;
            let result = insert_union(set.convert_to_full(params), &union, params, limit);
            set.shrink(MAX_COMPACT_LEN, params);
            return result;
        }
        inputs.push(set);
        let union = build_union(&inputs, params, limit)?;
        // The first table that gains an entry loses none, so equal counts imply equal sets, unless
        // `insert_union` has left covered entries in `set`. A union of `set` alone drops those.
        if union.counts() == set.counts()
            && build_union(&[set], params, limit)?.counts() == set.counts()
        {
            return Ok(false);
        }
        // A scan survives unless a fingerprint covers entries in chunks other than its own.
        if get_chunk_count(&set.counts()).ilog2() > params.first_hash_bits() {
            *instance_id = InstanceId::generate();
        }
        set.clear();
        *set = FingerprintSet::Full(Box::new(union));
        set.shrink(MAX_COMPACT_LEN, params);
        Ok(true)
    }
}

/// Succeeds if a set may grow from `counts` to `new_counts`.
fn check_growth(
    counts: &TableCounts,
    new_counts: &TableCounts,
    params: &TableParams,
    limit: &dyn MemoryLimit,
) -> Result<()> {
    params.is_within_rate(new_counts).ok_or(FilterError::UnionExceedsRate)?;
    let value_bytes = params.estimate_bytes(new_counts);
    let new_bytes = value_bytes.saturating_sub(params.estimate_bytes(counts));
    check_allocation(limit, AllocationRequest { new_bytes, value_bytes, longest_string: 0 })
}

/// Splits the hash space into equal ranges, for `entry_count` entries in `input_count` inputs. No
/// fingerprint spans two ranges.
fn split_hash_space(
    entry_count: u64,
    input_count: usize,
    params: &TableParams,
) -> impl ExactSizeIterator<Item = RangeInclusive<u64>> + use<> {
    let range_count = entry_count.div_ceil(ENTRIES_PER_INPUT * input_count.max(1) as u64);
    let prefix_bits = range_count.next_power_of_two().ilog2().min(params.first_hash_bits());
    (0..1_usize << prefix_bits).map(move |index| {
        let start = (index as u64) << 1 << (63 - prefix_bits);
        start..=start | u64::MAX >> prefix_bits
    })
}

/// Builds the union of `inputs` one table at a time, and stops as soon as it exceeds a limit.
fn build_union(
    inputs: &[&FingerprintSet],
    params: &TableParams,
    limit: &dyn MemoryLimit,
) -> Result<FullSet> {
    let (mut union, mut buffers) = (FullSet::default(), RangeBuffers::default());
    for table_index in 0..TABLE_COUNT {
        let get_count = |input: &&FingerprintSet| input.counts()[table_index];
        let table_inputs: Vec<_> =
            inputs.iter().copied().filter(|input| get_count(input) > 0).collect();
        let Some(max_count) = table_inputs.iter().map(get_count).max() else { continue };
        let total_count = table_inputs.iter().map(get_count).sum();
        let ranges = split_hash_space(total_count, table_inputs.len(), params);
        let range_count = ranges.len() as u64;
        for (range_index, range) in ranges.enumerate() {
            let entries = buffers.read_union(&table_inputs, &union, table_index, range, params);
            let (counts, mut new_counts) = (union.counts(), union.counts());
            new_counts[table_index] += entries.len() as u64;
            check_growth(&counts, &new_counts, params, limit)?;
            let table = union.get_or_create_table(table_index, params);
            if range_index == 0 {
                // Hashes are uniform, so the first range predicts how far the inputs overlap.
                let expected_len = (entries.len() as u64).saturating_mul(range_count);
                *table =
                    Table::new(params, table_index, expected_len.clamp(max_count, total_count));
            }
            table.bulk_load(entries);
        }
        union.tables[table_index].finish_bulk_load();
    }
    Ok(union)
}

/// The buffers of [`Self::read_union`], which are reused for each range.
#[derive(Default)]
struct RangeBuffers {
    entries: Vec<Entry>,
    hashes: Vec<u64>,
    /// The first and the last hash that each shorter fingerprint covers.
    covered_intervals: Vec<(u64, u64)>,
}

impl RangeBuffers {
    /// The distinct entries of `inputs` in `range` of a table, in sorted order, except those that
    /// the earlier tables of `union` cover.
    fn read_union(
        &mut self,
        inputs: &[&FingerprintSet],
        union: &FullSet,
        table_index: usize,
        range: RangeInclusive<u64>,
        params: &TableParams,
    ) -> &[Entry] {
        let Self { entries, hashes, covered_intervals } = self;
        hashes.clear();
        for input in inputs {
            entries.clear();
            input.read_entries(table_index, range.clone(), params, entries);
            hashes.extend(entries.iter().map(|entry| entry.hash));
        }
        // The stable sort detects the sorted runs, and merges them.
        hashes.sort();
        hashes.dedup();

        covered_intervals.clear();
        for (earlier_index, table) in union.tables.iter().enumerate().take(table_index) {
            entries.clear();
            table.read_entries(range.clone(), entries);
            let suffix_mask = u64::MAX >> 1 >> (params.hash_bits(earlier_index) - 1);
            covered_intervals
                .extend(entries.iter().map(|entry| (entry.hash, entry.hash | suffix_mask)));
        }
        covered_intervals.sort();

        entries.clear();
        let (to_entry, mut rest) = (|&hash| Entry { hash, age: 0 }, &hashes[..]);
        for &(first, last) in &*covered_intervals {
            let uncovered_count = rest.iter().take_while(|&&hash| hash < first).count();
            entries.extend(rest[..uncovered_count].iter().map(to_entry));
            rest = &rest[uncovered_count..];
            rest = &rest[rest.iter().take_while(|&&hash| hash <= last).count()..];
        }
        entries.extend(rest.iter().map(to_entry));
        entries
    }
}

/// Inserts the entries of `union` that `destination` neither contains nor covers, and returns
/// whether there were any. The entries that they cover stay, which only overstates the counts.
fn insert_union(
    destination: &mut FullSet,
    union: &FullSet,
    params: &TableParams,
    limit: &dyn MemoryLimit,
) -> Result<bool> {
    let new_hashes: Vec<_> = (union.tables.iter().enumerate())
        .map(|(table_index, table)| {
            let covering_tables =
                &destination.tables[..destination.tables.len().min(table_index + 1)];
            find_uncovered_hashes(table, covering_tables, params)
        })
        .collect();
    if new_hashes.iter().all(Vec::is_empty) {
        return Ok(false);
    }
    let (counts, mut new_counts) = (destination.counts(), destination.counts());
    new_counts
        .iter_mut()
        .zip(&new_hashes)
        .for_each(|(count, hashes)| *count += hashes.len() as u64);
    check_growth(&counts, &new_counts, params, limit)?;
    for (table_index, hashes) in new_hashes.iter().enumerate() {
        let table = destination.get_or_create_table(table_index, params);
        Cpu::run(
            #[inline(always)]
            |cpu| {
                for (index, &hash) in hashes.iter().enumerate() {
                    table.prefetch_ahead(hashes, index);
                    table.insert(cpu, hash, DuplicatePolicy::Ignore);
                }
            },
        );
    }
    Ok(true)
}

/// The fingerprints of `table` that none of `covering_tables` contains, in sorted order.
fn find_uncovered_hashes(
    table: &Table,
    covering_tables: &[Table],
    params: &TableParams,
) -> Vec<u64> {
    let (mut uncovered_hashes, mut entries) = (Vec::new(), Vec::new());
    for range in split_hash_space(table.len(), 1, params) {
        entries.clear();
        table.read_entries(range, &mut entries);
        for batch in entries.chunks(BATCH_SIZE) {
            let hashes: Vec<_> = batch.iter().map(|entry| entry.hash).collect();
            let mut uncovered = BatchMask::all(hashes.len());
            for table in covering_tables {
                uncovered &= !Cpu::run(
                    #[inline(always)]
                    |cpu| table.contains_batch(cpu, &hashes, uncovered, MAX_AGE),
                );
            }
            uncovered.for_each_index(|index| uncovered_hashes.push(hashes[index]));
        }
    }
    uncovered_hashes
}
