//! The `blocked` layout: an item's bits are in a few cache-line blocks, and a negative lookup
//! nearly always ends at the first block.
//!
//! The idea is from Putze, Sanders and Singler, "Cache-, Hash- and Space-Efficient Bloom Filters"
//! (2007).
//!
//! A layer is divided into equal *partitions*, and an item sets up to eight bits in one *block* of
//! each. Lower error rates use more partitions: one at 0.005, two at 0.0001, six at 1e-12.
//!
//! ```text
//! partition 0                      partition 1
//! [block][block][block][block]     [block][block][block][block]
//!           ^ step 0                                ^ step 1
//! ```
//!
//! An item is hashed once, with SipHash-1-3 under the filter's random seed, and has the same bit
//! pattern in every layer. The layers' false positives are therefore slightly correlated, but the
//! union bound on the filter's rate still holds, and testing a layer takes only a few nanoseconds.
//!
//! Double hashing (`a + i·b mod m`) was rejected: it has only m² patterns, and exceeds the
//! requested rate on small layers.

mod dump;
mod error_budget;
mod geometry;
mod header;
mod kernel;
mod merge;
mod model;
mod sizing;
mod variant;

pub type Blocked = super::chain::ScalableBloomFilter<variant::BlockedBloom>;

/// With one inline layer, this keeps a default filter within RedisBloom's 256 bytes.
const _: () = assert!(size_of::<Blocked>() <= 96);
