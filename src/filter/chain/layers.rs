//! The layer list of a scalable Bloom filter, and its size accounting.

use bitvec::prelude::BitBox;
use smallvec::SmallVec;

use super::generations::{Generations, RESERVED_LAYERS};
use super::growth::{GrowthPlanner, get_creation_request, get_layers_request};
use super::variant::{BloomVariant, Layer, LayerParams};
use crate::base::memory::{
    AllocationRequest, DefragContext, HeapUsage, MemoryLimit, get_array_bytes,
};
use crate::base::time::UnixMillis;
use crate::filter::error::Result;
use crate::filter::spec::check_allocation;

pub struct ScalableBloomFilter<S: BloomVariant> {
    pub(in crate::filter) variant: S,
    /// Oldest first, and never empty. Most filters have one layer, which is kept inline.
    pub(in crate::filter) layers: SmallVec<Layer<S>, 1>,
}

impl<S: BloomVariant> ScalableBloomFilter<S> {
    /// Allocates a zeroed layer for each pair of parameters and item count.
    pub(in crate::filter) fn allocate(
        scheme: S,
        layer_params: &[(LayerParams<S>, u64)],
        limit: &dyn MemoryLimit,
    ) -> Result<Self> {
        check_allocation(limit, get_layers_request(layer_params.iter().map(|(params, _)| params)))?;
        let mut layers = SmallVec::with_capacity(layer_params.len());
        for &(params, count) in layer_params {
            layers.push(Layer { count, ..Layer::allocate(params, limit)? });
        }
        Ok(Self { variant: scheme, layers })
    }

    /// The allocation request for a copy of this filter.
    pub(in crate::filter) fn get_allocation_request(&self) -> AllocationRequest {
        get_layers_request(self.layers.iter().map(|layer| &layer.params))
    }

    #[inline]
    pub(super) fn total_bytes(&self) -> u64 {
        S::FILTER_OVERHEAD + self.layers.iter().map(|layer| layer.params.bytes()).sum::<u64>()
    }

    pub fn bit_arrays(&self) -> impl Iterator<Item = &[u8]> {
        self.layers.iter().map(Layer::as_bytes)
    }

    /// The layers that have not expired by `time`.
    #[inline]
    pub(super) fn get_live_layers(&self, time: UnixMillis) -> &[Layer<S>] {
        &self.layers[self
            .variant
            .generations()
            .map_or(0, |generations| generations.count_expired_layers(time))..]
    }

    /// The index of the newest generation's first layer, or 0 without a window.
    #[inline]
    pub(super) fn get_active_start(&self) -> usize {
        self.variant
            .generations()
            .map_or(0, |window| self.layers.len() - window.newest_layer_count())
    }

    /// The parameters of the first layer of the filter, or of each generation of its window.
    pub(super) fn get_first_layer_params(&self) -> Result<LayerParams<S>> {
        match self.variant.generations().and_then(|window| window.get_layer_capacity(0)) {
            Some(capacity) => self.variant.get_generation_params(capacity),
            None => Ok(self.layers[0].params),
        }
    }

    pub(super) fn plan_growth(&self) -> GrowthPlanner<'_, S> {
        let layers = self.layers.len();
        let last = self.layers[layers - 1].params;
        let request = AllocationRequest {
            value_bytes: self.get_committed_bytes(),
            ..AllocationRequest::default()
        };
        GrowthPlanner {
            variant: &self.variant,
            last_params: last,
            active_layer_count: layers - self.get_active_start(),
            layer_count: layers,
            request,
        }
    }

    /// The size that `max-filter-bytes` applies to. A window counts its reserved layers even if
    /// they are not allocated, so that a burst cannot use the memory that later generations need.
    fn get_committed_bytes(&self) -> u64 {
        let Some(generations) = self.variant.generations() else { return self.total_bytes() };
        let reserved = self
            .get_first_layer_params()
            .and_then(|first| get_creation_request(&self.variant, &first));
        let layers = self.layers.iter().zip(generations.layer_indexes());
        let extra_layers = layers.filter(|&(_, index)| index >= RESERVED_LAYERS);
        let extra_bytes: u64 = extra_layers.map(|(layer, _)| layer.params.bytes()).sum();
        reserved.map_or(0, |request| request.value_bytes) + extra_bytes
    }
}

impl<S: BloomVariant> HeapUsage for ScalableBloomFilter<S> {
    fn heap_bytes(&self) -> u64 {
        let generations = get_array_bytes::<Generations>(self.variant.generations().iter().count());
        let layer_list_bytes = get_array_bytes::<Layer<S>>(if self.layers.spilled() {
            self.layers.capacity()
        } else {
            0
        });
        generations + layer_list_bytes + self.get_allocation_request().new_bytes
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        if let Some(generations) = self.variant.generations_mut() {
            defrag_context.defrag_box(generations);
        }
        if self.layers.spilled() {
            let mut layers = std::mem::take(&mut self.layers).into_vec();
            defrag_context.defrag_vec(&mut layers);
            self.layers = SmallVec::from_vec(layers);
        }
        for layer in &mut self.layers {
            let mut bytes = std::mem::take(&mut layer.bits).into_boxed_slice();
            defrag_context.defrag_slice(&mut bytes);
            layer.bits = BitBox::from_boxed_slice(bytes);
        }
    }
}
