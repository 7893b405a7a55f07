//! Construction and RDB encoding of a t-digest.
//!
//! ```text
//! compression  min  max  capacity  merged count  unmerged count  compressions
//! merged weight  unmerged weight  each merged mean  each merged weight
//! ```
//!
//! Every centroid is written as merged. For example, a default digest of 5 and 7 is stored as
//! 100.0, 5.0, 7.0, 610, 2, 0, 0, 2.0, 0.0, then 5.0, 7.0 and 1.0, 1.0.

use super::{Centroid, MAX_EXACT_WEIGHT, TDigest, WEIGHT_LIMIT, sum_weights};
use crate::base::memory::{DefragContext, HeapUsage, MemoryError, MemoryLimit, get_array_bytes};
use crate::base::rdb::{RdbRead, RdbValue, RdbWrite, Validation};
use crate::sketch::size::{self, SizeError};

/// Bounds the cost of a write, which scans up to 6 × compression centroids.
const MAX_COMPRESSION: u64 = 100_000;
/// The memory usage in `TDIGEST.INFO` is the size of the centroid array plus this overhead.
const OVERHEAD_BYTES: u64 = 80;
/// The accepted rounding error of `total_weight` from [`MAX_EXACT_WEIGHT`] up, as a fraction of it.
const RELATIVE_WEIGHT_TOLERANCE: f64 = 1e-6;

fn validate_integer(number: f64) -> Option<f64> {
    ((0.0..=WEIGHT_LIMIT).contains(&number) && number.fract() == 0.0).then_some(number)
}

impl TDigest {
    /// `compression` is at least 1.
    pub fn new(
        compression: u64,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Result<Self, SizeError> {
        let mut digest = Self::empty(compression);
        size::check_allocation(limit, digest.reported_bytes(), 0)?;
        size::check_parameter("compression", compression, MAX_COMPRESSION, validation)?;
        if digest.centroids.try_reserve_exact(digest.capacity() as usize).is_err() {
            limit.report_allocation_failure();
            return Err(MemoryError::OutOfMemory.into());
        }
        Ok(digest)
    }

    fn read_centroids(
        &mut self,
        count: u64,
        input: &mut dyn RdbRead,
        validation: Validation,
    ) -> Option<()> {
        for _ in 0..count {
            let mean = match input.read_f64()? {
                mean if mean.is_finite() => mean,
                // RedisBloom's means overflow near the largest double, and its files must load.
                mean if validation == Validation::Lenient => mean.max(self.min).min(self.max),
                _ => return None,
            };
            self.centroids.push(Centroid { mean, weight: 0.0 });
        }
        for centroid in &mut self.centroids {
            centroid.weight = validate_integer(input.read_f64()?)?;
        }
        // RedisBloom writes a centroid of weight 0 for a value that it counted but did not store,
        // and its rounding can put adjacent means out of order.
        self.centroids.retain(|centroid| centroid.weight > 0.0);
        // Adding 0.0 converts -0.0 to 0.0, so that `total_cmp` treats them as equal.
        self.centroids.sort_by(|left, right| (left.mean + 0.0).total_cmp(&(right.mean + 0.0)));
        self.cumulative_weights.rebuild(&self.centroids);
        Some(())
    }

    fn is_consistent(&self) -> bool {
        if self.centroids.is_empty() {
            return (self.total_weight, self.min, self.max) == (0.0, f64::MAX, f64::MIN);
        }
        let missing_weight = self.total_weight - sum_weights(&self.centroids);
        let tolerance = if self.total_weight < MAX_EXACT_WEIGHT {
            0.0
        } else {
            self.total_weight * RELATIVE_WEIGHT_TOLERANCE
        };
        // `total_weight` may include one value that RedisBloom counted but did not store.
        (-tolerance..=1.0 + tolerance).contains(&missing_weight) && self.min <= self.max
    }
}

impl RdbValue for TDigest {
    fn encode(&self, output: &mut dyn RdbWrite) {
        [self.compression as f64, self.min, self.max]
            .into_iter()
            .for_each(|field| output.write_f64(field));
        [self.capacity(), self.centroid_count(), 0, self.compression_count]
            .into_iter()
            .for_each(|field| output.write_u64(field));
        output.write_f64(self.total_weight);
        output.write_f64(0.0);
        self.centroids.iter().for_each(|centroid| output.write_f64(centroid.mean));
        self.centroids.iter().for_each(|centroid| output.write_f64(centroid.weight));
    }

    fn decode(
        input: &mut dyn RdbRead,
        _version: i32,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Option<Self> {
        let compression = validate_integer(input.read_f64()?).filter(|&number| number >= 1.0)?;
        let mut digest = Self::new(compression as u64, limit, validation).ok()?;
        digest.min = input.read_f64().filter(|min| min.is_finite())?;
        digest.max = input.read_f64().filter(|max| max.is_finite())?;
        let capacity = input.read_u64().filter(|&capacity| capacity == digest.capacity())?;
        let merged_count = input.read_u64().filter(|&merged_count| merged_count <= capacity)?;
        let unmerged_count = input.read_u64()?;
        digest.compression_count = input.read_u64()?;
        digest.total_weight = validate_integer(input.read_f64()?)?;
        match (merged_count, unmerged_count, digest.total_weight, input.read_f64()?) {
            (_, 0, _, 0.0) => digest.read_centroids(merged_count, input, validation)?,
            // RedisBloom saves a single value without its centroid, but `min` is that value.
            (0, 1, 0.0, 1.0) => {
                digest.insert(&[Centroid { mean: digest.min, weight: 1.0 }], digest.min, digest.max)
            }
            _ => return None,
        }
        digest.is_consistent().then_some(digest)
    }

    fn try_clone(&self, limit: &dyn MemoryLimit, validation: Validation) -> Option<Self> {
        let mut centroids = Self::new(self.compression, limit, validation).ok()?.centroids;
        centroids.extend_from_slice(&self.centroids);
        Some(Self { centroids, cumulative_weights: self.cumulative_weights.clone(), ..*self })
    }

    #[inline]
    fn reported_bytes(&self) -> u64 {
        self.capacity().saturating_mul(size_of::<Centroid>() as u64).saturating_add(OVERHEAD_BYTES)
    }
}

impl HeapUsage for TDigest {
    fn heap_bytes(&self) -> u64 {
        get_array_bytes::<Centroid>(self.centroids.capacity())
            + self.cumulative_weights.heap_bytes()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_vec(&mut self.centroids);
        self.cumulative_weights.defrag(defrag_context);
    }
}
