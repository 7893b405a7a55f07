//! How a `blocked` filter hashes, tests and sizes its layers.

use super::geometry::{LayerGeometry, Probe};
use super::kernel::{Block, HALF_BLOCK_BYTES, has_pattern};
use super::sizing::find_geometry_cached;
use super::{error_budget, model};
use crate::base::cpu::Cpu;
use crate::base::time::UnixMillis;
use crate::filter::chain::{
    BloomVariant, Generations, Layer, LayerDescription, LayerParams, MAX_LAYER_ITEMS,
};
use crate::filter::dump::{InstanceId, LoadProgress};
use crate::filter::error::{FilterError, Result};
use crate::filter::seed::Seed;
use crate::filter::spec::{Spec, WhenFull};
use crate::filter::window::Window;

#[derive(Clone)]
pub struct BlockedBloom {
    pub(super) seed: Seed,
    pub(super) error_rate: f64,
    pub(super) generations: Option<Box<Generations>>,
    pub(super) load_progress: Option<LoadProgress>,
    pub(super) expansion: u16,
    pub(super) when_full: WhenFull,
    pub(super) instance_id: InstanceId,
}

impl BlockedBloom {
    /// The error rate for the layer at `index` of a chain.
    fn get_layer_rate(&self, index: usize) -> f64 {
        let fraction = match (&self.generations, self.when_full) {
            (Some(_), _) => error_budget::get_generation_layer_fraction(index),
            (None, WhenFull::Grow) => error_budget::get_layer_fraction(index),
            (None, WhenFull::Reject | WhenFull::Overfill) => 1.0,
        };
        self.error_rate * fraction
    }

    fn get_layer_params(&self, index: usize, default_capacity: u64) -> Result<LayerParams<Self>> {
        let reserved_capacity =
            self.generations.as_ref().and_then(|window| window.get_layer_capacity(index));
        let capacity = reserved_capacity.unwrap_or(default_capacity);
        if capacity > MAX_LAYER_ITEMS {
            return Err(FilterError::TOO_LARGE);
        }
        Ok(LayerParams {
            geometry: find_geometry_cached(capacity, self.get_layer_rate(index))?,
            capacity,
        })
    }
}

impl BloomVariant for BlockedBloom {
    const NAME: &'static str = "blocked";
    const FILTER_OVERHEAD: u64 = 56;
    const LAYER_OVERHEAD: u64 = 40;
    const HAS_RAW_LAYERS: bool = false;

    type Hash = Probe;
    type Geometry = LayerGeometry;

    fn new(spec: &Spec, now: UnixMillis) -> Result<(Self, LayerParams<Self>)> {
        let window = spec.window.map(|spec| Window::new(spec, now));
        let variant = Self {
            seed: spec.seed.unwrap_or_else(Seed::random),
            error_rate: spec.error_rate,
            generations: window.map(|window| Box::new(Generations::new(window, spec.capacity))),
            load_progress: None,
            expansion: if spec.when_full == WhenFull::Grow { spec.expansion } else { 0 },
            when_full: spec.when_full,
            instance_id: InstanceId::generate(),
        };
        let first = variant.get_layer_params(0, spec.capacity)?;
        Ok((variant, first))
    }

    fn get_next_layer_params(
        &self,
        previous: &LayerParams<Self>,
        index: usize,
    ) -> Result<LayerParams<Self>> {
        self.get_layer_params(index, previous.capacity.saturating_mul(self.expansion.into()))
    }

    fn get_generation_params(&self, capacity: u64) -> Result<LayerParams<Self>> {
        Ok(LayerParams {
            geometry: find_geometry_cached(capacity, self.get_layer_rate(0))?,
            capacity,
        })
    }

    #[inline]
    fn when_full(&self) -> WhenFull {
        self.when_full
    }

    fn describe_layer(&self, _geometry: &LayerGeometry, index: usize) -> LayerDescription {
        LayerDescription {
            expansion: self.expansion.into(),
            hash_width: 128,
            layer_rate: self.get_layer_rate(index),
            requested_rate: self.error_rate,
        }
    }

    fn bytes(geometry: &LayerGeometry) -> u64 {
        geometry.bytes()
    }

    fn hash_count(geometry: &LayerGeometry) -> u32 {
        u32::from(geometry.partition_count) * u32::from(geometry.bits_per_block)
    }

    fn expected_rate(geometry: &LayerGeometry, offered: f64) -> f64 {
        model::get_false_positive_rate(geometry, offered)
    }

    #[inline(always)]
    fn hash(&self, item: &[u8]) -> Probe {
        let [low, high] = self.seed.hash128(item);
        Probe::new(low, high)
    }

    #[inline(always)]
    fn step_count(geometry: &LayerGeometry) -> u32 {
        geometry.partition_count.into()
    }

    #[inline(always)]
    fn offset(geometry: &LayerGeometry, hash: Probe, partition: u32) -> usize {
        geometry.get_low_half_index(hash.for_partition(partition), partition) * HALF_BLOCK_BYTES
    }

    #[inline(always)]
    fn test(cpu: Cpu, layer: &Layer<Self>, hash: Probe, partition: u32) -> bool {
        let (geometry, probe) = (layer.params.geometry, hash.for_partition(partition));
        let low = geometry.get_low_half_index(probe, partition);
        let halves = layer.as_bytes().as_chunks().0;
        let halves = [&halves[low], &halves[low + geometry.high_half_offset()]];
        has_pattern(cpu, Block { halves, bits: geometry.bits_per_block }, probe.pattern)
    }

    #[inline(always)]
    fn set_bits(layer: &mut Layer<Self>, hash: Probe) {
        let (geometry, halves) = (
            layer.params.geometry,
            layer.bits.as_raw_mut_slice().as_chunks_mut::<HALF_BLOCK_BYTES>().0,
        );
        for partition in 0..geometry.partition_count.into() {
            let probe = hash.for_partition(partition);
            let low = geometry.get_low_half_index(probe, partition);
            probe.pattern.for_each_position(geometry.bits_per_block, |half, byte, mask| {
                halves[low + (half & geometry.high_half_offset())][byte] |= mask;
            });
        }
    }

    #[inline]
    fn generations(&self) -> Option<&Generations> {
        self.generations.as_deref()
    }

    #[inline]
    fn generations_mut(&mut self) -> Option<&mut Box<Generations>> {
        self.generations.as_mut()
    }

    fn reset_instance_id(&mut self) {
        self.instance_id = InstanceId::generate();
    }
}
