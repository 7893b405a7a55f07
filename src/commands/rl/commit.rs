//! Applies changes to keys and replicates them.

use std::ffi::CStr;

use super::data_type::APPLY;
use super::jobs::schedule_pruning;
use super::waiters::wake_waiters;
use crate::args::{Error, Result};
use crate::base::time::Now;
use crate::host::{Arg, ArgList, CommandContext, OwnedValue, PropagatedArg, WriteKey};
use crate::limiter::record::{ChangeRecord, encode_change};
use crate::limiter::{Action, Change, Charge, Limiter};

/// Must precede any other change to a key. Checks its type, and rewinds a clock that is in the future.
#[inline(always)]
pub fn prepare_write<'a>(
    context: &CommandContext<'a>,
    name: &'a Arg,
    key: &mut WriteKey,
    now: Now,
) -> Result {
    context.check_propagatable(&APPLY)?;
    let Some(limiter) = key.value::<Limiter>()? else { return Ok(()) };
    limiter.prefetch();
    limiter.plan_rewind(now).map_or(Ok(()), |rewind| commit_cold(context, name, key, rewind))
}

/// [`commit`], for callers that should not inline it.
#[cold]
pub fn commit_cold<'a>(
    context: &CommandContext<'a>,
    name: &'a Arg,
    key: &mut WriteKey,
    change: Change,
) -> Result {
    commit(context, name, key, &Some(change))
}

/// Applies `change`, if there is one, and replicates it as `RL.APPLY`.
#[inline(always)]
pub fn commit<'a>(
    context: &CommandContext<'a>,
    name: &'a Arg,
    key: &mut WriteKey,
    change: &Option<Change>,
) -> Result {
    let Some(change) = change else { return Ok(()) };
    let mut record = ChangeRecord::default();
    apply_change(context, name, key, change, &mut record)?;
    context.replicate(&APPLY, [PropagatedArg::Arg(name), PropagatedArg::Bytes(record.as_ref())]);
    Ok(())
}

/// Applies the change of each key that has one, and replicates them all as one `RL.APPLY`.
#[inline(always)]
pub fn commit_all<'a, 'key, 'keyspace: 'key>(
    context: &CommandContext<'a>,
    writes: impl ExactSizeIterator<
        Item = (&'a Arg, &'key mut WriteKey<'keyspace>, &'key Option<Change>),
    >,
) -> Result {
    let mut changes = ChangeBatch::with_capacity(writes.len());
    for (name, key, change) in writes {
        changes.apply(context, name, key, change)?;
    }
    changes.replicate(context);
    Ok(())
}

/// The keys and records of changes that have been applied, and must be replicated.
pub struct ChangeBatch<'a>(ArgList<'a>);

impl<'a> ChangeBatch<'a> {
    #[inline(always)]
    pub fn with_capacity(change_count: usize) -> Self {
        ChangeBatch(ArgList::with_capacity(2 * change_count))
    }

    /// Applies `change`, if there is one.
    #[inline(always)]
    pub fn apply(
        &mut self,
        context: &CommandContext<'a>,
        name: &'a Arg,
        key: &mut WriteKey,
        change: &Option<Change>,
    ) -> Result {
        let Some(change) = change else { return Ok(()) };
        let mut record = ChangeRecord::default();
        apply_change(context, name, key, change, &mut record)?;
        self.0.push_arg(name);
        self.0.push_bytes(record.as_ref());
        Ok(())
    }

    /// Replicates all changes as one `RL.APPLY`.
    #[inline(always)]
    pub fn replicate(&self, context: &CommandContext) {
        if !self.0.is_empty() {
            context.replicate_arg_list(&APPLY, &self.0);
        }
    }
}

/// Applies `change`, updates the key's expiry, and encodes both in the empty `record`.
#[inline(always)]
fn apply_change<'a>(
    context: &CommandContext<'a>,
    name: &'a Arg,
    key: &mut WriteKey,
    change: &Change,
    record: &mut ChangeRecord,
) -> Result {
    // The expiry is read from the server because PERSIST, EXPIRE and RESTORE can change it.
    let old_expiry = key.expiry();
    let limiter = get_or_create_limiter(key)?;
    notify_change(context, name, &change.action, limiter.apply(change));
    let expiry = limiter.get_expiry(old_expiry);
    schedule_pruning(context, name, limiter, expiry);
    if old_expiry != Some(expiry) {
        key.set_expiry(expiry);
    }
    encode_change(record, change, expiry);
    Ok(())
}

#[inline(always)]
pub fn get_or_create_limiter<'key>(key: &'key mut WriteKey) -> Result<&'key mut Limiter> {
    if !key.exists() {
        key.set_value(OwnedValue::new(Limiter::default()));
    }
    key.get_mut().ok_or(Error::WRONG_TYPE)
}

/// Events are named after the action, not the command, so that a replica fires the same ones.
#[inline(always)]
pub fn notify_change<'a>(
    context: &CommandContext<'a>,
    name: &'a Arg,
    action: &Action,
    started_lockout: bool,
) {
    let event: &CStr = match action {
        Action::Charge(charge) if charge.delay.is_some() => c"rl.book",
        Action::Charge(_) => c"rl.allow",
        Action::Renew { .. } => c"rl.renew",
        Action::Settle { .. } => c"rl.settle",
        Action::SetLockout(Some(_)) => c"rl.block",
        Action::SetLockout(None) => c"rl.unblock",
        Action::Refund { .. } => c"rl.refund",
        Action::Rewind => c"rl.rewind",
        // No reply depends on unknown ids.
        Action::Prune => return,
    };
    wake_waiters(context, name);
    context.notify_keyspace_event(name, event);
    if let Action::Charge(Charge { triggers_warning: true, .. }) = action {
        context.notify_keyspace_event(name, c"rl.warn");
    }
    if started_lockout {
        context.notify_keyspace_event(name, c"rl.lockout");
    }
}
