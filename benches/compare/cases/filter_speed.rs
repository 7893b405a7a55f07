//! Lookups and adds on one filter.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use redis::Cmd;

use super::{BenchmarkCase, TENFOLD};
use crate::batch::Batch;
use crate::comparison::{Candidate, CandidateSet, ROUND_COUNT};
use crate::deployment::Deployment;
use crate::driver::{Driver, Transport, build_lua_call};
use crate::environment::{BenchEnvironment, Module};
use crate::filters::{self, FilterFixture, KEY};
use crate::floors;
use crate::items::{FIRST_ABSENT_NUMBER, FIRST_NEW_NUMBER, ID_BYTES};
use crate::layout::Layout;
use crate::report::Measurement;
use crate::traffic::Traffic;
use test_support::cmd;

/// A case's adds do not make this filter or `LARGE_FILTER` grow.
pub const GROWN_FILTER: NamedFilter = ("grown to 5M", FilterFixture::grown_to(5_000_000));
const LARGE_FILTER: NamedFilter =
    ("reserved for 100M", FilterFixture::reserved(100_000_000, 90_000_000));
const IN_CACHE_FILTER: NamedFilter = ("in cache", FilterFixture::reserved(100_000, 100_000));
const GROWN_TENFOLD_FILTER: NamedFilter = ("grown to 50M", FilterFixture::grown_to(50_000_000));
const LARGE_TENFOLD_FILTER: NamedFilter =
    ("reserved for 1G", FilterFixture::reserved(1_000_000_000, 900_000_000));
/// The reference for a windowed filter: a plain filter with the same capacity.
const WINDOWED: NamedFilter = ("windowed", FilterFixture::reserved(WINDOW_ITEMS, WINDOW_ITEMS / 2));
const WINDOW_ITEMS: u64 = 1_000_000;
const WINDOW: Duration = Duration::from_secs(4);

/// RedisBloom's rate on a grown filter is about twice the 1% requested.
const MAX_FALSE_POSITIVE_PERCENT: usize = 4;

type NamedFilter = (&'static str, FilterFixture);

pub fn build_cases() -> Vec<BenchmarkCase> {
    use Operation::{Add, BulkAdd, BulkExists, Exists, Madd, Mexists};
    let mut workloads = vec![
        FilterWorkload::new(Mexists, GROWN_FILTER).with_set_reference(),
        FilterWorkload::new(Madd, GROWN_FILTER),
        FilterWorkload::new(Mexists, LARGE_FILTER),
        FilterWorkload::new(Madd, LARGE_FILTER),
        FilterWorkload::new(Mexists, IN_CACHE_FILTER).with_set_reference(),
        FilterWorkload::new(Exists, GROWN_FILTER),
        FilterWorkload::new(Add, GROWN_FILTER),
        FilterWorkload::new(Exists, LARGE_FILTER),
        FilterWorkload::new(Add, LARGE_FILTER),
        FilterWorkload::new(Exists, IN_CACHE_FILTER),
        FilterWorkload::new(BulkExists, LARGE_FILTER),
        FilterWorkload::new(BulkAdd, LARGE_FILTER),
    ];
    for filter in [GROWN_FILTER, LARGE_FILTER] {
        workloads.push(FilterWorkload::new(Mexists, filter).with_hits("hits only", 100));
        workloads.push(FilterWorkload::new(Mexists, filter).with_hits("misses only", 0));
    }
    workloads.push(FilterWorkload::new(Mexists, IN_CACHE_FILTER).with_urls());
    for operation in [Mexists, Madd] {
        workloads.push(FilterWorkload::new(operation, GROWN_FILTER).with_urls());
        workloads.push(FilterWorkload::new(operation, LARGE_FILTER).with_redisbloom_layout());
        workloads.push(FilterWorkload::new(operation, GROWN_FILTER).with_redisbloom_layout());
        workloads.push(FilterWorkload::new(operation, WINDOWED));
        workloads.push(FilterWorkload::new(operation, GROWN_TENFOLD_FILTER).with_detail(TENFOLD));
        workloads.push(FilterWorkload::new(operation, LARGE_TENFOLD_FILTER).with_detail(TENFOLD));
    }
    workloads.extend([
        FilterWorkload::new(Mexists, GROWN_FILTER).with_transport("RESP3", Transport::Resp3),
        FilterWorkload::new(Mexists, IN_CACHE_FILTER).with_transport("RESP3", Transport::Resp3),
        FilterWorkload::new(Exists, GROWN_FILTER).with_transport("from Lua", Transport::Lua),
        FilterWorkload::new(Add, GROWN_FILTER).with_transport("from Lua", Transport::Lua),
        FilterWorkload::new(Madd, GROWN_FILTER)
            .with_transport("with a replica", Transport::WithReplica),
        FilterWorkload::new(Add, GROWN_FILTER)
            .with_transport("with a replica", Transport::WithReplica),
        FilterWorkload::new(Exists, GROWN_FILTER)
            .with_transport("50 clients unpipelined", Transport::Unpipelined),
        FilterWorkload::new(Add, GROWN_FILTER)
            .with_transport("50 clients unpipelined", Transport::Unpipelined),
    ]);
    workloads.into_iter().map(FilterWorkload::into_case).collect()
}

pub fn build_elastic_cases() -> Vec<BenchmarkCase> {
    use Operation::{Add, Exists, Madd, Mexists};
    let operations = [Mexists, Madd, Exists, Add];
    let regular = operations
        .map(|operation| FilterWorkload::new(operation, GROWN_FILTER).with_elastic_layout());
    let tenfold = operations.map(|operation| {
        FilterWorkload::new(operation, GROWN_TENFOLD_FILTER)
            .with_elastic_layout()
            .with_detail(TENFOLD)
    });
    regular.into_iter().chain(tenfold).map(FilterWorkload::into_case).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Exists,
    Add,
    Mexists,
    Madd,
    BulkExists,
    BulkAdd,
}

impl Operation {
    fn get_command(self) -> &'static str {
        match self {
            Self::Exists => "BF.EXISTS",
            Self::Add => "BF.ADD",
            Self::Mexists => "BF.MEXISTS",
            Self::Madd => "BF.MADD",
            Self::BulkExists => "BF.BULKEXISTS",
            Self::BulkAdd => "BF.BULKADD",
        }
    }

    fn get_items_per_call(self) -> usize {
        match self {
            Self::Exists | Self::Add => 1,
            Self::Mexists | Self::Madd => 100,
            Self::BulkExists | Self::BulkAdd => 1000,
        }
    }

    fn is_add(self) -> bool {
        matches!(self, Self::Add | Self::Madd | Self::BulkAdd)
    }

    fn is_bulk(self) -> bool {
        matches!(self, Self::BulkExists | Self::BulkAdd)
    }

    /// The equivalent command for modules without bulk commands.
    fn get_non_bulk_command(self) -> &'static str {
        match self {
            Self::BulkExists => Self::Mexists.get_command(),
            Self::BulkAdd => Self::Madd.get_command(),
            other => other.get_command(),
        }
    }
}

#[derive(Clone)]
pub struct FilterWorkload {
    name: String,
    operation: Operation,
    filter: FilterFixture,
    layout: Layout,
    transport: Transport,
    /// The percentage of lookups that are for present items.
    hit_percent: usize,
    deployment: Deployment,
    items_per_call: usize,
    has_floor_reference: bool,
    has_set_reference: bool,
}

impl FilterWorkload {
    pub fn new(operation: Operation, filter: NamedFilter) -> Self {
        Self::with_batch_size(operation.get_items_per_call(), operation, filter)
    }

    pub fn with_batch_size(
        items_per_call: usize,
        operation: Operation,
        (filter_name, filter): NamedFilter,
    ) -> Self {
        let name = match (operation.get_command(), items_per_call) {
            (command, 1) => format!("{command}, {filter_name}"),
            (command, items) => format!("{command} x{items}, {filter_name}"),
        };
        Self {
            name,
            operation,
            filter,
            layout: Layout::Blocked,
            transport: Transport::Pipelined,
            hit_percent: 50,
            deployment: Deployment::Plain,
            items_per_call,
            has_floor_reference: true,
            has_set_reference: false,
        }
    }

    fn with_detail(mut self, detail: &str) -> Self {
        self.name = format!("{}, {detail}", self.name);
        self
    }

    fn with_set_reference(mut self) -> Self {
        self.has_set_reference = true;
        self
    }

    fn with_hits(mut self, detail: &str, percent: usize) -> Self {
        self.hit_percent = percent;
        self.with_detail(detail)
    }

    fn with_urls(mut self) -> Self {
        self.filter = self.filter.with_urls();
        self.with_detail("URLs")
    }

    fn with_redisbloom_layout(mut self) -> Self {
        self.layout = Layout::RedisBloomCompatible;
        self.with_detail("redisbloom layout")
    }

    pub fn with_elastic_layout(mut self) -> Self {
        self.layout = Layout::Elastic;
        self.with_detail("default layout")
    }

    /// Runs on `deployment`, with the peer as the only reference.
    pub fn with_deployment(mut self, deployment: Deployment) -> Self {
        self.deployment = deployment;
        self.has_floor_reference = false;
        self.with_detail(deployment.name())
    }

    pub fn into_case(self) -> BenchmarkCase {
        BenchmarkCase::new(self.name.clone(), move |environment| self.measure(environment))
    }

    fn with_transport(mut self, detail: &str, transport: Transport) -> Self {
        self.transport = transport;
        self.with_detail(detail)
    }

    fn measure(&self, environment: &BenchEnvironment) -> Vec<Measurement> {
        let non_bulk_command = self.operation.get_non_bulk_command();
        let mut references = Vec::new();
        if environment.can_deploy(Module::RedisBloom, self.deployment) {
            references.push(self.build_filter_candidate(
                environment,
                "RedisBloom",
                Layout::RedisBloom,
                non_bulk_command,
            ));
        }
        if self.has_set_reference {
            references.push(self.build_set_candidate(environment));
        }
        if self.has_floor_reference {
            references.push(self.build_floor_candidate(environment));
            let is_large = self.filter.item_count > WINDOW_ITEMS;
            if is_large && self.transport == Transport::Pipelined && !self.operation.is_bulk() {
                references.push(self.build_memory_floor_candidate(environment));
            }
        }
        let is_windowed = self.filter == WINDOWED.1;
        if is_windowed {
            references.push(self.build_filter_candidate(
                environment,
                "Bloomgate's plain filter",
                self.layout,
                non_bulk_command,
            ));
        }
        let streams = Rc::default();
        let build_candidate = |environment: &BenchEnvironment| {
            if is_windowed {
                self.build_window_candidate(environment, Rc::clone(&streams))
            } else {
                self.build_filter_candidate(
                    environment,
                    "Bloomgate",
                    self.layout,
                    self.operation.get_command(),
                )
            }
        };
        CandidateSet::new(environment, references, build_candidate).compare(ROUND_COUNT)
    }

    fn build_filter_candidate(
        &self,
        environment: &BenchEnvironment,
        name: &'static str,
        layout: Layout,
        command: &str,
    ) -> Candidate {
        let driver = Driver::new(
            environment.deploy_server(layout.get_module(), self.deployment),
            self.transport,
        );
        self.filter.load(environment, layout, &driver.server);
        self.build_candidate(name, driver, command)
    }

    fn build_set_candidate(&self, environment: &BenchEnvironment) -> Candidate {
        let driver = Driver::new(environment.start_server(Module::None), self.transport);
        let mut client = driver.server.connect();
        filters::add_items(
            &mut client,
            "SADD",
            self.filter.items,
            self.filter.get_present_indexes(),
        );
        self.build_candidate("SMISMEMBER", driver, "SMISMEMBER")
    }

    fn build_floor_candidate(&self, environment: &BenchEnvironment) -> Candidate {
        let (command, positive_count) = match self.operation {
            Operation::Mexists | Operation::Madd => ("FLOOR.MANY", self.get_items_per_round()),
            _ => ("FLOOR.ONE", self.get_items_per_round() / self.items_per_call),
        };
        expect_positives(
            self.build_candidate(
                "floor",
                floors::start_reply_floor(environment, self.transport, KEY),
                command,
            ),
            positive_count,
        )
    }

    fn build_memory_floor_candidate(&self, environment: &BenchEnvironment) -> Candidate {
        let driver = floors::start_memory_floor(
            environment,
            self.filter.capacity.unwrap_or(self.filter.item_count),
        );
        let command = if self.operation.is_add() { "FLOOR.MARK" } else { "FLOOR.PROBE" };
        expect_positives(
            self.build_candidate("memory floor", driver, command),
            self.get_items_per_round(),
        )
    }

    /// `streams` is the traffic of all windowed candidates, which must not pause during this warm-up.
    fn build_window_candidate(
        &self,
        environment: &BenchEnvironment,
        streams: Rc<RefCell<Vec<Traffic>>>,
    ) -> Candidate {
        let driver = Driver::new(environment.start_server(Module::Bloomgate), self.transport);
        let index = streams.borrow().len();
        streams.borrow_mut().push(Traffic::new(&driver.server, self.layout, WINDOW, WINDOW_ITEMS));
        Traffic::warm_up(&mut streams.borrow_mut());
        let mut generator = self.build_generator(&driver, self.operation.get_command());
        let (is_add, items) = (self.operation.is_add(), self.get_items_per_round());
        let next_batch = Box::new(move || {
            let traffic = &mut streams.borrow_mut()[index];
            if is_add {
                return generator.build_adds(traffic.take_due_indexes(items as u64));
            }
            traffic.add_due_items();
            generator.build_lookups(traffic.get_recent_indexes())
        });
        Candidate { name: "Bloomgate", driver, next_batch }
    }

    fn build_candidate(&self, name: &'static str, driver: Driver, command: &str) -> Candidate {
        let mut generator = self.build_generator(&driver, command);
        let (is_add, items) = (self.operation.is_add(), self.get_items_per_round() as u64);
        let present_indexes = self.filter.get_present_indexes();
        let mut next_number = FIRST_NEW_NUMBER;
        let next_batch = Box::new(move || {
            if !is_add {
                return generator.build_lookups(present_indexes.clone());
            }
            next_number += items;
            generator.build_adds(next_number - items..next_number)
        });
        Candidate { name, driver, next_batch }
    }

    fn build_generator(&self, driver: &Driver, command: &str) -> BatchGenerator {
        let mut prefix = match self.transport {
            Transport::Lua => build_lua_call(&driver.server, command),
            _ => cmd(command),
        };
        prefix.arg(KEY);
        BatchGenerator {
            workload: self.clone(),
            prefix,
            is_bulk: self.operation.is_bulk() && command != self.operation.get_non_bulk_command(),
            rng: fastrand::Rng::with_seed(1),
        }
    }

    /// Enough for a round of some tens of milliseconds.
    fn get_items_per_round(&self) -> usize {
        match (self.transport, self.items_per_call) {
            (Transport::Unpipelined, _) => 5_000,
            (_, ..=5) => 20_000,
            _ if self.filter == WINDOWED.1 => 40_000,
            _ => 100_000,
        }
    }
}

fn expect_positives(
    Candidate { name, driver, mut next_batch }: Candidate,
    positive_count: usize,
) -> Candidate {
    Candidate {
        name,
        driver,
        next_batch: Box::new(move || {
            next_batch().with_expected_positives(positive_count..=positive_count)
        }),
    }
}

/// Generates batches. Every candidate's generator yields the same items.
struct BatchGenerator {
    workload: FilterWorkload,
    /// The command's arguments up to and including the key.
    prefix: Cmd,
    is_bulk: bool,
    rng: fastrand::Rng,
}

impl BatchGenerator {
    fn build_adds(&self, indexes: Range<u64>) -> Batch {
        let batch = self.build_batch(&indexes.collect::<Vec<_>>());
        let items = batch.unit_count;
        batch.with_expected_positives(items - items * MAX_FALSE_POSITIVE_PERCENT / 100..=items)
    }

    fn build_lookups(&mut self, present: Range<u64>) -> Batch {
        let items = self.workload.get_items_per_round();
        let hit_count = items * self.workload.hit_percent / 100;
        let source = |index| {
            if index < hit_count { present.clone() } else { FIRST_ABSENT_NUMBER..FIRST_NEW_NUMBER }
        };
        let mut indexes: Vec<_> = (0..items).map(|index| self.rng.u64(source(index))).collect();
        self.rng.shuffle(&mut indexes);
        let false_positives = (items - hit_count) * MAX_FALSE_POSITIVE_PERCENT / 100;
        self.build_batch(&indexes).with_expected_positives(hit_count..=hit_count + false_positives)
    }

    fn build_batch(&self, indexes: &[u64]) -> Batch {
        let command = |indexes: &[u64]| {
            let generate = |&number: &u64| self.workload.filter.items.generate(number);
            let items: Vec<_> = indexes.iter().map(generate).collect();
            let mut command = self.prefix.clone();
            if self.is_bulk {
                command.arg("WIDTH").arg(ID_BYTES).arg(items.concat());
            } else {
                command.arg(items);
            }
            command
        };
        let calls = indexes.chunks(self.workload.items_per_call);
        Batch::new(calls.map(command), indexes.len())
    }
}
