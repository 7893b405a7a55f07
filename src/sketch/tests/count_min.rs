use std::collections::HashMap;

use fastrand::Rng;

use super::{UNLIMITED, generate_skewed_item, reload};
use crate::base::hash::murmur32;
use crate::base::rdb::RdbFieldQueue;
use crate::base::rdb::Validation;
use crate::sketch::{CellSize, CountMin, Dimensions, IncrementError, MergeError, MergeTerm};

fn create_sketch(dimensions: Dimensions, items: &[Vec<u8>], amount: i64) -> CountMin {
    let mut sketch =
        CountMin::new(dimensions, CellSize::DEFAULT, UNLIMITED, Validation::Strict).unwrap();
    sketch.add(items.iter().map(Vec::as_slice), &vec![amount; items.len()], drop);
    sketch
}

#[test]
fn a_batch_gives_the_estimates_of_a_plain_table_of_counters() {
    for seed in 0..50 {
        let mut rng = Rng::with_seed(seed);
        let (width, depth) = (rng.u32(1..200), rng.choice([1, 2, 7, 9, 130]).unwrap());
        let mut random_item = |_| generate_skewed_item(&mut rng, 500).repeat(seed as usize % 7);
        let items: Vec<_> = (0..400).map(&mut random_item).collect();
        let amounts: Vec<_> =
            items.iter().map(|_| rng.i64(0..9) << rng.choice([0, 0, 28]).unwrap()).collect();
        let mut model = HashMap::<_, i64>::new();
        let mut add_to_model = |item: &[u8], amount| {
            let counts = (0..depth).map(|row| {
                let count = model.entry((row, murmur32(item, row) % width)).or_default();
                *count += amount;
                (*count).min(u32::MAX.into())
            });
            counts.min().unwrap()
        };
        let mut sketch = CountMin::new(
            Dimensions::new(width.into(), depth.into()).unwrap(),
            CellSize::DEFAULT,
            UNLIMITED,
            Validation::Strict,
        )
        .unwrap();
        let mut estimates = Vec::new();
        sketch.add(items.iter().map(Vec::as_slice), &amounts, |result| {
            estimates.push(result.unwrap_or(u32::MAX.into()))
        });
        reload(&sketch)
            .estimate(items.iter().map(Vec::as_slice), |estimate| estimates.push(estimate));
        let steps = items.iter().cycle().zip(amounts.iter().copied().chain([0; 400]));
        assert_eq!(
            estimates,
            steps.map(|(item, amount)| add_to_model(item, amount)).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_merge_is_the_sketch_of_the_weighted_streams_or_changes_nothing() {
    let (mut rng, dimensions) = (Rng::with_seed(1), Dimensions::new(700, 3).unwrap());
    let [one, other] =
        [(); 2].map(|()| (0..300).map(|_| generate_skewed_item(&mut rng, 900)).collect::<Vec<_>>());
    let (mut sketch, source) =
        (create_sketch(dimensions, &one, 1), create_sketch(dimensions, &other, 2));
    let term = |source, weight| MergeTerm { source, weight };
    sketch.merge(&[term(None, 7), term(Some(&source), 3), term(None, -1)]).unwrap();
    let expected = RdbFieldQueue::from_value(&create_sketch(dimensions, &[one, other].concat(), 6));
    assert_eq!(RdbFieldQueue::from_value(&sketch), expected);
    for weight in [-4, 1 << 30, i64::MAX] {
        assert_eq!(
            sketch.merge(&[term(None, 1), term(Some(&source), weight)]),
            Err(MergeError::Overflow)
        );
        assert_eq!(RdbFieldQueue::from_value(&sketch), expected);
    }
}

#[test]
fn increments_out_of_range_are_not_applied_at_any_cell_size() {
    for (bytes, max_count) in [(1, 255), (2, 65_535), (8, i128::from(i64::MAX))] {
        let mut rng = Rng::with_seed(bytes);
        let mut sketch = CountMin::new(
            Dimensions::new(5, 3).unwrap(),
            CellSize::new(bytes).unwrap(),
            UNLIMITED,
            Validation::Strict,
        )
        .unwrap();
        let (mut model, mut total) = ([0_i128; 15], 0_i128);
        for _ in 0..2000 {
            let (item, amount) = ([rng.u8(..20)], rng.i128(-max_count / 3..max_count / 2));
            let indexes = [0, 1, 2].map(|row| (5 * row + murmur32(&item, row) % 5) as usize);
            let counts = indexes.map(|index| model[index] + amount);
            let expected = if counts.iter().any(|&count| count < 0) {
                Err(IncrementError::Underflow)
            } else if counts.iter().any(|&count| count > max_count)
                || total + amount > i64::MAX.into()
            {
                Err(IncrementError::Overflow)
            } else {
                indexes.iter().for_each(|&index| model[index] += amount);
                total += amount;
                Ok(counts.into_iter().min().unwrap() as i64)
            };
            let mut results = Vec::new();
            sketch.add([&item[..]].into_iter(), &[amount as i64], |result| results.push(result));
            assert_eq!((results, i128::from(sketch.total())), (vec![expected], total));
            sketch = reload(&sketch);
        }
    }
}
