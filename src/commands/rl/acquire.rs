//! `RL.ACQUIRE`: its handler, and the decisions on its waiters. `waiters.rs` schedules them.

use std::time::{Duration, Instant};

use super::commit::{commit, prepare_write};
use super::decide::send_result;
use super::policies::borrow_policies;
use super::reply::DetailedReply;
use super::request::SingleKeyRequest;
use super::stats;
use super::waiters::{enqueue_client, get_fit_time};
use crate::args::Result;
use crate::base::time::{DurationMillis, NANOS_PER_MILLI, Now};
use crate::host::{CommandContext, Keyspace, ReadKey, WriteKey, clock};
use crate::limiter::{Decision, LimiterView, RateLimitResult, Requirement, Wait};

/// A call whose verdict is committed and counted.
pub struct DecidedCall {
    request: SingleKeyRequest,
    result: RateLimitResult,
}

#[expect(clippy::large_enum_variant, reason = "it is only returned, never stored")]
pub enum Attempt {
    Decided(DecidedCall),
    /// The call fits at this time, if the key does not change.
    Wait(Instant),
}

/// A call that has been evaluated, but not committed.
struct EvaluatedCall {
    request: SingleKeyRequest,
    decision: Decision,
    now: Now,
}

/// `RL.ACQUIRE key rule [rule ...] TIMEOUT duration [options]`
pub fn handle_acquire(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (name, request) = (&context.args()[0], parse_request(context, context.args())?);
    let (mut key, now) = (keys.open_for_write(name), clock::now());
    prepare_write(context, name, &mut key, now)?;
    let call = EvaluatedCall::new(request, &key, now)?;
    let queue_fit_time = get_fit_time(context).filter(|_| !call.is_exempt_from_queue());
    let fit_time = match call.get_fit_time(&key) {
        None if call.decision.result.allowed => queue_fit_time,
        fit_time => fit_time,
    };
    let Some(fit_time) = fit_time else {
        let call = call.commit(context, &mut key)?;
        return send_decision(context, &key, &call, now);
    };
    call.commit_retention(context, &mut key)?;
    let timeout = call.request.options.timeout.unwrap_or_default();
    if timeout.is_positive()
        && enqueue_client(context, Duration::from_millis(timeout.0 as u64), fit_time)
    {
        return Ok(());
    }
    let denial = call.deny(context, &mut key)?;
    send_denial(context, &key, &denial, queue_fit_time, now)
}

/// Decides the call of the first waiter of `key`, unless it must wait longer.
pub fn evaluate_waiter(
    context: &CommandContext,
    key: &mut WriteKey,
    args: &[Box<[u8]>],
    now: Now,
) -> Result<Attempt> {
    let call = EvaluatedCall::new(parse_request(context, args)?, key, now)?;
    match call.get_fit_time(key) {
        Some(fit_time) => call.commit_retention(context, key).map(|()| Attempt::Wait(fit_time)),
        None => call.commit(context, key).map(Attempt::Decided),
    }
}

/// Denies the call of a waiter that has timed out. It does not change `key`.
pub fn deny_waiter(
    context: &CommandContext,
    key: &mut WriteKey,
    args: &[Box<[u8]>],
    now: Now,
) -> Result<DecidedCall> {
    EvaluatedCall::new(parse_request(context, args)?, key, now)?.deny(context, key)
}

pub fn send_decision(
    context: &CommandContext,
    key: &ReadKey,
    call: &DecidedCall,
    now: Now,
) -> Result {
    send_result(context, key, &call.request, &call.result, now)
}

/// Sends a denial whose retry time is positive, and not before `queue_fit_time`, when the key's
/// first waiter fits. The call's own wait is 0 if only the queue denies it.
pub fn send_denial(
    context: &CommandContext,
    key: &ReadKey,
    call: &DecidedCall,
    queue_fit_time: Option<Instant>,
    now: Now,
) -> Result {
    let SingleKeyRequest { policy, options } = &call.request;
    let Some(detail) = options.detail.filter(|_| !call.result.allowed) else {
        return send_decision(context, key, call, now);
    };
    let queue_wait = queue_fit_time.map_or(Duration::ZERO, |time| time - Instant::now());
    let view = LimiterView::new(key.value()?, &policy.calendar, now);
    let mut reply = DetailedReply::new(&view, policy, &call.result, detail);
    reply.delay_retry(Wait::For(DurationMillis(queue_wait.as_millis() as i64 + 1)));
    reply.send(context.reply());
    Ok(())
}

fn parse_request(context: &CommandContext, args: &[impl AsRef<[u8]>]) -> Result<SingleKeyRequest> {
    let mut request = SingleKeyRequest::default();
    request.parse_acquire(args, &borrow_policies(context.main_thread()))?;
    Ok(request)
}

impl EvaluatedCall {
    fn new(request: SingleKeyRequest, key: &ReadKey, now: Now) -> Result<Self> {
        let mut decision = Decision::default();
        request.to_call().evaluate(key.value()?, now, &mut decision)?;
        Ok(Self { request, decision, now })
    }

    /// A repeat of an open id takes no capacity from the waiters, and shadow mode never denies.
    fn is_exempt_from_queue(&self) -> bool {
        self.decision.result.is_retry || self.request.policy.options.is_shadow
    }

    /// Returns when the call fits, or `None` if waiting cannot change its verdict: it is allowed, its
    /// cost never fits, or it repeats a denied id.
    fn get_fit_time(&self, key: &ReadKey) -> Option<Instant> {
        let (policy, result) = (&self.request.policy, &self.decision.result);
        if result.allowed || result.is_retry {
            return None;
        }
        let view = LimiterView::new(key.get(), &policy.calendar, self.now);
        let wait = view.get_wait(&policy.rules, result.requirement).to_duration()?;
        let fit_nanos = (self.now.time + wait).0.saturating_mul(NANOS_PER_MILLI);
        let wait_nanos = fit_nanos.saturating_sub(clock::now_nanos()).max(0) as u64;
        wait.is_positive().then(|| Instant::now() + Duration::from_nanos(wait_nanos))
    }

    fn commit(self, context: &CommandContext, key: &mut WriteKey) -> Result<DecidedCall> {
        let (name, result) = (&context.args()[0], self.decision.result);
        commit(context, name, key, &self.decision.change)?;
        let policy_index = self.request.policy.policy_index;
        stats::record_single_call(context, name, policy_index, &result, self.now.time);
        Ok(DecidedCall { request: self.request, result })
    }

    /// Commits the change of a denial, which charges nothing. It keeps the history for the call's
    /// rules, so that the key does not expire while the call waits.
    fn commit_retention(&self, context: &CommandContext, key: &mut WriteKey) -> Result {
        let change = self.decision.change.filter(|_| !self.decision.result.allowed);
        commit(context, &context.args()[0], key, &change)
    }

    /// Denies the call even if it fits, without a change to `key`. An exempt call keeps its verdict:
    /// another call can have opened a waiter's id.
    fn deny(mut self, context: &CommandContext, key: &mut WriteKey) -> Result<DecidedCall> {
        if !self.is_exempt_from_queue() {
            let result = &mut self.decision.result;
            // Only an expired id has the receipt of an earlier charge.
            result.receipt = result.receipt.filter(|_| result.requirement == Requirement::SlotOnly);
            result.allowed = false;
        }
        (self.decision.change, self.decision.result.triggers_warning) = (None, false);
        self.commit(context, key)
    }
}
