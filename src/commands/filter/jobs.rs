//! The maintenance jobs of windows.

use super::FilterKind;
use super::layouts::{get_filter_mut, get_loaded_filter};
use super::replicate::{self, PEXPIREAT};
use super::window::apply_advances;
use crate::args::Result;
use crate::base::time::{Now, UnixMillis};
use crate::filter::{Advance, Filter};
use crate::host::{CommandContext, Keyspace, MaintenanceJob, ReadKey, clock};

/// Drops expired generations, and invalidates the key for clients that cache replies.
pub static EXPIRE_GENERATIONS: MaintenanceJob = MaintenanceJob {
    get_next_run_time: get_next_expiry,
    run_step: |context, keys| expire_generations(context, keys).map(|()| false),
    is_local: false,
};

/// Incrementally frees the memory of dropped generations.
pub static RECLAIM_MEMORY: MaintenanceJob = MaintenanceJob {
    get_next_run_time: |key, now| {
        find_loaded_filter(key)?.1.has_reclaimable_memory().then_some(now.time)
    },
    run_step: |context, keys| {
        let mut key = keys.open_for_write(&context.args()[0]);
        let Some((kind, _)) = find_loaded_filter(&key) else { return Ok(false) };
        let filter = get_filter_mut(&mut key, kind)?;
        filter.reclaim_memory();
        Ok(filter.has_reclaimable_memory())
    },
    is_local: true,
};

fn find_loaded_filter<'k>(key: &'k ReadKey) -> Option<(FilterKind, &'k dyn Filter)> {
    [FilterKind::Bloom, FilterKind::Deletable]
        .into_iter()
        .find_map(|kind| Some((kind, get_loaded_filter(key, kind).ok()??)))
}

fn get_next_expiry(key: &ReadKey, now: Now) -> Option<UnixMillis> {
    let (_, filter) = find_loaded_filter(key)?;
    if now.is_skewed(filter.window()?.start_time) {
        Some(now.time)
    } else {
        filter.get_next_expiry()
    }
}

fn expire_generations(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let name = &context.args()[0];
    let (mut key, now) = (keys.open_for_write(name), clock::now());
    let Some((kind, filter)) = find_loaded_filter(&key) else { return Ok(()) };
    let Some(&window) = filter.window() else { return Ok(()) };
    let rewind = window.get_rewind(now);
    if apply_advances(context, &mut key, kind, [rewind, Some(Advance::Sweep(now.time))])? {
        context.notify_keyspace_event(name, kind.get_names().advance_event);
    }
    // An idle TTL that was set under a skewed clock is too long by the skew.
    let min_expiry = window.spec.get_min_expiry(now.time);
    if rewind.is_some() && window.spec.idle_ttl.is_positive() && key.expiry() > Some(min_expiry) {
        context.check_propagatable(&PEXPIREAT)?;
        replicate::expire_at(context, &mut key, min_expiry);
    }
    Ok(())
}
