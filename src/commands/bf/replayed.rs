//! `BF.RESERVE` and `BF.INSERT` from a RedisBloom primary or its AOF.
//!
//! Bloomgate never replicates these commands, so a replayed one that names no layout comes from
//! RedisBloom. It must create the same filter here, so the parsing is as lenient as RedisBloom's:
//! `BF.RESERVE` matches its keywords anywhere, even in the key, and ignores other arguments;
//! `BF.INSERT` matches an option by its first letters.

use crate::args::{ArgIter, Error, Result, is_keyword};
use crate::commands::filter::INVALID_REPLAYED_COMMAND;
use crate::commands::filter::create_options::CreateOptions;
use crate::commands::filter::layouts::REDISBLOOM;
use crate::commands::filter::parse::InsertRequest;
use crate::commands::filter::settings::bloom::{parse_capacity, parse_expansion};
use crate::commands::filter::settings::parse_redisbloom_error_rate;

/// `args` start with the key.
pub fn parse_reserve(args: &[impl AsRef<[u8]>]) -> Result<CreateOptions> {
    let [_key, rate, capacity, ..] = args else { return Err(Error::Arity) };
    let mut arg_iter = ArgIter::new(args);
    let expansion = arg_iter.find(|arg| is_keyword(arg, "EXPANSION")).and_then(|_| arg_iter.next());
    Ok(CreateOptions {
        error_rate: Some(parse_redisbloom_error_rate(rate.as_ref())?),
        capacity: Some(parse_capacity(capacity.as_ref())?),
        expansion: expansion.map(parse_expansion).transpose()?,
        non_scaling: ArgIter::new(args).any(|arg| is_keyword(arg, "NONSCALING")),
        layout: Some(&REDISBLOOM),
        ..CreateOptions::default()
    })
}

/// `args` start after the key.
pub fn parse_insert<A: AsRef<[u8]>>(args: &[A]) -> Result<InsertRequest<'_, A>> {
    let (mut create_options, mut may_create, mut arg_iter) =
        (CreateOptions::default(), true, ArgIter::new(args));
    loop {
        let arg = arg_iter.next().ok_or(Error::Arity)?.to_ascii_lowercase();
        let is_last = arg_iter.remaining().is_empty();
        let mut next_value = || arg_iter.next().ok_or(Error::Arity);
        match arg[..] {
            [b'i', ..] if is_last => return Err(Error::Arity),
            [b'i', ..] => {
                return Ok(InsertRequest {
                    create_options,
                    may_create,
                    items: arg_iter.remaining(),
                });
            }
            [b'e', b'r', ..] => {
                create_options.error_rate = Some(parse_redisbloom_error_rate(next_value()?)?)
            }
            [b'e', ..] => create_options.expansion = Some(parse_expansion(next_value()?)?),
            [b'c', ..] => create_options.capacity = Some(parse_capacity(next_value()?)?),
            [b'n', _, b'c', ..] => may_create = false,
            [b'n', ..] => create_options.non_scaling = true,
            _ => return Err(INVALID_REPLAYED_COMMAND.into()),
        }
    }
}
