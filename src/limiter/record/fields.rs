//! The tags of records, and the types of their fields.

use crate::base::codec::{ByteReader, ByteWriter, DecodeError, ensure};
use crate::base::time::{DurationMillis, Period, UnixMillis};
use crate::limiter::counter::UnitSet;

/// A tag is also a version: a record whose meaning changes gets a new tag. Those that end in `_V2`
/// are read and no longer written.
pub mod tag {
    pub const SNAPSHOT: u8 = 1;
    pub const ENTRIES: u8 = 2;
    pub const PLAIN_CHARGE: u8 = 3;
    pub const REFUND: u8 = 4;
    pub const REWIND: u8 = 5;
    pub const CHARGE_V2: u8 = 6;
    pub const CANCEL: u8 = 7;
    pub const RENEW_V2: u8 = 8;
    pub const SETTLE_V2: u8 = 9;
    pub const SET_LOCKOUT: u8 = 10;
    pub const COUNTERS: u8 = 11;
    pub const BOOKINGS: u8 = 12;
    pub const IDS_V2: u8 = 13;
    pub const CHARGE: u8 = 14;
    pub const RENEW: u8 = 15;
    pub const SETTLE: u8 = 16;
    pub const TRACKED_REFUND: u8 = 17;
    pub const PRUNE: u8 = 18;
    pub const IDS: u8 = 19;
    pub const REFUND_TOTALS: u8 = 20;
    pub const BUCKETS: u8 = 21;
    pub const BUCKET_HISTORIES: u8 = 22;
}

pub const MAX_DURATION: DurationMillis = Period::MAX.duration();

/// A booking's delay, its lease and its `KEEP`, and the slack of the expiry.
pub const MAX_LIFETIME: DurationMillis = DurationMillis(4 * MAX_DURATION.0);

pub type DecodeResult<T> = Result<T, DecodeError>;

impl ByteReader<'_> {
    pub(super) fn read_duration(&mut self, max: DurationMillis) -> DecodeResult<DurationMillis> {
        Ok(DurationMillis(self.read_varint(max.0 as u64)? as i64))
    }

    /// Reads a zigzag-encoded duration from `-max` to `max`.
    pub(super) fn read_signed_duration(
        &mut self,
        max: DurationMillis,
    ) -> DecodeResult<DurationMillis> {
        let duration = DurationMillis(self.read_signed_varint()?);
        ensure((-max..=max).contains(&duration)).map(|()| duration)
    }

    pub(super) fn read_timestamp(&mut self) -> DecodeResult<UnixMillis> {
        Ok(UnixMillis(self.read_varint(UnixMillis::MAX.0 as u64)? as i64))
    }

    /// 0 encodes `None`.
    pub(super) fn read_optional_period(&mut self) -> DecodeResult<Option<Period>> {
        self.read_duration(MAX_DURATION).map(Period::new)
    }

    pub(super) fn read_period(&mut self) -> DecodeResult<Period> {
        self.read_optional_period()?.ok_or(DecodeError)
    }

    /// 0 encodes `None`, and n + 1 encodes n.
    pub(super) fn read_optional_number(&mut self, max: u64) -> DecodeResult<Option<u64>> {
        Ok(self.read_varint(max + 1)?.checked_sub(1))
    }

    pub(super) fn read_bool(&mut self) -> DecodeResult<bool> {
        Ok(self.read_varint(1)? == 1)
    }

    pub(super) fn read_unit_set(&mut self) -> DecodeResult<UnitSet> {
        Ok(UnitSet(self.read_varint(UnitSet::ALL.0.into())? as u8))
    }

    /// Reads from one to `max_items` items, up to the end of the input.
    pub(super) fn read_list<T>(
        &mut self,
        max_items: usize,
        mut read_item: impl FnMut(&mut Self) -> DecodeResult<T>,
    ) -> DecodeResult<Vec<T>> {
        let mut list = vec![read_item(self)?];
        while !self.is_empty() {
            ensure(list.len() < max_items)?;
            list.push(read_item(self)?);
        }
        Ok(list)
    }
}

pub trait FieldWriter: ByteWriter {
    #[inline(always)]
    fn write_duration(&mut self, duration: DurationMillis) -> &mut Self {
        self.write_varint(duration.0 as u64)
    }

    /// Clamps `duration` to the range from `-max` to `max`.
    fn write_signed_duration(
        &mut self,
        duration: DurationMillis,
        max: DurationMillis,
    ) -> &mut Self {
        self.write_signed_varint(duration.clamp(-max, max).0)
    }

    #[inline(always)]
    fn write_optional_period(&mut self, period: Option<Period>) -> &mut Self {
        self.write_duration(period.map_or(DurationMillis::ZERO, Period::duration))
    }

    #[inline]
    fn write_optional_number(&mut self, number: Option<u64>) -> &mut Self {
        self.write_varint(number.map_or(0, |number| number + 1))
    }
}

impl<W: ByteWriter> FieldWriter for W {}
