//! The parsed arguments of the commands that take rules, and the checks on their combinations.

use smallvec::SmallVec;

use super::call::SingleKeyCall;
use crate::args::Result;
use crate::base::time::{DurationMillis, Now, Period};
use crate::host::PerKey;
use crate::limiter::{
    Calendar, Cost, IdFingerprint, IdOptions, KeyOptions, KeyRequest, Limiter, LimiterView,
    RequestOptions, Rule, RuleKind,
};

const DEFAULT_LEASE: Period = Period::new(DurationMillis::MINUTE).unwrap();

/// What a reply includes beyond the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyDetail {
    Info,
    Rules,
}

/// The rules and options for one key.
#[derive(Clone, Debug, Default)]
pub struct KeyPolicy {
    pub rules: SmallVec<Rule, 3>,
    pub calendar: Calendar,
    pub options: KeyOptions,
    /// The remaining fields are set only by `POLICY`.
    pub policy_index: Option<usize>,
    pub default_lease: Option<Period>,
    pub default_keep: Option<DurationMillis>,
}

/// The options that apply to all keys of a command.
#[derive(Debug, Default)]
pub struct CommandOptions {
    pub force: bool,
    pub id: Option<IdFingerprint>,
    pub lease: Option<Period>,
    pub keep: Option<DurationMillis>,
    pub max_wait: Option<DurationMillis>,
    pub timeout: Option<DurationMillis>,
    pub detail: Option<ReplyDetail>,
}

/// It is large, so the parsers fill it in instead of returning it.
#[derive(Debug, Default)]
pub struct SingleKeyRequest {
    pub policy: KeyPolicy,
    pub options: CommandOptions,
}

/// The arguments of `RL.ALLOWALL`.
pub struct MultiKeyRequest<'a, Arg> {
    pub keys: &'a [Arg],
    /// One for each of `keys`.
    pub policies: PerKey<KeyPolicy>,
    pub options: CommandOptions,
}

/// The arguments of `RL.MALLOW`.
pub struct BatchRequest<'a, Arg> {
    pub keys: &'a [Arg],
    /// One for each of `keys`, or none.
    pub costs: Vec<u64>,
    pub(super) default: SingleKeyRequest,
    /// The requests of the keys that have an override, by their indexes in ascending order.
    pub(super) overrides: Vec<(usize, SingleKeyRequest)>,
}

impl<Arg> BatchRequest<'_, Arg> {
    /// Returns the call on the key at `index`, which has occurred `earlier_count` times before it.
    #[inline(always)]
    pub fn get_call(&self, index: usize, earlier_count: usize) -> SingleKeyCall<'_> {
        let mut call = self.get_key_request(index).to_call();
        call.key_options.cost =
            self.costs.get(index).copied().map(Cost::Exactly).or(call.key_options.cost);
        if let Some(id) = &mut call.options.id {
            id.fingerprint = id.fingerprint.for_occurrence(earlier_count);
            id.is_for_batch = true;
        }
        call
    }

    /// As [`SingleKeyRequest::get_plain_rule`], if every key has the same call.
    pub fn get_plain_rule(&self) -> Option<&Rule> {
        self.default.get_plain_rule().filter(|_| self.costs.is_empty() && self.overrides.is_empty())
    }

    /// Whether the evaluation of any call can return an error, depending on the state of its key.
    pub fn can_fail(&self) -> bool {
        let mut requests = self.overrides.iter().map(|(_, request)| request).chain([&self.default]);
        self.default.options.id.is_some()
            || requests
                .any(|request| request.policy.has_rule(|kind| matches!(kind, RuleKind::Bucket(_))))
    }

    #[inline]
    pub fn get_key_request(&self, index: usize) -> &SingleKeyRequest {
        let position = self.overrides.binary_search_by_key(&index, |&(key_index, _)| key_index);
        position.map_or(&self.default, |position| &self.overrides[position].1)
    }
}

impl SingleKeyRequest {
    #[inline(always)]
    pub fn to_call(&self) -> SingleKeyCall<'_> {
        let KeyPolicy { rules, calendar, options: key_options, .. } = &self.policy;
        let options = self.options.to_request_options();
        SingleKeyCall { rules, calendar, key_options: *key_options, options }
    }

    /// Returns the rule if it is the only one, and no option but the calendar affects the decision.
    #[inline(always)]
    pub fn get_plain_rule(&self) -> Option<&Rule> {
        let [rule] = &self.policy.rules[..] else { return None };
        let is_plain = self.options.to_request_options() == RequestOptions::default()
            && self.policy.options == KeyOptions::default();
        is_plain.then_some(rule)
    }
}

impl CommandOptions {
    #[inline(always)]
    pub fn to_request_options(&self) -> RequestOptions {
        let lease = self.lease.unwrap_or(DEFAULT_LEASE);
        let id = self.id.map(|fingerprint| IdOptions {
            fingerprint,
            lease,
            keep: self.keep,
            is_for_batch: false,
        });
        RequestOptions { force: self.force, id, max_wait: self.max_wait }
    }

    /// Rejects the combinations that are invalid in a call that can be charged. Then takes a missing
    /// `LEASE` or `KEEP` from the longest that the named `policies` give.
    #[inline(always)]
    pub(super) fn complete(&mut self, policies: &[KeyPolicy]) -> Result {
        let has_id = self.id.is_some();
        for policy in policies {
            if !has_id && policy.has_rule(|kind| kind == RuleKind::Concurrent) {
                return Err(c"ERR CONCURRENT needs an ID, by which RL.SETTLE frees the slot".into());
            }
            if self.force && matches!(policy.options.cost, Some(Cost::UpTo(_))) {
                return Err(c"ERR UPTO cannot be combined with FORCE".into());
            }
            policy.check_calendar_options()?;
        }
        if !has_id {
            self.lease.is_none().ok_or(c"ERR LEASE needs an ID")?;
            return Ok(self.keep.is_none().ok_or(c"ERR KEEP needs an ID")?);
        }
        self.lease =
            self.lease.or_else(|| policies.iter().filter_map(|policy| policy.default_lease).max());
        self.keep =
            self.keep.or_else(|| policies.iter().filter_map(|policy| policy.default_keep).max());
        Ok(())
    }
}

impl KeyPolicy {
    #[inline(always)]
    pub fn to_request<'a>(&'a self, limiter: Option<&'a Limiter>, now: Now) -> KeyRequest<'a> {
        KeyRequest {
            view: LimiterView::new(limiter, &self.calendar, now),
            rules: &self.rules,
            options: self.options,
        }
    }

    #[inline]
    pub(super) fn has_rule(&self, is_match: impl Fn(RuleKind) -> bool) -> bool {
        self.rules.iter().any(|rule| is_match(rule.kind))
    }

    /// A call with `POLICY` is exempt, so that an operator can remove a plan's calendar rule.
    #[inline]
    pub(super) fn check_calendar_options(&self) -> Result {
        let has_options = self.calendar != Calendar::default();
        if has_options
            && self.policy_index.is_none()
            && !self.has_rule(|kind| matches!(kind, RuleKind::Calendar(_)))
        {
            return Err(c"ERR TZ and ANCHOR need a calendar rule, such as DAY 1000; a period such as 1d slides".into());
        }
        Ok(())
    }
}
