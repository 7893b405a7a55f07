//! Short calls on many small default filters, where finding the key misses the cache.

use fastrand::Rng;
use redis::Cmd;

use super::BenchmarkCase;
use crate::batch::Batch;
use crate::comparison::{Candidate, CandidateSet, ROUND_COUNT};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::items::{FIRST_ABSENT_NUMBER, FIRST_NEW_NUMBER, ItemFormat};
use test_support::cmd;

const KEY_COUNT: u64 = 200_000;
/// Also the initial item count of each filter.
const ITEMS_PER_CALL: u64 = 5;
const CALLS_PER_ROUND: usize = 10_000;
/// The requested rate, which filters that are far from full stay well within.
const MAX_FALSE_POSITIVE_PERCENT: usize = 1;

type BuildBatchFn = fn(&mut Rng) -> Batch;

pub fn build_cases() -> [BenchmarkCase; 2] {
    [("BF.MEXISTS", build_lookups as BuildBatchFn), ("BF.MADD", build_adds)].map(
        |(command, build_batch)| {
            BenchmarkCase::new(
                format!("{command} x{ITEMS_PER_CALL}, 200,000 keys in random order"),
                move |environment| {
                    let redisbloom = environment.has_module(Module::RedisBloom).then(|| {
                        build_candidate(environment, "RedisBloom", Module::RedisBloom, build_batch)
                    });
                    CandidateSet::new(environment, redisbloom, |environment| {
                        build_candidate(environment, "Bloomgate", Module::Bloomgate, build_batch)
                    })
                    .compare(ROUND_COUNT)
                },
            )
        },
    )
}

fn build_candidate(
    environment: &BenchEnvironment,
    name: &'static str,
    module: Module,
    build_batch: BuildBatchFn,
) -> Candidate {
    let mut driver = Driver::new(environment.start_server(module), Transport::Pipelined);
    driver.time_batch(&build_add_batch(
        (0..KEY_COUNT).map(|key| build_command("BF.MADD", key, key * ITEMS_PER_CALL)),
    ));
    let mut rng = Rng::with_seed(1);
    Candidate { name, driver, next_batch: Box::new(move || build_batch(&mut rng)) }
}

/// Every second call looks up the items that its filter contains.
fn build_lookups(rng: &mut Rng) -> Batch {
    let calls = (0..CALLS_PER_ROUND).map(|index| {
        let key = rng.u64(..KEY_COUNT);
        let offset = if index % 2 == 0 { 0 } else { FIRST_ABSENT_NUMBER };
        build_command("BF.MEXISTS", key, offset + key * ITEMS_PER_CALL)
    });
    let item_count = CALLS_PER_ROUND * ITEMS_PER_CALL as usize;
    let hit_count = item_count / 2;
    Batch::new(calls, item_count).with_expected_positives(
        hit_count..=hit_count + hit_count * MAX_FALSE_POSITIVE_PERCENT / 100,
    )
}

fn build_adds(rng: &mut Rng) -> Batch {
    let add = |_| {
        build_command(
            "BF.MADD",
            rng.u64(..KEY_COUNT),
            rng.u64(FIRST_NEW_NUMBER..2 * FIRST_NEW_NUMBER),
        )
    };
    build_add_batch((0..CALLS_PER_ROUND).map(add))
}

fn build_add_batch(calls: impl Iterator<Item = Cmd>) -> Batch {
    let calls: Vec<_> = calls.collect();
    let item_count = calls.len() * ITEMS_PER_CALL as usize;
    Batch::new(calls, item_count).with_expected_positives(
        item_count - item_count * MAX_FALSE_POSITIVE_PERCENT / 100..=item_count,
    )
}

fn build_command(name: &str, key: u64, first_item: u64) -> Cmd {
    let mut command = cmd(&format!("{name} seen:{key}"));
    for number in first_item..first_item + ITEMS_PER_CALL {
        command.arg(&ItemFormat::Ids.generate(number)[..]);
    }
    command
}
