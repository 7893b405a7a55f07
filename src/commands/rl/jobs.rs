//! The limiter's maintenance jobs.

use super::commit::{commit_cold, prepare_write};
use crate::args::Result;
use crate::base::time::{DurationMillis, Now, UnixMillis};
use crate::host::{Arg, CommandContext, Keyspace, MaintenanceJob, ReadKey, clock};
use crate::limiter::{IdTable, Limiter};

/// Corrects limiters whose clock is in the future. Without it, the TTL is too long by the clock skew.
pub static REWIND_CLOCK: MaintenanceJob = MaintenanceJob {
    get_next_run_time: |key, now| now.is_skewed(key.get::<Limiter>()?.clock()).then_some(now.time),
    run_step: |context, keys| {
        let name = &context.args()[0];
        prepare_write(context, name, &mut keys.open_for_write(name), clock::now()).map(|()| false)
    },
    is_local: false,
};

/// Frees unknown ids on keys that receive too few writes to do so themselves.
pub static PRUNE_IDS: MaintenanceJob =
    MaintenanceJob { get_next_run_time: get_next_prune_time, run_step: prune_ids, is_local: false };

fn get_next_prune_time(key: &ReadKey, _now: Now) -> Option<UnixMillis> {
    let limiter = key.get::<Limiter>()?;
    let ids = limiter.ids()?;
    get_job_time(ids, ids.get_next_prune_time()?, limiter.get_expiry(None))
}

fn prune_ids(context: &CommandContext, keys: &mut Keyspace) -> Result<bool> {
    let name = &context.args()[0];
    let (mut key, now) = (keys.open_for_write(name), clock::now());
    prepare_write(context, name, &mut key, now)?;
    let plan_prune = |key: &ReadKey| key.get::<Limiter>()?.plan_prune(now.time);
    if let Some(change) = plan_prune(&key) {
        commit_cold(context, name, &mut key, change)?;
    }
    Ok(plan_prune(&key).is_some())
}

/// Must follow each write to `limiter`, whose key expires at `expiry`.
#[inline(always)]
pub fn schedule_pruning(
    context: &CommandContext,
    name: &Arg,
    limiter: &Limiter,
    expiry: UnixMillis,
) {
    if let Some(time) =
        limiter.ids().and_then(|ids| get_job_time(ids, ids.min_prune_time(), expiry))
    {
        context.schedule_maintenance(name, limiter, time);
    }
}

/// Returns when to run [`PRUNE_IDS`] on `ids`, whose first removal is possible at `prune_time`.
/// Returns `None` if the key's `expiry` frees them soon enough.
#[inline]
fn get_job_time(ids: &IdTable, prune_time: UnixMillis, expiry: UnixMillis) -> Option<UnixMillis> {
    /// Fewer ids take less than 4 KiB. They are freed in one step, once all are unknown.
    const MIN_IDS_FOR_INCREMENTAL_PRUNING: usize = 160;
    let (time, min_gain) = match ids.record_count() {
        MIN_IDS_FOR_INCREMENTAL_PRUNING.. => (prune_time, DurationMillis::ZERO),
        _ => (ids.get_max_keep_end(), DurationMillis::MINUTE),
    };
    // Rounding up to a second batches ids that expire continuously.
    let time = UnixMillis(time.0.max(0) / DurationMillis::SECOND.0 * DurationMillis::SECOND.0)
        + DurationMillis::SECOND;
    (time + min_gain < expiry).then_some(time)
}
