//! The filter's layers, and the order in which each operation visits them.

use smallvec::SmallVec;

use super::layer::{CuckooLayer, CuckooProbe, Placement};
use crate::base::memory::{
    AllocationRequest, DefragContext, HeapUsage, MemoryLimit, allocate_zeroed, free_lazily,
    get_array_bytes, round_to_size_class,
};
use crate::base::time::UnixMillis;
use crate::filter::bitmap::{BATCH_SIZE, BatchMask};
use crate::filter::bulk::BulkItems;
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::check_allocation;
use crate::filter::{
    BatchInsertResult, CuckooInfo, CuckooParameters, DeletableFilter, Expansion, Filter,
    FilterInfo, InsertMode, InsertOptions, Stats,
};

/// RedisBloom counts layers in 16 bits.
pub(super) const MAX_LAYERS: usize = u16::MAX as usize;
/// As in RedisBloom, `cf-max-expansions` is tested only as a command starts. This ends the growth
/// within one command, whose time would otherwise be quadratic in its items.
const MAX_LAYERS_WITHIN_COMMAND: usize = 1024;

/// The bytes that `CF.INFO` adds to the slots, for the filter and for each layer.
pub(super) const FILTER_OVERHEAD: u64 = 40;
pub(super) const LAYER_OVERHEAD: u64 = 16;

pub struct Cuckoo {
    /// Oldest first. There is at least one.
    pub(super) layers: Vec<CuckooLayer>,
    /// Its expansion is 0 or a power of two.
    pub(super) parameters: CuckooParameters,
    pub(super) item_count: u64,
    pub(super) delete_count: u64,
    /// The size that `CF.INFO` reports.
    pub(super) bytes: u64,
    pub(super) is_loading: bool,
}

fn hash_batch(batch: &[&[u8]]) -> SmallVec<CuckooProbe, BATCH_SIZE> {
    batch.iter().map(|item| CuckooProbe::from_item(item)).collect()
}

impl Cuckoo {
    pub(super) fn push_layer(&mut self, slots: Box<[u8]>) {
        self.bytes += LAYER_OVERHEAD + slots.len() as u64;
        self.layers.push(CuckooLayer::new(slots, self.parameters.bucket_size));
    }

    fn contains(&self, probe: CuckooProbe) -> bool {
        self.layers.iter().rev().any(|layer| layer.count(probe) > 0)
    }

    /// Returns whether the item is reported as new, and whether the filter changed.
    #[inline]
    fn insert(&mut self, probe: CuckooProbe, options: InsertOptions) -> Result<(bool, bool)> {
        let is_new = options.mode == InsertMode::Always || !self.contains(probe);
        if !is_new && options.mode == InsertMode::IfAbsent {
            return Ok((false, false));
        }
        self.store_fingerprint(probe, options)?;
        self.item_count = self.item_count.saturating_add(1);
        Ok((is_new, true))
    }

    /// Returns the index of the layer that took the fingerprint, and its placement there.
    #[inline]
    fn store_fingerprint(
        &mut self,
        probe: CuckooProbe,
        options: InsertOptions,
    ) -> Result<(usize, Placement)> {
        let max_iterations = self.parameters.max_iterations.into();
        loop {
            for (index, layer) in self.layers.iter_mut().enumerate().rev() {
                if let Some(placement) = layer.try_insert(probe) {
                    return Ok((index, placement));
                }
            }
            let newest = self.layers.len() - 1;
            match self.layers[newest].insert_with_eviction(probe, max_iterations) {
                Some(placement) => return Ok((newest, placement)),
                None => self.grow(options)?,
            }
        }
    }

    #[cold]
    fn grow(&mut self, options: InsertOptions) -> Result<()> {
        if self.parameters.expansion == 0 && !options.must_fit {
            return Err(FilterError::Full);
        }
        let max_layers = match options.is_replay {
            true => MAX_LAYERS,
            false => options.max_layers.clamp(MAX_LAYERS_WITHIN_COMMAND, MAX_LAYERS),
        };
        if self.layers.len() >= max_layers {
            return Err(FilterError::TooManyLayers(max_layers));
        }
        let expansion = self.parameters.expansion.max(1);
        let length = self.layers[self.layers.len() - 1].slots.len() as u64 * u64::from(expansion);
        let value_bytes = self.bytes + LAYER_OVERHEAD + length;
        check_allocation(
            options.limit,
            AllocationRequest {
                new_bytes: round_to_size_class(length),
                value_bytes,
                longest_string: length,
            },
        )?;
        if length > CuckooLayer::MAX_ADDRESSABLE_BYTES && !options.is_replay {
            return Err(FilterError::CuckooLayerTooLarge);
        }
        self.push_layer(allocate_zeroed(length, options.limit)?);
        self.parameters.expansion = expansion;
        Ok(())
    }

    /// Drains the layers from the newest down, and returns whether anything changed.
    fn drain_layers(&mut self, stops_at_nonempty_layer: bool) -> bool {
        let mut has_changed = std::mem::take(&mut self.delete_count) > 0;
        for index in (1..self.layers.len()).rev() {
            let (older, newer) = self.layers.split_at_mut(index);
            let (moved_count, remaining_count) = newer[0].drain_into(older);
            has_changed |= moved_count > 0;
            if remaining_count == 0 && newer.len() == 1 {
                self.bytes -= LAYER_OVERHEAD + newer[0].slots.len() as u64;
                self.layers.pop();
                has_changed = true;
            } else if remaining_count > 0 && stops_at_nonempty_layer {
                break;
            }
        }
        has_changed
    }
}

impl Filter for Cuckoo {
    fn contains_batch(&self, batch: &[&[u8]], _time: UnixMillis) -> BatchMask {
        if let [item] = batch {
            return self.contains(CuckooProbe::from_item(item)).into();
        }
        let (probes, all) = (hash_batch(batch), BatchMask::all(batch.len()));
        let mut found = BatchMask::EMPTY;
        for layer in self.layers.iter().rev() {
            let missing = all & !found;
            missing.for_each_index(|index| layer.prefetch(probes[index]));
            found |= missing.filter(|index| layer.count(probes[index]) > 0);
        }
        found
    }

    fn insert_batch(&mut self, batch: &[&[u8]], options: InsertOptions) -> BatchInsertResult {
        let (probes, mut result) = (hash_batch(batch), BatchInsertResult::default());
        // Most inserts end in the newest layer, but a lookup continues into the older ones.
        let prefetch_depth = if options.mode == InsertMode::Always { 1 } else { 4 };
        for layer in self.layers.iter().rev().take(prefetch_depth) {
            probes.iter().for_each(|&probe| layer.prefetch(probe));
        }
        for &probe in &probes {
            match self.insert(probe, options) {
                Ok((is_new, has_changed)) => result.record_item(is_new, has_changed),
                Err(error) => return BatchInsertResult { error: Some(error), ..result },
            }
        }
        result
    }

    fn check_layer_count(&self, max_layers: usize) -> Result<()> {
        (self.layers.len() < max_layers).ok_or(FilterError::TooManyLayers(max_layers))
    }

    /// Whether a fingerprint fits depends on the earlier evictions, so this is a dry run.
    fn check_copies(&mut self, items: &BulkItems, options: InsertOptions) -> Result<()> {
        let (layer_count, bytes, parameters) = (self.layers.len(), self.bytes, self.parameters);
        let mut undo_log = Vec::with_capacity(items.record_count());
        let result = items.items().try_for_each(|item| {
            self.store_fingerprint(CuckooProbe::from_item(item), options)
                .map(|insert| undo_log.push(insert))
        });
        self.layers.truncate(layer_count);
        for (index, placement) in undo_log.into_iter().rev() {
            if let Some(layer) = self.layers.get_mut(index) {
                layer.undo_insert(placement);
            }
        }
        (self.bytes, self.parameters) = (bytes, parameters);
        result
    }

    fn clear(&mut self, limit: &dyn MemoryLimit) -> Result<bool> {
        if self.item_count == 0 && self.delete_count == 0 && self.layers.len() == 1 {
            return Ok(false);
        }
        // Untouched zero pages cost no time, while zeroing the old layer would block the server.
        let slots = allocate_zeroed(self.layers[0].slots.len() as u64, limit)?;
        free_lazily(std::mem::take(&mut self.layers), self.bytes);
        (self.item_count, self.delete_count, self.bytes) = (0, 0, FILTER_OVERHEAD);
        self.push_layer(slots);
        Ok(true)
    }

    #[inline]
    fn get_reported_size(&self) -> u64 {
        self.bytes
    }

    #[inline]
    fn is_overfilled(&self) -> bool {
        self.exceeds_nominal_rate()
    }

    fn get_info(&self, _time: UnixMillis) -> FilterInfo {
        FilterInfo {
            capacity: self.count_slots(),
            layer_count: self.layers.len(),
            item_count: self.item_count,
            expansion: match self.parameters.expansion {
                0 => Expansion::None,
                factor => Expansion::Factor(factor.into()),
            },
        }
    }

    fn compute_stats(
        &self,
        _time: UnixMillis,
        max_layers: usize,
        limit: &dyn MemoryLimit,
    ) -> Stats {
        self.build_stats(max_layers, limit)
    }
}

impl DeletableFilter for Cuckoo {
    fn count_copies(&self, item: &[u8], _time: UnixMillis) -> u64 {
        let probe = CuckooProbe::from_item(item);
        self.layers.iter().map(|layer| layer.count(probe) as u64).sum()
    }

    fn delete(&mut self, item: &[u8]) -> bool {
        let probe = CuckooProbe::from_item(item);
        // A match in a larger layer shares this item's buckets in every smaller one, so deleting
        // from the newest layer first never causes a false negative.
        if !self.layers.iter_mut().rev().any(|layer| layer.remove(probe)) {
            return false;
        }
        self.item_count = self.item_count.saturating_sub(1);
        self.delete_count = self.delete_count.saturating_add(1);
        if self.layers.len() > 1 && self.delete_count as f64 > self.item_count as f64 * 0.1 {
            self.drain_layers(true);
        }
        true
    }

    fn compact(&mut self) -> bool {
        self.drain_layers(false)
    }

    fn get_cuckoo_info(&self, _time: UnixMillis) -> CuckooInfo {
        CuckooInfo {
            bytes: self.bytes,
            bucket_count: self.layers[0].bucket_count(),
            layer_count: self.layers.len() as u64,
            item_count: self.item_count,
            delete_count: self.delete_count,
            parameters: self.parameters,
        }
    }
}

impl HeapUsage for Cuckoo {
    fn heap_bytes(&self) -> u64 {
        let slots = self.layers.iter().map(|layer| get_array_bytes::<u8>(layer.slots.len()));
        get_array_bytes::<CuckooLayer>(self.layers.capacity()) + slots.sum::<u64>()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_vec(&mut self.layers);
        self.layers.iter_mut().for_each(|layer| defrag_context.defrag_slice(&mut layer.slots));
    }
}
