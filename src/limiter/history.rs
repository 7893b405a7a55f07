//! Queries over a key's log and bookings together, as one sequence of entries.

use super::calendar::{CalendarPeriod, CalendarUnit};
use super::counter::Counter;
use super::log::{LogEntry, LogView, SegmentedLog};
use crate::base::time::{DurationMillis, UnixMillis};

/// Every booking is later than every entry of the log.
pub struct History<'a> {
    pub log: LogView<'a>,
    pub bookings: Option<&'a SegmentedLog>,
}

impl History<'_> {
    #[inline]
    pub fn total_units(&self) -> u128 {
        self.log.units() + self.bookings.map_or(0, SegmentedLog::units)
    }

    /// Returns the units later than `start` and not later than `end`. No log entry is after `end`.
    #[inline]
    pub fn sum_between(&self, start: UnixMillis, end: UnixMillis) -> u64 {
        let booked = self.bookings.map_or(0, |all| all.sum_after(start) - all.sum_after(end));
        (self.log.sum_after(start) + booked).try_into().unwrap_or(u64::MAX)
    }

    /// Returns the units at exactly `time`.
    pub fn get_units_at(&self, time: UnixMillis) -> u64 {
        self.log.get_units_at(time)
            + self.bookings.map_or(0, |bookings| bookings.get_units_at(time))
    }

    /// Returns the time of the newest entry that must expire for at most `max_units` to remain.
    #[inline]
    pub fn find_limiting_time(&self, max_units: u64) -> Option<UnixMillis> {
        match u128::from(max_units).checked_sub(self.bookings.map_or(0, SegmentedLog::units)) {
            Some(max_log_units) => self.log.find_limiting_time(max_log_units as u64),
            None => self.bookings?.find_limiting_time(max_units),
        }
    }

    /// Like [`Self::find_limiting_time`], as if the units of `excluded` had been refunded.
    pub fn find_limiting_time_excluding(
        &self,
        max_units: u64,
        excluded: LogEntry,
    ) -> Option<UnixMillis> {
        let unaffected = self.find_limiting_time(max_units).filter(|&time| time > excluded.time);
        unaffected.or_else(|| self.find_limiting_time(max_units + excluded.units))
    }

    /// Creates the counter for `period`, which contains `now`, from the entries in that period.
    pub fn create_counter(
        &self,
        unit: CalendarUnit,
        period: CalendarPeriod,
        now: UnixMillis,
    ) -> Counter {
        let (cutoff, end) = (now - period.lookback, now + period.remaining);
        // The log has every charge since its oldest entry, but may lack earlier ones of the period.
        let later_units = self.sum_between(cutoff, UnixMillis(i64::MAX / 2));
        let oldest = later_units.checked_sub(1).and_then(|units| self.find_limiting_time(units));
        let first_charge = oldest.map_or(now, |oldest| oldest.min(now));
        Counter::new(
            unit,
            self.sum_between(cutoff, end - DurationMillis::MILLISECOND),
            first_charge,
            end,
        )
    }
}
