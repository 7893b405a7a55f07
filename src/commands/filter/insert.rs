//! Inserting items.
//!
//! Once the filter exists and its window is up to date, an insert depends only on its items. So
//! the creation and the window's changes replicate as separate commands, and the insert replicates
//! verbatim unless an item was rejected.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::create::create_filter;
use super::create_options::CreateOptions;
use super::layouts::{get_filter, get_filter_mut};
use super::parse::InsertRequest;
use super::settings::cuckoo::get_max_layers;
use super::{FilterKind, NOT_FOUND, replicate, watch, window};
use crate::args::{Error, Result};
use crate::commands::write_origin::WriteOrigin;
use crate::filter::batch::{self, InsertResult, OnError};
use crate::filter::{Filter, InsertMode, InsertOptions};
use crate::host::{Arg, CommandContext, Keyspace, PropagatedArg, WriteKey};

static REJECTED_CALL_COUNT: AtomicU64 = AtomicU64::new(0);

/// Counts one command for `INFO`, however many of its items were rejected.
#[cold]
pub(super) fn record_rejected_call() {
    REJECTED_CALL_COUNT.fetch_add(1, Relaxed);
}

pub fn get_rejected_call_count() -> u64 {
    REJECTED_CALL_COUNT.load(Relaxed)
}

/// `BF.ADD`, `CF.ADD` and `CF.ADDNX key item`
#[inline]
pub fn insert_item(
    context: &CommandContext,
    keys: &mut Keyspace,
    kind: FilterKind,
    mode: InsertMode,
) -> Result {
    let (name, batch) = (&context.args()[0], [context.args()[1].as_ref()]);
    let mut key = keys.open_for_write(name);
    let is_created = !key.exists();
    if is_created {
        create_filter(context, &mut key, kind, CreateOptions::default(), None)?;
    }
    let (filter, is_window_changed) =
        prepare_insert(context, &mut key, kind, mode, is_created, batch.into_iter())?;

    let origin = WriteOrigin::Command(context);
    let options =
        InsertOptions { mode, max_layers: get_max_layers(), ..InsertOptions::new(&origin) };
    let mut result = filter.insert_batch(&batch, options);
    // A primary never replicates a single insert that it rejected. Querying the origin only after
    // a rejection keeps that call off the fast path.
    if result.error.is_some() && context.must_obey_client() {
        result = filter
            .insert_batch(&batch, InsertOptions { is_replay: true, must_fit: true, ..options });
    }

    if result.has_changed {
        watch::schedule_expiry(context, filter);
        context.replicate_verbatim();
    }
    if result.has_changed || is_created || is_window_changed {
        context.notify_keyspace_event(name, kind.get_names().add_event);
    }
    if let Some(error) = result.error {
        record_rejected_call();
        return Err(kind.to_error_reply(error));
    }
    context.reply().send_booleans([result.new_items.contains(0)]);
    Ok(())
}

/// `BF.MADD`, `BF.INSERT`, `CF.INSERT` and `CF.INSERTNX`, without the parsing and the reply.
/// `can_replicate_verbatim` is false if a replica would misread the command's options.
pub fn insert_items(
    context: &CommandContext,
    keys: &mut Keyspace,
    kind: FilterKind,
    mode: InsertMode,
    request: &InsertRequest<Arg>,
    can_replicate_verbatim: bool,
) -> Result<InsertResult> {
    let (name, items) = (&context.args()[0], request.items.iter().map(Arg::as_ref));
    context.check_propagatable(kind.get_names().insert_command)?;
    let mut key = keys.open_for_write(name);
    let is_created = !key.exists();
    if is_created {
        request.may_create.ok_or(NOT_FOUND)?;
        create_filter(context, &mut key, kind, request.create_options, None)?;
    } else if request.create_options.window.is_some() {
        check_same_window(
            get_filter(&key, kind)?.ok_or(NOT_FOUND)?,
            kind,
            &request.create_options,
        )?;
    }
    let (filter, is_window_changed) =
        prepare_insert(context, &mut key, kind, mode, is_created, items.clone())?;

    let origin = WriteOrigin::Command(context);
    let options =
        InsertOptions { mode, max_layers: get_max_layers(), ..InsertOptions::new(&origin) };
    // RedisBloom's `BF.*` commands stop at a rejected item, and its `CF.*` commands skip it.
    let on_error = if kind == FilterKind::Bloom { OnError::Stop } else { OnError::Skip };
    let result =
        batch::insert_items(filter, items, options, on_error, || context.must_obey_client());

    if result.has_changed {
        watch::schedule_expiry(context, filter);
        if can_replicate_verbatim && result.errors.is_empty() {
            context.replicate_verbatim();
        } else {
            // A replayed `BF.MADD` may renew a present item. A replayed `CF.INSERT` would add a copy.
            let items = request.items.iter().zip(result.new_items.iter());
            let items = items.filter(|&(_, is_new)| is_new || kind == FilterKind::Bloom);
            replicate::replicate_items(
                context,
                kind,
                items.map(|(item, _)| PropagatedArg::Arg(item)),
            );
        }
    }
    if result.has_changed || is_created || is_window_changed {
        context.notify_keyspace_event(name, kind.get_names().add_event);
    }
    if !result.errors.is_empty() {
        record_rejected_call();
    }
    Ok(result)
}

/// Checks that the filter in `key` accepts inserts, and advances its window for `items`. Returns
/// the filter, and whether its window or TTL changed.
#[inline]
pub(super) fn prepare_insert<'k, 'a>(
    context: &CommandContext,
    key: &'k mut WriteKey,
    kind: FilterKind,
    mode: InsertMode,
    is_created: bool,
    items: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<(&'k mut dyn Filter, bool)> {
    let filter = get_filter(key, kind)?.ok_or(NOT_FOUND)?;
    // Replays are exempt: a RedisBloom primary accepts inserts while it loads a dump.
    if let Err(error) =
        filter.check_complete().and_then(|()| filter.check_layer_count(get_max_layers()))
        && !is_created
        && !context.must_obey_client()
    {
        return Err(kind.to_error_reply(error));
    }
    let is_window_changed = filter.window().is_some()
        && !context.must_obey_client()
        && window::advance_for_insert(context, key, kind, mode, items)?;
    Ok((get_filter_mut(key, kind)?, is_window_changed))
}

/// Rejects a `WINDOW` or `NORENEW` in `options` that differs from the existing `filter`'s.
fn check_same_window(filter: &dyn Filter, kind: FilterKind, options: &CreateOptions) -> Result {
    // `CF.*` has no `NORENEW` option.
    let existing = filter
        .window()
        .map(|window| (window.spec.length, window.spec.renews || kind == FilterKind::Deletable));
    let requested = options.window.map(|length| (length, !options.no_renew));
    // `prepare_insert` reports a half-loaded filter.
    if existing == requested || !filter.is_complete() {
        return Ok(());
    }
    let [requested, existing] = [requested, existing].map(|window| match window {
        Some((length, renews)) => {
            format!("{} ms{}", length.0, if renews { "" } else { " NORENEW" })
        }
        None => "none".into(),
    });
    Err(Error::from_format(format_args!(
        "ERR the filter exists without that WINDOW: requested {requested}, existing {existing}; \
        delete it, use another key, or omit WINDOW"
    )))
}
