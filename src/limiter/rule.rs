//! Rules, and the costs that calls charge under them.

use super::bucket::RefillRate;
use super::calendar::CalendarUnit;
use crate::base::time::Period;

/// The largest limit or cost. Every client language represents integers up to here exactly.
pub const MAX_UNITS: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub kind: RuleKind,
    pub limit: u64,
}

/// The quantity that a rule limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    /// The units in any interval of this length.
    Sliding(Period),
    /// The units since the current minute, hour, day, week, month or year began.
    Calendar(CalendarUnit),
    /// The number of open calls.
    Concurrent,
    /// The used tokens of a bucket. The rule's limit is the bucket's capacity.
    Bucket(RefillRate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    Exactly(u64),
    /// As many units as fit, from 1 to this number.
    UpTo(u64),
}

/// What a call needs in order to be admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requirement {
    /// A new call needs this many units, and a slot under `CONCURRENT`.
    Units(u64),
    /// An expired id has been charged already, and needs only a slot.
    SlotOnly,
}

impl Rule {
    #[inline]
    pub fn bucket_rate(&self) -> Option<RefillRate> {
        if let RuleKind::Bucket(rate) = self.kind { Some(rate) } else { None }
    }

    /// Returns how much of `limit` must be free, or `None` if the rule does not apply.
    #[inline]
    pub(super) fn get_required_units(&self, requirement: Requirement) -> Option<u64> {
        match (self.kind, requirement) {
            (RuleKind::Concurrent, _) => Some(1),
            (_, Requirement::Units(cost)) => Some(cost),
            (_, Requirement::SlotOnly) => None,
        }
    }
}
