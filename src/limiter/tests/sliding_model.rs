//! Random schedules against a naive list of timestamps.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::limiter::log::LogView;

#[derive(Clone, Copy, Debug)]
struct ModelEntry {
    time: Millis,
    units: u64,
}

fn get_period(rule: &Rule) -> Period {
    let RuleKind::Sliding(period) = rule.kind else { panic!("not a sliding rule") };
    period
}

/// A model of sliding rules on a list of timestamps.
#[derive(Default)]
struct SlidingModel {
    calls: Vec<ModelEntry>,
    /// The time of the last write.
    clock: Millis,
    lockout_end: Millis,
    last_use: BTreeMap<Period, Millis>,
}

impl SlidingModel {
    fn get_free_units(&self, rules: &[Rule], time: Millis) -> i128 {
        let get_free_units = |rule: &Rule| {
            let counts = |call: &&ModelEntry| time - call.time < get_period(rule).duration().0;
            let used = self.calls.iter().filter(counts).map(|call| i128::from(call.units));
            i128::from(rule.limit) - used.sum::<i128>()
        };
        if time < self.lockout_end { -1 } else { rules.iter().map(get_free_units).min().unwrap() }
    }

    /// Bisects, since without calls the free units only increase.
    fn get_wait(&self, rules: &[Rule], cost: u64, now: Millis) -> Option<Millis> {
        let fits = |wait| self.get_free_units(rules, self.clock.max(now + wait)) >= cost.into();
        let (mut low, mut high) = (0, 2 * Period::MAX.duration().0);
        if !fits(high) {
            return None;
        }
        while low < high {
            let middle = (low + high) / 2;
            (low, high) = if fits(middle) { (low, middle) } else { (middle + 1, high) };
        }
        Some(low)
    }

    fn build_reply(&self, call: &TestCall, allowed: bool, now: Millis) -> InfoReply {
        let remaining = self.get_free_units(&call.rules, self.clock.max(now)).max(0) as u64;
        let retry_after =
            if allowed { Some(0) } else { self.get_wait(&call.rules, call.exact_cost(), now) };
        InfoReply {
            allowed,
            remaining,
            retry_after: retry_after.map(DurationMillis).map_or(Wait::Never, Wait::For),
            refill_after: self.get_wait(&call.rules, remaining + 1, now).map(DurationMillis),
            receipt: None,
        }
    }

    fn fits(&self, call: &TestCall, now: Millis) -> bool {
        self.get_free_units(&call.rules, self.clock.max(now)) >= call.exact_cost().into()
    }

    fn call(&mut self, call: &TestCall, now: Millis) -> InfoReply {
        let (time, allowed) = (self.clock.max(now), self.fits(call, now));
        let receipt = ((allowed || call.options.force) && call.exact_cost() > 0).then_some(time);
        self.calls.extend(receipt.map(|time| ModelEntry { time, units: call.exact_cost() }));
        if let Some(penalty) =
            call.key_options.penalty.filter(|_| !allowed && time >= self.lockout_end)
        {
            self.lockout_end = time + penalty.duration().0;
        }
        InfoReply { receipt: receipt.map(UnixMillis), ..self.build_reply(call, allowed, now) }
    }

    fn rewind(&mut self, now: Millis) {
        let skew = self.clock - now;
        if skew > 0 {
            let times = self.calls.iter_mut().map(|call| &mut call.time);
            let others = [&mut self.clock, &mut self.lockout_end];
            times.chain(self.last_use.values_mut()).chain(others).for_each(|time| *time -= skew);
            // Denials that wrote nothing may have come later than the key's clock.
            self.last_use.values_mut().for_each(|time| *time = now.min(*time));
        }
    }

    fn refund(&mut self, receipt: Millis, max_units: u64) -> u64 {
        let mut remaining = max_units;
        for call in self.calls.iter_mut().filter(|call| call.time == receipt) {
            let refunded = call.units.min(remaining);
            (call.units, remaining) = (call.units - refunded, remaining - refunded);
        }
        self.calls.retain(|call| call.units > 0);
        max_units - remaining
    }

    /// Returns until when some period requires the entry at `time`.
    fn get_required_until(&self, time: Millis) -> Millis {
        let until = |(period, &used): (&Period, &Millis)| time.min(used) + period.duration().0;
        self.last_use.iter().map(until).max().unwrap_or(0)
    }

    /// A key may retain more than is required. Drops what `key` dropped, and checks that it was allowed to.
    fn sync_with_key(&mut self, key: &TestKey, now: Millis) {
        self.clock = self.clock.max(now);
        // A denial that wrote nothing and is now in the future requires no retention.
        self.last_use.retain(|_, time| *time <= now);
        let oldest = key.collect_entries().first().map_or(Millis::MAX, |entry| entry.time.0);
        for call in self.calls.iter().filter(|call| call.time < oldest) {
            assert!(self.get_required_until(call.time) <= self.clock, "{call:?} was dropped early");
        }
        self.calls.retain(|call| call.time >= oldest);
    }

    fn check_expiry(&self, key: &TestKey) {
        let required = self.calls.last().map_or(0, |call| self.get_required_until(call.time));
        let min_expiry = required.max(self.lockout_end);
        assert!(
            min_expiry <= self.clock || key.expiry >= Some(min_expiry),
            "the key expires early"
        );
    }
}

/// The traffic parameters of a schedule. Some logs stay inline and others fill many segments.
struct TrafficGenerator {
    rng: Rng,
    tick: Millis,
    periods: [Millis; 3],
    max_cost: u64,
    calls_in_limit: u64,
    /// On average, one step in this many is a clock jump.
    jump_interval: u32,
}

impl TrafficGenerator {
    fn new(seed: u64) -> TrafficGenerator {
        let mut rng = Rng::with_seed(seed);
        let tick = rng.choice([1, 3, 200, 50_000, DAY]).unwrap();
        let ticks = rng.choice([4, 20, 150, 1500]).unwrap();
        TrafficGenerator {
            tick,
            periods: [(); 3].map(|()| rng.i64(1..=tick * ticks)),
            max_cost: rng.choice([1, 1, 5, 1000, MAX_UNITS]).unwrap(),
            calls_in_limit: rng.choice([3, ticks as u64 / 2, ticks as u64 * 2]).unwrap(),
            jump_interval: rng.choice([20, 1000]).unwrap(),
            rng,
        }
    }

    fn is_one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    fn generate_time_step(&mut self) -> Millis {
        if !self.is_one_in(self.jump_interval) {
            return self.rng.i64(0..=self.tick);
        }
        let max_jump = self.rng.choice([self.tick * 5, self.periods[0], 3 * HOUR]).unwrap();
        self.rng.i64(-max_jump.min(DAY)..=max_jump)
    }

    fn generate_call(&mut self) -> TestCall {
        let max_limit = self.calls_in_limit.saturating_mul(self.max_cost).min(MAX_UNITS);
        let rules = (0..self.rng.usize(1..=3)).map(|_| Rule {
            kind: RuleKind::Sliding(to_period(self.rng.choice(self.periods).unwrap())),
            limit: self.rng.u64(..=max_limit),
        });
        TestCall {
            rules: rules.collect(),
            key_options: KeyOptions {
                cost: Some(Cost::Exactly(if self.is_one_in(20) {
                    0
                } else {
                    self.rng.u64(1..=self.max_cost)
                })),
                penalty: self.is_one_in(30).then(|| to_period(self.rng.i64(1..=self.tick * 10))),
                ..KeyOptions::default()
            },
            options: RequestOptions { force: self.is_one_in(4), ..RequestOptions::default() },
        }
    }
}

fn check_retry_time(key: &TestKey, call: &TestCall, info: InfoReply, now: Millis) {
    if let (false, Wait::For(DurationMillis(wait))) = (info.allowed, info.retry_after) {
        assert!(key.peek(call, now + wait).allowed, "denied at the retry time");
        assert!(!key.peek(call, now + wait - 1).allowed, "allowed before the retry time");
    }
}

/// Returns whether the log ever had several segments.
fn run_schedule(seed: u64) -> bool {
    let mut traffic = TrafficGenerator::new(seed);
    let (mut key, mut model) = (TestKey::with_replica(), SlidingModel::default());
    let (mut now, mut was_segmented) = (START, false);
    for step in 0..1000 {
        now += traffic.generate_time_step();
        model.rewind(now);
        key.rewind(now);
        let write_count = key.write_count;
        if traffic.is_one_in(8) && !model.calls.is_empty() {
            let receipt = model.calls[traffic.rng.usize(..model.calls.len())].time;
            let receipt = receipt + Millis::from(traffic.is_one_in(10));
            let max_units = traffic.rng.u64(..=traffic.max_cost);
            let refunded = key.refund(receipt, max_units, now);
            if refunded > 0 || model.get_required_until(receipt) > model.clock.max(now) {
                assert_eq!(refunded, model.refund(receipt, max_units), "seed {seed}, step {step}");
            }
        } else {
            let call = traffic.generate_call();
            let expected = model.build_reply(&call, model.fits(&call, now), now);
            assert_eq!(key.peek(&call, now), expected, "seed {seed}, step {step}");
            let info = key.call(&call, now);
            assert_eq!(info, model.call(&call, now), "seed {seed}, step {step}");
            check_retry_time(&key, &call, info, now);
            for rule in call.rules.iter().filter(|_| key.limiter.is_some()) {
                model.last_use.insert(get_period(rule), model.clock.max(now));
            }
        }
        if key.write_count > write_count {
            model.sync_with_key(&key, now);
            model.check_expiry(&key);
            was_segmented |= matches!(key.limiter().log(), LogView::Segmented(_));
        }
    }
    was_segmented
}

#[test]
fn random_schedules_match_a_list_of_timestamps_in_every_field() {
    let segmented_count = (0..300).filter(|&seed| run_schedule(seed)).count();
    assert!(segmented_count >= 20, "only {segmented_count} schedules reached a long log");
}
