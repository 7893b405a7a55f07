//! The state that settlements need beside the call records: refund totals and bucket histories.

use super::IdTable;
use super::bucket_history::BucketHistory;
use super::record::CallRecord;
use super::refunds::RefundTotal;
use crate::base::time::{DurationMillis, UnixMillis};
use crate::limiter::bucket::{CallBuckets, MAX_KEY_BUCKETS, RefillRate, Ticks};

impl IdTable {
    /// Retains the refunds and the bucket histories of `record` for as long as the record.
    #[inline]
    pub fn extend_settlement_state(&mut self, record: &CallRecord) {
        let record = record.to_shifted(-self.origin);
        if let Some(refunds) = &mut self.refunds {
            refunds.extend_expiry(&record);
        }
        for (index, history) in self.bucket_histories.iter_mut().enumerate() {
            if record.bucket_mask >> index & 1 != 0 {
                history.expiry = history.expiry.max(record.get_keep_end());
            }
        }
    }

    /// Records a refund of `units` at `receipt`, and retains it until `expiry`.
    pub fn add_refund(
        &mut self,
        receipt: UnixMillis,
        units: u64,
        expiry: UnixMillis,
        now: UnixMillis,
    ) {
        let [receipt, expiry, now] = [receipt, expiry, now].map(|time| time - self.origin);
        self.refunds.get_or_insert_default().add(receipt, units, expiry, now);
    }

    /// Returns the units that have been refunded at `receipt`.
    #[inline]
    pub fn get_refund_total(&self, receipt: UnixMillis) -> u64 {
        let total = self.refunds.as_ref().and_then(|refunds| refunds.get(receipt - self.origin));
        total.map_or(0, |total| total.refunded_units)
    }

    /// Returns the cost of `record` less its refunds.
    #[inline]
    pub fn get_net_cost(&self, record: &CallRecord) -> u64 {
        let record = record.to_shifted(-self.origin);
        record.cost - self.refunds.as_ref().map_or(0, |refunds| refunds.get_refunded_units(&record))
    }

    /// Attributes its refunds to a record that has been removed, and returns its net cost.
    #[inline]
    pub fn claim_refunds(&mut self, record: &CallRecord) -> u64 {
        let net_cost = self.get_net_cost(record);
        if let Some(refunds) = &mut self.refunds {
            refunds.attribute(&record.to_shifted(-self.origin));
        }
        net_cost
    }

    pub fn restore_refund_total(&mut self, total: RefundTotal) {
        self.refunds.get_or_insert_default().insert(total.to_shifted(-self.origin));
    }

    pub fn for_each_refund_total(&self, mut visit: impl FnMut(RefundTotal)) {
        if let Some(refunds) = &self.refunds {
            refunds.for_each(|total| visit(total.to_shifted(self.origin)));
        }
    }

    fn find_history_index(&self, rate: RefillRate) -> Option<usize> {
        self.bucket_histories.iter().position(|history| history.rate.period == rate.period)
    }

    /// Iterates over the rates of the buckets that calls known at `now` may have charged.
    pub fn iter_bucket_rates(&self, now: UnixMillis) -> impl Iterator<Item = RefillRate> {
        let histories = self.bucket_histories.iter();
        histories
            .filter(move |history| history.expiry + self.origin > now)
            .map(|history| history.rate)
    }

    /// Returns the bit mask of the histories of `buckets`, and creates those that are missing.
    #[inline]
    pub fn register_buckets(&mut self, buckets: &CallBuckets, now: UnixMillis) -> u16 {
        let (now, mut mask) = (now - self.origin, 0);
        for &rate in buckets.iter().flatten() {
            let index = self.find_history_index(rate).or_else(|| {
                let is_free = |index: &usize| {
                    mask >> index & 1 == 0
                        && self
                            .bucket_histories
                            .get(*index)
                            .is_none_or(|history| history.expiry <= now)
                };
                let (index, history) =
                    ((0..MAX_KEY_BUCKETS).find(is_free)?, BucketHistory::new(rate, now));
                match self.bucket_histories.get_mut(index) {
                    Some(expired) => *expired = history,
                    None => {
                        self.bucket_histories =
                            [&self.bucket_histories[..], &[history]].concat().into()
                    }
                }
                Some(index)
            });
            mask |= index.map_or(0, |index| 1 << index);
        }
        mask
    }

    /// Records that the bucket of `rate` has that rate, and `level` just before a charge at `time`.
    #[inline]
    pub fn record_bucket_level(&mut self, rate: RefillRate, time: UnixMillis, level: Ticks) {
        if let Some(index) = self.find_history_index(rate) {
            self.bucket_histories[index].rate = rate;
            self.bucket_histories[index].record_level(time - self.origin, level);
        }
    }

    /// Returns the current rates of the buckets that `record` charged.
    pub fn get_charged_buckets(&self, record: &CallRecord) -> CallBuckets {
        let histories = self.bucket_histories.iter().enumerate();
        let mut charged = histories.filter(|(index, _)| record.bucket_mask >> index & 1 != 0);
        std::array::from_fn(|_| charged.next().map(|(_, history)| history.rate))
    }

    /// Returns how many ticks of `units` of `record` can be returned to the bucket of `rate`.
    pub fn get_refundable_ticks(&self, record: &CallRecord, rate: RefillRate, units: u64) -> Ticks {
        let index =
            self.find_history_index(rate).filter(|index| record.bucket_mask >> index & 1 != 0);
        index.map_or(0, |index| {
            self.bucket_histories[index]
                .get_refundable(record.charge_time - self.origin, rate.to_ticks(units))
        })
    }

    /// Records that `ticks` of `record`, which are refundable, were returned to the bucket of `rate`.
    pub fn record_bucket_refund(&mut self, record: &CallRecord, rate: RefillRate, ticks: Ticks) {
        if let Some(index) = self.find_history_index(rate) {
            self.bucket_histories[index].record_refund(record.charge_time - self.origin, ticks);
        }
    }

    pub fn restore_bucket_histories(
        &mut self,
        histories: &[BucketHistory],
        offset: DurationMillis,
    ) {
        self.bucket_histories =
            histories.iter().map(|history| history.to_shifted(offset - self.origin)).collect();
    }

    pub fn iter_bucket_histories(&self) -> impl Iterator<Item = BucketHistory> {
        self.bucket_histories.iter().map(|history| history.to_shifted(self.origin))
    }
}
