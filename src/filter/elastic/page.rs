//! A page: the entries of 256 buckets, in one allocation.
//!
//! ```text
//! counts    length, base generation   bitmap -->          unused      <-- fields
//! 2 words   1 word                    256 + length bits               length × width bits
//! ```
//!
//! The bitmap has a 1 for each entry of a bucket and then a 0, so `1 1 0 0 1 0` means that the
//! first three buckets have 2, 0 and 1 entries. An entry's field is the remainder of its
//! fingerprint, followed by its age in a windowed filter. Fields are sorted, starting from the end
//! of the page.
//!
//! The counts let a lookup start within one word of its bucket. Each half of the buckets has one
//! word of counts, with a byte per group of 16 buckets: the half's cumulative entry count through
//! that group. Many copies of one fingerprint can overflow a byte. The two totals then differ from
//! the length, and lookups scan the bitmap from its start.

use super::bits::{
    AscendingBitSetter, BitWriter, low_mask, read_bits, shift_down, shift_up, write_bits,
};
pub use super::fields::BucketRun;
use super::fields::FieldArray;
use crate::base::cpu::{Cpu, prefetch};
use crate::base::memory::{DefragContext, round_to_size_class};

pub const BUCKET_BITS: u32 = 8;
const BUCKET_COUNT: usize = 1 << BUCKET_BITS;
const BUCKETS_PER_GROUP: usize = 16;
const BUCKETS_PER_HALF: usize = BUCKET_COUNT / 2;
const LENGTH_WORD: usize = 2;
const BITMAP_START: usize = 3 * 64;

const BYTE_LOW_BITS: u64 = u64::MAX / 0xFF;
const BYTE_HIGH_BITS: u64 = BYTE_LOW_BITS << 7;

/// An empty page has no allocation.
#[derive(Clone, Default)]
pub struct Page(Box<[u64]>);

fn get_word_count(length: usize, width: usize) -> usize {
    let bits = BITMAP_START + BUCKET_COUNT + length * (1 + width);
    round_to_size_class(8 * bits.div_ceil(64) as u64) as usize / 8
}

/// The bit offset of the count of `bucket`'s group, within the counts word of its half.
#[inline(always)]
fn get_count_shift(bucket: usize) -> usize {
    8 * (bucket % BUCKETS_PER_HALF / BUCKETS_PER_GROUP)
}

impl Page {
    /// Builds a page from sorted `(bucket, field)` pairs.
    #[inline(always)]
    pub fn build(
        entries: impl ExactSizeIterator<Item = (usize, u64)> + DoubleEndedIterator + Clone,
        width: usize,
        base_generation: u32,
    ) -> Page {
        let length = entries.len();
        if length == 0 {
            return Page::default();
        }
        let mut words = vec![0; get_word_count(length, width)];
        let mut bitmap = AscendingBitSetter::default();
        let mut group_ends = [0; BUCKET_COUNT / BUCKETS_PER_GROUP];
        for (index, (bucket, _)) in entries.clone().enumerate() {
            bitmap.set_bit(&mut words, BITMAP_START + bucket + index);
            group_ends[bucket % BUCKET_COUNT / BUCKETS_PER_GROUP] = index + 1;
        }
        let fields_start = 64 * words.len() - length * width;
        let mut writer = BitWriter::new(&mut words, fields_start);
        for (_, field) in entries.rev() {
            writer.write(field, width);
        }
        writer.finish();
        let mut end = 0;
        for (counts, group_ends) in words.iter_mut().zip(group_ends.as_chunks::<8>().0) {
            let start = end;
            *counts = u64::from_le_bytes(group_ends.map(|group_end| {
                end = group_end.max(end);
                (end - start) as u8
            }));
        }
        words[LENGTH_WORD] = u64::from(base_generation) << 32 | length as u64;
        Page(words.into())
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.get(LENGTH_WORD).map_or(0, |&word| word as u32 as usize)
    }

    /// The generation that the stored ages are relative to, or `None` if the page is empty.
    #[inline(always)]
    pub fn base_generation(&self) -> Option<u32> {
        self.0.get(LENGTH_WORD).map(|&word| (word >> 32) as u32)
    }

    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        8 * self.0.len() as u64
    }

    #[inline(always)]
    fn get_field_offset(&self, index: usize, width: usize) -> usize {
        64 * self.0.len() - (index + 1) * width
    }

    #[inline(always)]
    fn as_fields(&self, width: usize) -> FieldArray<'_> {
        FieldArray { words: &self.0, end: 64 * self.0.len(), width }
    }

    #[inline(always)]
    pub fn get_field(&self, index: usize, width: usize) -> u64 {
        self.as_fields(width).get(index)
    }

    pub fn set_field(&mut self, index: usize, width: usize, field: u64) {
        let start = self.get_field_offset(index, width);
        write_bits(&mut self.0, start, width, field);
    }

    /// Increments the cumulative counts that include `bucket`, without carries between bytes.
    #[inline(always)]
    fn increment_counts(&mut self, bucket: usize) {
        let (counts, step) =
            (&mut self.0[bucket / BUCKETS_PER_HALF], BYTE_LOW_BITS << get_count_shift(bucket));
        *counts = ((*counts & !BYTE_HIGH_BITS) + step) ^ *counts & BYTE_HIGH_BITS;
        self.0[LENGTH_WORD] += 1;
    }

    fn decrement_counts(&mut self, bucket: usize) {
        let (counts, step) =
            (&mut self.0[bucket / BUCKETS_PER_HALF], BYTE_LOW_BITS << get_count_shift(bucket));
        *counts = ((*counts | BYTE_HIGH_BITS) - step) ^ !*counts & BYTE_HIGH_BITS;
        self.0[LENGTH_WORD] -= 1;
    }

    /// The expected byte offset of `bucket`'s fields, assuming evenly filled buckets.
    #[inline(always)]
    fn estimate_field_offset(&self, bucket: usize) -> usize {
        /// The header, a typical bitmap, and half of the typical unused space.
        const OTHER_BYTES: usize = 120;
        let bytes = 8 * self.0.len();
        bytes - bytes.saturating_sub(OTHER_BYTES) * bucket / BUCKET_COUNT
    }

    /// Prefetches the words that [`Self::find_run`] reads.
    #[inline(always)]
    pub fn prefetch_run(&self, bucket: usize) {
        prefetch(bytemuck::cast_slice(&self.0), 0);
        // A bucket takes slightly over two bits of the bitmap on average.
        prefetch(bytemuck::cast_slice(&self.0), BITMAP_START / 8 + 12 + bucket / 4);
    }

    #[inline(always)]
    pub fn prefetch_fields(&self, run: BucketRun, width: usize) {
        let start = (64 * self.0.len() - (run.first + run.length) * width) / 64 * 8;
        prefetch(bytemuck::cast_slice(&self.0), start);
        prefetch(bytemuck::cast_slice(&self.0), start + 8);
    }

    /// Prefetches `bucket`'s fields without reading the page, so that the cache miss overlaps with
    /// that of [`Self::find_run`].
    #[inline(always)]
    pub fn prefetch_estimated_fields(&self, bucket: usize) {
        let (bytes, field) = (bytemuck::cast_slice(&self.0), self.estimate_field_offset(bucket));
        for offset in [field.wrapping_sub(64), field.wrapping_sub(1), field + 48] {
            prefetch(bytes, offset);
        }
    }

    /// Prefetches the cache lines that an insert or removal in `bucket` shifts. Prefetching the
    /// last line repeatedly is cheaper than a loop with an unpredictable trip count.
    #[inline(always)]
    pub fn prefetch_for_update(&self, bucket: usize) {
        const MAX_CACHE_LINES: usize = 10;
        let last = self.estimate_field_offset(bucket) + 32;
        for line in 0..MAX_CACHE_LINES {
            prefetch(bytemuck::cast_slice(&self.0), last.min(64 * line));
        }
    }

    #[inline(always)]
    pub fn find_run(&self, cpu: Cpu, bucket: usize) -> BucketRun {
        let [low, high, length, ..] = self.0[..] else {
            return BucketRun { bucket, first: 0, length: 0 };
        };
        let (counts, earlier_half) =
            if bucket < BUCKETS_PER_HALF { (low, 0) } else { (high, low >> 56) };
        let group_start =
            earlier_half as usize + usize::from((counts << 8 >> get_count_shift(bucket)) as u8);
        let earlier_buckets = bucket % BUCKETS_PER_GROUP;
        let bits = read_bits(&self.0, BITMAP_START + bucket - earlier_buckets + group_start);
        // A bucket starts at the start of its group, or after a zero.
        let starts = !bits << 1 | 1;
        let has_wrapped = (low >> 56) + (high >> 56) != u64::from(length as u32);
        if has_wrapped | (starts.count_ones() as usize <= earlier_buckets + 1) {
            let (first, length) = self.scan_for_run(bucket);
            return BucketRun { bucket, first, length };
        }
        let start = cpu.select_bit(starts, earlier_buckets as u32) as usize;
        BucketRun {
            bucket,
            first: group_start + start - earlier_buckets,
            length: (bits >> start).trailing_ones() as usize,
        }
    }

    /// The slow path of [`Self::find_run`], for overflowed counts or a group longer than a word.
    /// Returns the run's first index and length.
    #[cold]
    fn scan_for_run(&self, bucket: usize) -> (usize, usize) {
        let count_entries_through = |bucket: usize| {
            let (mut word, mut zeros_to_skip) = (BITMAP_START / 64, bucket as u32);
            while let Some(remaining_zeros) = zeros_to_skip.checked_sub(self.0[word].count_zeros())
            {
                (word, zeros_to_skip) = (word + 1, remaining_zeros);
            }
            64 * word + Cpu::PORTABLE.select_bit(!self.0[word], zeros_to_skip) as usize
                - BITMAP_START
                - bucket
        };
        let first = bucket.checked_sub(1).map_or(0, count_entries_through);
        (first, count_entries_through(bucket) - first)
    }

    #[inline(always)]
    pub fn contains(&self, run: BucketRun, width: usize, age_bits: usize, field: u64) -> bool {
        self.as_fields(width).contains(run, age_bits, field)
    }

    #[inline(always)]
    pub fn lower_bound(&self, run: BucketRun, width: usize, field: u64) -> usize {
        self.as_fields(width).lower_bound(run, field)
    }

    /// Inserts `field` at `index`, which is in `run` or directly after it. Returns the previous
    /// allocation if the page was reallocated.
    #[inline(always)]
    pub fn insert(
        &mut self,
        run: BucketRun,
        index: usize,
        width: usize,
        field: u64,
        base_generation: u32,
    ) -> Option<Page> {
        let length = self.len();
        if length == 0 {
            *self = Page::build([(run.bucket, field)].into_iter(), width, base_generation);
            return None;
        }
        let bitmap_end = BITMAP_START + BUCKET_COUNT + length;
        let is_full = bitmap_end + 1 + (length + 1) * width > 64 * self.0.len();
        let vacated = is_full.then(|| self.resize(get_word_count(length + 1, width), width));
        let (bit, end) = (BITMAP_START + run.bucket + index, 64 * self.0.len());
        shift_up(&mut self.0, bit, bitmap_end, 1);
        self.0[bit / 64] |= 1 << (bit % 64);
        shift_down(&mut self.0, end - length * width, end - index * width, width);
        write_bits(&mut self.0, end - (index + 1) * width, width, field);
        self.increment_counts(run.bucket);
        vacated
    }

    #[inline(always)]
    pub fn remove(&mut self, run: BucketRun, index: usize, width: usize) {
        /// Spare capacity, so that alternating inserts and removals do not reallocate.
        const SPARE_ENTRIES: usize = 4;
        let (length, end) = (self.len(), 64 * self.0.len());
        if length == 1 {
            return *self = Page::default();
        }
        shift_down(
            &mut self.0,
            BITMAP_START + run.bucket + index + 1,
            BITMAP_START + BUCKET_COUNT + length,
            1,
        );
        shift_up(&mut self.0, end - length * width, end - (index + 1) * width, width);
        self.decrement_counts(run.bucket);
        let word_count = get_word_count(length + SPARE_ENTRIES, width);
        if word_count < self.0.len() {
            self.resize(word_count, width);
        }
    }

    /// Reallocates the page with `words` words, and returns the previous allocation.
    #[inline(never)]
    fn resize(&mut self, words: usize, width: usize) -> Page {
        let front = (BITMAP_START + BUCKET_COUNT + self.len()).div_ceil(64);
        let back = (self.len() * width).div_ceil(64);
        let mut resized = Vec::with_capacity(words);
        resized.extend_from_slice(&self.0[..front]);
        resized.resize(words - back, 0);
        resized.extend_from_slice(&self.0[self.0.len() - back..]);
        // In a page that is nearly full, the bitmap and the fields share a word.
        if front + back > words {
            let bitmap_mask = low_mask((BITMAP_START + BUCKET_COUNT + self.len()) % 64);
            resized[front - 1] =
                resized[front - 1] & !bitmap_mask | self.0[front - 1] & bitmap_mask;
        }
        std::mem::replace(self, Page(resized.into()))
    }

    #[inline(always)]
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// Moves the page into the block of `destination`, which has the same size, and frees its own.
    pub fn move_into(&mut self, mut destination: Page) {
        destination.0.copy_from_slice(&self.0);
        *self = destination;
    }

    /// Calls `visit` with each entry's bucket and field, in sorted order.
    #[inline(always)]
    pub fn for_each(&self, width: usize, mut visit: impl FnMut(usize, u64)) {
        let (mut word_index, mut word) = (BITMAP_START / 64 - 1, 0_u64);
        for index in 0..self.len() {
            while word == 0 {
                word_index += 1;
                word = self.0[word_index];
            }
            let bit = 64 * word_index + word.trailing_zeros() as usize;
            word &= word - 1;
            visit(bit - BITMAP_START - index, self.get_field(index, width));
        }
    }

    pub fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        defrag_context.defrag_slice(&mut self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With few buckets, runs are longer than a word and the counts overflow.
    #[test]
    fn page_matches_a_sorted_list_at_any_width_and_bucket_load() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (width, buckets) in (1..64).zip([256, 40, 3].into_iter().cycle()) {
            let (mut page, mut model) = (Page::default(), Vec::new());
            let first_bucket = rng.usize(..=BUCKET_COUNT - buckets);
            for step in 0..1500 {
                let entry = match rng.choice(&model) {
                    Some(&stored) if step > 900 || rng.u8(..4) == 0 => stored,
                    _ => (first_bucket + rng.usize(..buckets), rng.u64(..) & low_mask(width)),
                };
                let (bucket, field) = entry;
                let run = Cpu::run(|cpu| page.find_run(cpu, bucket));
                let index = model.partition_point(|&stored| stored < entry);
                assert_eq!(
                    (
                        run.length,
                        page.lower_bound(run, width, field),
                        page.contains(run, width, 0, field)
                    ),
                    (
                        model.iter().filter(|stored| stored.0 == bucket).count(),
                        index,
                        model.contains(&entry)
                    )
                );
                if step > 900 {
                    page.remove(run, index, width);
                    model.remove(index);
                } else {
                    page.insert(run, index, width, field, 0);
                    model.insert(index, entry);
                }
                if step % 400 == 399 {
                    page = Page::build(model.iter().copied(), width, 0);
                }
            }
            let mut stored = Vec::new();
            page.for_each(width, |bucket, field| stored.push((bucket, field)));
            assert_eq!(stored, model);
        }
    }
}
