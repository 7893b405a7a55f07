//! The elastic layout at sizes where pages split and merge, and tables reach their capacity.

use std::collections::HashMap;

use proptest::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::*;
use crate::base::memory::HeapUsage;

fn create_filter(spec: &Spec) -> Elastic {
    Elastic::create(spec, at(0), UNLIMITED).unwrap()
}

fn reclaim_all(filter: &mut Elastic) {
    while filter.has_reclaimable_memory() {
        filter.reclaim_memory();
    }
}

proptest! {
    #![proptest_config(seeded_config(40))]

    /// `replica` reclaims memory and is reloaded, so its page layout differs from that of `filter`.
    #[test]
    fn large_window_matches_an_exact_map_for_any_page_layout(
        rate in prop::sample::select(&[0.25, 0.01, 1e-9]),
        renews in any::<bool>(),
        steps in prop::collection::vec((0..3_u64, 0..20_000_u64, prop_oneof![1..100_u64, 1..9000_u64]), 1..16),
    ) {
        let spec = Spec { window: window(400).map(|window| WindowSpec { renews, ..window }), ..spec(rate, 100, 3) };
        let (mut filter, mut replica) = (create_filter(&spec), create_filter(&spec));
        let (mut generation, mut generation_by_id) = (0, HashMap::new());
        for (generation_delta, first, length) in steps {
            generation += generation_delta;
            generation_by_id.retain(|_, added| *added + 4 >= generation);
            let [results, replica_results] = [&mut filter, &mut replica].map(|filter| {
                filter.rotate(at(100 * generation), UNLIMITED).unwrap();
                add_range(filter, first..first + length).new_items
            });
            assert_eq!(results, replica_results);
            for (id, is_new) in (first..).zip(results.iter()) {
                assert!(if is_new { !generation_by_id.contains_key(&id) } else { rate > 1e-9 || generation_by_id.contains_key(&id) });
                if is_new || renews {
                    generation_by_id.insert(id, generation);
                }
            }
            assert!(batch::find_items(&filter, as_slices(&encode_ids(generation_by_id.keys().copied())), at(0)).bits().all());
            assert!(rate > 1e-9 || filter.get_info(at(0)).item_count == generation_by_id.len() as u64);
            assert_eq!(collect_chunks(&replica), collect_chunks(&filter));
            if length % 2 == 0 { reclaim_all(&mut replica) } else { replica = load_chunks(&collect_chunks(&replica)).unwrap() }
        }
    }
}

/// If this fails, stored filters would give false negatives, or replicas would fill other tables.
#[test]
fn hashing_tables_and_encoding_are_pinned() {
    let cases =
        [(0.01, 100, None, 5), (0.01, 100, None, 200_000), (1e-9, 5000, window(1000), 20_000)];
    let sizes_and_digests = cases.map(|(rate, hint, window, count)| {
        let mut filter = create_filter(&Spec { window, ..spec(rate, hint, 7) });
        add_range(&mut filter, 0..count);
        let mut digest = Xxh3::new();
        filter.for_each_chunk(&mut |_, chunk| digest.update(chunk));
        (filter.get_reported_size(), digest.digest())
    });
    assert_eq!(
        sizes_and_digests,
        [(78, 247653060235472875), (347917, 12257120791673493653), (104318, 841894614717253721)]
    );
}

#[test]
fn heap_usage_is_proportional_to_the_item_count_and_close_to_the_reported_size() {
    let (mut filter, mut count) = (create_filter(&spec(0.01, 100, 0)), 0);
    for next in (0..12).map(|step| (100_000.0 * 1.3_f64.powi(step)) as u64) {
        add_range(&mut filter, count..next);
        count = next;
        let (heap_bytes, reported_bytes) =
            (filter.heap_bytes() as f64, filter.get_reported_size() as f64);
        assert!(8.0 * heap_bytes / count as f64 <= 17.0, "{heap_bytes} bytes for {count}");
        assert!(
            (0.88..1.12).contains(&(reported_bytes / heap_bytes)),
            "{reported_bytes} against {heap_bytes}"
        );
    }
}

/// With the key's 128 bytes, RedisBloom takes 320 bytes up to 100 items, 704 up to 300, 1,536 up to
/// 700, and 6,784 up to 3,100.
#[test]
fn small_filter_allocates_the_smallest_size_class_that_fits() {
    let (mut filter, mut count) = (create_filter(&spec(0.01, 100, 0)), 0);
    for (size, expected_bytes) in
        [(8, 0), (10, 16), (33, 64), (100, 192), (272, 512), (700, 1280), (3100, 5120)]
    {
        for id in count..size {
            add_range(&mut filter, id..id + 1);
        }
        count = size;
        assert_eq!(filter.heap_bytes(), expected_bytes, "{size} items");
    }
}

#[test]
fn window_frees_memory_as_items_expire() {
    let mut filter = create_filter(&Spec { window: window(400), ..spec(0.01, 100, 0) });
    add_range(&mut filter, 0..100_000);
    let peak_bytes = filter.heap_bytes();
    filter.rotate(at(300), UNLIMITED).unwrap();
    add_range(&mut filter, 0..100_000);
    assert_eq!(filter.heap_bytes(), peak_bytes, "a renewal must not allocate");
    filter.rotate(at(600), UNLIMITED).unwrap();
    add_range(&mut filter, 0..10_000);
    for (time, max_bytes) in [(800, peak_bytes / 4), (1100, 48)] {
        assert_eq!(filter.expire_generations(at(time), UNLIMITED), Ok(true));
        reclaim_all(&mut filter);
        assert!(filter.heap_bytes() <= max_bytes, "{} of {peak_bytes}", filter.heap_bytes());
    }
}

#[test]
fn scan_during_growth_and_rotation_includes_all_live_items() {
    let mut filter = create_filter(&Spec { window: window(400), ..spec(1e-9, 100, 0) });
    add_range(&mut filter, 0..50_000);
    filter.rotate(at(300), UNLIMITED).unwrap();
    add_range(&mut filter, 50_000..200_000);
    let mut next = 200_000;
    let copy = scan_with_writes(&mut filter, |filter| {
        add_range(filter, next..next + 30_000);
        next += 30_000;
        filter.rotate(at(if next > 260_000 { 500 } else { 300 }), UNLIMITED).unwrap();
    });
    let copy = copy.unwrap();
    assert_eq!(
        (count_present(&copy, 0..50_000), count_present(&copy, 50_000..200_000)),
        (0, 150_000)
    );
}

#[test]
fn partially_loaded_filter_can_be_saved_and_resumed() {
    let mut filter = create_filter(&spec(0.01, 100, 0));
    add_range(&mut filter, 0..200_000);
    let chunks = collect_chunks(&filter);
    for loaded_count in 1..chunks.len() {
        let mut resumed = collect_chunks(&load_chunks::<Elastic>(&chunks[..loaded_count]).unwrap());
        assert_eq!(
            load_chunks::<Elastic>(&resumed).unwrap().check_complete(),
            Err(FilterError::Incomplete)
        );
        resumed.extend_from_slice(&chunks[loaded_count..]);
        assert_eq!(collect_chunks(&load_chunks::<Elastic>(&resumed).unwrap()), chunks);
    }
}
