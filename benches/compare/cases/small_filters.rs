//! Calls of 100 items on default filters of 50 to 2,000 items, as with one filter per user.

use std::ops::Range;

use redis::Cmd;
use test_support::{Client, cmd};

use super::BenchmarkCase;
use crate::batch::Batch;
use crate::comparison::{Candidate, CandidateSet, ROUND_COUNT};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::floors;
use crate::items::{FIRST_ABSENT_NUMBER, FIRST_NEW_NUMBER, ID_BYTES, ItemFormat};

const SIZES: [u64; 5] = [50, 150, 400, 1000, 2000];
/// Each round makes one call per key.
const KEY_COUNT: u64 = 500;
const ITEMS_PER_CALL: u64 = 100;
const ITEM_COUNT: usize = (KEY_COUNT * ITEMS_PER_CALL) as usize;
/// RedisBloom reports up to about 2% of new items as present.
const MAX_FALSE_POSITIVES: usize = ITEM_COUNT / 25;

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Lookup,
    /// RedisBloom has no bulk call, so it runs [`Self::Lookup`].
    BulkLookup,
    Add,
}

pub fn build_cases() -> Vec<BenchmarkCase> {
    let operations = [
        ("BF.MEXISTS", Operation::Lookup),
        ("BF.BULKEXISTS", Operation::BulkLookup),
        ("BF.MADD", Operation::Add),
    ];
    let build_case = |(command, operation), size| {
        let name = format!("{command} x{ITEMS_PER_CALL}, small filters of {size} items");
        BenchmarkCase::new(name, move |environment| {
            let redisbloom = environment
                .has_module(Module::RedisBloom)
                .then(|| build_candidate(environment, Module::RedisBloom, operation, size));
            let floor = build_floor_candidate(environment, operation, size);
            CandidateSet::new(environment, redisbloom.into_iter().chain([floor]), |environment| {
                build_candidate(environment, Module::Bloomgate, operation, size)
            })
            .compare(ROUND_COUNT)
        })
    };
    operations.into_iter().flat_map(|pair| SIZES.map(|size| build_case(pair, size))).collect()
}

fn build_candidate(
    environment: &BenchEnvironment,
    module: Module,
    operation: Operation,
    size: u64,
) -> Candidate {
    let is_redisbloom = matches!(module, Module::RedisBloom);
    let driver = Driver::new(environment.start_server(module), Transport::Pipelined);
    let mut client = driver.server.connect();
    create_filters(&mut client, size);
    let next_batch = move || match operation {
        Operation::Add => {
            create_filters(&mut client, size);
            let add = |key| build_add(key, FIRST_NEW_NUMBER + key * ITEMS_PER_CALL, ITEMS_PER_CALL);
            Batch::new((0..KEY_COUNT).map(add), ITEM_COUNT)
                .with_expected_positives(ITEM_COUNT - MAX_FALSE_POSITIVES..=ITEM_COUNT)
        }
        _ => {
            let is_bulk = operation == Operation::BulkLookup && !is_redisbloom;
            let command = if is_bulk { "BF.BULKEXISTS" } else { "BF.MEXISTS" };
            Batch::new(
                (0..KEY_COUNT).map(|key| build_lookup(command, key, size, is_bulk)),
                ITEM_COUNT,
            )
            .with_expected_positives(ITEM_COUNT / 2..=ITEM_COUNT / 2 + MAX_FALSE_POSITIVES)
        }
    };
    let name = if is_redisbloom { "RedisBloom" } else { "Bloomgate" };
    Candidate { name, driver, next_batch: Box::new(next_batch) }
}

/// Receives the calls of a lookup, opens their keys, and replies.
fn build_floor_candidate(
    environment: &BenchEnvironment,
    operation: Operation,
    size: u64,
) -> Candidate {
    let is_bulk = operation == Operation::BulkLookup;
    let (command, reply_count) =
        if is_bulk { ("FLOOR.ONE", KEY_COUNT as usize) } else { ("FLOOR.MANY", ITEM_COUNT) };
    let next_batch = Box::new(move || {
        let calls = (0..KEY_COUNT).map(|key| build_lookup(command, key, size, is_bulk));
        Batch::new(calls, ITEM_COUNT).with_expected_positives(reply_count..=reply_count)
    });
    let driver = floors::start_reply_floor(environment, Transport::Pipelined, "seen:0");
    Candidate { name: "floor", driver, next_batch }
}

fn generate_items(numbers: Range<u64>) -> Vec<Vec<u8>> {
    numbers.map(|number| ItemFormat::Ids.generate(number)).collect()
}

fn build_add(key: u64, first_number: u64, item_count: u64) -> Cmd {
    let mut command = cmd(&format!("BF.MADD seen:{key}"));
    command.arg(generate_items(first_number..first_number + item_count));
    command
}

/// Replaces all keys with filters of `size` items.
fn create_filters(client: &mut Client, size: u64) {
    client.assert_ok("FLUSHALL SYNC");
    client.run_pipeline((0..KEY_COUNT).map(|key| build_add(key, key * size, size)));
}

/// Half of the items are present, in random order.
fn build_lookup(command: &str, key: u64, size: u64, is_bulk: bool) -> Cmd {
    let mut rng = fastrand::Rng::with_seed(key);
    let mut items: Vec<_> = (0..ITEMS_PER_CALL / 2)
        .flat_map(|_| {
            [key * size + rng.u64(..size), rng.u64(FIRST_ABSENT_NUMBER..FIRST_NEW_NUMBER)]
        })
        .map(|number| ItemFormat::Ids.generate(number))
        .collect();
    rng.shuffle(&mut items);
    match is_bulk {
        true => cmd(&format!("{command} seen:{key} WIDTH {ID_BYTES}")).arg(items.concat()).clone(),
        false => cmd(&format!("{command} seen:{key}")).arg(items).clone(),
    }
}
