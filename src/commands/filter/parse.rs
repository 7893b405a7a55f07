//! Parsing the arguments that `BF.*` and `CF.*` share.

use std::ffi::CStr;
use std::num::NonZeroUsize;

use super::create_options::CreateOptions;
use crate::args::{ArgIter, ArgSpec, Error, OptionTable, Result, is_keyword, parse_u64};
use crate::filter::bulk::Framing;

pub struct InsertRequest<'a, A> {
    pub create_options: CreateOptions,
    pub may_create: bool,
    pub items: &'a [A],
}

#[derive(Clone, Copy)]
pub enum InsertOption {
    Capacity,
    ErrorRate,
    NoCreate,
}

pub const INSERT_OPTIONS: OptionTable<InsertOption> = OptionTable(&[
    (InsertOption::Capacity, ArgSpec::integer(c"capacity").with_token(c"CAPACITY")),
    (InsertOption::ErrorRate, ArgSpec::double(c"error_rate").with_token(c"ERROR")),
    (InsertOption::NoCreate, ArgSpec::flag(c"NOCREATE")),
]);

pub struct BulkRequest<'a> {
    pub framing: Framing<'a>,
    pub may_create: bool,
    pub count_only: bool,
    pub data: &'a [u8],
}

#[derive(Clone, Copy)]
pub enum BulkOption {
    Width,
    Lengths,
    Lines,
    Raw,
    Count,
    NoCreate,
}

pub const BULK_ADD_OPTIONS: OptionTable<BulkOption> = OptionTable(&[
    (BulkOption::Width, ArgSpec::integer(c"bytes").with_token(c"WIDTH")),
    (BulkOption::Lengths, ArgSpec::string(c"lengths").with_token(c"LENGTHS")),
    (BulkOption::Lines, ArgSpec::flag(c"LINES")),
    (BulkOption::Raw, ArgSpec::flag(c"RAW")),
    (BulkOption::Count, ArgSpec::flag(c"COUNT")),
    (BulkOption::NoCreate, ArgSpec::flag(c"NOCREATE")),
]);

/// All but `NOCREATE`.
pub const BULK_LOOKUP_OPTIONS: OptionTable<BulkOption> =
    OptionTable(BULK_ADD_OPTIONS.0.split_at(5).0);

/// The bulk commands' arguments after the key.
///
/// With `is_replay`, `LINES` implies `RAW`: 2.0 replicated untrimmed lines under that keyword,
/// and a call whose lines were trimmed replicates as `BF.MADD`.
pub fn parse_bulk(args: &[impl AsRef<[u8]>], is_replay: bool) -> Result<BulkRequest<'_>> {
    const FRAMING_ERROR: &CStr =
        c"ERR give one of LENGTHS lengths, WIDTH n or LINES, once, before data";
    let (data, options) = args.split_last().ok_or(Error::Arity)?;
    let has_keyword = |keyword| options.iter().any(|arg| is_keyword(arg.as_ref(), keyword));
    let is_data_missing = match BULK_ADD_OPTIONS.find(data.as_ref()) {
        // `LENGTHS` accepts any data, and its sum detects missing data.
        Some(_) if has_keyword("LENGTHS") => false,
        // After `WIDTH`, `RAW` is not an option, so it can only be data.
        Some(BulkOption::Raw) => has_keyword("LINES"),
        // A second framing is not an option either.
        Some(BulkOption::Lengths) => false,
        option => option.is_some(),
    };
    if is_data_missing && !is_replay {
        return Err(c"ERR data is missing: the last argument is an option's name. To send a file, give redis-cli -x".into());
    }
    let (mut framing, mut may_create, mut count_only, mut is_raw) = (None, true, false, false);
    let mut arg_iter = ArgIter::new(options);
    while let Some(arg) = arg_iter.next() {
        let unknown_option_error =
            c"ERR unknown option; use WIDTH, LENGTHS, LINES, RAW, COUNT or (to add) NOCREATE, and put data last";
        match BULK_ADD_OPTIONS.find(arg).ok_or(unknown_option_error)? {
            BulkOption::Width | BulkOption::Lengths | BulkOption::Lines if framing.is_some() => {
                return Err(FRAMING_ERROR.into());
            }
            BulkOption::Width => {
                let width = arg_iter
                    .next()
                    .and_then(|arg| NonZeroUsize::new(parse_u64(arg)?.try_into().ok()?));
                framing = Some(Framing::Width(
                    width.ok_or(c"ERR WIDTH must be a positive integer, followed by data")?,
                ));
            }
            BulkOption::Lengths => framing = Some(parse_lengths(arg_iter.next())?),
            BulkOption::Lines => framing = Some(Framing::Lines),
            BulkOption::Raw => is_raw = true,
            BulkOption::Count => count_only = true,
            BulkOption::NoCreate => may_create = false,
        }
    }
    let framing = match framing.ok_or(FRAMING_ERROR)? {
        Framing::Lines if is_raw || is_replay => Framing::RawLines,
        _ if is_raw => return Err(c"ERR RAW is an option of LINES, not of WIDTH or LENGTHS".into()),
        framing => framing,
    };
    Ok(BulkRequest { framing, may_create, count_only, data: data.as_ref() })
}

fn parse_lengths(arg: Option<&[u8]>) -> Result<Framing<'_>> {
    let bytes = arg.ok_or(c"ERR LENGTHS must be followed by the lengths, and then by data")?;
    match bytes.as_chunks() {
        (lengths, []) => Ok(Framing::Lengths(lengths)),
        _ => Err(Error::from_format(format_args!(
            "ERR LENGTHS takes little-endian 32-bit integers, but its {} bytes are not a multiple of 4",
            bytes.len()
        ))),
    }
}
