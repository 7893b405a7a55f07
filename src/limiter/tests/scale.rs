//! Long logs: their memory, their speed, and the merging of entries at [`MAX_ENTRIES`].

use std::hint::black_box;
use std::time::{self, Duration};

use super::*;
use crate::limiter::log::LogView;
use crate::limiter::log::MAX_ENTRIES;

/// The size of a limiter whose log needs no separate allocation.
const INLINE_LIMITER_BYTES: u64 = 48;

fn fill_key(call: &TestCall, times: impl Iterator<Item = Millis>) -> TestKey {
    let mut key = TestKey::default();
    times.for_each(|elapsed| assert!(key.is_allowed(call, START + elapsed)));
    key
}

#[test]
fn five_calls_minutes_apart_need_no_second_allocation() {
    let key = fill_key(&TestCall::sliding(5, 2 * HOUR), (0..5).map(|call| call * 17 * MINUTE));
    assert_eq!(key.total_bytes(), INLINE_LIMITER_BYTES);
}

#[test]
fn a_hundred_calls_seconds_apart_take_320_bytes() {
    let key = fill_key(&TestCall::sliding(100, HOUR), (0..100).map(|call| call * 8 * SECOND));
    assert_eq!(key.total_bytes(), 320);
}

#[test]
fn a_million_calls_a_minute_stay_under_256_kb_and_the_memory_is_freed() {
    let call = TestCall::sliding(MAX_UNITS, MINUTE);
    let mut key = TestKey::default();
    for call_index in 0..2_000_000 {
        key.call(&call, START + call_index * MINUTE / 1_000_000);
        assert!(key.total_bytes() <= 200_000);
    }
    assert_eq!(key.collect_entries().len(), 60_000);
    key.call(&call, START + 3 * MINUTE - SECOND);
    assert!(key.total_bytes() < 5000);
    key.call(&call, START + 3 * MINUTE);
    assert_eq!(key.total_bytes(), INLINE_LIMITER_BYTES);
}

#[test]
fn no_read_scans_a_log_of_a_million_entries() {
    let measure_fastest_reads = |entry_count: Millis| {
        let key = fill_key(&TestCall::sliding(MAX_UNITS, DAY), 0..entry_count);
        let call = TestCall::sliding(entry_count as u64 / 3, DAY)
            .with_sliding(entry_count as u64 / 5, entry_count / 2);
        let measure_reads = |round: Millis| {
            let started = time::Instant::now();
            // Every other round finds nearly the whole log expired.
            let now = START + entry_count + round % 2 * (DAY - 3);
            (0..20).for_each(|_| _ = black_box(key.peek(black_box(&call), now)));
            started.elapsed()
        };
        let measure_fastest_round =
            |parity: Millis| (0..200).map(|round| measure_reads(2 * round + parity)).min().unwrap();
        measure_fastest_round(0) + measure_fastest_round(1)
    };
    let (short_log_time, long_log_time): (Duration, Duration) =
        (measure_fastest_reads(10), measure_fastest_reads(1_000_000));
    // A scan would take 100,000 times as long. The benchmark requires a ratio of 2 for the whole command.
    assert!(long_log_time < 50 * short_log_time, "{long_log_time:?} against {short_log_time:?}");
}

#[test]
fn past_max_entries_merging_delays_old_entries_by_less_than_a_millionth_of_the_period() {
    let count_entries = |key: &TestKey| match key.limiter().log() {
        LogView::Segmented(log) => log.count(),
        LogView::Segment(segment) => segment.count(),
    };
    let period = 2 * HOUR;
    let call = TestCall::sliding(MAX_UNITS, period);
    let mut key = fill_key(&call, 0..MAX_ENTRIES as Millis - 1000);
    // A refund leaves the primary's segment boundaries different from those of a fresh load.
    assert_eq!(key.refund(START, 1, key.limiter().clock().0), 1);
    let mut replica = reload(key.limiter());
    let end = period + 10 * MINUTE;
    for elapsed in MAX_ENTRIES as Millis - 1000..end {
        let used = MAX_UNITS - key.call(&call, START + elapsed).remaining;
        let exact_used = elapsed.min(period) as u64;
        assert!(
            (exact_used..=exact_used + (period as u64 >> 20)).contains(&used),
            "{used} at {elapsed}"
        );
        assert!(count_entries(&key) <= MAX_ENTRIES);
        key.replay_last_write(&mut replica);
    }
    assert_eq!(
        key.peek(&TestCall::sliding(MAX_UNITS, MINUTE), START + end - 1).remaining,
        MAX_UNITS - 60_000
    );
    assert_eq!(count_entries(&key), key.collect_entries().len());
    assert!(key.total_bytes() < 12 << 20);
    let saved = collect_chunks(key.limiter());
    assert!(saved.iter().all(|chunk| chunk.len() <= 1 << 20));
    assert!(saved == collect_chunks(&replica) && saved == collect_chunks(&reload(&replica)));
}

#[test]
fn due_bookings_move_to_the_log_by_whole_segments() {
    let (mut key, mut call) =
        (TestKey::default(), TestCall::sliding(1, 1).with_sliding(MAX_UNITS, DAY));
    call.options.max_wait = Some(DurationMillis(DAY));
    (0..100_000).for_each(|_| assert!(key.is_allowed(&call, START)));
    let (id, lease, keep) = (1, 1, Some(0));
    for (elapsed, expected_entries) in [(300, 301), (70_000, 70_001), (HOUR, 100_001)] {
        key.call(
            &call.clone().with_cost(u64::from(elapsed == HOUR)).with_id(id, lease, keep),
            START + elapsed,
        );
        key.settle(id, None, START + elapsed);
        assert_eq!(key.collect_entries().len(), expected_entries);
    }
    let used =
        MAX_UNITS - key.peek(&TestCall::sliding(MAX_UNITS, HOUR - 50_000), START + HOUR).remaining;
    assert_eq!(
        (used, collect_chunks(&reload(key.limiter()))),
        (50_000, collect_chunks(key.limiter()))
    );
}
