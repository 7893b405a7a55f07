//! Creating a filter. Every command that creates one goes through [`create_filter_from_options`].

use super::create_options::CreateOptions;
use super::definitions::{check_not_required, find_default_options};
use super::layouts::{FilterValidator, get_filter, get_filter_mut};
use super::replicate::{self, PEXPIREAT};
use super::{EXISTS, FilterKind, watch};
use crate::args::Result;
use crate::base::time::UnixMillis;
use crate::commands::write_origin::WriteOrigin;
use crate::host::{CommandContext, Keyspace, WriteKey, clock};

/// `BF.RESERVE` and `CF.RESERVE`, after parsing.
pub fn reserve_filter(
    context: &CommandContext,
    keys: &mut Keyspace,
    kind: FilterKind,
    options: CreateOptions,
) -> Result {
    let name = &context.args()[0];
    let mut key = keys.open_for_write(name);
    if get_filter(&key, kind)?.is_some() {
        return Err(EXISTS.into());
    }
    create_filter_from_options(context, &mut key, kind, options, None)?;
    context.notify_keyspace_event(name, kind.get_names().reserve_event);
    context.reply().send_ok();
    Ok(())
}

/// Creates the filter for an add to a missing key, unless the definitions file forbids that.
pub fn create_filter(
    context: &CommandContext,
    key: &mut WriteKey,
    kind: FilterKind,
    options: CreateOptions,
    validator: Option<FilterValidator>,
) -> Result {
    check_not_required(context)?;
    create_filter_from_options(context, key, kind, options, validator)
}

/// Stores an empty filter in `key`, which is the command's first argument, and replicates it.
fn create_filter_from_options(
    context: &CommandContext,
    key: &mut WriteKey,
    kind: FilterKind,
    mut options: CreateOptions,
    validator: Option<FilterValidator>,
) -> Result {
    let origin = WriteOrigin::Command(context);
    if options.layout.is_none() && context.must_obey_client() {
        options = options.for_redisbloom_replay(kind);
    }
    if let Some(defaults) = find_default_options(context) {
        options = options.with_defaults(defaults, kind)?;
    }
    let (layout, spec) = options.resolve(kind)?;
    context.check_propagatable(kind.get_names().load_chunk_command)?;
    if options.ttl.is_some() {
        context.check_propagatable(&PEXPIREAT)?;
    }
    let now = spec.window.map_or(UnixMillis::default(), |_| clock::now().time);
    key.set_value((layout.create)(&spec, now, &origin, &|filter| {
        validator.map_or(Ok(()), |validate| validate(filter))?;
        replicate::replicate_creation(context, kind, filter);
        Ok(())
    })?);
    if spec.window.is_some() {
        watch::schedule_expiry(context, get_filter_mut(key, kind)?);
    }
    if let Some(ttl) = options.ttl {
        let deadline = match spec.window {
            Some(window) => window.get_min_expiry(now),
            None => clock::get_wall_time() + ttl,
        };
        replicate::expire_at(context, key, deadline);
    }
    Ok(())
}
