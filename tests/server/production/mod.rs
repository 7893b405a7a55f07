//! Production scenarios: crashes, failover, clusters, corrupt data and memory limits.
//!
//! `make stress` runs the same tests at full scale, and prints their measurements.

mod cluster;
mod crashes;
mod expected_state;
mod host;
mod large;
mod load;
mod memory;
mod panics;
mod restore;
mod resync;
mod sample_values;
mod samples;
mod sketch_load;

use std::ops::Range;

use redis::Cmd;

use crate::filter::scan_chunks;
use crate::limiter::encode_record;
use test_support::{Client, Server, cmd};

const MIB: i64 = 1 << 20;

/// Returns `full` if `STRESS` is set, and `quick` otherwise.
fn select_quick_or_stress<T>(quick: T, full: T) -> T {
    if std::env::var_os("STRESS").is_some() { full } else { quick }
}

/// Builds a bulk `COUNT` command with `items` as 8-byte little-endian data.
fn build_bulk_command(command: &str, key: &str, items: impl IntoIterator<Item = u64>) -> Cmd {
    let data: Vec<_> = items.into_iter().map(u64::to_le_bytes).collect();
    let mut command = cmd(&format!("{command} {key} WIDTH 8 COUNT"));
    command.arg(data.as_flattened());
    command
}

/// Runs a bulk command on `items` in batches, and returns the sum of the counts.
fn count_bulk(client: &mut Client, command: &str, key: &str, items: Range<u64>) -> u64 {
    const BATCH_SIZE: u64 = 1 << 20;
    let batch = |start| build_bulk_command(command, key, start..items.end.min(start + BATCH_SIZE));
    items.clone().step_by(BATCH_SIZE as usize).map(|start| client.query::<u64>(batch(start))).sum()
}

/// Builds the `RL.APPLY` of a one-day limiter with one unit in each of the last `entry_count`
/// milliseconds.
fn build_log_command(key: &str, now_ms: u64, entry_count: u64) -> Cmd {
    const DAY_MS: u64 = 86_400_000;
    let header = [now_ms, DAY_MS, 2 * DAY_MS, 0, 0, entry_count];
    let mut command = cmd(&format!("RL.APPLY {key}"));
    command.arg(encode_record(1, header.into_iter().chain((1..2 * entry_count).map(|_| 1))));
    command
}

/// Creates a non-scaling filter slightly larger than `bytes`.
fn reserve_filter_of_size(client: &mut Client, key: &str, bytes: i64) {
    let estimate = client.query_map("BF.ESTIMATE 0.01 100000000 NONSCALING");
    let bytes_per_item = estimate["bytes"].parse::<f64>().unwrap() / 1e8;
    let capacity = (1.002 * bytes as f64 / bytes_per_item) as u64;
    client.assert_ok(format!("BF.RESERVE {key} 0.01 {capacity} NONSCALING"));
}

fn get_filter_size(client: &mut Client, key: &str) -> i64 {
    client.query_ints(format!("BF.INFO {key} SIZE"))[0]
}

/// Returns the peak resident set size (`VmHWM`) of the server process.
fn get_peak_resident_bytes(server: &Server) -> i64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    1024 * peak.trim_end_matches("kB").trim().parse::<i64>().unwrap()
}
