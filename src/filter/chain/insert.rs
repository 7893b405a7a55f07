//! Probing the layers, inserting into the newest, and appending a layer when it is full.

use super::generations::MAX_LAYER_ITEMS;
use super::layers::ScalableBloomFilter;
use super::probe::{BatchProbe, find_newest_layer};
use super::variant::{BloomVariant, Layer};
use crate::base::cpu::Cpu;
use crate::base::memory::MemoryLimit;
use crate::filter::spec::{WhenFull, check_allocation};
use crate::filter::{BatchInsertResult, BatchMask, InsertOptions, Result};

impl<S: BloomVariant> ScalableBloomFilter<S> {
    /// An insert skips an item that is in this layer or a later one, and renews one in an earlier layer.
    #[inline]
    pub(super) fn get_first_current_layer(&self) -> usize {
        if self.variant.generations().is_some_and(|generations| generations.window.spec.renews) {
            self.get_active_start()
        } else {
            0
        }
    }

    #[inline]
    pub(super) fn contains_in_layers(&self, layers: &[Layer<S>], batch: &[&[u8]]) -> BatchMask {
        let [item] = batch else { return self.probe_batch(layers, batch) };
        let hash = self.variant.hash(item);
        Cpu::run(
            #[inline(always)]
            move |cpu| find_newest_layer(cpu, layers, hash),
        )
        .is_some()
        .into()
    }

    #[inline(never)]
    fn probe_batch(&self, layers: &[Layer<S>], items: &[&[u8]]) -> BatchMask {
        BatchProbe::new().contains_batch(&self.variant, layers, items)
    }

    #[inline(never)]
    pub(super) fn insert_many(
        &mut self,
        items: &[&[u8]],
        options: InsertOptions,
    ) -> BatchInsertResult {
        // Only the newest layer changes during a batch, so the other layers are probed for
        // the whole batch at once.
        let newest_index = self.layers.len() - 1;
        let mut probe = BatchProbe::new();
        probe.contains_batch(&self.variant, &self.layers[..newest_index], items);
        probe.prefetch_for_insert(&mut self.layers[newest_index]);
        Cpu::run(
            #[inline(always)]
            |cpu| self.insert_missing(cpu, probe.results(), newest_index, options),
        )
    }

    /// Inserts the absent items. `results` has each hash, and the newest of the first
    /// `probed_count` layers that contains it.
    #[inline(always)]
    pub(super) fn insert_missing(
        &mut self,
        cpu: Cpu,
        results: impl Iterator<Item = (S::Hash, Option<usize>)>,
        probed_count: usize,
        options: InsertOptions,
    ) -> BatchInsertResult {
        let first_current_layer = self.get_first_current_layer();
        let mut result = BatchInsertResult::default();
        for (hash, found_layer) in results {
            let mut is_current = found_layer.is_some_and(|index| index >= first_current_layer);
            for layer in &self.layers[probed_count..] {
                is_current = is_current || layer.contains(cpu, hash);
            }
            if !is_current {
                if let Err(error) = self.insert_hash(hash, options) {
                    result.error = Some(error);
                    break;
                }
                if let (Some(index), Some(generations)) =
                    (found_layer, self.variant.generations_mut())
                {
                    generations.record_renewal(index);
                }
            }
            result.record_item(!is_current && found_layer.is_none(), !is_current);
        }
        result
    }

    #[inline(always)]
    fn insert_hash(&mut self, hash: S::Hash, options: InsertOptions) -> Result<()> {
        if self.remaining_capacity() == 0 {
            self.append_layer(options.limit).or_else(|error| options.is_replay.ok_or(error))?;
        }
        let newest = self.layers.len() - 1;
        let layer = &mut self.layers[newest];
        S::set_bits(layer, hash);
        layer.count = MAX_LAYER_ITEMS.min(layer.count + 1);
        Ok(())
    }

    /// The number of items that still fit in the newest layer.
    #[inline(always)]
    pub(super) fn remaining_capacity(&self) -> u64 {
        let layer = &self.layers[self.layers.len() - 1];
        let max_items = match self.variant.when_full() {
            WhenFull::Overfill => MAX_LAYER_ITEMS,
            WhenFull::Grow | WhenFull::Reject => layer.params.capacity,
        };
        max_items.saturating_sub(layer.count)
    }

    #[cold]
    fn append_layer(&mut self, limit: &dyn MemoryLimit) -> Result<()> {
        let mut growth = self.plan_growth();
        let params = growth.plan_next_layer()?;
        check_allocation(limit, growth.request())?;
        let layer = Layer::allocate(params, limit)?;
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        if let Some(generations) = self.variant.generations_mut() {
            generations.record_added_layer();
        }
        Ok(())
    }
}
