//! How an insert handles a fingerprint that the set already contains.

use crate::filter::BatchInsertResult;

/// All copies of a fingerprint are in one page, so this bounds the bytes that an insert shifts.
pub const MAX_COPIES: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DuplicatePolicy {
    Ignore,
    /// Resets the entry's age to 0.
    Renew,
    /// Inserts another copy.
    Count,
    /// Inserts another copy, and reports it as new only if it is the first.
    CountWithLookup,
}

/// The result of inserting one fingerprint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InsertOutcome {
    Inserted {
        is_new: bool,
    },
    /// `age` is the entry's age before the renewal.
    Renewed {
        age: u8,
    },
    Unchanged,
    TooManyCopies,
}

impl InsertOutcome {
    #[inline(always)]
    pub fn record(self, result: &mut BatchInsertResult) {
        result.record_item(self == Self::Inserted { is_new: true }, self != Self::Unchanged);
    }
}

impl DuplicatePolicy {
    /// `age` is the age of the existing entry, if there is one.
    #[inline(always)]
    pub fn get_outcome(self, age: Option<u64>) -> InsertOutcome {
        match (self, age) {
            (_, None) | (DuplicatePolicy::Count, _) => InsertOutcome::Inserted { is_new: true },
            (DuplicatePolicy::CountWithLookup, _) => InsertOutcome::Inserted { is_new: false },
            (DuplicatePolicy::Renew, Some(age @ 1..)) => InsertOutcome::Renewed { age: age as u8 },
            _ => InsertOutcome::Unchanged,
        }
    }
}
