//! The benchmark cases, in groups.

mod cuckoo;
mod default_memory;
mod filter_memory;
mod filter_speed;
mod keyspace;
mod limiter_memory;
mod limiter_speed;
mod long_log;
mod many_filters;
mod maxmemory;
mod merge;
mod policy_speed;
mod servers;
mod sketch_speed;
mod small_filters;
mod stalls;
mod waiters;

use crate::environment::{BenchEnvironment, Module};
use crate::report::{Measurement, Metric};
use test_support::{Client, Server, wait_until};

/// Tags the cases with ten times the usual data size. They take minutes, so they run only if the
/// pattern that matches their name also contains this tag.
const TENFOLD: &str = "tenfold";

/// The memory group runs first, since it caches the filters that scaled up from a small initial
/// capacity, which other cases load.
const GROUPS: [(&str, &[CaseBuilder]); 8] = [
    (
        "memory",
        &[
            default_memory::build_cases,
            filter_memory::build_cases,
            cuckoo::build_memory_cases,
            limiter_memory::build_cases,
        ],
    ),
    (
        "elastic",
        &[
            filter_speed::build_elastic_cases,
            small_filters::build_cases,
            keyspace::build_elastic_cases,
            cuckoo::build_speed_cases,
            merge::build_cases,
        ],
    ),
    ("bloom", &[filter_speed::build_cases, keyspace::build_cases]),
    ("sketches", &[sketch_speed::build_cases]),
    ("limiter", &[limiter_speed::build_cases, long_log::build_cases, waiters::build_cases]),
    ("policies", &[policy_speed::build_cases]),
    ("servers", &[servers::build_cases, maxmemory::build_cases]),
    ("stalls", &[stalls::build_cases]),
];

type CaseBuilder = fn() -> Vec<BenchmarkCase>;
type MeasureFn = dyn Fn(&BenchEnvironment) -> Vec<Measurement>;

pub struct BenchmarkCase {
    pub group: &'static str,
    pub name: String,
    pub measure: Box<MeasureFn>,
}

impl BenchmarkCase {
    fn new(
        name: impl Into<String>,
        measure: impl Fn(&BenchEnvironment) -> Vec<Measurement> + 'static,
    ) -> Self {
        Self { group: "", name: name.into(), measure: Box::new(measure) }
    }

    /// `patterns` is a `|`-separated list of group names and substrings of case names.
    pub fn matches(&self, patterns: &str) -> bool {
        let name = self.name.to_lowercase();
        let matches_pattern = |pattern: &str| {
            let is_group = GROUPS.iter().any(|&(group, _)| group == pattern);
            let is_match = if is_group { self.group == pattern } else { name.contains(pattern) };
            is_match && name.contains(TENFOLD) == pattern.contains(TENFOLD)
        };
        // An empty pattern matches every case that is not `TENFOLD`.
        patterns.to_lowercase().split('|').any(matches_pattern)
    }
}

pub fn build_all() -> Vec<BenchmarkCase> {
    let build_group = |(group, builders): (&'static str, &'static [CaseBuilder])| {
        builders
            .iter()
            .flat_map(|build_cases| build_cases())
            .map(move |case| BenchmarkCase { group, ..case })
    };
    GROUPS.into_iter().flat_map(build_group).collect()
}

fn compare_memory(reference: &'static str, bytes: f64, reference_bytes: f64) -> Measurement {
    Measurement::new(Metric::Memory, bytes, Some((reference, reference_bytes)))
}

/// Waits until the other clients have disconnected, since their buffers count toward `used_memory`.
fn connect_as_only_client(server: &Server) -> Client {
    let mut client = server.connect();
    wait_until("the other clients have disconnected", || {
        client.get_info("clients")["connected_clients"] == "1"
    });
    client
}

/// Starts a server whose `used_memory` grows only with the data.
fn start_memory_server(environment: &BenchEnvironment, module: Module) -> Server {
    let server = environment.start_server(module);
    let mut client = server.connect();
    client.assert_ok("CONFIG SET slowlog-log-slower-than -1");
    if server.program().has_version(7, 0) {
        client.assert_ok("CONFIG SET latency-tracking no");
    }
    server
}

/// A new connection's buffers have the same size each time, so they cancel in a difference.
fn get_used_memory(server: &Server) -> f64 {
    connect_as_only_client(server).get_info("memory")["used_memory"].parse().unwrap()
}

/// Flushes the server, and divides the decrease in `used_memory` by the key count. Unlike the
/// increase while filling, this excludes the clients' buffers.
fn measure_bytes_per_key(server: &Server) -> f64 {
    let mut client = connect_as_only_client(server);
    let key_count = client.query_int("DBSIZE");
    let mut get_memory_after = |command: &str| -> f64 {
        client.assert_ok(command);
        client.get_info("memory")["used_memory"].parse().unwrap()
    };
    // A command's first call allocates its latency histogram, so warm up on an empty database.
    get_memory_after("SELECT 1");
    get_memory_after("FLUSHDB SYNC");
    let initial_bytes = get_memory_after("SELECT 0");
    // Fractions of a byte are measurement noise.
    ((initial_bytes - get_memory_after("FLUSHDB SYNC")) / key_count as f64).round()
}
