//! The part of [`Limiter::apply`] that changes token buckets.
//!
//! A call charges only the buckets that its rules name. Otherwise a bucket of a former plan, which
//! no rule limits any more, would accumulate debt without bound.

use super::bucket::{Bucket, CallBuckets, MAX_KEY_BUCKETS, RefillRate, Ticks};
use super::ids::CallRecord;
use super::state::Limiter;
use crate::base::time::{DurationMillis, UnixMillis};

impl Limiter {
    /// False if charging `buckets` at `now` would exceed the maximum number of buckets in use.
    #[inline]
    pub(super) fn has_bucket_capacity(&self, buckets: &CallBuckets, now: UnixMillis) -> bool {
        let rates = buckets.iter().flatten().copied();
        if rates.clone().all(|rate| self.encoding.get_bucket(rate.period).is_some()) {
            return true;
        }
        let running =
            self.encoding.buckets().filter(|bucket| bucket.get_level_after(now - self.clock) > 0);
        let with_ids = self.ids().into_iter().flat_map(|ids| ids.iter_bucket_rates(now));
        let all_rates = running.map(|bucket| bucket.rate).chain(with_ids).chain(rates);
        let mut periods: Vec<_> = all_rates.map(|rate| rate.period).collect();
        periods.sort_unstable();
        periods.dedup();
        periods.len() <= MAX_KEY_BUCKETS
    }

    /// Returns the rate of the bucket for `period`, or of one that a settlement may yet charge.
    #[inline]
    pub(super) fn get_bucket_rate(&self, period: u64, now: UnixMillis) -> Option<RefillRate> {
        let running_rate = self.encoding.get_bucket(period).map(|bucket| bucket.rate);
        running_rate
            .or_else(|| self.ids()?.iter_bucket_rates(now).find(|rate| rate.period == period))
    }

    /// Makes the levels relative to `now`, which is about to become the clock.
    #[inline]
    pub(super) fn refill_buckets(&mut self, now: UnixMillis) {
        let elapsed = now - self.clock;
        for bucket in self.encoding.slots_mut().1.iter_mut().flatten() {
            bucket.level = bucket.get_level_after(elapsed);
        }
    }

    #[inline]
    fn get_refilled_level(&self, rate: RefillRate) -> Ticks {
        self.encoding.get_bucket(rate.period).map_or(0, |bucket| bucket.level)
    }

    /// Sets the rates of `buckets`, and charges each `units` at `delay` after `now`.
    #[inline]
    pub(super) fn charge_buckets(
        &mut self,
        buckets: &CallBuckets,
        units: u64,
        now: UnixMillis,
        delay: DurationMillis,
    ) {
        for &rate in buckets.iter().flatten() {
            // Tokens that are refilled before a booking's slot cannot be used by anyone, since later
            // calls queue behind it.
            let refill = if units > 0 { rate.get_refill(delay.0 as u64) } else { 0 };
            let level_at_slot = self.get_refilled_level(rate).saturating_sub(refill);
            if let Some(ids) = self.encoding.ids_mut() {
                ids.record_bucket_level(
                    rate,
                    if units > 0 { now + delay } else { now },
                    level_at_slot,
                );
            }
            let level = (refill + level_at_slot + rate.to_ticks(units)).min(rate.get_max_level());
            self.encoding.set_bucket(Bucket { rate, level });
        }
    }

    /// Changes the charge of `record` to `new_cost` in its buckets. `RL.REFUND` does not reach
    /// buckets, so that charge is the record's full cost.
    #[inline]
    pub(super) fn correct_bucket_cost(
        &mut self,
        record: &CallRecord,
        new_cost: u64,
        now: UnixMillis,
    ) {
        let Some(ids) = self.ids().filter(|_| record.bucket_mask != 0) else { return };
        let buckets = ids.get_charged_buckets(record);
        if new_cost > record.cost {
            return self.charge_buckets(
                &buckets,
                new_cost - record.cost,
                now,
                DurationMillis::ZERO,
            );
        }
        for rate in buckets.into_iter().flatten() {
            let level = self.get_refilled_level(rate);
            let Some(ids) = self.encoding.ids_mut() else { return };
            let ticks = ids.get_refundable_ticks(record, rate, record.cost - new_cost).min(level);
            ids.record_bucket_refund(record, rate, ticks);
            self.encoding
                .set_bucket(Bucket { rate, level: (level - ticks).min(rate.get_max_level()) });
        }
    }
}
