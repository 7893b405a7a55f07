//! Parses durations, in the notations of users and of client libraries.

use std::ffi::CStr;

use super::parse::{parse_f64, parse_u64, split_digits};
use crate::base::time::{DurationMillis, Period};

pub const INVALID_PERIOD: &CStr = c"ERR period must be a duration from 1ms to 3660d in whole \
    milliseconds, such as 60, 0.5, 500ms, 10s, 5m, 1h30m, 1d or 2w";

/// Go's clients send a duration as nanoseconds, so any whole millisecond is a multiple of this.
const NANOS_PER_MILLI: u64 = crate::base::time::NANOS_PER_MILLI as u64;

/// Parses seconds (`60`, `0.5`), a number with a unit (`500ms`, `1.5h`, `2w`), or several of those
/// (`1h30m0s`). Returns `default_error` unless a more specific error applies.
#[inline(always)]
pub fn parse_duration(
    arg: Option<&[u8]>,
    default_error: &'static CStr,
) -> Result<Period, &'static CStr> {
    let arg = arg.ok_or(default_error)?;
    let duration = match split_digits(arg) {
        Some((number @ 1.., [])) if number.is_multiple_of(NANOS_PER_MILLI) => {
            return Err(c"ERR the duration looks like nanoseconds, but a bare number is seconds; \
                give a unit, such as 100ms, or put s after it if seconds are meant");
        }
        Some((seconds, [])) => multiply_unit(seconds, DurationMillis::SECOND),
        Some((count, rest)) if let Some((unit, [])) = split_unit(rest) => {
            multiply_unit(count, unit)
        }
        _ => parse_components(arg)?,
    };
    duration.and_then(Period::new).ok_or(default_error)
}

/// Splits `text` into its leading unit and the remainder. A capital M alone is not a unit.
#[inline(always)]
fn split_unit(text: &[u8]) -> Option<(DurationMillis, &[u8])> {
    Some(match text {
        [b'm' | b'M', b's' | b'S', rest @ ..] => (DurationMillis::MILLISECOND, rest),
        [b's' | b'S', rest @ ..] => (DurationMillis::SECOND, rest),
        [b'm', rest @ ..] => (DurationMillis::MINUTE, rest),
        [b'h' | b'H', rest @ ..] => (DurationMillis::HOUR, rest),
        [b'd' | b'D', rest @ ..] => (DurationMillis::DAY, rest),
        [b'w' | b'W', rest @ ..] => (DurationMillis::DAY * 7, rest),
        _ => return None,
    })
}

/// Returns `Err` if `arg` is ambiguous, and `None` if it is malformed.
#[inline(never)]
fn parse_components(arg: &[u8]) -> Result<Option<DurationMillis>, &'static CStr> {
    let (mut rest, mut total, mut previous_unit) = (arg, DurationMillis::ZERO, None);
    while !rest.is_empty() {
        // An `e` belongs to the number, as in 1.0E-3.
        let is_unit = |byte: &u8| byte.is_ascii_alphabetic() && !byte.eq_ignore_ascii_case(&b'e');
        let (number, suffix) = rest.split_at(rest.iter().position(is_unit).unwrap_or(rest.len()));
        let unit;
        (unit, rest) = match (split_unit(suffix), suffix) {
            (Some(unit_and_rest), _) => unit_and_rest,
            (_, [b'M']) if previous_unit.is_none() && !number.is_empty() => {
                return Err(c"ERR a capital M could mean minutes or months; write 1m for a \
                    minute, and for a month 30d or the limiter's calendar rule MONTH");
            }
            // Beside another unit it can only be minutes, as in 1H30M.
            (_, [b'M', rest @ ..]) if previous_unit.is_some() => (DurationMillis::MINUTE, rest),
            (_, []) if previous_unit.is_none() => (DurationMillis::SECOND, suffix),
            _ => return Ok(None),
        };
        let is_descending = previous_unit.replace(unit).is_none_or(|previous| unit < previous);
        match parse_component(number, unit) {
            Some(part) if is_descending => total = total + part,
            _ => return Ok(None),
        }
    }
    Ok(Some(total))
}

#[inline]
fn parse_component(number: &[u8], unit: DurationMillis) -> Option<DurationMillis> {
    if let Some(count) = parse_u64(number) {
        return multiply_unit(count, unit);
    }
    let millis = parse_f64(number)? * unit.0 as f64;
    let rounded = millis.round();
    // Tolerates the two rounding errors in a product such as 1.001 × 1000, and nothing larger.
    let is_whole = (millis - rounded).abs() <= rounded * 4.0 * f64::EPSILON;
    multiply_unit(is_whole.then_some(rounded as u64)?, DurationMillis::MILLISECOND)
}

#[inline]
fn multiply_unit(count: u64, unit: DurationMillis) -> Option<DurationMillis> {
    let duration = DurationMillis(i64::try_from(count).ok()?.checked_mul(unit.0)?);
    (duration <= Period::MAX.duration()).then_some(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_millis(text: &str) -> Result<i64, &'static CStr> {
        parse_duration(Some(text.as_bytes()), c"bad").map(|period| period.duration().0)
    }

    #[test]
    fn common_duration_notations_are_parsed() {
        for (text, expected) in [
            ("60", 60_000),
            ("60.0", 60_000),
            ("0.5", 500),
            ("1.001", 1001),
            ("1.0E-3", 1),
            ("500ms", 500),
            ("500MS", 500),
            ("10s", 10_000),
            ("1.5m", 90_000),
            ("2H", 7_200_000),
            ("1m0s", 60_000),
            ("1h30m0.5s", 5_400_500),
            ("1H30M", 5_400_000),
            ("2w", 1_209_600_000),
            ("1000000s", 1_000_000_000),
            ("3660d", Period::MAX.duration().0),
        ] {
            assert_eq!(parse_millis(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn out_of_range_and_fractional_millisecond_durations_are_rejected() {
        let invalid = "0 0s -1 -0.5 0.0005 1.5ms 3661d 3660d1s 1y 1mo 1h30 1s1h 1h-1m s ms M inf nan \
            1e400 9223372036854775807";
        for text in invalid.split(' ').chain(["", " 1", "1 s"]) {
            assert_eq!(parse_millis(text), Err(c"bad"), "{text}");
        }
    }
}
