//! The records of changes, which are sent to replicas and the AOF.

use super::buckets::{read_call_buckets, write_call_buckets};
use super::fields::*;
use super::ids::*;
use crate::base::codec::{ByteReader, ByteWriter, StackBuffer, ensure};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::limiter::calendar::{CalendarPeriod, CalendarRules, CalendarUnit};
use crate::limiter::change::{Action, Change, Charge, NewCounters, NewLease};
use crate::limiter::log::MAX_ENTRY_UNITS;
use crate::limiter::rule::MAX_UNITS;

/// Holds the longest record: a charge with six new counters, four buckets and an id.
pub type ChangeRecord = StackBuffer<200>;

/// Whether `charge` is encoded with [`tag::PLAIN_CHARGE`].
#[inline(always)]
fn has_plain_encoding(charge: &Charge) -> bool {
    charge.is_plain() && charge.period.is_some()
}

/// `expiry` is the result of `Limiter::get_expiry` after the change.
#[inline(always)]
pub fn encode_change(
    output: &mut ChangeRecord,
    Change { time, action }: &Change,
    expiry: UnixMillis,
) {
    let tag = match action {
        Action::Charge(charge) if has_plain_encoding(charge) => tag::PLAIN_CHARGE,
        Action::Charge(_) => tag::CHARGE,
        Action::Refund { tracking_period: Some(_), .. } => tag::TRACKED_REFUND,
        &Action::Refund { age, .. } if age < DurationMillis::ZERO => tag::CANCEL,
        Action::Refund { .. } => tag::REFUND,
        Action::Renew { .. } => tag::RENEW,
        Action::Settle { .. } => tag::SETTLE,
        Action::SetLockout(_) => tag::SET_LOCKOUT,
        Action::Rewind => tag::REWIND,
        Action::Prune => tag::PRUNE,
    };
    output.write_fixed(tag).write_varint(time.0 as u64).write_duration(expiry - *time);
    match action {
        Action::Charge(charge) => {
            output.write_optional_period(charge.period).write_varint(charge.units);
            output.write_optional_period(charge.lockout).write_optional_period(charge.merge_age);
            if tag == tag::CHARGE {
                write_charge_options(output, charge);
            }
        }
        adjustment => write_adjustment(output, adjustment),
    }
}

#[inline(never)]
fn write_charge_options(output: &mut ChangeRecord, charge: &Charge) {
    output.write_optional_number(charge.delay.map(|delay| delay.0 as u64));
    write_new_counters(output, &charge.new_counters);
    write_call_buckets(output, &charge.buckets);
    output.write_varint(charge.triggers_warning.into());
    if let Some(new_lease) = &charge.new_lease {
        output.write_fixed(new_lease.id.0).write_duration(new_lease.lease.duration());
        output
            .write_varint(new_lease.was_allowed.into())
            .write_varint(new_lease.replaces_charge.into());
        write_keep(output, new_lease.keep);
        write_calendar_rules(output, new_lease.calendar_rules);
    }
}

#[inline(never)]
fn write_adjustment(output: &mut ChangeRecord, action: &Action) {
    match *action {
        Action::Refund { age, units, tracking_period: None } => {
            output.write_duration(age.max(-age)).write_varint(units);
        }
        Action::Refund { age, units, tracking_period: Some(tracking_period) } => {
            output.write_signed_duration(age, MAX_DURATION).write_varint(units);
            output.write_duration(tracking_period);
        }
        Action::Renew { id, lease, keep, lockout } => {
            output
                .write_fixed(id.0)
                .write_duration(lease.duration())
                .write_optional_period(lockout);
            keep.into_iter().for_each(|keep| write_keep(output, keep));
        }
        Action::Settle { id, cost, ref new_counters } => {
            output.write_fixed(id.0).write_optional_number(cost);
            write_new_counters(output, new_counters);
        }
        Action::SetLockout(lockout) => _ = output.write_optional_period(lockout),
        Action::Rewind | Action::Prune | Action::Charge(_) => {}
    }
}

#[inline]
fn write_new_counters(output: &mut ChangeRecord, new_counters: &NewCounters) {
    output.write_varint(new_counters.units().0.into());
    for (_, period) in new_counters.iter() {
        output.write_duration(period.lookback).write_duration(period.remaining);
    }
}

/// Returns a change and the key's expiry after it, or `None` if `tag` is not the tag of a change.
pub fn decode_change(
    tag: u8,
    input: &mut ByteReader,
) -> Option<DecodeResult<(Change, UnixMillis)>> {
    let read_action: fn(&mut ByteReader) -> DecodeResult<Action> = match tag {
        tag::PLAIN_CHARGE => |input| {
            let charge = read_plain_charge(input)?;
            ensure(has_plain_encoding(&charge)).map(|()| Action::Charge(charge))
        },
        tag::CHARGE => |input| read_charge(input).map(Action::Charge),
        tag::CHARGE_V2 => |input| read_charge_v2(input).map(Action::Charge),
        tag::REFUND => |input| read_untracked_refund(input, 1),
        tag::CANCEL => |input| read_untracked_refund(input, -1),
        tag::TRACKED_REFUND => |input| {
            Ok(Action::Refund {
                age: input.read_signed_duration(MAX_DURATION)?,
                units: input.read_varint(MAX_ENTRY_UNITS)?,
                tracking_period: Some(input.read_duration(MAX_LIFETIME)?),
            })
        },
        tag::RENEW => |input| {
            Ok(Action::Renew {
                id: read_fingerprint(input)?,
                lease: input.read_period()?,
                lockout: input.read_optional_period()?,
                keep: (!input.is_empty()).then(|| read_keep(input)).transpose()?,
            })
        },
        tag::RENEW_V2 => |input| {
            let (id, lease) = (read_id_v2(input)?, input.read_period()?);
            Ok(Action::Renew { id, lease, lockout: None, keep: None })
        },
        tag::SETTLE => |input| {
            let (id, cost) = (read_fingerprint(input)?, input.read_optional_number(MAX_UNITS)?);
            Ok(Action::Settle { id, cost, new_counters: read_new_counters(input)? })
        },
        tag::SETTLE_V2 => |input| {
            let (id, cost) = (read_id_v2(input)?, input.read_optional_number(MAX_UNITS)?);
            Ok(Action::Settle { id, cost, new_counters: NewCounters::default() })
        },
        tag::SET_LOCKOUT => |input| input.read_optional_period().map(Action::SetLockout),
        tag::REWIND => |_| Ok(Action::Rewind),
        tag::PRUNE => |_| Ok(Action::Prune),
        _ => return None,
    };
    Some(input.read_timestamp().and_then(|time| {
        let expiry = time + input.read_duration(MAX_LIFETIME)?;
        Ok((Change { time, action: read_action(input)? }, expiry))
    }))
}

fn read_untracked_refund(input: &mut ByteReader, age_sign: i64) -> DecodeResult<Action> {
    let age = input.read_duration(MAX_DURATION)? * age_sign;
    Ok(Action::Refund { age, units: input.read_varint(MAX_ENTRY_UNITS)?, tracking_period: None })
}

fn read_plain_charge(input: &mut ByteReader) -> DecodeResult<Charge> {
    Ok(Charge {
        period: input.read_optional_period()?,
        units: input.read_varint(MAX_UNITS)?,
        lockout: input.read_optional_period()?,
        merge_age: input.read_optional_period()?,
        ..Charge::default()
    })
}

fn read_charge_with_delay(input: &mut ByteReader) -> DecodeResult<Charge> {
    let charge = read_plain_charge(input)?;
    let delay = input.read_optional_number(MAX_DURATION.0 as u64)?;
    Ok(Charge { delay: delay.map(|millis| DurationMillis(millis as i64)), ..charge })
}

fn read_charge(input: &mut ByteReader) -> DecodeResult<Charge> {
    let mut charge = read_charge_with_delay(input)?;
    charge.new_counters = read_new_counters(input)?;
    (charge.buckets, charge.triggers_warning) = (read_call_buckets(input)?, input.read_bool()?);
    if !input.is_empty() {
        charge.new_lease = Some(NewLease {
            id: read_fingerprint(input)?,
            lease: input.read_period()?,
            was_allowed: input.read_bool()?,
            replaces_charge: input.read_bool()?,
            keep: read_keep(input)?,
            calendar_rules: read_calendar_rules(input)?,
        });
    }
    Ok(charge)
}

fn read_new_counters(input: &mut ByteReader) -> DecodeResult<NewCounters> {
    let mut new_counters = NewCounters::default();
    for unit in input.read_unit_set()?.iter() {
        let lookback = input.read_duration(unit.max_duration())?;
        let remaining = input.read_duration(unit.max_duration())?;
        ensure(remaining.is_positive())?;
        new_counters.insert(unit, CalendarPeriod { lookback, remaining });
    }
    Ok(new_counters)
}

/// In format version 2, a new counter inherited no log entries.
fn read_charge_v2(input: &mut ByteReader) -> DecodeResult<Charge> {
    let mut charge = read_charge_with_delay(input)?;
    for unit in CalendarUnit::ALL {
        let remaining = input.read_duration(unit.max_duration())?;
        if remaining.is_positive() {
            charge
                .new_counters
                .insert(unit, CalendarPeriod { lookback: DurationMillis::ZERO, remaining });
        }
    }
    if !input.is_empty() {
        charge.new_lease = Some(NewLease {
            id: read_id_v2(input)?,
            lease: input.read_period()?,
            was_allowed: input.read_bool()?,
            replaces_charge: false,
            keep: get_keep_v2(charge.units),
            calendar_rules: CalendarRules::default(),
        });
    }
    Ok(charge)
}
