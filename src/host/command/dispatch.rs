//! Runs a command: checks its arity and key slots, calls its handler, and sends errors and events.

use std::ffi::c_int;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::definition::{Command, CommandDefinition, KeyArgs};
use crate::args::{Error, Result, parse_i64};
use crate::host::panic::{INTERNAL_ERROR, catch_panic};
use crate::host::server::{get_server_flags, has_redis_slot_migration};
use crate::host::server_context::ServerContext;
use crate::host::{Arg, CommandContext, Keyspace, OK};

pub(super) unsafe extern "C" fn on_command<R: CommandDefinition>(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server holds its global lock, and keeps `ctx` and `argv` live, for the call.
    // `argv[0]` is the command's name. No other handler has a key open: none calls a command.
    let (mut context, mut keys) = unsafe {
        let server = ServerContext::from_raw(ctx);
        (CommandContext::new(server, Arg::slice(argv.add(1), argc - 1)), Keyspace::new(server, 0))
    };
    let result = catch_panic(
        #[inline(always)]
        || {
            run_handler(R::COMMAND, &context, &mut keys)
                .unwrap_or_else(|error| send_error(R::COMMAND, &context, &error))
        },
    );
    if result.is_none() {
        context.reply().send_error(&INTERNAL_ERROR);
    }
    context.send_events(&mut keys);
    OK
}

#[inline(always)]
fn run_handler(command: &Command, context: &CommandContext, keys: &mut Keyspace) -> Result {
    if report_counted_keys(command.keys, context) {
        return Ok(());
    }
    // Neither Redis 6.2 nor an AOF replay checks the arity.
    let (arg_count, arity) = (context.args().len() as i64 + 1, i64::from(command.arity));
    if arg_count != arity && (arity > 0 || arg_count < -arity) {
        return Err(Error::Arity);
    }
    if command.keys == KeyArgs::FirstAndCounted {
        check_source_slots(context)?;
    }
    (command.handler)(context, keys)
}

/// Rejects a merge whose sources are not in the destination's slot.
///
/// Without `getkeys-api` (see `registration.rs`), the server checks only the first key of a command that
/// a script calls, and then looks the sources up in that key's slot.
fn check_source_slots(context: &CommandContext) -> Result {
    let is_cluster = get_server_flags() & raw::REDISMODULE_CTX_FLAGS_CLUSTER != 0;
    if !is_cluster || !has_redis_slot_migration() || context.must_obey_client() {
        return Ok(());
    }
    // SAFETY: `key` is live for the call, and servers with atomic slot migration have this function.
    let get_slot = |key: &Arg| unsafe { api!(RedisModule_ClusterKeySlot)(key.0) };
    let destination_slot = get_slot(&context.args()[0]);
    let sources = &context.args()[2..][..parse_key_count(context.args(), 1)];
    if sources.iter().any(|source| get_slot(source) != destination_slot) {
        return Err(c"CROSSSLOT Keys in request don't hash to the same slot".into());
    }
    Ok(())
}

/// The `numkeys` argument at `count_index`, or 0 if it is invalid or exceeds the arguments.
fn parse_key_count(args: &[Arg], count_index: usize) -> usize {
    let count =
        args.get(count_index).and_then(|count| usize::try_from(parse_i64(count.as_ref())?).ok());
    count.filter(|&count| count_index + count < args.len()).unwrap_or(0)
}

#[cold]
fn send_error(command: &Command, context: &CommandContext, error: &Error) {
    if let Error::Arity = error {
        let name = command.name.to_string_lossy();
        let text = format_args!("ERR wrong number of arguments for '{name}' command");
        return context.reply().send_error(&Error::from_format(text));
    }
    context.reply().send_error(error);
}

/// If the call is a `getkeys-api` query, reports the key positions and returns true.
#[inline]
fn report_counted_keys(keys: KeyArgs, context: &CommandContext) -> bool {
    let count_index = match keys {
        KeyArgs::Counted => 0,
        KeyArgs::FirstAndCounted => 1,
        KeyArgs::None | KeyArgs::First | KeyArgs::Paired => return false,
    };
    // SAFETY: the context is live for the call.
    if unsafe { api!(RedisModule_IsKeysPositionRequest)(context.server.as_ptr()) } == 0 {
        return false;
    }
    let count = parse_key_count(context.args(), count_index);
    for index in (0..count_index.min(context.args().len())).chain((count_index + 1..).take(count)) {
        // SAFETY: the context is live, and the position is within the arguments.
        unsafe { api!(RedisModule_KeyAtPos)(context.server.as_ptr(), index as c_int + 1) };
    }
    true
}
