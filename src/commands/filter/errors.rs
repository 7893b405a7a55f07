//! The texts of the filters' errors. Clients match some of RedisBloom's, so those stay as they are.

use std::ffi::CStr;

use super::FilterKind;
use crate::base::memory::MemoryError;
use crate::filter::bulk::BulkError;
use crate::{args, filter};

pub const NOT_FOUND: &CStr = c"ERR not found";
pub const INVALID_REPLAYED_COMMAND: &CStr =
    c"ERR the replayed command is not one that RedisBloom accepts";
pub const EXISTS: &CStr = c"ERR item exists";

impl FilterKind {
    /// The reply for `error`. `CF.*` has its own texts for some errors.
    #[cold]
    pub fn to_error_reply(self, error: filter::FilterError) -> args::Error {
        use filter::FilterError::*;
        match error {
            _ if self == Self::Bloom => error.into(),
            Full => c"ERR Filter is full".into(),
            TooManyLayers(_) => c"ERR Maximum expansions reached".into(),
            Incomplete => c"ERR the filter is half-loaded; send the rest of its chunks with CF.LOADCHUNK, or delete it".into(),
            NoSuchOffset | ChunkTooLong => c"ERR Couldn't load chunk!".into(),
            _ => error.into(),
        }
    }
}

impl From<filter::FilterError> for args::Error {
    fn from(error: filter::FilterError) -> Self {
        use filter::FilterError::*;
        Self::Static(match error {
        Full => c"ERR non scaling filter is full",
        TooManyLayers(max_layers) => return Self::from_format(format_args!("ERR the filter can grow no more layers (at most {max_layers}); use a larger capacity or EXPANSION")),
        TooManyCopies(max_copies) => return Self::from_format(format_args!("ERR the filter already holds {max_copies} copies of the item; delete one first, or add with CF.ADDNX")),
        Memory(MemoryError::Unloadable) => c"ERR a layer of 4 GiB or more in RedisBloom's format cannot be loaded again by Redis 6.2; use LAYOUT blocked, a lower capacity or Redis 7",
        Memory(MemoryError::TooLarge) => c"ERR the filter would be larger than max-filter-bytes; lower its capacity or raise that setting (to at most 240gb)",
        Memory(MemoryError::OutOfMemory) => c"OOM the filter would not fit in memory; it must fit under maxmemory beside the keys that cannot be evicted, and in half of it if keys are evicted",
        ElasticGrowthOption => c"ERR the elastic layout always grows smoothly, so it has no NONSCALING, OVERFILL or EXPANSION; use LAYOUT blocked",
        ElasticRateTooLow => c"ERR the elastic layout takes error rates down to 1e-9; for a lower one use LAYOUT blocked",
        DeletableRateTooLow => c"ERR a filter that can delete takes error rates down to 1e-9; give it a higher ERROR",
        CapacityTooLarge => c"ERR the capacity is above 2^39, which no filter within max-filter-bytes can hold",
        RedisBloomOption => c"ERR the redisbloom layout has no OVERFILL, WINDOW or SEED; use LAYOUT blocked",
        CuckooOption => c"ERR RedisBloom's cuckoo format has no WINDOW or SEED; omit them, or change the layout setting",
        CuckooLayerTooLarge => c"ERR the filter's next layer would pass 4 GiB, where RedisBloom's cuckoo format loses items",
        TooManyProbes => c"ERR the call's items times the filter's layers are more than 134217728; split the data over several calls",
        GrowthMismatch => c"ERR the filters differ in NONSCALING, OVERFILL or EXPANSION, so their layers differ in size",
        UnionExceedsRate => c"ERR the union would exceed the error rate; create the filters with a capacity that covers their union",
        UnsupportedOperation => c"ERR the filter's layout does not support this command",
        Incomplete => c"ERR the filter is half-loaded; send the rest of its chunks with BF.LOADCHUNK, or delete it",
        BadData => c"ERR received bad data",
        BadChecksum => c"ERR received bad data: the checksum is wrong, so the chunk is damaged or belongs to another filter",
        NoSuchOffset => c"ERR invalid offset - no link found",
        ChunkTooLong => c"ERR invalid chunk - Too big for current filter",
        OutOfOrder => c"ERR wrong iterator; load the chunks of one scan in order, each with the iterator that came with it",
        ScanInterrupted => c"ERR the filter was cleared or replaced during the scan; start again from iterator 0",
})
    }
}

impl From<BulkError> for args::Error {
    fn from(error: BulkError) -> Self {
        Self::Static(match error {
            BulkError::TooManyItems => {
                c"ERR data has more than 1048576 items or lines; split it over several calls"
            }
            BulkError::PartialRecord => c"ERR the length of data must be a multiple of WIDTH",
            BulkError::LengthMismatch { length_sum, data_length } => {
                return Self::from_format(format_args!(
                    "ERR the LENGTHS sum to {length_sum} bytes, but data has {data_length}"
                ));
            }
            BulkError::Utf16 => {
                c"ERR data starts with a UTF-16 byte-order mark; save the file as UTF-8"
            }
            BulkError::BareCarriageReturn { line } => {
                return Self::from_format(format_args!(
                    "ERR line {line} of data has a bare CR; save the file with LF or CRLF line ends"
                ));
            }
            BulkError::InvalidUtf8 { line } => {
                return Self::from_format(format_args!(
                    "ERR line {line} of data is not valid UTF-8; convert the file to UTF-8, or give RAW to use its bytes unchanged"
                ));
            }
            BulkError::Nul { line } => {
                return Self::from_format(format_args!(
                    "ERR line {line} of data has a NUL, so the file is probably compressed, binary or UTF-16; send it as UTF-8 text, or use WIDTH"
                ));
            }
        })
    }
}
