//! Quantiles by the merging t-digest (Dunning and Ertl, 2019).
//!
//! A digest is a sorted list of *centroids*, each the mean and the count of adjacent values.
//! Centroids are small near both ends, so extreme quantiles are the most accurate.
//!
//! RedisBloom buffers new values, and merges them on a read or a save. Its encoding omits that
//! buffer, so its replicas diverge. Here every write leaves the list in the state that is read and
//! saved. Values are stored exactly until the capacity is reached. After that a value is merged
//! into the nearest centroid, and if that is at its weight bound, the list is compressed
//! immediately.

mod cumulative_weights;
mod query;
mod rdb;

use std::f64::consts::PI;
use std::hint::select_unpredictable;

use cumulative_weights::CumulativeWeights;
use smallvec::SmallVec;

/// Weights are counted in doubles, as they are stored, but RedisBloom reads them into 64-bit integers.
const WEIGHT_LIMIT: f64 = i64::MAX as f64;

/// A double represents every integer up to this weight exactly.
const MAX_EXACT_WEIGHT: f64 = (1_u64 << 53) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Centroid {
    mean: f64,
    /// A whole number, at least 1.
    weight: f64,
}

pub struct TDigest {
    compression: u64,
    /// Sorted by ascending mean. The digest's full capacity is preallocated.
    centroids: Vec<Centroid>,
    cumulative_weights: CumulativeWeights,
    /// The sum of the weights; 1 more if RedisBloom counted a value but stored no weight for it.
    total_weight: f64,
    min: f64,
    max: f64,
    compression_count: u64,
    /// The centroids inserted since the last compression or load. Only `TDIGEST.INFO` reports it.
    unmerged: usize,
}

/// The number of observations would exceed 2^63 - 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightOverflow;

/// The maximum weight of a centroid: q(1 - q) × π W ln W / c, at the quantile q of either of its
/// edges, for total weight W and compression c. RedisBloom allows twice that, which would be
/// slightly less accurate here, because compression runs more often.
struct WeightBound {
    total_weight: f64,
    /// Both sides of the inequality are multiplied by W², which saves two divisions per centroid.
    scale: f64,
}

impl WeightBound {
    fn new(digest: &TDigest) -> Self {
        let total_weight = digest.total_weight;
        let scale = digest.compression as f64 * total_weight / (PI * libm::log(total_weight));
        Self { total_weight, scale }
    }

    /// `side_weight` is the total weight on one side of the centroid.
    #[inline]
    fn allows(&self, weight: f64, side_weight: f64) -> bool {
        let allows_at = |edge: f64| weight * self.scale <= edge * (self.total_weight - edge);
        allows_at(side_weight) && allows_at(side_weight + weight)
    }
}

/// Uses four accumulators, to break the dependency chain of the additions.
#[inline]
fn sum_weights(centroids: &[Centroid]) -> f64 {
    let (chunks, rest) = centroids.as_chunks::<4>();
    let mut sums = [0.0; 4];
    for chunk in chunks {
        sums.iter_mut().zip(chunk).for_each(|(sum, centroid)| *sum += centroid.weight);
    }
    rest.iter()
        .fold((sums[0] + sums[1]) + (sums[2] + sums[3]), |sum, centroid| sum + centroid.weight)
}

/// Interpolates linearly from `from` to `to` by the fraction `part` / `whole`.
#[inline]
fn lerp(from: f64, to: f64, part: f64, whole: f64) -> f64 {
    let point = from + (to - from) * part / whole;
    // Near the largest double the difference overflows, where a weighted mean does not.
    let point =
        if point.is_finite() { point } else { from * (1.0 - part / whole) + to * (part / whole) };
    if point < from {
        from
    } else if point > to {
        to
    } else {
        point
    }
}

impl TDigest {
    fn empty(compression: u64) -> Self {
        Self {
            compression,
            centroids: Vec::new(),
            cumulative_weights: CumulativeWeights::default(),
            total_weight: 0.0,
            min: f64::MAX,
            max: f64::MIN,
            compression_count: 0,
            unmerged: 0,
        }
    }

    pub fn compression(&self) -> u64 {
        self.compression
    }

    /// The maximum number of centroids.
    pub fn capacity(&self) -> u64 {
        self.compression.saturating_mul(6).saturating_add(10)
    }

    pub fn centroid_count(&self) -> u64 {
        self.centroids.len() as u64
    }

    /// Each of these is a single observation.
    pub fn get_unmerged_count(&self) -> u64 {
        self.unmerged as u64
    }

    pub fn get_observation_count(&self) -> u64 {
        self.total_weight as u64
    }

    pub fn compression_count(&self) -> u64 {
        self.compression_count
    }

    /// Returns whether the digest changed.
    pub fn reset(&mut self) -> bool {
        let old = std::mem::replace(self, Self::empty(self.compression));
        self.centroids = old.centroids;
        self.centroids.clear();
        old.total_weight > 0.0 || old.compression_count > 0
    }

    /// `values` are finite. Changes nothing when it fails.
    pub fn add(&mut self, mut values: &mut [f64]) -> Result<(), WeightOverflow> {
        self.check_total_weight(values.len() as f64)?;
        // Merging into the nearest centroid costs a search per value, and compressing costs one
        // pass per batch. Replicas repeat the command, so this threshold is part of the replication
        // format.
        let should_merge_nearest =
            values.len() <= self.centroids.len() / 16 || self.centroids.len() <= 256;
        if should_merge_nearest && !self.is_exact() && self.total_weight < MAX_EXACT_WEIGHT / 2.0 {
            let (bound, mut remaining_count) = (WeightBound::new(self), 0);
            for index in 0..values.len() {
                values[remaining_count] = values[index];
                remaining_count += usize::from(!self.merge_into_nearest(values[index], &bound));
            }
            values = &mut values[..remaining_count];
        }
        while !values.is_empty() {
            let remaining_capacity =
                self.capacity().saturating_sub(self.centroid_count()).max(1) as usize;
            let batch;
            (batch, values) = values.split_at_mut(remaining_capacity.min(values.len()));
            batch.sort_unstable_by(f64::total_cmp);
            let centroids: SmallVec<Centroid, 16> =
                batch.iter().map(|&mean| Centroid { mean, weight: 1.0 }).collect();
            self.insert(&centroids, batch[0], batch[batch.len() - 1]);
            self.compress_if_needed();
        }
        Ok(())
    }

    /// Merges the centroids of `inputs`. After an error, the caller must discard the digest.
    pub fn merge<'a>(
        &mut self,
        inputs: impl Iterator<Item = &'a Self>,
    ) -> Result<(), WeightOverflow> {
        for input in inputs {
            self.check_total_weight(input.total_weight)?;
            if self.unmerged > 0 {
                self.compress();
            }
            self.insert(&input.centroids, input.min, input.max);
        }
        self.compress_if_needed();
        Ok(())
    }

    /// Whether every centroid has weight 1.
    fn is_exact(&self) -> bool {
        self.centroids.len() as f64 == self.total_weight
    }

    /// Returns whether `value` is between two centroids and was merged into the nearer within
    /// `bound`.
    #[inline]
    fn merge_into_nearest(&mut self, value: f64, bound: &WeightBound) -> bool {
        let upper_index = self.centroids.partition_point(|centroid| centroid.mean <= value);
        let Some(&[lower, upper]) = self.centroids.get(upper_index.wrapping_sub(1)..=upper_index)
        else {
            return false;
        };
        let index = upper_index - usize::from(value - lower.mean <= upper.mean - value);
        let (mean, weight) = (self.centroids[index].mean, self.centroids[index].weight + 1.0);
        let weight_before = self.cumulative_weights.get_prefix_weight(&self.centroids[..index]);
        let weight_after = self.cumulative_weights.get_total_weight(&self.centroids)
            - weight_before
            - (weight - 1.0);
        let weight_on_shorter_side =
            select_unpredictable(2 * index < self.centroids.len(), weight_before, weight_after);
        let merged_mean = mean + (value - mean) / weight;
        let fits = bound.allows(weight, weight_on_shorter_side) && merged_mean.is_finite();
        if fits {
            self.centroids[index] = Centroid { mean: merged_mean, weight };
            self.total_weight += 1.0;
            self.cumulative_weights.increment(index);
        }
        fits
    }

    fn check_total_weight(&self, weight: f64) -> Result<(), WeightOverflow> {
        (self.total_weight + weight < WEIGHT_LIMIT).ok_or(WeightOverflow)
    }

    /// Inserts the sorted centroids `new`, each after any existing centroid with the same mean.
    fn insert(&mut self, new: &[Centroid], min: f64, max: f64) {
        /// Above this ratio of old to new centroids, a binary search for each is faster than a merge.
        const MAX_MERGED_RATIO: usize = 6;
        let mut old_end = self.centroids.len();
        self.centroids.extend_from_slice(new);
        if old_end <= MAX_MERGED_RATIO * new.len() {
            let (centroids, mut new_end) = (&mut self.centroids[..], new.len());
            while old_end > 0 && new_end > 0 {
                let (old, new) = (&centroids[old_end - 1], &new[new_end - 1]);
                let is_old_last = old.mean > new.mean;
                centroids[old_end + new_end - 1] = *select_unpredictable(is_old_last, old, new);
                old_end -= usize::from(is_old_last);
                new_end -= usize::from(!is_old_last);
            }
            centroids[..new_end].copy_from_slice(&new[..new_end]);
        } else {
            for (new_index, centroid) in new.iter().enumerate().rev() {
                let index =
                    self.centroids[..old_end].partition_point(|old| old.mean <= centroid.mean);
                self.centroids.copy_within(index..old_end, index + new_index + 1);
                self.centroids[index + new_index] = *centroid;
                old_end = index;
            }
        }
        self.total_weight =
            new.iter().rfold(self.total_weight, |total, centroid| total + centroid.weight);
        self.cumulative_weights.clear();
        self.unmerged += new.len();
        // Unlike `f64::min`, a comparison selects between 0 and -0 identically on every processor.
        self.min = if min < self.min { min } else { self.min };
        self.max = if max > self.max { max } else { self.max };
    }

    /// A singleton next to a heavy centroid would distort the estimates between them, so once the
    /// digest is inexact, every insertion is followed by a compression.
    fn compress_if_needed(&mut self) {
        if !self.is_exact() || self.centroid_count() >= self.capacity() - 1 {
            self.compress();
        }
        // A very small compression with a very large weight needs more centroids than the capacity.
        let mut bound_factor = 1.0;
        while self.centroid_count() >= self.capacity() {
            bound_factor *= 2.0;
            let bound = WeightBound::new(self);
            self.compress_within(&WeightBound { scale: bound.scale / bound_factor, ..bound });
        }
        if !self.is_exact() {
            self.cumulative_weights.rebuild(&self.centroids);
        }
        // A merge may have grown the vector past the capacity.
        self.centroids.shrink_to(self.capacity() as usize);
    }

    /// Merges adjacent centroids in ascending order, within the [`WeightBound`].
    fn compress(&mut self) {
        if self.centroids.len() >= 2 {
            self.compress_within(&WeightBound::new(self));
        }
    }

    fn compress_within(&mut self, bound: &WeightBound) {
        let centroids = &mut self.centroids[..];
        let (mut output_index, mut weight_before, mut current) = (0, 0.0, centroids[0]);
        for index in 1..centroids.len() {
            let next = centroids[index];
            let weight = current.weight + next.weight;
            if bound.allows(weight, weight_before) {
                current =
                    Centroid { mean: lerp(current.mean, next.mean, next.weight, weight), weight };
            } else {
                centroids[output_index] = current;
                output_index += 1;
                weight_before += current.weight;
                current = next;
            }
        }
        centroids[output_index] = current;
        self.centroids.truncate(output_index + 1);
        // Above 2^53, `total_weight` loses small additions that the small centroids retain.
        self.total_weight = self.total_weight.max(weight_before + current.weight).min(WEIGHT_LIMIT);
        self.compression_count = self.compression_count.saturating_add(1);
        self.unmerged = 0;
    }
}
