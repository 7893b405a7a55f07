//! [`evaluate`], the only function that admits or denies a call or a booking.

use super::apply::CapacityError;
use super::ids::CallRecord;
use super::plan::{collect_buckets, plan_change};
use super::request::{Decision, KeyRequest, RateLimitResult, RequestOptions};
use super::rule::{Cost, Requirement, RuleKind};
use super::view::Wait;
use crate::base::time::DurationMillis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvaluationError {
    /// The id has been charged `charged` units, which `requested` does not allow.
    CostMismatch {
        charged: u64,
        requested: Cost,
    },
    Capacity(CapacityError),
}

/// Decides one call on all of `requests`: every enforced key is charged, or none. Fills in one of the
/// default `decisions` for each request, and returns whether the call is allowed. It changes no key.
///
/// A key in shadow mode causes no error. A key whose clock is in the future must be rewound
/// before its change is applied.
#[inline(always)]
pub fn evaluate(
    requests: &[KeyRequest],
    options: &RequestOptions,
    decisions: &mut [Decision],
) -> Result<bool, EvaluationError> {
    let (mut all_known, mut all_open) = (true, true);
    for (request, decision) in requests.iter().zip(&mut *decisions) {
        evaluate_key(request, options, decision)?;
        all_known &= decision.record.is_some() || request.options.is_shadow;
        all_open &= decision.result.is_retry || request.options.is_shadow;
    }
    let mut allowed = true;
    for (request, decision) in requests.iter().zip(&mut *decisions) {
        // A resent call gets its first verdict. If only some keys know the id, those keys pass.
        if let Some(first) = decision.record.filter(|first| all_known && !first.was_allowed) {
            decision.result.allowed = false;
            decision.result.requirement = Requirement::Units(first.cost);
        }
        allowed &= decision.result.allowed || request.options.is_shadow;
    }
    for (request, decision) in requests.iter().zip(decisions) {
        // Only a key in shadow mode can differ from the whole call in these two respects.
        let is_admitted = allowed && decision.result.allowed;
        let is_resent = all_open && decision.result.is_retry;
        plan_change(
            request,
            options,
            decision,
            is_admitted,
            is_admitted || options.force || is_resent,
        );
        if let (Some(limiter), Some(change)) = (request.view.limiter, &decision.change)
            && let Err(error) = limiter.check_capacity(change)
        {
            request.options.is_shadow.ok_or(EvaluationError::Capacity(error))?;
            *decision = Decision::default();
        }
        if request.options.is_shadow {
            hide_enforcement(request, &mut decision.result);
        }
    }
    Ok(allowed)
}

/// Returns the verdict that [`evaluate`] would give a call without an id, and plans no change.
#[inline(always)]
pub fn peek(request: &KeyRequest) -> Result<RateLimitResult, EvaluationError> {
    let (options, mut decision) = (RequestOptions::default(), Decision::default());
    check_request(request, &options, 0)?;
    evaluate_key(request, &options, &mut decision)?;
    if request.options.is_shadow {
        hide_enforcement(request, &mut decision.result);
    }
    Ok(decision.result)
}

/// Checks that [`evaluate`] will return no error for `request`, even after `earlier_call_count` other
/// calls with the same rules and other ids have been applied to its key.
#[inline]
pub fn check_request(
    request: &KeyRequest,
    options: &RequestOptions,
    earlier_call_count: usize,
) -> Result<(), EvaluationError> {
    let Some(limiter) = request.view.limiter.filter(|_| !request.options.is_shadow) else {
        return Ok(());
    };
    if request.options.cost.is_some() {
        find_record(request, options)?;
    }
    let new_id_count = options.id.map_or(0, |_| earlier_call_count + 1);
    let buckets = collect_buckets(request.rules);
    limiter
        .check_call_capacity(&buckets, new_id_count, request.view.time)
        .map_err(EvaluationError::Capacity)
}

/// Makes `result` that of a call without limits.
#[inline]
fn hide_enforcement(request: &KeyRequest, result: &mut RateLimitResult) {
    (result.is_shadow_denied, result.allowed, result.booking_wait) =
        (!result.allowed, true, Wait::NONE);
    if let Some(Cost::UpTo(max_cost)) = request.options.cost {
        result.cost = max_cost;
    }
}

/// Returns the record of the call's id, if that is open or expired.
#[inline(always)]
fn find_record(
    request: &KeyRequest,
    options: &RequestOptions,
) -> Result<Option<CallRecord>, EvaluationError> {
    let view = &request.view;
    let record = options.id.and_then(|id| view.ids()?.find(id.fingerprint, view.time));
    if let (Some(CallRecord { cost: charged, .. }), Some(requested)) =
        (record, request.options.cost)
    {
        let is_same_request = match requested {
            Cost::Exactly(cost) => cost == charged,
            Cost::UpTo(max_cost) => max_cost >= charged,
        };
        (is_same_request || request.options.is_shadow)
            .ok_or(EvaluationError::CostMismatch { charged, requested })?;
    }
    Ok(record)
}

/// Fills in `decision.result` as if this were the call's only key.
#[inline(always)]
fn evaluate_key(
    request: &KeyRequest,
    options: &RequestOptions,
    decision: &mut Decision,
) -> Result<(), EvaluationError> {
    let view = &request.view;
    decision.record = find_record(request, options)?;
    if let Some(record) = decision.record {
        evaluate_repeated_id(request, options, &record, decision);
        return Ok(());
    }
    let result = &mut decision.result;
    let default_cost = Cost::Exactly(request.options.default_cost.unwrap_or(1));
    let (cost, required_units) = match request.options.cost.unwrap_or(default_cost) {
        Cost::Exactly(cost) => (cost, cost),
        Cost::UpTo(max_cost) => {
            let unit_rules = request.rules.iter().filter(|rule| rule.kind != RuleKind::Concurrent);
            (unit_rules.map(|rule| view.get_remaining(rule)).fold(max_cost, u64::min).max(1), 1)
        }
    };
    (result.cost, result.requirement) = (cost, Requirement::Units(required_units));
    match options.max_wait {
        Some(max_wait) => evaluate_booking(request, max_wait, None, result),
        None => result.allowed = view.can_admit(request.rules, result.requirement),
    }
    Ok(())
}

fn evaluate_booking(
    request: &KeyRequest,
    max_wait: DurationMillis,
    replaced: Option<&CallRecord>,
    result: &mut RateLimitResult,
) {
    result.booking_wait = request.view.get_booking_wait(request.rules, result.cost, replaced);
    result.allowed = result.booking_wait <= Wait::For(max_wait);
}

#[inline(never)]
fn evaluate_repeated_id(
    request: &KeyRequest,
    options: &RequestOptions,
    record: &CallRecord,
    decision: &mut Decision,
) {
    let (view, result) = (&request.view, &mut decision.result);
    result.cost = record.cost;
    let time_to_slot = (record.charge_time - view.time).max(DurationMillis::ZERO);
    if let Some(max_wait) = options.max_wait.filter(|_| time_to_slot < view.lockout) {
        evaluate_booking(request, max_wait, Some(record), result);
        (result.requirement, decision.is_rebooking) = (Requirement::Units(record.cost), true);
        return;
    }
    // A single call with the id of a batch needs a slot, as it would with an expired id.
    let needs_slot = record.keep.is_retry_only && options.id.is_some_and(|id| !id.is_for_batch);
    result.is_retry = record.lease_end > view.time && !needs_slot;
    result.allowed = result.is_retry || view.can_admit(request.rules, Requirement::SlotOnly);
    result.booking_wait = Wait::For(time_to_slot);
    result.receipt = (record.cost > 0).then_some(record.charge_time);
}
