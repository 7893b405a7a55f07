//! What a key stores about one call with an id.

use siphasher::sip::SipHasher13;

use crate::base::hash::mix_bits;
use crate::base::time::{DurationMillis, Period, UnixMillis};
use crate::limiter::calendar::CalendarRules;
use crate::limiter::counter::UnitSet;

/// The 64-bit hash that is stored and replicated instead of an id. The hash function, SipHash-1-3
/// with a key of zeros, is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IdFingerprint(pub u64);

impl IdFingerprint {
    #[inline]
    pub fn from_id(id: &[u8]) -> IdFingerprint {
        IdFingerprint(SipHasher13::new().hash(id))
    }

    /// Returns the fingerprint for a key's call in a batch that has `earlier_count` calls on that key
    /// before it. The first call has the id's own fingerprint.
    #[inline]
    pub fn for_occurrence(self, earlier_count: usize) -> IdFingerprint {
        IdFingerprint(self.0 ^ mix_bits(earlier_count as u64))
    }

    /// The low 16 bits, which select the record's page.
    #[inline]
    pub(super) fn get_page_hash(self) -> u16 {
        self.0 as u16
    }
}

/// How long a record is retained after its lease has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    pub duration: DurationMillis,
    /// Whether the key's TTL covers `duration`.
    pub extends_ttl: bool,
    /// Whether the id only detects retries, and holds no `CONCURRENT` slot. `duration` is then 0.
    pub is_retry_only: bool,
}

/// The lease index that holds a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RecordClass {
    /// With `KEEP 0`, so that it displaces no expired id.
    Unretained,
    Retained,
    RetryOnly,
}

impl RecordClass {
    pub const ALL: [Self; 3] = [Self::Unretained, Self::Retained, Self::RetryOnly];
}

impl Keep {
    pub const DEFAULT_DURATION: DurationMillis = DurationMillis::HOUR;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallRecord {
    /// The time at which `cost` was charged, which is the call's receipt.
    pub charge_time: UnixMillis,
    pub lease_end: UnixMillis,
    pub keep: Keep,
    pub cost: u64,
    /// The first reply. A call with `FORCE` is recorded even if that was a denial.
    pub was_allowed: bool,
    /// The log's retention period at `charge_time`, or `None` if the cost is not in the log.
    pub log_period: Option<Period>,
    /// The units of the counters that were running at `charge_time`.
    pub counted_units: UnitSet,
    /// Lets a settlement start the next period's counters, since `RL.SETTLE` takes no rules.
    pub calendar_rules: CalendarRules,
    /// The units that had been refunded at `charge_time` before this call was charged.
    pub earlier_refunds: u64,
    /// A bit for each of the table's bucket histories whose bucket the call charged.
    pub bucket_mask: u16,
}

impl CallRecord {
    #[inline]
    pub(super) fn get_class(&self) -> RecordClass {
        match self.keep {
            Keep { is_retry_only: true, .. } => RecordClass::RetryOnly,
            Keep { duration: DurationMillis::ZERO, .. } => RecordClass::Unretained,
            _ => RecordClass::Retained,
        }
    }

    pub fn get_keep_end(&self) -> UnixMillis {
        self.lease_end + self.keep.duration
    }

    /// Returns the record with `offset` added to its timestamps.
    #[inline]
    pub fn to_shifted(self, offset: DurationMillis) -> CallRecord {
        let (charge_time, lease_end) = (self.charge_time + offset, self.lease_end + offset);
        CallRecord { charge_time, lease_end, ..self }
    }
}
