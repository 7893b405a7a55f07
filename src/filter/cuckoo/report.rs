//! A cuckoo filter's statistics, computed from its counts.

use super::layer::CuckooLayer;
use super::table::{Cuckoo, LAYER_OVERHEAD};
use crate::base::memory::{AllocationRequest, MemoryLimit, round_to_size_class};
use crate::base::time::DurationMillis;
use crate::filter::spec::check_allocation;
use crate::filter::{Layout, Stats};

const FINGERPRINT_BITS: u32 = 8;
/// The value 0 marks an empty slot.
const FINGERPRINT_VALUES: f64 = 255.0;

impl Cuckoo {
    /// The false-positive rate at a sum of `total_load` over the layers' load factors.
    fn compute_error_rate(&self, total_load: f64) -> f64 {
        let comparison_count = 2.0 * f64::from(self.parameters.bucket_size) * total_load;
        1.0 - (1.0 - 1.0 / FINGERPRINT_VALUES).powf(comparison_count)
    }

    /// Assumes that the oldest layers are full: adds use their free slots before the filter grows,
    /// and compaction moves items into them.
    fn estimate_total_load(&self) -> f64 {
        let mut remaining_items = self.item_count;
        let loads = self.layers.iter().map(|layer| {
            let item_count = remaining_items.min(layer.slots.len() as u64);
            remaining_items -= item_count;
            item_count as f64 / layer.slots.len() as f64
        });
        loads.sum()
    }

    /// Whether the total load exceeds 1.5. The format has no requested rate, so the reference is
    /// the rate of one full layer.
    #[inline]
    pub(super) fn exceeds_nominal_rate(&self) -> bool {
        matches!(&self.layers[..], [first, second, ..] if self.item_count > (first.slots.len() + second.slots.len() / 2) as u64)
    }

    /// The slots that growth can add within `max_layers` and `limit`.
    fn count_reachable_slots(&self, max_layers: usize, limit: &dyn MemoryLimit) -> u64 {
        let mut length = self.layers[self.layers.len() - 1].slots.len() as u64;
        let mut request =
            AllocationRequest { new_bytes: 0, value_bytes: self.bytes, longest_string: 0 };
        let lengths = (self.layers.len()..max_layers).map_while(|_| {
            length *= u64::from(self.parameters.expansion);
            (1..=CuckooLayer::MAX_ADDRESSABLE_BYTES).contains(&length).then_some(())?;
            request.new_bytes += round_to_size_class(length);
            request.value_bytes += LAYER_OVERHEAD + length;
            request.longest_string = length;
            check_allocation(limit, request).ok().map(|()| length)
        });
        lengths.sum()
    }

    pub(super) fn count_slots(&self) -> u64 {
        self.layers.iter().map(|layer| layer.slots.len() as u64).sum()
    }

    pub(super) fn build_stats(&self, max_layers: usize, limit: &dyn MemoryLimit) -> Stats {
        let capacity = self.count_slots();
        Stats {
            layout: Self::NAME,
            requested_rate: self.compute_error_rate(1.0),
            estimated_rate: self.compute_error_rate(self.estimate_total_load()),
            capacity,
            max_capacity: capacity + self.count_reachable_slots(max_layers, limit),
            item_count: self.item_count,
            layer_count: self.layers.len(),
            hash_count: FINGERPRINT_BITS,
            bytes: self.bytes,
            window: DurationMillis::ZERO,
        }
    }
}
