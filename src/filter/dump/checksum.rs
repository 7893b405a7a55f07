//! The XXH3-64 trailer of a native header or chunk.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::base::codec::ByteWriter;
use crate::filter::{FilterError, Result};

/// The checksum verifies only under the same `seed`, which is 0 for a header.
pub fn append_checksum(data: &mut Vec<u8>, seed: u64) {
    let checksum = xxh3_64_with_seed(data, seed);
    data.write_fixed(checksum);
}

/// Returns `chunk` without its checksum.
pub fn verify_checksum(chunk: &[u8], seed: u64) -> Result<&[u8]> {
    let (data, checksum) = chunk.split_last_chunk().ok_or(FilterError::BadData)?;
    (xxh3_64_with_seed(data, seed) == u64::from_le_bytes(*checksum))
        .ok_or(FilterError::BadChecksum)?;
    Ok(data)
}
