//! The in-memory encoding of a [`CallRecord`]. It is no part of the stored format.
//!
//! ```text
//! length u8   fingerprint u64   mask u8   lease_end   one delta for each bit set in mask
//! ```
//!
//! The calls on a key mostly have the same options. So each of the other eight fields is stored as
//! its difference from a template, the first record of the table, and is omitted if it is equal.
//! Numbers are zigzag varints. A typical row takes 13 to 15 bytes, or 16 to 18 with varying costs.

use std::ops::Range;

use super::record::{CallRecord, IdFingerprint, Keep};
use crate::base::bits::iter_set_bits;
use crate::base::codec::{ByteReader, ByteWriter, StackBuffer};
use crate::base::time::{DurationMillis, Period, UnixMillis};
use crate::limiter::calendar::{Calendar, CalendarRules};
use crate::limiter::counter::UnitSet;
use crate::limiter::zone::ZoneId;

const FIELD_COUNT: usize = 8;
const HEADER_BYTES: usize = 10;
const MAX_ROW_BYTES: usize = HEADER_BYTES + 10 * (1 + FIELD_COUNT);

/// The fields of a record other than `lease_end`.
#[derive(Clone, Copy, Debug)]
pub struct Template([i64; FIELD_COUNT]);

impl Template {
    #[inline]
    pub fn new(record: &CallRecord) -> Template {
        let flags = i64::from(record.keep.extends_ttl)
            | i64::from(record.was_allowed) << 1
            | i64::from(record.counted_units.0) << 2
            | i64::from(record.calendar_rules.units.0) << 8
            | i64::from(record.bucket_mask) << 14
            | i64::from(record.keep.is_retry_only) << 30;
        Template([
            (record.lease_end - record.charge_time).0,
            record.cost as i64,
            record.keep.duration.0,
            record.log_period.map_or(0, |period| period.duration().0),
            flags,
            record.calendar_rules.calendar.zone.0 as i64,
            record.calendar_rules.calendar.anchor.map_or(-1, |anchor| anchor.0),
            record.earlier_refunds as i64,
        ])
    }

    #[inline]
    fn to_record(self, lease_end: UnixMillis) -> CallRecord {
        let [age, cost, keep, log_period, flags, zone, anchor, earlier_refunds] = self.0;
        let get_units = |shift: u32| UnitSet((flags >> shift) as u8 & UnitSet::ALL.0);
        CallRecord {
            charge_time: lease_end - DurationMillis(age),
            lease_end,
            keep: Keep {
                duration: DurationMillis(keep),
                extends_ttl: flags & 1 != 0,
                is_retry_only: flags >> 30 != 0,
            },
            cost: cost as u64,
            was_allowed: flags & 2 != 0,
            log_period: Period::new(DurationMillis(log_period)),
            counted_units: get_units(2),
            calendar_rules: CalendarRules {
                units: get_units(8),
                calendar: Calendar {
                    zone: ZoneId(zone as u64),
                    anchor: (anchor >= 0).then_some(UnixMillis(anchor)),
                },
            },
            earlier_refunds: earlier_refunds as u64,
            bucket_mask: (flags >> 14) as u16,
        }
    }

    #[inline]
    pub fn encode_row(
        &self,
        fingerprint: IdFingerprint,
        record: &CallRecord,
    ) -> StackBuffer<MAX_ROW_BYTES> {
        let (mut row, mut mask) = (StackBuffer::default(), 0);
        row.write_fixed(0_u8)
            .write_fixed(fingerprint.0)
            .write_fixed(0_u8)
            .write_signed_varint(record.lease_end.0);
        for (index, (field, base)) in Template::new(record).0.into_iter().zip(self.0).enumerate() {
            if field != base {
                mask |= 1 << index;
                row.write_signed_varint(field.wrapping_sub(base));
            }
        }
        let bytes = row.as_mut();
        (bytes[0], bytes[HEADER_BYTES - 1]) = (bytes.len() as u8, mask);
        row
    }

    #[inline]
    pub fn decode_row(&self, row: Row) -> CallRecord {
        let (mask, mut input) = (row.0[HEADER_BYTES - 1], ByteReader(&row.0[HEADER_BYTES..]));
        let mut read_number = || input.read_signed_varint().expect("rows hold valid varints");
        let (lease_end, mut fields) = (UnixMillis(read_number()), *self);
        for index in iter_set_bits(mask) {
            fields.0[index] = fields.0[index].wrapping_add(read_number());
        }
        fields.to_record(lease_end)
    }
}

/// The bytes of one row.
#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a [u8]);

impl Row<'_> {
    #[inline]
    pub fn fingerprint(self) -> IdFingerprint {
        let bytes = self.0[1..].first_chunk().expect("a row starts with a header");
        IdFingerprint(u64::from_le_bytes(*bytes))
    }
}

/// Returns the byte range of the row in `page` that has `fingerprint`.
#[inline]
pub fn find_row(page: &[u8], fingerprint: IdFingerprint) -> Option<Range<usize>> {
    let mut start = 0;
    loop {
        let header = page.get(start..start + HEADER_BYTES)?;
        let end = start + usize::from(header[0]);
        if Row(header).fingerprint() == fingerprint {
            return Some(start..end);
        }
        start = end;
    }
}

/// Iterates over the rows that are concatenated in `page`.
#[inline]
pub fn iter_rows(mut page: &[u8]) -> impl Iterator<Item = Row<'_>> {
    std::iter::from_fn(move || page.split_off(..usize::from(*page.first()?)).map(Row))
}
