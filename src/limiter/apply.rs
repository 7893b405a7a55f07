//! [`Limiter::apply`], the only function that changes a key, on a primary and on a replica.

use super::bucket::CallBuckets;
use super::change::{Action, Change, Charge, NewCounters, NewLease};
use super::counter::UnitSet;
use super::encoding::{Durations, LimiterEncoding};
use super::ids::{CallRecord, IdFingerprint, IdTable};
use super::log::{Log, LogEdit, LogEntry, SegmentedLog};
use super::retention::Retention;
use super::state::Limiter;
use crate::base::memory::{HeapUsage, free_lazily};
use crate::base::time::{DurationMillis, Period, UnixMillis};

/// The number of unknown ids that each change removes. A change adds at most one id, so they cannot
/// accumulate. Replicas repeat the removal, so both numbers are part of the replicated format.
const IDS_PRUNED_PER_CHANGE: usize = 4;

/// The number that [`Action::Prune`] removes, which takes up to about 200 µs.
const IDS_PRUNED_PER_BATCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CapacityError {
    TooManyOpenCalls,
    TooManyBuckets,
}

/// The state of a change in progress. The log is edited once, at the end.
struct PendingWrite {
    time: UnixMillis,
    retention: Retention,
    lockout: DurationMillis,
    log_refund: Option<LogEntry>,
    log_append: Option<LogEntry>,
    merge_age: Option<Period>,
}

impl Limiter {
    /// Checks that `change` exceeds no limit on the size of a key.
    #[inline(always)]
    pub fn check_capacity(&self, change: &Change) -> Result<(), CapacityError> {
        let Action::Charge(charge) = &change.action else { return Ok(()) };
        self.check_call_capacity(&charge.buckets, charge.new_lease.is_some().into(), change.time)
    }

    /// Checks that the key can have `buckets` and `new_id_count` more open calls at `now`.
    #[inline(always)]
    pub(super) fn check_call_capacity(
        &self,
        buckets: &CallBuckets,
        new_id_count: usize,
        now: UnixMillis,
    ) -> Result<(), CapacityError> {
        let now = now.max(self.clock);
        if new_id_count > 0 && self.ids().is_some_and(|ids| !ids.has_capacity(new_id_count, now)) {
            return Err(CapacityError::TooManyOpenCalls);
        }
        (buckets[0].is_none() || self.has_bucket_capacity(buckets, now))
            .ok_or(CapacityError::TooManyBuckets)
    }

    /// Returns whether the change started a lockout.
    #[inline(always)]
    pub fn apply(&mut self, change: &Change) -> bool {
        let time = change.time;
        if time < self.clock {
            self.rewind_clock(time);
        }
        self.refill_buckets(time);
        let old_lockout = self.get_lockout(time);
        let mut write = PendingWrite {
            time,
            retention: self.get_retention(time),
            lockout: old_lockout,
            log_refund: None,
            log_append: None,
            merge_age: None,
        };
        match &change.action {
            Action::Charge(charge) => self.apply_charge(&mut write, charge),
            adjustment => self.apply_adjustment(&mut write, adjustment),
        }
        self.finish_write(&write);
        !old_lockout.is_positive() && write.lockout.is_positive()
    }

    #[cold]
    fn rewind_clock(&mut self, new_clock: UnixMillis) {
        let offset = new_clock - self.clock;
        self.encoding.log_mut().into_iter().for_each(|log| log.shift(offset));
        let counters = self.encoding.counters();
        let rewound: Vec<_> =
            counters.map(|counter| self.get_rewound_counter(counter, new_clock)).collect();
        self.encoding.counters_mut().zip(rewound).for_each(|(counter, rewound)| *counter = rewound);
        if let Some(state) = self.encoding.as_full_mut() {
            state.bookings.iter_mut().for_each(|bookings| bookings.shift(offset));
            state.ids.iter_mut().for_each(|ids| ids.shift(offset));
        }
        self.clock = new_clock;
    }

    #[inline(always)]
    fn apply_charge(&mut self, write: &mut PendingWrite, charge: &Charge) {
        write.extend_retention(charge.period);
        write.lockout = charge.lockout.map_or(write.lockout, Period::duration);
        write.merge_age = charge.merge_age;
        if !charge.is_plain() {
            return self.apply_charge_with_options(write, charge);
        }
        self.add_units(write, LogEntry { time: write.time, units: charge.units });
    }

    #[inline(never)]
    fn apply_charge_with_options(&mut self, write: &mut PendingWrite, charge: &Charge) {
        self.start_counters(&charge.new_counters, write.time);
        if let Some(NewLease { id, replaces_charge, .. }) = charge.new_lease
            && let Some(earlier) = self.remove_id(id)
            && replaces_charge
        {
            self.correct_cost(write, earlier, 0);
        }
        let mut slot = write.time + charge.delay.unwrap_or_default();
        if slot > write.time {
            // `evaluate` never books before the last booking, but a replayed record is untrusted.
            slot = slot.max(self.get_last_booking().unwrap_or(slot));
        }
        self.add_units(write, LogEntry { time: slot, units: charge.units });
        let has_buckets = charge.buckets[0].is_some();
        if has_buckets {
            self.charge_buckets(&charge.buckets, charge.units, write.time, slot - write.time);
        }
        if let Some(new_lease) = &charge.new_lease {
            self.drop_obsolete_ids(write.time);
            let running_counters = self.encoding.counters().filter(|counter| counter.end() > slot);
            let mut record = CallRecord {
                charge_time: slot,
                lease_end: slot + new_lease.lease.duration(),
                keep: new_lease.keep,
                cost: charge.units,
                was_allowed: new_lease.was_allowed,
                log_period: Period::new(write.retention.period),
                counted_units: running_counters.map(|counter| counter.unit).collect(),
                calendar_rules: new_lease.calendar_rules,
                earlier_refunds: self.ids().map_or(0, |ids| ids.get_refund_total(slot)),
                // This is the mask in a new table, whose template it then becomes.
                bucket_mask: (1 << charge.buckets.iter().flatten().count()) - 1,
            };
            if has_buckets {
                record.bucket_mask =
                    self.get_or_create_ids(&record).register_buckets(&charge.buckets, write.time);
            }
            self.insert_id(new_lease.id, record);
        }
    }

    #[inline]
    fn start_counters(&mut self, new_counters: &NewCounters, now: UnixMillis) {
        for (unit, period) in new_counters.iter() {
            self.encoding.set_counter(self.history().create_counter(unit, period, now));
        }
    }

    #[inline]
    fn get_or_create_ids(&mut self, typical: &CallRecord) -> &mut IdTable {
        self.encoding.convert_to_full().ids.get_or_insert_with(|| Box::new(IdTable::new(typical)))
    }

    /// `id` must not be stored yet.
    #[inline]
    pub(super) fn insert_id(&mut self, id: IdFingerprint, record: CallRecord) {
        let ids = self.get_or_create_ids(&record);
        ids.extend_settlement_state(&record);
        ids.insert(id, record);
    }

    #[inline]
    pub(super) fn remove_id(&mut self, id: IdFingerprint) -> Option<CallRecord> {
        self.encoding.ids_mut()?.remove(id)
    }

    /// Adds `entry` to the counters whose period contains it, and to the log or the bookings.
    #[inline(always)]
    fn add_units(&mut self, write: &mut PendingWrite, entry: LogEntry) {
        if entry.units == 0 {
            return;
        }
        let counters = self.encoding.counters_mut().filter(|counter| counter.end() > entry.time);
        counters.for_each(|counter| counter.add(entry.units));
        if entry.time > write.time {
            self.encoding.convert_to_full().bookings.get_or_insert_default().add(entry);
        } else if write.retention.period.is_positive() {
            write.log_append = Some(entry);
        }
    }

    #[inline(never)]
    fn apply_adjustment(&mut self, write: &mut PendingWrite, action: &Action) {
        let now = write.time;
        match *action {
            Action::Refund { age, units, tracking_period } => {
                let refund = LogEntry { time: now - age, units };
                self.subtract_from_history(write, refund);
                self.subtract_from_counters(refund, UnitSet::ALL);
                if let (Some(ids), Some(period)) = (self.encoding.ids_mut(), tracking_period) {
                    ids.add_refund(refund.time, units, now + period, now);
                }
            }
            Action::Renew { id, lease, keep, lockout } => {
                write.lockout = lockout.map_or(write.lockout, Period::duration);
                if let Some(record) = self.remove_id(id) {
                    let lease_end = record.charge_time.max(now) + lease.duration();
                    let keep = keep.unwrap_or(record.keep);
                    self.insert_id(id, CallRecord { lease_end, keep, ..record });
                }
            }
            Action::Settle { id, cost, ref new_counters } => {
                self.start_counters(new_counters, now);
                if let (Some(record), Some(cost)) = (self.remove_id(id), cost) {
                    self.correct_cost(write, record, cost);
                }
            }
            Action::SetLockout(lockout) => {
                write.lockout = lockout.map_or(DurationMillis::ZERO, Period::duration)
            }
            Action::Prune => {
                self.drop_obsolete_ids(now);
                self.encoding
                    .ids_mut()
                    .into_iter()
                    .for_each(|ids| ids.prune(now, IDS_PRUNED_PER_BATCH));
            }
            Action::Rewind | Action::Charge(_) => {}
        }
    }

    /// Changes the net cost of `record`, which has been removed from the table, to `new_cost`.
    fn correct_cost(&mut self, write: &mut PendingWrite, record: CallRecord, new_cost: u64) {
        self.correct_bucket_cost(&record, new_cost, write.time);
        let net_cost =
            self.encoding.ids_mut().map_or(record.cost, |ids| ids.claim_refunds(&record));
        if new_cost > net_cost {
            // The retention may have expired during the call, and the excess must still be logged.
            write.extend_retention(record.log_period);
            return self
                .add_units(write, LogEntry { time: write.time, units: new_cost - net_cost });
        }
        let mut refund = LogEntry { time: record.charge_time, units: net_cost - new_cost };
        let mut counted_units = record.counted_units;
        if let Some(log_period) = record.log_period {
            if write.time - refund.time < log_period.duration().min(write.retention.period) {
                // Format version 2 tracked no refunds, so for its ids only the log shows them.
                refund.units = refund.units.min(self.history().get_units_at(refund.time));
            }
            self.subtract_from_history(write, refund);
            // A counter that started later copied this charge from the log.
            counted_units = UnitSet::ALL;
        } else if refund.time > self.clock {
            // A booking is stored even on a key without a sliding rule.
            self.subtract_from_history(write, refund);
        }
        self.subtract_from_counters(refund, counted_units);
    }

    fn subtract_from_history(&mut self, write: &mut PendingWrite, refund: LogEntry) {
        match self.encoding.as_full_mut() {
            Some(state) if refund.time > self.clock => {
                state.bookings.iter_mut().for_each(|bookings| bookings.refund(refund))
            }
            _ => write.log_refund = Some(refund),
        }
    }

    /// Subtracts `refund` from the counters that include it. A counter whose first charge is in the
    /// same millisecond includes it only if its unit is in `counted_units`.
    fn subtract_from_counters(&mut self, refund: LogEntry, counted_units: UnitSet) {
        for counter in self.encoding.counters_mut() {
            let first_charge = counter.first_charge();
            let had_started = first_charge < refund.time
                || first_charge == refund.time && counted_units.contains(counter.unit);
            if had_started && refund.time < counter.end() {
                counter.subtract(refund.units);
            }
        }
    }

    #[inline(always)]
    fn finish_write(&mut self, write: &PendingWrite) {
        let is_log_only = matches!(self.encoding, LimiterEncoding::Log(..));
        if !is_log_only {
            self.drop_ended_state(write);
        }
        let cutoff = write.time - write.retention.period;
        self.edit_log(
            write.time,
            LogEdit { cutoff, refund: write.log_refund, add: write.log_append },
        );
        if let (Some(age), Some(Log::Segmented(log))) = (write.merge_age, self.encoding.log_mut())
            && log.get_merge_start().is_some()
        {
            log.merge(write.time - age.duration(), write.retention.period);
        }
        self.encoding.set_durations(Durations::new(write.retention, write.lockout));
        if !is_log_only {
            self.encoding.convert_to_compact();
        }
    }

    /// Edits the log and sets the clock, to which the timestamps of an inline log are relative.
    #[inline(always)]
    pub(super) fn edit_log(&mut self, now: UnixMillis, edit: LogEdit) {
        if edit.add.is_some() && self.encoding.log_mut().is_none() {
            self.encoding.convert_to_full();
        }
        if let Some(log) = self.encoding.log_mut() {
            log.edit(self.clock, now, edit);
        }
        self.clock = now;
    }

    #[inline]
    fn drop_obsolete_ids(&mut self, now: UnixMillis) {
        let state = self.encoding.as_full_mut();
        if let Some(ids) = state.and_then(|state| state.ids.take_if(|ids| ids.is_obsolete(now))) {
            let bytes = ids.heap_bytes();
            free_lazily(ids, bytes);
        }
    }

    /// Drops ended counters, full buckets and some unknown ids, and moves due bookings to the log.
    #[inline(never)]
    fn drop_ended_state(&mut self, write: &PendingWrite) {
        let now = write.time;
        let (counters, buckets) = self.encoding.slots_mut();
        counters.iter_mut().for_each(|slot| _ = slot.take_if(|counter| counter.end() <= now));
        buckets.iter_mut().for_each(|slot| _ = slot.take_if(|bucket| bucket.level == 0));
        self.encoding.ids_mut().into_iter().for_each(|ids| ids.prune(now, IDS_PRUNED_PER_CHANGE));
        self.drop_obsolete_ids(now);
        let Some(state) = self.encoding.as_full_mut() else { return };
        if let Some(bookings) = &mut state.bookings {
            let cutoff = now - write.retention.period;
            bookings.drop_through(cutoff);
            state.log.move_segments_from(bookings, self.clock, now);
            for entry in bookings.entries().take_while(|entry| entry.time <= now) {
                state.log.edit(self.clock, now, LogEdit { cutoff, refund: None, add: Some(entry) });
                self.clock = now;
            }
            bookings.drop_through(now);
        }
        state.bookings.take_if(|bookings| SegmentedLog::last(bookings).is_none());
    }
}

impl PendingWrite {
    #[inline(always)]
    fn extend_retention(&mut self, period: Option<Period>) {
        self.retention = period.map_or(self.retention, |period| self.retention.to_extended(period));
    }
}
