//! The count-min sketch (Cormode and Muthukrishnan, 2005).
//!
//! An item increments one counter in each row, and its estimate is the minimum of those counters.
//! Collisions can make the estimate too high, but never too low.

mod cell;
mod merge;
mod rdb;

pub use cell::CellSize;
use cell::{dispatch_cell_size, encode_count, get_max_count, read_count};
pub use merge::{MergeError, MergeTerm};

use super::dimensions::Dimensions;
use super::size::{self, SizeError};
use crate::base::memory::{
    DefragContext, HeapUsage, MemoryLimit, allocate_zeroed, get_array_bytes,
};
use crate::base::rdb::Validation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IncrementError {
    Overflow,
    Underflow,
}

pub struct CountMin {
    dimensions: Dimensions,
    cell_size: CellSize,
    /// The sum of all increments. With 4-byte cells it wraps, as RedisBloom's does.
    total: i64,
    counters: Box<[u8]>,
}

impl CountMin {
    pub fn new(
        dimensions: Dimensions,
        cell_size: CellSize,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Result<Self, SizeError> {
        let counters =
            allocate_zeroed(Self::check_size(dimensions, cell_size, limit, validation)?, limit)?;
        Ok(Self { dimensions, cell_size, total: 0, counters })
    }

    /// Checks the size against `limit`, and returns the length of the counters in bytes.
    fn check_size(
        dimensions: Dimensions,
        cell_size: CellSize,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Result<u64, SizeError> {
        let length = dimensions.cell_count().saturating_mul(cell_size.bytes());
        size::check_allocation(limit, length, length)?;
        dimensions.check_depth(validation).map(|()| length)
    }

    /// The dimensions at which an estimate exceeds the true count by more than `error` × the total
    /// with at most `probability`. The depth is computed in single precision, as in RedisBloom.
    pub fn compute_dimensions(error: f64, probability: f64) -> Option<Dimensions> {
        let depth = ((probability as f32).log10() / 0.5_f32.log10()).ceil();
        Dimensions::new((2.0 / error).ceil() as u64, depth as u64)
    }

    pub fn dimensions(&self) -> Dimensions {
        self.dimensions
    }

    pub fn total(&self) -> i64 {
        self.total
    }

    pub fn cell_size(&self) -> CellSize {
        self.cell_size
    }

    fn counters<const N: usize>(&self) -> &[[u8; N]] {
        self.counters.as_chunks().0
    }

    /// Adds `amounts` to `items` in order, and passes each new estimate to `emit`.
    ///
    /// An amount that would take a counter or the total out of range is not applied, except that
    /// 4-byte counters saturate, as in RedisBloom 8.8. A saturated counter is never decremented,
    /// since its true count is unknown.
    #[inline]
    pub fn add<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
        amounts: &[i64],
        emit: impl FnMut(Result<i64, IncrementError>),
    ) {
        dispatch_cell_size!(self.add_to_cells(items, amounts, emit));
    }

    #[inline]
    fn add_to_cells<'a, const N: usize>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
        amounts: &[i64],
        mut emit: impl FnMut(Result<i64, IncrementError>),
    ) {
        let (max_count, saturates) = (get_max_count::<N>(), N == 4);
        let mut amounts = amounts.iter().copied();
        self.dimensions.for_each_item(
            self.counters.as_chunks_mut::<N>().0,
            items,
            |counters, _, indexes| {
                let amount = amounts.next().unwrap_or(0);
                let mut counts = indexes.iter().map(|&index| read_count(counters[index]));
                if amount < 0 {
                    if amount.unsigned_abs() > self.total as u64
                        || counts.any(|count| count + amount < 0)
                    {
                        return emit(Err(IncrementError::Underflow));
                    }
                } else if !saturates
                    && (self.total > i64::MAX - amount
                        || counts.any(|count| count > max_count - amount))
                {
                    return emit(Err(IncrementError::Overflow));
                }
                self.total = self.total.wrapping_add(amount);
                let (amount, mut estimate) = (amount.min(max_count), max_count);
                for &index in indexes {
                    let mut count = read_count(counters[index]);
                    if !saturates || count < max_count {
                        count = (count + amount).min(max_count);
                    }
                    counters[index] = encode_count(count);
                    estimate = estimate.min(count);
                }
                let is_saturated = saturates && estimate == max_count;
                emit(if is_saturated { Err(IncrementError::Overflow) } else { Ok(estimate) });
            },
        );
    }

    /// Passes each item's estimate to `emit`.
    #[inline]
    pub fn estimate<'a>(&self, items: impl Iterator<Item = &'a [u8]>, emit: impl FnMut(i64)) {
        dispatch_cell_size!(self.estimate_from_cells(items, emit));
    }

    #[inline]
    fn estimate_from_cells<'a, const N: usize>(
        &self,
        items: impl Iterator<Item = &'a [u8]>,
        mut emit: impl FnMut(i64),
    ) {
        self.dimensions.for_each_item(self.counters::<N>(), items, |counters, _, indexes| {
            emit(indexes.iter().map(|&index| read_count(counters[index])).fold(i64::MAX, i64::min));
        });
    }
}

impl HeapUsage for CountMin {
    fn heap_bytes(&self) -> u64 {
        get_array_bytes::<u8>(self.counters.len())
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_slice(&mut self.counters);
    }
}
