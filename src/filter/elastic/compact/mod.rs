//! The compact encoding: all entries of the first table, Elias-Fano coded in one allocation.
//!
//! n fingerprints of L bits take L − log2 n + 2 bits each, plus any age. At the default rate eight
//! fit inside the filter, with no allocation. An insert shifts half of the array on average, and
//! a rotation recodes all of it, which is why the length is limited to [`MAX_COMPACT_LEN`].
//!
//! Rejected: Rice codes, which save half a bit per entry but have no random access.

mod elias_fano;
mod index;
mod insert;
mod storage;
#[cfg(test)]
mod tests;

use elias_fano::{EliasFano, Insertion, get_min_capacity_bits};
use index::BucketIndex;
use storage::{Storage, round_capacity};

use super::params::{Entry, MAX_AGE, MAX_COMPACT_LEN, TableParams};
use crate::base::cpu::Cpu;
use crate::base::memory::{DefragContext, HeapUsage};
use crate::filter::bitmap::BatchMask;

/// The storage header has the length in this many low bits, and then the maximum age. Every write
/// to a window needs that age, to schedule the next expiry.
const LEN_BITS: u32 = MAX_COMPACT_LEN.bit_width();

const _: () = assert!(LEN_BITS + MAX_AGE.bit_width() <= u16::BITS);

#[derive(Clone)]
pub struct CompactSet(Storage);

#[inline(always)]
fn pack_header(len: usize, max_age: u64) -> u16 {
    len as u16 | (max_age as u16) << LEN_BITS
}

fn get_capacity_bits(len: usize, params: &TableParams) -> usize {
    round_capacity(get_min_capacity_bits(len, params))
}

impl CompactSet {
    pub const EMPTY: Self = Self(Storage::EMPTY);

    /// `entries` must be sorted, and at most [`MAX_COMPACT_LEN`].
    pub fn new(entries: &[Entry], params: &TableParams) -> Self {
        Self::with_capacity(entries, get_capacity_bits(entries.len(), params), params)
    }

    fn with_capacity(entries: &[Entry], capacity_bits: usize, params: &TableParams) -> Self {
        let array = EliasFano::new(entries.len(), capacity_bits, params);
        let max_age = match params.age_bits() {
            0 => None,
            _ => entries.iter().map(|entry| entry.age).max(),
        };
        let mut storage = Storage::new(capacity_bits);
        storage.modify_words(|words| {
            Cpu::run(
                #[inline(always)]
                |_| array.encode(entries, words),
            );
            pack_header(array.len, max_age.unwrap_or(0))
        });
        Self(storage)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        usize::from(self.0.header() % (1 << LEN_BITS))
    }

    /// 0 if the set is empty.
    #[inline(always)]
    pub fn max_age(&self) -> u64 {
        (self.0.header() >> LEN_BITS).into()
    }

    #[inline(always)]
    fn get_array(&self, params: &TableParams) -> EliasFano {
        EliasFano::new(self.len(), self.0.capacity_bits(), params)
    }

    #[inline(always)]
    fn read<R>(&self, params: &TableParams, read: impl FnOnce(Cpu, EliasFano, &[u64]) -> R) -> R {
        Cpu::run(
            #[inline(always)]
            |cpu| {
                self.0.read_words(
                    #[inline(always)]
                    |words| read(cpu, self.get_array(params), words),
                )
            },
        )
    }

    /// `modify` returns the maximum age among the entries that it removed or renewed, or 0.
    #[inline(always)]
    fn modify(
        &mut self,
        params: &TableParams,
        modify: impl FnOnce(Cpu, &mut EliasFano, &mut [u64]) -> u64,
    ) {
        Cpu::run(
            #[inline(always)]
            |cpu| {
                let (mut array, mut max_age) = (self.get_array(params), self.max_age());
                self.0.modify_words(
                    #[inline(always)]
                    |words| {
                        if modify(cpu, &mut array, words) == max_age && max_age > 0 {
                            max_age = array.find_max_age(words, max_age);
                        }
                        pack_header(array.len, max_age)
                    },
                )
            },
        );
    }

    /// Moves the entries to new storage of `capacity_bits`, and adds the sorted `insertions`.
    #[inline(never)]
    fn reallocate(&mut self, capacity_bits: usize, insertions: &[Insertion], params: &TableParams) {
        let target = EliasFano::new(self.len() + insertions.len(), capacity_bits, params);
        if !target.has_same_buckets(self.get_array(params)) {
            *self = Self::with_capacity(&self.to_entries(params), capacity_bits, params);
            if insertions.is_empty() {
                return;
            }
        }
        let mut storage = Storage::new(capacity_bits);
        storage.modify_words(|target_words| {
            self.read(
                params,
                #[inline(always)]
                |cpu, array, words| array.merge_into(cpu, words, insertions, target, target_words),
            );
            pack_header(target.len, self.max_age())
        });
        self.0 = storage;
    }

    pub fn to_entries(&self, params: &TableParams) -> Vec<Entry> {
        self.read(
            params,
            #[inline(always)]
            |_, array, words| array.decode(words),
        )
    }

    /// The `hashes` that the set contains with an age of at most `max_age`.
    pub fn contains_batch(&self, hashes: &[u64], max_age: u64, params: &TableParams) -> BatchMask {
        if max_age < self.max_age() {
            // Expired entries remain only until the next rotation.
            return BatchMask::all(hashes.len())
                .filter(|index| self.count_copies(hashes[index], max_age, params) > 0);
        }
        self.read(
            params,
            #[inline(always)]
            |cpu, array, words| {
                let (fields, age_bits) = (array.as_fields(words), params.age_bits());
                let mut bucket_index = BucketIndex::None;
                bucket_index.build(array, words, hashes.len());
                BatchMask::all(hashes.len()).filter(
                    #[inline(always)]
                    |index| {
                        let (bucket, field) = array.split_hash(hashes[index]);
                        let run = bucket_index.find_run(cpu, array, words, bucket);
                        fields.contains(run, age_bits, field)
                    },
                )
            },
        )
    }

    /// The number of entries that match `hash` and whose age is at most `max_age`.
    pub fn count_copies(&self, hash: u64, max_age: u64, params: &TableParams) -> u64 {
        self.read(
            params,
            #[inline(always)]
            |cpu, array, words| {
                let (bucket, field) = array.split_hash(hash);
                let run = array.find_run(cpu, words, bucket);
                array.find_copies(words, run, field, max_age).len() as u64
            },
        )
    }

    /// An upper bound on the number of copies of any fingerprint.
    pub fn get_max_copies(&self, params: &TableParams) -> usize {
        self.0.read_words(|words| self.get_array(params).get_max_run_length(words))
    }

    /// Removes the oldest copy of `hash`, and returns whether there was one.
    pub fn remove_copy(&mut self, hash: u64, params: &TableParams) -> bool {
        let old_len = self.len();
        self.modify(
            params,
            #[inline(always)]
            |cpu, array, words| {
                let (bucket, field) = array.split_hash(hash);
                let run = array.find_run(cpu, words, bucket);
                let Some(index) = array.find_copies(words, run, field, MAX_AGE).next_back() else {
                    return 0;
                };
                let age = array.as_fields(words).get(index) ^ field;
                array.remove(words, bucket, index);
                age
            },
        );
        // Spare capacity, so that alternating inserts and removals do not reallocate.
        let len = self.len();
        let capacity_bits = get_capacity_bits(len + len.min(4) + len / 16, params);
        if capacity_bits < self.0.capacity_bits() {
            self.reallocate(capacity_bits, &[], params);
        }
        len < old_len
    }
}

impl HeapUsage for CompactSet {
    #[inline]
    fn heap_bytes(&self) -> u64 {
        self.0.heap_bytes()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        self.0.defrag(defrag_context);
    }
}
