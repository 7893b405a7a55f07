//! Argument parsing for `TDIGEST.*`.

use std::ffi::CStr;

use smallvec::SmallVec;

use crate::args::{ArgIter, Error, Result, is_keyword, parse_f64, parse_i64};
use crate::host::Arg;

pub const KEY_NOT_FOUND: &CStr = c"ERR T-Digest: key does not exist";
const WRONG_KEYWORD: &CStr = c"ERR T-Digest: wrong keyword";
const DEFAULT_COMPRESSION: u64 = 100;

/// One number per argument, stored inline for up to 16 arguments.
pub type Numbers<N> = SmallVec<N, 16>;

#[inline]
pub fn parse_each<N>(args: &[Arg], parse: impl Fn(&[u8]) -> Result<N>) -> Result<Numbers<N>> {
    let mut numbers = Numbers::with_capacity(args.len());
    for arg in args {
        numbers.push(parse(arg.as_ref())?);
    }
    Ok(numbers)
}

#[inline]
pub fn parse_observation(arg: &[u8]) -> Result<f64> {
    let value = parse_f64(arg).ok_or(c"ERR T-Digest: error parsing val parameter")?;
    Ok(value
        .is_finite()
        .then_some(value)
        .ok_or(c"ERR T-Digest: val parameter needs to be a finite number")?)
}

#[inline]
pub fn parse_quantile(arg: &[u8]) -> Result<f64> {
    let fraction = parse_f64(arg).ok_or(c"ERR T-Digest: error parsing quantile")?;
    Ok((0.0..=1.0)
        .contains(&fraction)
        .then_some(fraction)
        .ok_or(c"ERR T-Digest: quantile should be in [0,1]")?)
}

pub fn parse_rank(arg: &[u8]) -> Result<u64> {
    let rank = parse_i64(arg).ok_or(c"ERR T-Digest: error parsing rank")?;
    Ok(rank.try_into().or(Err(c"ERR T-Digest: rank needs to be non negative"))?)
}

/// The two quantiles of `TDIGEST.TRIMMED_MEAN`.
pub fn parse_trim_quantiles(low: &[u8], high: &[u8]) -> Result<(f64, f64)> {
    let low = parse_f64(low).ok_or(c"ERR T-Digest: error parsing low_cut_percentile")?;
    let high = parse_f64(high).ok_or(c"ERR T-Digest: error parsing high_cut_percentile")?;
    if ![low, high].iter().all(|quantile| (0.0..=1.0).contains(quantile)) {
        return Err(
            c"ERR T-Digest: low_cut_percentile and high_cut_percentile should be in [0,1]".into()
        );
    }
    if low >= high {
        return Err(
            c"ERR T-Digest: low_cut_percentile should be lower than high_cut_percentile".into()
        );
    }
    Ok((low, high))
}

fn parse_compression(arg: &[u8]) -> Result<u64> {
    match parse_i64(arg).ok_or(c"ERR T-Digest: error parsing compression parameter")? {
        ..1 => Err(c"ERR T-Digest: compression parameter needs to be a positive integer".into()),
        compression => Ok(compression as u64),
    }
}

/// The compression, from `TDIGEST.CREATE`'s arguments after the key.
pub fn parse_create_args(args: &[Arg]) -> Result<u64> {
    match args {
        [] => Ok(DEFAULT_COMPRESSION),
        [keyword, value] if is_keyword(keyword.as_ref(), "COMPRESSION") => {
            parse_compression(value.as_ref())
        }
        [_, _] => Err(WRONG_KEYWORD.into()),
        _ => Err(Error::Arity),
    }
}

pub struct MergeArgs<'a> {
    pub sources: &'a [Arg],
    pub compression: Option<u64>,
    /// Whether the destination's existing data is discarded.
    pub overrides: bool,
}

/// Parses `TDIGEST.MERGE`'s arguments after the destination. RedisBloom ignores unknown arguments
/// next to a known keyword, so a replay does too.
pub fn parse_merge_args(args: &[Arg], is_replayed: impl Fn() -> bool) -> Result<MergeArgs<'_>> {
    let count = match parse_i64(args[0].as_ref()).ok_or(c"ERR T-Digest: error parsing numkeys")? {
        ..1 => return Err(c"ERR T-Digest: numkeys needs to be a positive integer".into()),
        count => count as usize,
    };
    let (sources, options) = args[1..].split_at_checked(count).ok_or(Error::Arity)?;
    let (mut merge, mut args_iter) =
        (MergeArgs { sources, compression: None, overrides: false }, ArgIter::new(options));
    while let Some(arg) = args_iter.next() {
        if is_keyword(arg, "COMPRESSION") && merge.compression.is_none() {
            merge.compression = Some(parse_compression(args_iter.next().ok_or(Error::Arity)?)?);
        } else if is_keyword(arg, "OVERRIDE") {
            merge.overrides = true;
        } else if !is_replayed() {
            return Err(WRONG_KEYWORD.into());
        }
    }
    Ok(merge)
}
