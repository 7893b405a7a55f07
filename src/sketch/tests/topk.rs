use std::collections::HashMap;
use std::iter::{once, repeat};

use fastrand::Rng;

use super::{UNLIMITED, generate_skewed_item, reload};
use crate::base::rdb::RdbFieldQueue;
use crate::base::rdb::Validation;
use crate::sketch::{Dimensions, TopK};

#[test]
fn list_matches_the_evictions_and_a_reloaded_sketch_stays_identical() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let dimensions = Dimensions::new(rng.u64(1..30), rng.u64(1..5)).unwrap();
        let decay = rng.choice([1.0, 0.99, 0.9, 0.3]).unwrap();
        let mut sketch =
            TopK::new(rng.u32(1..20), dimensions, decay, UNLIMITED, Validation::Strict).unwrap();
        let (mut replica, mut listed) = (reload(&sketch), Vec::<Vec<u8>>::new());
        for _ in 0..400 {
            let item = rng.choice([vec![], b"a\0b".to_vec()]).filter(|_| rng.u8(..9) == 0);
            let (item, amount) =
                (item.unwrap_or_else(|| generate_skewed_item(&mut rng, 80)), rng.u32(..6));
            sketch.add(once(&*item), once(amount), |evicted| {
                if let Some(evicted) = evicted {
                    listed.remove(listed.iter().position(|name| **name == *evicted).unwrap());
                }
            });
            if sketch.contains(&item) && !listed.contains(&item) {
                listed.push(item.clone());
            }
            assert!(listed.len() <= sketch.k() && listed.iter().all(|name| sketch.contains(name)));
            assert!(sketch.list().iter().all(|(name, _)| listed.iter().any(|known| known == name)));
            replica = reload(&replica);
            replica.add(once(&*item), once(amount), drop);
            assert_eq!(
                RdbFieldQueue::from_value(&replica),
                RdbFieldQueue::from_value(&sketch),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn finds_the_most_frequent_items_of_a_skewed_stream_without_overcounting() {
    let mut rng = Rng::with_seed(3);
    let items: Vec<_> = (0..200_000).map(|_| generate_skewed_item(&mut rng, 50_000)).collect();
    let mut exact = HashMap::<&[u8], u32>::new();
    items.iter().for_each(|item| *exact.entry(item).or_default() += 1);
    let mut sketch =
        TopK::new(20, Dimensions::new(200, 5).unwrap(), 0.9, UNLIMITED, Validation::Strict)
            .unwrap();
    sketch.add(items.iter().map(Vec::as_slice), repeat(1), drop);
    let mut counts: Vec<_> = exact.values().copied().collect();
    counts.sort_unstable_by(|left, right| right.cmp(left));
    assert_eq!(sketch.list().len(), 20);
    for (name, count) in sketch.list() {
        assert!(
            exact[name] >= counts[21] && (exact[name] * 95 / 100..=exact[name]).contains(&count)
        );
    }
}

#[test]
fn single_adds_decay_a_colliding_cell_and_counts_saturate() {
    let mut sketch =
        TopK::new(1, Dimensions::new(1, 1).unwrap(), 0.9, UNLIMITED, Validation::Strict).unwrap();
    sketch.add(once(&b"old"[..]), once(40), drop);
    // The expected number of adds is the sum of 0.9^-c up to 40, about 670.
    for _ in 0..5000 {
        sketch.add(once(&b"new"[..]), once(1), drop);
    }
    assert_eq!(sketch.list()[0].0, b"new");
    sketch.add(std::iter::repeat_n(&b"new"[..], 50_000), repeat(100_000), drop);
    assert_eq!(sketch.list()[0].1, u32::MAX);
}
