//! The commands that delete items and free memory.

use std::ffi::CStr;

use crate::args::Result;
use crate::commands::filter::FilterKind::Deletable;
use crate::commands::filter::layouts::get_deletable_mut;
use crate::commands::filter::{watch, window};
use crate::commands::sketch::replicate_and_notify;
use crate::filter::{Advance, DeletableFilter, FilterError};
use crate::host::{CommandContext, Keyspace, WriteKey, clock};

/// `CF.DEL key item`
pub fn handle_del(context: &CommandContext, keys: &mut Keyspace) -> Result {
    const NOT_FOUND: &CStr = c"ERR Not found";
    let (mut key, item) = (keys.open_for_write(&context.args()[0]), context.args()[1].as_ref());
    let mut filter = get_writable_filter(context, &mut key, NOT_FOUND)?;
    if let Some(&window) = filter.window()
        && !context.must_obey_client()
    {
        let now = clock::now();
        if filter.contains_batch(&[item], window.to_window_time(now)).is_empty() {
            context.reply().send_booleans([false]);
            return Ok(());
        }
        // The oldest copy is deleted, and it must not be one that has expired.
        let steps = [window.get_rewind(now), Some(Advance::Sweep(now.time))];
        window::apply_advances(context, &mut key, Deletable, steps)?;
        filter = get_writable_filter(context, &mut key, NOT_FOUND)?;
    }
    let is_deleted = filter.delete(item);
    if is_deleted {
        watch::schedule_expiry(context, filter);
        replicate_and_notify(context, c"cf.del");
    }
    context.reply().send_booleans([is_deleted]);
    Ok(())
}

/// `CF.COMPACT key`
pub fn handle_compact(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let mut key = keys.open_for_write(&context.args()[0]);
    if get_writable_filter(context, &mut key, c"ERR Cuckoo filter was not found")?.compact() {
        replicate_and_notify(context, c"cf.compact");
    }
    context.reply().send_ok();
    Ok(())
}

/// The filter in `key`. Only a replay may change a half-loaded one.
#[inline]
fn get_writable_filter<'k>(
    context: &CommandContext,
    key: &'k mut WriteKey,
    missing_key_error: &'static CStr,
) -> Result<&'k mut dyn DeletableFilter> {
    let filter = get_deletable_mut(key)?.ok_or(missing_key_error)?;
    if !filter.is_complete() && !context.must_obey_client() {
        return Err(Deletable.to_error_reply(FilterError::Incomplete));
    }
    Ok(filter)
}
