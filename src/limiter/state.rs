//! The state of one key, and when the key expires.

use super::counter::Counter;
use super::encoding::{Durations, LimiterEncoding};
use super::history::History;
use super::ids::IdTable;
use super::log::{Log, LogView};
use super::retention::Retention;
use crate::base::cpu::prefetch_all;
use crate::base::memory::{DefragContext, HeapUsage};
use crate::base::time::{DurationMillis, UnixMillis};

#[derive(Clone, Debug)]
pub struct Limiter {
    /// The time of the last change.
    pub(super) clock: UnixMillis,
    pub(super) encoding: LimiterEncoding,
}

const _: () = assert!(size_of::<Limiter>() <= 48);

impl Default for Limiter {
    fn default() -> Limiter {
        Limiter::new(UnixMillis(0), Retention::default(), DurationMillis::ZERO)
    }
}

impl Limiter {
    pub(super) fn new(clock: UnixMillis, retention: Retention, lockout: DurationMillis) -> Limiter {
        Limiter {
            clock,
            encoding: LimiterEncoding::Log(Log::EMPTY, Durations::new(retention, lockout)),
        }
    }

    pub fn clock(&self) -> UnixMillis {
        self.clock
    }

    #[inline(always)]
    pub fn ids(&self) -> Option<&IdTable> {
        self.encoding.ids()
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        self.encoding.prefetch();
    }

    /// The first step of [`Self::prefetch`], which waits for no memory but the limiter's own.
    #[inline(always)]
    pub fn prefetch_full_state(&self) {
        self.encoding.as_full().inspect(|&state| prefetch_all(std::slice::from_ref(state)));
    }

    #[inline(always)]
    pub(super) fn get_last_booking(&self) -> Option<UnixMillis> {
        self.encoding.bookings()?.last()
    }

    /// Returns the retention at `time`, which is not before the clock. A booking uses its period at
    /// its slot, so the retention starts to elapse only at the last booking.
    #[inline(always)]
    pub(super) fn get_retention(&self, time: UnixMillis) -> Retention {
        let elapsed = time - self.get_last_booking().unwrap_or(self.clock);
        self.encoding.durations().retention().to_advanced(elapsed.max(DurationMillis::ZERO))
    }

    /// Returns the remaining time of the lockout at `time`, which is not before the clock.
    #[inline]
    pub(super) fn get_lockout(&self, time: UnixMillis) -> DurationMillis {
        (self.clock + self.encoding.durations().lockout() - time).max(DurationMillis::ZERO)
    }

    #[inline]
    pub(super) fn log(&self) -> LogView<'_> {
        self.encoding.log().view(self.clock)
    }

    #[inline]
    pub(super) fn history(&self) -> History<'_> {
        History { log: self.log(), bookings: self.encoding.bookings() }
    }

    /// Returns `counter` as it will be once the clock has been rewound to `new_clock`.
    ///
    /// Its end is a calendar boundary and is not shifted: it would then fall before the real boundary
    /// and grant an extra quota. It is only clamped to one period after `new_clock`. So bookings,
    /// which are shifted, can enter or leave its period.
    #[cold]
    pub(super) fn get_rewound_counter(&self, counter: &Counter, new_clock: UnixMillis) -> Counter {
        let skew = self.clock - new_clock;
        let end = counter.end().min(new_clock + counter.unit.max_duration());
        let sum_bookings = |end: UnixMillis| {
            self.history().sum_between(self.clock, end - DurationMillis::MILLISECOND)
        };
        let used = counter.used().saturating_sub(sum_bookings(counter.end()));
        let used = used.saturating_add(sum_bookings(end + skew));
        Counter::new(counter.unit, used, counter.first_charge() - skew, end)
    }

    /// Returns the time of the newest log entry.
    #[inline(always)]
    pub(super) fn get_last_entry_time(&self) -> Option<UnixMillis> {
        self.encoding.log().last(self.clock)
    }

    /// Returns the time at which the key must expire: `current_expiry` if that is still valid, or
    /// else a new time that includes slack.
    #[inline(always)]
    pub fn get_expiry(&self, current_expiry: Option<UnixMillis>) -> UnixMillis {
        let retention = self.get_retention(self.clock);
        let log_lifetime = self.get_last_entry_time().map_or(DurationMillis::ZERO, |time| {
            retention.get_remaining_lifetime(self.clock - time)
        });
        let mut earliest = self.clock + log_lifetime.max(self.get_lockout(self.clock));
        let mut slack = get_expiry_slack(retention.period);
        if !matches!(self.encoding, LimiterEncoding::Log(..)) {
            if let Some(slot) = self.get_last_booking() {
                earliest =
                    earliest.max(slot + retention.get_remaining_lifetime(DurationMillis::ZERO));
            }
            if let Some(ids) = self.encoding.ids() {
                earliest = earliest.max(ids.get_min_expiry());
            }
            for counter in self.encoding.counters() {
                earliest = earliest.max(counter.end());
            }
            for bucket in self.encoding.buckets() {
                earliest = earliest.max(self.clock + bucket.get_time_to_full());
            }
            slack = slack.max(DurationMillis::SECOND);
        }
        let latest = earliest + slack;
        current_expiry.filter(|time| (earliest..=latest).contains(time)).unwrap_or(latest)
    }
}

impl HeapUsage for Limiter {
    #[inline]
    fn heap_bytes(&self) -> u64 {
        self.encoding.heap_bytes()
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        self.encoding.defrag(defrag_context);
    }
}

/// Returns how long a key may outlive its contents, so that a busy key seldom updates its TTL: one
/// second, clamped to between 1/64 and 1/16 of `period`.
fn get_expiry_slack(period: DurationMillis) -> DurationMillis {
    (period / 16).min(DurationMillis::SECOND).max(period / 64)
}
