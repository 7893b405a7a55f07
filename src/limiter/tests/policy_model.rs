//! A model of the whole contract on plain lists. `policy_schedule.rs` compares the core with it.
//!
//! It stores no totals: the usage of a rule is always the sum of the charges that belong to it.

use std::collections::BTreeMap;

use super::bucket_model::BucketModel;
use super::*;

/// The units charged at one time, less their corrections.
struct ModelCharge {
    time: Millis,
    /// Negative for a refund or a lower settlement.
    units: i64,
    is_in_log: bool,
    /// The serial numbers of the counters that include it.
    counters: Vec<usize>,
}

#[derive(Clone)]
struct ModelCall {
    /// The index of its charge.
    charge_index: usize,
    lease_end: Millis,
    keep: Millis,
    extends_ttl: bool,
    cost: u64,
    was_allowed: bool,
    calendar_units: Vec<CalendarUnit>,
    /// The period of each bucket that it charged, and the index of its charge there.
    bucket_charges: Vec<(u64, usize)>,
}

struct ModelRefund {
    /// The number of charges that existed before it.
    charge_count: usize,
    receipt: Millis,
    units: u64,
}

/// The expected result of a call: whether it is allowed, its booking wait and its receipt, and
/// its cost if it is allowed.
pub type ExpectedResult = (bool, Wait, Option<Millis>, Option<u64>);

#[derive(Default)]
pub struct PolicyModel {
    /// The longest sliding period, which every call of a schedule has, or 0 if none has any.
    pub log_period: Millis,
    charges: Vec<ModelCharge>,
    refunds: Vec<ModelRefund>,
    /// For each receipt, the refunded units that settlements have taken into account.
    attributed_refunds: BTreeMap<Millis, u64>,
    /// The serial number and the end of each unit's last counter.
    counters: BTreeMap<CalendarUnit, (usize, Millis)>,
    counter_count: usize,
    calls: BTreeMap<u64, ModelCall>,
    /// By period.
    buckets: BTreeMap<u64, BucketModel>,
    /// Whether a bucket's state may be conservative, so that the comparison must end.
    pub is_inexact: bool,
    pub has_warned: bool,
    pub lockout_end: Millis,
    /// The time of the last write.
    clock: Millis,
}

fn get_period_bounds(unit: CalendarUnit, time: Millis) -> std::ops::Range<Millis> {
    let length = [MINUTE, HOUR, DAY][unit as usize];
    time / length * length..(time / length + 1) * length
}

fn list_calendar_units(call: &TestCall) -> Vec<CalendarUnit> {
    let to_unit =
        |rule: &Rule| if let RuleKind::Calendar(unit) = rule.kind { Some(unit) } else { None };
    call.rules.iter().filter_map(to_unit).collect()
}

impl PolicyModel {
    fn sum_charges(&self, is_included: impl Fn(&ModelCharge) -> bool) -> u64 {
        let included = self.charges.iter().filter(|charge| is_included(charge));
        included.map(|charge| charge.units).sum::<i64>().try_into().expect("no sum is negative")
    }

    fn sum_log(&self, times: impl std::ops::RangeBounds<Millis>) -> u64 {
        self.sum_charges(|charge| charge.is_in_log && times.contains(&charge.time))
    }

    pub fn list_receipts(&self) -> Vec<Millis> {
        let times = self.charges.iter().filter(|charge| charge.is_in_log).map(|charge| charge.time);
        times.filter(|&time| self.sum_log(time..=time) > 0).collect()
    }

    fn get_last_booking(&self, now: Millis) -> Millis {
        let future = self.charges.iter().map(|charge| charge.time).filter(|&time| time > now);
        future.filter(|&time| self.sum_log(time..=time) > 0).fold(now, Millis::max)
    }

    fn get_running_counter(&self, unit: CalendarUnit, now: Millis) -> Option<(usize, Millis)> {
        self.counters.get(&unit).copied().filter(|&(_, end)| end > now)
    }

    /// Returns the usage at `time` as it is known at `now`, counting bookings up to `last_slot`.
    fn get_usage_at(&self, kind: RuleKind, time: Millis, now: Millis, last_slot: Millis) -> u64 {
        match kind {
            RuleKind::Sliding(period) => self.sum_log(time - period.duration().0 + 1..=last_slot),
            RuleKind::Calendar(unit) => match self.get_running_counter(unit, now) {
                Some((serial, end)) if time < end => {
                    self.sum_charges(|charge| charge.counters.contains(&serial))
                }
                None if time < get_period_bounds(unit, now).end => {
                    self.sum_log(get_period_bounds(unit, now))
                }
                _ => 0,
            },
            RuleKind::Bucket(rate) => self
                .buckets
                .get(&rate.period)
                .map_or(0, |bucket| bucket.get_used_tokens(rate, now, time)),
            RuleKind::Concurrent => {
                self.calls.values().filter(|call| call.lease_end > time).count() as u64
            }
        }
    }

    pub fn get_usage(&self, kind: RuleKind, now: Millis) -> u64 {
        self.get_usage_at(kind, now, now, now)
    }

    /// Bisects for the first time from `earliest` at which each rule has its required units free.
    fn get_wait(
        &self,
        rules: &[Rule],
        get_required: impl Fn(&Rule) -> Option<u64>,
        earliest: Millis,
        now: Millis,
    ) -> Wait {
        let fits = |time| {
            rules.iter().all(|rule| {
                let usage = self.get_usage_at(rule.kind, time, now, Millis::MAX);
                get_required(rule).is_none_or(|required| usage + required <= rule.limit)
            })
        };
        let (mut low, mut high) = (earliest.max(now), now + 10 * DAY);
        if fits(low) {
            high = low;
        } else if !fits(high) {
            return Wait::Never;
        }
        while low < high {
            let middle = (low + high) / 2;
            (low, high) = if fits(middle) { (low, middle) } else { (middle + 1, high) };
        }
        Wait::For(DurationMillis(low - now))
    }

    /// Returns the time until which the lockout or the bookings deny `requirement`.
    pub fn get_blocked_until(&self, requirement: Requirement, now: Millis) -> Millis {
        let has_cost = matches!(requirement, Requirement::Units(1..));
        self.lockout_end.max(if has_cost { self.get_last_booking(now) } else { now })
    }

    pub fn get_status(
        &self,
        rules: &[Rule],
        unmet: Option<Requirement>,
        get_blocked_until: impl Fn(Requirement) -> Millis,
        now: Millis,
    ) -> RateLimitStatus {
        let get_remaining = |rule: &Rule| rule.limit.saturating_sub(self.get_usage(rule.kind, now));
        let blocked_until = get_blocked_until(Requirement::Units(1));
        let remaining =
            if blocked_until > now { 0 } else { rules.iter().map(get_remaining).min().unwrap() };
        let get_retry_wait = |unmet| {
            self.get_wait(
                rules,
                |rule| rule.get_required_units(unmet),
                get_blocked_until(unmet),
                now,
            )
        };
        RateLimitStatus {
            remaining,
            retry_after: unmet.map_or(Wait::NONE, get_retry_wait),
            refill_after: self
                .get_wait(rules, |_| Some(remaining + 1), blocked_until, now)
                .to_duration(),
        }
    }

    fn fits(&self, rules: &[Rule], requirement: Requirement, now: Millis) -> bool {
        let has_capacity = |rule: &Rule| {
            let required = rule.get_required_units(requirement);
            required.is_none_or(|required| self.get_usage(rule.kind, now) + required <= rule.limit)
        };
        self.get_blocked_until(requirement, now) <= now && rules.iter().all(has_capacity)
    }

    fn start_counters(&mut self, units: &[CalendarUnit], now: Millis) {
        for &unit in units {
            if self.get_running_counter(unit, now).is_none() {
                let bounds = get_period_bounds(unit, now);
                self.counter_count += 1;
                self.counters.insert(unit, (self.counter_count, bounds.end));
                let inherited = self
                    .charges
                    .iter_mut()
                    .filter(|charge| charge.is_in_log && bounds.contains(&charge.time));
                inherited.for_each(|charge| charge.counters.push(self.counter_count));
            }
        }
    }

    /// Applies the effects that even a denial has.
    fn apply_rules(&mut self, call: &TestCall, now: Millis) {
        for rate in call.rules.iter().filter_map(Rule::bucket_rate) {
            self.buckets
                .entry(rate.period)
                .or_insert_with(|| BucketModel::new(rate))
                .set_rate(rate, now);
        }
        let mut units = list_calendar_units(call);
        units.retain(|&unit| self.get_usage(RuleKind::Calendar(unit), now) > 0);
        self.start_counters(&units, now);
    }

    fn add_charge(&mut self, time: Millis, units: u64) {
        let running = self.counters.values().filter(|&&(_, end)| end > time);
        let counters = running.map(|&(serial, _)| serial).collect();
        self.charges.push(ModelCharge {
            time,
            units: units as i64,
            is_in_log: self.log_period > 0,
            counters,
        });
    }

    /// Returns `units` of the charge at `charge_index`, in every counter that includes it.
    fn reverse_charge(&mut self, charge_index: usize, units: u64) {
        let ModelCharge { time, is_in_log, ref counters, .. } = self.charges[charge_index];
        self.charges.push(ModelCharge {
            time,
            units: -(units as i64),
            is_in_log,
            counters: counters.clone(),
        });
    }

    /// Returns the refunded units that count as those of `call`.
    fn get_refunded_units(&self, call: &ModelCall) -> u64 {
        let receipt = self.charges[call.charge_index].time;
        let sum_refunds = |min_charge_count| {
            let refunds = self.refunds.iter().filter(|refund| refund.receipt == receipt);
            refunds
                .filter(|refund| refund.charge_count >= min_charge_count)
                .map(|refund| refund.units)
                .sum::<u64>()
        };
        let unattributed = sum_refunds(0) - self.attributed_refunds.get(&receipt).unwrap_or(&0);
        call.cost.min(unattributed).min(sum_refunds(call.charge_index + 1))
    }

    fn correct_cost(&mut self, call: &ModelCall, cost: u64, now: Millis) {
        for &(period, charge_index) in &call.bucket_charges {
            let bucket = self.buckets.get_mut(&period).unwrap();
            match cost.checked_sub(call.cost) {
                Some(excess @ 1..) => _ = bucket.charge(excess, now, now),
                _ => self.is_inexact |= !bucket.lower_cost(charge_index, call.cost - cost),
            }
        }
        let refunded = self.get_refunded_units(call);
        *self.attributed_refunds.entry(self.charges[call.charge_index].time).or_default() +=
            refunded;
        match cost.checked_sub(call.cost - refunded) {
            Some(excess @ 1..) => {
                self.start_counters(&call.calendar_units, now);
                self.add_charge(now, excess);
            }
            _ => self.reverse_charge(call.charge_index, call.cost - refunded - cost),
        }
    }

    fn find_call(&self, id: u64, now: Millis) -> Option<ModelCall> {
        self.calls.get(&id).filter(|call| call.lease_end + call.keep > now).cloned()
    }

    /// `id` is the number from which the call's fingerprint was made. Returns `None` for an error.
    pub fn call(&mut self, call: &TestCall, id: u64, now: Millis) -> Option<ExpectedResult> {
        self.has_warned = false;
        let earlier = call.options.id.and_then(|_| self.find_call(id, now));
        let Some(earlier) = earlier else { return Some(self.charge(call, id, None, now)) };
        match call.key_options.cost.filter(|_| !call.key_options.is_shadow) {
            Some(Cost::Exactly(cost)) if cost != earlier.cost => return None,
            Some(Cost::UpTo(max_cost)) if max_cost < earlier.cost => return None,
            _ => {}
        }
        let slot = self.charges[earlier.charge_index].time;
        if call.options.max_wait.is_some() && slot.max(now) < self.lockout_end {
            return Some(self.charge(call, id, Some(earlier), now));
        }
        let is_open = earlier.lease_end > now;
        let allowed =
            earlier.was_allowed && (is_open || self.fits(&call.rules, Requirement::SlotOnly, now));
        if !is_open && !allowed {
            self.deny(call, now);
            if !call.options.force {
                self.apply_rules(call, now);
            }
        }
        if is_open || allowed || call.options.force {
            self.store_id(call, id, earlier.clone());
            self.calls.get_mut(&id).unwrap().lease_end += (now - slot).max(0);
        }
        let wait = Wait::For(DurationMillis((slot - now).max(0)));
        Some((allowed, wait, (earlier.cost > 0).then_some(slot), allowed.then_some(earlier.cost)))
    }

    /// Stores `record` with the lease and the `KEEP` of `call`. The lease starts at the charge.
    fn store_id(&mut self, call: &TestCall, id: u64, mut record: ModelCall) {
        let Some(IdOptions { lease, keep, .. }) = call.options.id else { return };
        record.lease_end = self.charges[record.charge_index].time + lease.duration().0;
        record.keep = keep.map_or(record.keep, |keep| keep.0);
        record.extends_ttl |= call.key_options.cost.is_some() || keep.is_some();
        self.calls.insert(id, record);
    }

    fn deny(&mut self, call: &TestCall, now: Millis) {
        if let Some(penalty) = call.key_options.penalty.filter(|_| self.lockout_end <= now) {
            self.lockout_end = now + penalty.duration().0;
        }
    }

    /// Decides a new call, or books the `rebooked` one again.
    fn charge(
        &mut self,
        call: &TestCall,
        id: u64,
        rebooked: Option<ModelCall>,
        now: Millis,
    ) -> ExpectedResult {
        let fits = |cost| self.fits(&call.rules, Requirement::Units(cost), now);
        let cost = match (&rebooked, call.key_options.cost) {
            (Some(rebooked), _) => rebooked.cost,
            (None, Some(Cost::UpTo(max_cost))) => {
                (1..=max_cost).rfind(|&cost| fits(cost)).unwrap_or(1)
            }
            (None, _) => call.exact_cost(),
        };
        let (mut allowed, mut wait, mut slot) = (fits(cost), Wait::NONE, now);
        if let Some(max_wait) = call.options.max_wait {
            let (earliest, charge_count) =
                (self.get_blocked_until(Requirement::Units(1), now), self.charges.len());
            if let Some(rebooked) = &rebooked {
                self.reverse_charge(
                    rebooked.charge_index,
                    cost - self.get_refunded_units(rebooked),
                );
            }
            let buckets = self.buckets.clone();
            for &(period, index) in rebooked.iter().flat_map(|call| &call.bucket_charges) {
                self.is_inexact |= !self.buckets.get_mut(&period).unwrap().lower_cost(index, cost);
            }
            wait = self.get_wait(&call.rules, |_| Some(cost), earliest, now);
            self.charges.truncate(charge_count);
            self.buckets = buckets;
            allowed = wait <= Wait::For(max_wait)
                && rebooked.as_ref().is_none_or(|call| call.was_allowed);
            slot += wait.to_duration().filter(|_| allowed).map_or(0, |delay| delay.0);
        }
        let calendar_units = list_calendar_units(call);
        let is_charged = allowed || call.options.force && cost > 0;
        self.has_warned =
            call.key_options.warn_percent.filter(|_| is_charged).is_some_and(|percent| {
                call.rules.iter().any(|rule| {
                    let increase = if rule.kind == RuleKind::Concurrent {
                        call.options.id.is_some().into()
                    } else {
                        cost
                    };
                    let is_below = |usage: u64| 100 * usage < u64::from(percent) * rule.limit;
                    let usage = self.get_usage(rule.kind, now);
                    is_below(usage) && !is_below(usage + increase)
                })
            });
        self.apply_rules(call, now);
        if is_charged && (cost > 0 || call.options.id.is_some()) {
            self.start_counters(&calendar_units, now);
        }
        if !allowed {
            self.deny(call, now);
        }
        if is_charged {
            rebooked.iter().for_each(|rebooked| self.correct_cost(rebooked, 0, now));
            let (keep, extends_ttl) =
                rebooked.map_or((HOUR, false), |call| (call.keep, call.extends_ttl));
            let charge_index = self.charges.len();
            self.add_charge(slot, cost);
            let periods = call.rules.iter().filter_map(Rule::bucket_rate).map(|rate| rate.period);
            let bucket_charges = periods
                .map(|period| {
                    (period, self.buckets.get_mut(&period).unwrap().charge(cost, slot, now))
                })
                .collect();
            let record = ModelCall {
                charge_index,
                lease_end: 0,
                keep,
                extends_ttl,
                cost,
                was_allowed: allowed,
                calendar_units,
                bucket_charges,
            };
            self.store_id(call, id, record);
        }
        (allowed, wait, (is_charged && cost > 0).then_some(slot), allowed.then_some(cost))
    }

    pub fn settle(&mut self, id: u64, cost: Option<u64>, now: Millis) -> u64 {
        let Some(call) = self.find_call(id, now) else { return 0 };
        self.calls.remove(&id);
        cost.into_iter().for_each(|cost| self.correct_cost(&call, cost, now));
        u64::from(cost.is_some() || call.lease_end > now)
    }

    pub fn refund(&mut self, receipt: Millis, max_units: u64, now: Millis) -> u64 {
        let is_retained = now - receipt < self.log_period;
        let units = if is_retained { self.sum_log(receipt..=receipt).min(max_units) } else { 0 };
        if units > 0 {
            self.refunds.push(ModelRefund { charge_count: self.charges.len(), receipt, units });
            let charge_index =
                self.charges.iter().rposition(|charge| charge.time == receipt && charge.is_in_log);
            self.reverse_charge(charge_index.unwrap(), units);
        }
        units
    }

    /// Drops what has ended at a write, since a later rewind does not restore it.
    pub fn record_write(&mut self, now: Millis) {
        self.clock = now;
        self.counters.retain(|_, &mut (_, end)| end > now);
        self.calls.retain(|_, call| call.lease_end + call.keep > now);
        self.charges
            .iter_mut()
            .for_each(|charge| charge.is_in_log &= now - charge.time < self.log_period);
    }

    pub fn rewind(&mut self, now: Millis) {
        self.buckets
            .values_mut()
            .for_each(|bucket| bucket.discard_events_after(self.clock.max(now)));
        let skew = self.clock - now;
        if skew > 0 {
            self.charges.iter_mut().for_each(|charge| charge.time -= skew);
            self.buckets.values_mut().for_each(|bucket| bucket.rewind(skew));
            self.refunds.iter_mut().for_each(|refund| refund.receipt -= skew);
            self.calls.values_mut().for_each(|call| call.lease_end -= skew);
            self.attributed_refunds = self
                .attributed_refunds
                .iter()
                .map(|(receipt, &units)| (receipt - skew, units))
                .collect();
            for (unit, (serial, end)) in &mut self.counters {
                *end = (*end).min(now + unit.max_duration().0);
                for booking in self.charges.iter_mut().filter(|charge| charge.time > now) {
                    booking.counters.retain(|other| other != serial);
                    booking.counters.extend((booking.time < *end).then_some(*serial));
                }
            }
            (self.lockout_end, self.clock) = (self.lockout_end - skew, now);
        }
    }

    /// `period` is not modelled, since a key may retain more than is required.
    pub fn get_info(&self, period: DurationMillis, now: Millis) -> LimiterInfo {
        let running = self.counters.iter().filter(|&(_, &(_, end))| end > now);
        let get_counter = |(&unit, &(_, end)): (&CalendarUnit, &(usize, Millis))| {
            (unit, self.get_usage(RuleKind::Calendar(unit), now), DurationMillis(end - now))
        };
        LimiterInfo {
            period,
            used: self.sum_log(now - self.log_period + 1..=now.max(now - self.log_period + 1)),
            lockout: DurationMillis((self.lockout_end - now).max(0)),
            open_calls: self.get_usage(RuleKind::Concurrent, now),
            booking_delay: DurationMillis(self.get_last_booking(now) - now),
            calendar: running.map(get_counter).collect(),
            buckets: self.buckets.values().filter_map(|bucket| bucket.get_info(now)).collect(),
        }
    }

    /// Returns the time until which the key must exist.
    pub fn get_min_expiry(&self) -> Millis {
        let entry_ends = self.list_receipts().into_iter().map(|time| time + self.log_period);
        let id_ends = self
            .calls
            .values()
            .map(|call| call.lease_end + call.keep * Millis::from(call.extends_ttl));
        let counter_ends = self.counters.values().map(|&(_, end)| end);
        let bucket_ends = self
            .buckets
            .values()
            .filter_map(|bucket| bucket.get_info(self.clock))
            .map(|(_, _, time_to_full)| self.clock + time_to_full.0);
        entry_ends
            .chain(bucket_ends)
            .chain(id_ends)
            .chain(counter_ends)
            .fold(self.lockout_end, Millis::max)
    }
}
