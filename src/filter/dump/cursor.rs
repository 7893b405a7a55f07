//! The iterator of a native dump.
//!
//! A scan keeps no state in the server, so the iterator holds all of it, within the 53 bits that
//! JavaScript and Lua represent exactly:
//!
//! ```text
//! 1   tag (15 bits)   remaining chunks (18 bits)   number of the next chunk (19 bits)
//! ```
//!
//! The header fixes the remaining count, so layers added later are omitted. Chunk numbers include
//! the chunks that a window has dropped, so a rotation renumbers nothing. The tag ends the scan if
//! another value replaces the filter. Numbers start from a hash of the seed and the tag, so a
//! header is rejected under any other iterator, while equal filters still dump equal bytes.
//!
//! For example, 2^52 + 5 × 2^37 + 2 × 2^19 + 900 has tag 5, two remaining chunks, and 900 as the
//! next chunk number.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU16, Ordering};

pub(super) const NUMBER_BITS: u32 = 19;
const REMAINING_BITS: u32 = 18;
pub(super) const TAG_BITS: u32 = 15;
const MARKER_BIT: u64 = 1 << (NUMBER_BITS + REMAINING_BITS + TAG_BITS);

pub const MAX_CHUNKS: u64 = (1 << REMAINING_BITS) - 1;

/// Distinguishes a value from one that replaces it during a scan. It is not stored.
#[derive(Clone, Copy)]
pub struct InstanceId(pub(super) u16);

impl InstanceId {
    pub fn generate() -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// The iterator of the last pair that was loaded into a half-loaded filter.
#[derive(Clone, Copy)]
pub struct LoadProgress(NonZeroU64);

/// False for RedisBloom's iterators.
pub fn is_native_iterator(iterator: i64) -> bool {
    Cursor::unpack(iterator).is_some()
}

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub tag: u64,
    pub remaining_count: u64,
    pub number: u64,
}

pub(super) fn truncate_bits(value: u64, bit_count: u32) -> u64 {
    value & ((1 << bit_count) - 1)
}

impl Cursor {
    pub fn unpack(iterator: i64) -> Option<Self> {
        let bits = iterator as u64;
        (MARKER_BIT..2 * MARKER_BIT).contains(&bits).then(|| Self {
            tag: truncate_bits(bits >> (NUMBER_BITS + REMAINING_BITS), TAG_BITS),
            remaining_count: truncate_bits(bits >> NUMBER_BITS, REMAINING_BITS),
            number: truncate_bits(bits, NUMBER_BITS),
        })
    }

    pub fn pack(self) -> i64 {
        let high_bits = self.tag << REMAINING_BITS | self.remaining_count;
        (MARKER_BIT | high_bits << NUMBER_BITS | truncate_bits(self.number, NUMBER_BITS)) as i64
    }

    pub fn next(self) -> Self {
        Self { remaining_count: self.remaining_count - 1, number: self.number + 1, ..self }
    }

    pub fn from_progress(progress: Option<LoadProgress>) -> Option<Self> {
        Self::unpack(progress?.0.get() as i64)
    }

    /// `None` after the last chunk.
    pub fn to_progress(self) -> Option<LoadProgress> {
        NonZeroU64::new(self.pack() as u64).filter(|_| self.remaining_count > 0).map(LoadProgress)
    }
}
