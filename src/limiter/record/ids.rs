//! The fields that describe calls with an id, in changes and in chunks.

use super::fields::*;
use crate::base::codec::{ByteReader, ByteWriter, ensure};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::limiter::calendar::{Calendar, CalendarRules};
use crate::limiter::ids::{CallRecord, IdFingerprint, Keep, MAX_ID_BYTES, RefundTotal};
use crate::limiter::log::MAX_ENTRY_UNITS;
use crate::limiter::rule::MAX_UNITS;
use crate::limiter::zone::ZoneId;

/// The stored age of a call that has been renewed for longer saturates here.
pub const MAX_CALL_AGE: DurationMillis = DurationMillis(UnixMillis::MAX.0);

/// The timestamps in a chunk are relative to the snapshot's clock, and are decoded as if it were this.
pub const RELATIVE_CLOCK: UnixMillis = UnixMillis(0);

#[inline]
pub fn write_keep(output: &mut impl ByteWriter, keep: Keep) {
    let flags = u64::from(keep.is_retry_only) << 1 | u64::from(keep.extends_ttl);
    output.write_varint((keep.duration.0 as u64) << 2 | flags);
}

pub fn read_keep(input: &mut ByteReader) -> DecodeResult<Keep> {
    let bits = input.read_varint((MAX_DURATION.0 as u64) << 2 | 3)?;
    let (duration, is_retry_only) = (DurationMillis((bits >> 2) as i64), bits & 2 != 0);
    ensure(!(is_retry_only && duration.is_positive()))?;
    Ok(Keep { duration, extends_ttl: bits & 1 != 0, is_retry_only })
}

#[inline]
pub fn write_calendar_rules(output: &mut impl ByteWriter, rules: CalendarRules) {
    output.write_varint(rules.units.0.into());
    if rules.units.0 != 0 {
        output
            .write_varint(rules.calendar.zone.0)
            .write_optional_number(rules.calendar.anchor.map(|time| time.0 as u64));
    }
}

pub fn read_calendar_rules(input: &mut ByteReader) -> DecodeResult<CalendarRules> {
    let mut rules = CalendarRules { units: input.read_unit_set()?, ..CalendarRules::default() };
    if rules.units.0 != 0 {
        rules.calendar.zone = ZoneId(input.read_varint(ZoneId::MAX.0)?);
        let anchor = input.read_optional_number(Calendar::MAX_ANCHOR.0 as u64)?;
        rules.calendar.anchor = anchor.map(|millis| UnixMillis(millis as i64));
    }
    Ok(rules)
}

pub fn read_fingerprint(input: &mut ByteReader) -> DecodeResult<IdFingerprint> {
    input.read_fixed().map(IdFingerprint)
}

pub fn write_call_record(
    output: &mut Vec<u8>,
    id: IdFingerprint,
    record: CallRecord,
    clock: UnixMillis,
) {
    output.write_fixed(id.0).write_signed_duration(record.charge_time - clock, MAX_CALL_AGE);
    output.write_signed_duration(record.lease_end - clock, MAX_LIFETIME);
    output.write_varint(record.cost).write_varint(record.was_allowed.into());
    output.write_optional_period(record.log_period).write_varint(record.counted_units.0.into());
    write_keep(output, record.keep);
    write_calendar_rules(output, record.calendar_rules);
    output.write_varint(record.earlier_refunds).write_varint(record.bucket_mask.into());
}

pub fn read_call_record(input: &mut ByteReader) -> DecodeResult<(IdFingerprint, CallRecord)> {
    let id = read_fingerprint(input)?;
    let record = CallRecord {
        charge_time: RELATIVE_CLOCK + input.read_signed_duration(MAX_CALL_AGE)?,
        lease_end: RELATIVE_CLOCK + input.read_signed_duration(MAX_LIFETIME)?,
        cost: input.read_varint(MAX_UNITS)?,
        was_allowed: input.read_bool()?,
        log_period: input.read_optional_period()?,
        counted_units: input.read_unit_set()?,
        keep: read_keep(input)?,
        calendar_rules: read_calendar_rules(input)?,
        earlier_refunds: input.read_varint(MAX_ENTRY_UNITS)?,
        bucket_mask: input.read_varint(u16::MAX.into())? as u16,
    };
    ensure(record.charge_time <= RELATIVE_CLOCK + MAX_DURATION)?;
    ensure(record.lease_end <= RELATIVE_CLOCK + MAX_DURATION * 2)?;
    Ok((id, record))
}

pub fn write_refund_total(output: &mut Vec<u8>, total: RefundTotal, clock: UnixMillis) {
    output.write_signed_duration(total.receipt - clock, MAX_CALL_AGE);
    output.write_signed_duration(total.expiry - clock, MAX_CALL_AGE);
    output.write_varint(total.refunded_units).write_varint(total.attributed_units);
}

pub fn read_refund_total(input: &mut ByteReader) -> DecodeResult<RefundTotal> {
    let receipt = RELATIVE_CLOCK + input.read_signed_duration(MAX_CALL_AGE)?;
    let expiry = RELATIVE_CLOCK + input.read_signed_duration(MAX_CALL_AGE)?;
    let refunded_units = input.read_varint(MAX_ENTRY_UNITS)?;
    Ok(RefundTotal {
        receipt,
        expiry,
        refunded_units,
        attributed_units: input.read_varint(refunded_units)?,
    })
}

/// Format version 2 stored the id itself.
pub fn read_id_v2(input: &mut ByteReader) -> DecodeResult<IdFingerprint> {
    let length = input.read_varint(MAX_ID_BYTES as u64)?;
    ensure(length > 0)?;
    input.read_bytes(length as usize).map(IdFingerprint::from_id)
}

/// Format version 2 had no `KEEP`. A `cost` other than 1 shows that the call gave `COST` or `UPTO`.
pub fn get_keep_v2(cost: u64) -> Keep {
    Keep { duration: Keep::DEFAULT_DURATION, extends_ttl: cost != 1, is_retry_only: false }
}

pub fn read_call_record_v2(input: &mut ByteReader) -> DecodeResult<(IdFingerprint, CallRecord)> {
    let id = read_id_v2(input)?;
    let record = CallRecord {
        charge_time: RELATIVE_CLOCK + MAX_DURATION - input.read_duration(MAX_CALL_AGE)?,
        lease_end: RELATIVE_CLOCK + input.read_duration(MAX_DURATION * 2)?,
        cost: input.read_varint(MAX_UNITS)?,
        was_allowed: input.read_bool()?,
        log_period: input.read_optional_period()?,
        counted_units: input.read_unit_set()?,
        ..CallRecord::default()
    };
    ensure(record.lease_end > RELATIVE_CLOCK)?;
    Ok((id, CallRecord { keep: get_keep_v2(record.cost), ..record }))
}
