//! A thin, safe layer over the server's module API. It imports no filter or limiter.
//!
//! Only the `raw` bindings of `redis-module` are used. Its wrappers allocate for every
//! argument, and abort the server on ordinary input: a NUL in a string, a key type newer than
//! the crate, an API call that the server lacks.
//!
//! One binary serves Redis 6.2 to 8 and Valkey, so a call that some of them lack is found by
//! testing its pointer (`optional_api!`), not by version: Valkey 9 lacks calls that Redis 8 has.
//!
//! An entry point from C wraps its raw context in a type of `server_context.rs`, which carries the
//! [`MainThread`] token that guards `state.rs`.
//!
//! Every entry point from C that could panic runs inside [`panic::catch_panic`].

#![allow(unsafe_code)]

/// An API call that only some servers have.
macro_rules! optional_api {
    ($name:ident) => {{
        #[allow(unused_unsafe)]
        // SAFETY: the pointers are written once, as the module loads and before any is read.
        unsafe {
            redis_module::raw::$name
        }
    }};
}

/// An API call that every supported server has.
macro_rules! api {
    ($name:ident) => {
        optional_api!($name).expect(concat!(stringify!($name), " is missing"))
    };
}

mod allocator;
mod background_call;
mod blocking;
pub mod clock;
mod command;
mod config;
mod context;
mod cycle_scheduler;
mod data_type;
mod defrag;
mod evictable;
mod io;
mod key;
mod keyspace;
mod main_thread;
mod maintenance;
mod maintenance_index;
mod maintenance_job;
mod maintenance_slice;
mod memory;
mod module;
mod panic;
mod replication;
mod reply;
mod scan;
mod server;
mod server_context;
mod server_info;
mod slot_import;
mod state;
mod stats;
mod string;
mod value;
mod wake_timer;
mod write_check;

pub use blocking::{BlockedClient, BlockedClientId, BlockingCallbacks};
pub use command::{Access, Command, CommandDefinition, CommandEntry, Handler, KeyArgs};
pub use config::Setting;
pub use context::CommandContext;
pub use data_type::TypeEntry;
pub use io::{AofWriter, Digest, RdbReader, RdbWriter};
pub use key::{ReadKey, WriteKey};
pub use keyspace::{KeyBatch, Keyspace, PerKey};
pub use main_thread::{MainThread, MainThreadCell};
pub use maintenance_job::MaintenanceJob;
pub use memory::{Eviction, MaxmemoryConfig, MemoryCheckCache, get_memory_check_count};
pub use module::{InfoSection, Loader, Module, on_load, on_unload};
pub use replication::PropagatedCommand;
pub use reply::Reply;
pub use server::{abort_server, get_max_loadable_string_bytes, log_warning};
pub use slot_import::is_restoring_for_client;
pub use stats::{TypeStats, ValueStats};
pub use string::{Arg, ArgList, PropagatedArg};
pub use value::{DataType, OwnedValue, TypeRegistration, Value, ValueVTable};
pub use wake_timer::{TIMER_RESOLUTION, TimerContext};
pub use write_check::are_writes_paused;

const OK: std::ffi::c_int = redis_module::raw::REDISMODULE_OK as _;
const ERR: std::ffi::c_int = redis_module::raw::REDISMODULE_ERR as _;
