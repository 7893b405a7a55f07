//! Memory use of limiters.

use super::{BenchmarkCase, compare_memory, measure_bytes_per_key};
use crate::batch::Batch;
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::history::History;
use crate::limiters::{CallGenerator, Limiter, PERIOD_SECONDS, format_key};
use crate::policies::format_call_id;
use crate::report::{Measurement, Metric};
use test_support::cmd;

pub fn build_cases() -> Vec<BenchmarkCase> {
    // A key's share of the server's hash tables depends on how full they are. These
    // counts fill them to three quarters, midway between two resizes.
    vec![
        build_case("5", 5, 6144),
        build_case("100", 100, 1536),
        build_case("1,000,000", 1_000_000, 1),
        BenchmarkCase::new("Memory, limiter with a calendar rule alone, 50 calls", |environment| {
            measure_rule(environment, "MONTH 1000 TZ Europe/Berlin")
        }),
        BenchmarkCase::new("Memory, limiter with a bucket alone, 50 calls", |environment| {
            measure_rule(environment, "BUCKET 1000 10 1h")
        }),
        BenchmarkCase::new("Memory, each of 6,144 open calls on a key", measure_open_calls),
        BenchmarkCase::new(
            "Memory, limiter with 1,000,000 calls in 60 s, each with an ID",
            measure_million_ids,
        ),
    ]
}

fn build_case(count_label: &str, call_count: u64, key_count: u64) -> BenchmarkCase {
    BenchmarkCase::new(
        format!("Memory, limiter with {count_label} calls in 60 s"),
        move |environment| {
            let (bytes, reference_bytes) = (
                measure_sliding_log(environment, call_count, key_count),
                measure_sorted_set(environment, call_count, key_count),
            );
            vec![compare_memory(Limiter::SortedSet.name(), bytes, reference_bytes)]
        },
    )
}

fn measure_rule(environment: &BenchEnvironment, rule: &str) -> Vec<Measurement> {
    const KEY_COUNT: u64 = 6144;
    let format_call = |number| format!("RL.ALLOW {} {rule}", format_key(number % KEY_COUNT));
    vec![Measurement::new(
        Metric::Memory,
        measure_after_calls(environment, KEY_COUNT * 50, format_call),
        None,
    )]
}

fn measure_open_calls(environment: &BenchEnvironment) -> Vec<Measurement> {
    const CALL_COUNT: u64 = 6144;
    let format_call =
        |number| format!("RL.ALLOW slots CONCURRENT {CALL_COUNT} ID {}", format_call_id(number));
    vec![Measurement::new(
        Metric::Memory,
        measure_after_calls(environment, CALL_COUNT, format_call) / CALL_COUNT as f64,
        None,
    )]
}

fn measure_million_ids(environment: &BenchEnvironment) -> Vec<Measurement> {
    const CALL_COUNT: u64 = 1_000_000;
    let format_call = |number| {
        format!("RL.ALLOW {} 60 {CALL_COUNT} ID {}", format_key(0), format_call_id(number))
    };
    let (bytes, reference_bytes) = (
        measure_after_calls(environment, CALL_COUNT, format_call),
        measure_sorted_set(environment, CALL_COUNT, 1),
    );
    vec![compare_memory(Limiter::SortedSet.name(), bytes, reference_bytes)]
}

/// Returns the bytes per key after `call_count` calls, which must all be allowed.
fn measure_after_calls(
    environment: &BenchEnvironment,
    call_count: u64,
    format_call: impl Fn(u64) -> String,
) -> f64 {
    let mut driver = Driver::new(environment.start_server(Module::Bloomgate), Transport::Pipelined);
    driver.time_batch(&Batch::new(
        (0..call_count).map(|number| cmd(&format_call(number))),
        call_count as usize,
    ));
    measure_bytes_per_key(&driver.into_server())
}

/// The calls are spread over the minute, since the deltas between timestamps use memory.
fn measure_sliding_log(environment: &BenchEnvironment, call_count: u64, key_count: u64) -> f64 {
    let server = environment.start_server(Module::Bloomgate);
    let history = History { call_count, duration_ms: 60_000, period_ms: PERIOD_SECONDS * 1000 };
    let mut client = server.connect();
    (0..key_count).for_each(|key| history.replay(&mut client, &format_key(key)));
    drop(client);
    measure_bytes_per_key(&server)
}

/// A sorted set's size does not depend on the timestamps.
fn measure_sorted_set(environment: &BenchEnvironment, call_count: u64, key_count: u64) -> f64 {
    const BATCH_SIZE: u64 = 50_000;
    let mut driver = Driver::new(environment.start_server(Module::None), Transport::Pipelined);
    let mut generator = CallGenerator::new(
        Limiter::SortedSet,
        &driver.server,
        Transport::Pipelined,
        key_count,
        call_count,
    );
    let total = call_count * key_count;
    for sent_count in (0..total).step_by(BATCH_SIZE as usize) {
        driver.time_batch(&generator.build_batch(BATCH_SIZE.min(total - sent_count) as usize));
    }
    measure_bytes_per_key(&driver.into_server())
}
