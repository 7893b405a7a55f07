//! The handlers of the commands that take rules.

use super::call::SingleKeyCall;
use super::commit::{commit, commit_all, prepare_write};
use super::policies::borrow_policies;
use super::reply::{DetailedReply, get_verdict, send_receipt, send_wait};
use super::request::{KeyPolicy, MultiKeyRequest, SingleKeyRequest};
use super::request_parser::parse_plain_rule;
use super::stats;
use crate::args::Result;
use crate::base::time::{Now, Period};
use crate::host::{CommandContext, Keyspace, PerKey, ReadKey, WriteKey, clock};
use crate::limiter::{
    Calendar, Decision, Limiter, LimiterView, RateLimitResult, Rule, RuleKind, Wait, evaluate, peek,
};

/// `RL.ALLOW key rule [rule ...] [options]`
pub fn handle_allow(context: &CommandContext, keys: &mut Keyspace) -> Result {
    // The key is opened first, so that its value loads while the arguments are parsed. Reading the
    // clock waits for all earlier loads but not for a prefetch, so it comes next.
    let mut key = keys.open_for_write(&context.args()[0]);
    key.prefetch_value();
    let now = clock::now();
    match parse_plain_rule(context.args()) {
        Some((period, limit)) => allow_sliding(context, &mut key, period, limit, None, now),
        None => allow_with_options(context, &mut key, now),
    }
}

#[inline(never)]
fn allow_sliding(
    context: &CommandContext,
    key: &mut WriteKey,
    period: Period,
    limit: u64,
    policy_index: Option<usize>,
    now: Now,
) -> Result {
    let rule = Rule { kind: RuleKind::Sliding(period), limit };
    allow_plain(context, key, SingleKeyCall::from_rule(&rule, &Calendar::UTC), policy_index, now)
}

#[inline(never)]
fn allow_with_options(context: &CommandContext, key: &mut WriteKey, now: Now) -> Result {
    key.get::<Limiter>().inspect(|limiter| limiter.prefetch_full_state());
    let mut request = SingleKeyRequest::default();
    request.parse_allow(context.args(), &borrow_policies(context.main_thread()))?;
    let KeyPolicy { ref calendar, policy_index, .. } = request.policy;
    match request.get_plain_rule().filter(|_| request.options.detail.is_none()) {
        Some(&Rule { kind: RuleKind::Sliding(period), limit }) => {
            allow_sliding(context, key, period, limit, policy_index, now)
        }
        Some(rule) => {
            allow_plain(context, key, SingleKeyCall::from_rule(rule, calendar), policy_index, now)
        }
        None => allow_request(context, key, &request, now),
    }
}

#[inline(always)]
fn allow_plain(
    context: &CommandContext,
    key: &mut WriteKey,
    call: SingleKeyCall,
    policy_index: Option<usize>,
    now: Now,
) -> Result {
    let result = decide_single_key(context, key, call, policy_index, now)?;
    context.reply().send_i64(result.allowed.into());
    Ok(())
}

#[inline(never)]
fn allow_request(
    context: &CommandContext,
    key: &mut WriteKey,
    request: &SingleKeyRequest,
    now: Now,
) -> Result {
    let result =
        decide_single_key(context, key, request.to_call(), request.policy.policy_index, now)?;
    send_result(context, key, request, &result, now)
}

/// `RL.PEEK key rule [rule ...] [options]`
pub fn handle_peek(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let mut request = SingleKeyRequest::default();
    request.parse_peek(context.args(), &borrow_policies(context.main_thread()))?;
    let (key, now) = (keys.open_for_read(&context.args()[0]), clock::now());
    let result = peek(&request.policy.to_request(key.value()?, now))?;
    send_result(context, &key, &request, &result, now)
}

/// `RL.BOOK key rule [rule ...] [options]`
pub fn handle_book(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let mut request = SingleKeyRequest::default();
    request.parse_book(context.args(), &borrow_policies(context.main_thread()))?;
    let (mut key, now) = (keys.open_for_write(&context.args()[0]), clock::now());
    let result =
        decide_single_key(context, &mut key, request.to_call(), request.policy.policy_index, now)?;
    let reply = context.reply();
    reply.begin_array(3);
    reply.send_i64(result.allowed.into());
    send_wait(reply, result.booking_wait);
    send_receipt(reply, result.receipt);
    Ok(())
}

/// Evaluates `call` on the command's first key, and commits the decision.
#[inline(always)]
fn decide_single_key(
    context: &CommandContext,
    key: &mut WriteKey,
    call: SingleKeyCall,
    policy_index: Option<usize>,
    now: Now,
) -> Result<RateLimitResult> {
    let (name, mut decision) = (&context.args()[0], Decision::default());
    prepare_write(context, name, key, now)?;
    call.evaluate(key.get(), now, &mut decision)?;
    commit(context, name, key, &decision.change)?;
    stats::record_single_call(context, name, policy_index, &decision.result, now.time);
    Ok(decision.result)
}

#[inline(always)]
pub(super) fn send_result(
    context: &CommandContext,
    key: &ReadKey,
    SingleKeyRequest { policy, options }: &SingleKeyRequest,
    result: &RateLimitResult,
    now: Now,
) -> Result {
    match options.detail {
        None => context.reply().send_u64(get_verdict(policy, result)),
        Some(detail) => {
            let view = LimiterView::new(key.value()?, &policy.calendar, now);
            DetailedReply::new(&view, policy, result, detail).send(context.reply())
        }
    }
    Ok(())
}

/// `RL.ALLOWALL numkeys key [key ...] clause [clause ...] [options]`
pub fn handle_allow_all(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let MultiKeyRequest { keys: names, policies, options } =
        &MultiKeyRequest::parse(context.args(), &borrow_policies(context.main_thread()))?;
    let (mut keys, now) = (keys.open_all_for_write(*names)?, clock::now());
    for (name, key) in names.iter().zip(&mut keys) {
        prepare_write(context, name, key, now)?;
    }
    let mut decisions = PerKey::new();
    decisions.resize_with(keys.len(), Decision::default);
    let requests: PerKey<_> =
        keys.iter().zip(policies).map(|(key, policy)| policy.to_request(key.get(), now)).collect();
    let allowed = evaluate(&requests, &options.to_request_options(), &mut decisions)?;
    drop(requests);
    let writes = names.iter().zip(&mut keys).zip(&decisions);
    commit_all(context, writes.map(|((name, key), decision)| (name, key, &decision.change)))?;
    let results = names.iter().zip(policies).zip(&decisions);
    stats::record_call(
        context,
        allowed,
        results.map(|((name, policy), decision)| (name, policy.policy_index, &decision.result)),
        now.time,
    );

    let reply = context.reply();
    let Some(detail) = options.detail else {
        reply.send_i64(allowed.into());
        return Ok(());
    };
    let (mut retry_after, mut key_replies) = (Wait::NONE, PerKey::new());
    for ((key, policy), Decision { result, .. }) in keys.iter().zip(policies).zip(&decisions) {
        let view = LimiterView::new(key.get(), &policy.calendar, now);
        // A key that admitted the call can be full after a forced charge, so its wait counts too.
        if !(allowed || policy.options.is_shadow || result.is_retry && result.allowed) {
            retry_after = retry_after.max(view.get_wait(&policy.rules, result.requirement));
        }
        key_replies.push(DetailedReply::new(&view, policy, result, detail));
    }
    reply.begin_array(3);
    reply.send_i64(allowed.into());
    send_wait(reply, retry_after);
    reply.begin_array(key_replies.len());
    key_replies.iter().for_each(|key_reply| key_reply.send(reply));
    Ok(())
}
