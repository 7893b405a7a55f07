//! Inserts into a compact set: a few hashes in place, or a batch in one pass over the array.

use super::elias_fano::{EliasFano, Insertion};
use super::index::BucketIndex;
use super::storage::{INLINE_BITS, Storage};
use super::{CompactSet, get_capacity_bits, pack_header};
use crate::filter::BatchInsertResult;
use crate::filter::bitmap::BATCH_SIZE;
use crate::filter::elastic::duplicates::{DuplicatePolicy, InsertOutcome, MAX_COPIES};
use crate::filter::elastic::fields::BucketRun;
use crate::filter::elastic::params::{Entry, MAX_AGE, TableParams};
use crate::filter::error::FilterError;

/// From this batch size, copying the array once costs less than shifting it for each hash.
const MIN_MERGED_BATCH: usize = 12;

impl CompactSet {
    /// Inserts a non-empty prefix of `hashes` in order, or rejects the first hash. The set grows to at
    /// most `max_len`, which is above the current length and at most `MAX_COMPACT_LEN`.
    #[inline]
    pub fn insert_batch(
        &mut self,
        hashes: &[u64],
        max_len: usize,
        policy: DuplicatePolicy,
        params: &TableParams,
        result: &mut BatchInsertResult,
    ) {
        // The add that creates a filter needs no search or shift, and all its sizes are constants.
        if let (0, &[hash]) = (self.len(), hashes) {
            let (array, mut storage) = (EliasFano::new(1, INLINE_BITS, params), Storage::EMPTY);
            storage.modify_words(
                #[inline(always)]
                |words| {
                    array.encode(&[Entry { hash, age: 0 }], words);
                    pack_header(1, 0)
                },
            );
            self.0 = storage;
            return InsertOutcome::Inserted { is_new: true }.record(result);
        }
        let accepted_count = result.accepted_count;
        if hashes.len() >= MIN_MERGED_BATCH && params.first_hash_bits() <= Insertion::MAX_HASH_BITS
        {
            self.merge_batch(hashes, max_len, policy, params, result);
        }
        while result.accepted_count == accepted_count
            && self.insert_in_place(hashes, max_len, policy, params, result)
        {
            self.reallocate(get_capacity_bits(self.len() + 1, params), &[], params);
        }
    }

    /// Returns whether it stopped because the storage is full.
    fn insert_in_place(
        &mut self,
        hashes: &[u64],
        max_len: usize,
        policy: DuplicatePolicy,
        params: &TableParams,
        result: &mut BatchInsertResult,
    ) -> bool {
        let mut is_full = false;
        self.modify(
            params,
            #[inline(always)]
            |cpu, array, words| {
                let mut max_renewed_age = 0;
                for &hash in hashes {
                    let (bucket, field) = array.split_hash(hash);
                    let run = array.find_run(cpu, words, bucket);
                    let (index, age) = search_run(*array, words, run, field, params);
                    let outcome = policy.get_outcome(age);
                    match outcome {
                        InsertOutcome::Inserted { .. }
                            if run.length as u64 >= MAX_COPIES
                                && array.find_copies(words, run, field, MAX_AGE).len() as u64
                                    >= MAX_COPIES =>
                        {
                            result.error = Some(FilterError::TooManyCopies(MAX_COPIES));
                            break;
                        }
                        InsertOutcome::Inserted { .. } if array.is_full() => {
                            is_full = true;
                            break;
                        }
                        InsertOutcome::Inserted { .. } => array.insert(words, bucket, index, field),
                        InsertOutcome::Renewed { age } => {
                            array.set_field(words, index, field);
                            max_renewed_age = max_renewed_age.max(age.into());
                        }
                        InsertOutcome::Unchanged | InsertOutcome::TooManyCopies => {}
                    }
                    outcome.record(result);
                    if array.len == max_len {
                        break;
                    }
                }
                max_renewed_age
            },
        );
        is_full
    }

    /// Collects the new hashes, and merges them into new storage. Stops before a hash whose bucket
    /// could exceed [`MAX_COPIES`].
    #[inline(never)]
    fn merge_batch(
        &mut self,
        hashes: &[u64],
        max_len: usize,
        policy: DuplicatePolicy,
        params: &TableParams,
        result: &mut BatchInsertResult,
    ) {
        let (mut insertions, mut count) = ([Insertion::default(); BATCH_SIZE], 0);
        self.modify(
            params,
            #[inline(always)]
            |cpu, &mut array, words| {
                let (mut bucket_index, mut max_renewed_age) = (BucketIndex::None, 0);
                bucket_index.build(array, words, hashes.len());
                // The 12-bit prefixes of `insertions`, which avoid most searches for a repeated hash.
                let mut prefixes = [0_u64; 64];
                for &hash in hashes {
                    let (bucket, field) = array.split_hash(hash);
                    let run = bucket_index.find_run(cpu, array, words, bucket);
                    if array.len + count == max_len || (run.length + count) as u64 >= MAX_COPIES {
                        break;
                    }
                    let (index, age) = search_run(array, words, run, field, params);
                    let insertion = Insertion::new(hash, index, params);
                    let (prefix_word, prefix_bit) =
                        (&mut prefixes[(hash >> 58) as usize], 1 << ((hash >> 52) % 64));
                    let is_repeated =
                        *prefix_word & prefix_bit != 0 && insertions[..count].contains(&insertion);
                    let outcome = policy.get_outcome(if is_repeated { Some(0) } else { age });
                    match outcome {
                        InsertOutcome::Inserted { .. } => {
                            *prefix_word |= prefix_bit;
                            insertions[count] = insertion;
                            count += 1;
                        }
                        InsertOutcome::Renewed { age } => {
                            array.set_field(words, index, field);
                            max_renewed_age = max_renewed_age.max(age.into());
                        }
                        InsertOutcome::Unchanged | InsertOutcome::TooManyCopies => {}
                    }
                    outcome.record(result);
                }
                max_renewed_age
            },
        );
        if count > 0 {
            let sorted = &mut [Insertion::default(); BATCH_SIZE][..count];
            Insertion::sort_into(&insertions[..count], sorted);
            self.reallocate(get_capacity_bits(self.len() + count, params), sorted, params);
        }
    }
}

/// The lower bound of `field` in `run`, and the age of the youngest matching entry.
#[inline(always)]
fn search_run(
    array: EliasFano,
    words: &[u64],
    run: BucketRun,
    field: u64,
    params: &TableParams,
) -> (usize, Option<u64>) {
    let fields = array.as_fields(words);
    let index = fields.lower_bound(run, field);
    (index, fields.contains(run, params.age_bits(), field).then(|| fields.get(index) ^ field))
}
