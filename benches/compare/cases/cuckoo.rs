//! `CF` filters that start small and grow, in the default layout.

use std::ops::Range;

use fastrand::Rng;
use redis::ConnectionLike;

use super::{BenchmarkCase, get_used_memory, start_memory_server};
use crate::batch::Batch;
use crate::comparison::{Candidate, CandidateSet, ROUND_COUNT};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::fill::fill_filter;
use crate::filters::{ERROR_RATE, KEY};
use crate::floors;
use crate::items::{FIRST_ABSENT_NUMBER, FIRST_NEW_NUMBER, ItemFormat};
use crate::report::{Measurement, Metric};
use test_support::{Server, cmd};

const GROWN_ITEM_COUNT: u64 = 5_000_000;
const FLOOR: &str = "memory floor";
const ITEMS_PER_ROUND: u64 = 50_000;
/// Each of the dozen or more layers that RedisBloom adds has a false positive rate of up to 1.6%.
const PEER_ERROR_RATE: f64 = 0.3;

pub fn build_speed_cases() -> Vec<BenchmarkCase> {
    let mut cases = vec![BenchmarkCase::new("CF grown to 5M, default layout", measure_speed)];
    for (layout, suffix) in [("auto", "default layout"), ("redisbloom", "imported")] {
        for command in ["CF.ADD", "CF.DEL"] {
            cases.push(BenchmarkCase::new(
                format!("{command}, grown to 100,000, {suffix}"),
                move |environment| measure_single_calls(environment, command, layout),
            ));
        }
    }
    cases
}

/// RedisBloom's default filter rejects items long before a million, so there is no reference.
pub fn build_memory_cases() -> Vec<BenchmarkCase> {
    vec![BenchmarkCase::new("Memory, default CF", measure_memory)]
}

fn format_insert_prefix() -> String {
    format!("CF.INSERT {KEY} ITEMS")
}

fn build_batch(prefix: &str, items_per_call: usize, numbers: impl Iterator<Item = u64>) -> Batch {
    let items: Vec<_> = numbers.map(|number| ItemFormat::Ids.generate(number)).collect();
    let call = |items: &[Vec<u8>]| {
        let mut call = cmd(prefix);
        call.arg(items);
        call
    };
    Batch::new(items.chunks(items_per_call).map(call), items.len())
}

/// Half of the lookups are for items in `present`.
fn build_lookups(present: Range<u64>, error_rate: f64, rng: &mut Rng) -> Batch {
    let sources = [present, FIRST_ABSENT_NUMBER..FIRST_NEW_NUMBER];
    let pick_number = |index| rng.u64(sources[index as usize % 2].clone());
    let mut numbers: Vec<_> = (0..ITEMS_PER_ROUND).map(pick_number).collect();
    rng.shuffle(&mut numbers);
    let hit_count = numbers.len() / 2;
    // The margin is five standard errors of the count of false positives.
    let expected_errors = hit_count as f64 * error_rate;
    let max_errors = (expected_errors + 5.0 * expected_errors.sqrt()) as usize;
    build_batch(&format!("CF.MEXISTS {KEY}"), 100, numbers.into_iter())
        .with_expected_positives(hit_count..=hit_count + max_errors)
}

/// Growing the filters is slow, so lookups and then inserts run on the same ones.
fn measure_speed(environment: &BenchEnvironment) -> Vec<Measurement> {
    let build_candidate = |environment: &BenchEnvironment, name, module, error_rate| {
        let driver = Driver::new(environment.start_server(module), Transport::Pipelined);
        driver.server.connect().assert_ok(format!("CF.RESERVE {KEY} 1024 EXPANSION 2"));
        fill_filter(&driver.server, &format_insert_prefix(), ItemFormat::Ids, 0..GROWN_ITEM_COUNT);
        let mut rng = Rng::with_seed(1);
        let next_batch = Box::new(move || build_lookups(0..GROWN_ITEM_COUNT, error_rate, &mut rng));
        Candidate { name, driver, next_batch }
    };
    let mut references = Vec::new();
    if environment.has_module(Module::RedisBloom) {
        references.push(build_candidate(
            environment,
            "RedisBloom",
            Module::RedisBloom,
            PEER_ERROR_RATE,
        ));
    }
    let generate_new_items = |prefix: String| -> Box<dyn FnMut() -> Batch> {
        let mut numbers = FIRST_NEW_NUMBER..;
        Box::new(move || build_batch(&prefix, 100, numbers.by_ref().take(ITEMS_PER_ROUND as usize)))
    };
    let (driver, next_batch) = (
        floors::start_memory_floor(environment, GROWN_ITEM_COUNT),
        generate_new_items(format!("FLOOR.PROBE {KEY}")),
    );
    references.push(Candidate { name: FLOOR, driver, next_batch });
    let mut candidates = CandidateSet::new(environment, references, |environment| {
        build_candidate(environment, "Bloomgate", Module::Bloomgate, ERROR_RATE)
    });
    let lookup_results = candidates.compare(ROUND_COUNT);

    for candidate in candidates.iter_mut() {
        let prefix = if candidate.name == FLOOR {
            format!("FLOOR.MARK {KEY}")
        } else {
            format_insert_prefix()
        };
        candidate.next_batch = generate_new_items(prefix);
    }
    let insert_results = candidates.compare(ROUND_COUNT);
    let lookup_results =
        lookup_results.into_iter().map(|result| result.with_detail("CF.MEXISTS x100"));
    lookup_results
        .chain(insert_results.into_iter().map(|result| result.with_detail("CF.INSERT x100")))
        .collect()
}

/// Each round times `command` on the same items, after the opposite command has undone the last.
fn measure_single_calls(
    environment: &BenchEnvironment,
    command: &'static str,
    layout: &str,
) -> Vec<Measurement> {
    const ITEM_COUNT: u64 = 100_000;
    const CALL_COUNT: u64 = 10_000;
    let build_calls = |command: &str| {
        build_batch(&format!("{command} {KEY}"), 1, FIRST_NEW_NUMBER..FIRST_NEW_NUMBER + CALL_COUNT)
    };
    let build_candidate = |environment: &BenchEnvironment, name, module| {
        let mut driver = Driver::new(environment.start_server(module), Transport::Pipelined);
        let mut client = driver.server.connect();
        if module == Module::Bloomgate {
            client.assert_ok(format!("CONFIG SET bf.layout {layout}"));
        }
        client.assert_ok(format!("CF.RESERVE {KEY} 1024 EXPANSION 2"));
        fill_filter(&driver.server, &format_insert_prefix(), ItemFormat::Ids, 0..ITEM_COUNT);
        let opposite_command = if command == "CF.ADD" { "CF.DEL" } else { "CF.ADD" };
        if command == "CF.ADD" {
            driver.time_batch(&build_calls(command));
        }
        let next_batch = Box::new(move || {
            let calls = build_calls(opposite_command).calls;
            client.connection.req_packed_commands(&calls.concat(), 0, calls.len()).unwrap();
            // A cuckoo filter can delete another item's fingerprint, which is then not found.
            let call_count = CALL_COUNT as usize;
            build_calls(command).with_expected_positives(call_count * 99 / 100..=call_count)
        });
        Candidate { name, driver, next_batch }
    };
    let redisbloom = environment
        .has_module(Module::RedisBloom)
        .then(|| build_candidate(environment, "RedisBloom", Module::RedisBloom));
    let floor = Candidate {
        name: FLOOR,
        driver: floors::start_memory_floor(environment, ITEM_COUNT),
        next_batch: Box::new(move || build_calls("FLOOR.MARK")),
    };
    CandidateSet::new(environment, redisbloom.into_iter().chain([floor]), |environment| {
        build_candidate(environment, "Bloomgate", Module::Bloomgate)
    })
    .compare(ROUND_COUNT)
}

fn measure_memory(environment: &BenchEnvironment) -> Vec<Measurement> {
    const FULL_ITEM_COUNT: u64 = 1_000_000;
    const REMAINING_ITEM_COUNT: u64 = FULL_ITEM_COUNT / 10;
    let server = start_memory_server(environment, Module::Bloomgate);
    // Excludes what the server and the module allocate on first use.
    fill_filter(&server, &format_insert_prefix(), ItemFormat::Ids, 0..10_000);
    server.connect().assert_ok("FLUSHALL SYNC");
    let initial_bytes = get_used_memory(&server);

    let measure = |server: &Server, item_count: u64, detail: &str| {
        run_batch(server, &build_lookups(0..item_count, ERROR_RATE, &mut Rng::with_seed(1)));
        let bytes = get_used_memory(server) - initial_bytes;
        [(Metric::Memory, bytes), (Metric::Bits, bytes * 8.0 / item_count as f64)]
            .map(|(metric, value)| Measurement::new(metric, value, None).with_detail(detail))
    };
    fill_filter(&server, &format_insert_prefix(), ItemFormat::Ids, 0..FULL_ITEM_COUNT);
    let full_results = measure(&server, FULL_ITEM_COUNT, "1M items");
    for first in (REMAINING_ITEM_COUNT..FULL_ITEM_COUNT).step_by(REMAINING_ITEM_COUNT as usize) {
        run_batch(
            &server,
            &build_batch(&format!("CF.DEL {KEY}"), 1, first..first + REMAINING_ITEM_COUNT),
        );
    }
    full_results
        .into_iter()
        .chain(measure(&server, REMAINING_ITEM_COUNT, "after deleting 90%"))
        .collect()
}

/// Checks a batch over a connection that is closed afterwards.
fn run_batch(server: &Server, batch: &Batch) {
    let (mut client, calls) = (server.connect(), &batch.calls);
    batch.check_replies(
        &client.connection.req_packed_commands(&calls.concat(), 0, calls.len()).unwrap(),
    );
}
