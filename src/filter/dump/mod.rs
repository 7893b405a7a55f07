//! A filter as a sequence of `(iterator, chunk)` pairs, of which the first is a header.
//!
//! [`chunked`] is the format of the native layouts, with [`cursor`] as its iterators and
//! [`checksum`] as its framing. [`raw`] is RedisBloom's format.

mod checksum;
mod chunked;
mod cursor;
pub(super) mod raw;

use std::borrow::Cow;

pub use checksum::{append_checksum, verify_checksum};
pub use chunked::{
    Chunked, HeaderContent, count_missing_chunks, get_salted_seed, is_native_header,
};
pub use cursor::{InstanceId, LoadProgress, MAX_CHUNKS, is_native_iterator};

use super::{FilterError, Result};
use crate::base::memory::MemoryLimit;

/// The iterator of a header that is loaded as a complete filter.
pub const HEADER_ONLY_ITERATOR: i64 = 1;

pub trait Dump {
    /// False while a dump is partly loaded.
    fn is_complete(&self) -> bool;

    /// A header that recreates an empty filter under [`HEADER_ONLY_ITERATOR`]. It may differ from
    /// the first chunk of a scan.
    fn encode_header(&self) -> Vec<u8>;

    /// The pair that follows `iterator`, which is 0 at the start. `None` at the end.
    fn scan(&self, iterator: i64) -> Result<Option<(i64, Cow<'_, [u8]>)>>;

    /// On an error the filter is unchanged.
    fn load_chunk(&mut self, iterator: i64, chunk: &[u8], limit: &dyn MemoryLimit) -> Result<()>;

    /// Calls `emit` with the pairs that rebuild the current state, even a half-loaded one.
    fn for_each_chunk(&self, emit: &mut dyn FnMut(i64, &[u8]));

    fn check_complete(&self) -> Result<()> {
        self.is_complete().ok_or(FilterError::Incomplete)
    }

    /// Whether the first pair of a dump is in this layout's format. It may still be corrupt.
    fn is_own_header(iterator: i64, header: &[u8]) -> bool
    where
        Self: Sized;

    fn load_header(iterator: i64, header: &[u8], limit: &dyn MemoryLimit) -> Result<Self>
    where
        Self: Sized;
}
