//! The fingerprint set, in the encoding that suits its size. No result depends on the encoding.

use std::ops::RangeInclusive;

use super::compact::CompactSet;
use super::full::FullSet;
use super::params::{Entry, MAX_AGE, TABLE_COUNT, TableCounts, TableParams};
use super::table::Table;
use crate::base::cpu::Cpu;
use crate::base::memory::{DefragContext, HeapUsage, free_lazily, get_array_bytes};
use crate::filter::bitmap::{BATCH_SIZE, BatchMask};

#[derive(Clone)]
pub enum FingerprintSet {
    Compact(CompactSet),
    Full(Box<FullSet>),
}

impl FingerprintSet {
    pub const EMPTY: FingerprintSet = FingerprintSet::Compact(CompactSet::EMPTY);

    #[inline(always)]
    pub fn tables(&self) -> &[Table] {
        if let FingerprintSet::Full(tables) = self { &tables.tables } else { &[] }
    }

    #[inline]
    pub fn counts(&self) -> TableCounts {
        match self {
            FingerprintSet::Compact(compact) => [compact.len() as u64, 0, 0, 0, 0],
            FingerprintSet::Full(tables) => tables.counts(),
        }
    }

    #[inline]
    pub fn len(&self) -> u64 {
        match self {
            FingerprintSet::Compact(compact) => compact.len() as u64,
            FingerprintSet::Full(full) => full.tables.iter().map(Table::len).sum(),
        }
    }

    /// See [`TableParams::estimate_bytes`]. `INFO` needs it before and after every write.
    #[inline]
    pub fn estimate_bytes(&self, params: &TableParams) -> u64 {
        match self {
            FingerprintSet::Compact(_) => params.estimate_bytes_of_tables([self.len()]),
            FingerprintSet::Full(full) => {
                params.estimate_bytes_of_tables(full.tables.iter().map(Table::len))
            }
        }
    }

    /// Each table's count of entries whose age is at most `max_age`.
    pub fn count_up_to_age(&self, max_age: u64, params: &TableParams) -> TableCounts {
        let mut counts = [0; TABLE_COUNT];
        if let FingerprintSet::Compact(compact) = self {
            counts[0] = match max_age < compact.max_age() {
                true => {
                    compact.to_entries(params).iter().filter(|entry| entry.age <= max_age).count()
                }
                false => compact.len(),
            } as u64;
        }
        for (count, table) in counts.iter_mut().zip(self.tables()) {
            *count = table.counts_by_age()[..=max_age as usize].iter().sum();
        }
        counts
    }

    pub fn get_max_age(&self) -> Option<u64> {
        match self {
            FingerprintSet::Compact(compact) => (compact.len() > 0).then(|| compact.max_age()),
            FingerprintSet::Full(tables) => (0..=MAX_AGE).rfind(|&age| {
                tables.tables.iter().any(|table| table.counts_by_age()[age as usize] > 0)
            }),
        }
    }

    /// Appends the entries of `table` whose fingerprints are in `range`, in sorted order.
    pub fn read_entries(
        &self,
        table: usize,
        range: RangeInclusive<u64>,
        params: &TableParams,
        entries: &mut Vec<Entry>,
    ) {
        match self {
            FingerprintSet::Compact(compact) if table == 0 => entries.extend(
                compact.to_entries(params).into_iter().filter(|entry| range.contains(&entry.hash)),
            ),
            _ => self
                .tables()
                .get(table)
                .into_iter()
                .for_each(|table| table.read_entries(range.clone(), entries)),
        }
    }

    /// Converts to the full encoding, if necessary.
    pub fn convert_to_full(&mut self, params: &TableParams) -> &mut FullSet {
        if let FingerprintSet::Compact(compact) = self {
            *self =
                FingerprintSet::Full(Box::new(FullSet::new(&compact.to_entries(params), params)));
        }
        match self {
            FingerprintSet::Full(tables) => tables,
            FingerprintSet::Compact(_) => unreachable!("the set has just been expanded"),
        }
    }

    /// Frees empty tables, and converts to the compact encoding if at most `max_compact_len`
    /// entries remain.
    pub fn shrink(&mut self, max_compact_len: usize, params: &TableParams) {
        let FingerprintSet::Full(tables) = self else { return };
        tables.free_empty_tables(params);
        if tables.tables.len() > 1 {
            return;
        }
        let counts = tables.counts();
        // A table that has just lost most of its entries still has too many pages to read in one
        // step.
        let has_few_pages = tables.tables.iter().all(|table| table.page_count() <= BATCH_SIZE);
        if counts[0] <= max_compact_len as u64 && params.is_compactable(&counts) && has_few_pages {
            let mut entries = Vec::new();
            self.read_entries(0, 0..=u64::MAX, params, &mut entries);
            *self = FingerprintSet::Compact(CompactSet::new(&entries, params));
        }
    }

    pub fn clear(&mut self) {
        let bytes = self.heap_bytes();
        free_lazily(std::mem::replace(self, FingerprintSet::EMPTY), bytes);
    }

    /// The `hashes` that the set contains with an age of at most `max_age`.
    #[inline]
    pub fn contains_batch(&self, hashes: &[u64], max_age: u64, params: &TableParams) -> BatchMask {
        match self {
            FingerprintSet::Compact(compact) => compact.contains_batch(hashes, max_age, params),
            FingerprintSet::Full(tables) => Cpu::run(
                #[inline(always)]
                |cpu| {
                    tables.contains_batch(cpu, hashes, BatchMask::all(hashes.len()), max_age, None)
                },
            ),
        }
    }

    /// Adds `generation_count` to the age of every entry.
    pub fn advance_generations(&mut self, generation_count: u64, params: &TableParams) {
        match self {
            FingerprintSet::Compact(compact) => {
                let mut entries = compact.to_entries(params);
                entries.iter_mut().for_each(|entry| entry.age += generation_count);
                entries.retain(|entry| entry.age <= MAX_AGE);
                *compact = CompactSet::new(&entries, params);
            }
            FingerprintSet::Full(tables) => tables
                .tables
                .iter_mut()
                .for_each(|table| table.advance_generations(generation_count)),
        }
    }

    pub fn is_reclaimed(&self) -> bool {
        self.tables().iter().all(Table::is_reclaimed)
    }

    /// Frees the expired entries of a few pages, which takes a small part of a maintenance time
    /// slice.
    pub fn reclaim_memory(&mut self) {
        const PAGES_PER_STEP: usize = 8;
        let FingerprintSet::Full(tables) = self else { return };
        if let Some(table) = tables.tables.iter_mut().find(|table| !table.is_reclaimed()) {
            (0..PAGES_PER_STEP).for_each(|_| table.reclaim_next_page());
        }
    }
}

impl HeapUsage for FingerprintSet {
    fn heap_bytes(&self) -> u64 {
        match self {
            FingerprintSet::Compact(compact) => compact.heap_bytes(),
            FingerprintSet::Full(tables) => get_array_bytes::<FullSet>(1) + tables.heap_bytes(),
        }
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        match self {
            FingerprintSet::Compact(compact) => compact.defrag(defrag_context),
            FingerprintSet::Full(tables) => {
                defrag_context.defrag_box(tables);
                tables.defrag(defrag_context);
            }
        }
    }
}
