//! The parameters of a new filter, and their bounds.

use super::error::{FilterError, Result};
use super::seed::Seed;
use super::window::WindowSpec;
use crate::base::memory::{AllocationRequest, MemoryLimit};

/// The largest filter that a dump's iterator can address. No setting raises it.
pub const MAX_BYTES: u64 = 240 << 30;
pub const MIN_ERROR_RATE: f64 = 1e-20;
/// Higher rates count as this one, as in RedisBloom.
pub const MAX_ERROR_RATE: f64 = 0.25;
/// RedisBloom's bound.
pub const MAX_EXPANSION: u16 = 32768;

/// The resolved parameters of a new filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    pub error_rate: f64,
    pub capacity: u64,
    /// The ratio of each Bloom layer's capacity to the previous one's. Unused unless the filter grows, but
    /// RedisBloom always stores it.
    pub expansion: u16,
    pub when_full: WhenFull,
    /// Whether `expansion` or `when_full` comes from the command and not from a setting.
    pub has_explicit_growth: bool,
    pub window: Option<WindowSpec>,
    /// `None` for a random one.
    pub seed: Option<Seed>,
    /// Deletable filters use these instead of `expansion` and `when_full`.
    pub cuckoo_parameters: CuckooParameters,
}

/// The elastic layout reports these, but uses only an `expansion` of 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CuckooParameters {
    pub bucket_size: u16,
    pub max_iterations: u16,
    /// 0 for a filter that does not grow.
    pub expansion: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Grow,
    Reject,
    /// Keep accepting items, at a rising error rate.
    Overfill,
}

/// Checks `request` against [`MAX_BYTES`] and `limit`.
pub(super) fn check_allocation(limit: &dyn MemoryLimit, request: AllocationRequest) -> Result<()> {
    if request.value_bytes > MAX_BYTES {
        return Err(FilterError::TOO_LARGE);
    }
    Ok(limit.check_allocation(request)?)
}
