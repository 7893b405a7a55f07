//! The elastic filter behind `CF.*`: the same set, which may hold a hash many times.
//!
//! ```text
//! header   format u8  bucket size  max iterations  expansion  deletes  then as in `dump.rs`
//! ```

use arrayvec::ArrayVec;

use super::add::InsertParams;
use super::dump::Multiplicity;
use super::duplicates::DuplicatePolicy;
use super::filter::{Elastic, SHRINK_THRESHOLD};
use super::params::MIN_ELASTIC_RATE;
use crate::base::codec::{ByteReader, ByteWriter, ensure};
use crate::base::memory::{DefragContext, HeapUsage, MemoryLimit};
use crate::base::time::UnixMillis;
use crate::filter::bitmap::BatchMask;
use crate::filter::bulk::BulkItems;
use crate::filter::dump::{Chunked, HeaderContent, InstanceId, LoadProgress};
use crate::filter::error::{FilterError, Result};
use crate::filter::seed::Seed;
use crate::filter::spec::Spec;
use crate::filter::{
    BatchInsertResult, CuckooInfo, CuckooParameters, DeletableFilter, Filter, FilterInfo,
    InsertMode, InsertOptions, LayerInfo, Layout, Stats, Window, WindowSpec,
};

const FORMAT: u8 = 4;

pub struct CountingElastic {
    filter: Elastic,
    parameters: CuckooParameters,
    /// Since the last `CF.COMPACT`, as in RedisBloom.
    delete_count: u64,
}

impl CountingElastic {
    /// The number of entries at which the filter is full.
    fn get_max_entries(&self, options: InsertOptions) -> u64 {
        let is_fixed_size = self.parameters.expansion == 0 && !options.must_fit;
        if is_fixed_size { self.filter.params.hint() } else { u64::MAX }
    }

    /// Writes the header up to the fields that [`Elastic`] writes.
    fn write_prefix<'a>(&self, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        let CuckooParameters { bucket_size, max_iterations, expansion } = self.parameters;
        out.write_fixed(FORMAT)
            .write_varint(bucket_size.into())
            .write_varint(max_iterations.into())
            .write_varint(expansion.into())
            .write_varint(self.delete_count)
    }
}

impl Layout for CountingElastic {
    const NAME: &'static str = Elastic::NAME;

    fn create(spec: &Spec, now: UnixMillis, limit: &dyn MemoryLimit) -> Result<Self> {
        (spec.error_rate >= MIN_ELASTIC_RATE).ok_or(FilterError::DeletableRateTooLow)?;
        // Each copy has its own window, so no add renews another copy.
        let window = spec.window.map(|window| WindowSpec { renews: false, ..window });
        let filter =
            Elastic::create(&Spec { has_explicit_growth: false, window, ..*spec }, now, limit)?;
        Ok(Self { filter, parameters: spec.cuckoo_parameters, delete_count: 0 })
    }

    fn try_clone(&self, limit: &dyn MemoryLimit) -> Result<Self> {
        Ok(Self { filter: self.filter.try_clone(limit)?, ..*self })
    }
}

impl Filter for CountingElastic {
    fn contains_batch(&self, batch: &[&[u8]], time: UnixMillis) -> BatchMask {
        self.filter.contains_batch(batch, time)
    }

    fn insert_batch(&mut self, batch: &[&[u8]], options: InsertOptions) -> BatchInsertResult {
        let mut hashes = ArrayVec::new();
        self.filter.seed.hash_batch(batch, &mut hashes);
        let max_entries = self.get_max_entries(options);
        let Elastic { set, params, .. } = &mut self.filter;
        let duplicate_policy = match options.mode {
            InsertMode::IfAbsent => DuplicatePolicy::Ignore,
            InsertMode::Always => DuplicatePolicy::Count,
            InsertMode::AlwaysWithLookup => DuplicatePolicy::CountWithLookup,
        };
        set.insert_batch(&hashes, InsertParams { duplicate_policy, max_entries, params, options })
    }

    fn check_copies(&mut self, items: &BulkItems, options: InsertOptions) -> Result<()> {
        let Elastic { set, params, seed, .. } = &self.filter;
        let added_count = items.items().count() as u64;
        (set.len() + added_count <= self.get_max_entries(options)).ok_or(FilterError::Full)?;
        set.check_capacity(added_count, params, options.limit)?;
        set.check_copy_counts(items.items().map(|item| seed.hash(item)), added_count, params)
    }

    fn clear(&mut self, limit: &dyn MemoryLimit) -> Result<bool> {
        Ok(self.filter.clear(limit)? | self.compact())
    }

    #[inline]
    fn window(&self) -> Option<&Window> {
        self.filter.window()
    }

    fn window_mut(&mut self) -> Option<&mut Window> {
        self.filter.window_mut()
    }

    fn rotate(&mut self, time: UnixMillis, limit: &dyn MemoryLimit) -> Result<bool> {
        self.filter.rotate(time, limit)
    }

    fn expire_generations(&mut self, time: UnixMillis, limit: &dyn MemoryLimit) -> Result<bool> {
        self.filter.expire_generations(time, limit)
    }

    fn get_next_expiry(&self) -> Option<UnixMillis> {
        self.filter.get_next_expiry()
    }

    fn has_reclaimable_memory(&self) -> bool {
        self.filter.has_reclaimable_memory()
    }

    fn reclaim_memory(&mut self) {
        self.filter.reclaim_memory();
    }

    #[inline]
    fn get_reported_size(&self) -> u64 {
        self.filter.get_reported_size()
    }

    fn get_info(&self, time: UnixMillis) -> FilterInfo {
        self.filter.get_info(time)
    }

    fn get_layer_info(&self) -> Vec<LayerInfo> {
        self.filter.get_layer_info()
    }

    fn compute_stats(&self, time: UnixMillis, max_layers: usize, limit: &dyn MemoryLimit) -> Stats {
        let mut stats = self.filter.compute_stats(time, max_layers, limit);
        if self.parameters.expansion == 0 {
            stats.max_capacity = stats.max_capacity.min(stats.capacity);
        }
        stats
    }
}

impl DeletableFilter for CountingElastic {
    fn count_copies(&self, item: &[u8], time: UnixMillis) -> u64 {
        let Elastic { set, params, seed, .. } = &self.filter;
        let max_age = self.filter.get_max_live_age(time);
        max_age.map_or(0, |max_age| set.count_copies(seed.hash(item), max_age, params))
    }

    fn delete(&mut self, item: &[u8]) -> bool {
        let Elastic { set, params, seed, .. } = &mut self.filter;
        let was_present = set.remove_copy(seed.hash(item), params);
        if was_present {
            self.delete_count = self.delete_count.saturating_add(1);
            set.shrink(SHRINK_THRESHOLD, params);
        }
        was_present
    }

    /// Each delete has already freed its memory.
    fn compact(&mut self) -> bool {
        std::mem::take(&mut self.delete_count) > 0
    }

    fn get_cuckoo_info(&self, time: UnixMillis) -> CuckooInfo {
        let info = self.filter.get_info(time);
        CuckooInfo {
            bytes: self.get_reported_size(),
            // The size of RedisBloom's first layer for this capacity.
            bucket_count: (self.filter.params.hint() / u64::from(self.parameters.bucket_size))
                .next_power_of_two(),
            layer_count: info.layer_count as u64,
            item_count: info.item_count,
            delete_count: self.delete_count,
            parameters: self.parameters,
        }
    }
}

impl Chunked for CountingElastic {
    const FORMATS: &'static [u8] = &[FORMAT];

    fn seed(&self) -> &Seed {
        self.filter.seed()
    }

    fn instance_id(&self) -> InstanceId {
        self.filter.instance_id()
    }

    #[inline]
    fn load_progress(&self) -> Option<LoadProgress> {
        self.filter.load_progress()
    }

    fn set_load_progress(&mut self, progress: Option<LoadProgress>) {
        self.filter.set_load_progress(progress);
    }

    fn write_header(&self, may_pack: bool, out: &mut Vec<u8>) -> bool {
        self.filter.write_fields(may_pack, self.write_prefix(out))
    }

    fn write_scan_header(&self, out: &mut Vec<u8>) -> u64 {
        self.filter.write_scan_fields(self.write_prefix(out))
    }

    fn read_header(_format: u8, input: &mut ByteReader, limit: &dyn MemoryLimit) -> Result<Self> {
        let mut parameter = || input.read_varint(u16::MAX.into()).map(|value| value as u16);
        let parameters = CuckooParameters {
            bucket_size: parameter()?,
            max_iterations: parameter()?,
            expansion: parameter()?,
        };
        ensure(parameters.bucket_size > 0)?;
        let delete_count = input.read_varint(u64::MAX)?;
        Ok(Self {
            filter: Elastic::read_fields(input, Multiplicity::Many, limit)?,
            parameters,
            delete_count,
        })
    }

    fn get_header_content(&self) -> HeaderContent {
        self.filter.get_header_content()
    }

    fn chunk_count(&self) -> u64 {
        self.filter.chunk_count()
    }

    fn write_chunk(&self, index: u64, count: u64, out: &mut Vec<u8>) {
        self.filter.write_chunk(index, count, out);
    }

    fn read_chunk(&mut self, index: u64, data: &[u8], limit: &dyn MemoryLimit) -> Result<()> {
        self.filter.read_entries(index, data, Multiplicity::Many, limit)
    }
}

impl HeapUsage for CountingElastic {
    fn heap_bytes(&self) -> u64 {
        self.filter.heap_bytes()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        self.filter.defrag(defrag_context);
    }
}
