//! The commands that create or modify a digest.

use super::parse::{
    KEY_NOT_FOUND, MergeArgs, parse_create_args, parse_each, parse_merge_args, parse_observation,
};
use crate::args::{Error, Result};
use crate::commands::sketch::{replicate_and_notify, to_size_error_reply};
use crate::commands::write_origin::WriteOrigin;
use crate::host::{CommandContext, Keyspace, OwnedValue};
use crate::sketch::{TDigest, WeightOverflow};

impl From<WeightOverflow> for Error {
    fn from(_: WeightOverflow) -> Self {
        c"ERR T-Digest: overflow detected".into()
    }
}

fn create_digest(context: &CommandContext, compression: u64) -> Result<TDigest> {
    let origin = WriteOrigin::Command(context);
    TDigest::new(compression, &origin, origin.get_validation())
        .map_err(|error| to_size_error_reply(error, c"ERR T-Digest: allocation failed"))
}

/// `TDIGEST.CREATE key [COMPRESSION c]`
pub fn handle_create(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (compression, mut key) =
        (parse_create_args(&context.args()[1..]), keys.open_for_write(&context.args()[0]));
    if compression != Err(Error::Arity) && key.value::<TDigest>()?.is_some() {
        return Err(c"ERR T-Digest: key already exists".into());
    }
    key.set_value(OwnedValue::new(create_digest(context, compression?)?));
    replicate_and_notify(context, c"tdigest.create");
    context.reply().send_ok();
    Ok(())
}

/// `TDIGEST.ADD key value [value ...]`
pub fn handle_add(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let mut key = keys.open_for_write(&context.args()[0]);
    let digest = key.value_mut::<TDigest>()?.ok_or(KEY_NOT_FOUND)?;
    digest.add(&mut parse_each(&context.args()[1..], parse_observation)?)?;
    replicate_and_notify(context, c"tdigest.add");
    context.reply().send_ok();
    Ok(())
}

/// `TDIGEST.RESET key`
pub fn handle_reset(context: &CommandContext, keys: &mut Keyspace) -> Result {
    if keys.open_for_write(&context.args()[0]).value_mut::<TDigest>()?.ok_or(KEY_NOT_FOUND)?.reset()
    {
        replicate_and_notify(context, c"tdigest.reset");
    }
    context.reply().send_ok();
    Ok(())
}

/// `TDIGEST.MERGE destination numkeys source [source ...] [COMPRESSION c] [OVERRIDE]`
pub fn handle_merge(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let parsed = parse_merge_args(&context.args()[1..], || context.must_obey_client());
    let names = parsed.as_ref().map_or(&[][..], |merge| merge.sources);
    let (mut key, sources) = keys.open_for_merge(&context.args()[0], names);
    let existing = key.value::<TDigest>()?;
    let MergeArgs { compression, overrides, .. } = parsed?;
    let retained = existing.filter(|_| !overrides);
    let mut inputs = Vec::from_iter(retained);
    for source in &sources {
        inputs.push(source.as_ref().map_or(Ok(existing), |key| key.value())?.ok_or(KEY_NOT_FOUND)?);
    }
    let get_max_compression = || inputs.iter().map(|input| input.compression()).fold(1, u64::max);
    let compression =
        compression.or(retained.map(TDigest::compression)).unwrap_or_else(get_max_compression);
    let mut merged = create_digest(context, compression)?;
    merged.merge(inputs.into_iter())?;
    // As in RedisBloom, the destination is a new key, without an expiry.
    key.set_value(OwnedValue::new(merged));
    replicate_and_notify(context, c"tdigest.merge");
    context.reply().send_ok();
    Ok(())
}
