//! Parses the commands that take rules. Each parser takes the arguments after the command name.

use std::ffi::CStr;

use super::options::*;
use super::parse::{MAX_BATCH_KEYS, MAX_KEYS, parse_cost, parse_keys, parse_units};
use super::policies::Policies;
use super::request::{BatchRequest, CommandOptions, KeyPolicy, MultiKeyRequest, SingleKeyRequest};
use super::rule_parser::{INVALID_LIMIT, RuleParser};
use crate::args::{Error, INVALID_PERIOD, OptionTable, Result, is_keyword, parse_duration};
use crate::base::time::{DurationMillis, Period};
use crate::host::PerKey;
use crate::limiter::{Cost, Rule, RuleKind};

const DEFAULT_MAX_WAIT: DurationMillis = DurationMillis::HOUR;

/// Returns the period and the limit if the arguments are exactly `key period limit`, the most common call.
#[inline(always)]
pub fn parse_plain_rule(args: &[impl AsRef<[u8]>]) -> Option<(Period, u64)> {
    let [_, period, limit] = args else { return None };
    let period = period.as_ref();
    period.first().filter(|byte| byte.is_ascii_digit())?;
    let period = parse_duration(Some(period), INVALID_PERIOD).ok()?;
    Some((period, parse_units(Some(limit.as_ref()), INVALID_LIMIT).ok()?))
}

impl KeyPolicy {
    /// The `rule [rule ...] [options]` of a `policy` or `override` line.
    pub(super) fn parse_definition(args: &[impl AsRef<[u8]>]) -> Result<KeyPolicy> {
        if args.iter().any(|arg| is_keyword(arg.as_ref(), "POLICY")) {
            return Err(c"ERR a policy cannot refer to another POLICY".into());
        }
        let (mut parser, mut policy, mut options) =
            (RuleParser::new(args), KeyPolicy::default(), CommandOptions::default());
        parser.parse_rules(&Policies::default(), None, &mut policy)?;
        parser.parse_options(&DEFINITION_OPTIONS, &mut policy, &mut options)?;
        parser.expect_end(&DEFINITION_OPTIONS)?;
        policy.check_calendar_options()?;
        if let Some(Cost::Exactly(cost)) = policy.options.cost.take() {
            policy.options.default_cost = Some(cost);
        }
        Ok(KeyPolicy { default_lease: options.lease, default_keep: options.keep, ..policy })
    }
}

impl SingleKeyRequest {
    /// `key rule [rule ...] [options]`
    #[inline(always)]
    fn parse(
        &mut self,
        args: &[impl AsRef<[u8]>],
        policies: &Policies,
        valid_options: &OptionTable<LimiterOption>,
    ) -> Result {
        let (key, args) = args.split_first().ok_or(Error::Arity)?;
        let mut parser = RuleParser::new(args);
        parser.parse_rules(policies, Some(key), &mut self.policy)?;
        parser.parse_options(valid_options, &mut self.policy, &mut self.options)?;
        parser.expect_end(valid_options)
    }

    #[inline(always)]
    pub fn parse_allow(&mut self, args: &[impl AsRef<[u8]>], policies: &Policies) -> Result {
        self.parse(args, policies, &ALLOW_OPTIONS)?;
        self.options.complete(std::slice::from_ref(&self.policy))
    }

    pub fn parse_acquire(&mut self, args: &[impl AsRef<[u8]>], policies: &Policies) -> Result {
        self.parse(args, policies, &ACQUIRE_OPTIONS)?;
        self.options.timeout.ok_or(c"ERR RL.ACQUIRE needs a TIMEOUT, such as TIMEOUT 30s")?;
        // With a named policy's `PENALTY`, each attempt would lock the waiter out.
        self.policy.options.penalty = None;
        self.options.complete(std::slice::from_ref(&self.policy))
    }

    pub fn parse_peek(&mut self, args: &[impl AsRef<[u8]>], policies: &Policies) -> Result {
        self.parse(args, policies, &PEEK_OPTIONS)?;
        self.policy.check_calendar_options()
    }

    pub fn parse_book(&mut self, args: &[impl AsRef<[u8]>], policies: &Policies) -> Result {
        self.parse(args, policies, &BOOK_OPTIONS)?;
        if self.policy.has_rule(|kind| matches!(kind, RuleKind::Calendar(_) | RuleKind::Concurrent))
        {
            return Err(c"ERR RL.BOOK takes only sliding periods and buckets, not calendar rules or CONCURRENT".into());
        }
        // A policy's `PENALTY` and `WARN` apply to the commands that have those options.
        (self.policy.options.penalty, self.policy.options.warn_percent) = (None, None);
        self.options.max_wait.get_or_insert(DEFAULT_MAX_WAIT);
        self.options.complete(std::slice::from_ref(&self.policy))
    }
}

impl<'a, Arg: AsRef<[u8]>> BatchRequest<'a, Arg> {
    /// `numkeys key [key ...] rule [rule ...] [options]`
    pub fn parse(args: &'a [Arg], policies: &Policies) -> Result<Self> {
        let (keys, args) = parse_keys(args, MAX_BATCH_KEYS)?;
        let parse_for_key = |key| -> Result<_> {
            let (mut parser, mut request) = (RuleParser::new(args), SingleKeyRequest::default());
            parser.cost_count = keys.len();
            let named = parser.parse_rules(policies, key, &mut request.policy)?;
            parser.parse_options(&BATCH_OPTIONS, &mut request.policy, &mut request.options)?;
            parser.expect_end(&BATCH_OPTIONS)?;
            if request.policy.has_rule(|kind| kind == RuleKind::Concurrent) {
                return Err(c"ERR RL.MALLOW takes no CONCURRENT rule, since its ID is only for retries; use RL.ALLOW".into());
            }
            request.options.complete(std::slice::from_ref(&request.policy))?;
            Ok((request, named, parser.cost_args))
        };
        let (default, named, cost_args) = parse_for_key(None)?;
        let cost_error =
            c"ERR COSTS must be followed by one cost for each key, each from 0 to 2^53";
        let costs = cost_args
            .iter()
            .map(|arg| parse_units(Some(arg.as_ref()), cost_error))
            .collect::<Result<_>>()?;
        let mut overrides = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            if named.is_some_and(|named| named.get_override(key.as_ref()).is_some()) {
                overrides.push((index, parse_for_key(Some(key))?.0));
            }
        }
        Ok(BatchRequest { keys, costs, default, overrides })
    }
}

impl<'a, Arg: AsRef<[u8]>> MultiKeyRequest<'a, Arg> {
    /// `numkeys key [key ...] clause [clause ...] [options]`
    #[inline(always)]
    pub fn parse(args: &'a [Arg], policies: &Policies) -> Result<Self> {
        const WRONG_CLAUSE_COUNT: &CStr = c"ERR numkeys keys must be followed by one clause for each: either all a period, limit and cost, or all FOR and rules";
        let (keys, args) = parse_keys(args, MAX_KEYS)?;
        // The shortest clause of either form has three arguments.
        (args.len() >= 3 * keys.len()).ok_or(WRONG_CLAUSE_COUNT)?;
        let mut parser = RuleParser::new(args);
        let mut request =
            Self { keys, policies: PerKey::new(), options: CommandOptions::default() };
        request.policies.resize_with(keys.len(), KeyPolicy::default);
        let is_for = |arg: Option<&[u8]>| arg.is_some_and(|arg| is_keyword(arg, "FOR"));
        let uses_for = is_for(parser.lookahead);
        for (key, policy) in keys.iter().zip(&mut request.policies) {
            if is_for(parser.lookahead) != uses_for {
                return Err(WRONG_CLAUSE_COUNT.into());
            } else if uses_for {
                parser.next_arg();
                parser.parse_rules(policies, Some(key), policy)?;
                parser.parse_options(&CLAUSE_OPTIONS, policy, &mut request.options)?;
            } else {
                let kind = RuleKind::Sliding(parse_duration(parser.next_arg(), INVALID_PERIOD)?);
                policy
                    .rules
                    .push(Rule { kind, limit: parse_units(parser.next_arg(), INVALID_LIMIT)? });
                policy.options.cost = Some(Cost::Exactly(parse_cost(parser.next_arg())?));
            }
        }
        if is_for(parser.lookahead) {
            return Err(WRONG_CLAUSE_COUNT.into());
        }
        parser.parse_options(
            &ALLOW_ALL_OPTIONS,
            &mut KeyPolicy::default(),
            &mut request.options,
        )?;
        parser.expect_end(&ALLOW_ALL_OPTIONS)?;
        request.options.complete(&request.policies)?;
        Ok(request)
    }
}
