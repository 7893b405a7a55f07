//! Chooses the geometry of a layer from its capacity and error rate.
//!
//! A replica appends its own layers, so the result must be deterministic. Known-answer tests pin
//! it, and a change needs a new sizing version in the header.

use std::cell::Cell;
use std::f64::consts::LN_2;

use super::geometry::LayerGeometry;
use super::kernel::MAX_BITS_PER_BLOCK;
use super::model;
use crate::base::hash::mix_bits;
use crate::filter::error::{FilterError, Result};

/// Each partition costs a cache miss per add or positive lookup. Fewer partitions are preferred up
/// to this size ratio to an unblocked filter.
const MAX_BLOCKING_OVERHEAD: f64 = 1.07;

/// Below this layer size, 32-byte blocks are also considered.
const TINY_BYTES: u64 = 512;

/// Smaller capacities are rounded up to seven significant bits, which costs under 1.6%.
const MIN_EXACT_CAPACITY: u64 = 1 << 16;

/// Caches [`find_geometry`], which takes microseconds: several times the remaining cost of creating
/// a small filter. Similar small capacities share a cache entry.
pub fn find_geometry_cached(capacity: u64, rate: f64) -> Result<LayerGeometry> {
    type Request = (u64, f64);
    thread_local! {
        static CACHE: [Cell<Option<(Request, LayerGeometry)>>; 1024] = const { [const { Cell::new(None) }; 1024] };
    }
    let dropped_bits = capacity.bit_width().saturating_sub(7);
    let capacity = if capacity < MIN_EXACT_CAPACITY {
        capacity.next_multiple_of(1 << dropped_bits)
    } else {
        capacity
    };
    // Small capacities with the same rate map to adjacent slots, so they never evict each other.
    let slot_index = mix_bits(rate.to_bits())
        .wrapping_add((capacity >> dropped_bits) + 64 * u64::from(dropped_bits));
    CACHE.with(|cache| {
        let slot = &cache[slot_index as usize % cache.len()];
        match slot.get() {
            Some((request, geometry)) if request == (capacity, rate) => Ok(geometry),
            _ => find_geometry(capacity, rate)
                .inspect(|&geometry| slot.set(Some(((capacity, rate), geometry)))),
        }
    })
}

fn find_geometry(capacity: u64, rate: f64) -> Result<LayerGeometry> {
    let optimal_hash_count = -libm::log2(rate);
    // A false positive is not counted, so a full layer has been offered more items than its
    // capacity. At fill fraction t the rate is about rate × (2 − 2^(1−t))^k for k hashes. That
    // curve ends with a slope of k × ln 2 = 0.69 k, and its mean is just under rate / (1 + 0.69 k).
    // Using 0.65 leaves a margin for blocking.
    let offered_count = capacity as f64 / (1.0 - rate / (1.0 + 0.65 * optimal_hash_count));
    let unblocked_bytes = offered_count * optimal_hash_count / LN_2 / 8.0;

    let min_partitions =
        ((optimal_hash_count / (f64::from(MAX_BITS_PER_BLOCK) + 1.0)).ceil() as u8).max(1);
    let block_sizes: &[u8] = if unblocked_bytes < TINY_BYTES as f64 { &[64, 32] } else { &[64] };
    let mut best: Option<LayerGeometry> = None;
    for partition_count in min_partitions..=(min_partitions + 2).min(LayerGeometry::MAX_PARTITIONS)
    {
        let bits_per_block = (optimal_hash_count / f64::from(partition_count)).round() as u8;
        let bits_per_block = bits_per_block.clamp(1, MAX_BITS_PER_BLOCK);
        for &block_bytes in block_sizes {
            let block_count = unblocked_bytes / f64::from(partition_count) / f64::from(block_bytes);
            let start = LayerGeometry {
                blocks_per_partition: 0,
                partition_count,
                bits_per_block,
                block_bytes,
            };
            let geometry = add_blocks(start, block_count, offered_count, rate);
            best = [best, geometry].into_iter().flatten().min_by_key(LayerGeometry::bytes);
        }
        // The 32 bytes allow for rounding in a tiny layer, which does not justify a cache miss.
        if best.is_some_and(|best| {
            best.bytes() as f64 <= MAX_BLOCKING_OVERHEAD * unblocked_bytes + 32.0
        }) {
            break;
        }
    }
    best.ok_or(FilterError::TOO_LARGE)
}

/// Adds blocks until `geometry` meets `rate`. The result is within 0.05% of the minimum.
fn add_blocks(
    mut geometry: LayerGeometry,
    mut block_count: f64,
    offered_count: f64,
    rate: f64,
) -> Option<LayerGeometry> {
    let hash_count = f64::from(geometry.partition_count) * f64::from(geometry.bits_per_block);
    loop {
        geometry.blocks_per_partition = u32::try_from(block_count.ceil() as u64).ok()?.max(1);
        let excess = model::get_false_positive_rate(&geometry, offered_count) / rate;
        if excess <= 1.0 {
            return Some(geometry);
        }
        // In a half-full filter the rate falls as size^(−0.69 × hash_count), and more slowly with
        // blocking. Using 0.72 instead of 0.69 keeps the step from overshooting.
        let factor = libm::exp(libm::log(excess) / (0.72 * hash_count));
        block_count = f64::from(geometry.blocks_per_partition) * factor * 1.0005;
    }
}
