//! Item lookups across a slice of layers.
//!
//! The cost of a probe is mostly its cache miss, and misses overlap only if they are issued close
//! together. So each probe step runs for the whole batch in two branch-free loops: one prefetches,
//! and the other tests and keeps the items that pass.

use super::variant::{BloomVariant, Layer};
use crate::base::cpu::{Cpu, MIN_PREFETCH_BYTES};
use crate::filter::bitmap::{BATCH_SIZE, BatchMask};

#[inline(always)]
fn is_large<S: BloomVariant>(layer: &Layer<S>) -> bool {
    layer.as_bytes().len() >= MIN_PREFETCH_BYTES
}

/// The index of the newest layer that contains `hash`.
#[inline(always)]
pub fn find_newest_layer<S: BloomVariant>(
    cpu: Cpu,
    layers: &[Layer<S>],
    hash: S::Hash,
) -> Option<usize> {
    // Overlap the cache misses of a single item: prefetch every step of the newest layers, which
    // contain most items, and the first step of the other layers.
    const FULLY_PREFETCHED_LAYERS: usize = 3;
    for (distance, layer) in
        layers.iter().rev().enumerate().take_while(|(_, layer)| is_large(layer))
    {
        let steps = if distance < FULLY_PREFETCHED_LAYERS { layer.step_count() } else { 1 };
        (0..steps).for_each(|step| layer.prefetch(hash, step));
    }
    // An iterator adapter might not be inlined, and would then lose the target features.
    let mut index = layers.len();
    while index > 0 {
        index -= 1;
        if layers[index].contains(cpu, hash) {
            return Some(index);
        }
    }
    None
}

pub struct BatchProbe<S: BloomVariant> {
    hashes: [S::Hash; BATCH_SIZE],
    /// For each item, 1 + the index of the newest layer that contains it, or 0.
    found: [u16; BATCH_SIZE],
    len: usize,
}

impl<S: BloomVariant> BatchProbe<S> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { hashes: [S::Hash::default(); BATCH_SIZE], found: [0; BATCH_SIZE], len: 0 }
    }

    /// Hashes `items`, and returns those that any of `layers` contains.
    #[inline(always)]
    pub fn contains_batch(
        &mut self,
        variant: &S,
        layers: &[Layer<S>],
        items: &[&[u8]],
    ) -> BatchMask {
        for (hash, item) in self.hashes.iter_mut().zip(items) {
            *hash = variant.hash(item);
        }
        self.len = items.len();
        let missing = Cpu::run(
            #[inline(always)]
            |cpu| self.search(cpu, layers),
        );
        BatchMask::all(self.len) & !missing
    }

    /// Returns the items that no layer contains.
    #[inline(always)]
    fn search(&mut self, cpu: Cpu, layers: &[Layer<S>]) -> BatchMask {
        let mut missing = BatchMask::all(self.len);
        self.prefetch(layers.last(), 0, missing);
        for (index, layer) in layers.iter().enumerate().rev() {
            let mut passed = self.test(cpu, layer, 0, missing);
            self.prefetch(Some(layer).filter(|layer| layer.step_count() > 1), 1, passed);
            // Overlap the next layer's first step with this layer's remaining steps.
            self.prefetch(layers[..index].last(), 0, missing);
            for step in 1..layer.step_count() {
                if step > 1 {
                    self.prefetch(Some(layer), step, passed);
                }
                passed = self.test(cpu, layer, step, passed);
                if passed.is_empty() {
                    break;
                }
            }
            passed.for_each_index(|item| self.found[item] = index as u16 + 1);
            missing &= !passed;
            if missing.is_empty() {
                break;
            }
        }
        missing
    }

    #[inline(always)]
    fn prefetch(&self, layer: Option<&Layer<S>>, step: u32, items: BatchMask) {
        if let Some(layer) = layer.filter(|layer| is_large(layer)) {
            items.for_each_index(|index| layer.prefetch(self.hashes[index], step));
        }
    }

    #[inline(always)]
    fn test(&self, cpu: Cpu, layer: &Layer<S>, step: u32, items: BatchMask) -> BatchMask {
        items.filter(
            #[inline(always)]
            |index| S::test(cpu, layer, self.hashes[index], step),
        )
    }

    /// Prefetches the cache lines that inserting the batch into `layer` writes, and prefaults
    /// untouched pages.
    #[inline(always)]
    pub fn prefetch_for_insert(&self, layer: &mut Layer<S>) {
        if is_large(layer) {
            if layer.has_untouched_pages() {
                self.results()
                    .filter(|(_, found)| found.is_none())
                    .for_each(|(hash, _)| layer.prefault_page(hash));
            }
            for step in 0..layer.step_count() {
                self.hashes[..self.len].iter().for_each(|&hash| layer.prefetch(hash, step));
            }
        }
    }

    /// Each item's hash, and the index of the newest layer that contains it.
    #[inline(always)]
    pub fn results(&self) -> impl Iterator<Item = (S::Hash, Option<usize>)> {
        let found = self.found[..self.len].iter().map(|&found| usize::from(found).checked_sub(1));
        self.hashes.iter().copied().zip(found)
    }
}
