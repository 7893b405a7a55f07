//! The cell matrix of a count-min sketch or a top-k. An item maps to one cell in each row.
//!
//! In row r, an item's column is MurmurHash2(item, r) mod width. The matrix is row-major, so with a
//! width of 100, a hash of 1234 in row 2 selects cell 234.

use std::ops::Deref;

use smallvec::SmallVec;

use super::size::{self, SizeError};
use crate::base::cpu::{Cpu, prefetch};
use crate::base::hash::murmur32_of_eight_seeds;
use crate::base::rdb::Validation;

/// Bounds the cost per item, which is one cell access per row.
const MAX_DEPTH: u64 = 1 << 16;
/// The number of cells prefetched before the first is read, so that the cache misses overlap.
const PREFETCH_CELL_COUNT: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimensions {
    width: u64,
    depth: u64,
}

impl Dimensions {
    /// Returns `None` if `width * depth` is 0 or overflows.
    pub fn new(width: u64, depth: u64) -> Option<Self> {
        let cells = width.checked_mul(depth)?;
        (cells > 0).then_some(Self { width, depth })
    }

    pub fn width(self) -> u64 {
        self.width
    }

    pub fn depth(self) -> u64 {
        self.depth
    }

    pub fn cell_count(self) -> u64 {
        self.width * self.depth
    }

    pub(super) fn check_depth(self, validation: Validation) -> Result<(), SizeError> {
        size::check_parameter("depth", self.depth, MAX_DEPTH, validation)
    }

    /// Calls `visit` for each item in order, with `cells` and the index of the item's cell in each
    /// row. `cells` is a shared or a mutable slice.
    #[inline(always)]
    pub(super) fn for_each_item<
        'a,
        const CELL_BYTES: usize,
        Cells: Deref<Target = [[u8; CELL_BYTES]]>,
    >(
        self,
        mut cells: Cells,
        mut items: impl Iterator<Item = &'a [u8]>,
        mut visit: impl FnMut(&mut Cells, &'a [u8], &[usize]),
    ) {
        let depth = self.depth as usize;
        let mut batch = SmallVec::<&[u8], PREFETCH_CELL_COUNT>::new();
        let mut indexes = SmallVec::<usize, PREFETCH_CELL_COUNT>::new();
        loop {
            batch.clear();
            batch.extend(items.by_ref().take((PREFETCH_CELL_COUNT / depth).max(1)));
            if batch.is_empty() {
                return;
            }
            indexes.resize(batch.len() * depth, 0);
            self.locate_cells(&batch, &mut indexes, cells.as_flattened(), CELL_BYTES);
            for (item, indexes) in batch.iter().zip(indexes.chunks_exact(depth)) {
                visit(&mut cells, item, indexes);
            }
        }
    }

    /// Fills `indexes` with each item's cell index in each row, and prefetches those cells.
    fn locate_cells(self, batch: &[&[u8]], indexes: &mut [usize], cells: &[u8], cell_bytes: usize) {
        Cpu::run(
            #[inline(always)]
            |_| {
                for (item, indexes) in
                    batch.iter().zip(indexes.chunks_exact_mut(self.depth as usize))
                {
                    for (first_row, indexes) in (0..).step_by(8).zip(indexes.chunks_mut(8)) {
                        let hashes = murmur32_of_eight_seeds(item, first_row as u32);
                        for (row, (index, hash)) in
                            (first_row..).zip(indexes.iter_mut().zip(hashes))
                        {
                            *index = (row * self.width + self.get_column(hash)) as usize;
                            prefetch(cells, *index * cell_bytes);
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn get_column(self, hash: u32) -> u64 {
        // A 32-bit division is faster, and a width above `u32::MAX` needs none.
        u32::try_from(self.width).map_or(hash, |width| hash % width).into()
    }
}
