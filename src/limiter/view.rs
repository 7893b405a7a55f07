//! Reads a key at one time: the usage under each rule, and how long a call would have to wait.

use super::bucket::{Bucket, RefillRate, Ticks};
use super::calendar::{Calendar, CalendarUnit};
use super::counter::Counter;
use super::history::History;
use super::ids::{CallRecord, IdTable};
use super::log::{Log, LogEntry, SegmentedLog};
use super::rule::{Requirement, Rule, RuleKind};
use super::state::Limiter;
use crate::base::time::{DurationMillis, Now, Period, UnixMillis};

/// The time until a call fits. `Never` compares greater than any duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    For(DurationMillis),
    Never,
}

impl Wait {
    pub const NONE: Wait = Wait::For(DurationMillis::ZERO);

    pub fn to_duration(self) -> Option<DurationMillis> {
        if let Wait::For(duration) = self { Some(duration) } else { None }
    }
}

/// The status of a key under one rule, or under all rules of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimitStatus {
    pub remaining: u64,
    pub retry_after: Wait,
    /// The time until `remaining` next increases, if it will.
    pub refill_after: Option<DurationMillis>,
}

/// The status under one rule, which ignores the other rules, the lockout and the booking queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleStatus {
    pub used: u64,
    pub status: RateLimitStatus,
}

/// The fields of `RL.INFO`.
#[derive(Debug, PartialEq, Eq)]
pub struct LimiterInfo {
    /// The retention period of the log.
    pub period: DurationMillis,
    /// The units in `period`.
    pub used: u64,
    pub lockout: DurationMillis,
    pub open_calls: u64,
    pub booking_delay: DurationMillis,
    /// The unit, the usage and the time until the reset of each running counter.
    pub calendar: Vec<(CalendarUnit, u64, DurationMillis)>,
    /// The period in milliseconds, the used tokens and the time until it is full, of each bucket in use.
    pub buckets: Vec<(u64, u64, DurationMillis)>,
}

pub struct LimiterView<'a> {
    /// `None` for a missing key.
    pub(super) limiter: Option<&'a Limiter>,
    pub(super) history: History<'a>,
    /// Defines the periods of the calendar units that have no running counter.
    pub(super) calendar: &'a Calendar,
    now: Now,
    /// The current time on the key's clock. It differs from `now` if that clock is in the future.
    pub(super) time: UnixMillis,
    /// The remaining time of the lockout.
    pub(super) lockout: DurationMillis,
    /// The time until the last booking, or zero if none is in the future.
    pub(super) booking_delay: DurationMillis,
}

impl<'a> LimiterView<'a> {
    #[inline(always)]
    pub fn new(limiter: Option<&'a Limiter>, calendar: &'a Calendar, now: Now) -> Self {
        let time = limiter.map_or(now.time, |limiter| now.to_key_time(limiter.clock()));
        let bookings = limiter.and_then(|limiter| limiter.encoding.bookings());
        let log = limiter.map_or_else(|| Log::EMPTY.view(time), Limiter::log);
        LimiterView {
            limiter,
            history: History { log, bookings },
            calendar,
            now,
            time,
            lockout: limiter.map_or(DurationMillis::ZERO, |limiter| limiter.get_lockout(time)),
            booking_delay: bookings
                .and_then(SegmentedLog::last)
                .map_or(DurationMillis::ZERO, |last| (last - time).max(DurationMillis::ZERO)),
        }
    }

    #[inline]
    pub(super) fn ids(&self) -> Option<&'a IdTable> {
        self.limiter?.ids()
    }

    /// Returns the counter of `unit` if its period has not ended.
    #[inline(always)]
    pub(super) fn get_running_counter(&self, unit: CalendarUnit) -> Option<Counter> {
        let limiter = self.limiter?;
        let counter = limiter.encoding.counters().find(|counter| counter.unit == unit)?;
        let counter = self
            .now
            .get_rewind_time(limiter.clock())
            .map_or(*counter, |new_clock| limiter.get_rewound_counter(counter, new_clock));
        (counter.end() > self.now.time).then_some(counter)
    }

    /// Returns the usage of the current period of `unit`, and the time until that period ends.
    /// Without a running counter, the usage is that of the history. `None` stands for no usage.
    #[inline(always)]
    pub(super) fn get_calendar_usage(&self, unit: CalendarUnit) -> Option<(u64, DurationMillis)> {
        match self.get_running_counter(unit) {
            Some(counter) => Some((counter.used(), counter.end() - self.now.time)),
            None if self.history.total_units() == 0 => None,
            None => Some(self.get_inherited_usage(unit)),
        }
    }

    #[cold]
    fn get_inherited_usage(&self, unit: CalendarUnit) -> (u64, DurationMillis) {
        let period = self.calendar.get_period(unit, self.now.time);
        (self.history.create_counter(unit, period, self.time).used(), period.remaining)
    }

    /// Returns the current level of the bucket that has the period of `rate`.
    #[inline]
    pub(super) fn get_bucket_level(&self, rate: RefillRate) -> Ticks {
        let get_level = |limiter: &Limiter| {
            Some(
                limiter
                    .encoding
                    .get_bucket(rate.period)?
                    .get_level_after(self.time - limiter.clock()),
            )
        };
        self.limiter.and_then(get_level).unwrap_or(0).min(rate.get_max_level())
    }

    /// A booking counts under a sliding rule from its slot on.
    #[inline]
    pub(super) fn get_usage(&self, kind: RuleKind) -> u64 {
        match kind {
            RuleKind::Sliding(period) => {
                self.history.sum_between(self.time - period.duration(), self.time)
            }
            RuleKind::Calendar(unit) => self.get_calendar_usage(unit).map_or(0, |(used, _)| used),
            RuleKind::Concurrent => self.ids().map_or(0, |ids| ids.count_open(self.time) as u64),
            RuleKind::Bucket(rate) => rate.count_used_tokens(self.get_bucket_level(rate)),
        }
    }

    #[inline]
    pub(super) fn get_remaining(&self, rule: &Rule) -> u64 {
        rule.limit.saturating_sub(self.get_usage(rule.kind))
    }

    /// Whether a call with `requirement` can be admitted now.
    #[inline(always)]
    pub(super) fn can_admit(&self, rules: &[Rule], requirement: Requirement) -> bool {
        for rule in rules {
            let Some(required_units) = rule.get_required_units(requirement) else { continue };
            let Some(max_usage) = rule.limit.checked_sub(required_units) else { return false };
            let fits = match rule.kind {
                // These two cases avoid a search and a division.
                RuleKind::Sliding(_) if self.history.total_units() <= max_usage.into() => true,
                RuleKind::Bucket(rate) => self.get_bucket_level(rate) <= rate.to_ticks(max_usage),
                kind => self.get_usage(kind) <= max_usage,
            };
            if !fits {
                return false;
            }
        }
        self.get_blocked_time(requirement) == DurationMillis::ZERO
    }

    /// Returns for how long the lockout or the booking queue denies `requirement` under any rules.
    #[inline(always)]
    fn get_blocked_time(&self, requirement: Requirement) -> DurationMillis {
        match requirement {
            Requirement::Units(1..) => self.lockout.max(self.booking_delay),
            Requirement::Units(0) | Requirement::SlotOnly => self.lockout,
        }
    }

    /// Returns the time until `required_units` are free under `rule`, without the charge of `excluded`.
    #[inline]
    fn get_rule_wait(
        &self,
        rule: &Rule,
        required_units: u64,
        excluded: Option<&CallRecord>,
    ) -> Wait {
        let Some(max_usage) = rule.limit.checked_sub(required_units) else { return Wait::Never };
        let wait = match rule.kind {
            RuleKind::Sliding(period) => excluded
                .map_or_else(
                    || self.history.find_limiting_time(max_usage),
                    |excluded| {
                        self.history.find_limiting_time_excluding(
                            max_usage,
                            self.get_logged_charge(excluded),
                        )
                    },
                )
                .map(|time| time + period.duration() - self.time),
            RuleKind::Calendar(unit) => self
                .get_calendar_usage(unit)
                .and_then(|(used, reset_after)| (used > max_usage).then_some(reset_after)),
            RuleKind::Concurrent => self
                .ids()
                .and_then(|ids| ids.get_release_time(max_usage))
                .map(|time| time - self.time),
            RuleKind::Bucket(rate) => {
                let refund = excluded.zip(self.ids());
                let refund = refund
                    .map_or(0, |(record, ids)| ids.get_refundable_ticks(record, rate, record.cost));
                let excess =
                    self.get_bucket_level(rate).saturating_sub(refund + rate.to_ticks(max_usage));
                Some(DurationMillis(rate.get_refill_time(excess) as i64))
            }
        };
        Wait::For(wait.map_or(DurationMillis::ZERO, |wait| wait.max(DurationMillis::ZERO)))
    }

    /// Returns the units of `record` that the history still has.
    fn get_logged_charge(&self, record: &CallRecord) -> LogEntry {
        let (time, net_cost) =
            (record.charge_time, self.ids().map_or(0, |ids| ids.get_net_cost(record)));
        LogEntry { time, units: net_cost.min(self.history.get_units_at(time)) }
    }

    fn get_rule_retry_wait(&self, rule: &Rule, requirement: Requirement) -> Wait {
        let required_units = rule.get_required_units(requirement);
        required_units.map_or(Wait::NONE, |units| self.get_rule_wait(rule, units, None))
    }

    /// Returns the time until a call with `requirement` is admitted, if the key does not change.
    pub fn get_wait(&self, rules: &[Rule], requirement: Requirement) -> Wait {
        let waits = rules.iter().map(|rule| self.get_rule_retry_wait(rule, requirement));
        waits.fold(Wait::For(self.get_blocked_time(requirement)), Wait::max)
    }

    /// Returns the time until the slot of a booking of `cost` that replaces the `replaced` charge.
    pub(super) fn get_booking_wait(
        &self,
        rules: &[Rule],
        cost: u64,
        replaced: Option<&CallRecord>,
    ) -> Wait {
        let waits = rules.iter().map(|rule| self.get_rule_wait(rule, cost, replaced));
        waits.fold(Wait::For(self.lockout.max(self.booking_delay)), Wait::max)
    }

    /// `unmet` is the requirement of the call if it was denied.
    #[inline]
    pub fn get_status(&self, rules: &[Rule], unmet: Option<Requirement>) -> RateLimitStatus {
        let blocked_time = self.get_blocked_time(Requirement::Units(1));
        let get_min_remaining = || rules.iter().map(|rule| self.get_remaining(rule)).min();
        let remaining =
            if blocked_time.is_positive() { 0 } else { get_min_remaining().unwrap_or(0) };
        let refill_waits = rules.iter().map(|rule| self.get_rule_wait(rule, remaining + 1, None));
        RateLimitStatus {
            remaining,
            retry_after: unmet.map_or(Wait::NONE, |requirement| self.get_wait(rules, requirement)),
            refill_after: refill_waits.fold(Wait::For(blocked_time), Wait::max).to_duration(),
        }
    }

    /// `unmet` is the requirement of the call if it was denied.
    pub fn get_rule_status(&self, rule: &Rule, unmet: Option<Requirement>) -> RuleStatus {
        let used = self.get_usage(rule.kind);
        let remaining = rule.limit.saturating_sub(used);
        let status = RateLimitStatus {
            remaining,
            retry_after: unmet.map_or(Wait::NONE, |unmet| self.get_rule_retry_wait(rule, unmet)),
            refill_after: self.get_rule_wait(rule, remaining + 1, None).to_duration(),
        };
        RuleStatus { used, status }
    }

    /// Returns `None` for a missing key.
    pub fn get_info(&self) -> Option<LimiterInfo> {
        let period = self.limiter?.get_retention(self.time).period;
        let counters =
            CalendarUnit::ALL.into_iter().filter_map(|unit| self.get_running_counter(unit));
        let refill =
            |bucket: Bucket| Bucket { level: self.get_bucket_level(bucket.rate), ..bucket };
        let buckets = self.limiter?.encoding.buckets().map(refill);
        Some(LimiterInfo {
            period,
            used: Period::new(period).map_or(0, |period| self.get_usage(RuleKind::Sliding(period))),
            lockout: self.lockout,
            open_calls: self.get_usage(RuleKind::Concurrent),
            booking_delay: self.booking_delay,
            calendar: counters
                .map(|counter| (counter.unit, counter.used(), counter.end() - self.now.time))
                .collect(),
            buckets: buckets
                .filter(|bucket| bucket.level > 0)
                .map(|bucket @ Bucket { rate, level }| {
                    (rate.period, rate.count_used_tokens(level), bucket.get_time_to_full())
                })
                .collect(),
        })
    }
}
