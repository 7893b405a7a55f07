//! Token buckets, and the exact arithmetic that they share with `CL.THROTTLE`.
//!
//! A bucket stores its *level*: the tokens that have been used and not yet refilled. So its usage
//! survives a change of capacity, and a level above the capacity is a debt.
//!
//! Levels are in *ticks*. One token is `period` ticks, and `count` ticks are refilled in each time
//! unit, so no rounding occurs. At 5 tokens per 1,000 ms, a token is 1,000 ticks and takes 200 ms.

use std::num::NonZeroU64;

use crate::base::time::{DurationMillis, Period};

/// The maximum number of `BUCKET` rules in one call.
pub const MAX_CALL_BUCKETS: usize = 4;

/// The maximum number of buckets that calls can have in use on one key.
pub const MAX_KEY_BUCKETS: usize = 16;

pub type Ticks = u128;

/// `count` tokens for each `period`. Its time unit is that of `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RefillRate {
    pub count: NonZeroU64,
    pub period: u64,
}

impl RefillRate {
    #[inline]
    pub fn to_ticks(self, tokens: u64) -> Ticks {
        Ticks::from(tokens) * Ticks::from(self.period)
    }

    /// Returns the number of tokens that are wholly or partly used at `level`.
    #[inline]
    pub fn count_used_tokens(self, level: Ticks) -> u64 {
        level.div_ceil(self.period.into()).try_into().unwrap_or(u64::MAX)
    }

    /// Returns the ticks that are refilled in `elapsed`.
    #[inline]
    pub fn get_refill(self, elapsed: u64) -> Ticks {
        Ticks::from(elapsed) * Ticks::from(self.count.get())
    }

    /// Returns the time in which `ticks` are refilled, rounded up.
    #[inline]
    pub fn get_refill_time(self, ticks: Ticks) -> u64 {
        ticks.div_ceil(self.count.get().into()) as u64
    }
}

/// The functions for `BUCKET` rules, whose time unit is the millisecond.
impl RefillRate {
    pub fn from_millis(count: NonZeroU64, period: Period) -> RefillRate {
        RefillRate { count, period: period.duration().0 as u64 }
    }

    /// Whether an empty bucket of `capacity` is full again within the longest period.
    pub fn can_refill(self, capacity: u64) -> bool {
        self.to_ticks(capacity) <= self.get_refill(Period::MAX.duration().0 as u64)
    }

    /// A level saturates at the longest booking delay plus the longest refill.
    #[inline]
    pub(super) fn get_max_level(self) -> Ticks {
        self.get_refill(2 * Period::MAX.duration().0 as u64)
    }
}

/// The rates of a call's `BUCKET` rules, from index 0 on.
pub type CallBuckets = [Option<RefillRate>; MAX_CALL_BUCKETS];

/// It is packed so that one fits inside a limiter, and because `u128` needs more alignment than
/// the server's allocator guarantees.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed)]
pub struct Bucket {
    /// The rate of the last call that used this bucket. Its period identifies the bucket.
    pub rate: RefillRate,
    /// The level at the limiter's clock. It includes what will be refilled before the last booking.
    pub level: Ticks,
}

impl Bucket {
    #[inline]
    pub fn get_level_after(self, elapsed: DurationMillis) -> Ticks {
        self.level.saturating_sub(self.rate.get_refill(elapsed.0 as u64))
    }

    /// Returns the time until the level is 0.
    #[inline]
    pub fn get_time_to_full(self) -> DurationMillis {
        DurationMillis(self.rate.get_refill_time(self.level) as i64)
    }
}
