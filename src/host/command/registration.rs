//! Registers a command with the server: its flags, ACL categories, key specs and documentation.

use std::ffi::{CStr, CString};

use redis_module::raw::{self, RedisModuleCommandKeySpec};

use super::definition::{Access, Command, CommandEntry, KeyArgs};
use super::syntax::RawArgSpecs;
use crate::host::OK;
use crate::host::server::{get_major_version, has_redis_slot_migration};
use crate::host::server_context::LoadContext;

/// Returns false if another module has registered the command's name.
pub(in crate::host) fn register(
    context: LoadContext,
    entry: &CommandEntry,
    acl_category: Option<&CStr>,
) -> bool {
    let (ctx, command) = (context.as_ptr(), entry.command);
    let (access_flags, access_category) = match command.access {
        Access::Read | Access::NondeterministicRead => ("readonly", "read"),
        Access::Write => ("write deny-oom", "write"),
        Access::Admin => ("admin", "admin dangerous"),
        Access::WriteAllowOom => ("write", "write"),
    };
    let (key_flags, first_key, last_key, step) = match command.keys {
        KeyArgs::None => ("", 0, 0, 0),
        KeyArgs::First => ("", 1, 1, 1),
        KeyArgs::Counted => ("getkeys-api", 2, 2, 1),
        // While it exports a slot, Redis queries the keys of each command that it replicates.
        // Querying a module restarts the propagation, until the stack overflows. Those servers
        // route by the key specs instead. A `Counted` command must not be replicated verbatim.
        KeyArgs::FirstAndCounted if has_redis_slot_migration() => ("", 1, 1, 1),
        KeyArgs::FirstAndCounted => ("getkeys-api", 1, 1, 1),
        KeyArgs::Paired => ("", 1, -1, 2),
    };
    let (speed_flag, speed_category) =
        if command.is_fast { ("fast", "fast") } else { ("", "slow") };
    let group_category = acl_category
        .filter(|_| command.access != Access::Admin)
        .map(CStr::to_string_lossy)
        .unwrap_or_default();
    // Redis 6.2 rejects the flag.
    let blocking = if command.may_block && get_major_version() >= 7 { "blocking" } else { "" };
    let flags = join_flags(&[access_flags, key_flags, speed_flag, blocking]);
    let categories = join_flags(&[access_category, speed_category, blocking, &group_category]);

    let (name, entry) = (command.name.as_ptr(), Some(entry.function));
    // SAFETY: `ctx` is a load context, and `handle` is the command just created. The server copies the strings.
    unsafe {
        let create = api!(RedisModule_CreateCommand);
        if create(ctx, name, entry, flags.as_ptr(), first_key, last_key, step) != OK {
            return false;
        }
        let Some(get_command) = optional_api!(RedisModule_GetCommand) else {
            return true;
        };
        let handle = get_command(ctx, name);
        set_command_info(handle, command);
        if let Some(set_categories) = optional_api!(RedisModule_SetCommandACLCategories) {
            assert_eq!(
                set_categories(handle, categories.as_ptr()),
                OK,
                "the server rejected the ACL categories {categories:?}"
            );
        }
    }
    true
}

fn join_flags(flags: &[&str]) -> CString {
    let flags: Vec<_> = flags.iter().copied().filter(|flag| !flag.is_empty()).collect();
    CString::new(flags.join(" ")).expect("flags have no NUL")
}

/// The command's key specs, terminated by a zeroed entry.
fn build_key_specs(command: &Command) -> [RedisModuleCommandKeySpec; 3] {
    const READ: u32 = raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS;
    // Like SADD, a write that reports only its outcome needs no permission to read.
    const WRITE: u32 = raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE;
    // SAFETY: the fields are integers and raw pointers.
    let terminator: RedisModuleCommandKeySpec = unsafe { std::mem::zeroed() };
    let build_single_spec = |position, flags: u32| {
        let mut spec = RedisModuleCommandKeySpec { flags: flags.into(), ..terminator };
        spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        spec.bs.index.pos = position;
        spec
    };
    let to_counted_spec = |mut spec: RedisModuleCommandKeySpec| {
        spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
        (spec.fk.keynum.firstkey, spec.fk.keynum.keystep) = (1, 1);
        spec
    };
    let is_write = matches!(command.access, Access::Write | Access::WriteAllowOom);
    let access_flag = if command.returns_stored_data { raw::REDISMODULE_CMD_KEY_ACCESS } else { 0 };
    let mut first = build_single_spec(1, if is_write { WRITE | access_flag } else { READ });
    match command.keys {
        KeyArgs::None | KeyArgs::First => [first, terminator, terminator],
        KeyArgs::Counted => [to_counted_spec(first), terminator, terminator],
        KeyArgs::FirstAndCounted => {
            [first, to_counted_spec(build_single_spec(2, READ)), terminator]
        }
        KeyArgs::Paired => {
            first.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
            (first.fk.range.lastkey, first.fk.range.keystep) = (-1, 2);
            [first, terminator, terminator]
        }
    }
}

/// # Safety
/// `handle` is a command of the module that is loading.
unsafe fn set_command_info(handle: *mut raw::RedisModuleCommand, command: &Command) {
    static VERSION: raw::RedisModuleCommandInfoVersion = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
    };
    let mut key_specs = build_key_specs(command);
    let mut arg_specs = RawArgSpecs::default();
    let info = raw::RedisModuleCommandInfo {
        version: &VERSION,
        summary: command.summary.as_ptr(),
        complexity: command.complexity.as_ptr(),
        since: std::ptr::null(),
        history: std::ptr::null_mut(),
        tips: match command.access {
            Access::NondeterministicRead => c"nondeterministic_output dont_cache".as_ptr(),
            Access::Admin => c"nondeterministic_output request_policy:all_nodes".as_ptr(),
            _ => std::ptr::null(),
        },
        arity: command.arity,
        key_specs: match command.keys {
            KeyArgs::None => std::ptr::null_mut(),
            _ => key_specs.as_mut_ptr(),
        },
        args: arg_specs.convert(&(command.syntax)()),
    };
    // SAFETY: servers that have GetCommand have this call; it copies all that `info` points to.
    let status = unsafe { api!(RedisModule_SetCommandInfo)(handle, &info) };
    assert_eq!(status, OK, "the server rejected the description of {:?}", command.name);
}
