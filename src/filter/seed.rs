//! The SipHash key of a filter. It is random per filter, so colliding items cannot be precomputed.

use std::cell::Cell;

use arrayvec::ArrayVec;
use siphasher::sip128::SipHasher13;

use super::bitmap::BATCH_SIZE;
use crate::base::codec::{ByteReader, DecodeError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed(pub [u8; 16]);

impl Seed {
    /// SipHash of a counter under a secret per-thread key. This is as unpredictable as `getrandom`
    /// and avoids a system call per filter.
    pub fn random() -> Seed {
        thread_local! {
            static COUNTER: Cell<u64> = const { Cell::new(0) };
            static SECRET: Seed = {
                let mut secret = [0; 16];
                getrandom::fill(&mut secret).expect("the system has a source of randomness");
                Seed(secret)
            };
        }
        let count = COUNTER.replace(COUNTER.get() + 1);
        Seed(bytemuck::cast(SECRET.with(|secret| secret.hash128(&count.to_le_bytes()))))
    }

    pub fn decode(input: &mut ByteReader) -> Result<Seed, DecodeError> {
        input.read_bytes(size_of::<Seed>())?.try_into().map(Seed).or(Err(DecodeError))
    }

    #[inline]
    fn keys(&self) -> (u64, u64) {
        let key = u128::from_le_bytes(self.0);
        (key as u64, (key >> 64) as u64)
    }

    /// SipHash-1-3, with 64 bits of output.
    #[inline]
    pub fn hash(&self, item: &[u8]) -> u64 {
        let (low, high) = self.keys();
        siphasher::sip::SipHasher13::new_with_keys(low, high).hash(item)
    }

    /// Appends the [`Self::hash`] of each item. Returning the array would copy it.
    #[inline]
    pub fn hash_batch(&self, items: &[&[u8]], hashes: &mut ArrayVec<u64, BATCH_SIZE>) {
        let seed = *self;
        for item in items {
            hashes.push(seed.hash(item));
        }
    }

    /// SipHash-1-3, with 128 bits of output.
    #[inline]
    pub fn hash128(&self, item: &[u8]) -> [u64; 2] {
        let (low, high) = self.keys();
        let hash = SipHasher13::new_with_keys(low, high).hash(item);
        [hash.h1, hash.h2]
    }
}
