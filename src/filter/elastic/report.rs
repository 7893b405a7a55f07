//! The statistics of an `elastic` filter, computed from its counts.

use super::add::{get_allocation_request, get_check_interval};
use super::filter::Elastic;
use super::params::{TABLE_COUNT, TableCounts, TableParams};
use crate::base::memory::MemoryLimit;
use crate::base::time::{DurationMillis, UnixMillis};
use crate::filter::spec::check_allocation;
use crate::filter::{Layout, Stats};

/// The number of tables up to the last non-empty one, and at least 1.
pub fn count_used_tables(counts: &TableCounts) -> usize {
    counts.iter().rposition(|&count| count > 0).unwrap_or(0) + 1
}

/// The number of entries at which the next insert would be rejected.
pub fn get_max_capacity(
    params: &TableParams,
    counts: &TableCounts,
    limit: &dyn MemoryLimit,
) -> u64 {
    let fits = |added_count| {
        get_allocation_request(params, counts, added_count)
            .and_then(|request| check_allocation(limit, request))
            .is_ok()
    };
    let added_count = (0..u64::BITS - 1).rev().fold(0, |added_count, bit| {
        if fits(added_count | 1 << bit) { added_count | 1 << bit } else { added_count }
    });
    let entry_count: u64 = counts.iter().sum();
    let max_entries = entry_count + added_count;
    (max_entries - max_entries % get_check_interval(max_entries))
        .max(entry_count.next_multiple_of(get_check_interval(entry_count)))
}

/// `live_counts` is `stored_counts` without the expired entries that have not been dropped yet.
pub fn build_stats(
    params: &TableParams,
    stored_counts: &TableCounts,
    live_counts: &TableCounts,
    window: DurationMillis,
    max_capacity: u64,
) -> Stats {
    let (item_count, layer_count) = (live_counts.iter().sum(), count_used_tables(stored_counts));
    let true_negative_rate: f64 = (0..TABLE_COUNT)
        .map(|table| 1.0 - live_counts[table] as f64 / params.hash_space(table))
        .product();
    Stats {
        layout: Elastic::NAME,
        requested_rate: params.error_rate(),
        estimated_rate: (1.0 - true_negative_rate).clamp(0.0, 1.0),
        capacity: params.hint().max(item_count),
        max_capacity,
        item_count,
        layer_count,
        hash_count: params.hash_bits(layer_count - 1),
        bytes: params.estimate_bytes(stored_counts),
        window,
    }
}

impl Elastic {
    pub(super) fn get_live_counts(&self, time: UnixMillis) -> TableCounts {
        self.get_max_live_age(time)
            .map_or([0; TABLE_COUNT], |max_age| self.set.count_up_to_age(max_age, &self.params))
    }
}
