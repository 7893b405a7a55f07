//! Emptying a filter.

use super::layouts::{get_filter_mut, get_loaded_filter, has_redisbloom_layout};
use super::replicate::{self, PEXPIREAT};
use super::{FilterKind, watch};
use crate::args::Result;
use crate::commands::write_origin::WriteOrigin;
use crate::host::{CommandContext, Keyspace, PropagatedArg, PropagatedCommand};

static DEL: PropagatedCommand = PropagatedCommand::new(c"DEL");

/// `BF.CLEAR` and `CF.CLEAR key`
pub fn clear_filter(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    let name = &context.args()[0];
    let mut key = keys.open_for_write(name);
    get_loaded_filter(&key, kind)?;
    // A RedisBloom replica has no such command, so that layout replicates as `DEL` and a creation.
    let is_recreated = has_redisbloom_layout(&key);
    let expiry = key.expiry().filter(|_| is_recreated);
    if is_recreated {
        let commands = [&DEL, kind.get_names().load_chunk_command]
            .into_iter()
            .chain(expiry.map(|_| &PEXPIREAT));
        commands.into_iter().try_for_each(|command| context.check_propagatable(command))?;
    }
    let filter = get_filter_mut(&mut key, kind)?;
    if filter.clear(&WriteOrigin::Command(context))? {
        watch::schedule_expiry(context, filter);
        if is_recreated {
            context.replicate(&DEL, [PropagatedArg::Arg(name)]);
            replicate::replicate_creation(context, kind, filter);
        } else {
            context.replicate_verbatim();
        }
        expiry.into_iter().for_each(|deadline| replicate::expire_at(context, &mut key, deadline));
        context.notify_keyspace_event(name, kind.get_names().clear_event);
    }
    context.reply().send_ok();
    Ok(())
}
