//! Counting and removing the copies of a hash, in a set that may contain duplicates.

use super::duplicates::MAX_COPIES;
use super::full::FullSet;
use super::params::{MAX_AGE, TableParams};
use super::set::FingerprintSet;
use super::table::Table;
use crate::base::cpu::Cpu;
use crate::filter::bitmap::BATCH_SIZE;
use crate::filter::error::{FilterError, Result};

impl FingerprintSet {
    /// The number of entries that match `hash` and whose age is at most `max_age`.
    pub fn count_copies(&self, hash: u64, max_age: u64, params: &TableParams) -> u64 {
        match self {
            FingerprintSet::Compact(compact) => compact.count_copies(hash, max_age, params),
            FingerprintSet::Full(full) => Cpu::run(
                #[inline(always)]
                |cpu| {
                    for table in full.tables.iter().rev() {
                        table.prefetch(&[hash]);
                    }
                    full.tables.iter().map(|table| table.count_copies(cpu, hash, max_age)).sum()
                },
            ),
        }
    }

    /// Removes the oldest copy of `hash`, and returns whether there was one.
    pub fn remove_copy(&mut self, hash: u64, params: &TableParams) -> bool {
        match self {
            FingerprintSet::Compact(compact) => compact.remove_copy(hash, params),
            FingerprintSet::Full(full) => Cpu::run(
                #[inline(always)]
                |cpu| full.remove_copy(cpu, hash, params),
            ),
        }
    }

    /// An upper bound on the copies of any fingerprint in any one table.
    fn get_max_copies(&self, params: &TableParams) -> u64 {
        match self {
            FingerprintSet::Compact(compact) => compact.get_max_copies(params) as u64,
            FingerprintSet::Full(full) => {
                full.tables.iter().map(Table::max_page_len).fold(0, u64::max)
            }
        }
    }

    /// The live copies of `hash` in the table that has the most.
    fn count_copies_in_one_table(&self, hash: u64, params: &TableParams) -> u64 {
        let FingerprintSet::Full(full) = self else {
            return self.count_copies(hash, MAX_AGE, params);
        };
        full.tables
            .iter()
            .map(|table| table.count_copies(Cpu::PORTABLE, hash, MAX_AGE))
            .fold(0, u64::max)
    }

    /// Succeeds if no fingerprint could exceed [`MAX_COPIES`] in a table after the `hash_count`
    /// `hashes` are inserted.
    pub fn check_copy_counts(
        &self,
        hashes: impl Iterator<Item = u64> + Clone,
        hash_count: u64,
        params: &TableParams,
    ) -> Result<()> {
        // Upper bounds decide most calls. The exact check takes as long as the inserts.
        let max_new_copies = MAX_COPIES.saturating_sub(self.get_max_copies(params));
        let prefix_bits = (hash_count / 64).bit_width().clamp(1, params.first_hash_bits());
        if hash_count <= max_new_copies
            || count_most_frequent_prefix(hashes.clone(), prefix_bits) <= max_new_copies
        {
            return Ok(());
        }
        let mut hashes = Vec::from_iter(hashes);
        hashes.sort_unstable();
        let get_fingerprint = |hash: u64| hash >> (u64::BITS - params.first_hash_bits());
        // The stored copies of the hashes that are present, by index.
        let mut stored_counts = vec![0; hashes.len()];
        for (batch, counts) in hashes.chunks(BATCH_SIZE).zip(stored_counts.chunks_mut(BATCH_SIZE)) {
            self.contains_batch(batch, MAX_AGE, params).for_each_index(|index| {
                counts[index] = self.count_copies_in_one_table(batch[index], params);
            });
        }
        let mut stored_counts = stored_counts.into_iter();
        let mut runs = hashes.chunk_by(|&a, &b| get_fingerprint(a) == get_fingerprint(b));
        runs.all(|run| {
            let stored_count = stored_counts.by_ref().take(run.len()).fold(0, u64::max);
            stored_count + run.len() as u64 <= MAX_COPIES
        })
        .ok_or(FilterError::TooManyCopies(MAX_COPIES))
    }
}

/// The largest number of `hashes` that share their first `prefix_bits` bits.
fn count_most_frequent_prefix(hashes: impl Iterator<Item = u64>, prefix_bits: u32) -> u64 {
    let mut counts = vec![0_u32; 1 << prefix_bits];
    hashes.for_each(|hash| counts[(hash >> (u64::BITS - prefix_bits)) as usize] += 1);
    counts.into_iter().fold(0, u32::max).into()
}

impl FullSet {
    /// Removes the longest fingerprint that matches `hash`. If it belongs to another item, both
    /// items share all its bits, so this item's shorter fingerprint remains and matches the other.
    ///
    /// That shorter fingerprint may be older, and would expire the other item early. So the
    /// removed age replaces the oldest matching age of the next table, if that is older, and so on
    /// down to the first table. Only the oldest age of all the matches disappears.
    #[inline(always)]
    fn remove_copy(&mut self, cpu: Cpu, hash: u64, params: &TableParams) -> bool {
        for table in self.tables.iter().rev() {
            table.prefetch_updates(&[hash]);
        }
        let mut removed_age = None;
        for table in self.tables.iter_mut().rev() {
            match removed_age {
                _ if params.age_bits() == 0 => {
                    if table.remove(cpu, hash) {
                        return true;
                    }
                }
                None => removed_age = table.remove_oldest_copy(cpu, hash),
                Some(age) => removed_age = table.renew_oldest_copy(cpu, hash, age).or(removed_age),
            }
        }
        removed_age.is_some()
    }
}
