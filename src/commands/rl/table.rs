//! The `RL.*` command table: the only source of registration, arity, key specs and `COMMAND DOCS`.

use super::data_type::LimiterType;
use super::options::*;
use super::{acquire, adjust, batch, decide, info, jobs, policies, replay, waiters};
use crate::args::ArgSpec;
use crate::commands::group::CommandGroup;
use crate::commands::verdicts;
use crate::host::{Access, Command, CommandEntry, InfoSection, KeyArgs, TypeEntry, TypeStats};
use crate::limiter::Limiter;

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    name: "rl",
    acl_category: c"ratelimit",
    replaces_redisbloom: false,
    commands: COMMANDS,
    types: &[TypeEntry::of::<LimiterType>()],
    settings: &[],
    jobs: &[&jobs::REWIND_CLOCK, &jobs::PRUNE_IDS],
    info: write_info,
};

fn write_info(info: &mut InfoSection) {
    info.add_field(c"limiters", TypeStats::of::<Limiter>().value_count());
    info.add_field(c"limiter_bytes", TypeStats::of::<Limiter>().bytes());
    verdicts::write_info(info);
    waiters::write_info(info);
    policies::write_info(info);
}

const KEY: ArgSpec = ArgSpec::KEY;
const PERIOD: ArgSpec = ArgSpec::string(c"period");
const LIMIT: ArgSpec = ArgSpec::integer(c"limit");
const SLIDING_RULE: ArgSpec = ArgSpec::block(c"sliding", &[PERIOD, LIMIT]);
const BOOKING_RULES: ArgSpec =
    ArgSpec::one_of(c"rule", &[SLIDING_RULE, BUCKET_RULE, POLICY_RULE]).repeated();
const COUNTED_KEYS: [ArgSpec; 2] = [ArgSpec::integer(c"numkeys"), KEY.repeated()];
const TRIPLE: ArgSpec = ArgSpec::block(c"triple", &[PERIOD, LIMIT, ArgSpec::integer(c"cost")]);
const CHANGES: ArgSpec = ArgSpec::block(c"change", &[KEY, ArgSpec::string(c"record")]).repeated();

// These functions leak their lists, once for each command while the module loads.
fn build_rule_syntax() -> ArgSpec {
    let kinds = [SLIDING_RULE].into_iter().chain(RULE_KEYWORDS.0.iter().map(|&(_, spec)| spec));
    ArgSpec::one_of(c"rule", kinds.collect::<Vec<_>>().leak()).repeated()
}

fn build_clause_syntax() -> ArgSpec {
    let policy =
        [vec![ArgSpec::flag(c"FOR"), build_rule_syntax()], CLAUSE_OPTIONS.to_arg_specs()].concat();
    ArgSpec::one_of(c"clause", vec![TRIPLE, ArgSpec::block(c"policy", policy.leak())].leak())
        .repeated()
}

const COMMANDS: &[CommandEntry] = crate::commands![
    Command::new(c"rl.allow", decide::handle_allow, -4, Access::Write)
        .returns_stored_data()
        .summary(c"Admits and records a call if it fits every rule.")
        .complexity(c"O(log N) for each rule, where N is the number of entries in the log")
        .syntax(|| [vec![KEY, build_rule_syntax()], ALLOW_OPTIONS.to_arg_specs()].concat()),
    Command::new(c"rl.peek", decide::handle_peek, -4, Access::NondeterministicRead)
        .summary(c"Replies as RL.ALLOW would, without recording anything.")
        .complexity(c"O(log N) for each rule, where N is the number of entries in the log")
        .syntax(|| [vec![KEY, build_rule_syntax()], PEEK_OPTIONS.to_arg_specs()].concat()),
    Command::new(c"rl.refund", adjust::handle_refund, 4, Access::WriteAllowOom)
        .summary(c"Refunds units that were recorded at a receipt.")
        .complexity(c"O(log N) for a recent receipt and O(sqrt N) for an old one, where N is the number of entries in the log, and O(N) when that empties a segment of the log")
        .syntax(|| vec![KEY, ArgSpec::integer(c"receipt"), ArgSpec::integer(c"n")]),
    Command::new(c"rl.allowall", decide::handle_allow_all, -6, Access::Write)
        .returns_stored_data()
        .keys(KeyArgs::Counted)
        .summary(c"Charges a call to every key, or to none if one of them denies it.")
        .complexity(c"O(log N) for each key, where N is the number of entries in its log")
        .syntax(|| [&COUNTED_KEYS[..], &[build_clause_syntax()], &ALLOW_ALL_OPTIONS.to_arg_specs()].concat()),
    Command::new(c"rl.mallow", batch::handle_mallow, -5, Access::Write)
        .returns_stored_data()
        .keys(KeyArgs::Counted)
        .summary(c"Makes an independent decision for each key, under the same rules.")
        .complexity(c"O(log N) for each key and rule, where N is the number of entries in its log")
        .syntax(|| [&COUNTED_KEYS[..], &[build_rule_syntax()], &BATCH_OPTIONS.to_arg_specs()].concat()),
    Command::new(c"rl.book", decide::handle_book, -4, Access::Write)
        .returns_stored_data()
        .summary(c"Books the earliest slot that fits, and returns the time until it.")
        .complexity(c"O(log N) for each rule, where N is the number of entries and bookings")
        .syntax(|| [vec![KEY, BOOKING_RULES], BOOK_OPTIONS.to_arg_specs()].concat()),
    Command::new(c"rl.acquire", acquire::handle_acquire, -5, Access::Write)
        .returns_stored_data()
        .blocking()
        .summary(c"Blocks until a call fits every rule or a timeout ends, then replies as RL.ALLOW would.")
        .complexity(c"That of RL.ALLOW, and O(log W) where W is the number of waiters")
        .syntax(|| {
            let required = vec![KEY, build_rule_syntax(), ACQUIRE_OPTIONS.0[0].1];
            [required, ACQUIRE_OPTIONS.to_arg_specs().split_off(1)].concat()
        }),
    Command::new(c"rl.settle", adjust::handle_settle, -3, Access::WriteAllowOom)
        .summary(c"Closes a call with an id, and can correct its cost.")
        .complexity(c"O(log N), where N is the number of ids, and for a lower cost that of RL.REFUND")
        .syntax(|| vec![KEY, ArgSpec::string(c"id"), ArgSpec::integer(c"cost").optional()]),
    Command::new(c"rl.settleall", adjust::handle_settle_all, -4, Access::WriteAllowOom)
        .keys(KeyArgs::Counted)
        .summary(c"Settles one id on several keys atomically.")
        .complexity(c"That of RL.SETTLE for each key")
        .syntax(|| [&COUNTED_KEYS[..], &[ArgSpec::string(c"id"), ArgSpec::string(c"cost").repeated().optional()]].concat()),
    Command::new(c"rl.block", adjust::handle_block, 3, Access::Write)
        .returns_stored_data()
        .summary(c"Starts a lockout, or extends one.")
        .syntax(|| vec![KEY, ArgSpec::string(c"duration")]),
    Command::new(c"rl.unblock", adjust::handle_unblock, 2, Access::WriteAllowOom)
        .summary(c"Ends a lockout, and keeps the history.")
        .syntax(|| vec![KEY]),
    Command::new(c"rl.info", info::handle_info, 2, Access::NondeterministicRead)
        .summary(c"Describes a limiter's usage, lockout, open calls and bookings.")
        .complexity(c"O(log N), where N is the number of entries in the log")
        .syntax(|| vec![KEY]),
    Command::new(c"rl.top", info::handle_top, -1, Access::Admin)
        .keys(KeyArgs::None)
        .slow()
        .summary(c"Lists the keys that were denied, shadow-denied or warned most in the last minute or two.")
        .syntax(|| [vec![ArgSpec::integer(c"count").optional()], info::TOP_OPTIONS.to_arg_specs()].concat()),
    Command::new(c"rl.apply", replay::handle_apply, -3, Access::Write)
        .keys(KeyArgs::Paired)
        .slow()
        .summary(c"Internal: replays limiter records from a primary or an AOF.")
        .complexity(c"O(N) where N is the size of the records")
        .syntax(|| vec![CHANGES]),
];
