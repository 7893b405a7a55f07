//! The handler of `RL.APPLY`, which replays records from a primary or an AOF.

use super::commit::{get_or_create_limiter, notify_change};
use super::jobs::schedule_pruning;
use super::parse;
use crate::args::Result;
use crate::host::{CommandContext, KeyBatch, Keyspace, clock};
use crate::limiter::record::Record;

/// `RL.APPLY key record [key record ...]`
pub fn handle_apply(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let records = parse::parse_apply(context.args())?;
    let KeyBatch { mut keys, occurrences } =
        keys.open_batch_for_write(records.iter().map(|&(name, _)| name));
    // Whether a chunk is valid depends on the records before it, so it cannot be checked in advance.
    if keys.len() < records.len()
        && records.iter().any(|(_, record)| !matches!(record, Record::Change(..)))
    {
        return Err(c"ERR a key is repeated, which only a list of changes allows".into());
    }
    for ((_, record), occurrence) in records.iter().zip(&occurrences) {
        record.check(keys[occurrence.key_index].value()?)?;
    }
    for ((name, record), occurrence) in records.into_iter().zip(&occurrences) {
        let key = &mut keys[occurrence.key_index];
        let limiter = get_or_create_limiter(key)?;
        let new_expiry = if let Record::Change(change, expiry) = &record {
            notify_change(context, name, &change.action, limiter.apply(change));
            Some(*expiry)
        } else {
            record.apply(limiter);
            context.notify_keyspace_event(name, c"rl.apply");
            None
        };
        clock::detect_clock_skew(limiter.clock());
        schedule_pruning(
            context,
            name,
            limiter,
            new_expiry.unwrap_or_else(|| limiter.get_expiry(None)),
        );
        if let Some(expiry) = new_expiry.filter(|&expiry| key.expiry() != Some(expiry)) {
            key.set_expiry(expiry);
        }
    }
    context.replicate_verbatim();
    context.reply().send_ok();
    Ok(())
}
