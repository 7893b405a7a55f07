//! The interface of every layout.
//!
//! A *batch* is 1 to [`super::BATCH_SIZE`] items, which a layout hashes and prefetches together.
//! `time` is the current time on the window's clock; a filter without a window ignores it.
//! Replicas repeat each mutation, so it must depend only on the filter and the arguments.

use super::bulk::BulkItems;
use super::{
    BatchMask, CuckooInfo, Dump, FilterError, FilterInfo, LayerInfo, Result, Seed, Spec, Stats,
    Window,
};
use crate::base::memory::{HeapUsage, MemoryLimit};
use crate::base::time::UnixMillis;

/// A method that returns `bool` reports whether the filter changed. On an error it is unchanged.
pub trait Filter: Dump {
    fn contains_batch(&self, batch: &[&[u8]], time: UnixMillis) -> BatchMask;

    /// Equivalent to inserting the items one by one, up to the first that is rejected. It reads no
    /// clock, so the caller must advance a window first.
    fn insert_batch(&mut self, batch: &[&[u8]], options: InsertOptions) -> BatchInsertResult;

    /// Runs once before a client's inserts, and may reject them all. See [`InsertOptions::max_layers`].
    fn check_layer_count(&self, _max_layers: usize) -> Result<()> {
        Ok(())
    }

    /// The items whose insertion would consume capacity.
    fn find_new_items(&self, batch: &[&[u8]]) -> BatchMask {
        BatchMask::all(batch.len())
    }

    /// Succeeds if `new_item_count` such items would all fit.
    fn check_capacity(&self, _new_item_count: u64, _limit: &dyn MemoryLimit) -> Result<()> {
        Err(FilterError::UnsupportedOperation)
    }

    /// Succeeds if a [`DeletableFilter`] would accept one more copy of each of `items`. It leaves
    /// the filter unchanged, but a layout may insert them and undo that.
    fn check_copies(&mut self, _items: &BulkItems, _options: InsertOptions) -> Result<()> {
        Err(FilterError::UnsupportedOperation)
    }

    /// Removes all items.
    fn clear(&mut self, limit: &dyn MemoryLimit) -> Result<bool>;

    // Expiry. The defaults are for a layout without windows.

    fn window(&self) -> Option<&Window> {
        None
    }

    fn window_mut(&mut self) -> Option<&mut Window> {
        None
    }

    /// Applies [`super::Advance::To`].
    fn rotate(&mut self, _time: UnixMillis, _limit: &dyn MemoryLimit) -> Result<bool> {
        Ok(false)
    }

    /// Applies [`super::Advance::Sweep`].
    fn expire_generations(&mut self, _time: UnixMillis, _limit: &dyn MemoryLimit) -> Result<bool> {
        Ok(false)
    }

    /// The earliest time at which [`Self::expire_generations`] changes the filter.
    fn get_next_expiry(&self) -> Option<UnixMillis> {
        None
    }

    /// Whether dropped generations still occupy memory.
    fn has_reclaimable_memory(&self) -> bool {
        false
    }

    /// Frees part of that memory. Stored bytes and query results do not change.
    fn reclaim_memory(&mut self) {}

    // Introspection, computed from counters without reading the items.

    /// The size that `BF.INFO` and `CF.INFO` report and that `max-filter-bytes` applies to.
    fn get_reported_size(&self) -> u64;

    /// Whether it has more items than its error rate allows.
    fn is_overfilled(&self) -> bool {
        false
    }

    fn get_info(&self, time: UnixMillis) -> FilterInfo;

    /// Empty for a layout that keeps no item count for each layer.
    fn get_layer_info(&self) -> Vec<LayerInfo> {
        Vec::new()
    }

    /// `max_layers` and `limit` bound the reported maximum capacity.
    fn compute_stats(&self, time: UnixMillis, max_layers: usize, limit: &dyn MemoryLimit) -> Stats;
}

/// A filter that stores one copy for each insertion of an item.
pub trait DeletableFilter: Filter {
    /// The number of copies of `item`, including false positives.
    fn count_copies(&self, item: &[u8], time: UnixMillis) -> u64;

    /// Removes the oldest copy of `item`, and returns whether there was one. It reads no clock, so
    /// the caller must drop a window's expired generations first.
    fn delete(&mut self, item: &[u8]) -> bool;

    /// Frees unused memory, and returns whether the filter changed.
    fn compact(&mut self) -> bool;

    fn get_cuckoo_info(&self, time: UnixMillis) -> CuckooInfo;
}

/// The constructors of a filter type.
pub trait Layout: Filter + HeapUsage + Send + Sized + 'static {
    /// The value of `LAYOUT`, and of the `layout` statistic.
    const NAME: &'static str;

    /// Rejects a `spec` with options that the layout does not support.
    fn check_spec(_spec: &Spec) -> Result<()> {
        Ok(())
    }

    fn create(spec: &Spec, now: UnixMillis, limit: &dyn MemoryLimit) -> Result<Self>;

    /// The statistics of a filter of `spec` after `item_count` distinct, simultaneous inserts.
    fn estimate(_spec: &Spec, _item_count: u64, _limit: &dyn MemoryLimit) -> Result<Stats> {
        Err(FilterError::UnsupportedOperation)
    }

    fn try_clone(&self, limit: &dyn MemoryLimit) -> Result<Self>;
}

/// A layout whose filters can be merged.
pub trait MergeableFilter: Layout {
    fn get_merge_params(&self) -> MergeParams;

    /// An empty filter with the same parameters. The filter must have no window.
    fn create_empty_copy(&self, limit: &dyn MemoryLimit) -> Result<Self>;

    /// Adds the items of `sources`, and returns whether the filter changed. On an error it is
    /// unchanged. All the filters must be complete, and have equal [`MergeParams`] and no window.
    fn merge(&mut self, sources: &[&Self], limit: &dyn MemoryLimit) -> Result<bool>;
}

/// The parameters that the filters of a merge must share.
#[derive(Clone, Copy)]
pub struct MergeParams {
    pub seed: Seed,
    pub error_rate: f64,
    /// As given at creation.
    pub capacity: u64,
}

/// Whether a [`DeletableFilter`] adds a copy of an item that is present. Other filters never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InsertMode {
    IfAbsent,
    Always,
    /// Adds a copy too, but reports an item as new only if it was absent, which costs a lookup.
    AlwaysWithLookup,
}

#[derive(Clone, Copy)]
pub struct InsertOptions<'a> {
    pub mode: InsertMode,
    /// The command comes from a primary or an AOF, so limits that apply to clients must not
    /// reject its items. A Bloom layer that cannot grow is filled past its capacity.
    pub is_replay: bool,
    /// The source of the replay is known to have accepted the items, so even a [`DeletableFilter`]
    /// with an expansion of 0 grows for them.
    pub must_fit: bool,
    /// The `cf-max-expansions` setting. Only the cuckoo layout uses it.
    pub max_layers: usize,
    pub limit: &'a dyn MemoryLimit,
}

impl<'a> InsertOptions<'a> {
    /// A client's insert of absent items.
    #[inline]
    pub fn new(limit: &'a dyn MemoryLimit) -> Self {
        Self {
            mode: InsertMode::IfAbsent,
            is_replay: false,
            must_fit: false,
            max_layers: usize::MAX,
            limit,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct BatchInsertResult {
    pub new_items: BatchMask,
    /// The index of the rejected item, or the length of the batch.
    pub accepted_count: usize,
    /// Why that item was rejected.
    pub error: Option<FilterError>,
    /// Also true if an item in a window was only renewed.
    pub has_changed: bool,
}

impl BatchInsertResult {
    /// Records that the next item of the batch was accepted.
    #[inline(always)]
    pub fn record_item(&mut self, is_new: bool, has_changed: bool) {
        self.new_items.set_if(self.accepted_count, is_new);
        self.has_changed |= has_changed;
        self.accepted_count += 1;
    }
}
