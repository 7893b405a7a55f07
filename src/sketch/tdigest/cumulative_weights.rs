//! Prefix sums of a digest's weights, so that no add or query has to scan all centroids.

use super::{Centroid, sum_weights};
use crate::base::memory::{DefragContext, HeapUsage, get_array_bytes};

const BLOCK_LENGTH: usize = 16;

/// The cumulative weight at the end of each block of centroids. It may be empty while every weight
/// is 1, since a centroid's index is then the weight before it.
#[derive(Clone, Default)]
pub struct CumulativeWeights(Vec<f64>);

impl CumulativeWeights {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn rebuild(&mut self, centroids: &[Centroid]) {
        self.clear();
        let mut total = 0.0;
        self.0.extend(centroids.chunks(BLOCK_LENGTH).map(|block| {
            total += sum_weights(block);
            total
        }));
    }

    /// Records that the weight of the centroid at `index` grew by 1.
    #[inline]
    pub fn increment(&mut self, index: usize) {
        self.0.iter_mut().skip(index / BLOCK_LENGTH).for_each(|total| *total += 1.0);
    }

    /// The index of the first centroid of block `block_index`, and the weight before it.
    #[inline]
    fn get_block_start(&self, block_index: usize) -> (usize, f64) {
        (block_index * BLOCK_LENGTH, block_index.checked_sub(1).map_or(0.0, |last| self.0[last]))
    }

    /// The total weight of `centroids`, which must be the digest's whole list.
    #[inline]
    pub fn get_total_weight(&self, centroids: &[Centroid]) -> f64 {
        self.0.last().map_or(centroids.len() as f64, |&total| total)
    }

    /// The total weight of `centroids`, which must be a prefix of the digest's list.
    #[inline]
    pub fn get_prefix_weight(&self, centroids: &[Centroid]) -> f64 {
        if self.0.is_empty() {
            return centroids.len() as f64;
        }
        let (start, before) = self.get_block_start(centroids.len() / BLOCK_LENGTH);
        before + sum_weights(&centroids[start..])
    }

    /// The index of a centroid that has at most `weight` before it and is within a block of the
    /// last such centroid, and the weight before it.
    #[inline]
    pub fn find_scan_start(&self, centroids: &[Centroid], weight: f64) -> (usize, f64) {
        let Some((_, block_starts)) = self.0.split_last() else {
            let index = (weight as usize).min(centroids.len().saturating_sub(1));
            return (index, index as f64);
        };
        self.get_block_start(block_starts.partition_point(|&total| total <= weight))
    }
}

impl HeapUsage for CumulativeWeights {
    fn heap_bytes(&self) -> u64 {
        get_array_bytes::<f64>(self.0.capacity())
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_vec(&mut self.0);
    }
}
