//! The limiter's commands. Cases that need an exact clock are unit tests in `src/limiter`. These
//! tests use a mock clock, insert a history with `RL.APPLY`, or check the server's receipts.

mod acquire;
mod acquire_operations;
mod allow;
mod allow_all;
mod arguments;
mod bans;
mod batches;
mod booking;
mod buckets;
mod calendar;
mod examples;
mod http_example;
mod ids;
mod leases;
mod memory;
mod replication;
mod reports;
mod shadow;
mod throttle;

use std::thread::sleep;
use std::time::Duration;

use integer_encoding::VarInt;

use test_support::{
    Client, DAY, HOUR, MINUTE, MockClock, Request, SECOND, Server, cmd, wait_until,
};

/// A `WITHINFO` reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct DecisionInfo {
    allowed: bool,
    remaining: i64,
    retry_after: i64,
    refill_after: i64,
    receipt: i64,
}

impl From<[i64; 5]> for DecisionInfo {
    fn from([allowed, remaining, retry_after, refill_after, receipt]: [i64; 5]) -> DecisionInfo {
        DecisionInfo { allowed: allowed == 1, remaining, retry_after, refill_after, receipt }
    }
}

#[track_caller]
fn query_info(client: &mut Client, command: &str) -> DecisionInfo {
    client.query::<[i64; 5]>(format!("{command} WITHINFO")).into()
}

/// Asserts that `command` is denied with a retry time of `deadline`, within the precision of two
/// readings of the server's clock.
#[track_caller]
fn assert_retry_at(client: &mut Client, command: &str, deadline: i64) {
    let (start_time, info, end_time) =
        (client.get_time_ms(), query_info(client, command), client.get_time_ms());
    let expected = deadline - end_time..=deadline - start_time;
    assert!(
        !info.allowed && expected.contains(&info.retry_after),
        "{info:?}, expected retry_after in {expected:?}"
    );
}

fn wait_for_clock(client: &mut Client, time: i64) {
    sleep(Duration::from_millis((time - client.get_time_ms()).max(0) as u64));
    wait_until("the server's clock reaches the target time", || client.get_time_ms() >= time);
}

/// Encodes a record as `docs/formats.md` specifies.
pub fn encode_record(tag: u8, fields: impl IntoIterator<Item: TryInto<u64>>) -> Vec<u8> {
    let unsigned_fields =
        fields.into_iter().map(|field| field.try_into().ok().expect("no field is negative"));
    let fields = unsigned_fields.flat_map(u64::encode_var_vec);
    [tag].into_iter().chain(fields).collect()
}

/// The command that records `units` as if they had been admitted at `time`.
fn build_admit_command(key: &str, time: i64, period: i64, units: i64) -> impl Request + use<> {
    let ttl = period.max(HOUR);
    cmd("RL.APPLY").arg(key).arg(encode_record(3, [time, ttl, period, units, 0, 0])).clone()
}

/// Records one unit on `key` in each of the last `entry_count` milliseconds, with a period of a
/// day.
fn insert_long_log(client: &mut Client, key: &str, entry_count: i64) {
    const CHUNK_ENTRY_COUNT: i64 = 1 << 16;
    let now = client.get_time_ms();
    client.assert_ok(
        cmd("RL.APPLY").arg(key).arg(encode_record(1, [now, 24 * HOUR, 48 * HOUR, 0, 0])),
    );
    for first in (0..entry_count).step_by(CHUNK_ENTRY_COUNT as usize) {
        let ones =
            std::iter::repeat_n(1, 2 * CHUNK_ENTRY_COUNT.min(entry_count - first) as usize - 1);
        let chunk = encode_record(2, [entry_count - first].into_iter().chain(ones));
        client.assert_ok(cmd("RL.APPLY").arg(key).arg(chunk));
    }
}

/// A server whose clock starts at this Unix time, in seconds.
fn start_server_at(seconds: i64) -> (Server, MockClock) {
    let clock = MockClock::new();
    clock.jump_wall_clock(
        seconds * SECOND - std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64,
    );
    (clock.server_builder().start(), clock)
}

/// The five fields of `WITHRULES`, and each rule's used, remaining, retry and refill.
#[track_caller]
fn query_rules(client: &mut Client, command: &str) -> (DecisionInfo, Vec<[i64; 4]>) {
    let (allowed, remaining, retry_after, refill_after, receipt, rules): (
        i64,
        i64,
        i64,
        i64,
        i64,
        Vec<redis::Value>,
    ) = client.query(format!("{command} WITHRULES"));
    (
        [allowed, remaining, retry_after, refill_after, receipt].into(),
        rules.into_iter().map(|rule| redis::from_redis_value(rule).unwrap()).collect(),
    )
}

/// Asserts that `actual` is `expected`, minus at most 10 s of real time that a slow test may take.
#[track_caller]
fn assert_duration_near(actual: i64, expected: i64) {
    assert!(
        (expected - 10 * SECOND..=expected).contains(&actual),
        "got {actual} ms, expected {expected} ms or up to 10 s less"
    );
}
