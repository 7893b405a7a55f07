//! A table: a set of fingerprints of one length, in pages that split and merge one at a time, as in
//! linear hashing.
//!
//! A fingerprint's first `depth` bits select its page, the next eight its bucket, and the remainder
//! is stored. A split moves one bit from the remainders into the page number, so entries shrink as
//! the table fills.
//!
//! ```text
//! split_pages     [000][001][010][011]              at depth + 1
//! unsplit_pages                       [10] [11]     at depth
//! ```

mod copies;
mod entries;
mod expiry;
mod resize;
mod search;
mod slabs;
mod update;

use std::collections::VecDeque;

use super::bits::low_mask;
use super::page::{BUCKET_BITS, Page};
use super::params::TableParams;
use crate::base::memory::{DefragContext, get_array_bytes};
use crate::filter::window::GENERATION_COUNT;

/// The mean entry count per page at which splitting starts. A split costs a second header and
/// bitmap and saves one bit per entry, which about cancel at this load. Smaller pages would make
/// inserts faster.
const SPLIT_LOAD: u64 = 360;

static EMPTY_PAGE: std::sync::LazyLock<Page> = std::sync::LazyLock::new(Page::default);

#[derive(Clone)]
pub struct Table {
    hash_bits: u32,
    age_bits: usize,
    capacity: u64,
    depth: u32,
    split_pages: VecDeque<Page>,
    /// Trailing pages that have always been empty may be absent.
    unsplit_pages: VecDeque<Page>,
    page_bytes: u64,
    /// The most entries that any page has ever had.
    max_page_len: u32,
    /// The live entry count for each age. Excludes expired entries that are still in the pages.
    counts_by_age: [u64; GENERATION_COUNT],
    len: u64,
    generation: u32,
    /// The hash from which pages may still contain expired entries.
    reclaim_cursor: Option<u64>,
}

/// The page, bucket and field of a hash.
#[derive(Clone, Copy)]
struct PagePosition {
    depth: u32,
    index: usize,
    bucket: usize,
    width: usize,
    /// The remainder, with an age of 0.
    field: u64,
}

#[inline(always)]
fn get_prefix(hash: u64, bits: u32) -> usize {
    (hash >> 1 >> (63 - bits)) as usize
}

/// The bucket of `hash` in a page at `depth`, and its field of `width` bits with an age of 0.
#[inline(always)]
fn split_hash(hash: u64, depth: u32, width: usize, age_bits: usize) -> (usize, u64) {
    let field = hash << depth << BUCKET_BITS >> (64 - width) & !low_mask(age_bits);
    (get_prefix(hash << depth, BUCKET_BITS), field)
}

impl Table {
    /// An empty table whose depth suits `expected_len` entries.
    pub fn new(params: &TableParams, table_index: usize, expected_len: u64) -> Table {
        let hash_bits = params.hash_bits(table_index);
        let depth = expected_len
            .div_ceil(SPLIT_LOAD)
            .next_power_of_two()
            .ilog2()
            .min(hash_bits - BUCKET_BITS - 1);
        Table {
            hash_bits,
            age_bits: params.age_bits(),
            capacity: params.capacity(table_index),
            depth,
            split_pages: VecDeque::new(),
            unsplit_pages: VecDeque::with_capacity(1 << depth),
            page_bytes: 0,
            max_page_len: 0,
            counts_by_age: [0; GENERATION_COUNT],
            len: 0,
            generation: 0,
            reclaim_cursor: None,
        }
    }

    #[inline(always)]
    pub fn len(&self) -> u64 {
        self.len
    }

    #[inline(always)]
    pub fn has_capacity(&self) -> bool {
        self.len < self.capacity
    }

    #[inline(always)]
    pub fn is_overfilled(&self) -> bool {
        self.len > self.capacity
    }

    pub fn max_page_len(&self) -> u64 {
        self.max_page_len.into()
    }

    pub fn counts_by_age(&self) -> [u64; GENERATION_COUNT] {
        self.counts_by_age
    }

    pub fn heap_bytes(&self) -> u64 {
        self.page_bytes
            + get_array_bytes::<Page>(self.split_pages.capacity())
            + get_array_bytes::<Page>(self.unsplit_pages.capacity())
    }

    #[inline(always)]
    fn get_field_width(&self, depth: u32) -> usize {
        (self.hash_bits - depth - BUCKET_BITS) as usize + self.age_bits
    }

    #[inline(always)]
    fn locate_at_depth(&self, hash: u64, depth: u32, index: usize) -> PagePosition {
        let width = self.get_field_width(depth);
        let (bucket, field) = split_hash(hash, depth, width, self.age_bits);
        PagePosition { depth, index, bucket, width, field }
    }

    #[inline(always)]
    fn locate(&self, hash: u64) -> PagePosition {
        let split_index = get_prefix(hash, self.depth + 1);
        let is_split = split_index < self.split_pages.len();
        let index = if is_split {
            split_index
        } else {
            (split_index / 2).wrapping_sub(self.split_pages.len() / 2)
        };
        self.locate_at_depth(hash, self.depth + u32::from(is_split), index)
    }

    #[inline(always)]
    fn get_page(&self, position: PagePosition) -> &Page {
        let pages =
            if position.depth > self.depth { &self.split_pages } else { &self.unsplit_pages };
        pages.get(position.index).unwrap_or_else(|| &EMPTY_PAGE)
    }

    /// Applies `update` to the page at `position`, and maintains `page_bytes` and `max_page_len`.
    #[inline(always)]
    fn update_page(&mut self, position: PagePosition, update: impl FnOnce(&mut Page)) {
        let pages = if position.depth > self.depth {
            &mut self.split_pages
        } else {
            &mut self.unsplit_pages
        };
        if position.index >= pages.len() {
            pages.resize(position.index + 1, Page::default());
        }
        let page = &mut pages[position.index];
        let old_bytes = page.bytes();
        update(page);
        self.page_bytes = self.page_bytes - old_bytes + page.bytes();
        self.max_page_len = self.max_page_len.max(page.len() as u32);
    }

    /// The number of generations to add to the ages stored in `page`.
    #[inline(always)]
    fn get_generation_delta(&self, page: &Page) -> u64 {
        page.base_generation()
            .map_or(0, |base_generation| self.generation.wrapping_sub(base_generation).into())
    }

    pub fn page_count(&self) -> usize {
        self.split_pages.len() + self.unsplit_pages.len()
    }

    /// Defragments the pages from index `first` until the time limit. Returns the index to resume
    /// at, or `None` when done.
    pub fn defrag(
        &mut self,
        first: usize,
        defrag_context: &mut impl DefragContext,
    ) -> Option<usize> {
        let (split_len, unsplit_len) = (self.split_pages.len(), self.unsplit_pages.len());
        (first..split_len + unsplit_len).find(|&index| {
            let should_pause = index > first && index % 64 == 0 && defrag_context.should_stop();
            if !should_pause {
                if index < split_len {
                    &mut self.split_pages[index]
                } else {
                    &mut self.unsplit_pages[index - split_len]
                }
                .defrag(defrag_context);
            }
            should_pause
        })
    }
}
