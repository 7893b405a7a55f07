//! Splits pages as a table grows, and merges them as it shrinks.

use std::collections::VecDeque;

use super::{SPLIT_LOAD, Table, get_prefix};
use crate::base::memory::{free_lazily, get_array_bytes};
use crate::filter::elastic::page::{BUCKET_BITS, Page};

/// Merging starts when two sibling pages average this many entries together. The gap to
/// [`SPLIT_LOAD`] provides hysteresis.
const MERGE_LOAD: u64 = 220;
/// The number of inserts or removals between two splits or merges.
const ENTRIES_PER_STEP: u64 = 32;

impl Table {
    /// Splits pages if more entries were loaded than the header declared.
    pub fn finish_bulk_load(&mut self) {
        while self.should_split() {
            self.split_page();
        }
    }

    /// The size of the page directory that `added_count` inserts would allocate, or 0.
    pub fn get_next_directory_bytes(&self, added_count: u64) -> u64 {
        let is_due =
            self.split_pages.is_empty() && self.len + added_count > SPLIT_LOAD << self.depth;
        if is_due { get_array_bytes::<Page>(2 << self.depth) } else { 0 }
    }

    /// How many of the pages at `depth` have been split.
    #[inline(always)]
    fn split_count(&self) -> u64 {
        self.split_pages.len() as u64 / 2
    }

    #[inline(always)]
    pub(super) fn should_split(&self) -> bool {
        self.len > (SPLIT_LOAD << self.depth) + ENTRIES_PER_STEP * self.split_count()
            && self.depth + BUCKET_BITS + 1 < self.hash_bits
    }

    pub(super) fn should_merge(&self) -> bool {
        match self.split_count() {
            0 => self.depth > 0 && self.len < (MERGE_LOAD + ENTRIES_PER_STEP) << (self.depth - 1),
            split_count => self.len < (MERGE_LOAD << self.depth) + ENTRIES_PER_STEP * split_count,
        }
    }

    #[inline(never)]
    pub(super) fn split_page(&mut self) {
        let (page, page_number) =
            (self.unsplit_pages.pop_front().unwrap_or_default(), self.split_count() as usize);
        let mut entries = Vec::new();
        self.read_page(&page, self.depth, page_number, &mut entries);
        let middle = entries
            .partition_point(|entry| get_prefix(entry.hash, self.depth + 1) == 2 * page_number);
        let halves = [&entries[..middle], &entries[middle..]]
            .map(|half| self.build_page(half, self.depth + 1));
        self.page_bytes = self.page_bytes - page.bytes() + halves[0].bytes() + halves[1].bytes();
        // Reserve the whole directory, so that it is never copied. This touches no memory.
        self.split_pages.reserve_exact((2 << self.depth) - self.split_pages.len());
        self.split_pages.extend(halves);
        self.free_block(page, self.depth);
        if self.split_count() == 1 << self.depth {
            free_directory(std::mem::replace(
                &mut self.unsplit_pages,
                std::mem::take(&mut self.split_pages),
            ));
            self.depth += 1;
        }
    }

    pub(super) fn merge_pages(&mut self) {
        if self.split_pages.is_empty() {
            self.unsplit_pages.resize(1 << self.depth, Page::default());
            self.depth -= 1;
            self.split_pages = std::mem::replace(
                &mut self.unsplit_pages,
                VecDeque::with_capacity(1 << self.depth),
            );
        }
        let mut entries = Vec::new();
        let first = self.split_pages.len() - 2;
        for (page_number, page) in (first..).zip(self.split_pages.split_off(first)) {
            self.read_page(&page, self.depth + 1, page_number, &mut entries);
            self.page_bytes -= page.bytes();
        }
        let merged = self.build_page(&entries, self.depth);
        self.page_bytes += merged.bytes();
        self.max_page_len = self.max_page_len.max(merged.len() as u32);
        self.unsplit_pages.push_front(merged);
        if self.split_pages.is_empty() {
            free_directory(std::mem::take(&mut self.split_pages));
        }
    }
}

fn free_directory(pages: VecDeque<Page>) {
    let bytes = get_array_bytes::<Page>(pages.capacity());
    free_lazily(pages, bytes);
}
