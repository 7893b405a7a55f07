//! The replies that describe a key after a call.

use smallvec::SmallVec;

use super::request::{KeyPolicy, ReplyDetail};
use crate::base::time::UnixMillis;
use crate::host::Reply;
use crate::limiter::{Cost, LimiterView, RateLimitResult, RateLimitStatus, RuleStatus, Wait};

/// Returns 1 or 0, or under `UPTO` the units charged. It is an integer under RESP3 too, so that
/// scripts can compare it with 1.
#[inline]
pub fn get_verdict(policy: &KeyPolicy, result: &RateLimitResult) -> u64 {
    u64::from(result.allowed)
        * if let Some(Cost::UpTo(_)) = policy.options.cost { result.cost } else { 1 }
}

/// The reply of `WITHINFO` or `WITHRULES` for one key.
pub struct DetailedReply {
    verdict: u64,
    status: RateLimitStatus,
    receipt: Option<UnixMillis>,
    rules: Option<SmallVec<RuleStatus, 3>>,
}

impl DetailedReply {
    /// `view` reads the key after the call's change.
    #[inline(always)]
    pub fn new(
        view: &LimiterView,
        policy: &KeyPolicy,
        result: &RateLimitResult,
        detail: ReplyDetail,
    ) -> Self {
        let unmet = (!result.allowed).then_some(result.requirement);
        // In shadow mode the rules still show which of them would have denied the call.
        let unmet_by_rules = unmet.or(result.is_shadow_denied.then_some(result.requirement));
        let get_rules =
            || policy.rules.iter().map(|rule| view.get_rule_status(rule, unmet_by_rules)).collect();
        DetailedReply {
            verdict: get_verdict(policy, result),
            status: view.get_status(&policy.rules, unmet),
            receipt: result.receipt,
            rules: (detail == ReplyDetail::Rules).then(get_rules),
        }
    }

    /// Raises the call's retry time to at least `min_wait`.
    pub fn delay_retry(&mut self, min_wait: Wait) {
        self.status.retry_after = self.status.retry_after.max(min_wait);
    }

    pub fn send(&self, reply: Reply) {
        reply.begin_array(5 + usize::from(self.rules.is_some()));
        reply.send_u64(self.verdict);
        send_status(reply, self.status);
        send_receipt(reply, self.receipt);
        let Some(rules) = &self.rules else { return };
        reply.begin_array(rules.len());
        for rule in rules {
            reply.begin_array(4);
            reply.send_u64(rule.used);
            send_status(reply, rule.status);
        }
    }
}

fn send_status(reply: Reply, status: RateLimitStatus) {
    reply.send_u64(status.remaining);
    send_wait(reply, status.retry_after);
    reply.send_i64(status.refill_after.unwrap_or_default().0);
}

pub fn send_wait(reply: Reply, wait: Wait) {
    reply.send_i64(wait.to_duration().map_or(-1, |duration| duration.0));
}

pub fn send_receipt(reply: Reply, receipt: Option<UnixMillis>) {
    reply.send_i64(receipt.unwrap_or_default().0);
}
