//! Operations on whole filters: creating many, and RDB save and load.

use redis::Cmd;

use super::BenchmarkCase;
use super::filter_speed::GROWN_FILTER;
use crate::batch::Batch;
use crate::comparison::{Candidate, CandidateSet, SLOW_CASE_ROUND_COUNT};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::items::ItemFormat;
use crate::layout::Layout;
use crate::report::Measurement;
use test_support::{Server, cmd};

const LOAD_COMMAND: &str = "DEBUG RELOAD NOSAVE";
const SMALL_FILTER_COUNT: usize = 100_000;
/// The size of the value that the floor module stores instead of a filter with one item.
const FLOOR_VALUE_BYTES: usize = 56;

pub fn build_cases() -> Vec<BenchmarkCase> {
    let mut cases = build_layout_cases(Layout::Blocked, "");
    let reserve = |environment: &BenchEnvironment| {
        measure_creation(environment, Layout::Blocked, build_reserve, build_floor_reserve)
    };
    cases.insert(1, BenchmarkCase::new("Create 100,000 filters, by BF.RESERVE", reserve));
    cases
}

pub fn build_elastic_cases() -> Vec<BenchmarkCase> {
    build_layout_cases(Layout::Elastic, ", default layout")
}

fn build_layout_cases(layout: Layout, suffix: &str) -> Vec<BenchmarkCase> {
    let create = move |environment: &BenchEnvironment| {
        measure_creation(environment, layout, build_first_add, build_floor_first_add)
    };
    let mut cases =
        vec![BenchmarkCase::new(format!("Create 100,000 filters, by BF.ADD{suffix}"), create)];
    for (verb, command) in [("save", "SAVE"), ("load", LOAD_COMMAND)] {
        let (name, fixture) = GROWN_FILTER;
        cases.push(BenchmarkCase::new(format!("RDB {verb}, {name}{suffix}"), move |environment| {
            measure_rdb(
                environment,
                layout,
                command,
                fixture.item_count as usize,
                |environment, layout, server| {
                    fixture.load(environment, layout, server);
                },
            )
        }));
        cases.push(BenchmarkCase::new(
            format!("RDB {verb}, 100,000 filters{suffix}"),
            move |environment| {
                measure_rdb(environment, layout, command, SMALL_FILTER_COUNT, |_, _, server| {
                    create_small_filters(server)
                })
            },
        ));
    }
    cases
}

/// Creates default filters with one item each.
pub fn create_small_filters(server: &Server) {
    let replies = server.connect().run_pipeline((0..SMALL_FILTER_COUNT).map(build_first_add));
    Batch::new([], SMALL_FILTER_COUNT).check_replies(&replies);
}

fn build_first_add(key_index: usize) -> Cmd {
    let mut command = cmd(&format!("BF.ADD seen:{key_index}"));
    command.arg(ItemFormat::Ids.generate(key_index as u64));
    command
}

fn build_floor_first_add(key_index: usize) -> Cmd {
    cmd(&format!("FLOOR.CREATE seen:{key_index} {FLOOR_VALUE_BYTES}"))
}

/// Capacities vary, so that caching one sizing result does not help.
fn get_capacity(key_index: usize) -> usize {
    100 + key_index % 900
}

fn build_reserve(key_index: usize) -> Cmd {
    cmd(&format!("BF.RESERVE seen:{key_index} 0.001 {}", get_capacity(key_index)))
}

/// `BF.RESERVE` allocates immediately: two bytes per item at an error rate of 0.001.
fn build_floor_reserve(key_index: usize) -> Cmd {
    cmd(&format!("FLOOR.CREATE seen:{key_index} {} 0.001", 2 * get_capacity(key_index)))
}

type BuildCommandFn = fn(usize) -> Cmd;

fn measure_creation(
    environment: &BenchEnvironment,
    layout: Layout,
    build_command: BuildCommandFn,
    build_floor_command: BuildCommandFn,
) -> Vec<Measurement> {
    let generate_batches =
        |build_command: BuildCommandFn, server: &Server| -> Box<dyn FnMut() -> Batch> {
            let mut client = server.connect();
            Box::new(move || {
                client.assert_ok("FLUSHALL SYNC");
                Batch::new((0..SMALL_FILTER_COUNT).map(build_command), SMALL_FILTER_COUNT)
            })
        };
    let driver = Driver::new(environment.start_server(Module::Floor), Transport::Pipelined);
    let floor = Candidate {
        name: "creating floor",
        next_batch: generate_batches(build_floor_command, &driver.server),
        driver,
    };
    compare_with_redisbloom(environment, layout, Some(floor), |_, _, server| {
        generate_batches(build_command, server)
    })
}

/// Measures the duration of `command`, divided by `unit_count` (items or keys).
fn measure_rdb(
    environment: &BenchEnvironment,
    layout: Layout,
    command: &'static str,
    unit_count: usize,
    fill: impl Fn(&BenchEnvironment, Layout, &Server),
) -> Vec<Measurement> {
    compare_with_redisbloom(environment, layout, None, |environment, layout, server| {
        fill(environment, layout, server);
        let mut client = server.connect();
        client.assert_ok("SAVE");
        let key_count = client.query_int("DBSIZE");
        Box::new(move || {
            assert_eq!(client.query_int("DBSIZE"), key_count);
            if command == LOAD_COMMAND {
                // Reproduces a load at startup: no old keys to free, and no mapped pages to reuse.
                client.assert_ok("FLUSHALL SYNC");
                client.assert_ok("MEMORY PURGE");
            }
            Batch::new([cmd(command)], unit_count).with_expected_positives(1..=1)
        })
    })
}

fn compare_with_redisbloom(
    environment: &BenchEnvironment,
    layout: Layout,
    floor: Option<Candidate>,
    prepare: impl Fn(&BenchEnvironment, Layout, &Server) -> Box<dyn FnMut() -> Batch>,
) -> Vec<Measurement> {
    let build_candidate = |environment: &BenchEnvironment, name, layout: Layout| {
        let driver =
            Driver::new(environment.start_server(layout.get_module()), Transport::Pipelined);
        layout.set_as_default(&driver.server);
        Candidate { name, next_batch: prepare(environment, layout, &driver.server), driver }
    };
    let redisbloom = environment
        .has_module(Module::RedisBloom)
        .then(|| build_candidate(environment, "RedisBloom", Layout::RedisBloom));
    CandidateSet::new(environment, redisbloom.into_iter().chain(floor), |environment| {
        build_candidate(environment, "Bloomgate", layout)
    })
    .compare(SLOW_CASE_ROUND_COUNT)
}
