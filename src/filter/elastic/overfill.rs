//! Holds the error rate of a set in which a table exceeds its capacity, as after a merge.
//!
//! A fingerprint cannot be lengthened, so it must stay in its table. The excess takes error rate
//! from the later tables, whose capacities shrink to share what is unused. The result depends only
//! on the counts, so it needs no stored state. It is part of the stored format.

use super::full::FullSet;
use super::params::{TABLE_COUNT, TableCounts, TableParams};

const LAST_TABLE: usize = TABLE_COUNT - 1;

/// The last table always keeps its capacity divided by this, so that the set can still grow. At the
/// default parameters that is 34 million entries.
const RESERVE_DIVISOR: u64 = 1024;

impl TableParams {
    fn has_overfilled_table(&self, counts: &TableCounts) -> bool {
        (0..TABLE_COUNT).any(|table| counts[table] > 0 && counts[table] > self.capacity(table))
    }

    /// The error rate minus the reserve and the false-positive rates of tables with `counts`.
    fn get_unused_rate(&self, counts: &TableCounts) -> f64 {
        let used_rate: f64 =
            (0..TABLE_COUNT).map(|table| counts[table] as f64 / self.hash_space(table)).sum();
        self.error_rate() - self.table_rate(LAST_TABLE) / RESERVE_DIVISOR as f64 - used_rate
    }

    /// Whether a set with `counts` is within the error rate.
    pub fn is_within_rate(&self, counts: &TableCounts) -> bool {
        !self.has_overfilled_table(counts) || self.get_unused_rate(counts) >= 0.0
    }

    /// The number of entries that `table` still accepts in a set with `counts`.
    #[inline]
    pub fn get_remaining_capacity(&self, table: usize, counts: &TableCounts) -> u64 {
        let mut capacity = self.capacity(table);
        if table > 0 && self.has_overfilled_table(counts) {
            let mut other_counts = *counts;
            other_counts[table] = 0;
            let shared_rate: f64 = (table..TABLE_COUNT).map(|later| self.table_rate(later)).sum();
            let rate = self.get_unused_rate(&other_counts) * self.table_rate(table) / shared_rate;
            let reserve = if table == LAST_TABLE { capacity / RESERVE_DIVISOR } else { 0 };
            capacity = capacity.min((rate * self.hash_space(table)) as u64 + reserve);
        }
        capacity.saturating_sub(counts[table])
    }
}

impl FullSet {
    /// The first table with remaining capacity, and that capacity. If all are full, the last
    /// table and 1.
    #[cold]
    pub fn find_table_after_overfill(&self, params: &TableParams) -> (usize, u64) {
        let counts = self.counts();
        (0..TABLE_COUNT)
            .map(|table| (table, params.get_remaining_capacity(table, &counts)))
            .find(|&(_, remaining_capacity)| remaining_capacity > 0)
            .unwrap_or((LAST_TABLE, 1))
    }
}
