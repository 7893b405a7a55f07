//! Measures the two guarantees: no false negatives, and a false-positive rate of at most the
//! requested rate.
//!
//! By default a subset of the grid runs. `make accuracy` sets `ACCURACY=full`, which runs and
//! prints all of it.

use super::counting::{GROWING, add_copies, create_counting_filter, create_windowed_filter};
use super::merge::create_with_ids;
use super::*;
use crate::filter::DeletableFilter;
use crate::filter::elastic::CountingElastic;

/// In standard errors. A correct filter fails a case with a probability of about 3e-5, and the
/// seeds are fixed.
const TOLERANCE: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
struct GridCase {
    rate: f64,
    capacity: u64,
    when_full: WhenFull,
    items: u64,
}

impl GridCase {
    const fn growing(rate: f64, capacity: u64, items: u64) -> Self {
        Self { rate, capacity, when_full: WhenFull::Grow, items }
    }

    const fn fixed(rate: f64, capacity: u64) -> Self {
        Self { rate, capacity, when_full: WhenFull::Reject, items: capacity }
    }
}

const REDISBLOOM_FAILURE_CASES: [GridCase; 4] = [
    GridCase::growing(0.01, 10, 10_000),
    GridCase::growing(0.0001, 100, 10_000),
    GridCase::growing(0.000001, 1000, 1000),
    GridCase::fixed(0.000001, 100),
];

/// As multiples of the requested rate.
struct Measurement {
    mean: f64,
    standard_error: f64,
}

impl Measurement {
    fn is_within_rate(&self) -> bool {
        self.mean - TOLERANCE * self.standard_error <= 1.0
    }
}

/// Fills filters with different seeds, and queries enough absent items to expect `hits` false
/// positives at the requested rate.
///
/// The standard error comes from the variance between seeds, which in a small filter is as large as
/// the sampling error. The sampling error is its lower bound.
fn measure_rate<L: Layout>(case: GridCase, hits: f64) -> Measurement {
    let seed_count = (200_000 / case.items).clamp(3, 400);
    let probe_count = (hits / case.rate / seed_count as f64).ceil() as u64;
    let measure_seed = |seed: u64| {
        let spec = Spec { when_full: case.when_full, ..spec(case.rate, case.capacity, seed) };
        let mut filter = L::create(&spec, at(0), UNLIMITED).unwrap();
        // Each seed also has its own items, because the `redisbloom` layout is unseeded. False
        // positives do not count towards the capacity, so add until the count reaches `case.items`.
        let (first, mut added_count) = (seed << 40, 0);
        while filter.get_info(at(0)).item_count < case.items {
            let remaining_count = case.items - filter.get_info(at(0)).item_count;
            assert_eq!(
                add_range(&mut filter, first + added_count..first + added_count + remaining_count)
                    .errors
                    .first()
                    .map(|&(_, error)| error),
                None
            );
            added_count += remaining_count;
        }
        assert_eq!(count_present(&filter, first..first + added_count), added_count, "{case:?}");
        let absent = first + (1 << 39);
        count_present(&filter, absent..absent + probe_count) as f64 / probe_count as f64 / case.rate
    };
    let ratios: Vec<f64> = (0..seed_count).map(measure_seed).collect();
    let seed_count = seed_count as f64;
    let mean = ratios.iter().sum::<f64>() / seed_count;
    let variance =
        ratios.iter().map(|ratio| (ratio - mean).powi(2)).sum::<f64>() / (seed_count - 1.0);
    Measurement { mean, standard_error: (variance / seed_count).max(1.0 / hits).sqrt() }
}

fn build_grid(
    rates: &[f64],
    capacities: &[u64],
    growth_factors: &[u64],
    max_items: u64,
) -> Vec<GridCase> {
    let mut cases = Vec::new();
    for &rate in rates {
        for &capacity in capacities {
            cases.push(GridCase::fixed(rate, capacity));
            cases.extend(
                growth_factors
                    .iter()
                    .map(|growth| GridCase::growing(rate, capacity, capacity * growth)),
            );
        }
    }
    cases.retain(|case| case.items <= max_items);
    cases
}

#[test]
fn blocked_filter_meets_its_rate_at_every_capacity_and_growth_factor() {
    let (cases, max_probes) = if is_full_run() {
        let capacities = [1, 2, 10, 100, 1000, 100_000, 10_000_000];
        (
            build_grid(
                &[0.25, 0.1, 0.01, 1e-3, 1e-4, 1e-6],
                &capacities,
                &[1, 100, 10_000],
                10_000_000,
            ),
            2e8,
        )
    } else {
        (build_grid(&[0.25, 0.01, 1e-3], &[1, 10, 100, 10_000], &[1, 1000], 100_000), 1e7)
    };
    println!(
        "\n| Rate | Capacity | When full | Items | Measured ÷ requested |\n|---|---|---|---|---|"
    );
    for case in cases.into_iter().chain(REDISBLOOM_FAILURE_CASES) {
        let hits = (max_probes * case.rate).min(max_probes / 1e4).min(1e4);
        let measurement @ Measurement { mean, standard_error } =
            measure_rate::<Blocked>(case, hits);
        let GridCase { rate, capacity, when_full, items } = case;
        println!(
            "| {rate} | {capacity} | {when_full:?} | {items} | {mean:.3} ± {standard_error:.3} |"
        );
        assert!(measurement.is_within_rate(), "{case:?}");
    }
}

/// Shows that `Measurement::is_within_rate` can fail.
#[test]
fn rate_check_fails_for_small_redisbloom_layers() {
    for case in REDISBLOOM_FAILURE_CASES {
        let measurement = measure_rate::<RedisBloom>(case, (1e7 * case.rate).min(1000.0));
        println!(
            "redisbloom layout, {case:?}: {:.1} ± {:.1}",
            measurement.mean, measurement.standard_error
        );
        assert!(!measurement.is_within_rate(), "{case:?}");
    }
}

/// The item count and the maximum probe count of the elastic tests.
fn get_elastic_scale() -> (u64, u64) {
    if is_full_run() { (1_000_000, 20_000_000) } else { (20_000, 200_000) }
}

const ELASTIC_RATES: [f64; 6] = [0.25, 0.01, 1e-3, 1e-4, 1e-6, 1e-9];

/// Below a rate of 1e-6 the expected hit count is far below 1, so any hit fails the assertion.
fn assert_within_rate(rate: f64, case: &str, count_hits: impl Fn(Range<u64>) -> u64) {
    let probe_count = get_elastic_scale().1.min((1e4 / rate) as u64);
    let (hits, expected_hits) =
        (count_hits(1 << 50..(1 << 50) + probe_count) as f64, rate * probe_count as f64);
    println!("| {rate} | {case} | {hits} in {probe_count} | {:.3} |", hits / expected_hits);
    assert!(hits <= expected_hits + TOLERANCE * expected_hits.sqrt(), "{case} at {rate}: {hits}");
}

#[test]
fn elastic_filter_meets_its_rate_for_any_capacity_hint() {
    let count = get_elastic_scale().0;
    for (rate, hint) in ELASTIC_RATES
        .into_iter()
        .flat_map(|rate| [count / 10_000, count, count * 10_000].map(|hint| (rate, hint)))
    {
        let mut filter = Elastic::create(&spec(rate, hint, hint), at(0), UNLIMITED).unwrap();
        add_range(&mut filter, 0..count);
        assert_eq!(count_present(&filter, 0..count), count);
        assert_within_rate(rate, &format!("elastic, hint {hint}"), |ids| {
            count_present(&filter, ids)
        });
        assert!(filter.compute_stats(at(0), usize::MAX, UNLIMITED).estimated_rate <= rate);

        let mut filter = create_counting_filter(rate, hint);
        add_copies(&mut filter, 0..count);
        assert_eq!(count_present(&filter, 0..count), count);
        assert_within_rate(rate, &format!("CF, hint {hint}"), |ids| count_present(&filter, ids));
    }
}

/// Sizes in the compact encoding, and one past it. Each filter has its own seed and items.
#[test]
fn many_small_elastic_filters_meet_their_rate() {
    let filter_count = if is_full_run() { 1000 } else { 10 };
    for rate in ELASTIC_RATES {
        for size in [1, 8, 50, 272, 2000, 5000] {
            let build_spec = |index: u64| Spec {
                cuckoo_parameters: GROWING,
                ..spec(rate, 100, size * filter_count + index)
            };
            let build_window_spec = |index| Spec { window: window(400), ..build_spec(index) };
            assert_small_filters_within_rate::<Elastic>("BF", filter_count, size, build_spec);
            assert_small_filters_within_rate::<Elastic>(
                "window",
                filter_count,
                size,
                build_window_spec,
            );
            assert_small_filters_within_rate::<CountingElastic>(
                "CF",
                filter_count,
                size,
                build_spec,
            );
        }
    }
}

fn assert_small_filters_within_rate<L: Layout>(
    kind: &str,
    filter_count: u64,
    size: u64,
    build_spec: impl Fn(u64) -> Spec,
) {
    let create_filter = |index: u64| {
        let mut filter = L::create(&build_spec(index), at(0), UNLIMITED).unwrap();
        let ids = index * size..(index + 1) * size;
        add_range(&mut filter, ids.clone());
        assert_eq!(count_present(&filter, ids), size);
        filter
    };
    let filters: Vec<L> = (0..filter_count).map(create_filter).collect();
    let case = format!("{filter_count} filters of {size} items, {kind}");
    assert_within_rate(build_spec(0).error_rate, &case, |ids| {
        let probe_count = (ids.end - ids.start) / filter_count;
        let starts = ids.step_by(probe_count as usize);
        filters
            .iter()
            .zip(starts)
            .map(|(filter, start)| count_present(filter, start..start + probe_count))
            .sum()
    });
}

#[test]
fn elastic_filter_meets_its_rate_after_long_churn() {
    let step = get_elastic_scale().0 / 40;
    for rate in ELASTIC_RATES {
        let spec = Spec { window: window(400), ..spec(rate, 100, 1) };
        let mut filter = Elastic::create(&spec, at(0), UNLIMITED).unwrap();
        for generation in 0..400 {
            filter.rotate(at(100 * generation), UNLIMITED).unwrap();
            add_range(&mut filter, step * generation..step * (generation + 1));
        }
        assert_eq!(count_present(&filter, step * 395..step * 400), 5 * step);
        assert_within_rate(rate, "elastic, 100 windows", |ids| count_present(&filter, ids));

        let mut filter = create_counting_filter(rate, 100);
        add_copies(&mut filter, 0..4 * step);
        for round in 0..100 {
            add_copies(&mut filter, step * (round + 4)..step * (round + 5));
            let oldest = encode_ids(step * round..step * (round + 1));
            assert!(as_slices(&oldest).all(|item| filter.delete(item)));
        }
        assert_eq!(count_present(&filter, step * 100..step * 104), 4 * step);
        assert_within_rate(rate, "CF, 100 rounds", |ids| count_present(&filter, ids));

        // Each generation deletes the first half of the previous one's items.
        let mut filter = create_windowed_filter(rate, 100, window(400));
        for generation in 0..100 {
            filter.rotate(at(100 * generation), UNLIMITED).unwrap();
            add_copies(&mut filter, 2 * step * generation..2 * step * (generation + 1));
            let deleted = generation.checked_sub(1).map(|old| 2 * step * old..(2 * old + 1) * step);
            assert!(
                as_slices(&encode_ids(deleted.unwrap_or(0..0))).all(|item| filter.delete(item))
            );
        }
        for generation in 95..100 {
            let remaining = (2 * generation + 1) * step..2 * step * (generation + 1);
            assert_eq!(count_present(&filter, remaining), step);
        }
        assert_within_rate(rate, "CF, 25 windows", |ids| count_present(&filter, ids));
    }
}

/// Merges up to seven overlapping filters of `step` new items each, and then adds ten times as many
/// items. A merge may be rejected only past `capacity`.
fn assert_merged_filter_meets_its_rate<L: MergeableFilter>(rate: f64, capacity: u64, step: u64) {
    let spec = spec(rate, capacity, 1);
    let (mut merged, mut item_count) = (create_with_ids::<L>(&spec, 0..step), step);
    for _ in 1..7 {
        let source = create_with_ids(&spec, item_count - step / 8..item_count + step);
        match merged.merge(&[&source], UNLIMITED) {
            Ok(_) => item_count += step,
            Err(error) => {
                assert!(error == FilterError::UnionExceedsRate && item_count + step > capacity)
            }
        }
    }
    let case = format!("{}, capacity {capacity}, {} merged", L::NAME, item_count / step);
    assert_eq!(count_present(&merged, 0..item_count), item_count);
    assert_within_rate(rate, &case, |ids| count_present(&merged, ids));
    add_range(&mut merged, item_count..11 * item_count);
    assert_eq!(count_present(&merged, 0..11 * item_count), 11 * item_count);
    assert_within_rate(rate, &format!("{case}, grown"), |ids| count_present(&merged, ids));
}

#[test]
fn merged_filters_meet_their_rate_before_and_after_growth() {
    let step = get_elastic_scale().0 / 10;
    for rate in ELASTIC_RATES {
        for capacity in [100, 2 * step, 7 * step] {
            assert_merged_filter_meets_its_rate::<Elastic>(rate, capacity, step);
        }
        for capacity in [2 * step, 7 * step] {
            assert_merged_filter_meets_its_rate::<Blocked>(rate, capacity, step);
        }
    }
}
