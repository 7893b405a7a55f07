//! The deletable elastic filter against an exact multiset.

use std::collections::HashMap;

use proptest::prelude::*;

use super::*;
use crate::base::memory::HeapUsage;
use crate::filter::bulk::{BulkItems, Framing};
use crate::filter::elastic::{CountingElastic, MAX_COPIES};

pub const GROWING: CuckooParameters =
    CuckooParameters { bucket_size: 2, max_iterations: 20, expansion: 1 };

pub fn create_counting_filter(rate: f64, hint: u64) -> CountingElastic {
    create_windowed_filter(rate, hint, None)
}

pub fn create_windowed_filter(rate: f64, hint: u64, window: Option<WindowSpec>) -> CountingElastic {
    let spec = Spec { cuckoo_parameters: GROWING, window, ..spec(rate, hint, hint) };
    CountingElastic::create(&spec, at(0), UNLIMITED).unwrap()
}

fn try_add_copies(
    filter: &mut CountingElastic,
    ids: impl IntoIterator<Item = u64>,
) -> InsertResult {
    let options = InsertOptions { mode: InsertMode::Always, ..InsertOptions::new(UNLIMITED) };
    batch::insert_items(filter, as_slices(&encode_ids(ids)), options, OnError::Skip, || false)
}

pub fn add_copies(filter: &mut CountingElastic, ids: impl IntoIterator<Item = u64>) {
    assert_eq!(try_add_copies(filter, ids).errors, []);
}

proptest! {
    #![proptest_config(seeded_config(40))]

    /// At a rate of 0.25 many fingerprints collide, within a table and across tables.
    #[test]
    fn deleting_an_item_never_causes_a_false_negative(
        rate in prop::sample::select(&[0.25, 0.01, 1e-9]),
        steps in prop::collection::vec((any::<bool>(), 0..6000_u64, prop_oneof![1..50_u64, 1..9000_u64]), 1..14),
    ) {
        let (mut filter, mut copies) = (create_counting_filter(rate, 100), HashMap::<u64, u64>::new());
        for (is_add, first, length) in steps {
            if is_add {
                add_copies(&mut filter, first..first + length);
                (first..first + length).for_each(|id| *copies.entry(id).or_default() += 1);
            } else {
                for id in first..first + length {
                    if let Some(expected_count @ 1..) = copies.get_mut(&id) {
                        assert!(filter.delete(&id.to_le_bytes()));
                        *expected_count -= 1;
                    }
                }
            }
            assert_eq!(filter.get_cuckoo_info(at(0)).item_count, copies.values().sum::<u64>());
            for (id, &expected_count) in &copies {
                let actual_count = filter.count_copies(&id.to_le_bytes(), at(0));
                assert!(actual_count >= expected_count && (rate > 1e-9 || actual_count == expected_count), "{actual_count} of {expected_count}");
                assert_eq!(filter.contains_batch(&[&id.to_le_bytes()], at(0)).contains(0), actual_count > 0);
            }
            if length % 2 == 0 {
                let saved = collect_chunks(&filter);
                filter = load_chunks(&saved).unwrap();
                assert_eq!(collect_chunks(&filter), saved);
            }
        }
    }
}

#[test]
fn exceeding_max_copies_rejects_only_that_item() {
    let mut filter = create_counting_filter(0.01, 100);
    add_copies(&mut filter, std::iter::repeat_n(7, MAX_COPIES as usize));
    // The rejected item is in the second batch.
    let result = try_add_copies(&mut filter, (100..229).chain([7, 2]));
    assert_eq!(result.errors, [(129, FilterError::TooManyCopies(MAX_COPIES))]);
    assert_eq!(result.new_items, (0..131).map(|index| index != 129).collect());
    let reloaded: CountingElastic = load_chunks(&collect_chunks(&filter)).unwrap();
    assert_eq!(reloaded.count_copies(&7_u64.to_le_bytes(), at(0)), MAX_COPIES);
}

#[test]
fn deletes_free_memory() {
    let mut filter = create_counting_filter(0.01, 1024);
    add_copies(&mut filter, 0..200_000);
    let peak_bytes = filter.heap_bytes();
    for (ids, max_bytes) in [(0..180_000, peak_bytes / 3), (180_000..200_000, 0)] {
        assert!(as_slices(&encode_ids(ids)).all(|item| filter.delete(item)));
        assert!(filter.heap_bytes() <= max_bytes, "{} of {peak_bytes}", filter.heap_bytes());
    }
}

/// The sizes cover the compact encoding, and copies in an earlier table than the one that is added to.
#[test]
fn bulk_add_reports_only_first_copies_and_its_check_predicts_the_copy_limit() {
    for item_count in [200, 1000, 20_000] {
        let mut filter = create_counting_filter(1e-9, 100);
        add_copies(&mut filter, 0..item_count);
        let options =
            InsertOptions { mode: InsertMode::AlwaysWithLookup, ..InsertOptions::new(UNLIMITED) };
        let new_id = item_count + 1000;
        let ids = Vec::from_iter(
            (0..150).flat_map(|index| [index, item_count + index / 2]).chain([new_id; 900]),
        );
        let items = encode_ids(ids.iter().copied());
        let result =
            batch::insert_items(&mut filter, as_slices(&items), options, OnError::Stop, || false);
        let is_first_copy =
            |(index, id): (usize, &u64)| *id >= item_count && !ids[..index].contains(id);
        assert_eq!(result.new_items, ids.iter().enumerate().map(is_first_copy).collect());

        for (copy_count, expected) in
            [(124, Ok(())), (125, Err(FilterError::TooManyCopies(MAX_COPIES)))]
        {
            let data = encode_ids(std::iter::repeat_n(new_id, copy_count)).concat();
            let bulk = BulkItems::new(&data, Framing::Width(8.try_into().unwrap())).unwrap();
            assert_eq!(filter.check_copies(&bulk, options), expected);
        }
    }
}
