//! Maps an item's hash to bit positions in a layer.
//!
//! For example, consider a layer of 2 partitions of 10 blocks, with 3 bits per block. A selector of
//! 0.35 × 2^64 selects block 3 of partition 0. The pattern's first three lanes, 0x8005, 0x0021 and
//! 0x00FF, then denote bit 5 of the block's upper half, and bits 33 and 255 of its lower half.

use super::kernel::Pattern;
use crate::base::hash::mix_bits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayerGeometry {
    pub blocks_per_partition: u32,
    pub partition_count: u8,
    pub bits_per_block: u8,
    /// 64, or 32 in tiny layers, where rounding up to 64-byte blocks would waste too much.
    pub block_bytes: u8,
}

impl LayerGeometry {
    /// Allows 128 hashes at eight bits per block. The smallest error budget at a rate of 1e-20
    /// needs 91.
    pub const MAX_PARTITIONS: u8 = 16;

    pub fn bytes(&self) -> u64 {
        u64::from(self.blocks_per_partition)
            * u64::from(self.partition_count)
            * u64::from(self.block_bytes)
    }

    /// The offset, in half blocks, of the block that `probe` selects in `partition`.
    #[inline(always)]
    pub fn get_low_half_index(&self, probe: Probe, partition: u32) -> usize {
        let block_count = self.blocks_per_partition as usize;
        let block = ((u128::from(probe.selector) * block_count as u128) >> 64) as usize;
        (partition as usize * block_count + block) << self.high_half_offset()
    }

    /// 1, or 0 for a 32-byte block, whose single half is used as both halves.
    #[inline(always)]
    pub fn high_half_offset(&self) -> usize {
        usize::from(self.block_bytes / 64)
    }
}

/// A block of one partition and the bits in it, derived from 128 bits. For partition 0 those are
/// the item's hash. This derivation is part of the stored format.
#[derive(Clone, Copy, Default)]
pub struct Probe {
    pub pattern: Pattern,
    /// Its high bits select the block.
    selector: u64,
}

impl Probe {
    #[inline(always)]
    pub fn new(low: u64, high: u64) -> Self {
        // The rotation interleaves the 56 bits that the pattern does not use, so the block is
        // independent of the pattern.
        Self { pattern: Pattern([low, high]), selector: mix_bits(low ^ high.rotate_left(8)) }
    }

    /// A bijection of all 128 bits, different for each partition.
    #[inline(always)]
    pub fn for_partition(self, partition: u32) -> Self {
        if partition == 0 {
            return self;
        }
        let Pattern([low, high]) = self.pattern;
        // The multiplier is 2^64 divided by the golden ratio, as in SplitMix64.
        let salt = u64::from(partition).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let high = mix_bits(high.wrapping_add(salt) ^ low.rotate_left(32));
        Self::new(mix_bits(low ^ high), high)
    }
}
