//! Parsing the options of a new `CF.*` filter. The error texts are RedisBloom's.

use std::ops::RangeInclusive;

use crate::args::{
    ArgIter, ArgSpec, Error, OptionTable, Result, build_unknown_option_error, is_keyword, parse_i64,
};
use crate::commands::filter::create_options::CreateOptions;
use crate::commands::filter::parse::{INSERT_OPTIONS, InsertOption, InsertRequest};
use crate::commands::filter::settings::cuckoo::{
    BUCKET_SIZES, EXPANSIONS, ITERATIONS, MAX_CAPACITY,
};
use crate::commands::filter::settings::parse_error_rate;
use crate::commands::filter::shared_options::SHARED_OPTIONS;

/// `min_text` names the lower bound in the error.
fn check_capacity(create_options: &CreateOptions, min_text: &str) -> Result {
    match create_options.capacity {
        Some(capacity)
            if !(create_options.get_min_cuckoo_capacity()..=MAX_CAPACITY).contains(&capacity) =>
        {
            Err(Error::from_format(format_args!(
                "ERR Capacity must be in the range [{min_text}, {MAX_CAPACITY}]"
            )))
        }
        _ => Ok(()),
    }
}

pub(super) fn parse_option(
    create_options: &mut CreateOptions,
    option: ReserveOption,
    arg: &[u8],
) -> Result {
    match option {
        ReserveOption::BucketSize => {
            create_options.bucket_size = Some(parse_parameter(arg, "BUCKETSIZE", BUCKET_SIZES)?)
        }
        ReserveOption::MaxIterations => {
            create_options.max_iterations = Some(parse_parameter(arg, "MAXITERATIONS", ITERATIONS)?)
        }
        ReserveOption::Expansion => {
            create_options.expansion = Some(parse_parameter(arg, "EXPANSION", EXPANSIONS)?)
        }
        ReserveOption::ErrorRate => create_options.error_rate = Some(parse_error_rate(arg)?),
    }
    Ok(())
}

fn parse_parameter(arg: &[u8], name: &str, range: RangeInclusive<u64>) -> Result<u16> {
    let number = parse_i64(arg)
        .ok_or_else(|| Error::from_format(format_args!("ERR Couldn't parse {name}")))?;
    u16::try_from(number).ok().filter(|&number| range.contains(&number.into())).ok_or_else(|| {
        let (min, max) = range.into_inner();
        Error::from_format(format_args!("ERR {name}: value must be in the range [{min}, {max}]"))
    })
}

/// A negative capacity counts as 0, which is out of range too.
pub(super) fn parse_capacity(arg: &[u8]) -> Result<u64> {
    Ok(parse_i64(arg).ok_or(c"ERR Bad capacity")?.max(0) as u64)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReserveOption {
    BucketSize,
    MaxIterations,
    Expansion,
    ErrorRate,
}

pub const RESERVE_OPTIONS: OptionTable<ReserveOption> = OptionTable(&[
    (ReserveOption::BucketSize, ArgSpec::integer(c"bucketsize").with_token(c"BUCKETSIZE")),
    (ReserveOption::MaxIterations, ArgSpec::integer(c"maxiterations").with_token(c"MAXITERATIONS")),
    (ReserveOption::Expansion, ArgSpec::integer(c"expansion").with_token(c"EXPANSION")),
    (ReserveOption::ErrorRate, ArgSpec::double(c"error_rate").with_token(c"ERROR")),
]);

pub fn list_reserve_options() -> Vec<ArgSpec> {
    [RESERVE_OPTIONS.to_arg_specs(), SHARED_OPTIONS.to_arg_specs()].concat()
}

/// `CF.RESERVE`'s arguments after the key.
pub fn parse_reserve(args: &[impl AsRef<[u8]>]) -> Result<CreateOptions> {
    let (size, options) = args.split_first().ok_or(Error::Arity)?;
    if options.iter().any(|arg| is_keyword(arg.as_ref(), "NORENEW")) {
        return Err(build_unknown_option_error(&list_reserve_options()));
    }
    let (pairs, []) = options.as_chunks() else { return Err(Error::Arity) };
    let mut create_options = CreateOptions {
        capacity: Some(parse_capacity(size.as_ref())?),
        ..CreateOptions::default()
    };
    // As in RedisBloom, the first of a repeated option counts.
    for [keyword, value] in pairs.iter().rev() {
        let (keyword, value) = (keyword.as_ref(), value.as_ref());
        match (RESERVE_OPTIONS.find(keyword), SHARED_OPTIONS.find(keyword)) {
            (Some(option), _) => parse_option(&mut create_options, option, value)?,
            (_, Some(option)) => option.parse_value(Some(value), &mut create_options)?,
            _ => return Err(build_unknown_option_error(&list_reserve_options())),
        }
    }
    check_capacity(&create_options, "2 * BUCKETSIZE")?;
    Ok(create_options)
}

/// `CF.INSERT`'s arguments after the key.
pub fn parse_insert<A: AsRef<[u8]>>(args: &[A]) -> Result<InsertRequest<'_, A>> {
    let request = parse_insert_with(args, |arg| match is_keyword(arg, "ITEMS") {
        true => Ok(None),
        false => Ok(Some(INSERT_OPTIONS.find(arg).ok_or(c"ERR Unknown argument received")?)),
    })?;
    check_capacity(&request.create_options, "cf-bucket-size * 2")?;
    Ok(request)
}

/// `find_option` returns `None` for the keyword that precedes the items.
pub(super) fn parse_insert_with<A: AsRef<[u8]>>(
    args: &[A],
    find_option: impl Fn(&[u8]) -> Result<Option<InsertOption>>,
) -> Result<InsertRequest<'_, A>> {
    let (mut create_options, mut may_create, mut arg_iter) =
        (CreateOptions::default(), true, ArgIter::new(args));
    loop {
        let keyword = arg_iter.next().ok_or(Error::Arity)?;
        if let Some(option) = SHARED_OPTIONS.find(keyword) {
            option.parse_value(arg_iter.next(), &mut create_options)?;
            continue;
        }
        let Some(option) = find_option(keyword)? else { break };
        let mut value = || arg_iter.next().ok_or(Error::Arity);
        match option {
            InsertOption::Capacity => create_options.capacity = Some(parse_capacity(value()?)?),
            InsertOption::ErrorRate => {
                create_options.error_rate = Some(parse_error_rate(value()?)?)
            }
            InsertOption::NoCreate => may_create = false,
        }
    }
    if arg_iter.remaining().is_empty() {
        return Err(Error::Arity);
    }
    Ok(InsertRequest { create_options, may_create, items: arg_iter.remaining() })
}
