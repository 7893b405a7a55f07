//! The second half of [`evaluate`](super::evaluate): the change that follows from a verdict.

use super::bucket::CallBuckets;
use super::calendar::{Calendar, CalendarRules, CalendarUnit};
use super::change::{Action, Change, Charge, NewCounters, NewLease};
use super::counter::UnitSet;
use super::ids::Keep;
use super::log::LogView;
use super::request::{Decision, KeyRequest, RequestOptions};
use super::rule::{Rule, RuleKind};
use super::view::LimiterView;
use crate::base::time::{DurationMillis, Period};

/// Fills in `decision.change` and the receipt. `allowed` is whether this key and all enforced keys admit the call.
#[inline(always)]
pub fn plan_change(
    request: &KeyRequest,
    options: &RequestOptions,
    decision: &mut Decision,
    allowed: bool,
    should_charge: bool,
) {
    let Decision { result, record, is_rebooking, .. } = decision;
    let view = &request.view;
    let starts_lockout = !result.allowed && !result.is_retry && !view.lockout.is_positive();
    let lockout = request.options.penalty.filter(|_| starts_lockout);
    let id = options.id.filter(|_| should_charge).map(|id| {
        let earlier = record.map(|record| record.keep);
        let has_cost = request.options.cost.is_some() || request.options.default_cost.is_some();
        let extends_ttl = has_cost || id.keep.is_some();
        let keep = Keep {
            duration: id
                .keep
                .or(earlier.map(|keep| keep.duration))
                .unwrap_or(Keep::DEFAULT_DURATION),
            extends_ttl: extends_ttl || earlier.is_some_and(|keep| keep.extends_ttl),
            is_retry_only: id.is_for_batch
                && id.keep == Some(DurationMillis::ZERO)
                && earlier.is_none_or(|keep| keep.is_retry_only),
        };
        (id, keep)
    });
    if let (Some(record), Some((id, keep)), false) = (&record, id, *is_rebooking) {
        let lease_end = record.charge_time.max(view.time) + id.lease.duration();
        let keep = Some(keep).filter(|&keep| keep != record.keep);
        if lease_end != record.lease_end || keep.is_some() || lockout.is_some() {
            let action = Action::Renew { id: id.fingerprint, lease: id.lease, keep, lockout };
            decision.change = Some(Change { time: view.time, action });
        }
        return;
    }

    let units = if should_charge { result.cost } else { 0 };
    let id = id.filter(|_| allowed || units > 0);
    let delay = options
        .max_wait
        .map(|_| result.booking_wait.to_duration().filter(|_| result.allowed).unwrap_or_default());
    if units > 0 {
        result.receipt = Some(view.time + delay.unwrap_or_default());
    }
    let (mut period, mut calendar_units) = (None, UnitSet::default());
    let (mut new_counters, mut changes_bucket_rate) = (NewCounters::default(), false);
    for rule in request.rules {
        match rule.kind {
            RuleKind::Sliding(rule_period) => period = period.max(Some(rule_period)),
            RuleKind::Calendar(unit) => {
                calendar_units.0 |= 1 << unit as u8;
                if view.get_running_counter(unit).is_none() {
                    plan_counter(view, unit, units > 0 || id.is_some(), &mut new_counters);
                }
            }
            RuleKind::Concurrent => {}
            // Even a denial sets the rate, so that its retry time is exact.
            RuleKind::Bucket(rate) => {
                let stored_rate = view
                    .limiter
                    .and_then(|limiter| limiter.get_bucket_rate(rate.period, view.time));
                changes_bucket_rate |= stored_rate.is_some_and(|stored_rate| stored_rate != rate);
            }
        }
    }
    let must_extend_retention = || {
        let limiter_and_period = view.limiter.zip(period);
        limiter_and_period
            .is_some_and(|(limiter, period)| !limiter.get_retention(view.time).covers(period))
    };
    let has_effect = units > 0 || id.is_some() || lockout.is_some() || new_counters.units().0 != 0;
    if !(has_effect || changes_bucket_rate || must_extend_retention()) {
        return;
    }
    let triggers_warning = request
        .options
        .warn_percent
        .is_some_and(|percent| crosses_percentage(request, percent, units, id.is_some()));
    result.triggers_warning = triggers_warning;
    let new_lease = id.map(|(id, keep)| NewLease {
        id: id.fingerprint,
        lease: id.lease,
        keep,
        was_allowed: allowed,
        calendar_rules: CalendarRules {
            units: calendar_units,
            // A call with `POLICY` can have `TZ` without a calendar rule.
            calendar: if calendar_units.0 == 0 { Calendar::default() } else { *view.calendar },
        },
        replaces_charge: *is_rebooking,
    });
    let charge = Charge {
        period,
        units,
        lockout,
        merge_age: get_merge_age(view),
        delay,
        new_counters,
        buckets: collect_buckets(request.rules),
        triggers_warning,
        new_lease,
    };
    decision.change = Some(Change { time: view.time, action: Action::Charge(charge) });
}

/// Adds the counter of `unit`, which is not running, to `new_counters` if the call must start it.
#[cold]
fn plan_counter(
    view: &LimiterView,
    unit: CalendarUnit,
    is_charged: bool,
    new_counters: &mut NewCounters,
) {
    // Even a denial starts a counter that inherits usage, since the log will expire.
    if is_charged || view.get_calendar_usage(unit).is_some_and(|(used, _)| used > 0) {
        new_counters.insert(unit, view.calendar.get_period(unit, view.time));
    }
}

/// If the log has reached its maximum length, returns the age from which to merge entries.
#[inline]
fn get_merge_age(view: &LimiterView) -> Option<Period> {
    let LogView::Segmented(log) = view.history.log else { return None };
    let age = DurationMillis(view.time.0.saturating_sub(log.get_merge_start()?.0));
    Some(Period::new(age).unwrap_or(Period::MAX))
}

#[inline(always)]
pub fn collect_buckets(rules: &[Rule]) -> CallBuckets {
    let mut buckets = CallBuckets::default();
    let rates = rules.iter().filter_map(Rule::bucket_rate);
    rates.zip(&mut buckets).for_each(|(rate, slot)| *slot = Some(rate));
    buckets
}

/// Whether charging `units`, and opening a call if `opens_call`, takes any rule from below `percent`
/// of its limit to that or more.
fn crosses_percentage(request: &KeyRequest, percent: u8, units: u64, opens_call: bool) -> bool {
    request.rules.iter().any(|rule| {
        let increase = if rule.kind == RuleKind::Concurrent { opens_call.into() } else { units };
        // The limit is at most 2^53, so this does not overflow.
        let threshold = (rule.limit * u64::from(percent)).div_ceil(100);
        (threshold.saturating_sub(increase)..threshold).contains(&request.view.get_usage(rule.kind))
    })
}
