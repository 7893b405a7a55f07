//! The RDB encoding of a count-min sketch.
//!
//! ```text
//! encoding 0, 4-byte cells:  width  depth  total  the counters as one string
//! encoding 0, other sizes:   0  cell size  width  depth  total  the counters
//! encoding 1 (read only):    width  depth  total  cell size  the counters
//! ```
//!
//! For example, a sketch of 2 × 1 whose second counter was incremented by 5 is stored as 2, 1, 5 and
//! `00 00 00 00 05 00 00 00`.
//!
//! A data type saves under one encoding version. Staying on 0 keeps 4-byte cells readable by
//! RedisBloom 8.8, which rejects the other sizes by their leading 0, an invalid width.

use super::CountMin;
use super::cell::{CellSize, read_count};
use crate::base::memory::{MemoryLimit, try_copy};
use crate::base::rdb::{RdbRead, RdbValue, RdbWrite, Validation};
use crate::sketch::Dimensions;

impl CountMin {
    /// Reads the last field, and validates it against the others.
    fn decode_counters(
        input: &mut dyn RdbRead,
        dimensions: Dimensions,
        cell_size: CellSize,
        total: i64,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Option<Self> {
        let length = Self::check_size(dimensions, cell_size, limit, validation).ok()?;
        let sketch = Self { dimensions, cell_size, total, counters: input.read_bytes()? };
        let is_valid = sketch.counters.len() as u64 == length
            && (total >= 0 || cell_size == CellSize::DEFAULT)
            && (cell_size.bytes() < 8
                || sketch.counters::<8>().iter().all(|&cell| read_count(cell) >= 0));
        is_valid.then_some(sketch)
    }
}

impl RdbValue for CountMin {
    fn encode(&self, output: &mut dyn RdbWrite) {
        if self.cell_size != CellSize::DEFAULT {
            output.write_u64(0);
            output.write_u64(self.cell_size.bytes());
        }
        output.write_u64(self.dimensions.width());
        output.write_u64(self.dimensions.depth());
        output.write_u64(self.total as u64);
        output.write_bytes(&self.counters);
    }

    fn decode(
        input: &mut dyn RdbRead,
        version: i32,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Option<Self> {
        if version > 0 {
            let dimensions = Dimensions::new(input.read_u64()?, input.read_u64()?)?;
            let (total, cell_size) = (input.read_u64()? as i64, CellSize::new(input.read_u64()?)?);
            return Self::decode_counters(input, dimensions, cell_size, total, limit, validation);
        }
        let (cell_size, width) = match input.read_u64()? {
            0 => (CellSize::new(input.read_u64()?)?, input.read_u64()?),
            width => (CellSize::DEFAULT, width),
        };
        let (dimensions, total) =
            (Dimensions::new(width, input.read_u64()?)?, input.read_u64()? as i64);
        Self::decode_counters(input, dimensions, cell_size, total, limit, validation)
    }

    fn try_clone(&self, limit: &dyn MemoryLimit, validation: Validation) -> Option<Self> {
        Self::check_size(self.dimensions, self.cell_size, limit, validation).ok()?;
        Some(Self { counters: try_copy(&self.counters, limit).ok()?, ..*self })
    }

    #[inline]
    fn reported_bytes(&self) -> u64 {
        self.counters.len() as u64
    }
}
