//! Random schedules of calls, bookings, refunds, settlements, lockouts and clock jumps, compared
//! with the model in `policy_model.rs` in every field.

use fastrand::Rng;

use super::policy_model::PolicyModel;
use super::*;

const ID_COUNT: u64 = 12;

/// How often a schedule reached the states that are easy to miss.
#[derive(Debug, Default)]
struct Coverage {
    booking_queues: usize,
    cost_mismatches: usize,
    rebookings: usize,
    denied_reopenings: usize,
    settlements_with_new_counters: usize,
    tracked_refunds: usize,
    warnings: usize,
    steps_with_buckets: usize,
}

struct Schedule<'a> {
    rng: Rng,
    /// The scale of all durations.
    tick: Millis,
    has_buckets: bool,
    key: TestKey,
    model: PolicyModel,
    now: Millis,
    coverage: &'a mut Coverage,
}

impl Schedule<'_> {
    fn generate_duration(&mut self, max_ticks: Millis) -> Millis {
        self.rng.i64(1..=self.tick * max_ticks)
    }

    fn generate_rules(&mut self, is_booking: bool) -> Vec<Rule> {
        let [longest, shorter] = [1, 3].map(|divisor| {
            Period::new(DurationMillis(self.model.log_period / divisor)).map(RuleKind::Sliding)
        });
        let calendar_kinds =
            [CalendarUnit::Minute, CalendarUnit::Hour, CalendarUnit::Day].map(RuleKind::Calendar);
        let other_kinds =
            calendar_kinds.into_iter().chain([RuleKind::Concurrent]).filter(|_| !is_booking);
        let mut kinds: Vec<_> =
            shorter.into_iter().chain(other_kinds).filter(|_| self.rng.u8(..3) == 0).collect();
        for period in [self.tick, 7 * self.tick].into_iter().filter(|_| self.has_buckets) {
            // Changes of the count are rare, as they are in practice.
            let count = if self.rng.u8(..20) == 0 { 3 } else { 1 };
            let kind = RuleKind::Bucket(RefillRate::from_millis(
                count.try_into().unwrap(),
                to_period(period),
            ));
            kinds.extend(self.rng.bool().then_some(kind));
        }
        kinds.push(longest.unwrap_or(calendar_kinds[0]));
        let to_rule = |kind| Rule {
            kind,
            limit: self.rng.u64(..if kind == RuleKind::Concurrent { 8 } else { 120 }),
        };
        kinds.into_iter().map(to_rule).collect()
    }

    fn generate_call(&mut self, id: u64, is_booking: bool) -> TestCall {
        let mut call = TestCall { rules: self.generate_rules(is_booking), ..TestCall::default() };
        call.key_options.cost = match self.rng.u8(..10) {
            0..2 if !is_booking => Some(Cost::UpTo(self.rng.u64(1..9))),
            0..5 => Some(Cost::Exactly(id % 9)),
            5 => Some(Cost::Exactly(self.rng.u64(..9))),
            _ => None,
        };
        if self.rng.u8(..3) > 0 {
            let keep = [None, Some(0), Some(self.generate_duration(60))][self.rng.usize(..3)];
            call = call.with_id(id, self.generate_duration(20), keep);
        }
        call.key_options.is_shadow = self.rng.u8(..10) == 0;
        if is_booking {
            call.options.max_wait = Some(DurationMillis(self.generate_duration(60)));
        } else {
            call.key_options.warn_percent = self.rng.bool().then(|| self.rng.u8(1..=100));
            call.options.force =
                !matches!(call.key_options.cost, Some(Cost::UpTo(_))) && self.rng.u8(..8) == 0;
            call.key_options.penalty =
                (self.rng.u8(..30) == 0).then(|| to_period(self.generate_duration(5)));
        }
        call
    }

    fn check_call(&mut self, is_booking: bool) {
        let (id, now) = (self.rng.u64(..ID_COUNT), self.now);
        let call = self.generate_call(id, is_booking);
        let (decision, expected) = (self.key.evaluate(&call, now), self.model.call(&call, id, now));
        let Ok(Decision { result, change, .. }) = decision else {
            self.coverage.cost_mismatches += 1;
            return assert_eq!(expected, None);
        };
        if self.model.is_inexact {
            return;
        }
        assert_eq!(result.triggers_warning, self.model.has_warned, "{call:?}");
        self.coverage.warnings += usize::from(result.triggers_warning);
        // Shadow mode changes only the reply.
        let expected = expected.map(|(allowed, wait, receipt, cost)| {
            assert_eq!(result.is_shadow_denied, call.key_options.is_shadow && !allowed);
            match (call.key_options.is_shadow, call.key_options.cost) {
                (false, _) => (allowed, wait, receipt, cost),
                (true, Some(Cost::UpTo(max_cost))) => (true, Wait::NONE, receipt, Some(max_cost)),
                (true, _) => (true, Wait::NONE, receipt, cost.or(Some(result.cost))),
            }
        });
        let (receipt, cost) =
            (result.receipt.map(|time| time.0), result.allowed.then_some(result.cost));
        assert_eq!(
            Some((result.allowed, result.booking_wait, receipt, cost)),
            expected,
            "{call:?}"
        );
        self.key.commit(change);
        self.record_write(change.is_some());
        self.coverage.denied_reopenings +=
            usize::from(!result.allowed && result.requirement == Requirement::SlotOnly);

        let (calendar, model) = (Calendar::default(), &self.model);
        let (view, unmet) =
            (self.key.view(&calendar, now), (!result.allowed).then_some(result.requirement));
        let expected =
            model.get_status(&call.rules, unmet, |unmet| model.get_blocked_until(unmet, now), now);
        assert_eq!(view.get_status(&call.rules, unmet), expected, "{call:?}");
        for rule in &call.rules {
            let status = model.get_status(&[*rule], unmet, |_| now, now);
            let expected = RuleStatus { used: model.get_usage(rule.kind, now), status };
            assert_eq!(view.get_rule_status(rule, unmet), expected, "{rule:?}");
        }
    }

    fn record_write(&mut self, has_written: bool) {
        if !has_written || self.model.is_inexact {
            return;
        }
        self.model.record_write(self.now);
        assert!(self.key.expiry >= Some(self.model.get_min_expiry()), "the key expires early");
        let Ok(Record::Change(change, _)) = Record::decode(&self.key.last_record) else {
            unreachable!()
        };
        match change.action {
            Action::Charge(charge)
                if charge.new_lease.is_some_and(|lease| lease.replaces_charge) =>
            {
                self.coverage.rebookings += 1
            }
            Action::Settle { new_counters, .. } if new_counters.units().0 != 0 => {
                self.coverage.settlements_with_new_counters += 1
            }
            Action::Refund { tracking_period: Some(_), .. } => self.coverage.tracked_refunds += 1,
            _ => {}
        }
    }

    fn check_adjustment(&mut self) {
        let (now, write_count) = (self.now, self.key.write_count);
        let (key, model) = (&mut self.key, &mut self.model);
        match self.rng.u8(..15) {
            0..8 => {
                let (id, cost) =
                    (self.rng.u64(..ID_COUNT), (self.rng.u8(..4) > 0).then(|| self.rng.u64(..12)));
                assert_eq!(key.settle(id, cost, now), model.settle(id, cost, now));
            }
            8..12 => {
                let (receipt, units) =
                    (self.rng.choice(model.list_receipts()).unwrap_or(now), self.rng.u64(..9));
                assert_eq!(key.refund(receipt, units, now), model.refund(receipt, units, now));
            }
            12 => {
                let duration = self.rng.i64(1..=self.tick * 10);
                model.lockout_end = model.lockout_end.max(now + duration);
                let remaining =
                    key.adjust(now, |limiter, now| limiter.plan_block(to_period(duration), now));
                assert_eq!(remaining as Millis, model.lockout_end - now);
            }
            13 => {
                assert_eq!(
                    key.adjust(now, Limiter::plan_unblock),
                    u64::from(model.lockout_end > now)
                );
                model.lockout_end = if model.lockout_end > now { now } else { model.lockout_end };
            }
            _ => key.commit(
                key.limiter.as_ref().and_then(|limiter| limiter.plan_prune(UnixMillis(now))),
            ),
        }
        self.record_write(self.key.write_count > write_count);
    }

    fn run_step(&mut self) {
        self.now += match self.rng.u8(..60) {
            0 => self.rng.i64(-30 * self.tick..100 * self.tick),
            _ => self.rng.i64(0..=self.tick) * self.rng.i64(0..2),
        };
        let write_count = self.key.write_count;
        self.model.rewind(self.now);
        self.key.rewind(self.now);
        self.record_write(self.key.write_count > write_count);
        match self.rng.u8(..40) {
            0..15 => self.check_adjustment(),
            choice => self.check_call(choice < 21 && self.model.log_period > 0),
        }
        if let Some(info) = self
            .key
            .view(&Calendar::default(), self.now)
            .get_info()
            .filter(|_| !self.model.is_inexact)
        {
            self.coverage.steps_with_buckets += usize::from(!info.buckets.is_empty());
            self.coverage.booking_queues += usize::from(info.booking_delay.is_positive());
            assert_eq!(info, self.model.get_info(info.period, self.now));
        }
    }
}

#[test]
fn random_schedules_match_the_model_in_every_field() {
    let mut coverage = Coverage::default();
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let tick = rng.choice([2, 700, 20_000, 500_000]).unwrap();
        let mut model = PolicyModel::default();
        model.log_period = tick * rng.choice([0, 3, 30, 90]).unwrap();
        let (key, coverage) = (TestKey::with_replica(), &mut coverage);
        let mut schedule =
            Schedule { rng, tick, has_buckets: seed % 2 == 0, key, model, now: START, coverage };
        println!("seed {seed}");
        for _ in 0..300 {
            if !schedule.model.is_inexact {
                schedule.run_step();
            }
        }
    }
    let counts = [
        coverage.booking_queues,
        coverage.cost_mismatches,
        coverage.rebookings,
        coverage.denied_reopenings,
        coverage.settlements_with_new_counters,
        coverage.tracked_refunds,
        coverage.warnings,
        coverage.steps_with_buckets / 100,
    ];
    assert!(counts.iter().all(|&count| count >= 50), "{coverage:?}");
}
