//! The filter: a fingerprint set with its seed and its window.

use arrayvec::ArrayVec;

use super::add::InsertParams;
use super::duplicates::DuplicatePolicy;
use super::params::{MAX_AGE, MAX_COMPACT_LEN, TABLE_COUNT, TableParams};
use super::report::{build_stats, count_used_tables, get_max_capacity};
use super::set::FingerprintSet;
use crate::base::memory::{DefragContext, HeapUsage, MemoryLimit, get_array_bytes};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::filter::bitmap::BatchMask;
use crate::filter::dump::InstanceId;
use crate::filter::error::Result;
use crate::filter::seed::Seed;
use crate::filter::window::{GENERATION_COUNT, Window};
use crate::filter::{
    BatchInsertResult, Expansion, Filter, FilterInfo, InsertOptions, LayerInfo, Stats,
};

/// A set returns to the compact encoding at this size. The gap to the limit provides hysteresis.
pub const SHRINK_THRESHOLD: usize = MAX_COMPACT_LEN / 4;

#[derive(Clone)]
pub struct Elastic {
    pub(super) seed: Seed,
    pub(super) params: TableParams,
    pub(super) instance_id: InstanceId,
    pub(super) window_state: Option<Box<WindowState>>,
    pub(super) set: FingerprintSet,
}

/// Generations follow each other without gaps, so an entry's age says when it was added.
#[derive(Clone, Copy)]
pub struct WindowState {
    pub window: Window,
    /// The number of the newest generation, by which the chunks of one scan agree on ages.
    pub generation: u64,
}

// With its key, a filter of a few items then takes 128 bytes, and 176 with a window.
const _: () = assert!(size_of::<Elastic>() <= 64 && size_of::<WindowState>() <= 48);

impl Elastic {
    /// The greatest age that is still live at `time`, or `None` if no age is.
    #[inline]
    pub(super) fn get_max_live_age(&self, time: UnixMillis) -> Option<u64> {
        MAX_AGE
            .checked_sub(self.window().map_or(0, |window| window.count_elapsed_generations(time)))
    }

    #[inline]
    fn contains_up_to_age(&self, batch: &[&[u8]], max_age: u64) -> BatchMask {
        let mut hashes = ArrayVec::new();
        self.seed.hash_batch(batch, &mut hashes);
        self.set.contains_batch(&hashes, max_age, &self.params)
    }

    pub(super) fn advance_generations(&mut self, generations: u64) {
        if let Some(window_state) = &mut self.window_state {
            window_state.window.rotate(generations);
            window_state.generation = window_state.generation.wrapping_add(generations);
            self.set.advance_generations(generations.min(GENERATION_COUNT as u64), &self.params);
        }
    }
}

impl Filter for Elastic {
    fn contains_batch(&self, batch: &[&[u8]], time: UnixMillis) -> BatchMask {
        self.get_max_live_age(time)
            .map_or(BatchMask::EMPTY, |max_age| self.contains_up_to_age(batch, max_age))
    }

    fn insert_batch(&mut self, batch: &[&[u8]], options: InsertOptions) -> BatchInsertResult {
        let mut hashes = ArrayVec::new();
        self.seed.hash_batch(batch, &mut hashes);
        let renews = self.window().is_some_and(|window| window.spec.renews);
        let duplicate_policy =
            if renews { DuplicatePolicy::Renew } else { DuplicatePolicy::Ignore };
        self.set.insert_batch(
            &hashes,
            InsertParams { duplicate_policy, max_entries: u64::MAX, params: &self.params, options },
        )
    }

    fn find_new_items(&self, batch: &[&[u8]]) -> BatchMask {
        BatchMask::all(batch.len()) & !self.contains_up_to_age(batch, MAX_AGE)
    }

    fn check_capacity(&self, item_count: u64, limit: &dyn MemoryLimit) -> Result<()> {
        if item_count == 0 {
            Ok(())
        } else {
            self.set.check_capacity(item_count, &self.params, limit)
        }
    }

    fn clear(&mut self, _limit: &dyn MemoryLimit) -> Result<bool> {
        let had_items = self.set.len() > 0;
        if had_items {
            self.set.clear();
            self.instance_id = InstanceId::generate();
        }
        Ok(had_items)
    }

    #[inline]
    fn window(&self) -> Option<&Window> {
        self.window_state.as_ref().map(|window_state| &window_state.window)
    }

    fn window_mut(&mut self) -> Option<&mut Window> {
        self.window_state.as_mut().map(|window_state| &mut window_state.window)
    }

    fn rotate(&mut self, time: UnixMillis, _limit: &dyn MemoryLimit) -> Result<bool> {
        let generations = self.window().map_or(0, |window| window.count_elapsed_generations(time));
        if generations > 0 {
            self.advance_generations(generations);
            self.set.shrink(SHRINK_THRESHOLD, &self.params);
        }
        Ok(generations > 0)
    }

    fn expire_generations(&mut self, time: UnixMillis, limit: &dyn MemoryLimit) -> Result<bool> {
        if self.get_next_expiry().is_some_and(|expiry| expiry <= time) {
            self.rotate(time, limit)
        } else {
            Ok(false)
        }
    }

    fn get_next_expiry(&self) -> Option<UnixMillis> {
        let mut window = *self.window()?;
        window.rotate(GENERATION_COUNT as u64 - self.set.get_max_age()?);
        Some(window.start_time)
    }

    fn has_reclaimable_memory(&self) -> bool {
        !self.set.is_reclaimed()
    }

    fn reclaim_memory(&mut self) {
        self.set.reclaim_memory();
        self.set.shrink(SHRINK_THRESHOLD, &self.params);
    }

    #[inline]
    fn get_reported_size(&self) -> u64 {
        self.set.estimate_bytes(&self.params)
    }

    fn get_info(&self, time: UnixMillis) -> FilterInfo {
        let item_count = self.get_live_counts(time).iter().sum();
        FilterInfo {
            capacity: self.params.hint().max(item_count),
            layer_count: count_used_tables(&self.set.counts()),
            item_count,
            expansion: Expansion::Incremental,
        }
    }

    fn compute_stats(
        &self,
        time: UnixMillis,
        _max_layers: usize,
        limit: &dyn MemoryLimit,
    ) -> Stats {
        let (stored_counts, window) = (
            self.set.counts(),
            self.window().map_or(DurationMillis::ZERO, |window| window.spec.length),
        );
        build_stats(
            &self.params,
            &stored_counts,
            &self.get_live_counts(time),
            window,
            get_max_capacity(&self.params, &stored_counts, limit),
        )
    }

    fn get_layer_info(&self) -> Vec<LayerInfo> {
        let (params, counts) = (&self.params, self.set.counts());
        let describe_table = |table: usize| {
            let table_counts =
                std::array::from_fn(|other| if other == table { counts[table] } else { 0 });
            LayerInfo {
                bytes: (params.estimate_bytes(&table_counts)
                    - params.estimate_bytes(&[0; TABLE_COUNT])) as usize,
                hash_count: 1,
                hash_width: params.hash_bits(table),
                capacity: params.capacity(table),
                item_count: counts[table],
                error_rate: params.table_rate(table),
            }
        };
        (0..count_used_tables(&counts)).map(describe_table).collect()
    }
}

impl HeapUsage for Elastic {
    fn heap_bytes(&self) -> u64 {
        get_array_bytes::<WindowState>(self.window_state.iter().count()) + self.set.heap_bytes()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        self.window_state
            .iter_mut()
            .for_each(|window_state| defrag_context.defrag_box(window_state));
        self.set.defrag(defrag_context);
    }
}
