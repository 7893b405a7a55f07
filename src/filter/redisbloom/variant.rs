//! RedisBloom's hashing and sizing of a layer.

use super::error_rate::{RateCheckCache, estimate_layer_rate};
use crate::base::cpu::Cpu;
use crate::base::hash::{murmur32, murmur64};
use crate::base::time::UnixMillis;
use crate::filter::chain::{BloomVariant, Layer, LayerDescription, LayerParams, MAX_LAYER_ITEMS};
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::{MAX_BYTES, Spec, WhenFull};

/// Option bits, as stored.
pub const EXACT_SIZE: u32 = 1;
pub const HASH_64: u32 = 4;
pub const NON_SCALING: u32 = 8;

/// RedisBloom's roundings of ln 2 and its square. The last digits decide sizes and stored bytes.
#[allow(clippy::approx_constant)]
const LN_2: f64 = 0.693_147_180_559_945;
const LN_2_SQUARED: f64 = 0.480_453_013_918_201;

#[derive(Clone)]
pub struct DoubleHashing {
    pub(super) options: u32,
    pub(super) growth: u32,
    /// Set from the header of a dump that has items until its last chunk.
    pub(super) is_loading: bool,
    pub(super) rate_check: RateCheckCache,
}

#[derive(Clone, Copy)]
pub struct BitArrayGeometry {
    pub(super) rate: f64,
    pub(super) bits_per_entry: f64,
    pub(super) bytes: u64,
    /// The number of bits that probes fall in.
    pub(super) modulus: u64,
    pub(super) hashes: u32,
    /// log₂ m for the power-of-two layers of old versions, and otherwise 0.
    pub(super) log2_bits: u8,
}

#[derive(Clone, Copy, Default)]
pub struct HashPair {
    start: u64,
    step: u64,
}

impl BitArrayGeometry {
    #[inline(always)]
    fn get_bit_index(&self, hash: HashPair, index: u32) -> usize {
        (hash.start.wrapping_add(hash.step.wrapping_mul(index.into())) % self.modulus) as usize
    }
}

impl DoubleHashing {
    fn get_layer_params(&self, mut capacity: u64, rate: f64) -> Result<LayerParams<Self>> {
        // The platform's `ln`, as RedisBloom uses: its last bit is stored.
        let bits_per_entry = -rate.ln() / LN_2_SQUARED;
        let required_bits = capacity as f64 * bits_per_entry;
        if !(1..=MAX_LAYER_ITEMS).contains(&capacity) || required_bits > 8.0 * MAX_BYTES as f64 {
            return Err(FilterError::TOO_LARGE);
        }
        let mut bits = (required_bits as u64).max(1);
        let mut log2_bits = 0;
        if self.options & EXACT_SIZE == 0 {
            log2_bits = bits.ilog2() as u8 + 1;
            bits = 1 << log2_bits;
            capacity += ((bits as f64 - required_bits).trunc() / bits_per_entry) as u64;
        }
        let bytes = bits.div_ceil(64) * 8;
        let modulus = if log2_bits > 0 { bits } else { 8 * bytes };
        let geometry = BitArrayGeometry {
            rate,
            bits_per_entry,
            bytes,
            modulus,
            hashes: get_hash_count(bits_per_entry),
            log2_bits,
        };
        Ok(LayerParams { geometry, capacity })
    }
}

pub fn get_hash_count(bits_per_entry: f64) -> u32 {
    (LN_2 * bits_per_entry).ceil() as u32
}

impl BloomVariant for DoubleHashing {
    const NAME: &'static str = "redisbloom";
    const FILTER_OVERHEAD: u64 = 32;
    const LAYER_OVERHEAD: u64 = 64;
    const HAS_RAW_LAYERS: bool = true;

    type Hash = HashPair;
    type Geometry = BitArrayGeometry;

    fn check_spec(spec: &Spec) -> Result<()> {
        if spec.when_full == WhenFull::Overfill || spec.window.is_some() || spec.seed.is_some() {
            return Err(FilterError::RedisBloomOption);
        }
        Ok(())
    }

    fn new(spec: &Spec, _now: UnixMillis) -> Result<(Self, LayerParams<Self>)> {
        let (scaling, fraction) =
            if spec.when_full == WhenFull::Grow { (0, 0.5) } else { (NON_SCALING, 1.0) };
        let variant = Self {
            options: EXACT_SIZE | HASH_64 | scaling,
            growth: spec.expansion.into(),
            is_loading: false,
            rate_check: RateCheckCache::default(),
        };
        if spec.error_rate * fraction <= 0.0 {
            return Err(FilterError::TooManyLayers(0));
        }
        let first = variant.get_layer_params(spec.capacity, spec.error_rate * fraction)?;
        Ok((variant, first))
    }

    fn get_next_layer_params(
        &self,
        previous: &LayerParams<Self>,
        index: usize,
    ) -> Result<LayerParams<Self>> {
        // Halving the rate underflows to zero after about 1,000 layers.
        if previous.geometry.rate * 0.5 <= 0.0 {
            return Err(FilterError::TooManyLayers(index));
        }
        self.get_layer_params(
            previous.capacity.saturating_mul(self.growth.into()),
            previous.geometry.rate * 0.5,
        )
    }

    #[inline]
    fn when_full(&self) -> WhenFull {
        if self.options & NON_SCALING == 0 { WhenFull::Grow } else { WhenFull::Reject }
    }

    fn describe_layer(&self, geometry: &BitArrayGeometry, _index: usize) -> LayerDescription {
        // Version 1, recognizable by its power-of-two layers, gave the first layer the whole rate.
        let was_halved = self.when_full() == WhenFull::Grow && self.options & EXACT_SIZE != 0;
        LayerDescription {
            expansion: self.growth.into(),
            hash_width: if self.options & HASH_64 == 0 { 32 } else { 64 },
            layer_rate: geometry.rate,
            requested_rate: if was_halved { 2.0 * geometry.rate } else { geometry.rate },
        }
    }

    fn bytes(geometry: &BitArrayGeometry) -> u64 {
        geometry.bytes
    }

    fn hash_count(geometry: &BitArrayGeometry) -> u32 {
        geometry.hashes
    }

    fn expected_rate(geometry: &BitArrayGeometry, offered: f64) -> f64 {
        estimate_layer_rate(geometry, offered)
    }

    #[inline]
    fn exceeds_requested_rate(&self, layers: &[Layer<Self>]) -> bool {
        self.rate_check.exceeds_requested_rate(self, layers)
    }

    #[inline(always)]
    fn hash(&self, item: &[u8]) -> HashPair {
        // Both seeds are RedisBloom's.
        if self.options & HASH_64 == 0 {
            let start = murmur32(item, 0x9747_B28C);
            return HashPair { start: start.into(), step: murmur32(item, start).into() };
        }
        let start = murmur64(item, 0xC6A4_A793_5BD1_E995);
        HashPair { start, step: murmur64(item, start) }
    }

    #[inline(always)]
    fn step_count(geometry: &BitArrayGeometry) -> u32 {
        geometry.hashes
    }

    #[inline(always)]
    fn offset(geometry: &Self::Geometry, hash: HashPair, probe: u32) -> usize {
        geometry.get_bit_index(hash, probe) / 8
    }

    #[inline(always)]
    fn test(_cpu: Cpu, layer: &Layer<Self>, hash: HashPair, probe: u32) -> bool {
        layer.bits[layer.params.geometry.get_bit_index(hash, probe)]
    }

    #[inline(always)]
    fn set_bits(layer: &mut Layer<Self>, hash: HashPair) {
        let (geometry, bits) = (layer.params.geometry, &mut *layer.bits);
        (0..geometry.hashes).for_each(|probe| bits.set(geometry.get_bit_index(hash, probe), true));
    }
}
