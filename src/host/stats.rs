//! How many values of one variant there are, and their sizes, for `INFO`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What one value adds to the [`TypeStats`].
#[derive(Clone, Copy, Default)]
pub struct ValueStats {
    pub bytes: u64,
    /// Whether it is a filter with more items than its error rate allows.
    pub is_overfilled: bool,
}

impl ValueStats {
    #[inline]
    pub fn from_bytes(bytes: u64) -> Self {
        Self { bytes, is_overfilled: false }
    }
}

/// A sum over all values. They are created and changed under the server's global lock, so `added`
/// needs no locked instruction. Only frees run concurrently, and are summed in `freed`.
struct StatCounter {
    added: AtomicU64,
    freed: AtomicU64,
}

impl StatCounter {
    const fn zero() -> Self {
        Self { added: AtomicU64::new(0), freed: AtomicU64::new(0) }
    }

    fn get(&self) -> u64 {
        self.added.load(Relaxed).wrapping_sub(self.freed.load(Relaxed))
    }

    #[inline]
    fn apply_change(&self, before: u64, after: u64) {
        self.added
            .store(self.added.load(Relaxed).wrapping_sub(before).wrapping_add(after), Relaxed);
    }

    fn add_freed(&self, amount: u64) {
        if amount > 0 {
            self.freed.fetch_add(amount, Relaxed);
        }
    }
}

pub struct TypeStats {
    value_count: StatCounter,
    bytes: StatCounter,
    overfilled_count: StatCounter,
}

impl TypeStats {
    pub(super) const fn zero() -> Self {
        Self {
            value_count: StatCounter::zero(),
            bytes: StatCounter::zero(),
            overfilled_count: StatCounter::zero(),
        }
    }

    pub fn value_count(&self) -> u64 {
        self.value_count.get()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    pub fn overfilled_count(&self) -> u64 {
        self.overfilled_count.get()
    }

    #[inline]
    pub(super) fn record_creation(&self, stats: ValueStats) {
        self.value_count.apply_change(0, 1);
        self.record_change(ValueStats::default(), stats);
    }

    #[inline]
    pub(super) fn record_change(&self, before: ValueStats, after: ValueStats) {
        self.bytes.apply_change(before.bytes, after.bytes);
        self.overfilled_count.apply_change(before.is_overfilled.into(), after.is_overfilled.into());
    }

    pub(super) fn record_free(&self, stats: ValueStats) {
        self.value_count.add_freed(1);
        self.bytes.add_freed(stats.bytes);
        self.overfilled_count.add_freed(stats.is_overfilled.into());
    }
}
