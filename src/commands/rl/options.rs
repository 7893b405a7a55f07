//! The keywords of the commands that take rules.

use super::request::ReplyDetail;
use crate::args::{ArgSpec, OptionTable};
use crate::limiter::{CalendarUnit, RuleKind};

/// A keyword that starts a rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RuleKeyword {
    /// It is followed by a limit.
    Limit(RuleKind),
    Bucket,
    Policy,
}

const fn define_calendar_rule(
    unit: CalendarUnit,
    token: &'static std::ffi::CStr,
) -> (RuleKeyword, ArgSpec) {
    (RuleKeyword::Limit(RuleKind::Calendar(unit)), ArgSpec::integer(c"limit").with_token(token))
}

const BUCKET_ARGS: &[ArgSpec] =
    &[ArgSpec::integer(c"capacity"), ArgSpec::integer(c"count"), ArgSpec::string(c"period")];
pub const BUCKET_RULE: ArgSpec = ArgSpec::block(c"bucket", BUCKET_ARGS).with_token(c"BUCKET");
pub const POLICY_RULE: ArgSpec = ArgSpec::string(c"name").with_token(c"POLICY");

pub const RULE_KEYWORDS: OptionTable<RuleKeyword> = OptionTable(&[
    (RuleKeyword::Policy, POLICY_RULE),
    (RuleKeyword::Bucket, BUCKET_RULE),
    define_calendar_rule(CalendarUnit::Minute, c"MINUTE"),
    define_calendar_rule(CalendarUnit::Hour, c"HOUR"),
    define_calendar_rule(CalendarUnit::Day, c"DAY"),
    define_calendar_rule(CalendarUnit::Week, c"WEEK"),
    define_calendar_rule(CalendarUnit::Month, c"MONTH"),
    define_calendar_rule(CalendarUnit::Year, c"YEAR"),
    (
        RuleKeyword::Limit(RuleKind::Concurrent),
        ArgSpec::integer(c"limit").with_token(c"CONCURRENT"),
    ),
]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LimiterOption {
    Cost,
    Costs,
    UpTo,
    Penalty,
    Zone,
    Anchor,
    Shadow,
    Warn,
    Force,
    Id,
    Lease,
    Keep,
    MaxWait,
    Timeout,
    With(ReplyDetail),
}

type OptionSpec = (LimiterOption, ArgSpec);

const COST: OptionSpec = (LimiterOption::Cost, ArgSpec::integer(c"n").with_token(c"COST"));
const COSTS: OptionSpec =
    (LimiterOption::Costs, ArgSpec::integer(c"cost").repeated().with_token(c"COSTS"));
const UPTO: OptionSpec = (LimiterOption::UpTo, ArgSpec::integer(c"max").with_token(c"UPTO"));
const PENALTY: OptionSpec =
    (LimiterOption::Penalty, ArgSpec::string(c"duration").with_token(c"PENALTY"));
const TZ: OptionSpec = (LimiterOption::Zone, ArgSpec::string(c"zone").with_token(c"TZ"));
const ANCHOR: OptionSpec =
    (LimiterOption::Anchor, ArgSpec::integer(c"unix-seconds").with_token(c"ANCHOR"));
const SHADOW: OptionSpec = (LimiterOption::Shadow, ArgSpec::flag(c"SHADOW"));
const WARN: OptionSpec = (LimiterOption::Warn, ArgSpec::integer(c"percent").with_token(c"WARN"));
const FORCE: OptionSpec = (LimiterOption::Force, ArgSpec::flag(c"FORCE"));
const ID: OptionSpec = (LimiterOption::Id, ArgSpec::string(c"id").with_token(c"ID"));
const LEASE: OptionSpec = (LimiterOption::Lease, ArgSpec::string(c"lease").with_token(c"LEASE"));
const KEEP: OptionSpec = (LimiterOption::Keep, ArgSpec::string(c"keep").with_token(c"KEEP"));
const MAXWAIT: OptionSpec =
    (LimiterOption::MaxWait, ArgSpec::string(c"duration").with_token(c"MAXWAIT"));
const TIMEOUT: OptionSpec =
    (LimiterOption::Timeout, ArgSpec::string(c"timeout").with_token(c"TIMEOUT"));
const WITHINFO: OptionSpec = (LimiterOption::With(ReplyDetail::Info), ArgSpec::flag(c"WITHINFO"));
const WITHRULES: OptionSpec =
    (LimiterOption::With(ReplyDetail::Rules), ArgSpec::flag(c"WITHRULES"));

pub const BATCH_OPTIONS: OptionTable<LimiterOption> = OptionTable(&[
    COSTS, COST, UPTO, ID, LEASE, KEEP, WITHINFO, WITHRULES, FORCE, PENALTY, TZ, ANCHOR, SHADOW,
    WARN,
]);
/// All but `COSTS`.
pub const ALLOW_OPTIONS: OptionTable<LimiterOption> = OptionTable(BATCH_OPTIONS.0.split_at(1).1);
/// `TIMEOUT`, the first, is required.
pub const ACQUIRE_OPTIONS: OptionTable<LimiterOption> = OptionTable(&[
    TIMEOUT, COST, UPTO, ID, LEASE, KEEP, WITHINFO, WITHRULES, TZ, ANCHOR, SHADOW, WARN,
]);
pub const PEEK_OPTIONS: OptionTable<LimiterOption> =
    OptionTable(&[COST, TZ, ANCHOR, WITHINFO, WITHRULES]);
pub const BOOK_OPTIONS: OptionTable<LimiterOption> = OptionTable(&[COST, MAXWAIT, ID, LEASE, KEEP]);
pub const CLAUSE_OPTIONS: OptionTable<LimiterOption> =
    OptionTable(&[COST, PENALTY, TZ, ANCHOR, SHADOW, WARN]);
pub const ALLOW_ALL_OPTIONS: OptionTable<LimiterOption> =
    OptionTable(&[FORCE, ID, LEASE, KEEP, WITHINFO, WITHRULES]);
/// The options of a `policy` or `override` line.
pub const DEFINITION_OPTIONS: OptionTable<LimiterOption> =
    OptionTable(&[COST, PENALTY, TZ, ANCHOR, SHADOW, WARN, LEASE, KEEP]);
