//! The handlers of the writes that take no rules.

use super::commit::{commit, commit_all, prepare_write};
use super::parse;
use crate::args::Result;
use crate::base::time::UnixMillis;
use crate::host::{CommandContext, Keyspace, PerKey, clock};
use crate::limiter::{Adjustment, Limiter};

/// Commits the adjustment that `plan` returns for the command's first key, and sends its reply.
/// A missing key is passed as an empty limiter.
#[inline(always)]
fn apply_adjustment(
    context: &CommandContext,
    keys: &mut Keyspace,
    plan: impl FnOnce(&Limiter, UnixMillis) -> Adjustment,
) -> Result {
    let name = &context.args()[0];
    let (mut key, now) = (keys.open_for_write(name), clock::now());
    prepare_write(context, name, &mut key, now)?;
    let adjustment = plan(key.get().unwrap_or(&Limiter::default()), now.time);
    commit(context, name, &mut key, &adjustment.change)?;
    context.reply().send_u64(adjustment.reply);
    Ok(())
}

/// `RL.REFUND key receipt n`
pub fn handle_refund(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (receipt, units) = parse::parse_refund(context.args())?;
    apply_adjustment(context, keys, |limiter, now| limiter.plan_refund(receipt, units, now))
}

/// `RL.SETTLE key id [cost]`
pub fn handle_settle(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (id, cost) = parse::parse_settle(context.args())?;
    apply_adjustment(context, keys, |limiter, now| limiter.plan_settlement(id, cost, now))
}

/// `RL.SETTLEALL numkeys key [key ...] id [cost|- ...]`
pub fn handle_settle_all(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let parse::MultiKeySettlement { keys: names, id, costs } =
        parse::parse_settle_all(context.args())?;
    let (mut keys, now) = (keys.open_all_for_write(names)?, clock::now());
    let mut adjustments = PerKey::new();
    for (index, (name, key)) in names.iter().zip(&mut keys).enumerate() {
        prepare_write(context, name, key, now)?;
        let plan = |limiter: &Limiter| {
            limiter.plan_settlement(id, costs.get(index).copied().flatten(), now.time)
        };
        adjustments.push(key.get().map(plan).unwrap_or_default());
    }
    let writes = names.iter().zip(&mut keys).zip(&adjustments);
    commit_all(context, writes.map(|((name, key), adjustment)| (name, key, &adjustment.change)))?;
    context.reply().begin_array(adjustments.len());
    adjustments.iter().for_each(|adjustment| context.reply().send_u64(adjustment.reply));
    Ok(())
}

/// `RL.BLOCK key duration`
pub fn handle_block(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let duration = parse::parse_block(context.args())?;
    apply_adjustment(context, keys, |limiter, now| limiter.plan_block(duration, now))
}

/// `RL.UNBLOCK key`
pub fn handle_unblock(context: &CommandContext, keys: &mut Keyspace) -> Result {
    apply_adjustment(context, keys, Limiter::plan_unblock)
}
