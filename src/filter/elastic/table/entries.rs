//! Converts between pages and sorted entry lists.

use std::ops::RangeInclusive;

use super::{PagePosition, Table, get_prefix, split_hash};
use crate::base::cpu::Cpu;
use crate::filter::elastic::bits::low_mask;
use crate::filter::elastic::page::{BUCKET_BITS, Page};
use crate::filter::elastic::params::{Entry, MAX_AGE};

impl Table {
    /// Appends the live entries of `page`, which is `page_number` at `depth`, with their current
    /// ages.
    pub(super) fn read_page(
        &self,
        page: &Page,
        depth: u32,
        page_number: usize,
        entries: &mut Vec<Entry>,
    ) {
        let (width, generation_delta) =
            (self.get_field_width(depth), self.get_generation_delta(page));
        if generation_delta > MAX_AGE {
            return;
        }
        let start = (page_number as u64) << 1 << (63 - depth);
        entries.reserve(page.len());
        Cpu::run(
            #[inline(always)]
            |_| {
                page.for_each(
                    width,
                    #[inline(always)]
                    |bucket, field| {
                        let hash = start
                            | (bucket as u64) << (64 - depth - BUCKET_BITS)
                            | field >> self.age_bits << (64 - self.hash_bits);
                        let age = (field & low_mask(self.age_bits)) + generation_delta;
                        if age <= MAX_AGE {
                            entries.push(Entry { hash, age });
                        }
                    },
                )
            },
        );
    }

    pub(super) fn build_page(&self, entries: &[Entry], depth: u32) -> Page {
        Cpu::run(
            #[inline(always)]
            |_| {
                let (depth, width, age_bits) = (depth, self.get_field_width(depth), self.age_bits);
                // It captures copies, or each write to the page would make the loop reload them.
                let pack = move |entry: &Entry| {
                    let (bucket, field) = split_hash(entry.hash, depth, width, age_bits);
                    (bucket, field | entry.age)
                };
                Page::build(entries.iter().map(pack), width, self.generation)
            },
        )
    }

    /// Appends the live entries of the page at `position`, which `hash` maps to.
    pub(super) fn read_containing_page(
        &self,
        hash: u64,
        position: PagePosition,
        entries: &mut Vec<Entry>,
    ) {
        self.read_page(
            self.get_page(position),
            position.depth,
            get_prefix(hash, position.depth),
            entries,
        );
    }

    /// The first hash of the page after the one that `hash` maps to.
    pub(super) fn get_next_page_start(hash: u64, position: PagePosition) -> Option<u64> {
        (hash | u64::MAX >> position.depth).checked_add(1)
    }

    /// Appends the entries whose fingerprints are in `range`, in sorted order.
    pub fn read_entries(&self, range: RangeInclusive<u64>, entries: &mut Vec<Entry>) {
        let mut next = (self.len > 0).then_some(*range.start());
        while let Some(hash) = next.filter(|hash| range.contains(hash)) {
            let position = self.locate(hash);
            self.read_containing_page(hash, position, entries);
            next = Self::get_next_page_start(hash, position);
        }
        entries.retain(|entry| range.contains(&entry.hash));
    }

    /// Inserts sorted `entries`, without checking for duplicates.
    pub fn bulk_load(&mut self, entries: &[Entry]) {
        let depth = self.depth + u32::from(!self.split_pages.is_empty());
        let mut merged = Vec::new();
        let mut rest = entries;
        while let Some(first) = rest.first() {
            let in_page =
                |entry: &Entry| get_prefix(entry.hash, depth) == get_prefix(first.hash, depth);
            let page_entries;
            (page_entries, rest) = rest.split_at(rest.partition_point(in_page));
            let position = self.locate(first.hash);
            merged.clear();
            self.read_containing_page(first.hash, position, &mut merged);
            if !merged.is_empty() {
                merged.extend_from_slice(page_entries);
                merged.sort();
            }
            let loaded_page = self
                .build_page(if merged.is_empty() { page_entries } else { &merged }, position.depth);
            self.update_page(position, |page| *page = loaded_page);
        }
        match self.age_bits {
            0 => self.counts_by_age[0] += entries.len() as u64,
            _ => entries.iter().for_each(|entry| self.counts_by_age[entry.age as usize] += 1),
        }
        self.len += entries.len() as u64;
    }
}
