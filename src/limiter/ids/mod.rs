//! The calls with an id that a key stores, in about 24 bytes each.
//!
//! ```text
//! admission          lease_end              lease_end + KEEP, or displaced by 4,096 newer ids
//!     |----- open -------|------- expired -------|------- unknown
//! ```
//!
//! A hash table finds a record by its fingerprint. An order-statistic tree for each [`RecordClass`]
//! holds the lease ends, so that counting the open calls and finding the next free slot are each a search.
//!
//! The state of a record follows from the time alone, so a million can expire at once. Unknown
//! records stay in memory until [`IdTable::prune`] removes them, oldest first and a bounded number
//! in each write. Pruning is deterministic, and the stored form includes those records, so a replica
//! always holds the same ones.

mod bucket_history;
mod leases;
mod pages;
mod record;
mod refunds;
mod row;
mod settlement;

pub use bucket_history::{BucketHistory, MAX_LEVEL_MINIMA};
use leases::{LeaseIndex, LeaseKey};
use pages::RecordPages;
use record::RecordClass;
pub use record::{CallRecord, IdFingerprint, Keep};
pub use refunds::RefundTotal;
use refunds::RefundTotals;

use crate::base::cpu::prefetch_all;
use crate::base::memory::{DefragContext, HeapUsage, get_array_bytes};
use crate::base::time::{DurationMillis, Period, UnixMillis};

pub const MAX_OPEN_CALLS: usize = 1 << 22;
pub const MAX_ID_BYTES: usize = 128;

/// An expired id is displaced once this many leases have ended in later milliseconds.
pub const MAX_EXPIRED_IDS: usize = 4096;

/// Ids whose leases end in the same millisecond have no order of age. They are displaced only to
/// keep the number of expired ids within this bound.
const MAX_EXPIRED_IDS_WITH_TIES: usize = 2 * MAX_EXPIRED_IDS;

const NEVER: UnixMillis = UnixMillis(i64::MAX / 2);

#[derive(Clone, Debug)]
pub struct IdTable {
    /// Every timestamp in the other fields is relative to this one. That keeps rows short, and lets
    /// [`Self::shift`] take constant time.
    origin: DurationMillis,
    records: RecordPages,
    /// One for each [`RecordClass`].
    indexes: [LeaseIndex; RecordClass::ALL.len()],
    refunds: Option<Box<RefundTotals>>,
    /// [`CallRecord::bucket_mask`] refers to these by index.
    bucket_histories: Box<[BucketHistory]>,
    /// A lower bound on the time at which [`Self::prune`] can next remove a record.
    next_prune_time: UnixMillis,
    /// An upper bound on every `keep.duration`.
    max_keep: DurationMillis,
    /// The number of records with `keep.extends_ttl`, and an upper bound on their `keep_end`.
    ttl_extension: (usize, UnixMillis),
}

impl IdTable {
    /// Creates an empty table in which records similar to `typical` take the least memory.
    pub fn new(typical: &CallRecord) -> IdTable {
        IdTable {
            origin: DurationMillis(typical.lease_end.0),
            records: RecordPages::new(typical),
            indexes: Default::default(),
            refunds: None,
            bucket_histories: Box::default(),
            next_prune_time: NEVER,
            max_keep: DurationMillis::ZERO,
            ttl_extension: (0, UnixMillis(0)),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch_all(std::slice::from_ref(self));
        self.records.prefetch();
        self.indexes.iter().for_each(LeaseIndex::prefetch_root);
    }

    #[inline(always)]
    fn get_index(&self, class: RecordClass) -> &LeaseIndex {
        &self.indexes[class as usize]
    }

    /// The indexes of the records that hold a slot while they are open.
    #[inline(always)]
    fn get_slot_indexes(&self) -> [&LeaseIndex; 2] {
        [RecordClass::Unretained, RecordClass::Retained].map(|class| self.get_index(class))
    }

    /// The number of records in memory, in any state.
    #[inline]
    pub fn record_count(&self) -> usize {
        self.records.len()
    }

    /// Returns the number of open calls that hold a slot.
    #[inline]
    pub fn count_open(&self, now: UnixMillis) -> usize {
        self.get_slot_indexes().iter().map(|index| index.count_open(now - self.origin)).sum()
    }

    /// Whether `additional` more calls, of any class, may open at `now`.
    #[inline]
    pub fn has_capacity(&self, additional: usize, now: UnixMillis) -> bool {
        let open_counts = self.indexes.iter().map(|index| index.count_open(now - self.origin));
        self.record_count() + additional <= MAX_OPEN_CALLS
            || open_counts.sum::<usize>() + additional <= MAX_OPEN_CALLS
    }

    /// Returns the earliest time from which at most `max_open` calls hold a slot, or `None` if the
    /// table has no more such records than that.
    pub fn get_release_time(&self, max_open: u64) -> Option<UnixMillis> {
        let [first, second] = self.get_slot_indexes();
        let ended_count = ((first.len() + second.len()) as u64).checked_sub(max_open)? as usize;
        // Binary search for how many of the `ended_count` earliest lease ends are in `first`.
        let mut range = ended_count.saturating_sub(second.len())..ended_count.min(first.len());
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            if first.get_lease_end(middle) < second.get_lease_end(ended_count - middle - 1) {
                range.start = middle + 1;
            } else {
                range.end = middle;
            }
        }
        let get_last =
            |index: &LeaseIndex, count: usize| index.get_lease_end(count.checked_sub(1)?);
        let time = get_last(first, range.start).max(get_last(second, ended_count - range.start))?;
        Some(time + self.origin)
    }

    fn get_last_lease_end(&self) -> UnixMillis {
        let last = self.indexes.iter().filter_map(LeaseIndex::get_last_lease_end).max();
        last.unwrap_or_default() + self.origin
    }

    /// Returns the time until which the key must exist for these records.
    #[inline]
    pub fn get_min_expiry(&self) -> UnixMillis {
        let (record_count, keep_end) = self.ttl_extension;
        let extended = (record_count > 0).then_some(keep_end + self.origin);
        extended.unwrap_or_default().max(self.get_last_lease_end())
    }

    /// Returns an upper bound on the time at which the last record becomes unknown.
    pub fn get_max_keep_end(&self) -> UnixMillis {
        self.get_last_lease_end() + self.max_keep
    }

    /// Whether every record is unknown at `now`, judging only by the last lease ends.
    #[inline]
    pub fn is_obsolete(&self, now: UnixMillis) -> bool {
        let now = now - self.origin;
        let has_ended = |class, time| self.get_index(class).get_last_lease_end() <= Some(time);
        has_ended(RecordClass::Retained, now - Period::MAX.duration())
            && has_ended(RecordClass::Unretained, now)
            && has_ended(RecordClass::RetryOnly, now)
    }

    /// Returns the record of an id that is open or expired at `now`.
    #[inline]
    pub fn find(&self, fingerprint: IdFingerprint, now: UnixMillis) -> Option<CallRecord> {
        let (record, now) = (self.records.get(fingerprint)?, now - self.origin);
        let is_known = now < record.lease_end || now < self.get_removal_time(fingerprint, &record);
        is_known.then(|| record.to_shifted(self.origin))
    }

    /// Returns the time at which `record` becomes unknown, if no other record changes.
    fn get_removal_time(&self, fingerprint: IdFingerprint, record: &CallRecord) -> UnixMillis {
        let index = self.get_index(RecordClass::Retained);
        if index.len() <= MAX_EXPIRED_IDS {
            return record.get_keep_end();
        }
        let displacing_indexes = [
            index.count_ended(record.lease_end) + MAX_EXPIRED_IDS - 1,
            index.count_through(LeaseKey::new(record.lease_end, fingerprint))
                + MAX_EXPIRED_IDS_WITH_TIES
                - 1,
        ];
        let times = displacing_indexes.into_iter().filter_map(|nth| index.get_lease_end(nth));
        times.fold(record.get_keep_end(), UnixMillis::min)
    }

    /// Inserts a record whose `fingerprint` is not in the table.
    #[inline]
    pub fn insert(&mut self, fingerprint: IdFingerprint, record: CallRecord) {
        let record = record.to_shifted(-self.origin);
        self.records.insert(fingerprint, &record);
        self.indexes[record.get_class() as usize]
            .insert_key(LeaseKey::new(record.lease_end, fingerprint));
        let retained_count = self.get_index(RecordClass::Retained).len();
        let can_displace = retained_count > MAX_EXPIRED_IDS;
        let first_effect = if can_displace { record.lease_end } else { record.get_keep_end() };
        self.next_prune_time = self.next_prune_time.min(first_effect);
        if retained_count == MAX_EXPIRED_IDS + 1 {
            self.next_prune_time = UnixMillis(-NEVER.0);
        }
        self.max_keep = self.max_keep.max(record.keep.duration);
        if record.keep.extends_ttl {
            let (record_count, keep_end) = self.ttl_extension;
            let earlier_end = if record_count > 0 { keep_end } else { record.get_keep_end() };
            self.ttl_extension = (record_count + 1, earlier_end.max(record.get_keep_end()));
        }
    }

    /// Removes a record in any state.
    #[inline]
    pub fn remove(&mut self, fingerprint: IdFingerprint) -> Option<CallRecord> {
        let record = self.records.remove(fingerprint)?;
        let key = LeaseKey::new(record.lease_end, fingerprint);
        let index = &mut self.indexes[record.get_class() as usize];
        // The next record becomes the oldest, and is not removed before its lease has ended.
        if index.remove_key(key) == 0
            && let Some(lease_end) = index.get_lease_end(0)
        {
            self.next_prune_time = self.next_prune_time.min(lease_end);
        }
        self.ttl_extension.0 -= usize::from(record.keep.extends_ttl);
        Some(record.to_shifted(self.origin))
    }

    /// Iterates over the records of `class` that have `key`.
    fn iter_with_key(
        &self,
        key: LeaseKey,
        class: RecordClass,
    ) -> impl Iterator<Item = (IdFingerprint, CallRecord)> {
        self.records.iter_with_page_hash(key.get_page_hash()).filter(
            move |(fingerprint, record)| {
                LeaseKey::new(record.lease_end, *fingerprint) == key && record.get_class() == class
            },
        )
    }

    /// Of the oldest record of each index, returns the one that becomes unknown first, and when.
    fn find_next_removal(&self) -> Option<(UnixMillis, IdFingerprint)> {
        let candidates = self.indexes.iter().zip(RecordClass::ALL).filter_map(|(index, class)| {
            let oldest = self.iter_with_key(*index.get(0)?, class);
            let (fingerprint, record) = oldest.min_by_key(|(fingerprint, _)| *fingerprint)?;
            Some((self.get_removal_time(fingerprint, &record), fingerprint))
        });
        candidates.min()
    }

    /// Returns the time at which [`Self::prune`] can next remove a record.
    pub fn get_next_prune_time(&self) -> Option<UnixMillis> {
        self.find_next_removal().map(|(time, _)| time + self.origin)
    }

    /// A lower bound on [`Self::get_next_prune_time`] that reads no record.
    #[inline]
    pub fn min_prune_time(&self) -> UnixMillis {
        self.next_prune_time + self.origin
    }

    /// Removes up to `max_removals` records that are unknown at `now`.
    #[inline]
    pub fn prune(&mut self, now: UnixMillis, mut max_removals: usize) {
        while self.min_prune_time() <= now {
            let Some((time, fingerprint)) = self.find_next_removal() else { return };
            self.next_prune_time = time;
            if time + self.origin > now || max_removals == 0 {
                return;
            }
            self.remove(fingerprint);
            max_removals -= 1;
        }
    }

    /// Adds `offset` to every timestamp.
    pub fn shift(&mut self, offset: DurationMillis) {
        self.origin = self.origin + offset;
    }

    /// Visits every record, in an order that depends only on the set of records.
    pub fn for_each(&self, mut visit: impl FnMut(IdFingerprint, CallRecord)) {
        let mut group = Vec::new();
        for (index, class) in self.indexes.iter().zip(RecordClass::ALL) {
            let mut previous_key = None;
            index.for_each(|&key| {
                if previous_key.replace(key) != Some(key) {
                    group.extend(self.iter_with_key(key, class));
                    group.sort_unstable_by_key(|(fingerprint, _)| *fingerprint);
                    group
                        .drain(..)
                        .for_each(|(id, record)| visit(id, record.to_shifted(self.origin)));
                }
            });
        }
    }
}

impl HeapUsage for IdTable {
    #[inline]
    fn heap_bytes(&self) -> u64 {
        self.records.heap_bytes()
            + self.indexes.iter().map(LeaseIndex::heap_bytes).sum::<u64>()
            + self.refunds.heap_bytes()
            + get_array_bytes::<BucketHistory>(self.bucket_histories.len())
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        self.records.defrag(defrag_context);
        self.indexes.iter_mut().for_each(|index| index.defrag(defrag_context));
        self.refunds.defrag(defrag_context);
        defrag_context.defrag_slice(&mut self.bucket_histories);
    }
}
