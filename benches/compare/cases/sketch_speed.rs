//! Count-min sketches, top-k, t-digests and cuckoo filters in RedisBloom's format.

use fastrand::Rng;
use redis::{Cmd, Value};

use super::BenchmarkCase;
use crate::batch::Batch;
use crate::comparison::{Candidate, CandidateSet, ROUND_COUNT};
use crate::driver::{Driver, Transport};
use crate::environment::{BenchEnvironment, Module};
use crate::floors;
use crate::items::ItemFormat;
use crate::report::Measurement;
use test_support::cmd;

const ITEMS_PER_ROUND: usize = 50_000;

/// Generates one item of a command.
#[derive(Clone, Copy)]
enum ItemGenerator {
    /// Any of 2^40 ids.
    Id,
    IdAndIncrement,
    /// One of 100,000 ids, the nth about 1/n as often as the first.
    SkewedId,
    Latency,
    Fraction,
}

impl ItemGenerator {
    fn append_to(self, command: &mut Cmd, rng: &mut Rng) {
        match self {
            Self::Id => command.arg(ItemFormat::Ids.generate(rng.u64(..1 << 40))),
            Self::IdAndIncrement => {
                command.arg(ItemFormat::Ids.generate(rng.u64(..1 << 40))).arg(1)
            }
            Self::SkewedId => command.arg(ItemFormat::Ids.generate(1e5_f64.powf(rng.f64()) as u64)),
            Self::Latency => command.arg(format!("{:.3}", rng.f64().powf(-0.7))),
            Self::Fraction => command.arg(format!("{:.3}", rng.f64())),
        };
    }
}

/// A command's prefix, and the generator of the items that follow it.
#[derive(Clone, Copy)]
struct CommandTemplate(&'static str, ItemGenerator);

impl CommandTemplate {
    fn build_batch(self, items_per_call: usize, item_count: usize, rng: &mut Rng) -> Batch {
        let call = |_| {
            let mut command = cmd(self.0);
            (0..items_per_call).for_each(|_| self.1.append_to(&mut command, rng));
            command
        };
        // The reply must have one element per item, or be a single value such as `OK`.
        let count_positives =
            Box::new(move |reply: &Value| reply.as_sequence().map_or(items_per_call, <[_]>::len));
        Batch {
            count_positives,
            ..Batch::new((0..item_count / items_per_call).map(call), item_count)
        }
    }
}

#[derive(Clone, Copy)]
struct SketchFixture {
    name: &'static str,
    create_command: &'static str,
    write: CommandTemplate,
    /// Enough items to have written every page.
    fill_item_count: usize,
}

const CMS_INCRBY: CommandTemplate = CommandTemplate("CMS.INCRBY k", ItemGenerator::IdAndIncrement);
const CF_INSERT: CommandTemplate = CommandTemplate("CF.INSERT k ITEMS", ItemGenerator::Id);

const LARGE_CMS: SketchFixture = SketchFixture {
    name: "200 MB",
    create_command: "CMS.INITBYDIM k 10000000 5",
    write: CMS_INCRBY,
    fill_item_count: 200_000,
};
const SMALL_CMS: SketchFixture =
    SketchFixture { name: "in cache", create_command: "CMS.INITBYDIM k 2000 5", ..LARGE_CMS };
const LARGE_TOPK: SketchFixture = SketchFixture {
    name: "200 MB",
    create_command: "TOPK.RESERVE k 100 5000000 5 0.9",
    write: CommandTemplate("TOPK.ADD k", ItemGenerator::Id),
    fill_item_count: 200_000,
};
const SMALL_TOPK: SketchFixture = SketchFixture {
    name: "in cache",
    create_command: "TOPK.RESERVE k 100 1000 5 0.9",
    write: CommandTemplate("TOPK.ADD k", ItemGenerator::SkewedId),
    ..LARGE_TOPK
};
const DEFAULT_TOPK: SketchFixture =
    SketchFixture { name: "k = 10", create_command: "TOPK.RESERVE k 10", ..SMALL_TOPK };
const LONG_TOPK: SketchFixture = SketchFixture {
    name: "k = 1,000",
    create_command: "TOPK.RESERVE k 1000 4000 5 0.9",
    ..SMALL_TOPK
};
const LARGE_CUCKOO: SketchFixture = SketchFixture {
    name: "imported, 200 MB",
    create_command: "CF.RESERVE k 200000000 BUCKETSIZE 3",
    write: CF_INSERT,
    fill_item_count: 600_000,
};
const SMALL_CUCKOO: SketchFixture = SketchFixture {
    name: "imported, in cache",
    create_command: "CF.RESERVE k 1000000",
    fill_item_count: 10_000,
    ..LARGE_CUCKOO
};
const DIGEST: SketchFixture = SketchFixture {
    name: "compression 100",
    create_command: "TDIGEST.CREATE k",
    write: CommandTemplate("TDIGEST.ADD k", ItemGenerator::Latency),
    fill_item_count: 200_000,
};
const FINE_DIGEST: SketchFixture = SketchFixture {
    name: "compression 1,000",
    create_command: "TDIGEST.CREATE k COMPRESSION 1000",
    ..DIGEST
};

pub fn build_cases() -> Vec<BenchmarkCase> {
    let (cms_query, cf_query) = (
        CommandTemplate("CMS.QUERY k", ItemGenerator::Id),
        CommandTemplate("CF.MEXISTS k", ItemGenerator::Id),
    );
    let (topk_query, quantile) = (
        CommandTemplate("TOPK.QUERY k", ItemGenerator::SkewedId),
        CommandTemplate("TDIGEST.QUANTILE k", ItemGenerator::Fraction),
    );
    let write_workload =
        |sketch: SketchFixture, items_per_call| (sketch, sketch.write, items_per_call);
    let workloads = [
        write_workload(LARGE_CMS, 100),
        (LARGE_CMS, cms_query, 100),
        write_workload(LARGE_TOPK, 100),
        write_workload(LARGE_CUCKOO, 100),
        (LARGE_CUCKOO, cf_query, 100),
        write_workload(SMALL_CMS, 100),
        (SMALL_CMS, cms_query, 100),
        write_workload(SMALL_TOPK, 100),
        write_workload(DEFAULT_TOPK, 100),
        write_workload(SMALL_CUCKOO, 100),
        (SMALL_CUCKOO, cf_query, 100),
        (DEFAULT_TOPK, topk_query, 100),
        (LONG_TOPK, topk_query, 100),
        write_workload(DIGEST, 100),
        write_workload(DIGEST, 1),
        write_workload(FINE_DIGEST, 1),
        (DIGEST, quantile, 1),
    ];
    let build_case =
        |(sketch, template, items_per_call): (SketchFixture, CommandTemplate, usize)| {
            let command = template.0.split(' ').next().unwrap_or_default();
            let name = format!("{command} × {items_per_call}, {}", sketch.name);
            BenchmarkCase::new(name, move |environment| {
                measure_sketch(environment, sketch, template, items_per_call)
            })
        };
    let merge_cases = [10, 100, 10_000].map(|value_count| {
        BenchmarkCase::new(
            format!("TDIGEST.MERGE of two digests of {value_count} values"),
            move |environment| measure_digest_merge(environment, value_count),
        )
    });
    workloads.into_iter().map(build_case).chain(merge_cases).collect()
}

/// The sources vary from call to call, or the CPU would learn the outcome of every comparison.
fn measure_digest_merge(environment: &BenchEnvironment, value_count: usize) -> Vec<Measurement> {
    const SOURCE_COUNT: usize = 50;
    const CALL_COUNT: usize = 5000;
    let build_candidate = |environment: &BenchEnvironment, name, module| {
        let driver = Driver::new(environment.start_server(module), Transport::Pipelined);
        let (mut client, mut rng) = (driver.server.connect(), Rng::with_seed(1));
        for source in 0..SOURCE_COUNT {
            client.assert_ok(format!("TDIGEST.CREATE source:{source}"));
            let mut add = cmd(&format!("TDIGEST.ADD source:{source}"));
            (0..value_count).for_each(|_| ItemGenerator::Latency.append_to(&mut add, &mut rng));
            client.assert_ok(add);
        }
        let next_batch = Box::new(move || {
            let build_merge = |_| {
                let [first, second] = [(); 2].map(|()| rng.usize(..SOURCE_COUNT));
                cmd(&format!("TDIGEST.MERGE k 2 source:{first} source:{second} OVERRIDE"))
            };
            Batch::new((0..CALL_COUNT).map(build_merge), CALL_COUNT)
        });
        Candidate { name, driver, next_batch }
    };
    let redisbloom = environment
        .has_module(Module::RedisBloom)
        .then(|| build_candidate(environment, "RedisBloom", Module::RedisBloom));
    CandidateSet::new(environment, redisbloom, |environment| {
        build_candidate(environment, "Bloomgate", Module::Bloomgate)
    })
    .compare(ROUND_COUNT)
}

fn measure_sketch(
    environment: &BenchEnvironment,
    sketch: SketchFixture,
    template: CommandTemplate,
    items_per_call: usize,
) -> Vec<Measurement> {
    let build_candidate = |environment: &BenchEnvironment, name, module| {
        let mut driver = Driver::new(environment.start_server(module), Transport::Pipelined);
        let (mut client, mut rng) = (driver.server.connect(), Rng::with_seed(1));
        if module == Module::Bloomgate {
            client.assert_ok("CONFIG SET bf.layout redisbloom");
        }
        client.assert_ok(sketch.create_command);
        driver.time_batch(&sketch.write.build_batch(100, sketch.fill_item_count, &mut rng));
        let next_batch =
            Box::new(move || template.build_batch(items_per_call, ITEMS_PER_ROUND, &mut rng));
        Candidate { name, driver, next_batch }
    };
    let mut references = Vec::new();
    if environment.has_module(Module::RedisBloom) {
        references.push(build_candidate(environment, "RedisBloom", Module::RedisBloom));
    }
    let floor = match template.1 {
        ItemGenerator::Id | ItemGenerator::SkewedId => Some("FLOOR.MANY k"),
        ItemGenerator::Latency | ItemGenerator::Fraction => Some("FLOOR.ONE k"),
        ItemGenerator::IdAndIncrement => None,
    };
    references.extend(floor.map(|prefix| {
        let mut rng = Rng::with_seed(1);
        let next_batch = Box::new(move || {
            CommandTemplate(prefix, template.1).build_batch(
                items_per_call,
                ITEMS_PER_ROUND,
                &mut rng,
            )
        });
        Candidate {
            name: "floor",
            driver: floors::start_reply_floor(environment, Transport::Pipelined, "k"),
            next_batch,
        }
    }));
    CandidateSet::new(environment, references, |environment| {
        build_candidate(environment, "Bloomgate", Module::Bloomgate)
    })
    .compare(ROUND_COUNT)
}
