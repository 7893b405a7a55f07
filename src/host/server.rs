//! Server-wide properties and functions: version, role and log.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use redis_module::raw::RedisModuleCtx;

type MustObeyClient = unsafe extern "C" fn(*mut RedisModuleCtx) -> c_int;

/// Valkey's own test for a command from a primary, an AOF or a slot import. Redis has none.
pub(super) static MUST_OBEY_CLIENT: OnceLock<Option<MustObeyClient>> = OnceLock::new();

pub(super) fn is_valkey() -> bool {
    MUST_OBEY_CLIENT.get().is_some_and(Option::is_some)
}

/// Whether this is Redis 8.4 or later, whose atomic slot migration queries commands' key positions.
pub(super) fn has_redis_slot_migration() -> bool {
    optional_api!(RedisModule_ClusterPropagateForSlotMigration).is_some()
}

pub(super) fn get_major_version() -> c_int {
    // SAFETY: the call takes no arguments. It returns 0x00MMmmpp.
    unsafe { api!(RedisModule_GetServerVersion)() >> 16 }
}

/// The longest string that the server can save and load again. Before Redis 7 its compressor
/// takes a 32-bit length.
pub fn get_max_loadable_string_bytes() -> u64 {
    if get_major_version() < 7 { u32::MAX.into() } else { u64::MAX }
}

/// Exits the server without a save, as it does itself when it runs out of memory.
pub fn abort_server(reason: &str) -> ! {
    log_warning(&format!("Bloomgate stops the server: {reason}"));
    std::process::exit(1)
}

pub(super) fn get_server_flags() -> u32 {
    // SAFETY: without a context, the call reports the server's flags alone.
    unsafe { api!(RedisModule_GetContextFlags)(null_mut()) as u32 }
}

pub fn log_warning(message: &str) {
    const FORMAT: &CStr = c"%.*s";
    let length = c_int::try_from(message.len()).unwrap_or(c_int::MAX);
    // SAFETY: the format takes a length and that many bytes; Log accepts a null context.
    unsafe {
        let level = c"warning".as_ptr();
        api!(RedisModule_Log)(null_mut(), level, FORMAT.as_ptr(), length, message.as_ptr());
    }
}
