//! The handlers of the commands that report on limiters.

use crate::args::{ArgSpec, Error, OptionTable, Result, build_unknown_option_error, parse_u64};
use crate::commands::verdicts::{self, CallEvent};
use crate::host::{CommandContext, Keyspace, clock};
use crate::limiter::{Calendar, LimiterView};

/// `RL.INFO key`
pub fn handle_info(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (key, reply) = (keys.open_for_read(&context.args()[0]), context.reply());
    let Some(info) = LimiterView::new(key.value()?, &Calendar::default(), clock::now()).get_info()
    else {
        reply.send_null();
        return Ok(());
    };
    let fields = [
        ("period-ms", info.period.0 as u64),
        ("used", info.used),
        ("lockout-ms", info.lockout.0 as u64),
        ("open-calls", info.open_calls),
        ("booked-ms", info.booking_delay.0 as u64),
    ];
    reply.begin_map(fields.len() + 1 + usize::from(!info.buckets.is_empty()));
    for (name, value) in fields {
        reply.send_bytes(name.as_bytes());
        reply.send_u64(value);
    }
    reply.send_bytes(b"calendar");
    reply.begin_map(info.calendar.len());
    for (unit, used, reset_after) in info.calendar {
        reply.send_bytes(unit.name().as_bytes());
        reply.begin_array(2);
        reply.send_u64(used);
        reply.send_i64(reset_after.0);
    }
    if !info.buckets.is_empty() {
        reply.send_bytes(b"buckets");
        reply.begin_array(info.buckets.len());
        for (period_millis, used, time_to_full) in info.buckets {
            reply.begin_array(3);
            [period_millis, used, time_to_full.0 as u64]
                .into_iter()
                .for_each(|field| reply.send_u64(field));
        }
    }
    Ok(())
}

pub const TOP_OPTIONS: OptionTable<CallEvent> = OptionTable(&[
    (CallEvent::ShadowDenied, ArgSpec::flag(c"SHADOW")),
    (CallEvent::Warned, ArgSpec::flag(c"WARN")),
]);

/// `RL.TOP [count] [SHADOW | WARN]`
pub fn handle_top(context: &CommandContext, _keys: &mut Keyspace) -> Result {
    let args = context.args();
    let event = args.last().and_then(|arg| TOP_OPTIONS.find(arg.as_ref()));
    let max_count = match &args[..args.len() - usize::from(event.is_some())] {
        [] => 10,
        [count] => parse_u64(count.as_ref()).ok_or(c"ERR count must be an integer, 0 or more")?,
        [_, _] if event.is_none() => {
            return Err(build_unknown_option_error(&TOP_OPTIONS.to_arg_specs()));
        }
        _ => return Err(Error::Arity),
    };
    let mut top_keys = verdicts::borrow_top_keys(context, event.unwrap_or(CallEvent::Denied));
    let mut list = top_keys.list(clock::now().time);
    list.truncate(max_count.try_into().unwrap_or(usize::MAX));
    let reply = context.reply();
    reply.begin_array(list.len());
    for (name, database, count) in list {
        reply.begin_array(3);
        reply.send_bytes(name);
        reply.send_i64(database.into());
        reply.send_u64(count);
    }
    Ok(())
}
