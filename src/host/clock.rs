//! The process's [`SteadyClock`], fed by the system's clocks.
//!
//! The server's cached time is not used: it is frozen inside `MULTI` and Lua, and testing whether a
//! command runs there costs more than reading a clock.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{self, SystemTime, UNIX_EPOCH};

use crate::base::time::{ClockReading, NANOS_PER_MILLI, Now, SteadyClock, UnixMillis};

/// Between wall-clock readings, module time is computed from the monotonic clock alone.
const WALL_READING_INTERVAL_NANOS: i64 = NANOS_PER_MILLI;

struct ProcessClock {
    origin: LazyLock<time::Instant>,
    steady: Mutex<SteadyClock>,
    /// A copy of `steady`'s offset, which commands read without the lock.
    offset_nanos: AtomicI64,
    /// The monotonic time at which the wall clock is next read.
    next_wall_reading_nanos: AtomicI64,
    last_skew_millis: AtomicI64,
}

static CLOCK: ProcessClock = ProcessClock {
    origin: LazyLock::new(time::Instant::now),
    steady: Mutex::new(SteadyClock::UNSET),
    offset_nanos: AtomicI64::new(0),
    next_wall_reading_nanos: AtomicI64::new(0),
    last_skew_millis: AtomicI64::new(0),
};

#[inline]
fn read_monotonic_nanos() -> i64 {
    to_nanos(CLOCK.origin.elapsed())
}

fn read_wall_nanos() -> i64 {
    to_nanos(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

#[inline]
fn to_nanos(duration: time::Duration) -> i64 {
    duration.as_secs() as i64 * 1_000_000_000 + i64::from(duration.subsec_nanos())
}

/// The time by which the server expires keys.
pub fn get_wall_time() -> UnixMillis {
    UnixMillis::from_nanos(read_wall_nanos())
}

/// Module time, in Unix nanoseconds.
#[inline]
pub fn now_nanos() -> i64 {
    match read_monotonic_nanos() {
        monotonic if monotonic < CLOCK.next_wall_reading_nanos.load(Relaxed) => {
            monotonic + CLOCK.offset_nanos.load(Relaxed)
        }
        _ => read_both_clocks(),
    }
}

#[inline]
pub fn now() -> Now {
    let time = UnixMillis::from_nanos(now_nanos());
    Now { time, last_skew_time: UnixMillis(CLOCK.last_skew_millis.load(Relaxed)) }
}

/// Must be called with the `write_time` of every loaded value and every replayed write.
pub fn detect_clock_skew(write_time: UnixMillis) {
    let now = now();
    if now.is_skewed(write_time) {
        CLOCK.last_skew_millis.store(now.time.0, Relaxed);
    }
}

#[cold]
fn read_both_clocks() -> i64 {
    let mut clock = CLOCK.steady.lock().unwrap_or_else(PoisonError::into_inner);
    let reading = ClockReading { wall: read_wall_nanos(), monotonic: read_monotonic_nanos() };
    let has_jumped_backward = clock.observe(reading);
    let nanos = reading.monotonic + clock.offset();
    if has_jumped_backward {
        CLOCK.last_skew_millis.store(UnixMillis::from_nanos(nanos).0, Relaxed);
    }
    CLOCK.offset_nanos.store(clock.offset(), Relaxed);
    CLOCK.next_wall_reading_nanos.store(reading.monotonic + WALL_READING_INTERVAL_NANOS, Relaxed);
    nanos
}
