//! Estimated rates and capacities against measurements of filled filters.

use super::*;

const CAPACITY: u64 = 50_000;
/// The sampling error is then 1/√2500 = 2%, a fifth of `TOLERANCE`.
const EXPECTED_HITS: f64 = 2500.0;
const TOLERANCE: f64 = 0.1;

/// Compares both `stats` and `estimate` with the measured rate, at each multiple of the capacity.
fn assert_estimates_accurate<L: Layout>(spec: Spec, multiples: &[f64]) {
    let (mut filter, mut added_count) = (L::create(&spec, at(0), UNLIMITED).unwrap(), 0);
    for multiple in multiples {
        let items = (multiple * spec.capacity as f64) as u64;
        add_range(&mut filter, added_count..items);
        added_count = items;
        let stats = filter.compute_stats(at(0), usize::MAX, UNLIMITED);
        let estimate = L::estimate(&spec, items, UNLIMITED).unwrap();
        assert_eq!((estimate.bytes, estimate.layer_count), (stats.bytes, stats.layer_count));

        let probe_count = (EXPECTED_HITS / stats.estimated_rate).max(50_000.0) as u64;
        let measured =
            count_present(&filter, 1 << 40..(1 << 40) + probe_count) as f64 / probe_count as f64;
        let ratios = [stats.estimated_rate, estimate.estimated_rate].map(|rate| rate / measured);
        let case = format!("{} {:?} {} at {multiple}×", L::NAME, spec.when_full, spec.error_rate);
        println!("{case}: measured {measured:.2e}; stats and estimate ÷ measured {ratios:.3?}");
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() <= TOLERANCE), "{case}: {ratios:?}");
    }
}

#[test]
fn estimated_rate_is_within_10_percent_of_the_measured_rate() {
    // Half full at the tightest rate, a measurement would take a quarter of a billion lookups.
    let all_multiples = &[0.5, 1.0, 2.0, 3.0][..];
    for (rate, multiples) in
        [(0.1, all_multiples), (0.02, all_multiples), (0.002, &all_multiples[1..])]
    {
        let growing = spec(rate, CAPACITY, 1);
        assert_estimates_accurate::<Blocked>(
            Spec { when_full: WhenFull::Overfill, ..growing },
            multiples,
        );
        assert_estimates_accurate::<Blocked>(growing, multiples);
        assert_estimates_accurate::<RedisBloom>(growing, multiples);
    }
}

#[test]
fn estimate_is_accurate_for_an_overfilled_filter_up_to_saturation() {
    for rate in [0.25, 0.01, 1e-6] {
        let spec = Spec { when_full: WhenFull::Overfill, ..spec(rate, 20_000, 1) };
        assert_estimates_accurate::<Blocked>(spec, &[3.0, 4.0, 6.0, 10.0, 30.0]);
    }
}

#[test]
fn estimate_is_accurate_with_many_layers() {
    assert_estimates_accurate::<Blocked>(spec(0.01, 1000, 1), &[200.0]);
    assert_estimates_accurate::<Blocked>(Spec { expansion: 1, ..spec(0.01, 1000, 1) }, &[40.0]);
}

#[test]
fn adds_are_rejected_at_max_capacity() {
    for (expansion, window_ms) in [(1, None), (2, None), (7, None), (2, Some(1000))] {
        for max_bytes in [1500, 5000, 40_000] {
            let spec = Spec { expansion, window: window_ms.and_then(window), ..spec(1e-6, 500, 0) };
            let limit = FixedLimits::with_max_value_bytes(max_bytes);
            let reached_capacity = Blocked::create(&spec, at(0), &limit).map_or(0, |mut filter| {
                let max_capacity = filter.compute_stats(at(0), usize::MAX, &limit).max_capacity;
                let ids: Vec<_> = (0..20_000_u32).map(u32::to_le_bytes).collect();
                let added = insert_items(&mut filter, ids.iter().map(|id| &id[..]), &limit);
                assert_eq!(
                    (
                        added.errors.first().map(|&(_, error)| error),
                        filter.get_info(at(0)).item_count
                    ),
                    (Some(FilterError::TOO_LARGE), max_capacity)
                );
                max_capacity
            });
            for items in [0, 20_000] {
                let estimate = Blocked::estimate(&spec, items, &limit).unwrap();
                assert_eq!(estimate.max_capacity, reached_capacity, "{spec:?} in {max_bytes}");
            }
        }
    }
}

#[test]
fn elastic_filter_estimates_its_rate_and_rejects_adds_at_max_capacity() {
    for max_bytes in [100, 1500, 40_000] {
        let (spec, limit) = (spec(1e-6, 100, 0), FixedLimits::with_max_value_bytes(max_bytes));
        let mut filter = Elastic::create(&spec, at(0), &limit).unwrap();
        let max_capacity = filter.compute_stats(at(0), usize::MAX, &limit).max_capacity;
        let added = insert_items(&mut filter, as_slices(&encode_ids(0..20_000)), &limit);
        assert_eq!(
            (added.errors.first().map(|&(_, error)| error), filter.get_info(at(0)).item_count),
            (Some(FilterError::TOO_LARGE), max_capacity)
        );
        assert!(filter.get_reported_size() <= max_bytes);
        assert_eq!(count_present(&filter, 0..max_capacity), max_capacity);
    }
    let mut filter = Elastic::create(&spec(0.05, 100, 0), at(0), UNLIMITED).unwrap();
    for items in [2000, 300_000] {
        add_range(&mut filter, 0..items);
        let rate = filter.compute_stats(at(0), usize::MAX, UNLIMITED).estimated_rate;
        let probe_count = (EXPECTED_HITS / rate) as u64;
        let hits = count_present(&filter, 1 << 40..(1 << 40) + probe_count) as f64;
        assert!((hits / EXPECTED_HITS - 1.0).abs() <= TOLERANCE, "{hits} at {items}");
    }
}
