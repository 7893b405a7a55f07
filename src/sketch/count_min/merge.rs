//! The weighted sum of count-min sketches.

use super::CountMin;
use super::cell::{dispatch_cell_size, encode_count, get_max_count, read_count};
use crate::base::cpu::Cpu;

/// A merge sums this many counters at a time, so that the sums stay in the L1 cache.
const BLOCK_LENGTH: usize = 1024;

/// One term of a merge's weighted sum.
#[derive(Clone, Copy)]
pub struct MergeTerm<'a> {
    /// `None` for the destination itself, as it was before the merge.
    pub source: Option<&'a CountMin>,
    pub weight: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeError {
    DimensionsMismatch,
    CellSizeMismatch,
    /// A counter or the total would be negative or too large.
    Overflow,
}

impl CountMin {
    /// Replaces the counters and the total by a weighted sum. Changes nothing when it fails.
    pub fn merge(&mut self, terms: &[MergeTerm]) -> Result<(), MergeError> {
        if terms
            .iter()
            .filter_map(|term| term.source)
            .any(|source| source.dimensions != self.dimensions)
        {
            return Err(MergeError::DimensionsMismatch);
        }
        if terms
            .iter()
            .filter_map(|term| term.source)
            .any(|source| source.cell_size != self.cell_size)
        {
            return Err(MergeError::CellSizeMismatch);
        }
        let total = terms.iter().try_fold(0, |sum, term| {
            add_product(sum, term.source.unwrap_or(self).total, term.weight)
        });
        let total = total.filter(|&total| total >= 0).ok_or(MergeError::Overflow)?;
        Cpu::run(
            #[inline(always)]
            |_| dispatch_cell_size!(self.sum_counters(terms)),
        )
        .ok_or(MergeError::Overflow)?;
        self.total = total;
        Ok(())
    }

    /// Sums once to check and once to write, which needs no second array of counters.
    #[inline(always)]
    fn sum_counters<const N: usize>(&mut self, terms: &[MergeTerm]) -> Option<()> {
        for should_write in [false, true] {
            for start in (0..self.counters::<N>().len()).step_by(BLOCK_LENGTH) {
                let sums = self.sum_block::<N>(terms, start)?;
                if should_write {
                    for (counter, &sum) in
                        self.counters.as_chunks_mut::<N>().0[start..].iter_mut().zip(&sums)
                    {
                        *counter = encode_count(sum);
                    }
                }
            }
        }
        Some(())
    }

    /// The merged counters of the block at index `start`, or `None` if one is out of range.
    #[inline(always)]
    fn sum_block<const N: usize>(
        &self,
        terms: &[MergeTerm],
        start: usize,
    ) -> Option<[i64; BLOCK_LENGTH]> {
        let (mut sums, mut weight_sum) = ([0; BLOCK_LENGTH], 0_u64);
        for term in terms {
            let counters = term.source.unwrap_or(self).counters::<N>()[start..].iter();
            let pairs = sums.iter_mut().zip(counters.map(|&counter| read_count(counter)));
            weight_sum = weight_sum.saturating_add(term.weight.unsigned_abs());
            // While `weight_sum` < 2^31 no sum can overflow, and the unchecked loop is vectorized.
            if N < 8 && weight_sum < 1 << 31 {
                for (sum, count) in pairs {
                    *sum += count * term.weight;
                }
            } else {
                for (sum, count) in pairs {
                    *sum = add_product(*sum, count, term.weight)?;
                }
            }
        }
        (sums.iter().fold(0, |bits, sum| bits | sum) & !get_max_count::<N>() == 0).then_some(sums)
    }
}

fn add_product(sum: i64, count: i64, weight: i64) -> Option<i64> {
    sum.checked_add(count.checked_mul(weight)?)
}
