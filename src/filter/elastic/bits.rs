//! Bit fields of any width in a word array. Bit p is `1 << (p % 64)` of word `p / 64`.
//!
//! These run in the inner loop of every add and lookup, so they use raw words instead of `bitvec`.

use std::hint::select_unpredictable;
use std::ops::Range;

use crate::base::cpu::Cpu;

/// The number of bits that [`read_short_bits`] guarantees.
pub const SHORT_BITS: usize = 57;

/// A mask of the low `count` bits. `count` must be below 64.
#[inline(always)]
pub fn low_mask(count: usize) -> u64 {
    (1 << count) - 1
}

/// The 64 bits from `start`, with zeros past the end.
#[inline(always)]
pub fn read_bits(words: &[u64], start: usize) -> u64 {
    #[cold]
    fn read_last_word(words: &[u64], start: usize) -> u64 {
        words.get(start / 64).map_or(0, |word| word >> (start % 64))
    }
    let index = start / 64;
    if index + 1 < words.len() {
        ((u128::from(words[index]) | u128::from(words[index + 1]) << 64) >> (start % 64)) as u64
    } else {
        read_last_word(words, start)
    }
}

/// At least [`SHORT_BITS`] bits from `start`, with one unaligned load. Higher bits may read as 0.
#[inline(always)]
pub fn read_short_bits(words: &[u64], start: usize) -> u64 {
    match bytemuck::cast_slice::<_, u8>(words).get(start / 8..start / 8 + 8) {
        Some(bytes) if cfg!(target_endian = "little") => {
            bytemuck::pod_read_unaligned::<u64>(bytes) >> (start % 8)
        }
        _ => read_bits(words, start),
    }
}

/// Inverts the bits from `start` that are set in `mask`.
#[inline(always)]
pub fn toggle_bits(words: &mut [u64], start: usize, mask: u64) {
    words[start / 64] ^= mask << (start % 64);
    if let Some(next) = words.get_mut(start / 64 + 1) {
        *next ^= mask >> 1 >> (63 - start % 64);
    }
}

/// Replaces the zeros in `range` of `words` with consecutive bits of `source`, from `source_start`.
#[inline(always)]
pub fn fill_zeros(
    cpu: Cpu,
    words: &mut [u64],
    range: Range<usize>,
    source: &[u64],
    mut source_start: usize,
) {
    let mut mask = u64::MAX << (range.start % 64);
    modify_range(
        words,
        range.start,
        range.end,
        #[inline(always)]
        |words| {
            for word in words {
                let zeros = !*word & mask;
                *word |= cpu.deposit_bits(read_bits(source, source_start), zeros);
                (source_start, mask) = (source_start + zeros.count_ones() as usize, u64::MAX);
            }
        },
    );
}

/// Overwrites `width` bits (1 to 63) at `start` with `value`, which must fit in them.
#[inline(always)]
pub fn write_bits(words: &mut [u64], start: usize, width: usize, value: u64) {
    let mask = u128::from(low_mask(width)) << (start % 64);
    let value = u128::from(value) << (start % 64);
    words[start / 64] = words[start / 64] & !mask as u64 | value as u64;
    if let Some(next) = words.get_mut(start / 64 + 1) {
        *next = *next & !(mask >> 64) as u64 | (value >> 64) as u64;
    }
}

/// Sets bits of zeroed words in ascending order, without a branch. It buffers the current word for
/// the same reason as [`BitWriter`].
#[derive(Default)]
pub struct AscendingBitSetter {
    word_index: usize,
    word: u64,
}

impl AscendingBitSetter {
    #[inline(always)]
    pub fn set_bit(&mut self, words: &mut [u64], bit: usize) {
        self.word =
            select_unpredictable(bit / 64 == self.word_index, self.word, 0) | 1 << (bit % 64);
        self.word_index = bit / 64;
        words[self.word_index] = self.word;
    }
}

/// Writes consecutive fields into zeroed bits. It buffers the current word in a register, because
/// a read-modify-write per field would stall on the previous store.
pub struct BitWriter<'a> {
    words: &'a mut [u64],
    offset: usize,
    pending: u64,
}

impl<'a> BitWriter<'a> {
    #[inline(always)]
    pub fn new(words: &'a mut [u64], offset: usize) -> Self {
        Self { words, offset, pending: 0 }
    }

    /// Appends `value` in `width` bits. `width` may exceed 64 only if `value` is 0.
    #[inline(always)]
    pub fn write(&mut self, value: u64, width: usize) {
        let shift = self.offset % 64;
        self.pending |= value << shift;
        if shift + width >= 64 {
            self.words[self.offset / 64] |= self.pending;
            self.pending = value >> 1 >> (63 - shift);
        }
        self.offset += width;
    }

    /// Flushes the last word, and returns the offset after the last field.
    #[inline(always)]
    pub fn finish(self) -> usize {
        if self.pending != 0 {
            self.words[self.offset / 64] |= self.pending;
        }
        self.offset
    }
}

/// Calls `modify` on the words that overlap bits `start..end`, then restores the bits outside that
/// range.
#[inline(always)]
fn modify_range(words: &mut [u64], start: usize, end: usize, modify: impl FnOnce(&mut [u64])) {
    let words = &mut words[start / 64..end.div_ceil(64)];
    let (Some(&first), Some(&last)) = (words.first(), words.last()) else { return };
    modify(words);
    let (prefix_mask, last_word_mask) =
        (low_mask(start % 64), u64::MAX >> (end.wrapping_neg() % 64));
    words[0] = first & prefix_mask | words[0] & !prefix_mask;
    words[words.len() - 1] = words[words.len() - 1] & last_word_mask | last & !last_word_mask;
}

/// Shifts bits `start..end` up by `distance` (1 to 63). The vacated bits are unspecified.
#[inline(always)]
pub fn shift_up(words: &mut [u64], start: usize, end: usize, distance: usize) {
    modify_range(
        words,
        start,
        end + distance,
        #[inline(always)]
        |words| {
            let mut carry = 0;
            for word in words {
                (*word, carry) = (*word << distance | carry, *word >> (64 - distance));
            }
        },
    );
}

/// Shifts bits `start..end` down by `distance` (1 to 63). The vacated bits are unspecified.
#[inline(always)]
pub fn shift_down(words: &mut [u64], start: usize, end: usize, distance: usize) {
    modify_range(
        words,
        start - distance,
        end,
        #[inline(always)]
        |words| {
            // Each step of four words compiles to vector instructions. The last step overlaps the
            // previous one, which is cheaper than a remainder loop with an unpredictable trip
            // count.
            let moved = |[a, b, c, d, next]: [u64; 5]| -> [u64; 4] {
                let (low, high) = ([a, b, c, d], [b, c, d, next]);
                std::array::from_fn(|lane| low[lane] >> distance | high[lane] << (64 - distance))
            };
            let Some(&last_window) = words.last_chunk() else {
                let mut carry = 0;
                return words.iter_mut().rev().for_each(|word| {
                    (*word, carry) = (*word >> distance | carry, *word << (64 - distance))
                });
            };
            let (last_step, mut rest) = (moved(last_window), &mut *words);
            while let Some(&window) = rest.first_chunk() {
                let front;
                (front, rest) = rest.split_at_mut(4);
                front.copy_from_slice(&moved(window));
            }
            let last = words.len() - 1;
            words[last - 4..last].copy_from_slice(&last_step);
            words[last] >>= distance;
        },
    );
}

#[cfg(test)]
mod tests {
    use bitvec::prelude::*;

    use super::*;

    #[test]
    fn fill_zeros_and_short_reads_match_bitvec() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [mut words, source] = [(); 2].map(|()| [(); 6].map(|()| rng.u64(..) & rng.u64(..)));
            let (start, source_start) = (rng.usize(..384), rng.usize(..384));
            let range = start..rng.usize(start..=384);
            let mut source_bits = source.view_bits::<Lsb0>()[source_start..].iter().by_vals();
            let mut expected = BitArray::<_, Lsb0>::new(words);
            for mut bit in expected[range.clone()].iter_mut().filter(|bit| !**bit) {
                *bit = source_bits.next().unwrap_or(false);
            }
            Cpu::run(|cpu| fill_zeros(cpu, &mut words, range, &source, source_start));
            assert_eq!(words, expected.data);
            let difference = read_short_bits(&words, start) ^ read_bits(&words, start);
            assert_eq!(difference & low_mask(SHORT_BITS), 0);
        }
    }

    #[test]
    fn shifts_and_writes_match_bitvec() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut words = [(); 12].map(|()| rng.u64(..));
            let mut expected = BitArray::<_, Lsb0>::new(words);
            let (distance, start) = (rng.usize(1..64), rng.usize(64..704));
            let (end, value) = (rng.usize(start..=704), rng.u64(..) & low_mask(distance));
            let (destination, gap) = if rng.bool() {
                (start + distance, start)
            } else {
                (start - distance, end - distance)
            };
            if destination > start {
                shift_up(&mut words, start, end, distance)
            } else {
                shift_down(&mut words, start, end, distance)
            }
            write_bits(&mut words, gap, distance, value);
            expected.copy_within(start..end, destination);
            expected[gap..][..distance].store_le(value);
            assert_eq!(
                (words, read_bits(&words, gap) & low_mask(distance)),
                (expected.data, value)
            );
        }
    }
}
