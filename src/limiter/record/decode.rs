//! Decodes a record of any type, checks it against its key, and applies it.

use super::change::decode_change;
use super::chunk::{Continuation, decode_snapshot};
use super::fields::tag;
use crate::base::codec::{ByteReader, DecodeError, ensure};
use crate::base::time::UnixMillis;
use crate::limiter::apply::CapacityError;
use crate::limiter::change::Change;
use crate::limiter::state::Limiter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordError {
    UnknownTag,
    /// Truncated, too long, or with a field out of range.
    Malformed,
    /// A continuation (a chunk after the first) has no snapshot before it.
    MissingSnapshot,
    /// The chunks passed to `load_chunk` include a second snapshot, or a change record.
    UnexpectedRecord,
    /// The chunk's first timestamp, `first_time`, is not after the limiter's last, `last_time`.
    EntriesOutOfOrder {
        first_time: UnixMillis,
        last_time: UnixMillis,
    },
    Capacity(CapacityError),
    /// A chunk has refund totals or bucket histories, but the limiter has no call ids.
    MissingIds,
}

impl From<DecodeError> for RecordError {
    fn from(_: DecodeError) -> Self {
        Self::Malformed
    }
}

/// A record whose fields are all in range.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "changes are the usual variant, and are short-lived")]
pub enum Record {
    /// A limiter with as many of its entries as one chunk holds.
    Snapshot(Limiter),
    Continuation(Continuation),
    /// A change, and the key's expiry after it.
    Change(Change, UnixMillis),
}

impl Record {
    pub fn decode(bytes: &[u8]) -> Result<Record, RecordError> {
        let input = &mut ByteReader(bytes);
        let tag = input.read_fixed()?;
        let record = if let Some(change) = decode_change(tag, input) {
            change.map(|(change, expiry)| Record::Change(change, expiry))?
        } else if tag == tag::SNAPSHOT {
            Record::Snapshot(decode_snapshot(input)?)
        } else {
            Record::Continuation(Continuation::decode(tag, input).ok_or(RecordError::UnknownTag)??)
        };
        ensure(input.is_empty())?;
        Ok(record)
    }

    /// Checks that the record can be applied to a key that holds `limiter`.
    pub fn check(&self, limiter: Option<&Limiter>) -> Result<(), RecordError> {
        match self {
            Record::Continuation(chunk) => {
                chunk.check(limiter.ok_or(RecordError::MissingSnapshot)?)
            }
            Record::Change(change, _) => limiter
                .map_or(Ok(()), |limiter| limiter.check_capacity(change))
                .map_err(RecordError::Capacity),
            Record::Snapshot(_) => Ok(()),
        }
    }

    /// Applies a record that passed [`Record::check`]. Returns whether it started a lockout.
    pub fn apply(self, limiter: &mut Limiter) -> bool {
        match self {
            Record::Snapshot(snapshot) => *limiter = snapshot,
            Record::Continuation(chunk) => chunk.add_to(limiter),
            Record::Change(change, _) => return limiter.apply(&change),
        }
        false
    }
}

/// Loads the next chunk of a stored limiter. `partial` is `None` for the first chunk.
pub fn load_chunk(partial: Option<Limiter>, chunk: &[u8]) -> Result<Limiter, RecordError> {
    match (Record::decode(chunk)?, partial) {
        (Record::Snapshot(limiter), None) => Ok(limiter),
        (Record::Continuation(chunk), Some(mut limiter)) => {
            chunk.check(&limiter)?;
            chunk.add_to(&mut limiter);
            Ok(limiter)
        }
        (Record::Continuation(_), None) => Err(RecordError::MissingSnapshot),
        (Record::Snapshot(_) | Record::Change(..), _) => Err(RecordError::UnexpectedRecord),
    }
}
