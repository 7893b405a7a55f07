//! The windowed deletable filter against an exact multiset with timestamps.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::counting::{add_copies, create_windowed_filter};
use super::*;
use crate::filter::elastic::CountingElastic;

const WINDOW_MS: u64 = 400;

/// The add times of each item's copies, oldest first.
type CountingModel = BTreeMap<u64, VecDeque<u64>>;

/// A copy expires one window after the end of its generation, which lasts a quarter of the window.
fn expire_copies(model: &mut CountingModel, now: u64) {
    let generation_ms = WINDOW_MS / 4;
    model.retain(|_, times| {
        times.retain(|time| (time / generation_ms + 1) * generation_ms + WINDOW_MS > now);
        !times.is_empty()
    });
}

fn assert_matches_model(filter: &CountingElastic, model: &CountingModel, now: u64, is_exact: bool) {
    for (id, times) in model {
        let (item, expected_count) = (id.to_le_bytes(), times.len() as u64);
        let actual_count = filter.count_copies(&item, at(now));
        assert!(actual_count >= expected_count, "{actual_count} of {times:?} at {now}");
        assert!(filter.contains_batch(&[&item], at(now)).contains(0));
    }
    if is_exact {
        let copy_count: usize = model.values().map(VecDeque::len).sum();
        assert_eq!(filter.get_cuckoo_info(at(now)).item_count, copy_count as u64);
    }
}

/// At a rate of 0.25 many fingerprints collide, within a table and across tables. The replica is
/// reloaded at random, so that its encoding and its pages differ from the primary's.
#[test]
fn adds_deletes_and_expiry_never_cause_a_false_negative() {
    let cases = [(0.25, 60), (0.25, 3000), (0.25, 12_000), (0.01, 500), (1e-9, 40), (1e-9, 4000)];
    for (seed, (rate, max_batch_size)) in (0..).zip(cases) {
        let (mut rng, mut model, mut now) = (Rng::with_seed(seed), CountingModel::new(), 0);
        let mut filters = [(); 2].map(|()| create_windowed_filter(rate, 100, window(WINDOW_MS)));
        for _ in 0..30 {
            now += if rng.u8(..15) == 0 { rng.u64(..600) } else { rng.u64(..120) };
            expire_copies(&mut model, now);
            // A read skips the expired copies before they are dropped.
            assert_matches_model(&filters[0], &model, now, rate == 1e-9);

            let added_ids: Vec<_> =
                (0..rng.u64(..max_batch_size)).map(|_| rng.u64(..3 * max_batch_size)).collect();
            added_ids.iter().for_each(|&id| model.entry(id).or_default().push_back(now));
            let deleted_share = rng.u8(..160);
            let mut deleted_ids: Vec<_> =
                model.keys().copied().filter(|_| rng.u8(..) < deleted_share).collect();
            rng.shuffle(&mut deleted_ids);
            deleted_ids.iter().for_each(|id| _ = model.get_mut(id).unwrap().pop_front());

            for filter in &mut filters {
                filter.rotate(at(now), UNLIMITED).unwrap();
                add_copies(filter, added_ids.iter().copied());
                assert!(deleted_ids.iter().all(|id| filter.delete(&id.to_le_bytes())));
            }
            let chunks = collect_chunks(&filters[0]);
            assert_eq!(collect_chunks(&filters[1]), chunks);
            match rng.u8(..4) {
                0 => filters[1] = load_chunks(&chunks).unwrap(),
                1 => filters[1] = scan_with_writes(&mut filters[0], |_| {}).unwrap(),
                2 => filters[0].reclaim_memory(),
                _ => {}
            }
        }
        assert_eq!(filters[0].get_cuckoo_info(at(now + WINDOW_MS * 5 / 4)).item_count, 0);
    }
}

#[test]
fn a_delete_across_tables_removes_the_oldest_copy() {
    let mut filter = create_windowed_filter(1e-9, 100, window(WINDOW_MS));
    // The first copy is in the first table, and the second one, 300 ms later, in the next.
    add_copies(&mut filter, 0..5000);
    filter.rotate(at(300), UNLIMITED).unwrap();
    add_copies(&mut filter, [0]);
    assert_eq!(filter.get_info(at(300)).layer_count, 2);
    let item = 0_u64.to_le_bytes();
    assert!(filter.delete(&item));
    assert_eq!([300, 799, 800].map(|now| filter.count_copies(&item, at(now))), [1, 1, 0]);
}
