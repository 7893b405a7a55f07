//! Tests a block for an item's bit pattern.
//!
//! AVX2 is selected at run time, and NEON at build time. A pattern has at most eight bits, which
//! fit one register, so wider vectors would not help. All kernels return the same results.

#![allow(unsafe_code)]

use crate::base::cpu::Cpu;

pub const HALF_BLOCK_BYTES: usize = 32;
pub const MAX_BITS_PER_BLOCK: u8 = 8;

/// Eight bit positions in a block, one per 16-bit lane, starting at the lowest lane. A lane's
/// highest bit selects a half of the block, and its low byte a bit in that half. Bits 8 to 14 are
/// unused.
#[derive(Clone, Copy, Default)]
pub struct Pattern(pub [u64; 2]);

impl Pattern {
    /// Calls `visit` with the half index, byte index and bit mask of the first `count` positions.
    #[inline(always)]
    pub fn for_each_position(self, count: u8, mut visit: impl FnMut(usize, usize, u8)) {
        for index in 0..usize::from(count.min(MAX_BITS_PER_BLOCK)) {
            let lane = (self.0[index / 4] >> (16 * (index % 4))) as u16;
            visit(usize::from(lane >> 15), usize::from(lane as u8 / 8), 1 << (lane % 8));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// In a 32-byte block, both refer to the same bytes.
    pub halves: [&'a [u8; HALF_BLOCK_BYTES]; 2],
    /// The number of pattern positions that are used.
    pub bits: u8,
}

/// Whether all bits of `pattern` are set in the block. Does not branch on the data.
#[inline(always)]
pub fn has_pattern(cpu: Cpu, block: Block, pattern: Pattern) -> bool {
    #[cfg(target_arch = "x86_64")]
    if cpu.has_avx2() {
        // SAFETY: `cpu.has_avx2()` is true only after run-time detection of AVX2.
        return unsafe { has_pattern_avx2(block, pattern) };
    }
    #[cfg(target_arch = "aarch64")]
    if cfg!(all(target_feature = "neon", target_endian = "little")) {
        // SAFETY: the `cfg!` condition shows that NEON is enabled for the whole build.
        return unsafe { has_pattern_neon(block, pattern) };
    }
    let _ = cpu;
    has_pattern_portable(block, pattern)
}

#[inline(always)]
fn has_pattern_portable(block: Block, pattern: Pattern) -> bool {
    let mut missing = 0;
    pattern.for_each_position(block.bits, |half, byte, mask| {
        missing |= mask & !block.halves[half][byte]
    });
    missing == 0
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn has_pattern_avx2(block: Block, pattern: Pattern) -> bool {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    // Each lane loads a 32-bit word from both halves, selects one by its sign bit, and shifts the
    // tested bit to position 0.
    let positions = _mm256_cvtepi16_epi32(cast(pattern.0));
    let words = _mm256_srli_epi32::<5>(positions);
    let low = _mm256_permutevar8x32_ps(cast(*block.halves[0]), words);
    let high = _mm256_permutevar8x32_ps(cast(*block.halves[1]), words);
    let shifts = _mm256_and_si256(positions, _mm256_set1_epi32(31));
    let present = _mm256_srlv_epi32(cast(_mm256_blendv_ps(low, high, cast(positions))), shifts);
    let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    let counted = _mm256_cmpgt_epi32(_mm256_set1_epi32(block.bits.into()), lanes);
    _mm256_testc_si256(present, _mm256_srli_epi32::<31>(counted)) != 0
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
#[inline]
fn has_pattern_neon(block: Block, pattern: Pattern) -> bool {
    use std::arch::aarch64::*;

    use bytemuck::cast;

    // The block is one 64-byte table, from which one instruction gathers all eight bytes.
    let [[a, b], [c, d]]: [[uint8x16_t; 2]; 2] = [cast(*block.halves[0]), cast(*block.halves[1])];
    let positions: uint16x8_t = cast(pattern.0);
    let in_half = vmovn_u16(positions);
    let half = vmovn_u16(vshrq_n_u16::<15>(positions));
    let offsets = vsli_n_u8::<5>(vshr_n_u8::<3>(in_half), half);
    let bytes = vqtbl4_u8(uint8x16x4_t(a, b, c, d), offsets);
    let masks = vshl_u8(vdup_n_u8(1), cast(vand_u8(in_half, vdup_n_u8(7))));
    let counted = vclt_u8(cast([0u8, 1, 2, 3, 4, 5, 6, 7]), vdup_n_u8(block.bits));
    cast::<_, u64>(vbic_u8(vand_u8(masks, counted), bytes)) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_and_portable_kernels_agree() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut outcomes = [0; 2];
        for _ in 0..20_000 {
            // Three bits in four are set, so that both outcomes are common.
            let [low, high] = [[(); HALF_BLOCK_BYTES]; 2]
                .map(|half| half.map(|()| random.u8(..) | random.u8(..)));
            let block = Block { halves: [&low, &high], bits: random.u8(1..=MAX_BITS_PER_BLOCK) };
            let pattern = Pattern([random.u64(..), random.u64(..)]);
            let found = Cpu::run(|cpu| has_pattern(cpu, block, pattern));
            assert_eq!(found, has_pattern_portable(block, pattern));
            outcomes[usize::from(found)] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
    }
}
