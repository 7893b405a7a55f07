//! One bit for each item of a batch or of a command.

use std::ops::{BitAnd, BitAndAssign, BitOrAssign, Not, Shl};

use bitvec::prelude::*;

/// In a 140 MB filter, a cache line costs 157 ns alone, 10 ns in a batch of 32 and 5 ns in a batch
/// of 128. Larger batches would overflow the L1 cache.
pub const BATCH_SIZE: usize = 128;

/// A subset of a batch, with index 0 in the lowest bit. A list of indexes measured slower: its
/// store addresses depend on the probe results, which stalls later loads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchMask([u64; 2]);

impl BatchMask {
    pub const EMPTY: Self = Self([0; 2]);

    #[inline(always)]
    pub fn from_bits(bits: u128) -> Self {
        Self([bits as u64, (bits >> 64) as u64])
    }

    #[inline(always)]
    fn to_bits(self) -> u128 {
        u128::from(self.0[0]) | u128::from(self.0[1]) << 64
    }

    #[inline(always)]
    pub(super) fn to_words(self) -> [u64; 2] {
        self.0
    }

    /// The indexes below `item_count`, which is at least 1.
    #[inline(always)]
    pub fn all(item_count: usize) -> Self {
        Self::from_bits(u128::MAX >> (BATCH_SIZE - item_count))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.to_bits() == 0
    }

    #[inline(always)]
    pub fn contains(self, index: usize) -> bool {
        self.0[index / 64 % 2] >> (index % 64) & 1 != 0
    }

    /// Adds `index` if `condition` is true, without a branch.
    #[inline(always)]
    pub fn set_if(&mut self, index: usize, condition: bool) {
        self.0[index / 64 % 2] |= u64::from(condition) << (index % 64);
    }

    /// The lowest index that is not in the mask.
    #[inline(always)]
    pub fn find_first_unset(self) -> usize {
        self.to_bits().trailing_ones() as usize
    }

    #[inline(always)]
    pub fn for_each_index(self, mut visit: impl FnMut(usize)) {
        for (first_index, mut word) in [(0, self.0[0]), (64, self.0[1])] {
            while word != 0 {
                visit(first_index + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }

    /// The indexes that satisfy `predicate`.
    #[inline(always)]
    pub fn filter(self, mut predicate: impl FnMut(usize) -> bool) -> Self {
        let mut result = Self::EMPTY;
        for word_index in 0..2 {
            let (mut remaining, mut passed) = (self.0[word_index], 0);
            while remaining != 0 {
                let bit = remaining.trailing_zeros() as usize;
                passed |= u64::from(predicate(64 * word_index + bit)) << bit;
                remaining &= remaining - 1;
            }
            result.0[word_index] = passed;
        }
        result
    }
}

/// The mask of a batch of one item.
impl From<bool> for BatchMask {
    #[inline(always)]
    fn from(is_set: bool) -> Self {
        Self([is_set.into(), 0])
    }
}

impl BitAnd for BatchMask {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        Self::from_bits(self.to_bits() & other.to_bits())
    }
}

impl BitAndAssign for BatchMask {
    #[inline(always)]
    fn bitand_assign(&mut self, other: Self) {
        *self = *self & other;
    }
}

impl BitOrAssign for BatchMask {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        *self = Self::from_bits(self.to_bits() | other.to_bits());
    }
}

impl Not for BatchMask {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self::from_bits(!self.to_bits())
    }
}

impl Shl<usize> for BatchMask {
    type Output = Self;

    #[inline(always)]
    fn shl(self, offset: usize) -> Self {
        Self::from_bits(self.to_bits() << offset)
    }
}

/// One result for each item of a command.
#[derive(Default, Debug, PartialEq, Eq)]
pub struct ResultBitmap(BitVec<u64, Lsb0>);

impl ResultBitmap {
    /// The first `count` bits of concatenated [`BatchMask`]s.
    #[inline]
    pub(super) fn from_words(words: Vec<u64>, count: usize) -> Self {
        let mut bits = BitVec::from_vec(words);
        bits.truncate(count);
        Self(bits)
    }

    #[inline]
    pub fn bits(&self) -> &BitSlice<u64, Lsb0> {
        &self.0
    }

    /// Reads the raw words, which is several times faster than `bitvec`'s iterator.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = bool> {
        let words = self.0.as_raw_slice();
        (0..self.0.len()).map(move |index| words[index / 64] >> (index % 64) & 1 != 0)
    }

    /// The first result is the highest bit, as `GETBIT` indexes. The last byte is padded with zeros.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.0.set_uninitialized(false);
        let bytes = self.0.as_raw_slice().iter().flat_map(|word| word.reverse_bits().to_be_bytes());
        bytes.take(self.0.len().div_ceil(8)).collect()
    }
}

impl FromIterator<bool> for ResultBitmap {
    fn from_iter<I: IntoIterator<Item = bool>>(results: I) -> Self {
        Self(results.into_iter().collect())
    }
}
