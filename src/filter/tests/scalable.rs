//! Scalable Bloom filters against simple models, and known-answer tests of their stored format.

use std::collections::HashSet;

use proptest::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::*;
use crate::filter::chain::MAX_LAYERS;

fn assert_batches_match_single_adds<L: Layout>(spec: &Spec, batches: &[Vec<u64>]) {
    let create_filter = || L::create(spec, at(0), UNLIMITED).unwrap();
    let (mut batched, mut single, mut added) = (create_filter(), create_filter(), HashSet::new());
    for batch in batches {
        let batch = encode_ids(batch.iter().copied());
        let before: ResultBitmap = as_slices(&batch)
            .map(|item| single.contains_batch(&[item], at(0)).contains(0))
            .collect();
        assert_eq!(batch::find_items(&batched, as_slices(&batch), at(0)), before);

        let (mut expected, mut is_new) = (InsertResult::default(), Vec::new());
        for item in &batch {
            let was_present = single.contains_batch(&[item], at(0)).contains(0);
            assert!(was_present || !added.contains(item), "a false negative");
            expected.errors = insert_items(&mut single, [&item[..]].into_iter(), UNLIMITED).errors;
            if let [(index, _)] = &mut expected.errors[..] {
                *index = is_new.len();
                break;
            }
            is_new.push(!was_present);
            added.insert(*item);
        }
        expected.new_items = is_new.into_iter().collect();
        let actual = insert_items(&mut batched, as_slices(&batch), UNLIMITED);
        assert_eq!(actual.has_changed, expected.new_items.bits().any());
        assert_eq!((actual.new_items, actual.errors), (expected.new_items, expected.errors));
    }
    assert_eq!(collect_chunks(&batched), collect_chunks(&single));
    let reloaded = load_chunks::<L>(&collect_chunks(&batched)).unwrap();
    assert_eq!(collect_chunks(&reloaded), collect_chunks(&batched));
    assert!(added.iter().all(|item| reloaded.contains_batch(&[item], at(0)).contains(0)));
}

proptest! {
    #![proptest_config(seeded_config(200))]

    #[test]
    fn batches_match_single_adds_without_false_negatives(
        rate in prop::sample::select(&[0.25, 0.01, 1e-5, 1e-20]),
        capacity in 1..60_u64,
        expansion in 0..4_u16,
        batches in prop::collection::vec(prop::collection::vec(0..500_u64, 1..100), 1..8),
    ) {
        let when_full = if expansion == 0 { WhenFull::Reject } else { WhenFull::Grow };
        let spec = Spec { expansion, when_full, ..spec(rate, capacity, capacity) };
        assert_batches_match_single_adds::<Blocked>(&spec, &batches);
        assert_batches_match_single_adds::<RedisBloom>(&spec, &batches);
        assert_batches_match_single_adds::<Elastic>(&Spec { error_rate: rate.max(1e-9), ..spec }, &batches);
    }

    #[test]
    fn estimate_equals_the_stats_of_the_filled_filter(
        rate_exponent in 0.61..20.0_f64,
        capacity in 1..500_u64,
        count in 0..3000_u64,
        window_ms in prop::option::of(Just(1000)),
    ) {
        let spec = Spec { window: window_ms.and_then(window), ..spec(10_f64.powf(-rate_exponent), capacity, 0) };
        let mut filter = Blocked::create(&spec, at(0), UNLIMITED).unwrap();
        add_range(&mut filter, 0..count);
        let estimate = Blocked::estimate(&spec, filter.get_info(at(0)).item_count, &FixedLimits::with_max_value_bytes(1 << 30)).unwrap();
        prop_assert_eq!(&estimate, &filter.compute_stats(at(0), usize::MAX, &FixedLimits::with_max_value_bytes(1 << 30)));
        prop_assert!(estimate.estimated_rate <= spec.error_rate);
    }
}

/// If this fails, stored filters would give false negatives, or replicas would grow other layers.
#[test]
fn hashing_bits_sizing_and_encoding_are_pinned() {
    let sizes_and_digests = [(0.01, 100), (1e-4, 5000), (1e-12, 3)].map(|(rate, capacity)| {
        let mut filter = Blocked::create(&spec(rate, capacity, 7), at(0), UNLIMITED).unwrap();
        add_range(&mut filter, 0..20_000);
        let mut digest = Xxh3::new();
        filter.for_each_chunk(&mut |_, chunk| digest.update(chunk));
        (filter.get_reported_size(), digest.digest())
    });
    assert_eq!(
        sizes_and_digests,
        [
            (60312, 12290244150747804961),
            (112688, 1925938577739376339),
            (218112, 3666170182464309399)
        ]
    );
}

#[test]
fn large_blocked_filter_is_at_most_10_percent_larger_than_redisbloom() {
    for when_full in [WhenFull::Grow, WhenFull::Reject] {
        // At a rate of 0.25, compensating for uncounted false positives alone costs 10%. RedisBloom
        // does not compensate, so the rates start at 0.18.
        for step in 0..=225 {
            let rate = 0.18 * 10_f64.powf(-f64::from(step) / 20.0);
            let spec = Spec { when_full, ..spec(rate, 1_000_000, 0) };
            let blocked_bytes = Blocked::estimate(&spec, 0, UNLIMITED).unwrap().bytes;
            let redisbloom_bytes = RedisBloom::estimate(&spec, 0, UNLIMITED).unwrap().bytes;
            assert!(
                blocked_bytes as f64 <= 1.1 * redisbloom_bytes as f64,
                "{spec:?}: {blocked_bytes} against {redisbloom_bytes}"
            );
        }
    }
}

#[test]
fn growth_stops_at_max_layers_and_the_filter_stays_readable() {
    let spec = Spec { expansion: 1, ..spec(1e-20, 1, 0) };
    let mut filter = Blocked::create(&spec, at(0), UNLIMITED).unwrap();
    assert_eq!(filter.compute_stats(at(0), usize::MAX, UNLIMITED).max_capacity, MAX_LAYERS as u64);
    let added = add_range(&mut filter, 0..5000);
    assert_eq!(
        (added.new_items.bits().len(), added.errors.first().map(|&(_, error)| error)),
        (MAX_LAYERS, Some(FilterError::TooManyLayers(MAX_LAYERS)))
    );
    assert_eq!(
        count_present(&load_chunks::<Blocked>(&collect_chunks(&filter)).unwrap(), 0..5000),
        MAX_LAYERS as u64
    );
}

#[test]
fn capacity_check_counts_only_distinct_new_items() {
    let spec = Spec { when_full: WhenFull::Reject, ..spec(1e-9, 10, 0) };
    let mut filter = Blocked::create(&spec, at(0), UNLIMITED).unwrap();
    add_range(&mut filter, 0..6);
    let check = |last: u64| {
        batch::check_capacity(
            &filter,
            as_slices(&encode_ids((0..last).chain(0..last))),
            99,
            UNLIMITED,
        )
    };
    assert_eq!((check(10), check(11)), (Ok(()), Err(FilterError::Full)));
}

#[test]
fn scan_during_growth_includes_earlier_items_and_counts_later_ones() {
    let mut filter = Blocked::create(&spec(1e-9, 100, 0), at(0), UNLIMITED).unwrap();
    add_range(&mut filter, 0..1000);
    let mut next = 1000;
    let copy = scan_with_writes(&mut filter, |filter| {
        add_range(filter, next..next + 1000);
        next += 1000;
    });
    let copy = copy.unwrap();
    // The fourth layer, the last at the start of the scan, was full by the time it was read.
    assert_eq!((count_present(&copy, 0..next), copy.get_info(at(0)).item_count), (1500, 1500));
}

#[test]
fn scan_during_rotation_includes_all_live_items() {
    let spec = Spec { window: window(400), ..spec(1e-9, 1000, 0) };
    let mut filter = Blocked::create(&spec, at(0), UNLIMITED).unwrap();
    for generation in 0..5 {
        batch::apply_advance(&mut filter, Advance::To(at(100 * generation)), UNLIMITED).unwrap();
        add_range(&mut filter, 500 * generation..500 * (generation + 1));
    }
    let copy = scan_with_writes(&mut filter, |filter| {
        _ = batch::apply_advance(filter, Advance::To(at(650)), UNLIMITED)
    })
    .unwrap();
    assert_eq!((count_present(&copy, 0..1000), count_present(&copy, 1000..2500)), (0, 1500));
}

#[test]
fn scan_fails_if_the_filter_is_cleared_or_replaced() {
    let replace = |filter: &mut Blocked| *filter = filter.try_clone(UNLIMITED).unwrap();
    for interrupt in [replace, |filter: &mut Blocked| _ = filter.clear(UNLIMITED)] {
        let mut filter = Blocked::create(&spec(0.01, 100, 0), at(0), UNLIMITED).unwrap();
        add_range(&mut filter, 0..10);
        assert_eq!(
            scan_with_writes(&mut filter, interrupt).err(),
            Some(FilterError::ScanInterrupted)
        );
    }
}

#[test]
fn partially_loaded_filter_can_be_saved_and_resumed() {
    let mut filter = Blocked::create(&spec(0.01, 100, 0), at(0), UNLIMITED).unwrap();
    add_range(&mut filter, 0..1000);
    let chunks = collect_chunks(&filter);
    for loaded_count in 1..chunks.len() {
        let mut resumed = collect_chunks(&load_chunks::<Blocked>(&chunks[..loaded_count]).unwrap());
        assert_eq!(
            load_chunks::<Blocked>(&resumed).unwrap().check_complete(),
            Err(FilterError::Incomplete)
        );
        resumed.extend_from_slice(&chunks[loaded_count..]);
        assert_eq!(collect_chunks(&load_chunks::<Blocked>(&resumed).unwrap()), chunks);
    }
}

#[test]
fn bulk_work_limit_counts_existing_and_new_layers() {
    let spec = Spec { expansion: 1, ..spec(1e-9, 250, 0) };
    let mut filter = Blocked::create(&spec, at(0), UNLIMITED).unwrap();
    assert!(batch::check_probe_count(&filter, 1 << 20, 0).is_ok());
    assert!(batch::check_probe_count(&filter, 1 << 20, 1 << 20).is_err());
    add_range(&mut filter, 0..64_000);
    assert_eq!(filter.get_info(at(0)).layer_count, 256);
    assert!(batch::check_probe_count(&filter, 1 << 19, 0).is_ok());
    assert!(batch::check_probe_count(&filter, (1 << 19) + 1, 0).is_err());
}
