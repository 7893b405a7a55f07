//! Temporary indexes of the bitmap, with which a batch finds each bucket in constant time.

use super::elias_fano::{EliasFano, MAX_BUCKET_BITS};
use crate::base::cpu::{Cpu, prefetch_all};
use crate::filter::elastic::fields::BucketRun;

/// From this batch size, a [`SelectIndex`] costs less than a bitmap scan for each hash.
const MIN_INDEXED_BATCH: usize = 4;

pub enum BucketIndex {
    None,
    Offset(OffsetIndex),
    Select(SelectIndex),
}

impl BucketIndex {
    /// Builds the index that suits `lookup_count` lookups. Returning it would copy 650 bytes.
    #[inline(always)]
    pub fn build(&mut self, array: EliasFano, words: &[u64], lookup_count: usize) {
        if lookup_count < MIN_INDEXED_BATCH {
            return;
        }
        if array.bucket_count() <= OffsetIndex::MAX_BUCKET_COUNT.min(3 * lookup_count) {
            *self = Self::Offset(OffsetIndex::EMPTY);
        } else {
            *self = Self::Select(SelectIndex::EMPTY);
        }
        match self {
            Self::None => {}
            Self::Offset(index) => index.build(array, words),
            Self::Select(index) => index.build(array, words),
        }
    }

    #[inline(always)]
    pub fn find_run(&self, cpu: Cpu, array: EliasFano, words: &[u64], bucket: usize) -> BucketRun {
        match self {
            Self::None => array.find_run(cpu, words, bucket),
            Self::Offset(index) => index.find_run(bucket),
            Self::Select(index) => index.find_run(cpu, array, words, bucket),
        }
    }
}

/// The first entry index of every bucket. It takes longer to build than a [`SelectIndex`], and
/// less time to query.
pub struct OffsetIndex([u16; Self::MAX_BUCKET_COUNT + 64]);

impl OffsetIndex {
    const MAX_BUCKET_COUNT: usize = 256;
    const EMPTY: Self = Self([0; _]);

    #[inline(always)]
    fn build(&mut self, array: EliasFano, words: &[u64]) {
        let (mut bucket, mut word_index) = (0, 0);
        while bucket < array.bucket_count() {
            let mut zeros = !words[word_index];
            while zeros != 0 {
                self.0[bucket] =
                    (64 * word_index + zeros.trailing_zeros() as usize - bucket) as u16;
                (bucket, zeros) = (bucket + 1, zeros & (zeros - 1));
            }
            word_index += 1;
        }
        self.0[array.bucket_count()] = array.len as u16;
    }

    #[inline(always)]
    fn find_run(&self, bucket: usize) -> BucketRun {
        let bucket = bucket % Self::MAX_BUCKET_COUNT;
        let (first, end) = (usize::from(self.0[bucket]), usize::from(self.0[bucket + 1]));
        BucketRun { bucket, first, length: end - first }
    }
}

const SAMPLE_INTERVAL: usize = 32;

/// Locates the bitmap word with the 0 that starts a bucket.
pub struct SelectIndex {
    /// For each bitmap word, the zeros in all earlier words. A `u8` index needs no bounds check.
    zeros_before: [u16; 256],
    /// For every [`SAMPLE_INTERVAL`]th zero, the index of its word. The last word may have up to 63
    /// zeros past the bitmap.
    word_indexes: [u8; (1 << MAX_BUCKET_BITS) / SAMPLE_INTERVAL + 4],
}

impl SelectIndex {
    const EMPTY: Self = Self { zeros_before: [0; _], word_indexes: [0; _] };

    #[inline(always)]
    fn build(&mut self, array: EliasFano, words: &[u64]) {
        // The fields load while the bitmap is counted.
        prefetch_all(words);
        let mut zero_count = 0_usize;
        for (index, word) in words[..array.bitmap_bits().div_ceil(64)].iter().enumerate() {
            // A word contains at most two samples. Later words overwrite those that it lacks.
            let sample = zero_count.div_ceil(SAMPLE_INTERVAL);
            self.word_indexes[sample..sample + 2].fill(index as u8);
            zero_count += word.count_zeros() as usize;
            self.zeros_before[index + 1] = zero_count as u16;
        }
    }

    #[inline(always)]
    fn find_run(&self, cpu: Cpu, array: EliasFano, words: &[u64], bucket: usize) -> BucketRun {
        let get_zeros_before = |index: u8| usize::from(self.zeros_before[usize::from(index)]);
        let mut index = self.word_indexes[bucket / SAMPLE_INTERVAL];
        // The first two steps are unpredictable, so they have no branch. Further steps are rare.
        index += u8::from(get_zeros_before(index + 1) <= bucket);
        index += u8::from(get_zeros_before(index + 1) <= bucket);
        while get_zeros_before(index + 1) <= bucket {
            index += 1;
        }
        let rank = (bucket - get_zeros_before(index)) as u32;
        array.read_run(cpu, words, bucket, (index.into(), rank))
    }
}
