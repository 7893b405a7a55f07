//! The refunds that may belong to calls with an id, so that no settlement returns a unit again.
//!
//! `RL.REFUND` names a receipt, and all calls of one millisecond share it. So a refund cannot be
//! attributed to a call when it arrives. It is attributed to the first of those calls whose cost is
//! corrected, up to that call's cost. That is exact if the call is alone in its millisecond, or if
//! all of them are settled with a cost. Otherwise it can only overcharge.

use super::record::CallRecord;
use crate::base::hash::mix_bits;
use crate::base::memory::{DefragContext, HeapUsage};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::limiter::log::MAX_ENTRY_UNITS;
use crate::limiter::order_tree::{OrderStatisticTree, SortKey};

/// The refunds at one receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RefundTotal {
    pub receipt: UnixMillis,
    pub refunded_units: u64,
    /// The part of `refunded_units` that has been attributed to calls.
    pub attributed_units: u64,
    /// No call with this receipt is retained later than this.
    pub expiry: UnixMillis,
}

impl RefundTotal {
    /// Returns the total with `offset` added to its timestamps.
    pub fn to_shifted(self, offset: DurationMillis) -> RefundTotal {
        RefundTotal { receipt: self.receipt + offset, expiry: self.expiry + offset, ..self }
    }
}

impl SortKey for RefundTotal {
    fn get_sort_key(&self) -> i64 {
        self.receipt.0
    }
}

#[derive(Clone, Debug, Default)]
pub struct RefundTotals(OrderStatisticTree<RefundTotal>);

impl RefundTotals {
    pub fn get(&self, receipt: UnixMillis) -> Option<RefundTotal> {
        self.0.lower_bound(receipt.0).1.copied().filter(|total| total.receipt == receipt)
    }

    /// Replaces any total with the same receipt.
    pub fn insert(&mut self, total: RefundTotal) {
        let index = self.0.rank(total.receipt.0);
        if self.get(total.receipt).is_some() {
            self.0.remove(index);
        }
        self.0.insert(index, total);
    }

    /// Adds a refund of `units`, and removes up to two totals that have expired at `now`.
    pub fn add(&mut self, receipt: UnixMillis, units: u64, expiry: UnixMillis, now: UnixMillis) {
        let empty = RefundTotal { receipt, refunded_units: 0, attributed_units: 0, expiry };
        let total = self.get(receipt).unwrap_or(empty);
        let refunded_units = (total.refunded_units + units).min(MAX_ENTRY_UNITS);
        self.insert(RefundTotal { refunded_units, expiry: total.expiry.max(expiry), ..total });
        // Sampling two for each insert keeps the expired totals under half. The indexes depend only
        // on stored state, so that replicas remove the same totals.
        let seed = (now - receipt).0 as u64 ^ mix_bits(self.0.len() as u64);
        for sample in [mix_bits(seed), mix_bits(!seed)] {
            let index = (sample % self.0.len().max(1) as u64) as usize;
            if self.0.get(index).is_some_and(|total| total.expiry <= now) {
                self.0.remove(index);
            }
        }
    }

    /// Returns the part of `record.cost` that counts as refunded.
    pub fn get_refunded_units(&self, record: &CallRecord) -> u64 {
        self.get(record.charge_time).map_or(0, |total| {
            let excluded_units = total.attributed_units.max(record.earlier_refunds);
            total.refunded_units.saturating_sub(excluded_units).min(record.cost)
        })
    }

    /// Marks the refunded units of `record` as attributed, so that no other call counts them.
    pub fn attribute(&mut self, record: &CallRecord) {
        if let Some(total) = self.get(record.charge_time) {
            let attributed_units = total.attributed_units + self.get_refunded_units(record);
            self.insert(RefundTotal { attributed_units, ..total });
        }
    }

    /// Makes the total at the receipt of `record`, if there is one, last as long as the record.
    pub fn extend_expiry(&mut self, record: &CallRecord) {
        if let Some(total) = self.get(record.charge_time) {
            self.insert(RefundTotal { expiry: total.expiry.max(record.get_keep_end()), ..total });
        }
    }

    pub fn for_each(&self, visit: impl FnMut(&RefundTotal)) {
        self.0.for_each(visit);
    }
}

impl HeapUsage for RefundTotals {
    fn heap_bytes(&self) -> u64 {
        self.0.heap_bytes()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        self.0.defrag(defrag_context);
    }
}
