//! An argument iterator, and parsers for numbers.

use std::str::FromStr;

/// An iterator over the bytes of a command's arguments.
pub struct ArgIter<'a, A>(&'a [A]);

impl<'a, A: AsRef<[u8]>> ArgIter<'a, A> {
    pub fn new(args: &'a [A]) -> Self {
        Self(args)
    }

    /// The arguments not yet read.
    pub fn remaining(&self) -> &'a [A] {
        self.0
    }
}

impl<'a, A: AsRef<[u8]>> Iterator for ArgIter<'a, A> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.0.split_off_first().map(A::as_ref)
    }
}

#[inline]
pub fn is_keyword(arg: &[u8], keyword: impl AsRef<[u8]>) -> bool {
    let keyword = keyword.as_ref();
    // Clients send a keyword's own letter case, which needs no conversion.
    let is_match =
        |(byte, expected): (&u8, &u8)| byte == expected || byte.eq_ignore_ascii_case(expected);
    arg.len() == keyword.len() && arg.iter().zip(keyword).all(is_match)
}

#[inline(always)]
pub fn parse_i64(arg: &[u8]) -> Option<i64> {
    parse_integer(arg)
}

#[inline(always)]
pub fn parse_u64(arg: &[u8]) -> Option<u64> {
    parse_integer(arg)
}

#[inline(always)]
fn parse_integer<N: FromStr + TryFrom<u64>>(arg: &[u8]) -> Option<N> {
    // Checking for UTF-8, a sign and overflow takes longer than reading plain digits.
    match split_digits(arg) {
        Some((value, [])) => value.try_into().ok(),
        _ => str::from_utf8(arg).ok()?.parse().ok(),
    }
}

/// Returns the value of the first 1 to 19 digits of `text`, which cannot overflow, and the remainder.
#[inline(always)]
pub(super) fn split_digits(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut value, mut length) = (0, 0);
    while length < 19
        && let Some(digit @ b'0'..=b'9') = text.get(length)
    {
        (value, length) = (10 * value + u64::from(digit - b'0'), length + 1);
    }
    (length > 0).then(|| (value, &text[length..]))
}

/// Parses decimal or scientific notation (`0.0001`, `1.0E-4`). Rejects NaN.
pub fn parse_f64(arg: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(arg).ok()?.parse().ok()?;
    (!number.is_nan()).then_some(number)
}

/// A number of bytes, with the units of `redis.conf`.
pub fn parse_memory_size(text: &[u8]) -> Option<u64> {
    let (number, unit) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let unit: u64 = match &unit.to_ascii_lowercase()[..] {
        b"" | b"b" => 1,
        b"k" => 1000,
        b"kb" => 1 << 10,
        b"m" => 1_000_000,
        b"mb" => 1 << 20,
        b"g" => 1_000_000_000,
        b"gb" => 1 << 30,
        _ => return None,
    };
    (parse_i64(number)? as u64).checked_mul(unit)
}
