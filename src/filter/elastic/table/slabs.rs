//! Keeps the allocator's slabs dense while a large table grows.
//!
//! All pages of a table pass through the same size classes at about the same time, in random order.
//! If each freed its own block, every slab of the old class would stay resident until its last page
//! had left, and RSS would approach twice the table's size. So another page of that class, at a high
//! address, moves into the vacated block, and that page's block is freed. Slabs then empty from the
//! highest address down, and the allocator reuses them for the next class.

use std::collections::VecDeque;
use std::hint::select_unpredictable;

use super::Table;
use crate::base::cpu::prefetch_value;
use crate::filter::elastic::page::Page;

/// A table with at most 2^14 pages, which is up to 6 million entries, wastes a few megabytes at most.
const MAX_UNCOMPACTED_DEPTH: u32 = 14;
/// The unused fraction of a class's slabs is inversely proportional to the number of pages sampled.
const SAMPLED_RUN_COUNT: usize = 16;
/// Adjacent entries of the page directory share a cache line.
const PAGES_PER_RUN: usize = 4;

impl Table {
    /// Disposes of a block that a page at `depth` has vacated.
    #[inline]
    pub(super) fn free_block(&mut self, vacated: Page, depth: u32) {
        if depth > MAX_UNCOMPACTED_DEPTH {
            let pages =
                if depth > self.depth { &mut self.split_pages } else { &mut self.unsplit_pages };
            free_highest_block(pages, vacated, self.len);
        }
    }
}

/// Frees one block of the size of `vacated`, which is no longer in `pages`.
#[inline(never)]
fn free_highest_block(pages: &mut VecDeque<Page>, vacated: Page, seed: u64) {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    if pages.len() < PAGES_PER_RUN {
        return;
    }
    let run_count = (pages.len() / PAGES_PER_RUN) as u128;
    let run_starts: [usize; SAMPLED_RUN_COUNT] = std::array::from_fn(|run| {
        let fraction = (seed * SAMPLED_RUN_COUNT as u64 + run as u64).wrapping_mul(GOLDEN_RATIO);
        let start = ((u128::from(fraction) * run_count) >> 64) as usize * PAGES_PER_RUN;
        prefetch_value(&pages[start]);
        start
    });
    let (mut max_address, mut max_index) = (0, 0);
    for index in run_starts.into_iter().flat_map(|start| start..start + PAGES_PER_RUN) {
        let page = &pages[index];
        let address = select_unpredictable(page.bytes() == vacated.bytes(), page.address(), 0);
        max_index = select_unpredictable(address > max_address, index, max_index);
        max_address = max_address.max(address);
    }
    if max_address > vacated.address() {
        pages[max_index].move_into(vacated);
    }
}
