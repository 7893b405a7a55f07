//! The full encoding: up to five paged tables.

use super::duplicates::{DuplicatePolicy, InsertOutcome};
use super::params::{Entry, MAX_AGE, TABLE_COUNT, TableCounts, TableParams};
use super::table::Table;
use crate::base::cpu::Cpu;
use crate::base::memory::{DefragContext, HeapUsage, free_lazily, get_array_bytes};
use crate::filter::bitmap::BatchMask;
use crate::filter::dump::LoadProgress;

/// Up to this batch size, memory latency costs more than searching every table for every hash.
const MAX_SMALL_BATCH: usize = 16;

#[derive(Clone, Default)]
pub struct FullSet {
    /// Ends at the last table that is in use.
    pub tables: Vec<Table>,
    /// Set from a dump's header until its last chunk.
    pub load: Option<Box<LoadState>>,
}

#[derive(Clone)]
pub struct LoadState {
    /// The counts in the dump's header, which determine the chunk count.
    pub declared_counts: TableCounts,
    pub progress: Option<LoadProgress>,
}

impl FullSet {
    /// Builds a set from the sorted entries of the first table.
    pub fn new(entries: &[Entry], params: &TableParams) -> FullSet {
        // The table is usually at its capacity and will not grow, so its pages may be fuller than
        // usual.
        let mut table = Table::new(params, 0, entries.len() as u64 * 7 / 8);
        table.bulk_load(entries);
        FullSet { tables: vec![table], load: None }
    }

    pub fn get_or_create_table(&mut self, table_index: usize, params: &TableParams) -> &mut Table {
        while self.tables.len() <= table_index {
            let expected =
                self.load.as_ref().map_or(0, |load| load.declared_counts[self.tables.len()]);
            self.tables.reserve_exact(1);
            self.tables.push(Table::new(params, self.tables.len(), expected));
        }
        &mut self.tables[table_index]
    }

    #[inline]
    pub fn counts(&self) -> TableCounts {
        std::array::from_fn(|table_index| self.tables.get(table_index).map_or(0, Table::len))
    }

    /// The index of the first table below its capacity, or of the last table if all are full.
    /// Creates the table if necessary. The second value bounds its inserts if an overfilled table
    /// has reduced its capacity.
    #[inline]
    pub fn select_insert_table(&mut self, params: &TableParams) -> (usize, u64) {
        let (table_index, max_inserts) = if self.tables.iter().any(Table::is_overfilled) {
            self.find_table_after_overfill(params)
        } else {
            let table_index = self.tables.iter().position(Table::has_capacity);
            (table_index.unwrap_or(self.tables.len().min(TABLE_COUNT - 1)), u64::MAX)
        };
        self.get_or_create_table(table_index, params);
        (table_index, max_inserts)
    }

    /// The `candidates` that a table other than `skipped_table` contains with an age of at most
    /// `max_age`.
    #[inline(always)]
    pub fn contains_batch(
        &self,
        cpu: Cpu,
        hashes: &[u64],
        candidates: BatchMask,
        max_age: u64,
        skipped_table: Option<usize>,
    ) -> BatchMask {
        if hashes.len() <= MAX_SMALL_BATCH {
            return candidates
                & BatchMask::from_bits(
                    self.contains_small_batch(cpu, hashes, max_age, skipped_table).into(),
                );
        }
        let mut missing = candidates;
        // The last table has most entries, so searching it first eliminates most candidates.
        for (table_index, table) in self.tables.iter().enumerate().rev() {
            if table.len() > 0 && skipped_table != Some(table_index) {
                missing &= !table.contains_batch(cpu, hashes, missing, max_age);
            }
        }
        candidates & !missing
    }

    /// Lookup for at most [`MAX_SMALL_BATCH`] hashes. Prefetches the pages of all large tables
    /// first, so that the cache misses overlap with each other and with searching the small tables.
    #[inline(always)]
    fn contains_small_batch(
        &self,
        cpu: Cpu,
        hashes: &[u64],
        max_age: u64,
        skipped_table: Option<usize>,
    ) -> u32 {
        let tables = self
            .tables
            .iter()
            .enumerate()
            .filter(|&(table_index, _)| skipped_table != Some(table_index));
        for (_, table) in tables.clone().rev() {
            table.prefetch(hashes);
        }
        let mut found = 0;
        for (_, table) in tables {
            for (index, &hash) in hashes.iter().enumerate() {
                found |= u32::from(table.contains(cpu, hash, max_age)) << index;
            }
        }
        found
    }

    /// Renews `hash` in the first table that contains it.
    #[inline(always)]
    pub fn renew(&mut self, cpu: Cpu, hash: u64) -> InsertOutcome {
        for table in &mut self.tables {
            if table.contains(cpu, hash, MAX_AGE) {
                return table.insert(cpu, hash, DuplicatePolicy::Renew);
            }
        }
        InsertOutcome::Unchanged
    }

    /// Frees the pages of empty tables.
    #[inline]
    pub fn free_empty_tables(&mut self, params: &TableParams) {
        for (table_index, table) in self.tables.iter_mut().enumerate() {
            if table.len() == 0 && table.page_count() > 0 {
                let bytes = table.heap_bytes();
                free_lazily(std::mem::replace(table, Table::new(params, table_index, 0)), bytes);
            }
        }
        while self.tables.pop_if(|table| table.len() == 0).is_some() {}
    }
}

impl HeapUsage for FullSet {
    fn heap_bytes(&self) -> u64 {
        let load = get_array_bytes::<LoadState>(self.load.iter().count());
        load + get_array_bytes::<Table>(self.tables.capacity())
            + self.tables.iter().map(Table::heap_bytes).sum::<u64>()
    }

    /// Resumable, because 1 GiB is two million pages.
    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_vec(&mut self.tables);
        let mut pages_before = 0;
        for table in &mut self.tables {
            if let Some(next) =
                table.defrag(defrag_context.cursor().saturating_sub(pages_before), defrag_context)
            {
                return defrag_context.set_cursor(pages_before + next);
            }
            pages_before += table.page_count();
        }
    }
}
