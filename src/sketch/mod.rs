//! Stream summaries in RedisBloom's encodings. This module does not depend on the server.
//!
//! | Sketch | Estimates | Compared with RedisBloom |
//! |---|---|---|
//! | [`CountMin`] | The frequency of an item | The same bytes |
//! | [`TopK`] | The most frequent items | The same algorithm, with the RNG state stored in the value |
//! | [`TDigest`] | Quantiles and ranks of numbers | Smaller centroids, and no compression during a read |
//!
//! Each sketch is a pure function of its stored fields and its commands, and a query never modifies
//! it. A replica, an AOF replay and a reload therefore all reach the same value.

mod count_min;
mod dimensions;
mod size;
mod tdigest;
#[cfg(test)]
mod tests;
mod topk;

pub use count_min::{CellSize, CountMin, IncrementError, MergeError, MergeTerm};
pub use dimensions::Dimensions;
pub use size::SizeError;
pub use tdigest::{TDigest, WeightOverflow};
pub use topk::TopK;
