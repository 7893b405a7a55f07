//! `BF.MERGE`, against adding the sources' items again with `BF.BULKADD`.

use std::ops::Range;

use redis::Cmd;

use super::BenchmarkCase;
use crate::batch::Batch;
use crate::comparison::{Candidate, CandidateSet, SLOW_CASE_ROUND_COUNT};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::filters::{ERROR_RATE, KEY};
use crate::items::{ID_BYTES, ItemFormat};
use crate::layout::Layout;
use crate::report::Measurement;
use test_support::cmd;

const SOURCE_ITEM_COUNT: u64 = 5_000_000;
const UNION_ITEM_COUNT: u64 = 2 * SOURCE_ITEM_COUNT;
const ITEMS_PER_CALL: usize = 100_000;

pub fn build_cases() -> Vec<BenchmarkCase> {
    let build_case = |(name, layout)| {
        BenchmarkCase::new(
            format!("BF.MERGE of two filters of 5M, {name} layout"),
            move |environment| measure_merge(environment, layout),
        )
    };
    [("default", Layout::Elastic), ("blocked", Layout::Blocked)].map(build_case).into()
}

fn build_bulk_adds(key: &str, numbers: Range<u64>) -> impl Iterator<Item = Cmd> {
    numbers.step_by(ITEMS_PER_CALL).map(move |first| {
        let numbers = (first..).take(ITEMS_PER_CALL);
        let data: Vec<_> = numbers.flat_map(|number| ItemFormat::Ids.generate(number)).collect();
        cmd("BF.BULKADD").arg((key, "WIDTH", ID_BYTES, data)).clone()
    })
}

/// The capacity covers the union. Without one, the union of two such filters exceeds the error rate.
fn measure_merge(environment: &BenchEnvironment, layout: Layout) -> Vec<Measurement> {
    let format_reserve = move |key: &str| {
        let (layout, seed) = (layout.get_creation_option(), "7".repeat(32));
        format!("BF.RESERVE {key} {ERROR_RATE} {UNION_ITEM_COUNT} {layout} SEED {seed}")
    };
    let start_driver = |environment: &BenchEnvironment| {
        Driver::new(environment.start_server(Module::Bloomgate), Transport::Pipelined)
    };
    let unit_count = UNION_ITEM_COUNT as usize;
    let driver = start_driver(environment);
    let mut client = driver.server.connect();
    let next_batch = Box::new(move || {
        client.run_pipeline([format!("DEL {KEY}"), format_reserve(KEY)]);
        let min_new_count = (UNION_ITEM_COUNT as f64 * (1.0 - ERROR_RATE)) as usize;
        Batch::new(build_bulk_adds(KEY, 0..UNION_ITEM_COUNT), unit_count)
            .with_expected_positives(min_new_count..=unit_count)
    });
    let reference = Candidate { name: "BF.BULKADD", driver, next_batch };
    CandidateSet::new(environment, [reference], |environment| {
        let driver = start_driver(environment);
        let mut client = driver.server.connect();
        for (key, first) in [("a", 0), ("b", SOURCE_ITEM_COUNT)] {
            client.assert_ok(format_reserve(key));
            build_bulk_adds(key, first..first + SOURCE_ITEM_COUNT)
                .for_each(|add| _ = client.run(add));
        }
        let next_batch = Box::new(move || {
            client.run(format!("DEL {KEY}"));
            Batch::new([cmd(&format!("BF.MERGE {KEY} 2 a b"))], unit_count)
                .with_expected_positives(1..=1)
        });
        Candidate { name: "Bloomgate", driver, next_batch }
    })
    .compare(SLOW_CASE_ROUND_COUNT)
}
