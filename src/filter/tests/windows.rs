//! Windowed filters against an exact map from each item to the time of its last insert or renewal.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use proptest::prelude::*;

use super::*;

const START_MS: u64 = 1_800_000_000_000;
const HOUR_MS: u64 = 3_600_000;
/// No test makes enough queries to see a false positive at this rate, so results are exact.
const NEGLIGIBLE_RATE: f64 = 1e-15;

/// A windowed filter, driven as the commands drive it.
struct WindowDriver<L = Blocked> {
    filter: L,
    now_ms: u64,
}

impl WindowDriver {
    fn new(rate: f64, capacity: u64, window_ms: u64, seed: u64) -> Self {
        Self::with_window_spec(rate, capacity, window(window_ms), seed)
    }
}

impl<L: Layout> WindowDriver<L> {
    fn with_window_spec(rate: f64, capacity: u64, window: Option<WindowSpec>, seed: u64) -> Self {
        let spec = Spec { window, ..spec(rate, capacity, seed) };
        Self { filter: L::create(&spec, at(START_MS), UNLIMITED).unwrap(), now_ms: START_MS }
    }

    /// Returns which items were new, and whether the filter changed.
    fn add(&mut self, ids: Range<u64>) -> (ResultBitmap, bool) {
        let items = encode_ids(ids);
        let items = items.iter().map(|item| &item[..]);
        let due = batch::get_pending_advances(
            &self.filter,
            items.clone(),
            Now::from_time(at(self.now_ms)),
        );
        let mut advanced = false;
        for step in due.into_iter().flatten() {
            advanced |= batch::apply_advance(&mut self.filter, step, UNLIMITED).unwrap();
        }
        let added = insert_items(&mut self.filter, items, UNLIMITED);
        assert_eq!(added.errors.first().map(|&(_, error)| error), None);
        (added.new_items, advanced || added.has_changed)
    }

    fn contains_range(&self, ids: Range<u64>) -> ResultBitmap {
        batch::find_items(
            &self.filter,
            encode_ids(ids).iter().map(|item| &item[..]),
            batch::get_query_time(&self.filter, || Now::from_time(at(self.now_ms))),
        )
    }

    fn count_present(&self, ids: Range<u64>) -> u64 {
        self.contains_range(ids).bits().count_ones() as u64
    }

    fn dump(&self) -> Vec<(i64, Vec<u8>)> {
        collect_chunks(&self.filter)
    }
}

const UNIVERSE: Range<u64> = 0..300;

/// Clock steps in hundredths of a window, each followed by an add of a range of ids.
fn schedules() -> impl Strategy<Value = Vec<(i64, Range<u64>)>> {
    let time_step = prop_oneof![
        8 => 0..12_i64,
        3 => prop::sample::select(&[0, 24, 25, 26, 75, 99, 100, 101, 124, 125]),
        1 => 100..1000_i64,
    ];
    let ids = prop_oneof![
        4 => (0..290_u64, 1..10_u64).prop_map(|(first, count)| first..first + count),
        1 => (0..100_u64, 50..200_u64).prop_map(|(first, count)| first..first + count),
        3 => Just(0..5_u64),
        2 => Just(0..0_u64),
    ];
    prop::collection::vec((time_step, ids), 1..80)
}

/// Checks both time bounds for every item, before and after each add.
fn assert_expiry_bounds<L: Layout>(
    rate: f64,
    window_ms: u64,
    renews: bool,
    capacity: u64,
    schedule: Vec<(i64, Range<u64>)>,
) {
    let window = window(window_ms).map(|window| WindowSpec { renews, ..window });
    let mut driver = WindowDriver::<L>::with_window_spec(rate, capacity, window, capacity);
    let mut added_at: HashMap<u64, u64> = HashMap::new();
    for (time_step, ids) in schedule {
        let now_ms =
            driver.now_ms.saturating_add_signed(time_step * window_ms.max(20) as i64 / 100);
        driver.now_ms = now_ms;
        let check = |driver: &WindowDriver<L>, added: &HashMap<u64, u64>| {
            let results = driver.contains_range(UNIVERSE);
            for (id, present) in UNIVERSE.zip(results.iter()) {
                let add_time = added.get(&id);
                let must_contain = add_time.is_some_and(|at| now_ms <= at + window_ms);
                let may_contain = add_time.is_some_and(|at| 4 * now_ms < 4 * at + 5 * window_ms);
                assert!(
                    if present { may_contain } else { !must_contain },
                    "{add_time:?} at {now_ms}"
                );
            }
            assert_eq!(
                driver.filter.get_info(at(now_ms)).item_count,
                results.bits().count_ones() as u64
            );
        };
        check(&driver, &added_at);
        if ids.is_empty() {
            continue;
        }
        let (was_present, before) = (driver.contains_range(ids.clone()), driver.dump());
        let (is_new, wrote) = driver.add(ids.clone());
        assert_eq!(is_new, was_present.iter().map(|present| !present).collect());
        assert_eq!(wrote, driver.dump() != before);
        assert!(!driver.add(ids.clone()).1, "the same add at the same time wrote again");
        let timestamped = ids.zip(is_new.iter()).filter(|&(_, is_new)| is_new || renews);
        added_at.extend(timestamped.map(|(id, _)| (id, now_ms)));
        check(&driver, &added_at);
    }
}

proptest! {
    #![proptest_config(seeded_config(150))]

    #[test]
    fn item_expires_after_one_to_one_and_a_quarter_windows(
        window_ms in prop_oneof![1..30_u64, Just(100), 1000..100_000_u64],
        renews: bool,
        capacity in 1..200_u64,
        schedule in schedules(),
    ) {
        assert_expiry_bounds::<Blocked>(NEGLIGIBLE_RATE, window_ms, renews, capacity, schedule.clone());
        assert_expiry_bounds::<Elastic>(1e-9, window_ms, renews, capacity, schedule);
    }
}

#[test]
fn future_start_time_is_rewound_and_items_expire_relative_to_it() {
    for skew_ms in [1, HOUR_MS, START_MS] {
        let mut driver = WindowDriver::new(NEGLIGIBLE_RATE, 100, 1000, 0);
        driver.add(0..10);
        driver.now_ms += 500;
        driver.add(10..20);
        driver.now_ms -= skew_ms;
        assert_eq!(driver.count_present(0..20), 20);
        assert!(driver.add(10..11).1);
        let jump_time_ms = driver.now_ms;
        for (later_ms, expected_count) in [(500, 20), (750, 10), (1000, 10), (1250, 0)] {
            driver.now_ms = jump_time_ms + later_ms;
            assert_eq!(driver.count_present(0..20), expected_count);
        }
    }
}

#[test]
fn rejected_rotation_changes_nothing() {
    let mut driver = WindowDriver::new(0.01, 100, 1000, 0);
    driver.add(0..10);
    let (before, expected_error) =
        (driver.dump(), FilterError::Memory(crate::base::memory::MemoryError::OutOfMemory));
    assert_eq!(
        batch::apply_advance(
            &mut driver.filter,
            Advance::To(at(START_MS + 300)),
            &FixedLimits { free_bytes: 0, ..FixedLimits::NONE }
        ),
        Err(expected_error)
    );
    assert_eq!(driver.dump(), before);
}

const CAPACITY: u64 = 8000;
const TICKS_PER_WINDOW: u64 = 40;
const TICK_MS: u64 = 1000;

/// The items added at each tick.
#[derive(Clone, Copy, Debug)]
enum TrafficPattern {
    Even,
    /// A whole window's items at once.
    Bursts,
    /// The same items all the time.
    Repeats,
    /// Ten times the capacity in each window.
    Flood,
}

impl TrafficPattern {
    fn get_ids(self, tick: u64) -> Range<u64> {
        let nth = |index: u64, size: u64| index * size..(index + 1) * size;
        match self {
            Self::Even => nth(tick, CAPACITY / TICKS_PER_WINDOW),
            Self::Bursts if tick % TICKS_PER_WINDOW == 9 => nth(tick / TICKS_PER_WINDOW, CAPACITY),
            Self::Bursts => nth(tick / TICKS_PER_WINDOW, 0),
            Self::Repeats => nth(tick % 5, CAPACITY / 5),
            Self::Flood => nth(tick, 10 * CAPACITY / TICKS_PER_WINDOW),
        }
    }

    /// Simulates three windows, and calls `observe` after each tick.
    fn simulate(self, rate: f64, mut observe: impl FnMut(&WindowDriver, u64)) -> WindowDriver {
        let mut driver = WindowDriver::new(rate, CAPACITY, TICKS_PER_WINDOW * TICK_MS, 1);
        for tick in 0..3 * TICKS_PER_WINDOW {
            driver.now_ms = START_MS + tick * TICK_MS;
            if !self.get_ids(tick).is_empty() {
                driver.add(self.get_ids(tick));
            }
            observe(&driver, tick);
        }
        driver
    }

    /// The largest size, as a multiple of a plain filter's for one window's items.
    fn measure_memory_ratio(self, rate: f64) -> f64 {
        let mut peak = 0;
        self.simulate(rate, |driver, _| peak = peak.max(driver.filter.get_reported_size()));
        let plain = Blocked::estimate(&spec(rate, CAPACITY, 0), 0, UNLIMITED).unwrap();
        peak as f64 / plain.bytes as f64
    }
}

const ALL_TRAFFIC: [TrafficPattern; 4] =
    [TrafficPattern::Even, TrafficPattern::Bursts, TrafficPattern::Repeats, TrafficPattern::Flood];

#[test]
fn error_rate_is_met_and_estimated_under_any_traffic() {
    for (traffic, rate) in ALL_TRAFFIC.into_iter().flat_map(|all| [(all, 0.1), (all, 0.01)]) {
        let probe_count = (4000.0 / rate) as u64;
        let (mut hits, mut expected_hits, mut max_hits) = (0.0, 0.0, 0.0_f64);
        // The item count peaks at the last tick of a generation.
        traffic.simulate(rate, |driver, tick| {
            if tick > TICKS_PER_WINDOW && tick % 10 == 9 {
                let first = (tick + 1) << 40;
                let found = driver.count_present(first..first + probe_count) as f64;
                (hits, max_hits) = (hits + found, max_hits.max(found));
                let stats = driver.filter.compute_stats(at(driver.now_ms), usize::MAX, UNLIMITED);
                expected_hits += stats.estimated_rate * probe_count as f64;
            }
        });
        println!(
            "{traffic:?} at {rate}: at most {max_hits} of 4000; {hits} against {expected_hits:.0}"
        );
        // The requested rate gives 4,000 hits, with a standard deviation of 63.
        assert!(max_hits <= 4000.0 + 3.0 * 63.0, "{traffic:?} at {rate}: {max_hits}");
        // Generations with the same items have the same false positives. The estimate treats them
        // as independent, so it can be five times too high.
        let max_ratio = if matches!(traffic, TrafficPattern::Repeats) { 5.5 } else { 1.1 };
        assert!((0.9..=max_ratio).contains(&(expected_hits / hits)), "{traffic:?} at {rate}");
    }
}

#[test]
fn item_count_is_within_the_error_rate_of_the_live_items() {
    const RATE: f64 = 0.01;
    for traffic in ALL_TRAFFIC {
        traffic.simulate(RATE, |driver, tick| {
            let distinct_since = |ticks_ago: u64| {
                let batches =
                    (tick.saturating_sub(ticks_ago)..=tick).map(|tick| traffic.get_ids(tick));
                let batches: HashSet<_> = batches.collect();
                batches.iter().map(|ids| ids.end - ids.start).sum::<u64>() as f64
            };
            // Only a false positive miscounts an item.
            let min_count = distinct_since(TICKS_PER_WINDOW) * (1.0 - RATE);
            let max_count = distinct_since(TICKS_PER_WINDOW * 5 / 4 - 1) * (1.0 + RATE);
            let count = driver.filter.get_info(at(driver.now_ms)).item_count as f64;
            assert!((min_count..=max_count).contains(&count), "{traffic:?} at {tick}: {count}");
        });
    }
}

/// At rates above 0.01 a plain filter needs so few bits per item that the ratios are higher.
#[test]
fn memory_is_a_small_multiple_of_a_plain_filters_at_one_percent_and_below() {
    for rate in [0.1, 0.01, 1e-3, 1e-4, 1e-6, 1e-9, 1e-12] {
        let [even, bursts, repeats] =
            [TrafficPattern::Even, TrafficPattern::Bursts, TrafficPattern::Repeats]
                .map(|traffic| traffic.measure_memory_ratio(rate));
        println!("at {rate}: even {even:.2}, bursts {bursts:.2}, repeats {repeats:.2}");
        assert!(rate > 0.01 || even <= 2.25 && repeats <= 7.0, "at {rate}: {even} and {repeats}");
    }
}

#[test]
fn memory_returns_to_steady_state_after_a_flood_expires() {
    let steady = TrafficPattern::Even.simulate(0.01, |_, _| {}).filter.get_reported_size();
    let mut driver = TrafficPattern::Flood.simulate(0.01, |_, _| {});
    assert!(driver.filter.get_reported_size() > 5 * steady);
    for tick in 0..TICKS_PER_WINDOW * 5 / 4 {
        driver.now_ms += TICK_MS;
        driver.add(TrafficPattern::Even.get_ids(1 << 30 | tick));
    }
    assert_eq!(driver.filter.get_reported_size(), steady);

    driver.now_ms += 2 * TICKS_PER_WINDOW * TICK_MS;
    driver.add(0..1);
    assert_eq!(
        driver.filter.get_reported_size(),
        WindowDriver::new(0.01, CAPACITY, 1, 0).filter.get_reported_size()
    );
}
