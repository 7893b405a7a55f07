//! The chunks of RedisBloom's dumps, which its Bloom and cuckoo filters share.
//!
//! The header's iterator is 1. The layers' bytes are concatenated, in chunks that never span
//! two layers; a chunk's iterator is 1 + the offset of its end. Chunks are raw bits, so they can
//! only be checked for bounds. For example, layers of 144 and 312 bytes have iterators 145 and 457.

use std::borrow::Cow;

use super::{is_native_header, is_native_iterator};
use crate::base::codec::ensure;
use crate::filter::{FilterError, Result};

pub const HEADER_ITERATOR: i64 = 1;
const SCAN_CHUNK_BYTES: usize = 16 << 20;
const AOF_CHUNK_BYTES: usize = 1 << 20;

pub fn is_raw_header(iterator: i64, header: &[u8]) -> bool {
    iterator == HEADER_ITERATOR && !is_native_header(header)
}

/// The layer that holds the byte after `iterator`'s chunk, the offset in it, and the later layers.
fn locate_offset<L: AsRef<[u8]>, I: Iterator<Item = L>>(
    mut layers: I,
    iterator: i64,
) -> Option<(L, usize, I)> {
    let mut offset = usize::try_from(iterator.checked_sub(HEADER_ITERATOR)?).ok()?;
    loop {
        let layer = layers.next()?;
        match offset.checked_sub(layer.as_ref().len()) {
            Some(next_offset) => offset = next_offset,
            None => return Some((layer, offset, layers)),
        }
    }
}

pub fn scan<'a>(
    header: impl FnOnce() -> Vec<u8>,
    layers: impl Iterator<Item = &'a [u8]>,
    iterator: i64,
) -> Result<Option<(i64, Cow<'a, [u8]>)>> {
    if is_native_iterator(iterator) {
        return Err(FilterError::ScanInterrupted);
    }
    if iterator == 0 {
        return Ok(Some((HEADER_ITERATOR, header().into())));
    }
    let chunk = locate_offset(layers, iterator)
        .and_then(|(layer, offset, _)| layer[offset..].chunks(SCAN_CHUNK_BYTES).next());
    Ok(chunk.map(|chunk| (iterator + chunk.len() as i64, chunk.into())))
}

/// Returns whether it was the last chunk, which is the one that no byte follows.
pub fn load_chunk<'a>(
    layers: impl Iterator<Item = &'a mut [u8]>,
    iterator: i64,
    chunk: &[u8],
) -> Result<bool> {
    ensure(iterator > 0 && iterator >= chunk.len() as i64)?;
    let (layer, offset, mut later_layers) =
        locate_offset(layers, iterator - chunk.len() as i64).ok_or(FilterError::NoSuchOffset)?;
    layer[offset..].get_mut(..chunk.len()).ok_or(FilterError::ChunkTooLong)?.copy_from_slice(chunk);
    Ok(offset + chunk.len() == layer.len() && later_layers.next().is_none())
}

pub fn for_each_chunk<'a>(
    header: &[u8],
    layers: impl Iterator<Item = &'a [u8]>,
    is_loading: bool,
    emit: &mut dyn FnMut(i64, &[u8]),
) {
    let mut iterator = HEADER_ITERATOR;
    emit(iterator, header);
    let mut chunks = layers.flat_map(|layer| layer.chunks(AOF_CHUNK_BYTES)).peekable();
    while let Some(chunk) = chunks.next() {
        // Without its last byte, a half-loaded filter is replayed as half-loaded.
        let length = chunk.len() - usize::from(is_loading && chunks.peek().is_none());
        iterator += length as i64;
        if length > 0 {
            emit(iterator, &chunk[..length]);
        }
    }
}
