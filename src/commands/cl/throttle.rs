//! The handler of `CL.THROTTLE`, whose state is a plain string that redis-cell reads too.

use super::parse;
use crate::args::{Result, parse_u64};
use crate::base::time::{NANOS_PER_MILLI, UnixMillis};
use crate::commands::verdicts::{self, CallEvent};
use crate::host::{CommandContext, Keyspace, PropagatedArg, PropagatedCommand, clock};
use crate::limiter::gcra::Nanos;

/// The expiry is rounded up to a multiple of this, so that most calls on a busy key do not change it.
const EXPIRY_STEP_MS: u64 = 16;

static SET: PropagatedCommand = PropagatedCommand::new(c"SET");

/// `CL.THROTTLE key max_burst count period [quantity]`
pub fn handle_throttle(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let throttle = parse::parse_throttle(context.args())?;
    context.check_propagatable(&SET)?;
    let name = &context.args()[0];
    let mut key = keys.open_for_write(name);
    let now = clock::now_nanos();
    let stored = key.string_mut()?;
    let result =
        throttle.evaluate(stored.as_deref().map(parse_stored_time).transpose()?, now as Nanos);
    if let Some(tat) = result.new_tat {
        let mut digits = core::fmt::NumBuffer::new();
        let digits = tat.format_into(&mut digits).as_bytes();
        match stored {
            Some(stored) if stored.len() == digits.len() => stored.copy_from_slice(digits),
            _ => key.set_string(digits),
        }
        let expiry = tat.div_ceil(NANOS_PER_MILLI as u64).next_multiple_of(EXPIRY_STEP_MS);
        if key.expiry() != Some(UnixMillis(expiry as i64)) {
            key.set_expiry(UnixMillis(expiry as i64));
        }
        context.replicate(
            &SET,
            [
                PropagatedArg::Arg(name),
                PropagatedArg::Bytes(digits),
                PropagatedArg::Bytes(b"PXAT"),
                PropagatedArg::Integer(expiry),
            ],
        );
        context.notify_keyspace_event(name, c"cl.throttle");
    }
    verdicts::record_event(
        context,
        name,
        CallEvent::from_verdict(!result.limited),
        UnixMillis::from_nanos(now),
    );

    let reply = context.reply();
    reply.begin_array(5);
    reply.send_i64(result.limited.into());
    reply.send_u64(result.capacity);
    reply.send_u64(result.remaining);
    reply.send_i64(result.retry_after_seconds.map_or(-1, |seconds| seconds as i64));
    reply.send_u64(result.reset_after_seconds);
    Ok(())
}

fn parse_stored_time(text: &[u8]) -> Result<Nanos> {
    Ok(parse_u64(text)
        .ok_or(c"ERR key holds a string that is not a CL.THROTTLE time in nanoseconds")?)
}
