//! Parsing the options of a new `BF.*` filter.

use crate::args::{
    ArgIter, ArgSpec, Error, OptionTable, Result, build_unknown_option_error, is_keyword, parse_i64,
};
use crate::commands::filter::FilterKind;
use crate::commands::filter::create_options::CreateOptions;
use crate::commands::filter::layouts::{LAYOUTS, find_layout_index, list_layouts};
use crate::commands::filter::parse::{INSERT_OPTIONS, InsertOption, InsertRequest};
use crate::commands::filter::settings::bloom::{parse_capacity, parse_expansion};
use crate::commands::filter::settings::{
    check_min_error_rate, parse_error_rate, parse_redisbloom_error_rate,
};
use crate::commands::filter::shared_options::{SHARED_OPTIONS, SharedOption};

#[derive(Clone, Copy)]
pub enum CreateOption {
    Expansion,
    NonScaling,
    Overfill,
    NoRenew,
    Layout,
    Shared(SharedOption),
}

const fn get_shared_entry(index: usize) -> (CreateOption, ArgSpec) {
    let (option, arg_spec) = SHARED_OPTIONS.0[index];
    (CreateOption::Shared(option), arg_spec)
}

pub const CREATE_OPTIONS: OptionTable<CreateOption> = OptionTable(&[
    (CreateOption::Expansion, ArgSpec::integer(c"expansion").with_token(c"EXPANSION")),
    (CreateOption::NonScaling, ArgSpec::flag(c"NONSCALING")),
    (CreateOption::Overfill, ArgSpec::flag(c"OVERFILL")),
    get_shared_entry(0),
    (CreateOption::NoRenew, ArgSpec::flag(c"NORENEW")),
    get_shared_entry(1),
    get_shared_entry(2),
    get_shared_entry(3),
    (CreateOption::Layout, ArgSpec::string(c"layout").with_token(c"LAYOUT")),
]);

fn parse_option(
    create_options: &mut CreateOptions,
    option: CreateOption,
    arg_iter: &mut ArgIter<impl AsRef<[u8]>>,
) -> Result {
    match option {
        CreateOption::Expansion => {
            create_options.expansion =
                Some(parse_expansion(arg_iter.next().ok_or(c"ERR no expansion")?)?)
        }
        CreateOption::NonScaling => create_options.non_scaling = true,
        CreateOption::Overfill => create_options.overfill = true,
        CreateOption::NoRenew => create_options.no_renew = true,
        CreateOption::Shared(option) => option.parse_value(arg_iter.next(), create_options)?,
        CreateOption::Layout => {
            let index = arg_iter.next().and_then(find_layout_index).ok_or_else(|| {
                let names: Vec<_> =
                    list_layouts(FilterKind::Bloom).map(|layout| layout.name).collect();
                Error::from_format(format_args!("ERR LAYOUT must be {}", names.join(" or ")))
            })?;
            create_options.layout = Some(LAYOUTS[index]);
        }
    }
    Ok(())
}

pub const ESTIMATE_OPTIONS: OptionTable<()> =
    OptionTable(&[((), ArgSpec::integer(c"items").with_token(c"ITEMS"))]);

/// `error_rate capacity [creation options]`, and the value of `ITEMS` if `extra_options` lists it.
fn parse_reservation(
    args: &[impl AsRef<[u8]>],
    extra_options: &OptionTable<()>,
) -> Result<(CreateOptions, Option<u64>)> {
    let [rate, size, options @ ..] = args else { return Err(Error::Arity) };
    let mut create_options = CreateOptions {
        error_rate: Some(parse_error_rate(rate.as_ref())?),
        capacity: Some(parse_capacity(size.as_ref())?),
        preallocates: true,
        ..CreateOptions::default()
    };
    let (mut arg_iter, mut items) = (ArgIter::new(options), None);
    // NRedisStack sends the expansion without its keyword.
    if options.first().is_some_and(|arg| parse_i64(arg.as_ref()).is_some()) {
        create_options.expansion = arg_iter.next().map(parse_expansion).transpose()?;
    }
    while let Some(arg) = arg_iter.next() {
        if let Some(option) = CREATE_OPTIONS.find(arg) {
            parse_option(&mut create_options, option, &mut arg_iter)?;
        } else if extra_options.find(arg).is_some() {
            let count = arg_iter.next().and_then(parse_i64).and_then(|count| count.try_into().ok());
            items = Some(count.ok_or(c"ERR ITEMS must be an integer, 0 or more")?);
        } else {
            return Err(build_unknown_option_error(
                &[extra_options.to_arg_specs(), CREATE_OPTIONS.to_arg_specs()].concat(),
            ));
        }
    }
    if create_options.non_scaling && create_options.expansion.is_some_and(|factor| factor > 0) {
        return Err(c"ERR Nonscaling filters cannot expand".into());
    }
    create_options.check_conflicts()?;
    Ok((create_options, items))
}

/// `BF.RESERVE`'s arguments after the key.
pub fn parse_reserve(args: &[impl AsRef<[u8]>]) -> Result<CreateOptions> {
    Ok(parse_reservation(args, &OptionTable(&[]))?.0)
}

/// `BF.ESTIMATE`'s arguments: the options, and the value of `ITEMS`.
pub fn parse_estimate(args: &[impl AsRef<[u8]>]) -> Result<(CreateOptions, Option<u64>)> {
    parse_reservation(args, &ESTIMATE_OPTIONS)
}

/// `BF.INSERT`'s arguments after the key. RedisBloom's error texts differ from `BF.RESERVE`'s.
pub fn parse_insert<A: AsRef<[u8]>>(args: &[A]) -> Result<InsertRequest<'_, A>> {
    let (mut create_options, mut may_create, mut arg_iter) =
        (CreateOptions::default(), true, ArgIter::new(args));
    loop {
        let arg = arg_iter.next().ok_or(Error::Arity)?;
        if is_keyword(arg, "ITEMS") {
            break;
        }
        let mut next_value = || arg_iter.next().ok_or(Error::Arity);
        match INSERT_OPTIONS.find(arg) {
            Some(InsertOption::NoCreate) => may_create = false,
            Some(InsertOption::Capacity) => {
                create_options.capacity =
                    Some(parse_capacity(next_value()?).or(Err(c"ERR Bad capacity"))?)
            }
            Some(InsertOption::ErrorRate) => {
                let rate =
                    parse_redisbloom_error_rate(next_value()?).or(Err(c"ERR Bad error rate"))?;
                create_options.error_rate = Some(check_min_error_rate(rate)?);
            }
            None => match CREATE_OPTIONS.find(arg).ok_or(c"ERR Unknown argument received")? {
                CreateOption::Expansion => {
                    create_options.expansion =
                        Some(parse_expansion(next_value()?).or(Err(c"ERR Bad expansion"))?)
                }
                option => parse_option(&mut create_options, option, &mut arg_iter)?,
            },
        }
    }
    if arg_iter.remaining().is_empty() {
        return Err(Error::Arity);
    }
    create_options.check_conflicts()?;
    Ok(InsertRequest { create_options, may_create, items: arg_iter.remaining() })
}
