//! Lookups in a table.

use arrayvec::ArrayVec;

use super::{PagePosition, Table};
use crate::base::cpu::{Cpu, prefetch_value};
use crate::filter::bitmap::{BATCH_SIZE, BatchMask};
use crate::filter::elastic::page::{BucketRun, Page};

/// Tables larger than the L1 cache are prefetched. L2 does not help, because the filter's larger
/// tables evict them from it.
const LARGE_TABLE_BYTES: u64 = 32 << 10;

impl Table {
    /// The lower bound of `position` in `run`, and the age of the matching entry, even if it has
    /// expired.
    #[inline(always)]
    pub(super) fn search_run(
        &self,
        page: &Page,
        run: BucketRun,
        position: PagePosition,
    ) -> (usize, Option<u64>) {
        let index = page.lower_bound(run, position.width, position.field);
        let is_present = page.contains(run, position.width, self.age_bits, position.field);
        (
            index,
            is_present.then(|| {
                (page.get_field(index, position.width) ^ position.field)
                    + self.get_generation_delta(page)
            }),
        )
    }

    /// Whether the table contains `hash` with an age of at most `max_age`.
    #[inline(always)]
    pub fn contains(&self, cpu: Cpu, hash: u64, max_age: u64) -> bool {
        let position = self.locate(hash);
        let page = self.get_page(position);
        self.run_contains(page, page.find_run(cpu, position.bucket), position, max_age)
    }

    #[inline(always)]
    fn run_contains(
        &self,
        page: &Page,
        run: BucketRun,
        position: PagePosition,
        max_age: u64,
    ) -> bool {
        if self.age_bits == 0 {
            return page.contains(run, position.width, 0, position.field);
        }
        page.contains(run, position.width, self.age_bits, position.field)
            && self.search_run(page, run, position).1.is_some_and(|age| age <= max_age)
    }

    #[inline(always)]
    pub(super) fn is_large(&self) -> bool {
        self.page_bytes >= LARGE_TABLE_BYTES
    }

    /// Prefetches the cache lines that lookups of `hashes` are expected to read.
    #[inline(always)]
    pub fn prefetch(&self, hashes: &[u64]) {
        if self.is_large() {
            for &hash in hashes {
                let position = self.locate(hash);
                self.get_page(position).prefetch_run(position.bucket);
                self.get_page(position).prefetch_estimated_fields(position.bucket);
            }
        }
    }

    /// The `candidates` that the table contains with an age of at most `max_age`. Each step runs
    /// for the whole batch, so that the cache misses overlap.
    #[inline(always)]
    pub fn contains_batch(
        &self,
        cpu: Cpu,
        hashes: &[u64],
        candidates: BatchMask,
        max_age: u64,
    ) -> BatchMask {
        let mut found = BatchMask::EMPTY;
        if self.is_large() {
            let mut located =
                ArrayVec::<(usize, &Page, PagePosition, BucketRun), BATCH_SIZE>::new();
            candidates.for_each_index(
                #[inline(always)]
                |index| {
                    let position = self.locate(hashes[index]);
                    let page = self.get_page(position);
                    prefetch_value(page);
                    located.push((index, page, position, BucketRun::default()));
                },
            );
            for (_, page, position, _) in &located {
                page.prefetch_run(position.bucket);
            }
            for (_, page, position, run) in &mut located {
                *run = page.find_run(cpu, position.bucket);
                page.prefetch_fields(*run, position.width);
            }
            for &(index, page, position, run) in &located {
                found.set_if(index, self.run_contains(page, run, position, max_age));
            }
        } else {
            candidates.for_each_index(
                #[inline(always)]
                |index| found.set_if(index, self.contains(cpu, hashes[index], max_age)),
            );
        }
        found
    }
}
