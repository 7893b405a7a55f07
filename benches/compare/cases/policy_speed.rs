//! Calendar rules, concurrency slots, bookings and a gateway's whole policy.

use std::iter::repeat_n;

use super::BenchmarkCase;
use crate::batch::{Batch, count_admitted};
use crate::comparison::{Candidate, CandidateSet, ROUND_COUNT};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::limiters::{PERIOD_SECONDS, format_key};
use crate::policies::{Policy, format_booking, format_call_id};
use crate::report::Measurement;
use test_support::cmd;

const CALLS_PER_ROUND: u64 = 5_000;
/// The maximum number of calls per pipeline while a key is filled.
const BATCH_SIZE: usize = 50_000;
/// A prime stride visits every index, in an order that defeats the CPU's prefetcher.
const STRIDE: u64 = 7919;

pub fn build_cases() -> Vec<BenchmarkCase> {
    vec![
        BenchmarkCase::new("RL.ALLOW admit, calendar rule in a named zone", measure_calendar_rule),
        BenchmarkCase::new(
            "RL.ALLOW admit with ID and WITHINFO, 10,000 keys",
            measure_calls_with_ids,
        ),
        BenchmarkCase::new("Acquire and settle a concurrency slot, 1,000 keys", |environment| {
            let workload = PolicyWorkload { key_count: 1000, open_call_count: 4000 };
            workload.compare_with_lua(
                environment,
                || Policy::build_slots(8),
                |driver| Policy::build_slots_in_lua(driver, 8),
            )
        }),
        // With this many keys, none reaches a limit of the policy during the case.
        BenchmarkCase::new("Gateway policy, allow and settle, 4,000 API keys", |environment| {
            let workload = PolicyWorkload { key_count: 4000, open_call_count: 8000 };
            workload.compare_with_lua(
                environment,
                Policy::build_gateway,
                Policy::build_gateway_in_lua,
            )
        }),
        BenchmarkCase::new("Acquire and settle a slot, key with 1M open calls", |environment| {
            measure_large_key(environment, || Policy::build_slots(2_000_000))
        }),
        BenchmarkCase::new("RL.BOOK with an ID and cancel, key with 1M bookings", |environment| {
            measure_large_key(environment, Policy::build_bookings)
        }),
        BenchmarkCase::new("RL.BOOK, key with 1M bookings", |environment| {
            compare_key_sizes(environment, |environment, name, booking_count| {
                build_booking_candidate(environment, name, booking_count as usize)
            })
        }),
    ]
}

fn start_driver(environment: &BenchEnvironment, module: Module) -> Driver {
    Driver::new(environment.start_server(module), Transport::Pipelined)
}

/// Every command must return a positive result.
fn build_batch(commands: impl Iterator<Item = String>, unit_count: usize) -> Batch {
    let batch = Batch::new(commands.map(|command| cmd(&command)), unit_count);
    let commands = batch.calls.len();
    Batch {
        count_positives: Box::new(count_admitted),
        ..batch.with_expected_positives(commands..=commands)
    }
}

fn measure_calendar_rule(environment: &BenchEnvironment) -> Vec<Measurement> {
    const KEY_COUNT: u64 = 10_000;
    const SLIDING_RULE: &str = "10m 100";
    const CALENDAR_RULE: &str = "MONTH 100 TZ Europe/Berlin";
    let [bloomgate, references @ ..] = [
        ("Bloomgate", Module::Bloomgate, "RL.ALLOW", CALENDAR_RULE),
        ("Bloomgate's sliding rule", Module::Bloomgate, "RL.ALLOW", SLIDING_RULE),
        ("writing floor", Module::Floor, "FLOOR.WRITE", CALENDAR_RULE),
    ];
    let build_candidate = |environment: &BenchEnvironment, (name, module, command, rule)| {
        let call =
            move |number| format!("{command} {} {rule}", format_key(number * STRIDE % KEY_COUNT));
        let next_batch =
            Box::new(move || build_batch((0..2 * KEY_COUNT).map(&call), 2 * KEY_COUNT as usize));
        Candidate { name, driver: start_driver(environment, module), next_batch }
    };
    let references = references.map(|config| build_candidate(environment, config));
    CandidateSet::new(environment, references, |environment| {
        build_candidate(environment, bloomgate)
    })
    .compare(ROUND_COUNT)
}

fn measure_calls_with_ids(environment: &BenchEnvironment) -> Vec<Measurement> {
    const KEY_COUNT: u64 = 10_000;
    let [bloomgate, references @ ..] = [
        ("Bloomgate", Module::Bloomgate, "RL.ALLOW", true),
        ("Bloomgate's plain call", Module::Bloomgate, "RL.ALLOW", false),
        ("writing floor", Module::Floor, "FLOOR.INFO", true),
    ];
    let build_candidate = |environment: &BenchEnvironment, (name, module, command, has_id)| {
        let format_call = move |number| {
            let call = format!(
                "{command} {} {PERIOD_SECONDS} 100",
                format_key(number * STRIDE % KEY_COUNT)
            );
            if has_id { format!("{call} ID {} WITHINFO", format_call_id(number)) } else { call }
        };
        let (mut numbers, call_count) = (0.., 2 * KEY_COUNT as usize);
        let next_batch = Box::new(move || {
            build_batch(numbers.by_ref().take(call_count).map(&format_call), call_count)
        });
        Candidate { name, driver: start_driver(environment, module), next_batch }
    };
    let references = references.map(|config| build_candidate(environment, config));
    CandidateSet::new(environment, references, |environment| {
        build_candidate(environment, bloomgate)
    })
    .compare(ROUND_COUNT)
}

fn measure_large_key(environment: &BenchEnvironment, policy: fn() -> Policy) -> Vec<Measurement> {
    compare_key_sizes(environment, |environment, name, open_call_count| {
        PolicyWorkload { key_count: 1, open_call_count }.build_candidate(
            name,
            start_driver(environment, Module::Bloomgate),
            policy(),
        )
    })
}

/// Compares a key that has a million entries with one that has ten.
fn compare_key_sizes(
    environment: &BenchEnvironment,
    build_candidate: impl Fn(&BenchEnvironment, &'static str, u64) -> Candidate,
) -> Vec<Measurement> {
    let reference = build_candidate(environment, "Bloomgate's key with 10", 10);
    CandidateSet::new(environment, [reference], |environment| {
        build_candidate(environment, "Bloomgate", 1_000_000)
    })
    .compare(ROUND_COUNT)
}

/// No booking is cancelled, so a short queue is recreated for each round.
fn build_booking_candidate(
    environment: &BenchEnvironment,
    name: &'static str,
    booking_count: usize,
) -> Candidate {
    let build_bookings = |calls| build_batch(repeat_n(format_booking(0), calls), calls);
    let mut driver = start_driver(environment, Module::Bloomgate);
    for _ in 0..booking_count / BATCH_SIZE {
        driver.time_batch(&build_bookings(BATCH_SIZE));
    }
    let mut client = driver.server.connect();
    let next_batch = Box::new(move || {
        if booking_count < BATCH_SIZE {
            client.assert_ok("FLUSHALL");
            build_bookings(booking_count)
                .check_replies(&client.run_pipeline(repeat_n(format_booking(0), booking_count)));
        }
        build_bookings(CALLS_PER_ROUND as usize)
    });
    Candidate { name, driver, next_batch }
}

/// A steady number of open calls, spread evenly over the keys.
#[derive(Clone, Copy)]
struct PolicyWorkload {
    key_count: u64,
    open_call_count: u64,
}

impl PolicyWorkload {
    fn compare_with_lua(
        self,
        environment: &BenchEnvironment,
        policy: fn() -> Policy,
        build_lua_policy: fn(&mut Driver) -> Policy,
    ) -> Vec<Measurement> {
        let floor = self.build_candidate(
            "writing floor",
            start_driver(environment, Module::Floor),
            policy().into_floor(),
        );
        let mut driver = start_driver(environment, Module::None);
        let scripts = build_lua_policy(&mut driver);
        let references = [self.build_candidate("Lua", driver, scripts), floor];
        CandidateSet::new(environment, references, |environment| {
            self.build_candidate(
                "Bloomgate",
                start_driver(environment, Module::Bloomgate),
                policy(),
            )
        })
        .compare(ROUND_COUNT)
    }

    /// One unit settles the open call at an index, and opens another at the same index.
    fn build_candidate(self, name: &'static str, mut driver: Driver, policy: Policy) -> Candidate {
        let Self { key_count, open_call_count } = self;
        for first in (0..open_call_count).step_by(BATCH_SIZE) {
            let indexes = (first..open_call_count).take(BATCH_SIZE);
            let opens =
                indexes.flat_map(|index| (policy.open)(index % key_count, &format_call_id(index)));
            driver.time_batch(&build_batch(opens, BATCH_SIZE));
        }
        let replace_call = move |step: u64| {
            let index = step * STRIDE % open_call_count;
            let old_call = step / open_call_count * open_call_count + index;
            let settle = (policy.settle)(index % key_count, &format_call_id(old_call));
            settle.into_iter().chain((policy.open)(
                index % key_count,
                &format_call_id(old_call + open_call_count),
            ))
        };
        let mut steps = 0..;
        let next_batch = Box::new(move || {
            let calls = CALLS_PER_ROUND as usize;
            build_batch(steps.by_ref().take(calls).flat_map(&replace_call), calls)
        });
        Candidate { name, driver, next_batch }
    }
}
