//! The filters' errors. `commands::filter::errors` maps them to replies.

use crate::base::codec::DecodeError;
use crate::base::memory::MemoryError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterError {
    /// A non-scaling filter has reached its capacity.
    Full,
    /// The filter has reached this maximum layer count.
    TooManyLayers(usize),
    /// The item has reached this maximum copy count.
    TooManyCopies(u64),
    Memory(MemoryError),
    /// `NONSCALING`, `OVERFILL` or `EXPANSION` for the elastic layout.
    ElasticGrowthOption,
    ElasticRateTooLow,
    DeletableRateTooLow,
    CapacityTooLarge,
    /// `OVERFILL`, `WINDOW` or `SEED` for the redisbloom layout.
    RedisBloomOption,
    /// `WINDOW` or `SEED` for the cuckoo layout.
    CuckooOption,
    /// The next cuckoo layer would exceed 4 GiB.
    CuckooLayerTooLarge,
    /// A bulk command would block the server for too long.
    TooManyProbes,
    /// The filters of a merge have layers of different sizes.
    GrowthMismatch,
    /// The union of a merge would exceed the error rate.
    UnionExceedsRate,
    /// The layout does not implement the method.
    UnsupportedOperation,
    /// A dump is partly loaded, so a query could give a false negative.
    Incomplete,
    /// A header or chunk that does not decode.
    BadData,
    BadChecksum,
    /// A chunk that lies outside the filter.
    NoSuchOffset,
    /// A chunk that runs past the end of its layer.
    ChunkTooLong,
    /// A chunk other than the one that comes next.
    OutOfOrder,
    /// The filter was cleared or replaced during a scan.
    ScanInterrupted,
}

pub type Result<T> = std::result::Result<T, FilterError>;

impl FilterError {
    pub const TOO_LARGE: Self = Self::Memory(MemoryError::TooLarge);
}

impl From<MemoryError> for FilterError {
    fn from(error: MemoryError) -> Self {
        Self::Memory(error)
    }
}

impl From<DecodeError> for FilterError {
    fn from(_: DecodeError) -> Self {
        Self::BadData
    }
}
