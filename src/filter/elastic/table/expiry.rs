//! Expires a table's entries, and frees them one page at a time.

use super::{PagePosition, Table};
use crate::filter::window::GENERATION_COUNT;

impl Table {
    /// Adds `generation_count` to the age of every entry, in constant time. Pages are updated
    /// lazily.
    pub fn advance_generations(&mut self, generation_count: u64) {
        let steps = generation_count.min(GENERATION_COUNT as u64) as usize;
        self.counts_by_age.rotate_right(steps);
        let expired_count: u64 = self.counts_by_age[..steps].iter().sum();
        self.counts_by_age[..steps].fill(0);
        self.len -= expired_count;
        self.generation = self.generation.wrapping_add(steps as u32);
        if expired_count > 0 {
            self.reclaim_cursor = Some(0);
        }
    }

    pub fn is_reclaimed(&self) -> bool {
        self.reclaim_cursor.is_none() && !self.should_merge()
    }

    /// Merges two sparse pages, or else frees the expired entries of one page.
    pub fn reclaim_next_page(&mut self) {
        if self.should_merge() {
            self.merge_pages();
        } else if let Some(hash) = self.reclaim_cursor {
            let position = self.locate(hash);
            if self.get_generation_delta(self.get_page(position)) > 0 {
                self.rebuild_page(hash, position);
            }
            self.reclaim_cursor = Self::get_next_page_start(hash, position);
        }
    }

    #[inline(never)]
    pub(super) fn rebuild_page(&mut self, hash: u64, position: PagePosition) {
        let mut entries = Vec::new();
        self.read_containing_page(hash, position, &mut entries);
        let rebuilt = self.build_page(&entries, position.depth);
        self.update_page(position, |page| *page = rebuilt);
    }
}
