use fastrand::Rng;

use super::{UNLIMITED, reload};
use crate::base::rdb::RdbFieldQueue;
use crate::base::rdb::Validation;
use crate::sketch::{TDigest, WeightOverflow};

fn create_digest(compression: u64, values: &[f64], batch_size: usize) -> TDigest {
    let mut digest = TDigest::new(compression, UNLIMITED, Validation::Strict).unwrap();
    values.to_vec().chunks_mut(batch_size).for_each(|batch| digest.add(batch).unwrap());
    digest
}

#[test]
fn estimates_are_exact_below_capacity() {
    let mut values: Vec<_> = (0..512).map(|number| f64::from(number).powi(2)).collect();
    Rng::with_seed(1).shuffle(&mut values);
    let digest = create_digest(100, &values, 3);
    for rank in 0..512 {
        let value = (rank as f64).powi(2);
        assert_eq!(
            [
                digest.estimate_value_by_rank(rank),
                digest.estimate_value_by_reverse_rank(511 - rank)
            ],
            [value; 2]
        );
        assert_eq!(
            [digest.estimate_rank(value), 511 - digest.estimate_reverse_rank(value)],
            [rank as i64; 2]
        );
    }
    let singleton = reload(&create_digest(100, &[7.0], 1));
    assert_eq!(
        [
            singleton.estimate_quantile(0.5),
            singleton.estimate_cdf(7.0),
            singleton.estimate_trimmed_mean(0.0, 1.0)
        ],
        [7.0, 0.5, 7.0]
    );
}

/// A centroid at quantile q has at most q(1 - q) × π ln W / c of the weight, and the rank error
/// should be well under half of that.
#[test]
fn quantiles_of_skewed_values_are_near_their_true_ranks_in_any_order_and_batch() {
    let mut rng = Rng::with_seed(2);
    let random: Vec<_> = (0..50_000).map(|_| rng.f64().powf(-0.7)).collect();
    let mut sorted = random.clone();
    sorted.sort_by(f64::total_cmp);
    let descending: Vec<_> = sorted.iter().rev().copied().collect();
    // Ten rising runs, each over the whole range.
    let sawtooth: Vec<_> =
        (0..50_000).map(|index| sorted[index % 5000 * 10 + index / 5000]).collect();
    for (values, batch_size) in [&random, &sorted, &descending, &sawtooth]
        .into_iter()
        .flat_map(|values| [1, 100, 50_000].map(|n| (values, n)))
    {
        let digest = create_digest(100, values, batch_size);
        for q in [0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999] {
            let rank = sorted.partition_point(|&value| value < digest.estimate_quantile(q)) as f64
                / 50_000.0;
            assert!(
                (rank - q).abs() < 0.15 * q * (1.0 - q),
                "quantile {q} has rank {rank} with a batch size of {batch_size}"
            );
        }
    }
}

#[test]
fn reloaded_digest_stays_identical_and_quantiles_are_sorted_and_finite() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut digest = TDigest::new(rng.u64(1..12), UNLIMITED, Validation::Strict).unwrap();
        let mut replica = reload(&digest);
        for _ in 0..100 {
            let mut value = |_| match seed % 3 {
                0 => rng.choice([0.0, -0.0, 1.0, 2.0]).unwrap(),
                1 => (2.0 * rng.f64() - 1.0) * f64::MAX,
                _ => rng.f64().ln(),
            };
            let mut values: Vec<_> = (0..=seed % 7).map(&mut value).collect();
            replica = reload(&replica);
            replica.add(&mut values.clone()).unwrap();
            digest.add(&mut values).unwrap();
            // Unlike `==`, the debug text distinguishes 0 from -0.
            assert_eq!(
                format!("{:?}", RdbFieldQueue::from_value(&replica)),
                format!("{:?}", RdbFieldQueue::from_value(&digest))
            );
            let quantiles: Vec<_> =
                (0..=20).map(|step| digest.estimate_quantile(f64::from(step) / 20.0)).collect();
            assert!(
                quantiles.is_sorted()
                    && [quantiles[0], quantiles[20]] == [digest.min(), digest.max()]
            );
            assert!(
                quantiles.iter().all(|&value| (0.0..=1.0).contains(&digest.estimate_cdf(value)))
            );
            assert!(digest.estimate_trimmed_mean(0.1, 0.9).is_finite(), "seed {seed}");
        }
    }
}

/// A reload rebuilds the cumulative weights, which the original updated incrementally.
#[test]
fn incremental_cumulative_weights_give_accurate_estimates_equal_to_a_reload() {
    let mut rng = Rng::with_seed(3);
    let values: Vec<_> = (0..40_000).map(|_| rng.f64()).collect();
    let digest = create_digest(1000, &values, 1);
    let replica = reload(&digest);
    for q in (1..100).map(|percent| f64::from(percent) / 100.0) {
        let get_estimates = |digest: &TDigest| {
            [
                digest.estimate_quantile(q),
                digest.estimate_cdf(q),
                2.0 * digest.estimate_trimmed_mean(0.0, q),
            ]
        };
        assert_eq!(get_estimates(&digest), get_estimates(&replica));
        assert!(get_estimates(&digest).iter().all(|estimate| (estimate - q).abs() < 0.01), "{q}");
    }
}

#[test]
fn doubling_by_merges_ends_in_an_error_and_every_step_reloads() {
    let mut digest = create_digest(20, &[1.0, 2.0, 3.0], 3);
    for step in 0.. {
        let mut doubled = TDigest::new(20, UNLIMITED, Validation::Strict).unwrap();
        if doubled.merge([&digest, &digest].into_iter()) == Err(WeightOverflow) {
            assert_eq!(step, 61);
            break;
        }
        doubled.add(&mut [2.5; 1][..usize::from(step > 10)]).unwrap();
        digest = reload(&doubled);
    }
    assert_eq!([digest.min(), digest.max()], [1.0, 3.0]);
}
