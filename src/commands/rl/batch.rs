//! The handler of `RL.MALLOW`, which makes an independent decision for each of many keys.

use super::call::SingleKeyCall;
use super::commit::{ChangeBatch, prepare_write};
use super::policies::borrow_policies;
use super::reply::{DetailedReply, get_verdict};
use super::request::{BatchRequest, SingleKeyRequest};
use super::stats;
use crate::args::Result;
use crate::base::time::Now;
use crate::host::{Arg, CommandContext, KeyBatch, Keyspace, WriteKey, clock};
use crate::limiter::{
    Calendar, Decision, Limiter, LimiterView, RateLimitResult, Rule, RuleKind, check_request,
};

/// `RL.MALLOW numkeys key [key ...] rule [rule ...] [COST n | COSTS n [n ...]] [options]`
pub fn handle_mallow(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let request = BatchRequest::parse(context.args(), &borrow_policies(context.main_thread()))?;
    let (KeyBatch { mut keys, occurrences }, now) =
        (keys.open_batch_for_write(request.keys), clock::now());
    // These loops are short, so that the cache misses of different keys overlap.
    for key in &keys {
        key.value::<Limiter>()?;
    }
    for (name, occurrence) in request.keys.iter().zip(&occurrences) {
        prepare_write(context, name, &mut keys[occurrence.key_index], now)?;
    }
    if request.can_fail() {
        for (index, occurrence) in occurrences.iter().enumerate() {
            let call = request.get_call(index, occurrence.earlier_count);
            let key_request = call.to_request(keys[occurrence.key_index].get(), now);
            check_request(&key_request, &call.options, occurrence.earlier_count)?;
        }
    }

    let plain_rule = request.get_plain_rule();
    let mut changes = ChangeBatch::with_capacity(occurrences.len());
    let (mut verdicts, mut details) = (Vec::with_capacity(occurrences.len()), Vec::new());
    let result = occurrences.iter().enumerate().try_for_each(|(index, occurrence)| -> Result {
        let (name, key) = (&request.keys[index], &mut keys[occurrence.key_index]);
        let result = if let Some(&Rule { kind: RuleKind::Sliding(period), limit }) = plain_rule {
            let rule = Rule { kind: RuleKind::Sliding(period), limit };
            decide_batch_key(
                context,
                name,
                key,
                SingleKeyCall::from_rule(&rule, &Calendar::UTC),
                now,
                &mut changes,
            )?
        } else {
            let call = request.get_call(index, occurrence.earlier_count);
            decide_batch_key(context, name, key, call, now, &mut changes)?
        };
        let SingleKeyRequest { policy, options } = request.get_key_request(index);
        stats::record_single_call(context, name, policy.policy_index, &result, now.time);
        match options.detail {
            None => verdicts.push(get_verdict(policy, &result)),
            Some(detail) => {
                let view = LimiterView::new(key.get(), &policy.calendar, now);
                details.push(DetailedReply::new(&view, policy, &result, detail));
            }
        }
        Ok(())
    });
    // The checks above rule out an error here, but whatever has been applied must be replicated.
    changes.replicate(context);
    result?;

    let reply = context.reply();
    reply.begin_array(occurrences.len());
    verdicts.into_iter().for_each(|verdict| reply.send_u64(verdict));
    details.iter().for_each(|key_reply| key_reply.send(reply));
    Ok(())
}

/// Evaluates `call` on `key`, and applies its change as one of `changes`.
#[inline(always)]
fn decide_batch_key<'a>(
    context: &CommandContext<'a>,
    name: &'a Arg,
    key: &mut WriteKey,
    call: SingleKeyCall,
    now: Now,
    changes: &mut ChangeBatch<'a>,
) -> Result<RateLimitResult> {
    let mut decision = Decision::default();
    call.evaluate(key.get(), now, &mut decision)?;
    changes.apply(context, name, key, &decision.change)?;
    Ok(decision.result)
}
