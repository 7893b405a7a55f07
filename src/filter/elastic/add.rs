//! Inserting hashes into a fingerprint set, within a memory limit.

use super::duplicates::{DuplicatePolicy, InsertOutcome, MAX_COPIES};
use super::full::FullSet;
use super::params::{MAX_AGE, TableCounts, TableParams};
use super::set::FingerprintSet;
use crate::base::cpu::Cpu;
use crate::base::memory::{AllocationRequest, MemoryLimit};
use crate::filter::bitmap::BatchMask;
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::check_allocation;
use crate::filter::{BatchInsertResult, InsertOptions};

/// From about this size, a check of the memory limit reads the server's memory state.
const MIN_SLOW_CHECK_ENTRIES: u64 = 2048;

#[derive(Clone, Copy)]
pub struct InsertParams<'a> {
    pub duplicate_policy: DuplicatePolicy,
    /// The number of entries at which the set is full.
    pub max_entries: u64,
    pub params: &'a TableParams,
    pub options: InsertOptions<'a>,
}

/// The number of entries between checks of the memory limit: `entry_count / 16`, at most 4,096.
#[inline]
pub fn get_check_interval(entry_count: u64) -> u64 {
    1 << (entry_count / 16).clamp(1, 4096).ilog2()
}

/// The memory that `added_count` more entries need.
#[inline(always)]
pub fn get_allocation_request(
    params: &TableParams,
    counts: &TableCounts,
    added_count: u64,
) -> Result<AllocationRequest> {
    let value_bytes = params.estimate_bytes(
        &params.distribute_entries(*counts, added_count).ok_or(FilterError::TOO_LARGE)?,
    );
    Ok(AllocationRequest {
        new_bytes: value_bytes.saturating_sub(params.estimate_bytes(counts)),
        value_bytes,
        longest_string: 0,
    })
}

impl FingerprintSet {
    pub fn check_capacity(
        &self,
        added_count: u64,
        params: &TableParams,
        limit: &dyn MemoryLimit,
    ) -> Result<()> {
        let mut request = get_allocation_request(params, &self.counts(), added_count)?;
        let target = self.tables().iter().find(|table| table.has_capacity());
        request.new_bytes += target.map_or(0, |table| table.get_next_directory_bytes(added_count));
        check_allocation(limit, request)
    }

    /// The number of entries that may be inserted before the next check of the memory limit.
    #[inline]
    fn get_inserts_until_check(
        &self,
        batch_len: u64,
        InsertParams { max_entries, params, options, .. }: InsertParams,
    ) -> Result<u64> {
        let entry_count = self.len();
        if entry_count >= max_entries {
            return Err(FilterError::Full);
        }
        let interval = get_check_interval(entry_count);
        // A small set has several checks per batch. If the last one passes, all of them do.
        if batch_len > interval && entry_count + batch_len <= MIN_SLOW_CHECK_ENTRIES {
            let end_count = entry_count + batch_len;
            let added_count =
                end_count.next_multiple_of(get_check_interval(end_count)) - entry_count;
            if self.check_capacity(added_count, params, options.limit).is_ok() {
                return Ok(added_count.min(max_entries - entry_count));
            }
        }
        let inserts_since_check = entry_count & (interval - 1);
        if inserts_since_check == 0 {
            self.check_capacity(interval, params, options.limit)
                .or_else(|error| options.is_replay.ok_or(error))?;
        }
        Ok((interval - inserts_since_check).min(max_entries - entry_count))
    }

    /// Whether the next insert checks the limit, and that check reads the server's memory state.
    #[inline]
    fn is_slow_check_due(&self) -> bool {
        let entry_count = self.len();
        entry_count >= MIN_SLOW_CHECK_ENTRIES
            && entry_count & (get_check_interval(entry_count) - 1) == 0
    }

    /// Equivalent to inserting `hashes` one by one, up to the first that is rejected.
    pub fn insert_batch(
        &mut self,
        hashes: &[u64],
        insert_params: InsertParams,
    ) -> BatchInsertResult {
        let InsertParams { duplicate_policy, params, .. } = insert_params;
        let (mut result, mut lookup_count) = (BatchInsertResult::default(), 1);
        while result.accepted_count < hashes.len() && result.error.is_none() {
            let remaining = &hashes[result.accepted_count..];
            // Stored hashes need no memory, so they are neither checked nor rejected. The lookup
            // doubles in length each time, which bounds the work wasted after the first new hash.
            let mut count_stored = || {
                let batch = &remaining[..remaining.len().min(lookup_count)];
                lookup_count = (2 * lookup_count).min(hashes.len());
                match duplicate_policy {
                    DuplicatePolicy::Count | DuplicatePolicy::CountWithLookup => 0,
                    _ => self.contains_batch(batch, MAX_AGE, params).find_first_unset(),
                }
            };
            let (remaining, max_inserts) = if self.is_slow_check_due()
                && let stored_count @ 1.. = count_stored()
            {
                (&remaining[..stored_count], 1)
            } else {
                match self.get_inserts_until_check(remaining.len() as u64, insert_params) {
                    Ok(max_inserts) => (remaining, max_inserts),
                    Err(error) => match count_stored() {
                        0 => return BatchInsertResult { error: Some(error), ..result },
                        stored_count => (&remaining[..stored_count], 1),
                    },
                }
            };
            match self {
                FingerprintSet::Compact(compact)
                    if let max_len = params.max_compact_len()
                        && compact.len() < max_len =>
                {
                    let max_len = max_len.min(compact.len() + max_inserts as usize);
                    compact.insert_batch(remaining, max_len, duplicate_policy, params, &mut result);
                }
                _ => {
                    let tables = self.convert_to_full(params);
                    Cpu::run(
                        #[inline(always)]
                        |cpu| {
                            insert_into_one_table(
                                cpu,
                                tables,
                                remaining,
                                max_inserts,
                                insert_params,
                                &mut result,
                            )
                        },
                    );
                }
            }
        }
        result
    }
}

/// Inserts `hashes` until the target table is full or has gained `max_inserts` entries. Only
/// that table gains entries meanwhile, so the others can be searched for all the hashes at once.
#[inline(always)]
fn insert_into_one_table(
    cpu: Cpu,
    tables: &mut FullSet,
    hashes: &[u64],
    max_inserts: u64,
    InsertParams { duplicate_policy, params, .. }: InsertParams,
    result: &mut BatchInsertResult,
) {
    let (target, max_table_inserts) = tables.select_insert_table(params);
    tables.tables[target].prefetch_updates(hashes);
    let in_other_tables = match duplicate_policy {
        DuplicatePolicy::Count => BatchMask::EMPTY,
        _ => {
            tables.contains_batch(cpu, hashes, BatchMask::all(hashes.len()), MAX_AGE, Some(target))
        }
    };
    let first_index = result.accepted_count;
    let max_length = tables.tables[target].len() + max_inserts.min(max_table_inserts);
    for (index, &hash) in hashes.iter().enumerate() {
        tables.tables[target].prefetch_ahead(hashes, index);
        let outcome = match (in_other_tables.contains(index), duplicate_policy) {
            (true, DuplicatePolicy::Renew) => tables.renew(cpu, hash),
            (true, DuplicatePolicy::Ignore) => InsertOutcome::Unchanged,
            _ => tables.tables[target].insert(cpu, hash, duplicate_policy),
        };
        if outcome == InsertOutcome::TooManyCopies {
            result.error = Some(FilterError::TooManyCopies(MAX_COPIES));
            break;
        }
        outcome.record(result);
        let table = &tables.tables[target];
        if table.len() == max_length || !table.has_capacity() {
            break;
        }
    }
    if duplicate_policy == DuplicatePolicy::CountWithLookup {
        result.new_items &= !(in_other_tables << first_index);
    }
}
