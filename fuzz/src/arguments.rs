//! The argument parsers, and the first use of what they accept.

use std::borrow::Cow;

use arbitrary::{Arbitrary, Unstructured};
use bloomgate::base::glob::matches_glob;
use bloomgate::base::time::Now;
use bloomgate::commands::bf::{merge, parse as options, replayed};
use bloomgate::commands::definitions::Definitions;
use bloomgate::commands::filter::{FilterKind, create_options::CreateOptions, parse::parse_bulk};
use bloomgate::commands::rl::parse;
use bloomgate::commands::rl::policies::Policies;
use bloomgate::commands::rl::request::{
    BatchRequest, CommandOptions, KeyPolicy, MultiKeyRequest, SingleKeyRequest,
};
use bloomgate::commands::{apply_load_arguments, cf, cl};
use bloomgate::filter::elastic::{CountingElastic, Elastic};
use bloomgate::filter::{Layout, Spec, blocked::Blocked, bulk::BulkItems, redisbloom::RedisBloom};
use bloomgate::limiter::{Cost, Decision, RuleKind, evaluate};

use crate::filter::assert_reloads;
use crate::mutation::Mutation;
use crate::{MEMORY_LIMIT, to_unix_millis};

const MAX_EDITS: usize = 6;
const NOW_MS: u64 = 1_700_000_000_000;

type Parser = fn(&[Cow<[u8]>]) -> Option<()>;

/// Each parser, with arguments that it accepts.
const PARSERS: &[(Parser, &str)] = &[
    (|args| fuzz_create(options::parse_reserve(args).ok()?), "0.01 10 EXPANSION 2 WINDOW 1h EX 5"),
    (|args| fuzz_create(options::parse_reserve(args).ok()?), "1e-6 3 LAYOUT redisbloom NONSCALING"),
    (
        |args| fuzz_create(options::parse_insert(args).ok()?.create_options),
        "CAPACITY 9 ERROR 0.1 OVERFILL ITEMS a",
    ),
    (|args| fuzz_create(replayed::parse_reserve(args).ok()?), "key 0.01 10 EXPANSION 2"),
    (
        |args| {
            fuzz_create(
                replayed::parse_insert(args)
                    .ok()?
                    .create_options
                    .for_redisbloom_replay(FilterKind::Bloom),
            )
        },
        "cap 9 err 0.1 exp 3 items a",
    ),
    (fuzz_estimate, "0.01 100 ITEMS 300 SEED 000102030405060708090a0b0c0d0e0f"),
    (fuzz_bulk, "WIDTH 2 NOCREATE COUNT abcd"),
    (fuzz_bulk, "LENGTHS \x01\0\0\0\0\0\0\0\x02\0\0\0 COUNT abc"),
    (
        |args| fuzz_create_deletable(cf::parse::parse_reserve(args).ok()?),
        "9 WINDOW 1h EX 5 EXPANSION 2",
    ),
    (
        |args| fuzz_create_deletable(cf::parse::parse_insert(args).ok()?.create_options),
        "PX 5 SEED 000102030405060708090a0b0c0d0e0f WINDOW 1 ITEMS a",
    ),
    (|args| fuzz_create_deletable(cf::replayed::parse_reserve(args).ok()?), "key 9 BUCKETSIZE 3"),
    (|args| cf::replayed::parse_insert(args).ok().map(drop), "cap 9 WINDOW 1h no items a"),
    (|args| merge::parse_sources(args).ok().map(|names| assert!(!names.is_empty())), "2 a b"),
    (|args| parse::parse_block(args).ok().map(drop), "key 1h"),
    (fuzz_bulk, "LINES \u{FEFF}\ta\t\r\n\n\u{FC}"),
    (fuzz_bulk, "LINES RAW a"),
    (fuzz_allow, "key 1s 10 1m 200 COST 2 FORCE PENALTY 5m WITHINFO"),
    (
        fuzz_allow,
        "key MONTH 9 CONCURRENT 2 UPTO 3 TZ Europe/Berlin ANCHOR 5 ID a LEASE 1m WITHRULES",
    ),
    (fuzz_allow, "key BUCKET 20 5 1s 1m 9 SHADOW WARN 80 ID a KEEP 0"),
    (fuzz_allow, "key POLICY pro COST 2 ANCHOR 5"),
    (fuzz_batch, "3 a key a POLICY pro COSTS 1 2 3 ID a WITHINFO"),
    (|args| parse::parse_settle_all(args).ok().map(drop), "2 a b id - 5"),
    (
        fuzz_definitions,
        "policy pro BUCKET 200 10 1s MONTH 9 TZ asia/tokyo WARN 80 \n override pro \"a\\x00\" 1m 5 # comment",
    ),
    (
        fuzz_definitions,
        "filter 's[a-c]*' ERROR 0.001 WINDOW 30d EX 5 \r\n filter b REQUIRED LAYOUT Blocked",
    ),
    (fuzz_acquire, "key 1s 10 CONCURRENT 2 TIMEOUT 5s COST 2 ID a WITHINFO"),
    (fuzz_book, "key 1s 10 COST 2 MAXWAIT 0 ID a"),
    (|args| parse::parse_settle(args).ok().map(drop), "key id 5"),
    (fuzz_allow_all, "2 a b FOR DAY 5 TZ +09:00 FOR 1m 2 CONCURRENT 1 PENALTY 1 ID a"),
    (fuzz_allow_all, "2 a b 60 5 1 0.5 9 2 FORCE WITHINFO"),
    (
        |args| parse::parse_refund(args).ok().map(drop).or(parse::parse_apply(args).ok().map(drop)),
        "key 17 1",
    ),
    (fuzz_throttle, "key 15 30 60 1"),
    (fuzz_load_arguments, "max-filter-bytes 1gb commands bf,rl"),
];

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "", "0", "1", "-1", "64", "32768", "32769", "9007199254740992", "9223372036854775807",
    "0.25", "0.99", "1e-20", "5e-324", "nan", "inf", "1ms", "3660d", "EXPANSION", "NONSCALING",
    "OVERFILL", "WINDOW", "PX", "SEED", "LAYOUT", "blocked", "redisbloom", "ITEMS", "NOCREATE",
    "BUCKET", "POLICY", "COSTS", "-", "UPTO", "KEEP", "TIMEOUT", "SHADOW", "CONCURRENT", "RAW",
    "\n", "\"", "LINES", "WIDTH", "LENGTHS", "COST", "FOR", "YEAR", "WEEK", "253370764799", "1h30m", "error-rate", "INITIAL_SIZE", "expansion-factor", "a\r\n\nb\r",
];

#[derive(Arbitrary)]
enum Edit<'a> {
    Replace(u8),
    Insert(u8),
    Remove,
    Number(u64, u8),
    Mutation(Mutation<'a>),
}

pub fn run(data: &[u8]) -> usize {
    let Some((&parser_index, edits)) = data.split_first() else { return 0 };
    let (parser, line) = PARSERS[usize::from(parser_index) % PARSERS.len()];
    let mut args: Vec<Cow<[u8]>> = line.split(' ').map(|word| word.as_bytes().into()).collect();
    let get_token = |index: u8| TOKENS[usize::from(index) % TOKENS.len()].as_bytes().into();
    let mut input = Unstructured::new(edits);
    for _ in 0..MAX_EDITS {
        if input.is_empty() || args.is_empty() {
            break;
        }
        let Ok((position, edit)) = input.arbitrary::<(u8, Edit)>() else { break };
        let position = usize::from(position) % args.len();
        match edit {
            Edit::Replace(index) => args[position] = get_token(index),
            Edit::Insert(index) => args.insert(position + 1, get_token(index)),
            Edit::Remove => _ = args.remove(position),
            Edit::Number(bits, shift) => {
                args[position] = (bits >> (shift % 64)).to_string().into_bytes().into();
            }
            Edit::Mutation(mutation) => mutation.apply(args[position].to_mut()),
        }
    }
    parser(&args).is_some().into()
}

fn create_and_reload<L: Layout>(spec: &Spec) -> Option<()> {
    L::create(spec, to_unix_millis(NOW_MS), &MEMORY_LIMIT).ok().as_ref().map(assert_reloads)
}

fn fuzz_create_deletable(creation: CreateOptions) -> Option<()> {
    create_and_reload::<CountingElastic>(&creation.resolve(FilterKind::Deletable).ok()?.1)
}

fn fuzz_create(creation: CreateOptions) -> Option<()> {
    let (layout, spec) = creation.resolve(FilterKind::Bloom).ok()?;
    match layout.name {
        Blocked::NAME => create_and_reload::<Blocked>(&spec),
        Elastic::NAME => create_and_reload::<Elastic>(&spec),
        RedisBloom::NAME => create_and_reload::<RedisBloom>(&spec),
        other => panic!("the layout {other} is not fuzzed"),
    }
}

fn fuzz_load_arguments(args: &[Cow<[u8]>]) -> Option<()> {
    let accepted = apply_load_arguments(args).ok().map(drop);
    // Restores the default settings, which the other parsers need for a run to be reproducible.
    apply_load_arguments(&args[..0]).unwrap();
    accepted
}

fn fuzz_estimate(args: &[Cow<[u8]>]) -> Option<()> {
    let (creation, items) = options::parse_estimate(args).ok()?;
    let (layout, spec) = creation.resolve(FilterKind::Bloom).ok()?;
    // Planning thousands of layers is valid, but too slow for ten million runs.
    let items = items.unwrap_or(spec.capacity).min(spec.capacity.saturating_mul(4));
    let stats = (layout.estimate)(
        &spec,
        items,
        &bloomgate::base::memory::FixedLimits::with_max_value_bytes(0),
    );
    stats.ok().map(|stats| assert!((0.0..=1.0).contains(&stats.estimated_rate), "{stats:?}"))
}

fn fuzz_bulk(args: &[Cow<[u8]>]) -> Option<()> {
    let request = parse_bulk(args, false).ok()?;
    // A replica gets the command verbatim.
    assert_eq!(parse_bulk(args, true).ok().map(|replayed| replayed.data), Some(request.data));
    let bulk = BulkItems::new(request.data, request.framing).ok()?;
    assert_eq!(
        bulk.expand_results(bulk.items().map(|_| true).collect()).bits().len(),
        bulk.record_count()
    );
    Some(())
}

fn build_policies() -> Policies {
    let text = b"policy pro BUCKET 9 1 1s LEASE 5\noverride pro key DAY 1";
    Definitions::parse(text).unwrap().policies
}

/// The canonical lines of a valid file must be a valid file with the same canonical lines.
fn fuzz_definitions(args: &[Cow<[u8]>]) -> Option<()> {
    let definitions = Definitions::parse(&args.join(&b' ')).ok()?;
    let text = &definitions.canonical_text;
    assert_eq!(&Definitions::parse(text).unwrap().canonical_text, text);
    definitions.filters.iter().for_each(|filter| _ = matches_glob(&filter.pattern, b"seen:a-]"));
    Some(())
}

fn fuzz_batch(args: &[Cow<[u8]>]) -> Option<()> {
    let batch = BatchRequest::parse(args, &build_policies()).ok()?;
    assert!(batch.costs.is_empty() || batch.costs.len() == batch.keys.len());
    for request in (0..batch.keys.len()).map(|index| batch.get_key_request(index)) {
        check_decision(std::slice::from_ref(&request.policy), &request.options);
    }
    Some(())
}

fn fuzz_allow(args: &[Cow<[u8]>]) -> Option<()> {
    let (mut peek, mut allow) = <(SingleKeyRequest, SingleKeyRequest)>::default();
    let request = match peek.parse_peek(args, &build_policies()) {
        Ok(()) => peek,
        Err(_) => allow.parse_allow(args, &build_policies()).ok().map(|()| allow)?,
    };
    check_decision(&[request.policy], &request.options);
    Some(())
}

fn fuzz_acquire(args: &[Cow<[u8]>]) -> Option<()> {
    let mut request = SingleKeyRequest::default();
    request.parse_acquire(args, &build_policies()).ok()?;
    check_decision(&[request.policy], &request.options);
    Some(())
}

fn fuzz_book(args: &[Cow<[u8]>]) -> Option<()> {
    let mut request = SingleKeyRequest::default();
    request.parse_book(args, &build_policies()).ok()?;
    check_decision(&[request.policy], &request.options);
    Some(())
}

fn fuzz_allow_all(args: &[Cow<[u8]>]) -> Option<()> {
    let request = MultiKeyRequest::parse(args, &build_policies()).ok()?;
    assert_eq!(request.keys.len(), request.policies.len());
    check_decision(&request.policies, &request.options);
    Some(())
}

/// On missing keys, a call is allowed exactly if its cost is within every limit.
fn check_decision(policies: &[KeyPolicy], options: &CommandOptions) {
    let now = Now::from_time(to_unix_millis(NOW_MS));
    let requests: Vec<_> = policies.iter().map(|policy| policy.to_request(None, now)).collect();
    let mut decisions = vec![Decision::default(); requests.len()];
    let expected = policies.iter().all(|policy| {
        let min_cost = if let Some(Cost::Exactly(cost)) = policy.options.cost { cost } else { 1 };
        let get_required = |kind| if kind == RuleKind::Concurrent { 1 } else { min_cost };
        policy.options.is_shadow
            || policy.rules.iter().all(|rule| rule.limit >= get_required(rule.kind))
    });
    assert_eq!(evaluate(&requests, &options.to_request_options(), &mut decisions), Ok(expected));
}

fn fuzz_throttle(args: &[Cow<[u8]>]) -> Option<()> {
    let throttle = cl::parse::parse_throttle(args).ok()?;
    for tat in [None, Some(u64::MAX)] {
        let result = throttle.evaluate(tat, NOW_MS * 1_000_000);
        assert!(result.remaining <= result.capacity);
    }
    Some(())
}
