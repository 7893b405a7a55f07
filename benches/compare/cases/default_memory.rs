//! Memory use of filters with default settings, from 5 items to 50 million.

use std::iter::repeat_n;

use super::{BenchmarkCase, get_used_memory, measure_bytes_per_key, start_memory_server};
use crate::batch::Batch;
use crate::environment::{BenchEnvironment, Module};
use crate::fill::fill_filter;
use crate::filters::{FilterFixture, KEY};
use crate::items::ItemFormat;
use crate::layout::Layout;
use crate::report::{Measurement, Metric};
use test_support::{Server, cmd};

const MIN_LARGE_SIZE: u64 = 100_000;
const MAX_SIZE: u64 = 50_000_000;
const TABLE_SIZE_COUNT: usize = 20;
/// The chart has more sizes than the table, since RedisBloom's memory doubles in steps.
const POINTS_PER_SIZE: usize = 4;
/// This many keys fill the server's hash table to three quarters, midway between two resizes.
const KEY_COUNT: usize = 6144;

pub fn build_cases() -> Vec<BenchmarkCase> {
    vec![
        BenchmarkCase::new("Memory, default filter as it grows", measure_curve),
        BenchmarkCase::new("Memory, small filters of 10 to 10,000 items", measure_small_sizes),
        BenchmarkCase::new("Memory, default filter with 5 items", |environment| {
            measure_small_filters(environment, &[5; KEY_COUNT])
        }),
        BenchmarkCase::new("Memory, 20,000 default filters of Pareto sizes", |environment| {
            measure_small_filters(environment, &generate_pareto_sizes(20_000))
        }),
        BenchmarkCase::new("Memory, default window with 5 items", |environment| {
            let server = start_memory_server(environment, Module::Bloomgate);
            create_filters(&server, "BF.INSERT", "WINDOW 1h ITEMS", repeat_n(5, KEY_COUNT));
            vec![Measurement::new(Metric::Memory, measure_bytes_per_key(&server), None)]
        }),
        BenchmarkCase::new("RSS, one default filter grown to 40M items, in bytes", |environment| {
            measure_rss(environment, |server| {
                fill_filter(server, &format!("BF.MADD {KEY}"), ItemFormat::Ids, 0..40_000_000);
            })
        }),
        BenchmarkCase::new(
            "RSS, 15,000 default filters grown in lockstep to 2,000 items, in bytes",
            |environment| measure_rss(environment, grow_filters_in_lockstep),
        ),
    ]
}

/// Compares `used_memory` with the increase in RSS right after `grow`. The second measurement is
/// the RSS alone, for the comparison with the baseline.
fn measure_rss(environment: &BenchEnvironment, grow: fn(&Server)) -> Vec<Measurement> {
    let server = start_memory_server(environment, Module::Bloomgate);
    let empty_rss = read_rss_bytes(&server);
    grow(&server);
    let rss = read_rss_bytes(&server) - empty_rss;
    vec![
        Measurement::new(Metric::Memory, get_used_memory(&server), Some(("RSS", rss))),
        Measurement::new(Metric::Memory, rss, None).with_detail("RSS"),
    ]
}

/// From the kernel, since `used_memory_rss` is updated only by the server's cron.
fn read_rss_bytes(server: &Server) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let rss = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    1024.0 * rss.trim_end_matches("kB").trim().parse::<f64>().unwrap()
}

fn grow_filters_in_lockstep(server: &Server) {
    const STEP_ITEMS: u64 = 100;
    let mut client = server.connect();
    for first in (0..2000).step_by(STEP_ITEMS as usize) {
        let data: Vec<u8> = (first..first + STEP_ITEMS).flat_map(u64::to_le_bytes).collect();
        for key in 0..15_000 {
            client.query_int(cmd(&format!("BF.BULKADD seen:{key} WIDTH 8 COUNT")).arg(&data));
        }
    }
}

/// Returns the results for Bloomgate and, if `PEER_BLOOM` is set, for RedisBloom.
fn measure_both<T>(
    environment: &BenchEnvironment,
    measure: impl Fn(Layout, &Server) -> T,
) -> (T, Option<T>) {
    let measure_layout =
        |layout: Layout| measure(layout, &start_memory_server(environment, layout.get_module()));
    (
        measure_layout(Layout::Elastic),
        environment.has_module(Module::RedisBloom).then(|| measure_layout(Layout::RedisBloom)),
    )
}

fn build_measurement(metric: Metric, bloomgate: f64, redisbloom: Option<f64>) -> Measurement {
    Measurement::new(metric, bloomgate, redisbloom.map(|redisbloom| ("RedisBloom", redisbloom)))
}

fn measure_small_filters(environment: &BenchEnvironment, sizes: &[u64]) -> Vec<Measurement> {
    let (bloomgate, redisbloom) = measure_both(environment, |_, server| {
        measure_bytes_per_filter(server, sizes.iter().copied())
    });
    vec![build_measurement(Metric::Memory, bloomgate, redisbloom)]
}

/// One row for each of 24 sizes, and their geometric mean.
fn measure_small_sizes(environment: &BenchEnvironment) -> Vec<Measurement> {
    let sizes = generate_geometric_sizes(10, 10_000, 23);
    let (bloomgate, redisbloom) = measure_both(environment, |_, server| {
        let mut bytes: Vec<_> =
            sizes.iter().map(|&size| measure_small_size(server, size)).collect();
        bytes.push((bytes.iter().map(|bytes| bytes.ln()).sum::<f64>() / sizes.len() as f64).exp());
        bytes
    });
    let details = sizes.iter().map(|size| format!("{size} items")).chain(["geometric mean".into()]);
    let build_row = |(index, detail): (usize, String)| {
        let redisbloom = redisbloom.as_ref().map(|bytes| bytes[index]);
        build_measurement(Metric::Memory, bloomgate[index], redisbloom).with_detail(detail)
    };
    details.enumerate().map(build_row).collect()
}

/// Evenly spaced quantiles of 5 × Pareto(0.9), up to 50,000. Random draws would let the few
/// largest filters decide the mean.
fn generate_pareto_sizes(filter_count: u32) -> Vec<u64> {
    let size = |rank| 5.0 * ((f64::from(rank) + 0.5) / f64::from(filter_count)).powf(-1.0 / 0.9);
    (0..filter_count).map(|rank| (size(rank) as u64).min(50_000)).collect()
}

fn measure_bytes_per_filter(server: &Server, sizes: impl Iterator<Item = u64>) -> f64 {
    create_filters(server, "BF.MADD", "", sizes);
    measure_bytes_per_key(server)
}

/// Creates one filter for each of `sizes`, with one command each.
fn create_filters(server: &Server, command: &str, options: &str, sizes: impl Iterator<Item = u64>) {
    let mut numbers = 0..;
    let calls = sizes.enumerate().map(|(key, size)| {
        let mut call = cmd(&format!("{command} seen:{key} {options}"));
        for number in numbers.by_ref().take(size as usize) {
            call.arg(&ItemFormat::Ids.generate(number)[..]);
        }
        call
    });
    let replies = server.connect().run_pipeline(calls);
    let item_count = numbers.start as usize;
    // RedisBloom reports up to about 2% of new items as present.
    Batch::new([], item_count)
        .with_expected_positives(item_count - item_count / 25..=item_count)
        .check_replies(&replies);
}

fn measure_curve(environment: &BenchEnvironment) -> Vec<Measurement> {
    let mut small = generate_geometric_sizes(10, MIN_LARGE_SIZE, 80);
    small.pop();
    let large = generate_geometric_sizes(
        MIN_LARGE_SIZE,
        MAX_SIZE,
        (TABLE_SIZE_COUNT - 1) * POINTS_PER_SIZE,
    );
    let sizes = [&small[..], &large].concat();
    let (bloomgate, redisbloom) = measure_both(environment, |layout, server| {
        let mut bytes: Vec<_> =
            small.iter().map(|&size| measure_small_size(server, size)).collect();
        bytes.extend(measure_growth(server, &large));
        FilterFixture::grown_to(MAX_SIZE).cache_dump(environment, layout, server);
        bytes.iter().zip(&sizes).map(|(bytes, &size)| bytes * 8.0 / size as f64).collect::<Vec<_>>()
    });

    let build_point = |metric, index: usize| {
        build_measurement(metric, bloomgate[index], redisbloom.as_ref().map(|all| all[index]))
    };
    let table_indexes = || (small.len()..sizes.len()).step_by(POINTS_PER_SIZE);
    let mean =
        |bits: &Vec<f64>| table_indexes().map(|i| bits[i]).sum::<f64>() / TABLE_SIZE_COUNT as f64;
    let maximum = |bits: &Vec<f64>| table_indexes().map(|index| bits[index]).fold(0.0, f64::max);

    let mut results: Vec<_> =
        (0..sizes.len()).map(|i| build_point(Metric::Curve(sizes[i]), i)).collect();
    results.extend(
        table_indexes()
            .map(|i| build_point(Metric::Bits, i).with_detail(format!("{} items", sizes[i]))),
    );
    results.push(
        build_measurement(Metric::Bits, mean(&bloomgate), redisbloom.as_ref().map(mean))
            .with_detail("mean"),
    );
    results.push(
        build_measurement(Metric::Bits, maximum(&bloomgate), redisbloom.as_ref().map(maximum))
            .with_detail("maximum"),
    );
    results
}

/// Distinct whole numbers from `first` to `last`, in steps of equal ratio.
fn generate_geometric_sizes(first: u64, last: u64, steps: usize) -> Vec<u64> {
    let ratio = (last as f64 / first as f64).powf(1.0 / steps as f64);
    let size = |step| (first as f64 * ratio.powi(step as i32)).round() as u64;
    let mut sizes: Vec<_> = (0..=steps).map(size).collect();
    sizes.dedup();
    sizes
}

/// Returns the mean of many filters, since one is smaller than the noise in `used_memory`.
fn measure_small_size(server: &Server, size: u64) -> f64 {
    // Halving the keys keeps the hash table equally full.
    let key_count = (KEY_COUNT / size.next_power_of_two() as usize).max(3);
    measure_bytes_per_filter(server, repeat_n(size, key_count))
}

/// Grows one filter, and reads the increase in `used_memory` at each size.
fn measure_growth(server: &Server, sizes: &[u64]) -> Vec<f64> {
    let grow = |numbers| fill_filter(server, &format!("BF.MADD {KEY}"), ItemFormat::Ids, numbers);
    // Excludes what the server and the module allocate on first use.
    grow(0..MIN_LARGE_SIZE);
    server.connect().assert_ok("FLUSHALL SYNC");
    let initial_bytes = get_used_memory(server);
    let mut item_count = 0;
    let measure_at_size = |&size: &u64| {
        grow(item_count..size);
        item_count = size;
        get_used_memory(server) - initial_bytes
    };
    sizes.iter().map(measure_at_size).collect()
}
