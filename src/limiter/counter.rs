//! The usage of one calendar unit's running period.

use super::calendar::CalendarUnit;
use crate::base::bits::iter_set_bits;
use crate::base::packed::Packed;
use crate::base::time::{DurationMillis, Period, UnixMillis};

/// Maps the times from 1970 to past the year 10000 to the range of six signed bytes.
const END_BIAS: i64 = Packed::<6>::MAX;

/// It takes 19 bytes, so that two fit inside a limiter.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub unit: CalendarUnit,
    used: Packed<7>,
    /// The Unix time less [`END_BIAS`].
    end: Packed<6>,
    /// `end` minus the time of the first charge.
    duration: Packed<5>,
}

impl Counter {
    /// `used` saturates here, at four times the largest limit.
    pub const MAX_USED: u64 = Packed::<7>::MAX as u64;

    pub fn new(
        unit: CalendarUnit,
        used: u64,
        first_charge: UnixMillis,
        end: UnixMillis,
    ) -> Counter {
        let duration = (end - first_charge).min(Period::MAX.duration());
        let used = Packed::new(used.min(Counter::MAX_USED) as i64);
        Counter {
            unit,
            used,
            end: Packed::new(end.0 - END_BIAS),
            duration: Packed::new(duration.0),
        }
    }

    #[inline]
    pub fn used(&self) -> u64 {
        self.used.get() as u64
    }

    #[inline]
    pub fn end(&self) -> UnixMillis {
        UnixMillis(self.end.get() + END_BIAS)
    }

    /// The counter includes every charge from this time on.
    pub fn first_charge(&self) -> UnixMillis {
        self.end() - DurationMillis(self.duration.get())
    }

    #[inline]
    pub fn add(&mut self, units: u64) {
        self.used = Packed::new((self.used() + units).min(Counter::MAX_USED) as i64);
    }

    pub fn subtract(&mut self, units: u64) {
        self.used = Packed::new(self.used().saturating_sub(units) as i64);
    }
}

/// A set of calendar units, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnitSet(pub u8);

impl UnitSet {
    pub const ALL: UnitSet = UnitSet((1 << CalendarUnit::ALL.len()) - 1);

    #[inline]
    pub fn contains(self, unit: CalendarUnit) -> bool {
        self.0 >> unit as u8 & 1 != 0
    }

    #[inline]
    pub fn difference(self, other: UnitSet) -> UnitSet {
        UnitSet(self.0 & !other.0)
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = CalendarUnit> {
        iter_set_bits(self.0).filter_map(|index| CalendarUnit::ALL.get(index).copied())
    }
}

impl FromIterator<CalendarUnit> for UnitSet {
    #[inline]
    fn from_iter<Units: IntoIterator<Item = CalendarUnit>>(units: Units) -> UnitSet {
        UnitSet(units.into_iter().fold(0, |bits, unit| bits | 1 << unit as u8))
    }
}
