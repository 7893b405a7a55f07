//! Adds to a default filter that has grown until `maxmemory` rejected an item.

use std::ops::Range;

use redis::{Cmd, Value};

use super::BenchmarkCase;
use crate::batch::Batch;
use crate::comparison::{Candidate, CandidateSet};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::items::ItemFormat;
use crate::report::Measurement;
use test_support::{cmd, get_error_text};

const ITEM_COUNT: u64 = 100_000;
const ROUND_COUNT: usize = 9;

pub fn build_cases() -> Vec<BenchmarkCase> {
    let build_case = |(name, prefix): (&str, &'static str)| {
        BenchmarkCase::new(format!("{name} × 100,000, present, at maxmemory"), move |environment| {
            measure_at_maxmemory(environment, prefix)
        })
    };
    [("BF.MADD", "BF.MADD k"), ("CF.INSERTNX", "CF.INSERTNX k ITEMS")].map(build_case).into()
}

fn build_command(prefix: &str, numbers: Range<u64>) -> Cmd {
    let mut command = cmd(prefix);
    numbers.for_each(|number| _ = command.arg(&ItemFormat::Ids.generate(number)[..]));
    command
}

/// Times the same command on the same filter, with the limit and after it has been removed.
fn measure_at_maxmemory(environment: &BenchEnvironment, prefix: &'static str) -> Vec<Measurement> {
    let prepare_server = |environment: &BenchEnvironment, name, maxmemory: &str| {
        let server = environment.start_server(Module::Bloomgate);
        let mut client = server.connect();
        client.assert_ok("CONFIG SET maxmemory 40mb");
        client.assert_ok("CONFIG SET maxmemory-policy allkeys-lru");
        let is_rejected = |first: u64| {
            let reply = client.try_run_pipeline([build_command(prefix, first..first + ITEM_COUNT)]);
            let [Value::Array(results)] = &reply[..] else { panic!("{reply:?}") };
            results.iter().filter_map(get_error_text).any(|error| error.starts_with("OOM"))
        };
        assert!((0..20_000_000).step_by(ITEM_COUNT as usize).any(is_rejected));
        client.assert_ok(format!("CONFIG SET maxmemory {maxmemory}"));
        let next_batch = Box::new(move || {
            Batch::new([build_command(prefix, 0..ITEM_COUNT)], ITEM_COUNT as usize)
                .with_expected_positives(0..=0)
        });
        Candidate { name, driver: Driver::new(server, Transport::Pipelined), next_batch }
    };
    let reference = prepare_server(environment, "no maxmemory", "0");
    CandidateSet::new(environment, [reference], |environment| {
        prepare_server(environment, "Bloomgate", "40mb")
    })
    .compare(ROUND_COUNT)
}
