//! The [`Filter`] implementation of a scalable Bloom filter.

use smallvec::SmallVec;

use super::generations::{Generations, MAX_LAYERS};
use super::growth::get_layers_request;
use super::layers::ScalableBloomFilter;
use super::probe::find_newest_layer;
use super::report::get_reported_capacity;
use super::variant::{BloomVariant, Layer};
use crate::base::cpu::Cpu;
use crate::base::memory::{AllocationRequest, MemoryLimit, free_lazily};
use crate::base::time::UnixMillis;
use crate::filter::spec::check_allocation;
use crate::filter::{
    BatchInsertResult, BatchMask, Dump, Expansion, Filter, FilterError, FilterInfo, InsertOptions,
    LayerInfo, Result, Stats, WhenFull, Window,
};

impl<S: BloomVariant> Filter for ScalableBloomFilter<S>
where
    Self: Dump,
{
    fn contains_batch(&self, batch: &[&[u8]], time: UnixMillis) -> BatchMask {
        self.contains_in_layers(self.get_live_layers(time), batch)
    }

    fn insert_batch(&mut self, batch: &[&[u8]], options: InsertOptions) -> BatchInsertResult {
        let [item] = batch else { return self.insert_many(batch, options) };
        let hash = self.variant.hash(item);
        Cpu::run(
            #[inline(always)]
            |cpu| {
                let found = find_newest_layer(cpu, &self.layers, hash);
                self.insert_missing(cpu, [(hash, found)].into_iter(), self.layers.len(), options)
            },
        )
    }

    fn find_new_items(&self, batch: &[&[u8]]) -> BatchMask {
        BatchMask::all(batch.len())
            & !self.contains_in_layers(&self.layers[self.get_first_current_layer()..], batch)
    }

    fn check_capacity(&self, new_item_count: u64, limit: &dyn MemoryLimit) -> Result<()> {
        if self.remaining_capacity() >= new_item_count {
            return Ok(());
        }
        let (mut growth, mut capacity) = (self.plan_growth(), self.remaining_capacity());
        while capacity < new_item_count {
            capacity += growth.plan_next_layer()?.capacity;
        }
        check_allocation(limit, growth.request())
    }

    fn clear(&mut self, limit: &dyn MemoryLimit) -> Result<bool> {
        if matches!(&self.layers[..], [only] if only.is_empty()) {
            return Ok(false);
        }
        let first = self.get_first_layer_params()?;
        // The first layer is larger only if the window has shrunk to a placeholder layer.
        if first.bytes() > self.layers[0].params.bytes() {
            check_allocation(limit, first.add_to_request(AllocationRequest::default()))?;
        }
        // Untouched zero pages cost no time, while zeroing the old layers would block the server.
        let (new_layer, bytes) =
            (SmallVec::from([Layer::allocate(first, limit)?]), self.total_bytes());
        free_lazily(std::mem::replace(&mut self.layers, new_layer), bytes);
        if let Some(generations) = self.variant.generations_mut() {
            **generations = Generations::new(generations.window, generations.capacity);
        }
        self.variant.reset_instance_id();
        Ok(true)
    }

    #[inline]
    fn window(&self) -> Option<&Window> {
        self.variant.generations().map(|generations| &generations.window)
    }

    fn window_mut(&mut self) -> Option<&mut Window> {
        self.variant.generations_mut().map(|generations| &mut generations.window)
    }

    fn rotate(&mut self, time: UnixMillis, limit: &dyn MemoryLimit) -> Result<bool> {
        if !self.window().is_some_and(|window| window.is_closed(time)) {
            return self.expire_generations(time, limit);
        }
        let live_count = self.get_live_layers(time).len();
        if live_count >= MAX_LAYERS {
            return Err(FilterError::TooManyLayers(MAX_LAYERS));
        }
        let params = self.get_first_layer_params()?;
        let dropped =
            self.layers[..self.layers.len() - live_count].iter().map(|layer| &layer.params);
        let new_bytes = params
            .add_to_request(AllocationRequest::default())
            .new_bytes
            .saturating_sub(get_layers_request(dropped).new_bytes);
        if new_bytes > 0 {
            check_allocation(
                limit,
                AllocationRequest { new_bytes, value_bytes: params.bytes(), longest_string: 0 },
            )?;
        }
        self.rotate_generations(time, Some((Layer::allocate(params, limit)?, time)));
        Ok(true)
    }

    fn expire_generations(&mut self, time: UnixMillis, limit: &dyn MemoryLimit) -> Result<bool> {
        let is_due = self.get_next_expiry().is_some_and(|expiry| expiry <= time);
        let Some(window) = self.window().filter(|_| is_due) else { return Ok(false) };
        // A filter always has a layer, so a minimal placeholder replaces the last one. It is
        // already expired, and the next insert replaces it.
        let placeholder = match self.get_live_layers(time) {
            [] => Some((
                Layer::allocate(self.variant.get_generation_params(1)?, limit)?,
                window.start_time,
            )),
            _ => None,
        };
        self.rotate_generations(time, placeholder);
        Ok(true)
    }

    fn get_next_expiry(&self) -> Option<UnixMillis> {
        let is_placeholder =
            matches!(&self.layers[..], [only] if only.count == 0 && only.params.capacity == 1);
        self.variant
            .generations()
            .filter(|_| !is_placeholder)
            .map(|generations| generations.get_first_expiry())
    }

    #[inline]
    fn get_reported_size(&self) -> u64 {
        self.total_bytes()
    }

    #[inline]
    fn is_overfilled(&self) -> bool {
        self.layers.last().is_some_and(|layer| layer.count > layer.params.capacity)
            || self.variant.exceeds_requested_rate(&self.layers)
    }

    fn get_info(&self, time: UnixMillis) -> FilterInfo {
        FilterInfo {
            capacity: get_reported_capacity(&self.variant, self.active_capacity()),
            layer_count: self.layers.len(),
            item_count: self.count_items(time),
            expansion: match self.variant.when_full() {
                WhenFull::Grow => Expansion::Factor(
                    self.variant.describe_layer(&self.layers[0].params.geometry, 0).expansion,
                ),
                WhenFull::Reject | WhenFull::Overfill => Expansion::None,
            },
        }
    }

    fn get_layer_info(&self) -> Vec<LayerInfo> {
        let indexes: Vec<_> = match self.variant.generations() {
            Some(window) => window.layer_indexes().collect(),
            None => (0..self.layers.len()).collect(),
        };
        let layer_info = self.layers.iter().zip(indexes).map(|(layer, index)| LayerInfo {
            bytes: layer.as_bytes().len(),
            hash_width: self.variant.describe_layer(&layer.params.geometry, index).hash_width,
            hash_count: S::hash_count(&layer.params.geometry),
            capacity: layer.params.capacity,
            item_count: layer.count,
            error_rate: self.variant.describe_layer(&layer.params.geometry, index).layer_rate,
        });
        layer_info.collect()
    }

    fn compute_stats(
        &self,
        time: UnixMillis,
        _max_layers: usize,
        limit: &dyn MemoryLimit,
    ) -> Stats {
        self.build_stats(time, limit)
    }
}

impl<S: BloomVariant> ScalableBloomFilter<S> {
    /// Drops the layers that have expired by `time`. `new_layer` starts a generation at the paired time.
    fn rotate_generations(&mut self, time: UnixMillis, new_layer: Option<(Layer<S>, UnixMillis)>) {
        let Some(generations) = self.variant.generations_mut() else { return };
        let dropped: Vec<_> = self.layers.drain(..generations.count_expired_layers(time)).collect();
        generations.dropped_chunks = dropped
            .iter()
            .map(Layer::chunk_count)
            .fold(generations.dropped_chunks, u64::wrapping_add);
        let bytes = dropped.iter().map(|layer| layer.params.bytes()).sum();
        free_lazily(dropped, bytes);
        generations.rotate(time, new_layer.as_ref().map(|&(_, start_time)| start_time));
        self.layers.extend(new_layer.map(|(layer, _)| layer));
        self.layers.shrink_to_fit();
    }
}
