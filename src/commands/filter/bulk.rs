//! The commands that take their items in one string.

use super::create::create_filter;
use super::create_options::CreateOptions;
use super::insert::{prepare_insert, record_rejected_call};
use super::layouts::has_redisbloom_layout;
use super::lookup::{find_items, get_filter_for_lookup};
use super::parse::{BULK_ADD_OPTIONS, BULK_LOOKUP_OPTIONS, parse_bulk};
use super::settings::cuckoo::get_max_layers;
use super::{FilterKind, NOT_FOUND, replicate, watch};
use crate::args::{ArgSpec, Result};
use crate::base::memory::{FixedLimits, MemoryLimit};
use crate::commands::write_origin::WriteOrigin;
use crate::filter::batch::{self, OnError};
use crate::filter::bulk::BulkItems;
use crate::filter::{Filter, InsertMode, InsertOptions, ResultBitmap};
use crate::host::{CommandContext, Keyspace, PropagatedArg, WriteKey};

const DATA: ArgSpec = ArgSpec::string(c"data");

pub fn build_lookup_syntax() -> Vec<ArgSpec> {
    [vec![ArgSpec::KEY], BULK_LOOKUP_OPTIONS.to_arg_specs(), vec![DATA]].concat()
}

pub fn build_add_syntax() -> Vec<ArgSpec> {
    [vec![ArgSpec::KEY], BULK_ADD_OPTIONS.to_arg_specs(), vec![DATA]].concat()
}

/// `BF.BULKEXISTS` and `CF.BULKEXISTS key (WIDTH n | LENGTHS lengths | LINES [RAW]) [COUNT] data`
pub fn query_bulk(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    let request = parse_bulk(&context.args()[1..], false)?;
    if !request.may_create {
        return Err(
            c"ERR NOCREATE is an option of BF.BULKADD and CF.BULKADD; a lookup creates nothing"
                .into(),
        );
    }
    let bulk = BulkItems::new(request.data, request.framing)?;
    let key = keys.open_for_read(&context.args()[0]);
    let filter = get_filter_for_lookup(context, &key, kind)?;
    if let Some(filter) = filter {
        batch::check_probe_count(filter, bulk.record_count() as u64, 0)?;
    }
    send_results(context, &bulk, find_items(filter, bulk.items()), request.count_only);
    Ok(())
}

/// `BF.BULKADD` and `CF.BULKADD key (WIDTH n | LENGTHS lengths | LINES [RAW]) [NOCREATE] [COUNT] data`
pub fn insert_bulk(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    let request = parse_bulk(&context.args()[1..], context.must_obey_client())?;
    let bulk = BulkItems::new(request.data, request.framing)?;
    let mut key = keys.open_for_write(&context.args()[0]);
    let results = if bulk.items().next().is_some() {
        insert_atomically(context, &mut key, kind, &bulk, request.may_create)?
    } else if get_filter_for_lookup(context, &key, kind)?.is_some() || request.may_create {
        ResultBitmap::default()
    } else {
        return Err(NOT_FOUND.into());
    };
    send_results(context, &bulk, results, request.count_only);
    Ok(())
}

/// Inserts all items of `bulk`, or none if they do not all fit.
fn insert_atomically(
    context: &CommandContext,
    key: &mut WriteKey,
    kind: FilterKind,
    bulk: &BulkItems,
    may_create: bool,
) -> Result<ResultBitmap> {
    context.check_propagatable(kind.get_names().insert_command)?;
    let (origin, is_replay) = (WriteOrigin::Command(context), context.must_obey_client());
    // Skipping an item that only seems present would let another item's delete remove it.
    let mode = match kind {
        FilterKind::Bloom => InsertMode::IfAbsent,
        FilterKind::Deletable => InsertMode::AlwaysWithLookup,
    };
    let options =
        InsertOptions { mode, max_layers: get_max_layers(), ..InsertOptions::new(&origin) };
    let check_capacity = |filter: &mut dyn Filter| {
        if is_replay {
            return Ok(());
        }
        let max_item_count = bulk.record_count() as u64;
        batch::check_probe_count(filter, max_item_count, max_item_count)?;
        match kind {
            FilterKind::Bloom => {
                batch::check_capacity(filter, bulk.items(), max_item_count, &origin)
            }
            FilterKind::Deletable => filter.check_copies(bulk, options),
        }
    };
    let is_created = !key.exists();
    if is_created {
        may_create.ok_or(NOT_FOUND)?;
        create_filter(context, key, kind, CreateOptions::default(), Some(&check_capacity))?;
    }
    // A RedisBloom replica has no bulk command, and a replayed `LINES` is not trimmed.
    let is_redisbloom = has_redisbloom_layout(key);
    let (filter, is_window_changed) =
        prepare_insert(context, key, kind, mode, is_created, bulk.items())?;

    // After the capacity check, a second check of the limit could only stop the command halfway.
    let limit: &dyn MemoryLimit = if is_replay { &origin } else { &FixedLimits::NONE };
    let options = InsertOptions { limit, ..options };
    let result = match if is_created { Ok(()) } else { check_capacity(filter) } {
        Ok(()) => batch::insert_items(filter, bulk.items(), options, OnError::Stop, || is_replay),
        Err(error) => batch::InsertResult { errors: vec![(0, error)], ..Default::default() },
    };

    if result.has_changed {
        watch::schedule_expiry(context, filter);
        if result.errors.is_empty() && !is_redisbloom && !bulk.has_trimmed_lines() {
            context.replicate_verbatim();
        } else {
            let accepted_items = bulk.items().take(result.new_items.bits().len());
            replicate::replicate_items(context, kind, accepted_items.map(PropagatedArg::Bytes));
        }
    }
    if result.has_changed || is_created || is_window_changed {
        context.notify_keyspace_event(&context.args()[0], kind.get_names().add_event);
    }
    if let Some(&(_, error)) = result.errors.first() {
        record_rejected_call();
        return Err(kind.to_error_reply(error));
    }
    Ok(result.new_items)
}

fn send_results(
    context: &CommandContext,
    bulk: &BulkItems,
    results: ResultBitmap,
    count_only: bool,
) {
    if count_only {
        context.reply().send_u64(results.bits().count_ones() as u64);
    } else {
        context.reply().send_bytes(&bulk.expand_results(results).into_bytes());
    }
}
