//! The most frequent items, by HeavyKeeper (Gong and others, 2018).
//!
//! Each cell stores one item's fingerprint and count. A colliding item decrements the count with a
//! probability that falls as the count grows, and replaces the fingerprint at zero. Frequent items
//! therefore keep their cells, and a min-heap stores the k items with the highest counts.

mod decay;
mod heap;
mod rdb;

use super::dimensions::Dimensions;
use crate::base::hash::murmur32;
use decay::Decay;
use heap::TopKHeap;

const FINGERPRINT_SEED: u32 = 1919;

pub struct TopK {
    dimensions: Dimensions,
    decay: Decay,
    cells: Box<[u8]>,
    heap: TopKHeap,
}

#[derive(Clone, Copy)]
struct HeavyKeeperCell {
    fingerprint: u32,
    count: u32,
}

impl HeavyKeeperCell {
    const BYTES: usize = 8;

    #[inline]
    fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let packed = u64::from_le_bytes(bytes);
        Self { fingerprint: packed as u32, count: (packed >> 32) as u32 }
    }

    #[inline]
    fn to_bytes(self) -> [u8; Self::BYTES] {
        (u64::from(self.fingerprint) | u64::from(self.count) << 32).to_le_bytes()
    }

    /// Returns the cell after adding `amount` occurrences of the item with `fingerprint`.
    #[inline]
    fn add_occurrences(self, fingerprint: u32, amount: u32, decay: &mut Decay) -> Self {
        if self.count == 0 || self.fingerprint == fingerprint {
            return Self { fingerprint, count: self.count.saturating_add(amount) };
        }
        match decay.decay_count(self.count, amount, fingerprint) {
            // The occurrence that decremented the count to 0 counts for the new item.
            (0, remaining) => Self { fingerprint, count: remaining + 1 },
            (count, _) => Self { count, ..self },
        }
    }

    /// The count if the cell has `fingerprint`, otherwise 0.
    #[inline]
    fn get_count(self, fingerprint: u32) -> u32 {
        if self.fingerprint == fingerprint { self.count } else { 0 }
    }
}

#[inline]
fn compute_fingerprint(item: &[u8]) -> u32 {
    murmur32(item, FINGERPRINT_SEED)
}

impl TopK {
    pub fn k(&self) -> usize {
        self.heap.iter().len()
    }

    pub fn dimensions(&self) -> Dimensions {
        self.dimensions
    }

    pub fn decay(&self) -> f64 {
        self.decay.base()
    }

    /// Adds `amounts` to `items` in order. For each, passes `emit` the item that it evicted, if
    /// any.
    #[inline]
    pub fn add<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
        mut amounts: impl Iterator<Item = u32>,
        mut emit: impl FnMut(Option<Box<[u8]>>),
    ) {
        self.dimensions.for_each_item(
            self.cells.as_chunks_mut().0,
            items,
            |cells, item, indexes| {
                let (fingerprint, amount) =
                    (compute_fingerprint(item), amounts.next().unwrap_or(0));
                let estimate = indexes.iter().fold(0, |max_count, &index| {
                    let cell = HeavyKeeperCell::from_bytes(cells[index]).add_occurrences(
                        fingerprint,
                        amount,
                        &mut self.decay,
                    );
                    cells[index] = cell.to_bytes();
                    cell.get_count(fingerprint).max(max_count)
                });
                emit(self.heap.update(item, fingerprint, estimate));
            },
        );
    }

    #[inline]
    pub fn contains(&self, item: &[u8]) -> bool {
        self.heap.find_position(item, compute_fingerprint(item)).is_some()
    }

    /// Passes each item's estimate to `emit`.
    pub fn estimate<'a>(&self, items: impl Iterator<Item = &'a [u8]>, mut emit: impl FnMut(u32)) {
        self.dimensions.for_each_item(self.cells.as_chunks().0, items, |cells, item, indexes| {
            let fingerprint = compute_fingerprint(item);
            let counts = indexes
                .iter()
                .map(|&index| HeavyKeeperCell::from_bytes(cells[index]).get_count(fingerprint));
            let max_count = counts.fold(0, u32::max);
            // RedisBloom returns 0 for a heap item whose cells are below the heap's minimum count.
            let is_stale = max_count < self.heap.min_count()
                && self.heap.find_position(item, fingerprint).is_some();
            emit(if is_stale { 0 } else { max_count });
        });
    }

    /// The heap's items by descending count, with ties in heap order.
    pub fn list(&self) -> Vec<(&[u8], u32)> {
        let entries = self.heap.iter().filter(|entry| entry.count > 0);
        let mut list: Vec<_> =
            entries.map(|entry| (entry.name.unwrap_or_default(), entry.count)).collect();
        list.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        list
    }
}
