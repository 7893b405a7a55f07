//! The chunks of a `blocked` filter: each layer's bits, in chunks that never span two layers.
//!
//! ```text
//! bits (none if all are zero)   the layer's count u64
//! ```
//!
//! Each chunk repeats the count because inserts continue during a scan, and a layer with more
//! items than its count would later be overfilled.

use std::ops::Range;

use super::header;
use super::variant::BlockedBloom;
use crate::base::codec::{ByteReader, ByteWriter, ensure};
use crate::base::cpu::prefetch_all;
use crate::base::memory::{MemoryLimit, is_zero};
use crate::filter::chain::{Layer, MAX_LAYER_ITEMS, MAX_LAYERS, ScalableBloomFilter};
use crate::filter::dump::{Chunked, HeaderContent, InstanceId, LoadProgress, MAX_CHUNKS};
use crate::filter::error::{FilterError, Result};
use crate::filter::seed::Seed;
use crate::filter::spec::MAX_BYTES;

const CHUNK_BYTES: usize = Layer::<BlockedBloom>::CHUNK_BYTES;
const _: () = assert!(MAX_BYTES / CHUNK_BYTES as u64 + MAX_LAYERS as u64 <= MAX_CHUNKS);

impl ScalableBloomFilter<BlockedBloom> {
    /// The layer of the chunk at `index`, and its bytes there.
    fn locate_chunk(&self, mut index: u64) -> Option<(usize, Range<usize>)> {
        for (layer_index, layer) in self.layers.iter().enumerate() {
            if index < layer.chunk_count() {
                let start = index as usize * CHUNK_BYTES;
                return Some((layer_index, start..layer.as_bytes().len().min(start + CHUNK_BYTES)));
            }
            index -= layer.chunk_count();
        }
        None
    }
}

impl Chunked for ScalableBloomFilter<BlockedBloom> {
    const FORMATS: &'static [u8] = &[header::PLAIN, header::EXTENDED];

    fn seed(&self) -> &Seed {
        &self.variant.seed
    }

    fn instance_id(&self) -> InstanceId {
        self.variant.instance_id
    }

    #[inline]
    fn load_progress(&self) -> Option<LoadProgress> {
        self.variant.load_progress
    }

    fn set_load_progress(&mut self, load_progress: Option<LoadProgress>) {
        self.variant.load_progress = load_progress;
    }

    fn write_header(&self, _may_pack: bool, out: &mut Vec<u8>) -> bool {
        // A small filter's bits are prefetched while the server compresses its header.
        prefetch_all(self.layers[0].as_bytes().chunks(256).next().unwrap_or_default());
        header::encode(self, out);
        false
    }

    fn read_header(format: u8, input: &mut ByteReader, limit: &dyn MemoryLimit) -> Result<Self> {
        let (variant, layers) = header::decode(format, input)?;
        Self::allocate(variant, &layers, limit)
    }

    fn get_header_content(&self) -> HeaderContent {
        if self.layers.iter().all(Layer::is_empty) {
            HeaderContent::Empty
        } else {
            HeaderContent::Partial
        }
    }

    fn chunk_count(&self) -> u64 {
        self.layers.iter().map(Layer::chunk_count).sum()
    }

    fn dropped_chunk_count(&self) -> u64 {
        self.variant.generations.as_ref().map_or(0, |generations| generations.dropped_chunks)
    }

    fn write_chunk(&self, index: u64, _count: u64, out: &mut Vec<u8>) {
        let (bits, count) = self.locate_chunk(index).map_or((&[][..], 0), |(layer, range)| {
            (&self.layers[layer].as_bytes()[range], self.layers[layer].count)
        });
        let bits = if is_zero(bits) { &[] } else { bits };
        // The second number is the checksum that follows.
        out.reserve_exact(bits.len() + 2 * size_of::<u64>());
        out.write_bytes(bits).write_fixed(count);
    }

    fn read_chunk(&mut self, index: u64, data: &[u8], _limit: &dyn MemoryLimit) -> Result<()> {
        let (bits, count) = data.split_last_chunk().ok_or(FilterError::BadData)?;
        let count = u64::from_le_bytes(*count);
        let (layer, range) = self.locate_chunk(index).ok_or(FilterError::BadData)?;
        ensure((bits.is_empty() || bits.len() == range.len()) && count <= MAX_LAYER_ITEMS)?;
        let layer = &mut self.layers[layer];
        layer.bits.as_raw_mut_slice()[range.start..][..bits.len()].copy_from_slice(bits);
        layer.count = layer.count.max(count);
        Ok(())
    }
}
