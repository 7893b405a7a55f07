//! `CF.RESERVE` and `CF.INSERT` from a RedisBloom primary or its AOF.
//!
//! They must have the same effect here, so the parsing is as lenient as RedisBloom's:
//! `CF.RESERVE` matches its keywords anywhere, even in the key, and ignores other arguments;
//! `CF.INSERT` matches an option by its first letter. Bloomgate's own `CF.INSERT` parses the same.

use super::parse::{self, RESERVE_OPTIONS, ReserveOption};
use crate::args::{Error, Result};
use crate::commands::filter::INVALID_REPLAYED_COMMAND;
use crate::commands::filter::create_options::CreateOptions;
use crate::commands::filter::parse::{InsertOption, InsertRequest};

/// `args` start with the key.
pub fn parse_reserve(args: &[impl AsRef<[u8]>]) -> Result<CreateOptions> {
    let size = args.get(1).ok_or(Error::Arity)?.as_ref();
    let mut create_options =
        CreateOptions { capacity: Some(parse::parse_capacity(size)?), ..CreateOptions::default() };
    for option in
        [ReserveOption::BucketSize, ReserveOption::MaxIterations, ReserveOption::Expansion]
    {
        let pair =
            args.windows(2).find(|pair| RESERVE_OPTIONS.find(pair[0].as_ref()) == Some(option));
        pair.map_or(Ok(()), |pair| {
            parse::parse_option(&mut create_options, option, pair[1].as_ref())
        })?;
    }
    Ok(create_options)
}

/// `args` start after the key.
pub fn parse_insert<A: AsRef<[u8]>>(args: &[A]) -> Result<InsertRequest<'_, A>> {
    parse::parse_insert_with(args, |arg| match arg.first().map(u8::to_ascii_lowercase) {
        Some(b'i') => Ok(None),
        Some(b'c') => Ok(Some(InsertOption::Capacity)),
        Some(b'n') => Ok(Some(InsertOption::NoCreate)),
        _ => Err(INVALID_REPLAYED_COMMAND.into()),
    })
}
