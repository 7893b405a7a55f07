//! The boundaries of calendar periods, in any time zone and from any anchor.

use jiff::civil::{Date, DateTime, datetime};

use jiff::{Timestamp, ToSpan};

use super::counter::UnitSet;
use super::zone::ZoneId;
use crate::base::time::{DurationMillis, UnixMillis};

/// Stored records identify a unit by its index in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CalendarUnit {
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl CalendarUnit {
    pub const ALL: [Self; 6] =
        [Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    pub fn name(self) -> &'static str {
        ["minute", "hour", "day", "week", "month", "year"][self as usize]
    }

    /// An upper bound on a period's length. No zone now changes its offset by more than two hours.
    pub(super) fn max_duration(self) -> DurationMillis {
        let days = |count: i64| DurationMillis::DAY * count + DurationMillis::HOUR * 2;
        [DurationMillis::MINUTE, DurationMillis::HOUR, days(1), days(7), days(31), days(366)]
            [self as usize]
    }
}

/// The calendar period that contains some time, relative to that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CalendarPeriod {
    /// Log entries younger than this are in the period.
    pub lookback: DurationMillis,
    /// The time until the period ends.
    pub remaining: DurationMillis,
}

/// By default periods begin at midnight UTC, weeks on Monday and years on 1 January.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calendar {
    pub zone: ZoneId,
    /// A time at which some period began.
    pub anchor: Option<UnixMillis>,
}

/// The calendar rules of a call without their limits, in the form that a key stores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CalendarRules {
    pub units: UnitSet,
    pub calendar: Calendar,
}

impl Calendar {
    /// The default.
    pub const UTC: Calendar = Calendar { zone: ZoneId(0), anchor: None };

    /// The start of the year 9999, after which date arithmetic can overflow.
    pub const MAX_ANCHOR: UnixMillis = UnixMillis(253_370_764_800_000);

    /// Returns the period of `unit` that contains `now`.
    pub(super) fn get_period(&self, unit: CalendarUnit, now: UnixMillis) -> CalendarPeriod {
        // The boundaries are unknown only within a year of the last representable date.
        let boundaries = self.find_boundaries(unit, now).ok().flatten();
        let [start, end] = boundaries.unwrap_or([now, now + unit.max_duration()]);
        CalendarPeriod {
            lookback: (now - start + DurationMillis::MILLISECOND).min(unit.max_duration()),
            remaining: (end - now).min(unit.max_duration()),
        }
    }

    /// Returns the start and the end of the period of `unit` that contains `now`.
    fn find_boundaries(
        &self,
        unit: CalendarUnit,
        now: UnixMillis,
    ) -> Result<Option<[UnixMillis; 2]>, jiff::Error> {
        /// A Monday and a first of January.
        const DEFAULT_ANCHOR: DateTime = datetime(2001, 1, 1, 0, 0, 0, 0);
        let zone = self.zone.to_time_zone();
        let to_local = |time: UnixMillis| {
            Timestamp::from_millisecond(time.0).map(|time| zone.to_datetime(time))
        };
        let anchor = self.anchor.map_or(Ok(DEFAULT_ANCHOR), to_local)?;
        let local_now = to_local(now)?;
        if let CalendarUnit::Minute | CalendarUnit::Hour = unit {
            // These use the current offset, so an hour that repeats when DST ends is two periods.
            let elapsed = local_now.duration_since(anchor).as_nanos().div_euclid(1_000_000) as i64;
            let start = now - DurationMillis(elapsed.rem_euclid(unit.max_duration().0));
            return Ok(Some([start, start + unit.max_duration()]));
        }
        // A skipped local time moves forward by the gap, and a repeated one means its first occurrence.
        let get_start = |period_offset| {
            let date = get_start_date(unit, anchor.date(), local_now.date(), period_offset)?;
            let start = zone.to_timestamp(date.to_datetime(anchor.time()))?;
            Ok::<_, jiff::Error>(UnixMillis(start.as_millisecond()))
        };
        // The previous period is tried too: a DST gap can move its start past midnight.
        for period_offset in -1..=2 {
            let end = get_start(period_offset)?;
            if end > now {
                return Ok(Some([get_start(period_offset - 1)?.min(now), end]));
            }
        }
        Ok(None)
    }
}

/// Returns the date that corresponds to `anchor` in the day, week, month or year that is
/// `period_offset` periods after the one of `today`.
fn get_start_date(
    unit: CalendarUnit,
    anchor: Date,
    today: Date,
    period_offset: i64,
) -> Result<Date, jiff::Error> {
    let years = i64::from(today.year() - anchor.year());
    let months = 12 * years + i64::from(today.month() - anchor.month());
    // Always adding to `anchor` maps the 31st to 28 February and then back to 31 March.
    match unit {
        CalendarUnit::Year => anchor.checked_add((years + period_offset).years()),
        CalendarUnit::Month => anchor.checked_add((months + period_offset).months()),
        CalendarUnit::Week => {
            let days_into_week = i64::from(today.weekday().since(anchor.weekday()));
            today.checked_add((7 * period_offset - days_into_week).days())
        }
        CalendarUnit::Day | CalendarUnit::Hour | CalendarUnit::Minute => {
            today.checked_add(period_offset.days())
        }
    }
}
