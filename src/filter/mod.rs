//! Membership filters. This module does not depend on Redis.
//!
//! Two guarantees: an inserted item is never reported absent, and in the native layouts the
//! expected false-positive rate is at most the requested one, at any capacity and after any growth.
//!
//! ```text
//! batch, window, dump, seed    shared by all layouts
//! Filter                       Elastic (a fingerprint set), Blocked and RedisBloom (Bloom layers, chain/)
//!   DeletableFilter            CountingElastic, Cuckoo
//! ```
//!
//! No layout's module imports another's.

pub mod batch;
mod bitmap;
pub mod blocked;
pub mod bulk;
mod chain;
pub mod cuckoo;
pub mod dump;
pub mod elastic;
mod error;
mod info;
pub mod redisbloom;
mod seed;
mod spec;
#[cfg(test)]
mod tests;
mod traits;
mod window;

pub use bitmap::{BATCH_SIZE, BatchMask, ResultBitmap};
pub use dump::Dump;
pub use error::{FilterError, Result};
pub use info::{CuckooInfo, Expansion, FilterInfo, LayerInfo, Stats};
pub use seed::Seed;
pub use spec::{
    CuckooParameters, MAX_BYTES, MAX_ERROR_RATE, MAX_EXPANSION, MIN_ERROR_RATE, Spec, WhenFull,
};
pub use traits::{
    BatchInsertResult, DeletableFilter, Filter, InsertMode, InsertOptions, Layout, MergeParams,
    MergeableFilter,
};
pub use window::{Advance, MAX_TIME, Window, WindowSpec};
