//! Construction and RDB encoding of a top-k.
//!
//! ```text
//! k  width  depth  decay  the cells as one string  the heap as one string  k names
//! cell:        fingerprint u32  count u32
//! heap entry:  fingerprint u32  name length u32  unused u64  count u32  padding u32
//! ```
//!
//! Names are in heap order and NUL-terminated. The first entry's padding, which RedisBloom ignores,
//! stores the RNG counter.
//!
//! For example, after one add of `a`, a top-1 of one cell has the cell `F 1`, the heap entry
//! `F 1 0 1 0` and the name `a\0`, where F is the fingerprint of `a`.

use super::decay::Decay;
use super::heap::{HeapEntry, TopKHeap};
use super::{HeavyKeeperCell, TopK, compute_fingerprint};
use crate::base::codec::ByteWriter;
use crate::base::memory::{
    DefragContext, HeapUsage, MemoryLimit, allocate_zeroed, get_array_bytes, try_copy,
};
use crate::base::rdb::{RdbRead, RdbValue, RdbWrite, Validation};
use crate::sketch::dimensions::Dimensions;
use crate::sketch::size::{self, SizeError};

/// Bounds the cost of initializing the heap, and of sorting it in `TOPK.LIST`.
const MAX_K: u64 = 1 << 20;
const STORED_ENTRY_BYTES: usize = 24;

/// The field offsets of a stored heap entry, in 32-bit words.
const FINGERPRINT: usize = 0;
const COUNT: usize = 4;
const PADDING: usize = 5;

fn read_u32(entry: &[u8; STORED_ENTRY_BYTES], index: usize) -> u32 {
    u32::from_le_bytes(entry.as_chunks().0[index])
}

/// Checks the size against `limit`, and returns the length of the cells in bytes.
fn check_size(
    k: u32,
    dimensions: Dimensions,
    name_bytes: u64,
    limit: &dyn MemoryLimit,
    validation: Validation,
) -> Result<u64, SizeError> {
    let (k, length) =
        (u64::from(k), dimensions.cell_count().saturating_mul(HeavyKeeperCell::BYTES as u64));
    let bytes = length.saturating_add(k * TopKHeap::ENTRY_BYTES + name_bytes);
    size::check_allocation(limit, bytes, length.max(k * STORED_ENTRY_BYTES as u64))?;
    size::check_parameter("k", k, MAX_K, validation)?;
    dimensions.check_depth(validation).map(|()| length)
}

impl TopK {
    pub fn is_valid_decay(decay: f64) -> bool {
        Decay::new(decay).is_some()
    }

    pub fn new(
        k: u32,
        dimensions: Dimensions,
        decay: f64,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Result<Self, SizeError> {
        let decay = Decay::new(decay).filter(|_| k > 0).ok_or(SizeError::Unaddressable)?;
        let cells = allocate_zeroed(check_size(k, dimensions, 0, limit, validation)?, limit)?;
        let heap =
            TopKHeap::new((0..k).map(|_| HeapEntry { name: None, fingerprint: 0, count: 0 }));
        Ok(Self { dimensions, decay, cells, heap })
    }
}

/// RedisBloom truncates a name at its first NUL but stores the full length, so the length is
/// ignored.
fn decode_entry(
    entry: &[u8; STORED_ENTRY_BYTES],
    terminated: &[u8],
) -> Option<HeapEntry<Box<[u8]>>> {
    let (name, count) = (terminated.strip_suffix(b"\0")?, read_u32(entry, COUNT));
    // A single NUL encodes both the empty name and an unused entry.
    let is_named =
        !name.is_empty() || count > 0 || read_u32(entry, FINGERPRINT) == compute_fingerprint(b"");
    Some(HeapEntry {
        name: is_named.then(|| name.into()),
        fingerprint: read_u32(entry, FINGERPRINT),
        count,
    })
}

impl RdbValue for TopK {
    fn encode(&self, output: &mut dyn RdbWrite) {
        output.write_u64(self.k() as u64);
        output.write_u64(self.dimensions.width());
        output.write_u64(self.dimensions.depth());
        output.write_f64(self.decay.base());
        output.write_bytes(&self.cells);
        let mut buffer = Vec::with_capacity(self.k() * STORED_ENTRY_BYTES);
        let mut padding = self.decay.rng_counter;
        for entry in self.heap.iter() {
            let length = entry.name.map_or(0, <[u8]>::len) as u32;
            buffer.write_fixed(entry.fingerprint).write_fixed(length).write_fixed(0_u64);
            buffer.write_fixed(entry.count).write_fixed(std::mem::take(&mut padding));
        }
        output.write_bytes(&buffer);
        for entry in self.heap.iter() {
            buffer.clear();
            output
                .write_bytes(buffer.write_bytes(entry.name.unwrap_or_default()).write_bytes(b"\0"));
        }
    }

    fn decode(
        input: &mut dyn RdbRead,
        _version: i32,
        limit: &dyn MemoryLimit,
        validation: Validation,
    ) -> Option<Self> {
        let mut read_dimension = || u32::try_from(input.read_u64()?).ok();
        let (k, dimensions) = (
            read_dimension()?,
            Dimensions::new(read_dimension()?.into(), read_dimension()?.into())?,
        );
        let mut decay = Decay::new(input.read_f64()?)?;
        let length = check_size(k, dimensions, 0, limit, validation).ok()?;
        let cells = input.read_bytes().filter(|cells| cells.len() as u64 == length)?;
        let heap =
            input.read_bytes().filter(|heap| heap.len() == k as usize * STORED_ENTRY_BYTES)?;
        let entries = heap.as_chunks().0;
        decay.rng_counter = read_u32(entries.first()?, PADDING);
        let heap_entries: Vec<_> = entries
            .iter()
            .map(|entry| decode_entry(entry, &input.read_bytes()?))
            .collect::<Option<_>>()?;
        Some(Self { dimensions, decay, cells, heap: TopKHeap::new(heap_entries.into_iter()) })
    }

    fn try_clone(&self, limit: &dyn MemoryLimit, validation: Validation) -> Option<Self> {
        check_size(self.k() as u32, self.dimensions, self.heap.name_bytes(), limit, validation)
            .ok()?;
        Some(Self { cells: try_copy(&self.cells, limit).ok()?, heap: self.heap.clone(), ..*self })
    }

    #[inline]
    fn reported_bytes(&self) -> u64 {
        self.cells.len() as u64 + self.k() as u64 * TopKHeap::ENTRY_BYTES + self.heap.name_bytes()
    }
}

impl HeapUsage for TopK {
    fn heap_bytes(&self) -> u64 {
        get_array_bytes::<u8>(self.cells.len()) + self.heap.heap_bytes()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_slice(&mut self.cells);
        self.heap.defrag(defrag_context);
    }
}
