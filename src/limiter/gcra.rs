//! The generic cell rate algorithm, with redis-cell's state and replies.
//!
//! The state is the theoretical arrival time (TAT), at which the bucket is full again. Each unit adds one
//! emission interval to it, and a call is denied if the TAT would then be more than `capacity` intervals
//! in the future.
//!
//! The arithmetic is that of [`RefillRate`] with nanoseconds as the time unit, and is exact. Only the
//! stored TAT is rounded, and always up. A *level* is the tokens used and not yet refilled, in ticks
//! (see [`super::bucket`]).

use std::num::NonZeroU64;

use super::bucket::RefillRate;
use crate::base::time::{NANOS_PER_MILLI, Period};

/// A Unix time or a duration, in nanoseconds.
pub type Nanos = u64;

const NANOS_PER_SECOND: Nanos = 1_000_000_000;

/// Durations fit in 63 bits, as in redis-cell, so that adding one to a Unix time cannot overflow.
const MAX_DURATION_NANOS: Nanos = i64::MAX as Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaError {
    /// `count` is 0, or more than one per nanosecond.
    RateOutOfRange,
    /// The bucket would take over 292 years to refill.
    BurstTooLarge,
    /// `quantity` would take over 292 years to refill.
    QuantityTooLarge,
}

/// A request for `quantity` units from a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    capacity: u64,
    rate: RefillRate,
    /// Negative for a refund.
    quantity: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThrottleResult {
    pub limited: bool,
    pub capacity: u64,
    pub remaining: u64,
    /// `None` if the call was allowed or can never be.
    pub retry_after_seconds: Option<u64>,
    pub reset_after_seconds: u64,
    /// The state to store, if it changed.
    pub new_tat: Option<Nanos>,
}

impl Throttle {
    pub fn new(
        max_burst: u64,
        count: u64,
        period: Period,
        quantity: i64,
    ) -> Result<Throttle, QuotaError> {
        let period = (period.duration().0 * NANOS_PER_MILLI) as Nanos;
        let count = NonZeroU64::new(count).filter(|count| count.get() <= period);
        let rate = RefillRate { count: count.ok_or(QuotaError::RateOutOfRange)?, period };
        let is_in_range = |tokens| rate.to_ticks(tokens) <= rate.get_refill(MAX_DURATION_NANOS);
        let capacity = max_burst.saturating_add(1);
        is_in_range(capacity).ok_or(QuotaError::BurstTooLarge)?;
        is_in_range(quantity.unsigned_abs()).ok_or(QuotaError::QuantityTooLarge)?;
        Ok(Throttle { capacity, rate, quantity })
    }

    #[inline]
    pub fn evaluate(self, tat: Option<Nanos>, now: Nanos) -> ThrottleResult {
        let Throttle { capacity, rate, quantity } = self;
        let (max_level, increment) =
            (rate.to_ticks(capacity), rate.to_ticks(quantity.unsigned_abs()));
        let old_tat_offset = tat.map_or(0, |time| time.saturating_sub(now));
        // The token count is clamped at 0, whatever clock or rate the TAT was written under.
        let old_level = rate.get_refill(old_tat_offset).min(max_level);
        let requested_level =
            if quantity < 0 { old_level.saturating_sub(increment) } else { old_level + increment };
        let limited = requested_level > max_level;
        let level = if limited { old_level } else { requested_level };
        let tat_offset = rate.get_refill_time(level);
        ThrottleResult {
            limited,
            capacity,
            remaining: capacity - rate.count_used_tokens(level),
            retry_after_seconds: (limited && increment <= max_level).then(|| {
                rate.get_refill_time(requested_level - max_level).div_ceil(NANOS_PER_SECOND)
            }),
            reset_after_seconds: tat_offset.div_ceil(NANOS_PER_SECOND),
            new_tat: (tat_offset != old_tat_offset).then(|| now.saturating_add(tat_offset)),
        }
    }
}
