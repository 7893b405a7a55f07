//! Module time: the one clock rule for limiters, throttles and windows.
//!
//! 1. Module time follows a forward wall-clock jump immediately. The jump counts as elapsed time.
//! 2. After a backward jump, module time advances by the monotonic clock. So no client waits for
//!    the wall clock to catch up, and reverting the jump changes nothing.
//! 3. If the backward jump persists for an hour, module time follows it.
//! 4. A key can then have a future timestamp, as can one that another server wrote. Its history is
//!    rewound to the latest time at which it can have been written.
//!
//! ```text
//! wall clock    12:00  10:00  10:01  12:02  12:03      a backward jump that is reverted
//! module time   12:00  12:00  12:01  12:02  12:03
//! ```
//!
//! Rejected: advancing module time to a key's future timestamp. One key from a wrong clock would
//! then expire the history of every other key.

use super::units::{DurationMillis, NANOS_PER_MILLI, UnixMillis};

/// Module time follows a backward wall-clock jump only after the jump has persisted this long.
const BACKWARD_JUMP_TIMEOUT_NANOS: i64 = DurationMillis::HOUR.0 * NANOS_PER_MILLI;

/// A further backward jump of this size restarts the timeout. Smaller ones are jitter, or the time
/// between reading the two clocks.
const MIN_JUMP_NANOS: i64 = DurationMillis::SECOND.0 * NANOS_PER_MILLI;

/// System clocks count nanoseconds in 63 bits, so none has ever shown a later time (2262).
const MAX_CLOCK_TIME: UnixMillis = UnixMillis::from_nanos(i64::MAX);

/// Both system clocks in nanoseconds, the wall clock read first.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    pub wall: i64,
    pub monotonic: i64,
}

/// Maintains the offset from monotonic time to module time.
#[derive(Debug)]
pub struct SteadyClock {
    offset: i64,
    /// The first reading after the backward jump that is in effect.
    backward_jump: Option<ClockReading>,
}

impl ClockReading {
    fn offset(self) -> i64 {
        self.wall - self.monotonic
    }
}

impl SteadyClock {
    pub const UNSET: SteadyClock = SteadyClock { offset: i64::MIN, backward_jump: None };

    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Updates the offset from `reading`. Returns whether module time jumped backward.
    pub fn observe(&mut self, reading: ClockReading) -> bool {
        self.offset = self.offset.max(reading.offset());
        if self.offset - reading.offset() < NANOS_PER_MILLI {
            self.backward_jump = None;
            return false;
        }
        let same_jump =
            self.backward_jump.filter(|jump| jump.offset() - reading.offset() < MIN_JUMP_NANOS);
        let jump = *self.backward_jump.insert(same_jump.unwrap_or(reading));
        let is_timed_out = reading.monotonic - jump.monotonic >= BACKWARD_JUMP_TIMEOUT_NANOS;
        if is_timed_out {
            *self = SteadyClock { offset: reading.offset(), backward_jump: None };
        }
        is_timed_out
    }
}

/// The current module time, as a command reads it.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub time: UnixMillis,
    /// The last time at which a key with a future timestamp arrived, or module time jumped
    /// backward. Every key with a future timestamp was written by then.
    pub last_skew_time: UnixMillis,
}

impl Now {
    /// A `Now` without a record of clock skew.
    pub const fn from_time(time: UnixMillis) -> Now {
        Now { time, last_skew_time: time }
    }

    /// Whether `write_time` came from a clock that was too far forward. A time after
    /// `MAX_CLOCK_TIME` was set deliberately, as in the stored samples, and such a key's time is
    /// frozen until its next write.
    pub fn is_skewed(self, write_time: UnixMillis) -> bool {
        self.time < write_time && write_time <= MAX_CLOCK_TIME
    }

    /// If `write_time` is in the future, the time to rewind the key to.
    #[inline]
    pub fn get_rewind_time(self, write_time: UnixMillis) -> Option<UnixMillis> {
        (write_time > self.time).then(|| match self.is_skewed(write_time) {
            true => self.last_skew_time.min(self.time),
            false => self.time,
        })
    }

    /// The current time on the clock of a key last written at `write_time`. A read uses it, and so
    /// returns the same result as if the key had been rewound.
    #[inline]
    pub fn to_key_time(self, write_time: UnixMillis) -> UnixMillis {
        self.get_rewind_time(write_time)
            .map_or(self.time, |rewind_time| write_time + (self.time - rewind_time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = DurationMillis::MINUTE.0 * NANOS_PER_MILLI;

    /// Module time at each pair of monotonic and wall minutes.
    fn get_module_minutes(readings: &[(i64, i64)]) -> Vec<i64> {
        let mut clock = SteadyClock::UNSET;
        let time = |&(monotonic, wall): &(i64, i64)| {
            clock.observe(ClockReading { wall: wall * MINUTE, monotonic: monotonic * MINUTE });
            monotonic + clock.offset() / MINUTE
        };
        readings.iter().map(time).collect()
    }

    #[test]
    fn a_backward_jump_reverted_within_an_hour_has_no_effect() {
        assert_eq!(
            get_module_minutes(&[(0, 500), (1, 381), (60, 440), (61, 561)]),
            [500, 501, 560, 561]
        );
    }

    #[test]
    fn a_forward_jump_applies_immediately_and_a_backward_jump_after_an_hour() {
        assert_eq!(
            get_module_minutes(&[(0, 500), (1, 900), (2, 502), (62, 562)]),
            [500, 900, 901, 562]
        );
    }

    #[test]
    fn each_backward_jump_restarts_the_timeout() {
        assert_eq!(
            get_module_minutes(&[(0, 500), (1, 500), (50, 300), (109, 359)]),
            [500, 501, 550, 609]
        );
    }

    #[test]
    fn a_future_timestamp_is_rewound_to_the_last_skew_time() {
        let now = Now { time: UnixMillis(5000), last_skew_time: UnixMillis(4000) };
        assert_eq!(now.to_key_time(UnixMillis(9000)), UnixMillis(10_000));
        assert_eq!(now.to_key_time(UnixMillis(4500)), now.time);
    }
}
