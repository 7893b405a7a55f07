//! Counts the result of a call for the server, for its keys and for their named policies.

use super::policies::borrow_policies;
use crate::base::time::UnixMillis;
use crate::commands::verdicts::{self, CallEvent};
use crate::host::{Arg, CommandContext};
use crate::limiter::RateLimitResult;

/// Records a call on the single key `name`.
#[inline(always)]
pub fn record_single_call(
    context: &CommandContext,
    name: &Arg,
    policy_index: Option<usize>,
    result: &RateLimitResult,
    now: UnixMillis,
) {
    record_call(context, result.allowed, [(name, policy_index, result)], now);
}

/// Records a call that was `allowed` or not. `keys` has the name, policy index and result of each key.
#[inline(always)]
pub fn record_call<'a>(
    context: &CommandContext,
    allowed: bool,
    keys: impl IntoIterator<Item = (&'a Arg, Option<usize>, &'a RateLimitResult)>,
    now: UnixMillis,
) {
    verdicts::record_call(context, CallEvent::from_verdict(allowed));
    let mut has_counted = [false; 2];
    for (name, policy_index, result) in keys {
        // A key that admits a call that another key denies counts neither way.
        if allowed == result.allowed {
            record_key(context, name, policy_index, CallEvent::from_verdict(allowed), now);
        }
        let events = [
            (result.is_shadow_denied, CallEvent::ShadowDenied),
            (result.triggers_warning, CallEvent::Warned),
        ];
        for ((has_occurred, event), has_counted) in events.into_iter().zip(&mut has_counted) {
            if has_occurred {
                record_key(context, name, policy_index, event, now);
                if !std::mem::replace(has_counted, true) {
                    verdicts::record_call(context, event);
                }
            }
        }
    }
}

#[inline(always)]
fn record_key(
    context: &CommandContext,
    name: &Arg,
    policy_index: Option<usize>,
    event: CallEvent,
    now: UnixMillis,
) {
    if let Some(index) = policy_index {
        borrow_policies(context.main_thread()).get_counts(index).increment(event);
    }
    verdicts::record_key(context, name, event, now);
}
