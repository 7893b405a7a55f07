//! RedisBloom's cuckoo filter, bit for bit (Fan, Andersen, Kaminsky and Mitzenmacher, 2014).
//!
//! An item is a one-byte fingerprint in one of two buckets. Either bucket follows from the other
//! and the fingerprint, so a fingerprint can be evicted without knowing its item. When eviction
//! finds no free slot, a layer is added. Each layer adds to the error rate, which nothing bounds.
//!
//! With h = MurmurHash64A(item, 0), the fingerprint is f = h mod 255 + 1, and the buckets are h and
//! h xor (f × 0x5bd1e995), modulo the layer's count. For example, h = 1000 has f = 236, and in
//! a layer of 16 buckets it belongs in bucket 8 or 4.
//!
//! Nothing is random, so the same commands make the same bytes here and in RedisBloom.

mod layer;
mod report;
mod stored;
mod table;
#[cfg(test)]
mod tests;

pub use table::Cuckoo;
