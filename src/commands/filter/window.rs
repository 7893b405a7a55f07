//! Keeping a window and its key's TTL up to date: before an add, and on a replica.

use super::FilterKind;
use super::errors::NOT_FOUND;
use super::layouts::{get_filter_mut, get_loaded_filter};
use super::replicate::{self, PEXPIREAT};
use super::watch;
use crate::args::{ArgSpec, Result, is_keyword, parse_u64};
use crate::base::time::UnixMillis;
use crate::commands::write_origin::WriteOrigin;
use crate::filter::{Advance, InsertMode, MAX_TIME, batch};
use crate::host::{CommandContext, Keyspace, PropagatedArg, WriteKey, clock};

/// Advances the window and extends the key's TTL before a client inserts `items`. Returns whether
/// either changed.
pub(super) fn advance_for_insert<'a>(
    context: &CommandContext,
    key: &mut WriteKey,
    kind: FilterKind,
    mode: InsertMode,
    items: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<bool> {
    let now = clock::now();
    let filter = get_loaded_filter(key, kind)?.ok_or(NOT_FOUND)?;
    let Some(window) = filter.window() else { return Ok(false) };
    let min_expiry = window.spec.get_min_expiry(now.time);
    // No TTL may end inside an item's window, whoever set it.
    let extends_ttl =
        key.expiry().map_or(window.spec.idle_ttl.is_positive(), |expiry| expiry < min_expiry);
    let steps = batch::get_pending_advances(filter, items.clone(), now);
    if !extends_ttl && steps == [None; 2] {
        return Ok(false);
    }
    // A `NORENEW` add or `CF.ADDNX` of items that are all present only corrects clock skew.
    if mode == InsertMode::IfAbsent && batch::is_noop_insert(filter, items, now) {
        return apply_advances(context, key, kind, [steps[0]]);
    }
    if extends_ttl {
        context.check_propagatable(&PEXPIREAT)?;
    }
    let has_advanced = apply_advances(context, key, kind, steps)?;
    if extends_ttl {
        replicate::expire_at(context, key, min_expiry);
    }
    Ok(has_advanced || extends_ttl)
}

/// Advances the window in the command's first key, and replicates each step that changed it.
#[inline]
pub fn apply_advances<const STEP_COUNT: usize>(
    context: &CommandContext,
    key: &mut WriteKey,
    kind: FilterKind,
    steps: [Option<Advance>; STEP_COUNT],
) -> Result<bool> {
    let (command, mut has_changed) = (kind.get_names().advance_command, false);
    for step in steps.into_iter().flatten() {
        context.check_propagatable(command)?;
        let filter = get_filter_mut(key, kind)?;
        if batch::apply_advance(filter, step, &WriteOrigin::Command(context))? {
            has_changed = true;
            watch::schedule_expiry(context, filter);
            let (time, keyword) = match step {
                Advance::To(time) => (time, None),
                Advance::Sweep(time) => (time, Some(PropagatedArg::Bytes(b"SWEEP"))),
                Advance::Rewind(time) => (time, Some(PropagatedArg::Bytes(b"REWIND"))),
            };
            let args =
                [PropagatedArg::Arg(&context.args()[0]), PropagatedArg::Integer(time.0 as u64)];
            context.replicate_list(command, args.into_iter().chain(keyword));
        }
    }
    Ok(has_changed)
}

pub fn build_advance_syntax() -> Vec<ArgSpec> {
    const MODE: ArgSpec =
        ArgSpec::one_of(c"move", &[ArgSpec::flag(c"REWIND"), ArgSpec::flag(c"SWEEP")]);
    vec![ArgSpec::KEY, ArgSpec::integer(c"unix-time-milliseconds"), MODE.optional()]
}

/// `BF.ADVANCE` and `CF.ADVANCE key unix-time-milliseconds [REWIND | SWEEP]`
pub fn handle_advance(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    let time = parse_u64(context.args()[1].as_ref()).filter(|&time| time <= MAX_TIME.0 as u64);
    let time = UnixMillis(time.ok_or(c"ERR the time must be an integer from 0 to 2^53")? as i64);
    // A client's future time would expire items early. It is clamped rather than rejected, so that
    // an AOF written under a faster clock can be piped in.
    let forward_time = if context.must_obey_client() { time } else { time.min(clock::now().time) };
    let step = match &context.args()[2..] {
        [] => Advance::To(forward_time),
        [arg] if is_keyword(arg.as_ref(), "SWEEP") => Advance::Sweep(forward_time),
        [arg] if is_keyword(arg.as_ref(), "REWIND") => {
            // A client that replays an old AOF must not move today's items into the past.
            Advance::Rewind(if context.must_obey_client() {
                time
            } else {
                time.max(clock::now().time)
            })
        }
        _ => return Err(c"ERR only REWIND or SWEEP may follow the time".into()),
    };
    let name = &context.args()[0];
    let mut key = keys.open_for_write(name);
    get_loaded_filter(&key, kind)?;
    if apply_advances(context, &mut key, kind, [Some(step)])? {
        context.notify_keyspace_event(name, kind.get_names().advance_event);
    }
    context.reply().send_ok();
    Ok(())
}
