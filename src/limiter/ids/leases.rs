//! Call records in the order of their lease ends.

use super::record::IdFingerprint;
use crate::base::time::{DurationMillis, UnixMillis};
use crate::limiter::order_tree::{OrderStatisticTree, SortKey};

/// A lease end in the high 48 bits, and the page hash of its record in the low 16. Two records can
/// have the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseKey(i64);

impl LeaseKey {
    #[inline]
    pub fn new(lease_end: UnixMillis, fingerprint: IdFingerprint) -> LeaseKey {
        LeaseKey(lease_end.0 << u16::BITS | i64::from(fingerprint.get_page_hash()))
    }

    pub fn lease_end(self) -> UnixMillis {
        UnixMillis(self.0 >> u16::BITS)
    }

    pub fn get_page_hash(self) -> u16 {
        self.0 as u16
    }
}

impl SortKey for LeaseKey {
    #[inline]
    fn get_sort_key(&self) -> i64 {
        self.0
    }
}

pub type LeaseIndex = OrderStatisticTree<LeaseKey>;

impl LeaseIndex {
    #[inline]
    pub fn insert_key(&mut self, key: LeaseKey) {
        self.insert(self.rank(key.0), key);
    }

    /// Removes `key`, which must be present, and returns the index that it had.
    #[inline]
    pub fn remove_key(&mut self, key: LeaseKey) -> usize {
        let index = self.rank(key.0);
        self.remove(index);
        index
    }

    /// Returns the number of keys that are less than or equal to `key`.
    pub fn count_through(&self, key: LeaseKey) -> usize {
        self.rank(key.0.saturating_add(1))
    }

    /// Returns the number of leases that end at or before `time`.
    #[inline]
    pub fn count_ended(&self, time: UnixMillis) -> usize {
        self.rank((time + DurationMillis::MILLISECOND).0.saturating_mul(1 << u16::BITS))
    }

    /// Returns the number of leases that end after `time`.
    #[inline]
    pub fn count_open(&self, time: UnixMillis) -> usize {
        self.len() - self.count_ended(time)
    }

    pub fn get_lease_end(&self, index: usize) -> Option<UnixMillis> {
        self.get(index).map(|key| key.lease_end())
    }

    #[inline]
    pub fn get_last_lease_end(&self) -> Option<UnixMillis> {
        self.last_key().map(|key| LeaseKey(key).lease_end())
    }
}
