//! Elias-Fano coding of sorted entries in a word array.
//!
//! ```text
//! bitmap -->               unused      <-- fields
//! 2^bucket_bits + len bits             len × width bits
//! ```
//!
//! A fingerprint's first `bucket_bits` select its bucket. The bitmap has a 0 for each bucket and
//! then a 1 for each of its entries, so `0 1 1 0 0 1` means that three buckets have 2, 0 and 1
//! entries. A field is the remainder of the fingerprint, followed by any age. The unused bits are
//! unspecified.
//!
//! Unlike a page, the array stores no bucket offsets. A single operation counts zeros from the
//! start of the bitmap, and a batch first builds an index on the stack.

use std::ops::Range;

use crate::base::cpu::Cpu;
use crate::filter::elastic::bits::{
    AscendingBitSetter, BitWriter, fill_zeros, low_mask, read_bits, shift_down, shift_up,
    toggle_bits, write_bits,
};
use crate::filter::elastic::fields::{BucketRun, FieldArray};
use crate::filter::elastic::params::{Entry, MAX_COMPACT_LEN, TableParams};

/// More buckets would save at most 8% of the bits of the longest arrays, but lengthen each bitmap
/// scan and add the most expensive recoding.
pub const MAX_BUCKET_BITS: usize = 11;

/// The dimensions of a coded array. The words are passed to each method.
#[derive(Clone, Copy)]
pub struct EliasFano {
    pub len: usize,
    bucket_bits: usize,
    /// Of a field.
    width: usize,
    age_bits: usize,
    capacity_bits: usize,
}

/// A new fingerprint in the high bits, and in the low bits the index of the existing entry that
/// it precedes. One word sorts faster than a pair.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Insertion(u64);

impl Insertion {
    const INDEX_BITS: u32 = MAX_COMPACT_LEN.bit_width();
    pub const MAX_HASH_BITS: u32 = u64::BITS - Self::INDEX_BITS;

    #[inline(always)]
    pub fn new(hash: u64, index: usize, params: &TableParams) -> Self {
        Self(hash & !(u64::MAX >> params.first_hash_bits()) | index as u64)
    }

    /// Sorts at most 255 insertions into `sorted`, which has the same length. The hashes are
    /// uniform, so a counting sort by the first byte leaves few out of order. `sort_unstable` takes
    /// about 2% more of a `BF.MADD` of 100 items.
    pub fn sort_into(insertions: &[Self], sorted: &mut [Self]) {
        const BYTE_LOW_BITS: u64 = u64::MAX / 0xFF;
        let mut offsets = [0_u8; 256];
        insertions.iter().for_each(|insertion| offsets[(insertion.0 >> 56) as usize] += 1);
        let mut total = 0;
        for counts in offsets.as_chunks_mut().0 {
            // The multiplication gives the prefix sums of eight counts.
            let ends = (u64::from_le_bytes(*counts) + total).wrapping_mul(BYTE_LOW_BITS);
            (*counts, total) = ((ends << 8 | total).to_le_bytes(), ends >> 56);
        }
        for &insertion in insertions {
            let offset = &mut offsets[(insertion.0 >> 56) as usize];
            sorted[usize::from(*offset)] = insertion;
            *offset += 1;
        }
        for mut index in 1..sorted.len() {
            while index > 0 && sorted[index - 1] > sorted[index] {
                sorted.swap(index - 1, index);
                index -= 1;
            }
        }
    }

    #[inline(always)]
    fn index(self) -> usize {
        (self.0 % (1 << Self::INDEX_BITS)) as usize
    }
}

#[inline(always)]
fn get_entry_bits(params: &TableParams) -> usize {
    params.first_hash_bits() as usize + params.age_bits()
}

/// The size of `len` entries in `2^bucket_bits` buckets.
#[inline(always)]
fn get_encoded_bits(len: usize, bucket_bits: usize, entry_bits: usize) -> usize {
    (1 << bucket_bits) + len * (1 + entry_bits - bucket_bits)
}

/// The smallest capacity for `len` entries. The optimum is 0.5 to 1 entries per bucket.
pub fn get_min_capacity_bits(len: usize, params: &TableParams) -> usize {
    let bucket_bits = MAX_BUCKET_BITS.min(len.next_power_of_two().ilog2() as usize);
    get_encoded_bits(len, bucket_bits, get_entry_bits(params))
}

impl EliasFano {
    /// Uses the bucket count with which `capacity_bits` fit the most entries, so the entries are
    /// recoded only when the capacity changes.
    #[inline(always)]
    pub fn new(len: usize, capacity_bits: usize, params: &TableParams) -> Self {
        let (entry_bits, age_bits) = (get_entry_bits(params), params.age_bits());
        let mut bucket_bits = (capacity_bits.ilog2() - (entry_bits + 2).bit_width()) as usize;
        while bucket_bits < MAX_BUCKET_BITS
            && get_encoded_bits(1 << bucket_bits, bucket_bits, entry_bits) < capacity_bits
        {
            bucket_bits += 1;
        }
        Self { len, bucket_bits, width: entry_bits - bucket_bits, age_bits, capacity_bits }
    }

    #[inline(always)]
    pub fn bucket_count(self) -> usize {
        1 << self.bucket_bits
    }

    #[inline(always)]
    pub fn bitmap_bits(self) -> usize {
        self.bucket_count() + self.len
    }

    /// The bit offset of field `index - 1`, which is also the end of field `index`.
    #[inline(always)]
    fn get_field_end(self, index: usize) -> usize {
        self.capacity_bits - index * self.width
    }

    #[inline(always)]
    pub fn is_full(self) -> bool {
        self.bitmap_bits() + 1 + self.width > self.get_field_end(self.len)
    }

    #[inline(always)]
    pub fn as_fields(self, words: &[u64]) -> FieldArray<'_> {
        FieldArray { words, end: self.capacity_bits, width: self.width }
    }

    /// The bucket of `hash`, and its field with an age of 0.
    #[inline(always)]
    pub fn split_hash(self, hash: u64) -> (usize, u64) {
        let field = hash << self.bucket_bits >> (64 - self.width) & !low_mask(self.age_bits);
        ((hash >> (64 - self.bucket_bits)) as usize, field)
    }

    /// Writes `self.len` sorted `entries` to zeroed `words`.
    #[inline(always)]
    pub fn encode(self, entries: &[Entry], words: &mut [u64]) {
        let mut bitmap = AscendingBitSetter::default();
        for (index, entry) in entries.iter().enumerate() {
            bitmap.set_bit(words, self.split_hash(entry.hash).0 + 1 + index);
        }
        let mut writer = BitWriter::new(words, self.get_field_end(self.len));
        for entry in entries.iter().rev() {
            writer.write(self.split_hash(entry.hash).1 | entry.age, self.width);
        }
        writer.finish();
    }

    #[inline(always)]
    pub fn decode(self, words: &[u64]) -> Vec<Entry> {
        let mut entries = vec![Entry::default(); self.len];
        let (mut word_index, mut word) = (0, words[0]);
        let age_mask = low_mask(self.age_bits);
        for (index, entry) in entries.iter_mut().enumerate() {
            while word == 0 {
                word_index += 1;
                word = words[word_index];
            }
            let bucket = 64 * word_index + word.trailing_zeros() as usize - 1 - index;
            word &= word - 1;
            let field = self.as_fields(words).get(index);
            let remainder = (field & !age_mask) << (64 - self.bucket_bits - self.width);
            let hash = (bucket as u64) << (64 - self.bucket_bits) | remainder;
            *entry = Entry { hash, age: field & age_mask };
        }
        entries
    }

    #[inline(always)]
    pub fn has_same_buckets(self, other: Self) -> bool {
        self.bucket_bits == other.bucket_bits
    }

    /// Writes the entries and the sorted `insertions` to the zeroed `target_words`. `target` has the
    /// same buckets, and the combined length.
    ///
    /// It sets the bits of the new entries, and fills the others from `words`. Copying the range
    /// between each two insertions instead would mispredict several branches for each, and take 6%
    /// more of a `BF.MADD` of 100 items on 2,000.
    #[inline(always)]
    pub fn merge_into(
        self,
        cpu: Cpu,
        words: &[u64],
        insertions: &[Insertion],
        target: Self,
        target_words: &mut [u64],
    ) {
        let (mut bitmap, field_mask) = (AscendingBitSetter::default(), low_mask(self.width));
        let get_field_start = |index: usize| target.get_field_end(index + 1);
        for (rank, insertion) in insertions.iter().enumerate() {
            let bucket = self.split_hash(insertion.0).0;
            bitmap.set_bit(target_words, bucket + 1 + insertion.index() + rank);
        }
        for (rank, insertion) in insertions.iter().enumerate() {
            toggle_bits(target_words, get_field_start(insertion.index() + rank), field_mask);
        }
        fill_zeros(cpu, target_words, 0..target.bitmap_bits(), words, 0);
        let fields = target.get_field_end(target.len)..target.capacity_bits;
        fill_zeros(cpu, target_words, fields, words, self.get_field_end(self.len));
        for (rank, insertion) in insertions.iter().enumerate() {
            let zeros = self.split_hash(insertion.0).1 ^ field_mask;
            toggle_bits(target_words, get_field_start(insertion.index() + rank), zeros);
        }
    }

    /// An upper bound on the entry count of any bucket.
    pub fn get_max_run_length(self, words: &[u64]) -> usize {
        let bitmap = &words[..self.bitmap_bits().div_ceil(64)];
        64 * (2 + bitmap.iter().filter(|&&word| word == u64::MAX).count())
    }

    #[inline(always)]
    pub fn find_run(self, cpu: Cpu, words: &[u64], bucket: usize) -> BucketRun {
        let (mut word_index, mut rank) = (0, bucket as u32);
        while let Some(remaining) = rank.checked_sub(words[word_index].count_zeros()) {
            (word_index, rank) = (word_index + 1, remaining);
        }
        self.read_run(cpu, words, bucket, (word_index, rank))
    }

    /// The 0 that starts `bucket` is in `words[word_index]`, after `rank` other zeros.
    #[inline(always)]
    pub fn read_run(
        self,
        cpu: Cpu,
        words: &[u64],
        bucket: usize,
        (word_index, rank): (usize, u32),
    ) -> BucketRun {
        let start = 64 * word_index + cpu.select_bit(!words[word_index], rank) as usize + 1;
        let (first, mut length) = (start - 1 - bucket, 0);
        let mut bits = read_bits(words, start);
        while bits == u64::MAX {
            length += 64;
            bits = read_bits(words, start + length);
        }
        // No 0 terminates the last bucket.
        let length = (length + bits.trailing_ones() as usize).min(self.len - first);
        BucketRun { bucket, first, length }
    }

    /// The indexes of the entries in `run` that match `field` with an age of at most `max_age`.
    #[inline(always)]
    pub fn find_copies(
        self,
        words: &[u64],
        run: BucketRun,
        field: u64,
        max_age: u64,
    ) -> Range<usize> {
        let (fields, max_age) = (self.as_fields(words), max_age.min(low_mask(self.age_bits)));
        let first = fields.lower_bound(run, field);
        let mut end = first;
        while end < run.first + run.length && fields.get(end) ^ field <= max_age {
            end += 1;
        }
        first..end
    }

    /// Inserts `field` of `bucket` at `index`. The array must not be full.
    #[inline(always)]
    pub fn insert(&mut self, words: &mut [u64], bucket: usize, index: usize, field: u64) {
        let bit = bucket + 1 + index;
        shift_up(words, bit, self.bitmap_bits(), 1);
        words[bit / 64] |= 1 << (bit % 64);
        shift_down(words, self.get_field_end(self.len), self.get_field_end(index), self.width);
        self.set_field(words, index, field);
        self.len += 1;
    }

    #[inline(always)]
    pub fn set_field(self, words: &mut [u64], index: usize, field: u64) {
        write_bits(words, self.get_field_end(index + 1), self.width, field);
    }

    /// Removes the entry of `bucket` at `index`.
    #[inline(always)]
    pub fn remove(&mut self, words: &mut [u64], bucket: usize, index: usize) {
        shift_down(words, bucket + 2 + index, self.bitmap_bits(), 1);
        shift_up(words, self.get_field_end(self.len), self.get_field_end(index + 1), self.width);
        self.len -= 1;
    }

    /// The maximum age, which is known to be at most `upper_bound`.
    pub fn find_max_age(self, words: &[u64], upper_bound: u64) -> u64 {
        let (mut max_age, mut index) = (0, 0);
        while max_age < upper_bound && index < self.len {
            max_age = max_age.max(self.as_fields(words).get(index) & low_mask(self.age_bits));
            index += 1;
        }
        max_age
    }
}
