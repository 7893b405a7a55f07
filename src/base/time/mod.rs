//! Timestamps and durations in milliseconds, and the handling of wall-clock jumps.

mod clock;
mod units;

pub use clock::{ClockReading, Now, SteadyClock};
pub use units::{DurationMillis, NANOS_PER_MILLI, Period, UnixMillis};
