//! How much of its log a key retains, given the periods that calls have used on it.
//!
//! A call with a period of one second must not drop the entries that a period of one hour counts.
//! But once no call uses the hour, its entries should be freed.
//!
//! So the entries of a period are retained until its last use plus its length. A list of every
//! period would be unbounded, so a key stores two: the longest, and the longest of the others, which
//! applies for its own length after the first expires. That can retain more than required, never
//! less, and an unused period always expires.

use crate::base::time::{DurationMillis, Period};

/// All durations are relative to the limiter's clock. The default retains nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// The longest period in use. Entries younger than this are retained.
    pub period: DurationMillis,
    /// The time until `period` expires, unless a call uses it again.
    pub expires_after: DurationMillis,
    /// The period that replaces `period` when that expires, and then applies for its own length.
    pub next_period: DurationMillis,
}

impl Retention {
    pub fn is_valid(self) -> bool {
        (DurationMillis::ZERO..=Period::MAX.duration()).contains(&self.period)
            && (DurationMillis::ZERO..=self.period * 2).contains(&self.expires_after)
            && (DurationMillis::ZERO..=self.period).contains(&self.next_period)
    }

    /// Returns the retention after `elapsed` with no calls.
    pub fn to_advanced(self, elapsed: DurationMillis) -> Retention {
        let expires_after = self.expires_after - elapsed;
        if expires_after > DurationMillis::ZERO {
            Retention { expires_after, ..self }
        } else if expires_after + self.next_period > DurationMillis::ZERO {
            Retention {
                period: self.next_period,
                expires_after: expires_after + self.next_period,
                next_period: DurationMillis::ZERO,
            }
        } else {
            Retention::default()
        }
    }

    /// Whether a call that uses `period` now requires no longer retention.
    pub fn covers(self, period: Period) -> bool {
        period.duration() <= self.period.min(self.expires_after).max(self.next_period)
    }

    /// Returns the retention after a call that uses `period`, with slack so that later denials need
    /// no write.
    pub fn to_extended(self, period: Period) -> Retention {
        let period = period.duration();
        if period >= self.period {
            // Twice the period covers any denial that is caused by an entry recorded so far.
            return Retention {
                period,
                expires_after: period * 2,
                next_period: DurationMillis::ZERO,
            };
        }
        // The longer period may no longer be in use, so its slack is cut to one eighth.
        let expires_after = self.expires_after.min(self.period + self.period / 8);
        let outlasting_period =
            if period * 2 > expires_after { period } else { DurationMillis::ZERO };
        Retention { expires_after, next_period: self.next_period.max(outlasting_period), ..self }
    }

    /// Returns for how much longer an entry of this `age` is retained.
    pub fn get_remaining_lifetime(self, age: DurationMillis) -> DurationMillis {
        let under_period = (self.period - age).min(self.expires_after);
        under_period.max(self.next_period - age).max(DurationMillis::ZERO)
    }
}
