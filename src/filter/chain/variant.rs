//! The hashing and sizing of a Bloom filter variant, and the layer type that all variants share.

use bitvec::prelude::*;

use super::generations::Generations;
use crate::base::cpu::{Cpu, prefetch};
use crate::base::memory::{
    AllocationRequest, MemoryLimit, allocate_zeroed, is_zero, round_to_size_class, try_copy,
};
use crate::base::time::UnixMillis;
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::{Spec, WhenFull};

/// How items map to bits, and how large each layer is.
///
/// A layer holds an item if it passes a series of *steps*, each of which reads one cache line.
pub trait BloomVariant: Clone + Send + Sized + 'static {
    const NAME: &'static str;
    /// The bytes that `BF.INFO` adds to the bit arrays, for the filter and for each layer.
    const FILTER_OVERHEAD: u64;
    const LAYER_OVERHEAD: u64;
    /// Whether layers are stored as raw bit arrays: one string each in an RDB file, and without
    /// item counts in a dump, so that a layer with a count of 0 can have bits set.
    const HAS_RAW_LAYERS: bool;

    /// An item's one hash, which serves every layer.
    type Hash: Copy + Default;
    type Geometry: Copy + Send;

    /// Rejects a `spec` with options that the variant does not support.
    fn check_spec(_spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// The variant of a new filter, and its first layer.
    fn new(spec: &Spec, now: UnixMillis) -> Result<(Self, LayerParams<Self>)>;
    /// The layer that follows `previous` at position `index` of its chain.
    fn get_next_layer_params(
        &self,
        previous: &LayerParams<Self>,
        index: usize,
    ) -> Result<LayerParams<Self>>;

    /// The first layer of a window's generation, for `capacity` items.
    fn get_generation_params(&self, _capacity: u64) -> Result<LayerParams<Self>> {
        Err(FilterError::UnsupportedOperation)
    }

    fn when_full(&self) -> WhenFull;
    /// `index` is the position of the layer in its generation.
    fn describe_layer(&self, geometry: &Self::Geometry, index: usize) -> LayerDescription;

    fn bytes(geometry: &Self::Geometry) -> u64;
    fn hash_count(geometry: &Self::Geometry) -> u32;
    /// The expected false-positive rate of a layer that was offered `offered` distinct items.
    fn expected_rate(geometry: &Self::Geometry, offered: f64) -> f64;

    /// Whether `layers` exceed the requested error rate although none is over its capacity. Called
    /// on every write.
    #[inline]
    fn exceeds_requested_rate(&self, _layers: &[Layer<Self>]) -> bool {
        false
    }

    fn hash(&self, item: &[u8]) -> Self::Hash;
    /// At least 1.
    fn step_count(geometry: &Self::Geometry) -> u32;
    /// A byte of the cache line that the step reads.
    fn offset(geometry: &Self::Geometry, hash: Self::Hash, step: u32) -> usize;
    fn test(cpu: Cpu, layer: &Layer<Self>, hash: Self::Hash, step: u32) -> bool;
    fn set_bits(layer: &mut Layer<Self>, hash: Self::Hash);

    fn generations(&self) -> Option<&Generations> {
        None
    }

    fn generations_mut(&mut self) -> Option<&mut Box<Generations>> {
        None
    }

    /// Called after a clear or a copy, to invalidate the scans in progress.
    fn reset_instance_id(&mut self) {}
}

/// The parameters that the statistics and debugging commands report.
pub struct LayerDescription {
    pub expansion: u64,
    pub hash_width: u32,
    /// The error rate that the layer was sized for.
    pub layer_rate: f64,
    /// The error rate of the whole filter. Valid for the first layer only.
    pub requested_rate: f64,
}

/// The size of a layer, before it is allocated.
pub struct LayerParams<S: BloomVariant> {
    pub geometry: S::Geometry,
    pub capacity: u64,
}

impl<S: BloomVariant> Clone for LayerParams<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: BloomVariant> Copy for LayerParams<S> {}

impl<S: BloomVariant> LayerParams<S> {
    /// The layer's share of a filter's size.
    pub fn bytes(&self) -> u64 {
        S::LAYER_OVERHEAD + S::bytes(&self.geometry)
    }

    /// `request` plus this layer.
    pub fn add_to_request(&self, request: AllocationRequest) -> AllocationRequest {
        let bytes = S::bytes(&self.geometry);
        AllocationRequest {
            new_bytes: request.new_bytes.saturating_add(round_to_size_class(bytes)),
            value_bytes: request.value_bytes.saturating_add(self.bytes()),
            longest_string: request.longest_string.max(if S::HAS_RAW_LAYERS { bytes } else { 0 }),
        }
    }
}

pub struct Layer<S: BloomVariant> {
    pub bits: BitBox<u8, Lsb0>,
    pub params: LayerParams<S>,
    /// Items that changed a bit here.
    pub count: u64,
}

impl<S: BloomVariant> Layer<S> {
    pub fn allocate(params: LayerParams<S>, limit: &dyn MemoryLimit) -> Result<Self> {
        Ok(Self {
            bits: BitBox::from_boxed_slice(allocate_zeroed(S::bytes(&params.geometry), limit)?),
            params,
            count: 0,
        })
    }

    pub fn try_clone(&self, limit: &dyn MemoryLimit) -> Result<Self> {
        Ok(Self { bits: BitBox::from_boxed_slice(try_copy(self.as_bytes(), limit)?), ..*self })
    }

    /// The raw bytes, for kernels and dumps. Bit p is `1 << (p % 8)` of byte `p / 8`.
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        self.bits.as_raw_slice()
    }

    /// With its trailer a dump's chunk fits in 1 MiB, the minimum of `proto-max-bulk-len`.
    pub const CHUNK_BYTES: usize = (1 << 20) - 64;

    pub fn chunk_count(&self) -> u64 {
        self.as_bytes().len().div_ceil(Self::CHUNK_BYTES) as u64
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0 && (!S::HAS_RAW_LAYERS || is_zero(self.as_bytes()))
    }

    #[inline(always)]
    pub fn step_count(&self) -> u32 {
        S::step_count(&self.params.geometry)
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: S::Hash, step: u32) {
        prefetch(self.as_bytes(), S::offset(&self.params.geometry, hash, step));
    }

    /// Whether `count` is so low that many memory pages have never been touched.
    pub fn has_untouched_pages(&self) -> bool {
        const PAGE_BYTES: u64 = 4096;
        self.count < 3 * (self.as_bytes().len() as u64 / PAGE_BYTES)
    }

    /// Writes to the item's first line, and changes nothing. An untouched page that is read before it is
    /// written faults twice: once to share the system's page of zeros, and once to copy it.
    #[inline(always)]
    pub fn prefault_page(&mut self, hash: S::Hash) {
        self.bits.as_raw_mut_slice()[S::offset(&self.params.geometry, hash, 0)] |=
            std::hint::black_box(0);
    }

    #[inline(always)]
    pub fn contains(&self, cpu: Cpu, hash: S::Hash) -> bool {
        if !S::test(cpu, self, hash, 0) {
            return false;
        }
        for step in 1..self.step_count() {
            if !S::test(cpu, self, hash, step) {
                return false;
            }
        }
        true
    }
}
