//! RedisBloom's stored fields, the one validator for them, and its `BF.SCANDUMP` format.
//!
//! ```text
//! header:      total count u64  layers u32  options u32  growth u32
//! each layer:  bytes u64  bits u64  count u64  rate f64  bits per entry f64  hashes u32
//!              capacity u64  log2 bits u8
//! ```
//!
//! The chunks that follow it are those of [`raw`].

use std::borrow::Cow;

use bitvec::prelude::BitBox;

use super::variant::{
    BitArrayGeometry, DoubleHashing, EXACT_SIZE, HASH_64, NON_SCALING, get_hash_count,
};
use crate::base::codec::{ByteReader, ByteWriter, ensure};
use crate::base::memory::MemoryLimit;
use crate::filter::Dump;
use crate::filter::chain::{Layer, LayerParams, MAX_LAYER_ITEMS, MAX_LAYERS, ScalableBloomFilter};
use crate::filter::dump::raw::{self, HEADER_ITERATOR};
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::{MAX_BYTES, check_allocation};

/// The smallest `f64` rate needs 1,075. More could only be meant to stall the server.
const MAX_HASHES: u64 = 1075;

/// Bloomgate's option bit, for a filter that was saved half-loaded. RedisBloom keeps only the low 32
/// bits of the options, so it still reads such a file.
const LOADING: u64 = 1 << 32;

/// A filter's own fields, unchecked.
pub struct StoredFilter {
    pub item_count: u64,
    pub layer_count: u64,
    pub options: u64,
    pub growth: u64,
}

/// A layer's fields, unchecked.
pub struct StoredLayer {
    pub bytes: u64,
    pub bits: u64,
    pub count: u64,
    pub rate: f64,
    pub bits_per_entry: f64,
    pub hashes: u64,
    pub capacity: u64,
    pub log2_bits: u64,
}

impl StoredFilter {
    fn validate(&self) -> Result<DoubleHashing> {
        ensure((1..=MAX_LAYERS as u64).contains(&self.layer_count))?;
        ensure(self.options & !(u64::from(EXACT_SIZE | HASH_64 | NON_SCALING) | LOADING) == 0)?;
        let growth = u32::try_from(self.growth).map_err(|_| FilterError::BadData)?;
        Ok(DoubleHashing {
            options: self.options as u32,
            growth,
            is_loading: self.options & LOADING != 0,
            rate_check: Default::default(),
        })
    }
}

impl StoredLayer {
    fn validate(&self) -> Result<LayerParams<DoubleHashing>> {
        ensure(self.bytes <= MAX_BYTES && self.log2_bits < 64)?;
        // Version 1.1 wrote bits = 0 for its power-of-two layers.
        let modulus = if self.log2_bits > 0 { 1 << self.log2_bits } else { self.bits };
        ensure(
            (1..=8 * self.bytes).contains(&modulus)
                && self.bits <= 8 * self.bytes
                && self.rate > 0.0
                && self.rate < 1.0
                && (1..=MAX_HASHES).contains(&self.hashes)
                && self.hashes == u64::from(get_hash_count(self.bits_per_entry))
                && (1..=MAX_LAYER_ITEMS).contains(&self.capacity)
                && self.count <= MAX_LAYER_ITEMS,
        )?;
        let geometry = BitArrayGeometry {
            rate: self.rate,
            bits_per_entry: self.bits_per_entry,
            bytes: self.bytes,
            modulus,
            hashes: self.hashes as u32,
            log2_bits: self.log2_bits as u8,
        };
        Ok(LayerParams { geometry, capacity: self.capacity })
    }
}

impl ScalableBloomFilter<DoubleHashing> {
    pub fn to_stored_filter(&self) -> StoredFilter {
        StoredFilter {
            item_count: self.layers.iter().map(|layer| layer.count).sum(),
            layer_count: self.layers.len() as u64,
            options: u64::from(self.variant.options)
                | if self.variant.is_loading { LOADING } else { 0 },
            growth: self.variant.growth.into(),
        }
    }

    pub fn to_stored_layers(&self) -> impl Iterator<Item = StoredLayer> {
        self.layers.iter().map(|layer| {
            let LayerParams { geometry, capacity } = layer.params;
            StoredLayer {
                bytes: geometry.bytes,
                bits: if geometry.log2_bits > 0 { 8 * geometry.bytes } else { geometry.modulus },
                count: layer.count,
                rate: geometry.rate,
                bits_per_entry: geometry.bits_per_entry,
                hashes: geometry.hashes.into(),
                capacity,
                log2_bits: geometry.log2_bits.into(),
            }
        })
    }

    /// Builds a filter from layers that arrive with their bits, as in an RDB file.
    pub fn from_stored(
        stored_filter: &StoredFilter,
        mut next_layer: impl FnMut() -> Option<(StoredLayer, Box<[u8]>)>,
        limit: &dyn MemoryLimit,
    ) -> Result<Self> {
        let variant = stored_filter.validate()?;
        let mut layers = smallvec::SmallVec::with_capacity(stored_filter.layer_count as usize);
        for _ in 0..stored_filter.layer_count {
            let (stored, bits) = next_layer().ok_or(FilterError::BadData)?;
            ensure(stored.bytes == bits.len() as u64)?;
            layers.push(Layer {
                bits: BitBox::from_boxed_slice(bits),
                params: stored.validate()?,
                count: stored.count,
            });
        }
        let filter = Self { variant, layers };
        ensure(filter.to_stored_filter().item_count == stored_filter.item_count)?;
        check_allocation(limit, filter.get_allocation_request())?;
        Ok(filter)
    }
}

impl Dump for ScalableBloomFilter<DoubleHashing> {
    #[inline]
    fn is_complete(&self) -> bool {
        !self.variant.is_loading
    }

    fn is_own_header(iterator: i64, header: &[u8]) -> bool {
        raw::is_raw_header(iterator, header)
    }

    fn encode_header(&self) -> Vec<u8> {
        let stored_filter = self.to_stored_filter();
        let mut out = Vec::with_capacity(128);
        out.write_fixed(stored_filter.item_count);
        for field in [stored_filter.layer_count, stored_filter.options, stored_filter.growth] {
            out.write_fixed(field as u32);
        }
        for layer in self.to_stored_layers() {
            out.write_fixed(layer.bytes);
            out.write_fixed(layer.bits);
            out.write_fixed(layer.count);
            out.write_f64(layer.rate);
            out.write_f64(layer.bits_per_entry);
            out.write_fixed(layer.hashes as u32);
            out.write_fixed(layer.capacity);
            out.write_fixed(layer.log2_bits as u8);
        }
        out
    }

    fn load_header(iterator: i64, header: &[u8], limit: &dyn MemoryLimit) -> Result<Self> {
        ensure(iterator == HEADER_ITERATOR)?;
        let mut header = ByteReader(header);
        let stored_filter = StoredFilter {
            item_count: header.read_fixed()?,
            layer_count: header.read_fixed::<u32>()?.into(),
            options: header.read_fixed::<u32>()?.into(),
            growth: header.read_fixed::<u32>()?.into(),
        };
        let variant = stored_filter.validate()?;
        let decode_layer = |_| {
            let layer = StoredLayer {
                bytes: header.read_fixed()?,
                bits: header.read_fixed()?,
                count: header.read_fixed()?,
                rate: header.read_f64()?,
                bits_per_entry: header.read_f64()?,
                hashes: header.read_fixed::<u32>()?.into(),
                capacity: header.read_fixed()?,
                log2_bits: header.read_fixed::<u8>()?.into(),
            };
            Ok((layer.validate()?, layer.count))
        };
        let layers: Vec<_> =
            (0..stored_filter.layer_count).map(decode_layer).collect::<Result<_>>()?;
        ensure(
            header.is_empty()
                && layers.iter().map(|(_, count)| count).sum::<u64>() == stored_filter.item_count,
        )?;
        ScalableBloomFilter::allocate(
            DoubleHashing { is_loading: stored_filter.item_count > 0, ..variant },
            &layers,
            limit,
        )
    }

    fn scan(&self, iterator: i64) -> Result<Option<(i64, Cow<'_, [u8]>)>> {
        raw::scan(|| self.encode_header(), self.bit_arrays(), iterator)
    }

    fn load_chunk(&mut self, iterator: i64, chunk: &[u8], _limit: &dyn MemoryLimit) -> Result<()> {
        let arrays = self.layers.iter_mut().map(|layer| layer.bits.as_raw_mut_slice());
        self.variant.is_loading &= !raw::load_chunk(arrays, iterator, chunk)?;
        Ok(())
    }

    fn for_each_chunk(&self, emit: &mut dyn FnMut(i64, &[u8])) {
        raw::for_each_chunk(
            &self.encode_header(),
            self.bit_arrays(),
            self.variant.is_loading,
            emit,
        );
    }
}
