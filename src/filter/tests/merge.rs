//! Merged filters against their inputs.

use fastrand::Rng;

use super::*;

pub fn create_with_ids<L: Layout>(spec: &Spec, ids: Range<u64>) -> L {
    let mut filter = L::create(spec, at(0), UNLIMITED).unwrap();
    assert_eq!(add_range(&mut filter, ids).errors, []);
    filter
}

fn find_ids<L: Layout>(filter: &L, ids: Range<u64>) -> Vec<bool> {
    batch::find_items(filter, as_slices(&encode_ids(ids)), at(0)).iter().collect()
}

fn get_estimated_rate<L: Layout>(filter: &L) -> f64 {
    filter.compute_stats(at(0), usize::MAX, &FixedLimits::with_max_value_bytes(0)).estimated_rate
}

/// Merges filters of `id_ranges` into the first, and checks the result against the inputs.
fn merge_and_check<L: MergeableFilter>(spec: &Spec, id_ranges: &[Range<u64>]) -> Result<L> {
    let inputs: Vec<L> = id_ranges.iter().map(|ids| create_with_ids(spec, ids.clone())).collect();
    let (mut merged, sources) = (inputs[0].try_clone(UNLIMITED)?, Vec::from_iter(&inputs[1..]));
    let (old_chunks, result) = (collect_chunks(&merged), merged.merge(&sources, UNLIMITED));
    let chunks = collect_chunks(&merged);
    assert_eq!(chunks != old_chunks, result == Ok(true), "{spec:?} {id_ranges:?}");
    result?;
    // The probes include absent items: no input's false positive is lost either.
    let probes = 0..2 * id_ranges.iter().map(|ids| ids.end).max().unwrap();
    let mut expected = vec![false; probes.end as usize];
    for input in &inputs {
        expected.iter_mut().zip(find_ids(input, probes.clone())).for_each(|(a, b)| *a |= b);
    }
    let actual = find_ids(&merged, probes);
    assert!(actual.iter().zip(&expected).all(|(actual, expected)| actual >= expected));
    assert!(L::NAME != Elastic::NAME || actual == expected);
    assert_eq!(merged.merge(&sources, UNLIMITED), Ok(false));
    assert_eq!(collect_chunks(&load_chunks::<L>(&chunks)?), chunks);
    Ok(merged)
}

#[test]
fn a_merge_contains_its_inputs_within_the_rate_or_changes_nothing() {
    fn count_accepted<L: MergeableFilter>() -> usize {
        let is_accepted = |&seed: &u64| {
            let mut rng = Rng::with_seed(seed);
            let rate = rng.choice([0.25, 0.01, 1e-9]).unwrap();
            let spec = spec(rate, rng.choice([100, 3000, 20_000]).unwrap(), seed);
            let id_ranges: Vec<_> = (0..rng.usize(2..5))
                .map(|_| {
                    let (start, max_length) =
                        (rng.u64(..9000), rng.choice([2, 300, 15_000]).unwrap());
                    start..start + rng.u64(..max_length)
                })
                .collect();
            merge_and_check::<L>(&spec, &id_ranges)
                .inspect(|merged| assert!(get_estimated_rate(merged) <= rate))
                .inspect_err(|&error| assert_eq!(error, FilterError::UnionExceedsRate))
                .is_ok()
        };
        (0..80).filter(is_accepted).count()
    }
    assert!((60..=80).contains(&count_accepted::<Elastic>()));
    assert!((30..80).contains(&count_accepted::<Blocked>()));
}

/// The inputs overlap, so that the sum of their counts exceeds the capacity.
#[test]
fn filters_whose_capacity_covers_their_union_always_merge() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let rate = rng.choice([0.25, 0.01, 1e-4, 1e-9]).unwrap();
        let capacity = rng.choice([1, 2, 10, 100, 1000, 2048, 2049, 5000]).unwrap();
        let id_ranges = [0..capacity * 3 / 4, capacity / 4..capacity, capacity / 3..capacity / 2];
        let spec = spec(rate, capacity, seed);
        merge_and_check::<Elastic>(&spec, &id_ranges).unwrap();
        for when_full in [WhenFull::Grow, WhenFull::Reject] {
            let spec = Spec { when_full, ..spec };
            let merged = merge_and_check::<Blocked>(&spec, &id_ranges).unwrap();
            let direct: Blocked = create_with_ids(&spec, 0..capacity);
            assert!(merged.bit_arrays().eq(direct.bit_arrays()) && !merged.is_overfilled());
            let counts = [merged, direct].map(|filter| filter.get_info(at(0)).item_count);
            assert!(counts[0].abs_diff(counts[1]) <= 2 + 2 * capacity.isqrt(), "{counts:?}");
        }
    }
}

#[test]
fn an_item_in_different_tables_is_counted_once() {
    let merged = merge_and_check::<Elastic>(&spec(1e-9, 100, 1), &[0..10_000, 5000..15_000]);
    assert_eq!(merged.unwrap().get_info(at(0)).item_count, 15_000);
}

#[test]
fn a_union_past_the_rate_is_rejected_unless_the_filter_overfills() {
    let days: Vec<_> = (0..7).map(|day| 4000 * day..4000 * (day + 1)).collect();
    let result = merge_and_check::<Elastic>(&spec(0.01, 100, 1), &days);
    assert_eq!(result.err(), Some(FilterError::UnionExceedsRate));
    let spec = spec(0.01, 27_000, 1);
    assert_eq!(merge_and_check::<Blocked>(&spec, &days).err(), Some(FilterError::UnionExceedsRate));
    let spec = Spec { when_full: WhenFull::Overfill, ..spec };
    assert!(merge_and_check::<Blocked>(&spec, &days).unwrap().is_overfilled());
}

#[test]
fn small_merges_into_a_large_elastic_filter_stop_at_the_rate() {
    let spec = spec(0.25, 100, 1);
    let mut merged: Elastic = create_with_ids(&spec, 0..100_000);
    let is_rejected = |first: u64| {
        let chunks = collect_chunks(&merged);
        let result = merged.merge(&[&create_with_ids(&spec, first..first + 2000)], UNLIMITED);
        assert_eq!(collect_chunks(&merged) == chunks, result == Err(FilterError::UnionExceedsRate));
        result.is_err()
    };
    assert!((100_000..140_000).step_by(2000).any(is_rejected));
    assert!((0.2..=0.25).contains(&get_estimated_rate(&merged)));
}

#[test]
fn a_merge_past_the_memory_limit_changes_nothing() {
    fn assert_rejected<L: MergeableFilter>(spec: &Spec, ids: Range<u64>, source_ids: Range<u64>) {
        let mut filter: L = create_with_ids(spec, ids);
        let (chunks, limit) = (
            collect_chunks(&filter),
            FixedLimits::with_max_value_bytes(filter.get_reported_size()),
        );
        let source = create_with_ids(spec, source_ids);
        assert_eq!(filter.merge(&[&source], &limit), Err(FilterError::TOO_LARGE));
        assert_eq!(collect_chunks(&filter), chunks);
        assert_eq!(filter.merge(&[&source], UNLIMITED), Ok(true));
    }
    assert_rejected::<Elastic>(&spec(0.01, 100_000, 1), 0..30_000, 30_000..60_000);
    assert_rejected::<Elastic>(&spec(0.01, 100_000, 1), 0..30_000, 30_000..30_100);
    assert_rejected::<Blocked>(&spec(0.01, 100, 1), 0..50, 0..1000);
}

/// The merge leaves a tenth of the rate, which the later tables must share.
#[test]
fn an_overfilled_elastic_filter_keeps_its_rate_and_grows_like_its_replica() {
    let id_ranges: Vec<_> = (0..6).map(|index| 2450 * index..2450 * (index + 1)).collect();
    let mut merged = merge_and_check::<Elastic>(&spec(0.25, 100, 1), &id_ranges).unwrap();
    let mut replica: Elastic = load_chunks(&collect_chunks(&merged)).unwrap();
    for first in (100_000..400_000).step_by(100_000) {
        assert_eq!(add_range(&mut merged, first..first + 100_000).errors, []);
        (first..first + 100_000)
            .step_by(25)
            .for_each(|id| _ = add_range(&mut replica, id..id + 25));
        replica = load_chunks(&collect_chunks(&replica)).unwrap();
        assert_eq!(collect_chunks(&replica), collect_chunks(&merged));
    }
    let layers = merged.get_layer_info();
    let get_rate =
        |layer: &LayerInfo| layer.item_count as f64 / 2_f64.powi(layer.hash_width as i32);
    assert!(layers.len() == 3 && layers.iter().map(get_rate).sum::<f64>() <= 0.25);
    assert_eq!(count_present(&merged, 100_000..400_000), 300_000);
}
