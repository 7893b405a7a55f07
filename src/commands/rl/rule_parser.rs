//! Parses rules and their options, for commands and for the definitions file.

use std::ffi::CStr;
use std::num::NonZeroU64;

use super::options::{LimiterOption, RULE_KEYWORDS, RuleKeyword};
use super::parse::{parse_id, parse_units};
use super::policies::{NamedPolicy, Policies};
use super::request::{CommandOptions, KeyPolicy};
use crate::args::{
    Error, INVALID_PERIOD, OptionTable, Result, build_unknown_option_error, is_keyword,
    parse_duration, parse_f64, parse_i64, parse_u64,
};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::limiter::{Calendar, Cost, MAX_CALL_BUCKETS, RefillRate, Rule, RuleKind, ZoneId};

pub const INVALID_LIMIT: &CStr = c"ERR limit must be an integer from 0 to 2^53, after each period";
const POLICY_WITH_RULES: &CStr =
    c"ERR POLICY stands for all of a key's rules, and cannot be combined with others";
const MAX_RULES: usize = 16;

pub struct RuleParser<'a, Arg> {
    /// The arguments after `lookahead`.
    args: &'a [Arg],
    /// The next argument.
    pub lookahead: Option<&'a [u8]>,
    /// The cost option that the current key has been given. That of a policy does not count.
    cost_option: Option<LimiterOption>,
    /// The number of arguments that `COSTS` takes, and those arguments once it has been read.
    pub cost_count: usize,
    pub cost_args: &'a [Arg],
}

impl<'a, Arg: AsRef<[u8]>> RuleParser<'a, Arg> {
    #[inline(always)]
    pub fn new(args: &'a [Arg]) -> Self {
        let mut parser =
            RuleParser { args, lookahead: None, cost_option: None, cost_count: 0, cost_args: &[] };
        parser.next_arg();
        parser
    }

    #[inline(always)]
    pub fn next_arg(&mut self) -> Option<&'a [u8]> {
        std::mem::replace(&mut self.lookahead, self.args.split_off_first().map(Arg::as_ref))
    }

    /// Parses `rule [rule ...]` or `POLICY name` for `key`. Returns the named policy, if any.
    #[inline(always)]
    pub fn parse_rules<'p>(
        &mut self,
        policies: &'p Policies,
        key: Option<&Arg>,
        policy: &mut KeyPolicy,
    ) -> Result<Option<&'p NamedPolicy>> {
        self.cost_option = None;
        loop {
            let keyword = match self.lookahead {
                None => None,
                Some(arg @ [b'A'..=b'Z' | b'a'..=b'z', ..]) => RULE_KEYWORDS.find(arg),
                period => Some(RuleKeyword::Limit(RuleKind::Sliding(parse_duration(
                    period,
                    INVALID_PERIOD,
                )?))),
            };
            let Some(keyword) = keyword else {
                let missing_rule_error = c"ERR a rule must start with a period, such as 60, 500ms or 1h, or with MINUTE, HOUR, DAY, WEEK, MONTH, YEAR, CONCURRENT, BUCKET or POLICY";
                return if policy.rules.is_empty() {
                    Err(missing_rule_error.into())
                } else {
                    Ok(None)
                };
            };
            (policy.rules.len() < MAX_RULES).ok_or(c"ERR too many rules: at most 16 for a key")?;
            self.next_arg();
            let rule = match keyword {
                RuleKeyword::Limit(kind) => {
                    Rule { kind, limit: parse_units(self.next_arg(), INVALID_LIMIT)? }
                }
                RuleKeyword::Bucket => self.parse_bucket(&policy.rules)?,
                RuleKeyword::Policy => {
                    return self.parse_policy_name(policies, key, policy).map(Some);
                }
            };
            policy.rules.push(rule);
        }
    }

    /// `capacity count period`
    #[inline]
    fn parse_bucket(&mut self, earlier_rules: &[Rule]) -> Result<Rule> {
        const INVALID_COUNT: &CStr = c"ERR BUCKET count must be an integer from 1 to 2^53; the syntax is BUCKET capacity count period";
        let limit =
            parse_units(self.next_arg(), c"ERR BUCKET capacity must be an integer from 0 to 2^53")?;
        let count =
            NonZeroU64::new(parse_units(self.next_arg(), INVALID_COUNT)?).ok_or(INVALID_COUNT)?;
        let rate = RefillRate::from_millis(count, parse_duration(self.next_arg(), INVALID_PERIOD)?);
        rate.can_refill(limit)
            .ok_or(c"ERR BUCKET capacity must refill within 3660d at count per period")?;
        for (earlier, bucket_count) in earlier_rules.iter().filter_map(Rule::bucket_rate).zip(1..) {
            (earlier.period != rate.period).ok_or(
                c"ERR two BUCKET rules have the same period; a key has one bucket for each period",
            )?;
            (bucket_count < MAX_CALL_BUCKETS)
                .ok_or(c"ERR too many BUCKET rules: at most 4 for a key")?;
        }
        Ok(Rule { kind: RuleKind::Bucket(rate), limit })
    }

    #[inline]
    fn parse_policy_name<'p>(
        &mut self,
        policies: &'p Policies,
        key: Option<&Arg>,
        policy: &mut KeyPolicy,
    ) -> Result<&'p NamedPolicy> {
        const UNKNOWN_POLICY: &CStr = c"ERR unknown policy: this node's definitions file has no policy of that name; see BLOOMGATE.DEFINITIONS";
        policy.rules.is_empty().ok_or(POLICY_WITH_RULES)?;
        let name = self.next_arg().ok_or(c"ERR POLICY needs a name")?;
        let named = policies.find(name).ok_or(UNKNOWN_POLICY)?;
        policy.clone_from(named.get_key_policy(key.map(Arg::as_ref)).ok_or(UNKNOWN_POLICY)?);
        let starts_rule = |arg: &[u8]| {
            arg.first().is_some_and(u8::is_ascii_digit) || RULE_KEYWORDS.find(arg).is_some()
        };
        if self.lookahead.is_some_and(starts_rule) {
            Err(POLICY_WITH_RULES.into())
        } else {
            Ok(named)
        }
    }

    /// Parses options until the next argument is not one of `valid_options`.
    #[inline(always)]
    pub fn parse_options(
        &mut self,
        valid_options: &OptionTable<LimiterOption>,
        policy: &mut KeyPolicy,
        options: &mut CommandOptions,
    ) -> Result {
        while let Some(arg) = self.lookahead
            && let Some(option) = valid_options.find(arg)
        {
            if let LimiterOption::Costs = option {
                let error = c"ERR COSTS must be followed by one cost for each key";
                self.cost_args = self.args.split_off(..self.cost_count).ok_or(error)?;
            }
            self.next_arg();
            self.parse_option(option, policy, options)?;
        }
        Ok(())
    }

    fn parse_option(
        &mut self,
        option: LimiterOption,
        policy: &mut KeyPolicy,
        options: &mut CommandOptions,
    ) -> Result {
        if let LimiterOption::Cost | LimiterOption::Costs | LimiterOption::UpTo = option
            && let Some(earlier) =
                self.cost_option.replace(option).filter(|&earlier| earlier != option)
        {
            let has_costs = [earlier, option].contains(&LimiterOption::Costs);
            return Err(if has_costs {
                c"ERR give only one of COST, COSTS and UPTO"
            } else {
                c"ERR give either COST or UPTO"
            }
            .into());
        }
        match option {
            LimiterOption::Cost => {
                let error = c"ERR COST must be an integer from 0 to 2^53";
                policy.options.cost = Some(Cost::Exactly(parse_units(self.next_arg(), error)?));
            }
            LimiterOption::Costs => {}
            LimiterOption::UpTo => {
                let error = c"ERR UPTO must be an integer from 1 to 2^53";
                let max_cost = parse_units(self.next_arg(), error)?;
                (max_cost > 0).ok_or(error)?;
                policy.options.cost = Some(Cost::UpTo(max_cost));
            }
            LimiterOption::Penalty => {
                let error = c"ERR PENALTY must be a duration from 1ms to 3660d in whole milliseconds, such as 60, 500ms or 15m";
                policy.options.penalty = Some(parse_duration(self.next_arg(), error)?);
            }
            LimiterOption::Zone => {
                let error = c"ERR TZ must be an IANA zone name, such as Europe/Berlin, or an offset, such as +09:00";
                policy.calendar.zone = self.next_arg().and_then(ZoneId::parse).ok_or(error)?;
            }
            LimiterOption::Anchor => {
                let error = c"ERR ANCHOR must be a Unix time in whole seconds, not milliseconds, from 1970 to 9998";
                let millis = self
                    .next_arg()
                    .and_then(|arg| parse_i64(arg)?.checked_mul(DurationMillis::SECOND.0));
                let anchor = millis.filter(|millis| (0..Calendar::MAX_ANCHOR.0).contains(millis));
                policy.calendar.anchor = Some(UnixMillis(anchor.ok_or(error)?));
            }
            LimiterOption::Shadow => policy.options.is_shadow = true,
            LimiterOption::Warn => {
                let percent = self
                    .next_arg()
                    .and_then(|arg| parse_u64(arg.strip_suffix(b"%").unwrap_or(arg)));
                let percent = percent.filter(|percent| (1..=100).contains(percent));
                policy.options.warn_percent =
                    Some(percent.ok_or(c"ERR WARN must be a percentage from 1 to 100")? as u8);
            }
            LimiterOption::Force => options.force = true,
            LimiterOption::Id => options.id = Some(parse_id(self.next_arg())?),
            LimiterOption::Lease => {
                let error = c"ERR LEASE must be a duration from 1ms to 3660d in whole milliseconds, such as 60, 500ms or 2m";
                options.lease = Some(parse_duration(self.next_arg(), error)?);
            }
            LimiterOption::Keep => {
                let error =
                    c"ERR KEEP must be 0, or a duration from 1ms to 3660d in whole milliseconds";
                options.keep = Some(parse_duration_or_zero(self.next_arg(), error)?);
            }
            LimiterOption::MaxWait => {
                let error =
                    c"ERR MAXWAIT must be 0, or a duration from 1ms to 3660d in whole milliseconds";
                options.max_wait = Some(parse_duration_or_zero(self.next_arg(), error)?);
            }
            LimiterOption::Timeout => {
                let error =
                    c"ERR TIMEOUT must be 0, or a duration from 1ms to 3660d in whole milliseconds";
                options.timeout = Some(parse_duration_or_zero(self.next_arg(), error)?);
            }
            LimiterOption::With(detail) => {
                if options.detail.replace(detail).is_some_and(|earlier| earlier != detail) {
                    return Err(c"ERR give either WITHINFO or WITHRULES".into());
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn expect_end(&self, valid_options: &OptionTable<LimiterOption>) -> Result {
        self.lookahead.map_or(Ok(()), |arg| Err(self.describe_extra_argument(arg, valid_options)))
    }

    #[cold]
    fn describe_extra_argument(
        &self,
        arg: &[u8],
        valid_options: &OptionTable<LimiterOption>,
    ) -> Error {
        if RULE_KEYWORDS.find(arg).is_some() {
            c"ERR syntax error: all of a key's rules must come before its options".into()
        } else if !self.cost_args.is_empty() && parse_i64(arg).is_some() {
            c"ERR COSTS must be followed by one cost for each key".into()
        } else {
            build_unknown_option_error(&valid_options.to_arg_specs())
        }
    }
}

/// Parses a duration, or zero with or without a unit.
#[inline]
fn parse_duration_or_zero(arg: Option<&[u8]>, error: &'static CStr) -> Result<DurationMillis> {
    let is_zero = |arg: &[u8]| {
        let unit_length = arg.iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (number, unit) = arg.split_at(arg.len() - unit_length);
        let is_unit = ["", "ms", "s", "m", "h", "d", "w"].iter().any(|name| is_keyword(unit, name));
        is_unit && (number == b"0" || parse_f64(number) == Some(0.0))
    };
    if arg.is_some_and(is_zero) {
        Ok(DurationMillis::ZERO)
    } else {
        Ok(parse_duration(arg, error)?.duration())
    }
}
