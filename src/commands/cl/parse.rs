//! Parses the arguments of `CL.THROTTLE`.

use std::ffi::CStr;

use crate::args::{Error, INVALID_PERIOD, Result, parse_duration, parse_i64, parse_u64};
use crate::limiter::gcra::{QuotaError, Throttle};

/// `key max_burst count period [quantity]`
pub fn parse_throttle(args: &[impl AsRef<[u8]>]) -> Result<Throttle> {
    const INVALID_BURST: &CStr =
        c"ERR max_burst must be an integer from 0 up, small enough to refill in 292 years";
    const INVALID_COUNT: &CStr =
        c"ERR count must be an integer from 1 up to one for each nanosecond of the period";
    const INVALID_QUANTITY: &CStr =
        c"ERR quantity must be an integer, small enough to refill in 292 years";
    let [_, max_burst, count, period, optional_args @ ..] = args else {
        return Err(Error::Arity);
    };
    let quantity = match optional_args {
        [] => Some(1),
        [quantity] => parse_i64(quantity.as_ref()),
        _ => return Err(Error::Arity),
    };
    let throttle = Throttle::new(
        parse_u64(max_burst.as_ref()).ok_or(INVALID_BURST)?,
        parse_u64(count.as_ref()).ok_or(INVALID_COUNT)?,
        parse_duration(Some(period.as_ref()), INVALID_PERIOD)?,
        quantity.ok_or(INVALID_QUANTITY)?,
    );
    throttle.map_err(|error| match error {
        QuotaError::BurstTooLarge => INVALID_BURST.into(),
        QuotaError::RateOutOfRange => INVALID_COUNT.into(),
        QuotaError::QuantityTooLarge => INVALID_QUANTITY.into(),
    })
}
