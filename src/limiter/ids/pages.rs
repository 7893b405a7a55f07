//! A hash table from id fingerprints to call records.
//!
//! It uses linear hashing (Litwin, 1980): an insert splits at most one page and a removal merges at
//! most one, so no call rehashes the whole table. `HashMap` would, and leaves up to three quarters
//! of its slots empty under churn.

use std::ops::Range;

use super::record::{CallRecord, IdFingerprint};
use super::row::{Row, Template, find_row, iter_rows};
use crate::base::cpu::prefetch_all;
use crate::base::memory::{DefragContext, HeapUsage, get_array_bytes};
use crate::limiter::capacity::{reserve_size_class, shrink_if_sparse};

/// Bounds on the average row count of a page. A lookup scans a page, and each page costs 24 bytes.
const MIN_AVERAGE_ROWS: usize = 14;
const MAX_AVERAGE_ROWS: usize = 20;

/// One for each value of [`IdFingerprint::get_page_hash`].
const MAX_PAGES: usize = 1 << u16::BITS;

#[derive(Debug)]
pub struct RecordPages {
    template: Template,
    /// A page holds concatenated rows in no particular order. Most tables have only this one, and
    /// storing it here saves them an allocation and a cache miss.
    first_page: Vec<u8>,
    other_pages: Vec<Vec<u8>>,
    row_count: usize,
    heap_bytes: u64,
}

impl RecordPages {
    /// Creates an empty table in which records similar to `typical` take the least memory.
    pub fn new(typical: &CallRecord) -> RecordPages {
        let (template, first_page, other_pages) = (Template::new(typical), Vec::new(), Vec::new());
        RecordPages { template, first_page, other_pages, row_count: 0, heap_bytes: 0 }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        if self.other_pages.is_empty() {
            prefetch_all(&self.first_page);
        }
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.row_count
    }

    #[inline]
    fn page_count(&self) -> usize {
        1 + self.other_pages.len()
    }

    #[inline]
    fn get_page(&self, index: usize) -> &[u8] {
        index.checked_sub(1).map_or(&self.first_page, |index| &self.other_pages[index])
    }

    /// Returns the page at `index`, and the total that a change of its capacity must update.
    #[inline]
    fn get_page_mut(&mut self, index: usize) -> (&mut Vec<u8>, &mut u64) {
        let page =
            index.checked_sub(1).map_or(&mut self.first_page, |index| &mut self.other_pages[index]);
        (page, &mut self.heap_bytes)
    }

    #[inline]
    fn get_page_index(&self, page_hash: u16) -> usize {
        if self.other_pages.is_empty() {
            return 0;
        }
        let modulus = self.page_count().next_power_of_two();
        let index = usize::from(page_hash) & (modulus - 1);
        if index < self.page_count() { index } else { index - modulus / 2 }
    }

    /// Returns the page index and the byte range of the row with `fingerprint`.
    #[inline]
    fn find_row(&self, fingerprint: IdFingerprint) -> Option<(usize, Range<usize>)> {
        let page_index = self.get_page_index(fingerprint.get_page_hash());
        let page = self.get_page(page_index);
        if !self.other_pages.is_empty() {
            prefetch_all(page);
        }
        Some((page_index, find_row(page, fingerprint)?))
    }

    #[inline]
    pub fn get(&self, fingerprint: IdFingerprint) -> Option<CallRecord> {
        let (page_index, range) = self.find_row(fingerprint)?;
        Some(self.template.decode_row(Row(&self.get_page(page_index)[range])))
    }

    /// Iterates over the records whose fingerprints have this `page_hash`.
    pub fn iter_with_page_hash(
        &self,
        page_hash: u16,
    ) -> impl Iterator<Item = (IdFingerprint, CallRecord)> {
        iter_rows(self.get_page(self.get_page_index(page_hash)))
            .filter(move |row| row.fingerprint().get_page_hash() == page_hash)
            .map(|row| (row.fingerprint(), self.template.decode_row(row)))
    }

    /// `fingerprint` must not be in the table.
    #[inline]
    pub fn insert(&mut self, fingerprint: IdFingerprint, record: &CallRecord) {
        let row = self.template.encode_row(fingerprint, record);
        self.append(self.get_page_index(fingerprint.get_page_hash()), row.as_ref());
        self.row_count += 1;
        if self.row_count > MAX_AVERAGE_ROWS * self.page_count() && self.page_count() < MAX_PAGES {
            self.split_page();
        }
    }

    #[inline]
    pub fn remove(&mut self, fingerprint: IdFingerprint) -> Option<CallRecord> {
        let (page_index, range) = self.find_row(fingerprint)?;
        let record = self.template.decode_row(Row(&self.get_page(page_index)[range.clone()]));
        let (page, heap_bytes) = self.get_page_mut(page_index);
        page.drain(range);
        shrink_if_sparse(page, heap_bytes);
        self.row_count -= 1;
        if self.row_count < MIN_AVERAGE_ROWS * self.other_pages.len() {
            self.merge_last_page();
        }
        Some(record)
    }

    #[inline]
    fn append(&mut self, page_index: usize, rows: &[u8]) {
        let (page, heap_bytes) = self.get_page_mut(page_index);
        reserve_size_class(page, rows.len(), heap_bytes);
        page.extend_from_slice(rows);
    }

    /// Adds a page, and moves its rows to it from the page that stored them.
    fn split_page(&mut self) {
        let new_index = self.page_count();
        let old_index = self.get_page_index(new_index as u16);
        reserve_size_class(&mut self.other_pages, 1, &mut self.heap_bytes);
        self.other_pages.push(Vec::new());
        let old_page = std::mem::take(self.get_page_mut(old_index).0);
        self.heap_bytes -= get_array_bytes::<u8>(old_page.capacity());
        for index in [old_index, new_index] {
            let mut rows = Vec::with_capacity(old_page.len());
            iter_rows(&old_page)
                .filter(|row| self.get_page_index(row.fingerprint().get_page_hash()) == index)
                .for_each(|row| rows.extend_from_slice(row.0));
            self.append(index, &rows);
        }
    }

    fn merge_last_page(&mut self) {
        let Some(last_page) = self.other_pages.pop() else { return };
        self.heap_bytes -= get_array_bytes::<u8>(last_page.capacity());
        self.append(self.get_page_index(self.page_count() as u16), &last_page);
        shrink_if_sparse(&mut self.other_pages, &mut self.heap_bytes);
    }
}

impl Clone for RecordPages {
    /// A cloned `Vec` has another capacity, so `heap_bytes` is computed again.
    fn clone(&self) -> RecordPages {
        let (first_page, other_pages) = (self.first_page.clone(), self.other_pages.clone());
        let pages = other_pages.iter().chain([&first_page]);
        let page_bytes = pages.map(|page| get_array_bytes::<u8>(page.capacity())).sum::<u64>();
        let heap_bytes = get_array_bytes::<Vec<u8>>(other_pages.capacity()) + page_bytes;
        RecordPages { first_page, other_pages, heap_bytes, ..*self }
    }
}

impl HeapUsage for RecordPages {
    fn heap_bytes(&self) -> u64 {
        self.heap_bytes
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_vec(&mut self.first_page);
        defrag_context.defrag_vec(&mut self.other_pages);
        self.other_pages.iter_mut().for_each(|page| defrag_context.defrag_vec(page));
    }
}
