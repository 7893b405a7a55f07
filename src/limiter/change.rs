//! The outcome of a write, with nothing left to decide. Applying it gives the same state on any server.

use super::bucket::CallBuckets;
use super::calendar::{CalendarPeriod, CalendarRules, CalendarUnit};
use super::counter::UnitSet;
use super::ids::{IdFingerprint, Keep};
use crate::base::time::{DurationMillis, Period, UnixMillis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    /// The key's new clock. If it is earlier than the old one, all stored timestamps are rewound.
    pub time: UnixMillis,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Charge(Charge),
    /// Returns `units` of the log entry that is `age` old. A booking's age is negative.
    Refund {
        age: DurationMillis,
        units: u64,
        /// On a key with ids, for how long settlements must take this refund into account.
        tracking_period: Option<DurationMillis>,
    },
    /// Restarts the lease of an open or expired id.
    Renew {
        id: IdFingerprint,
        lease: Period,
        keep: Option<Keep>,
        /// The lockout to start.
        lockout: Option<Period>,
    },
    /// Removes an id. With a `cost`, its charge becomes that cost.
    Settle {
        id: IdFingerprint,
        cost: Option<u64>,
        new_counters: NewCounters,
    },
    /// Sets the remaining time of the lockout.
    SetLockout(Option<Period>),
    /// Only rewinds the stored timestamps.
    Rewind,
    /// Removes a batch of unknown ids.
    Prune,
}

/// The effects of a call or a booking that is not a renewal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    /// The call's longest sliding period, which extends the retention.
    pub period: Option<Period>,
    pub units: u64,
    /// The lockout to start.
    pub lockout: Option<Period>,
    /// If the log has reached its maximum length, the age from which to merge entries.
    pub merge_age: Option<Period>,
    /// For a booking, the time until its slot.
    pub delay: Option<DurationMillis>,
    pub new_counters: NewCounters,
    pub buckets: CallBuckets,
    /// Whether the charge takes a rule to its `WARN` percentage.
    pub triggers_warning: bool,
    pub new_lease: Option<NewLease>,
}

impl Charge {
    /// Whether it has only the first four fields.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.delay.is_none()
            && self.new_lease.is_none()
            && self.new_counters.units.0 == 0
            && self.buckets[0].is_none()
            && !self.triggers_warning
    }
}

/// The counters that a change starts, and their periods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NewCounters {
    units: UnitSet,
    periods: [CalendarPeriod; CalendarUnit::ALL.len()],
}

impl NewCounters {
    pub fn units(&self) -> UnitSet {
        self.units
    }

    pub fn insert(&mut self, unit: CalendarUnit, period: CalendarPeriod) {
        self.units.0 |= 1 << unit as u8;
        self.periods[unit as usize] = period;
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (CalendarUnit, CalendarPeriod)> {
        self.units.iter().map(|unit| (unit, self.periods[unit as usize]))
    }
}

/// Stores the id of a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NewLease {
    pub id: IdFingerprint,
    pub lease: Period,
    pub keep: Keep,
    pub was_allowed: bool,
    pub calendar_rules: CalendarRules,
    /// Whether this is a rebooking, which first returns the id's earlier charge.
    pub replaces_charge: bool,
}
