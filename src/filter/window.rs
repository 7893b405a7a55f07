//! The time state of a filter whose items expire.
//!
//! Items belong to *generations*. A generation accepts items for a quarter of the window and
//! expires one window later, so an item lives for 1 to 1.25 windows and at most five generations
//! are live. Adding an item again renews it: it moves to the newest generation.
//!
//! ```text
//! start      end                                      expiry
//! |-- W/4 --|------------------- W -------------------|
//! ```
//!
//! Only an [`Advance`] changes state based on the time, so replicating each one makes every add
//! deterministic.

use crate::base::time::{DurationMillis, Now, UnixMillis};

pub const GENERATION_COUNT: usize = 5;

/// Bounds the magnitude of timestamps and TTLs, so that their sums cannot overflow.
pub const MAX_TIME: UnixMillis = UnixMillis(1 << 53);

/// The maximum `length` of a stored filter. It exceeds the commands' limit of 3660 days.
const MAX_LENGTH: DurationMillis = DurationMillis(1 << 40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowSpec {
    pub length: DurationMillis,
    /// The key's TTL after each add, or zero if adds set no TTL.
    pub idle_ttl: DurationMillis,
    /// False under `NORENEW`, where adding an item that is present changes nothing.
    pub renews: bool,
}

impl WindowSpec {
    pub fn is_valid(&self) -> bool {
        (DurationMillis::MILLISECOND..=MAX_LENGTH).contains(&self.length)
            && (0..=MAX_TIME.0).contains(&self.idle_ttl.0)
    }

    /// The minimum expiry time of the key after an add at `add_time`. The key must not expire
    /// within an item's window.
    pub fn get_min_expiry(&self, add_time: UnixMillis) -> UnixMillis {
        add_time + self.length.max(self.idle_ttl)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub spec: WindowSpec,
    /// The start of the newest generation. Older generations are timed relative to it, so changing
    /// it shifts all of them.
    pub start_time: UnixMillis,
    /// Contiguous generations can start between two milliseconds. The newest one started this many
    /// quarter milliseconds (0 to 3) before `start_time`.
    pub start_offset_quarters: u8,
}

/// A time-dependent state change of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advance {
    /// Drops the generations that have expired by this time, and starts a new one if the newest has
    /// ended.
    To(UnixMillis),
    /// Drops the generations that have expired by this time. Needs no additional memory.
    Sweep(UnixMillis),
    /// Shifts a future `start_time` back to this time. [`Advance::To`] must not do that for an old
    /// timestamp, which may come from an AOF that a client replays between real-time adds.
    Rewind(UnixMillis),
}

impl Window {
    pub fn new(spec: WindowSpec, start_time: UnixMillis) -> Window {
        Window { spec, start_time, start_offset_quarters: 0 }
    }

    /// The time since the newest generation started, in quarter milliseconds. In this unit a
    /// generation lasts `spec.length`.
    #[inline]
    fn get_elapsed_quarters(&self, time: UnixMillis) -> i64 {
        4 * (time - self.start_time).0 + i64::from(self.start_offset_quarters)
    }

    /// The number of contiguous generations that have started after the newest one, by `time`.
    #[inline]
    pub fn count_elapsed_generations(&self, time: UnixMillis) -> u64 {
        if self.is_closed(time) {
            (self.get_elapsed_quarters(time) / self.spec.length.0) as u64
        } else {
            0
        }
    }

    /// Advances `start_time` by `generation_count` contiguous generations.
    pub fn rotate(&mut self, generation_count: u64) {
        let quarters =
            generation_count as i64 * self.spec.length.0 - i64::from(self.start_offset_quarters);
        self.start_offset_quarters = (-quarters).rem_euclid(4) as u8;
        self.start_time += DurationMillis((quarters + i64::from(self.start_offset_quarters)) / 4);
    }

    /// How long a generation accepts items: a quarter of the window, rounded up.
    #[inline]
    pub fn generation_duration(&self) -> DurationMillis {
        const GENERATIONS_PER_WINDOW: i64 = GENERATION_COUNT as i64 - 1;
        (self.spec.length + DurationMillis(GENERATIONS_PER_WINDOW - 1)) / GENERATIONS_PER_WINDOW
    }

    /// The time from a generation's start to its expiry.
    #[inline]
    pub fn generation_lifetime(&self) -> DurationMillis {
        self.generation_duration() + self.spec.length
    }

    #[inline]
    pub fn is_closed(&self, time: UnixMillis) -> bool {
        self.get_elapsed_quarters(time) >= self.spec.length.0
    }

    /// Converts `now` to this window's time base.
    #[inline]
    pub fn to_window_time(&self, now: Now) -> UnixMillis {
        now.to_key_time(self.start_time)
    }

    /// The rewind to apply if `start_time` is in the future.
    #[inline]
    pub fn get_rewind(&self, now: Now) -> Option<Advance> {
        now.get_rewind_time(self.start_time).map(Advance::Rewind)
    }
}
