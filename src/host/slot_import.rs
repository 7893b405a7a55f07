//! Whether this node is taking over slots by atomic slot migration.
//!
//! Redis sends such a slot's keys as `RESTORE` commands, and completes the migration even if they
//! are rejected. A data type's callback cannot identify the client, so imports are tracked by the
//! server's events.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent};

use super::server::{get_server_flags, is_valkey};
use super::server_context::LoadContext;
use super::state::SHARED_STATE;

/// The id of the migration event, and those of its subevents that start and end an import.
struct MigrationEvent {
    id: u64,
    started: u64,
    ended: [u64; 2],
}

const REDIS: MigrationEvent = MigrationEvent {
    id: raw::REDISMODULE_EVENT_CLUSTER_SLOT_MIGRATION,
    started: raw::REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_IMPORT_STARTED,
    ended: [
        raw::REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_IMPORT_FAILED,
        raw::REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_IMPORT_COMPLETED,
    ],
};

/// From `valkeymodule.h`, which uses Redis' id for another event.
const VALKEY: MigrationEvent = MigrationEvent { id: 19, started: 0, ended: [2, 4] };

fn get_migration_event() -> MigrationEvent {
    if is_valkey() { VALKEY } else { REDIS }
}

pub fn is_running() -> bool {
    SHARED_STATE.running_import_count.load(Relaxed) > 0
}

/// A server without the event rejects the subscription, and has no such imports.
pub(super) fn subscribe(context: LoadContext) {
    let event = RedisModuleEvent { id: get_migration_event().id, dataver: 1 };
    // SAFETY: `context` is live, and the server drops the subscription when it unloads the module.
    unsafe {
        api!(RedisModule_SubscribeToServerEvent)(context.as_ptr(), event, Some(on_migration_event))
    };
}

extern "C" fn on_migration_event(
    _: *mut RedisModuleCtx,
    _: RedisModuleEvent,
    subevent: u64,
    _: *mut c_void,
) {
    let (MigrationEvent { started, ended, .. }, import_count) =
        (get_migration_event(), SHARED_STATE.running_import_count.load(Relaxed));
    if subevent == started {
        SHARED_STATE.running_import_count.store(import_count + 1, Relaxed);
    } else if ended.contains(&subevent) {
        // An import can be cancelled before it starts.
        SHARED_STATE.running_import_count.store(import_count.saturating_sub(1), Relaxed);
    }
}

/// Whether a value being decoded or copied comes from a client's command on a primary, rather
/// than from an RDB file, an AOF or another server's stream. During a slot import it could be
/// either, and counts as the latter.
pub fn is_restoring_for_client() -> bool {
    let replay_flags = raw::REDISMODULE_CTX_FLAGS_LOADING
        | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING
        | raw::REDISMODULE_CTX_FLAGS_SLAVE;
    get_server_flags() & replay_flags == 0 && !is_running()
}
