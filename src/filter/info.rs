//! The values that a filter reports about itself.

use super::CuckooParameters;
use crate::base::time::DurationMillis;

/// The fields of `BF.INFO`, except the size.
pub struct FilterInfo {
    pub capacity: u64,
    pub layer_count: usize,
    /// Items that were reported as new. With a window, an estimate of the unexpired ones.
    pub item_count: u64,
    pub expansion: Expansion,
}

pub enum Expansion {
    None,
    /// The ratio of each layer's capacity to that of the previous layer.
    Factor(u64),
    /// The filter grows with every item.
    Incremental,
}

/// The fields of `BF.STATS` and `CF.STATS`.
#[derive(Debug, PartialEq)]
pub struct Stats {
    pub layout: &'static str,
    pub requested_rate: f64,
    pub estimated_rate: f64,
    pub capacity: u64,
    /// The capacity at which growth would be rejected.
    pub max_capacity: u64,
    pub item_count: u64,
    pub layer_count: usize,
    /// The number of bits that an item sets in the newest layer, or the fingerprint's width.
    pub hash_count: u32,
    pub bytes: u64,
    /// Zero without a window.
    pub window: DurationMillis,
}

impl Stats {
    /// For an empty filter, the value at its capacity.
    pub fn get_bits_per_item(&self) -> f64 {
        let item_count = if self.item_count == 0 { self.capacity } else { self.item_count };
        8.0 * self.bytes as f64 / item_count as f64
    }
}

/// One line of `BF.DEBUG`.
pub struct LayerInfo {
    pub bytes: usize,
    pub hash_count: u32,
    pub hash_width: u32,
    pub capacity: u64,
    pub item_count: u64,
    pub error_rate: f64,
}

/// The fields of `CF.INFO` and `CF.DEBUG`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CuckooInfo {
    pub bytes: u64,
    /// In the first layer.
    pub bucket_count: u64,
    pub layer_count: u64,
    pub item_count: u64,
    /// Since the last compaction.
    pub delete_count: u64,
    pub parameters: CuckooParameters,
}
