//! The `redisbloom` variant: RedisBloom's hashing, bits and growth, exactly, so that filters move
//! between the two products in both directions. It has RedisBloom's accuracy too.
//!
//! With a = MurmurHash64A(item, fixed seed) and b = MurmurHash64A(item, a), probe i is bit
//! (a + i·b) mod m. Each layer has half the error rate of the one before.

mod error_rate;
mod stored;
mod variant;

pub use stored::{StoredFilter, StoredLayer};

pub type RedisBloom = super::chain::ScalableBloomFilter<variant::DoubleHashing>;
