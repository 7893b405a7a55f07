//! The union of `blocked` filters: the bitwise OR of each layer.
//!
//! A layer's capacity is what its fraction of the error rate allows, so each layer of the union
//! must be within its capacity. The inputs' counts include shared items repeatedly, so the union's
//! count is estimated from its set bits.

use super::variant::BlockedBloom;
use super::{Blocked, model};
use crate::base::cpu::Cpu;
use crate::base::memory::{AllocationRequest, MemoryLimit, is_zero};
use crate::filter::chain::{
    BloomVariant, Layer, LayerParams, MAX_LAYER_ITEMS, estimate_accepted_count,
};
use crate::filter::dump::InstanceId;
use crate::filter::spec::check_allocation;
use crate::filter::{FilterError, MergeParams, MergeableFilter, Result, WhenFull};

/// A union that exactly fills a layer has the bits that adding its items would have set, and must
/// be accepted. So the estimate may exceed the capacity by this many standard deviations.
const TOLERANCE: f64 = 5.0;

/// One memory page, which also stays in the L1 cache.
const STEP_BYTES: usize = 4096;

type BlockedLayer = Layer<BlockedBloom>;

impl MergeableFilter for Blocked {
    fn get_merge_params(&self) -> MergeParams {
        MergeParams {
            seed: self.variant.seed,
            error_rate: self.variant.error_rate,
            capacity: self.layers[0].params.capacity,
        }
    }

    fn create_empty_copy(&self, limit: &dyn MemoryLimit) -> Result<Self> {
        let variant = BlockedBloom { instance_id: InstanceId::generate(), ..self.variant.clone() };
        Self::allocate(variant, &[(self.layers[0].params, 0)], limit)
    }

    fn merge(&mut self, sources: &[&Self], limit: &dyn MemoryLimit) -> Result<bool> {
        let get_source_layers =
            |index: usize| sources.iter().filter_map(move |source| source.layers.get(index));
        let layer_count = sources.iter().map(|source| source.layers.len()).max().unwrap_or(0);
        let mut request = AllocationRequest { new_bytes: 0, ..self.get_allocation_request() };
        // The parameters of each layer, and its new count if it changes.
        let mut plan: Vec<(LayerParams<BlockedBloom>, Option<u64>)> = Vec::new();
        for index in 0..layer_count {
            let layer = self.layers.get(index);
            let params = match layer {
                Some(layer) => layer.params,
                None if self.variant.when_full == WhenFull::Grow => {
                    let params = self.variant.get_next_layer_params(&plan[index - 1].0, index)?;
                    request = params.add_to_request(request);
                    params
                }
                None => return Err(FilterError::GrowthMismatch),
            };
            let is_compatible = |source: &BlockedLayer| {
                (source.params.geometry, source.params.capacity)
                    == (params.geometry, params.capacity)
            };
            get_source_layers(index).all(is_compatible).ok_or(FilterError::GrowthMismatch)?;
            let mut inputs: Vec<_> = get_source_layers(index).collect();
            inputs.extend(layer);
            let set_bit_count = count_union_bits(&inputs);
            let has_changed = set_bit_count > count_union_bits(layer.as_slice());
            let count = has_changed.then(|| self.count_union_items(&inputs, set_bit_count));
            plan.push((params, count.transpose()?));
        }
        while plan.pop_if(|(_, count)| count.is_none()).is_some() {}

        if let Some(new_plan @ [_, ..]) = plan.get(self.layers.len()..) {
            check_allocation(limit, request)?;
            let new_layers = new_plan.iter().map(|&(params, _)| Layer::allocate(params, limit));
            let new_layers: Vec<_> = new_layers.collect::<Result<_>>()?;
            self.layers.reserve_exact(new_layers.len());
            self.layers.extend(new_layers);
        }
        for (index, (layer, &(_, count))) in self.layers.iter_mut().zip(&plan).enumerate() {
            let Some(count) = count else { continue };
            layer.count = count;
            for source in get_source_layers(index) {
                let steps = layer.bits.as_raw_mut_slice().chunks_mut(STEP_BYTES);
                // Skipping zeros leaves the pages that no item has touched uncommitted.
                (steps.zip(source.as_bytes().chunks(STEP_BYTES)))
                    .filter(|(_, source_bytes)| !is_zero(source_bytes))
                    .for_each(|(bytes, source_bytes)| apply_or(bytes, source_bytes));
            }
        }
        Ok(!plan.is_empty())
    }
}

impl Blocked {
    /// The count of the union of `inputs`, which has `set_bit_count` bits set.
    fn count_union_items(&self, inputs: &[&BlockedLayer], set_bit_count: u64) -> Result<u64> {
        let LayerParams { geometry, capacity } = inputs[0].params;
        let counts = inputs.iter().map(|input| input.count);
        let (min_count, max_count) =
            (counts.clone().fold(0, u64::max), counts.fold(0, u64::saturating_add));
        let offered_count = model::estimate_item_count(&geometry, set_bit_count);
        let estimate_count = |offered| estimate_accepted_count::<BlockedBloom>(&geometry, offered);
        let count = (estimate_count(offered_count).round() as u64).clamp(min_count, max_count);
        if count <= capacity || self.variant.when_full == WhenFull::Overfill {
            return Ok(count.min(MAX_LAYER_ITEMS));
        }
        let margin = TOLERANCE * model::get_estimate_deviation(&geometry, capacity as f64);
        let is_within_capacity = estimate_count(offered_count - margin) <= capacity as f64;
        is_within_capacity.then_some(capacity).ok_or(FilterError::UnionExceedsRate)
    }
}

#[inline(always)]
fn apply_or(bytes: &mut [u8], source_bytes: &[u8]) {
    bytes.iter_mut().zip(source_bytes).for_each(|(byte, source_byte)| *byte |= source_byte);
}

/// The number of set bits in the bitwise OR of `layers`, which have the same size.
fn count_union_bits(layers: &[&BlockedLayer]) -> u64 {
    let byte_count = layers.first().map_or(0, |layer| layer.as_bytes().len());
    Cpu::run(
        #[inline(always)]
        |_| {
            let mut set_bit_count = 0;
            for start in (0..byte_count).step_by(STEP_BYTES) {
                let mut words = [0_u64; STEP_BYTES / 8];
                for layer in layers {
                    apply_or(bytemuck::cast_slice_mut(&mut words), &layer.as_bytes()[start..]);
                }
                set_bit_count += words.iter().map(|word| u64::from(word.count_ones())).sum::<u64>();
            }
            set_bit_count
        },
    )
}
