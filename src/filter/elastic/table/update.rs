//! Inserts and removes single fingerprints.

use super::{PagePosition, Table};
use crate::base::cpu::{Cpu, prefetch_value};
use crate::filter::elastic::duplicates::{DuplicatePolicy, InsertOutcome, MAX_COPIES};
use crate::filter::elastic::page::BucketRun;
use crate::filter::elastic::params::MAX_AGE;

/// An insert reads a whole page. Prefetching more pages than this at once stalls the CPU.
const PREFETCH_DISTANCE: usize = 4;

impl Table {
    /// Prefetches the whole pages of the first [`PREFETCH_DISTANCE`] hashes, and the directory
    /// entries and page headers of the others. Each loop is separate so that its cache misses
    /// overlap.
    #[inline(always)]
    pub fn prefetch_updates(&self, hashes: &[u64]) {
        if self.is_large() {
            let (first, later) = hashes.split_at(hashes.len().min(PREFETCH_DISTANCE));
            for &hash in later {
                prefetch_value(self.get_page(self.locate(hash)));
            }
            for &hash in first {
                self.prefetch_for_update(hash);
            }
            for &hash in later {
                let position = self.locate(hash);
                self.get_page(position).prefetch_run(position.bucket);
            }
        }
    }

    /// Prefetches the page of a later hash. Call it before inserting `hashes[next]`.
    #[inline(always)]
    pub fn prefetch_ahead(&self, hashes: &[u64], next: usize) {
        if let Some(&hash) = hashes.get(next + PREFETCH_DISTANCE).filter(|_| self.is_large()) {
            self.prefetch_for_update(hash);
        }
    }

    #[inline(always)]
    fn prefetch_for_update(&self, hash: u64) {
        let position = self.locate(hash);
        self.get_page(position).prefetch_for_update(position.bucket);
    }

    #[inline(always)]
    pub fn insert(
        &mut self,
        cpu: Cpu,
        hash: u64,
        duplicate_policy: DuplicatePolicy,
    ) -> InsertOutcome {
        let position = self.locate(hash);
        if self.age_bits > 0 && self.get_generation_delta(self.get_page(position)) > 0 {
            self.rebuild_page(hash, position);
        }
        let page = self.get_page(position);
        let run = page.find_run(cpu, position.bucket);
        let (index, age) = self.search_run(page, run, position);
        let outcome = duplicate_policy.get_outcome(age);
        match outcome {
            InsertOutcome::Inserted { .. }
                if run.length as u64 >= MAX_COPIES
                    && self.count_copies(cpu, hash, MAX_AGE) >= MAX_COPIES =>
            {
                return InsertOutcome::TooManyCopies;
            }
            InsertOutcome::Inserted { .. } => self.insert_at(position, run, index),
            InsertOutcome::Renewed { age } => {
                self.update_page(position, |page| {
                    page.set_field(index, position.width, position.field)
                });
                self.counts_by_age[usize::from(age)] -= 1;
                self.counts_by_age[0] += 1;
            }
            InsertOutcome::Unchanged | InsertOutcome::TooManyCopies => {}
        }
        outcome
    }

    #[inline(always)]
    fn insert_at(&mut self, position: PagePosition, run: BucketRun, index: usize) {
        let generation = self.generation;
        let mut vacated = None;
        self.update_page(
            position,
            #[inline(always)]
            |page| vacated = page.insert(run, index, position.width, position.field, generation),
        );
        if let Some(vacated) = vacated {
            self.free_block(vacated, position.depth);
        }
        self.counts_by_age[0] += 1;
        self.len += 1;
        if self.should_split() {
            self.split_page();
        }
    }

    /// Removes one copy of `hash` from a table without ages. Returns whether there was one.
    #[inline(always)]
    pub fn remove(&mut self, cpu: Cpu, hash: u64) -> bool {
        let position = self.locate(hash);
        let page = self.get_page(position);
        let run = page.find_run(cpu, position.bucket);
        let (index, Some(_)) = self.search_run(page, run, position) else { return false };
        self.remove_at(position, run, index, 0);
        true
    }

    /// Removes the entry at `index` of its page, whose age is `age`.
    #[inline(always)]
    pub(super) fn remove_at(
        &mut self,
        position: PagePosition,
        run: BucketRun,
        index: usize,
        age: u64,
    ) {
        self.update_page(
            position,
            #[inline(always)]
            |page| page.remove(run, index, position.width),
        );
        self.counts_by_age[age as usize] -= 1;
        self.len -= 1;
        if self.should_merge() {
            self.merge_pages();
        }
    }
}
