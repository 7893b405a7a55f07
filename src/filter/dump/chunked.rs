//! The dump format of the native layouts, used by `BF.SCANDUMP`, RDB files and rewritten AOFs.
//!
//! ```text
//! header   "BLOOMGT"  format u8  the layout's fields  XXH3-64 u64
//! chunk    the layout's bytes  XXH3-64 u64
//! ```
//!
//! A chunk's checksum is seeded with the filter's seed and the chunk's position.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cursor::{Cursor, NUMBER_BITS, TAG_BITS, truncate_bits};
use super::{
    Dump, HEADER_ONLY_ITERATOR, InstanceId, LoadProgress, append_checksum, verify_checksum,
};
use crate::base::codec::{ByteReader, ByteWriter, ensure};
use crate::base::memory::MemoryLimit;
use crate::filter::{FilterError, Result, Seed};

/// Read as the item count that starts RedisBloom's header, this is beyond any real filter.
const MAGIC: &[u8] = b"BLOOMGT";

/// A native layout's header and chunk encoding, from which [`Dump`] is derived.
pub trait Chunked: Sized {
    /// The values of a header's format byte that are this layout's.
    const FORMATS: &'static [u8];

    fn seed(&self) -> &Seed;
    fn instance_id(&self) -> InstanceId;
    fn load_progress(&self) -> Option<LoadProgress>;
    fn set_load_progress(&mut self, load_progress: Option<LoadProgress>);

    /// Writes the format byte and the fields. With `may_pack` a small filter can put its items there
    /// too, and returns whether it did.
    fn write_header(&self, may_pack: bool, out: &mut Vec<u8>) -> bool;
    /// Writes the unpacked header of a scan, and returns the chunk count that it implies. A layout
    /// may use more chunks than [`Self::chunk_count`], to bound the work for each.
    fn write_scan_header(&self, out: &mut Vec<u8>) -> u64 {
        self.write_header(false, out);
        self.chunk_count()
    }
    /// Creates the filter that a header describes, with none of its chunks loaded.
    fn read_header(format: u8, input: &mut ByteReader, limit: &dyn MemoryLimit) -> Result<Self>;
    /// What the header contained. Valid only directly after [`Self::read_header`].
    fn get_header_content(&self) -> HeaderContent;

    /// From 1 to [`MAX_CHUNKS`].
    fn chunk_count(&self) -> u64;
    /// The number of leading chunks that a window has dropped.
    fn dropped_chunk_count(&self) -> u64 {
        0
    }
    /// Writes chunk `index` of a scan that began with `count` chunks. If the chunk has been
    /// dropped since, the index is past the last.
    fn write_chunk(&self, index: u64, count: u64, out: &mut Vec<u8>);
    /// On an error the filter is unchanged.
    fn read_chunk(&mut self, index: u64, data: &[u8], limit: &dyn MemoryLimit) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeaderContent {
    /// Its chunks must follow.
    Partial,
    /// There are no items, so its chunks may follow or not.
    Empty,
    /// The header contains the items, and no chunk may follow.
    Packed,
}

pub fn is_native_header(data: &[u8]) -> bool {
    data.starts_with(MAGIC)
}

/// The cursor of a filter's header.
fn get_first_cursor(filter: &impl Chunked, tag: u64) -> Cursor {
    let number = get_salted_seed(filter, !tag).wrapping_add(filter.dropped_chunk_count());
    Cursor {
        tag,
        remaining_count: filter.chunk_count(),
        number: truncate_bits(number, NUMBER_BITS),
    }
}

/// A hash of the filter's seed and `salt`. With the remaining chunk count, it seeds a chunk's checksum.
/// A scan's tag and its first chunk number come from other salts.
pub fn get_salted_seed(filter: &impl Chunked, salt: u64) -> u64 {
    xxh3_64_with_seed(&filter.seed().0, salt)
}

/// 0 for a complete filter.
pub fn count_missing_chunks(filter: &impl Chunked) -> u64 {
    Cursor::from_progress(filter.load_progress()).map_or(0, |cursor| cursor.remaining_count)
}

/// The header, and whether it holds the items too.
fn build_header(filter: &impl Chunked) -> (Vec<u8>, bool) {
    let mut out = Vec::with_capacity(128);
    let is_packed = filter.write_header(true, out.write_bytes(MAGIC));
    append_checksum(&mut out, 0);
    (out, is_packed)
}

/// Writes the chunk after `cursor` to `out`, and returns that chunk's cursor.
fn build_chunk(filter: &impl Chunked, index: u64, cursor: Cursor, out: &mut Vec<u8>) -> Cursor {
    out.clear();
    filter.write_chunk(index, index + cursor.remaining_count, out);
    append_checksum(out, get_salted_seed(filter, cursor.next().remaining_count));
    cursor.next()
}

impl<L: Chunked> Dump for L {
    #[inline]
    fn is_complete(&self) -> bool {
        self.load_progress().is_none()
    }

    fn encode_header(&self) -> Vec<u8> {
        build_header(self).0
    }

    fn is_own_header(_iterator: i64, header: &[u8]) -> bool {
        let format = header.strip_prefix(MAGIC).and_then(|rest| rest.first());
        format.is_some_and(|format| L::FORMATS.contains(format))
    }

    fn load_header(iterator: i64, header: &[u8], limit: &dyn MemoryLimit) -> Result<Self> {
        ensure(Self::is_own_header(iterator, header))?;
        let input = &mut ByteReader(verify_checksum(header, 0)?);
        input.read_bytes(MAGIC.len())?;
        let mut filter = L::read_header(input.read_fixed()?, input, limit)?;
        ensure(input.is_empty())?;
        let content = filter.get_header_content();
        match Cursor::unpack(iterator) {
            Some(cursor)
                if content != HeaderContent::Packed
                    && iterator == get_first_cursor(&filter, cursor.tag).pack() =>
            {
                filter.set_load_progress(cursor.to_progress())
            }
            None if iterator == HEADER_ONLY_ITERATOR && content != HeaderContent::Partial => {}
            _ => return Err(FilterError::OutOfOrder),
        }
        Ok(filter)
    }

    fn scan(&self, iterator: i64) -> Result<Option<(i64, Cow<'_, [u8]>)>> {
        // The seed distinguishes filters that have the same instance id in different processes.
        let tag = truncate_bits(
            get_salted_seed(self, 0).wrapping_add(self.instance_id().0.into()),
            TAG_BITS,
        );
        let first = get_first_cursor(self, tag);
        if iterator == 0 {
            let mut header = MAGIC.to_vec();
            let cursor = Cursor { remaining_count: self.write_scan_header(&mut header), ..first };
            append_checksum(&mut header, 0);
            return Ok(Some((cursor.pack(), header.into())));
        }
        let Some(cursor) = Cursor::unpack(iterator) else {
            // A scan in RedisBloom's format gives 1 + a multiple of 8. As in that product, an
            // iterator that no scan returned counts as the end.
            return if iterator % 8 == 1 { Err(FilterError::ScanInterrupted) } else { Ok(None) };
        };
        if cursor.tag != first.tag {
            return Err(FilterError::ScanInterrupted);
        }
        if cursor.remaining_count == 0 {
            return Ok(None);
        }
        // A number below the first wraps around to an index past the last.
        let index = truncate_bits(cursor.number.wrapping_sub(first.number), NUMBER_BITS);
        let mut chunk = Vec::new();
        Ok(Some((build_chunk(self, index, cursor, &mut chunk).pack(), chunk.into())))
    }

    fn load_chunk(&mut self, iterator: i64, chunk: &[u8], limit: &dyn MemoryLimit) -> Result<()> {
        let Some(cursor) = Cursor::from_progress(self.load_progress()) else {
            ensure(iterator > 0)?;
            return Err(FilterError::NoSuchOffset);
        };
        let next = cursor.next();
        if iterator != next.pack() {
            return Err(FilterError::OutOfOrder);
        }
        let data = verify_checksum(chunk, get_salted_seed(self, next.remaining_count))?;
        self.read_chunk(self.chunk_count() - cursor.remaining_count, data, limit)?;
        self.set_load_progress(next.to_progress());
        Ok(())
    }

    fn for_each_chunk(&self, emit: &mut dyn FnMut(i64, &[u8])) {
        let (mut chunk, is_packed) = build_header(self);
        if is_packed {
            return emit(HEADER_ONLY_ITERATOR, &chunk);
        }
        // A half-loaded filter keeps its source's iterators, so that the load can resume.
        let mut cursor = get_first_cursor(
            self,
            Cursor::from_progress(self.load_progress()).map_or(0, |cursor| cursor.tag),
        );
        emit(cursor.pack(), &chunk);
        for index in 0..self.chunk_count() - count_missing_chunks(self) {
            cursor = build_chunk(self, index, cursor, &mut chunk);
            emit(cursor.pack(), &chunk);
        }
    }
}
