//! Memory use of reserved, grown and windowed filters.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::keyspace::create_small_filters;
use super::{BenchmarkCase, compare_memory, measure_bytes_per_key};
use crate::environment::{BenchEnvironment, Module};
use crate::filters::{self, ERROR_RATE, FilterFixture, KEY};
use crate::items::ItemFormat;
use crate::layout::Layout;
use crate::report::{Measurement, Metric};
use crate::traffic::{Traffic, reserve_windowed};
use test_support::{Client, Server};

const WINDOW: Duration = Duration::from_secs(2);
const WINDOW_ITEMS: u64 = 100_000;

/// Sends traffic to a windowed filter, and returns its peak size in bytes.
type MeasurePeakFn = fn(&Server, Layout) -> f64;

pub fn build_cases() -> Vec<BenchmarkCase> {
    let mut cases = Vec::new();
    for rate in ["0.1", "0.01", "1e-4", "1e-6", "1e-9", "1e-12"] {
        let name = format!("Memory by BF.INFO, reserved for 1M at {rate}");
        cases.push(BenchmarkCase::new(name, move |environment| {
            compare_with_redisbloom(environment, |_, server| {
                let mut client = server.connect();
                client.assert_ok(format!("BF.RESERVE {KEY} {rate} 1000000"));
                client.query_ints(format!("BF.INFO {KEY} SIZE"))[0] as f64
            })
        }));
    }
    for millions in [1, 10] {
        let filter = FilterFixture::grown_to(millions * 1_000_000);
        cases.push(BenchmarkCase::new(
            format!("Memory, grown to {millions}M"),
            move |environment| {
                compare_with_redisbloom(environment, |layout, server| {
                    filter.load(environment, layout, server);
                    measure_bytes_per_key(server)
                })
            },
        ));
    }
    cases.push(BenchmarkCase::new("Memory, blocked filter with one item", |environment| {
        compare_with_redisbloom(environment, |layout, server| {
            layout.set_as_default(server);
            create_small_filters(server);
            measure_bytes_per_key(server)
        })
    }));
    cases.push(BenchmarkCase::new("Memory at its peak, windowed, steady traffic", |environment| {
        compare_with_plain_filter(environment, measure_steady_peak)
    }));
    cases.push(BenchmarkCase::new(
        "Memory at its peak, windowed, constant repeats",
        |environment| compare_with_plain_filter(environment, measure_repeat_peak),
    ));
    let patterns: [(&str, MeasurePeakFn); 2] =
        [("steady traffic", measure_steady_peak), ("constant repeats", measure_repeat_peak)];
    for (traffic, measure_peak) in patterns {
        cases.push(BenchmarkCase::new(
            format!("Memory at its peak, default window, {traffic}"),
            move |environment| {
                let [elastic, blocked] = [Layout::Elastic, Layout::Blocked].map(|layout| {
                    measure_peak(&environment.start_server(Module::Bloomgate), layout) * 8.0
                        / WINDOW_ITEMS as f64
                });
                vec![Measurement::new(
                    Metric::Bits,
                    elastic,
                    Some(("Bloomgate's blocked window", blocked)),
                )]
            },
        ));
    }
    cases
}

fn compare_with_redisbloom(
    environment: &BenchEnvironment,
    measure: impl Fn(Layout, &Server) -> f64,
) -> Vec<Measurement> {
    let measure_layout =
        |layout: Layout| measure(layout, &environment.start_server(layout.get_module()));
    let reference = environment
        .has_module(Module::RedisBloom)
        .then(|| ("RedisBloom", measure_layout(Layout::RedisBloom)));
    vec![Measurement::new(Metric::Memory, measure_layout(Layout::Blocked), reference)]
}

fn compare_with_plain_filter(
    environment: &BenchEnvironment,
    measure_peak: MeasurePeakFn,
) -> Vec<Measurement> {
    let server = environment.start_server(Module::Bloomgate);
    let windowed = measure_peak(&server, Layout::Blocked);
    let mut client = server.connect();
    client.assert_ok("FLUSHALL");
    client.assert_ok(format!("BF.RESERVE {KEY} {ERROR_RATE} {WINDOW_ITEMS}"));
    vec![compare_memory("Bloomgate's plain filter", windowed, get_memory_usage(&mut client))]
}

fn measure_steady_peak(server: &Server, layout: Layout) -> f64 {
    let mut streams = [Traffic::new(server, layout, WINDOW, WINDOW_ITEMS)];
    Traffic::warm_up(&mut streams);
    sample_peak(server, WINDOW, || streams[0].add_due_items())
}

fn measure_repeat_peak(server: &Server, layout: Layout) -> f64 {
    let mut client = server.connect();
    reserve_windowed(&mut client, layout, WINDOW, WINDOW_ITEMS);
    sample_peak(server, WINDOW * 2, || {
        filters::add_items(&mut client, "BF.MADD", ItemFormat::Ids, 0..WINDOW_ITEMS);
        sleep(WINDOW / 50);
    })
}

fn sample_peak(server: &Server, duration: Duration, mut step: impl FnMut()) -> f64 {
    let (mut client, start_time) = (server.connect(), Instant::now());
    let mut peak = 0.0_f64;
    while start_time.elapsed() < duration {
        step();
        peak = peak.max(get_memory_usage(&mut client));
    }
    peak
}

/// Unlike `used_memory`, this can be sampled while client buffers change size.
fn get_memory_usage(client: &mut Client) -> f64 {
    client.query_int(format!("MEMORY USAGE {KEY}")) as f64
}
