//! Calls on a limiter with a million entries, against the same on one with ten.

use std::iter::repeat_n;

use super::BenchmarkCase;
use crate::batch::{Batch, count_admitted};
use crate::comparison::{Candidate, CandidateSet, ROUND_COUNT};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::history::History;
use test_support::cmd;

const CALLS_PER_ROUND: usize = 10_000;
const LONG: History =
    History { call_count: 1_000_000, duration_ms: 1_000_000, period_ms: 3_600_000 };
const SHORT: History = History { call_count: 10, ..LONG };

/// Returns the command for a log with the given entry count.
type FormatCallFn = fn(u64) -> String;

pub fn build_cases() -> Vec<BenchmarkCase> {
    vec![
        build_case("RL.ALLOW admit", CALLS_PER_ROUND, |_| {
            "RL.ALLOW log 1h 1000000000 WITHINFO".to_owned()
        }),
        // The retry time is that of an entry in the middle of the log.
        build_case("RL.ALLOW deny with a retry time", 0, |entry_count| {
            format!("RL.ALLOW log 1h {} WITHINFO", entry_count / 2)
        }),
        // This period starts in the middle of the log.
        build_case("RL.PEEK with a shorter period", CALLS_PER_ROUND, |entry_count| {
            format!("RL.PEEK log 500s {entry_count} WITHINFO")
        }),
        // Measures the search of a mass expiry, without the deallocation.
        build_case("RL.PEEK with all entries expired", CALLS_PER_ROUND, |_| {
            "RL.PEEK log 1ms 1 WITHINFO".to_owned()
        }),
    ]
}

fn build_case(name: &str, allowed_count: usize, format_call: FormatCallFn) -> BenchmarkCase {
    BenchmarkCase::new(format!("{name}, log of 1M entries"), move |environment| {
        let reference = build_candidate(environment, SHORT, format_call, allowed_count);
        CandidateSet::new(environment, [reference], |environment| {
            build_candidate(environment, LONG, format_call, allowed_count)
        })
        .compare(ROUND_COUNT)
    })
}

fn build_candidate(
    environment: &BenchEnvironment,
    history: History,
    format_call: FormatCallFn,
    allowed_count: usize,
) -> Candidate {
    let driver = Driver::new(environment.start_server(Module::Bloomgate), Transport::Pipelined);
    let mut client = driver.server.connect();
    history.replay(&mut client, "log");
    let next_batch = Box::new(move || {
        if history.call_count == SHORT.call_count {
            // Admitted calls have made it longer.
            client.run("DEL log");
            history.replay(&mut client, "log");
        }
        let calls = repeat_n(cmd(&format_call(history.call_count)), CALLS_PER_ROUND);
        Batch {
            count_positives: Box::new(count_admitted),
            ..Batch::new(calls, CALLS_PER_ROUND)
                .with_expected_positives(allowed_count..=allowed_count)
        }
    });
    let name =
        if history.call_count == SHORT.call_count { "Bloomgate's log of 10" } else { "Bloomgate" };
    Candidate { name, driver, next_batch }
}
