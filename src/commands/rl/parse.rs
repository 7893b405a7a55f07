//! Parses the commands that take no rules. Each parser takes the arguments after the command name.

use std::ffi::CStr;

use crate::args::{Error, Result, parse_duration, parse_i64, parse_u64};
use crate::base::time::{Period, UnixMillis};
use crate::host::PerKey;
use crate::limiter::record::Record;
use crate::limiter::{IdFingerprint, MAX_ID_BYTES, MAX_UNITS};

/// The maximum number of keys in one atomic decision or settlement.
pub const MAX_KEYS: usize = 64;
pub const MAX_BATCH_KEYS: usize = 1024;

/// Parses `numkeys key [key ...]`, and returns the keys and the remaining arguments.
#[inline]
pub(super) fn parse_keys<Arg: AsRef<[u8]>>(
    args: &[Arg],
    max_count: usize,
) -> Result<(&[Arg], &[Arg])> {
    let (count, args) = args.split_first().ok_or(Error::Arity)?;
    let Some(count) =
        parse_u64(count.as_ref()).filter(|count| (1..=max_count as u64).contains(count))
    else {
        return Err(Error::from_format(format_args!(
            "ERR numkeys must be an integer from 1 to {max_count}"
        )));
    };
    Ok(args
        .split_at_checked(count as usize)
        .ok_or(c"ERR numkeys is greater than the number of arguments")?)
}

#[inline(always)]
pub(super) fn parse_units(arg: Option<&[u8]>, error: &'static CStr) -> Result<u64> {
    Ok(arg.and_then(parse_u64).filter(|&units| units <= MAX_UNITS).ok_or(error)?)
}

#[inline]
pub(super) fn parse_id(arg: Option<&[u8]>) -> Result<IdFingerprint> {
    let id = arg.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
    Ok(IdFingerprint::from_id(id.ok_or(c"ERR ID must be from 1 to 128 bytes")?))
}

pub(super) fn parse_cost(arg: Option<&[u8]>) -> Result<u64> {
    parse_units(arg, c"ERR cost must be an integer from 0 to 2^53")
}

/// `key id [cost]`
pub fn parse_settle(args: &[impl AsRef<[u8]>]) -> Result<(IdFingerprint, Option<u64>)> {
    let (id, cost) = match args {
        [_, id] => (id, None),
        [_, id, cost] => (id, Some(parse_cost(Some(cost.as_ref()))?)),
        _ => return Err(Error::Arity),
    };
    Ok((parse_id(Some(id.as_ref()))?, cost))
}

pub struct MultiKeySettlement<'a, Arg> {
    pub keys: &'a [Arg],
    pub id: IdFingerprint,
    /// One for each of `keys`, or none.
    pub costs: PerKey<Option<u64>>,
}

/// `numkeys key [key ...] id [cost|- ...]`
pub fn parse_settle_all<Arg: AsRef<[u8]>>(args: &[Arg]) -> Result<MultiKeySettlement<'_, Arg>> {
    let (keys, args) = parse_keys(args, MAX_KEYS)?;
    let (id, costs) = args.split_first().ok_or(c"ERR numkeys keys must be followed by an id")?;
    (costs.is_empty() || costs.len() == keys.len())
        .ok_or(c"ERR give no costs, or a cost or - for each key")?;
    let costs = costs
        .iter()
        .map(Arg::as_ref)
        .map(|cost| (cost != b"-").then(|| parse_cost(Some(cost))).transpose());
    Ok(MultiKeySettlement {
        keys,
        id: parse_id(Some(id.as_ref()))?,
        costs: costs.collect::<Result<_>>()?,
    })
}

/// `key duration`
pub fn parse_block(args: &[impl AsRef<[u8]>]) -> Result<Period> {
    let error = c"ERR the duration must be from 1ms to 3660d in whole milliseconds, such as 30, 500ms or 1h";
    Ok(parse_duration(args.get(1).map(AsRef::as_ref), error)?)
}

/// `key receipt n`
pub fn parse_refund(args: &[impl AsRef<[u8]>]) -> Result<(UnixMillis, u64)> {
    let [_, receipt, units] = args else { return Err(Error::Arity) };
    let invalid_receipt = c"ERR receipt must be the non-negative integer that WITHINFO returned";
    Ok((
        parse_i64(receipt.as_ref())
            .filter(|&time| time >= 0)
            .map(UnixMillis)
            .ok_or(invalid_receipt)?,
        parse_units(Some(units.as_ref()), c"ERR n must be an integer from 0 to 2^53")?,
    ))
}

/// `key record [key record ...]`
pub fn parse_apply<Arg: AsRef<[u8]>>(args: &[Arg]) -> Result<PerKey<(&Arg, Record)>> {
    let (pairs, []) = args.as_chunks::<2>() else { return Err(Error::Arity) };
    if pairs.len() > MAX_BATCH_KEYS {
        return Err(c"ERR too many keys: at most 1024".into());
    }
    pairs.iter().map(|[key, record]| Ok((key, Record::decode(record.as_ref())?))).collect()
}
