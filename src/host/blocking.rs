//! Blocked clients, and the server events that concern them.
//!
//! The module keeps its own queues, and does not use `BlockClientOnKeys`: with that, the server
//! visits every client of a key on each signal, ignores signals on a missing key, and in Redis 6.2
//! does not redirect clients whose slot has moved. Nor does it use the server's timeouts, which
//! follow the wall clock.

use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut, without_provenance_mut};
use std::time::Instant;

use redis_module::raw::{
    self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleEvent, RedisModuleString,
};

use super::OK;
use super::context::CommandContext;
use super::keyspace::Keyspace;
use super::main_thread::MainThread;
use super::panic::{INTERNAL_ERROR, catch_panic};
use super::server_context::ServerContext;
use super::string::Arg;
use super::wake_timer::{TimerContext, WakeTimer};
use crate::args::Result;

/// The functions of the owner of all blocked clients.
pub struct BlockingCallbacks {
    /// Runs at the time given to [`MainThread::schedule_wake`], or earlier. Returns its next run time.
    pub on_timer: fn(&mut TimerContext) -> Option<Instant>,
    /// A value is leaving the key of this name in some database. `None` stands for all keys.
    pub on_key_change: fn(MainThread, Option<&[u8]>),
    /// `CLIENT UNBLOCK` requests the reply of a timeout. The context has the blocked command's arguments.
    pub on_unblock: fn(&CommandContext, &mut Keyspace, BlockedClientId) -> Result,
    /// The client has disconnected, or the server has sent it an error. Returns whether its
    /// [`BlockedClient`] still existed.
    pub on_disconnect: fn(MainThread, BlockedClientId) -> bool,
}

pub(super) struct BlockingState {
    pub callbacks: &'static BlockingCallbacks,
    pub timer: WakeTimer,
}

/// Identifies a [`BlockedClient`] while that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockedClientId(usize);

/// A client that waits for its reply. Dropping it unblocks the client, so it is dropped without
/// [`Self::send_reply`] only in `on_unblock` and `on_disconnect`.
pub struct BlockedClient(NonNull<RedisModuleBlockedClient>);

// SAFETY: the server keeps the handle live until `UnblockClient`, which any thread may call.
unsafe impl Send for BlockedClient {}

impl BlockedClient {
    pub fn id(&self) -> BlockedClientId {
        BlockedClientId(self.0.addr().get())
    }

    /// Calls `send` with a context that has no arguments and replies to this client. The server
    /// delivers the reply after it has written the current callback's changes to the AOF.
    pub fn send_reply(self, _: MainThread, send: impl FnOnce(&CommandContext) -> Result) {
        // SAFETY: the handle is live. The token proves that this thread holds the global lock.
        let server = unsafe {
            ServerContext::from_raw(api!(RedisModule_GetThreadSafeContext)(self.0.as_ptr()))
        };
        let context = CommandContext::new(server, &[]);
        send_if_error(&context, catch_panic(|| send(&context)));
        // SAFETY: the context was created above, and is not used again.
        unsafe { api!(RedisModule_FreeThreadSafeContext)(server.as_ptr()) };
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only `UnblockClient`. The server requires it even after a
        // timeout or a disconnect, and frees the handle before it next sleeps.
        unsafe { api!(RedisModule_UnblockClient)(self.0.as_ptr(), null_mut()) };
    }
}

/// `result` is `None` after a panic.
fn send_if_error(context: &CommandContext, result: Option<Result>) {
    if let Err(error) = result.unwrap_or(Err(INTERNAL_ERROR)) {
        context.reply().send_error(&error);
    }
}

impl CommandContext<'_> {
    /// False in `MULTI` or a script, and for a replicated command.
    pub(super) fn can_block(&self) -> bool {
        const CANNOT_BLOCK: u32 = raw::REDISMODULE_CTX_FLAGS_MULTI
            | raw::REDISMODULE_CTX_FLAGS_LUA
            | raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
            | raw::REDISMODULE_CTX_FLAGS_REPLICATED;
        // SAFETY: the context is live.
        unsafe {
            api!(RedisModule_GetContextFlags)(self.server.as_ptr()) as u32 & CANNOT_BLOCK == 0
        }
    }

    /// Blocks the calling client, without a timeout. Returns `None` if the client cannot block. All
    /// calls must pass the same `callbacks`.
    pub fn block_client(&self, callbacks: &'static BlockingCallbacks) -> Option<BlockedClient> {
        let ctx = self.can_block().then_some(self.server.as_ptr())?;
        // SAFETY: `ctx` is the live context of a command. The callbacks stay loaded.
        unsafe {
            self.main_thread().state().blocking.get_or_init(|| {
                let event = RedisModuleEvent { id: raw::REDISMODULE_EVENT_FLUSHDB, dataver: 1 };
                api!(RedisModule_SubscribeToServerEvent)(ctx, event, Some(on_flush));
                BlockingState { callbacks, timer: WakeTimer::new(self.server) }
            });
            // Valkey returns null for a client that has subscriptions.
            let handle = api!(RedisModule_BlockClient)(ctx, None, Some(on_timeout), None, 0);
            let client = BlockedClient(NonNull::new(handle)?);
            api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect));
            Some(client)
        }
    }
}

/// Reports that a value is leaving the key `name`, or with `None` that any key may have changed.
pub(super) fn notify_key_change(main_thread: MainThread, name: Option<&Arg>) {
    if let Some(state) = main_thread.state().blocking.get() {
        catch_panic(|| (state.callbacks.on_key_change)(main_thread, name.map(Arg::as_ref)));
    }
}

unsafe extern "C" fn on_flush(_: *mut RedisModuleCtx, _: RedisModuleEvent, _: u64, _: *mut c_void) {
    // SAFETY: the server fires events under its global lock.
    notify_key_change(unsafe { MainThread::new_unchecked() }, None);
}

/// Only `CLIENT UNBLOCK` calls it, since no client has a timeout in the server.
unsafe extern "C" fn on_timeout(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server holds its global lock, and keeps `ctx` and the blocked command's `argv`
    // live, for the call. No handler has a key open: none calls `CLIENT UNBLOCK`.
    let (context, mut keys, handle) = unsafe {
        let server = ServerContext::from_raw(ctx);
        let context = CommandContext::new(server, Arg::slice(argv.add(1), argc - 1));
        (context, Keyspace::new(server, 0), api!(RedisModule_GetBlockedClientHandle)(ctx))
    };
    if let Some(state) = context.main_thread().state().blocking.get() {
        let id = BlockedClientId(handle.addr());
        let result = catch_panic(|| (state.callbacks.on_unblock)(&context, &mut keys, id));
        send_if_error(&context, result);
    }
    OK
}

unsafe extern "C" fn on_disconnect(
    ctx: *mut RedisModuleCtx,
    handle: *mut RedisModuleBlockedClient,
) {
    // SAFETY: the server frees and unblocks clients under its global lock.
    let main_thread = unsafe { MainThread::new_unchecked() };
    let Some(state) = main_thread.state().blocking.get() else { return };
    let id = BlockedClientId(handle.addr());
    if catch_panic(|| (state.callbacks.on_disconnect)(main_thread, id)) == Some(false) {
        // The server is discarding the client's reply. With threaded reads, Redis 6.2 and 7.0 can run
        // `CLIENT UNBLOCK` between `send_reply` and the delivery, and then send no reply at all. So
        // the connection is closed, by a timer because the server may be freeing the client now.
        // SAFETY: `ctx` is live, and the timer's data is an integer.
        unsafe {
            let client_id = without_provenance_mut(api!(RedisModule_GetClientId)(ctx) as usize);
            api!(RedisModule_CreateTimer)(ctx, 0, Some(close_client), client_id);
        }
    }
}

unsafe extern "C" fn close_client(ctx: *mut RedisModuleCtx, client_id: *mut c_void) {
    // SAFETY: `ctx` is live. The call has no effect if the client no longer exists.
    unsafe { api!(RedisModule_DeauthenticateAndCloseClient)(ctx, client_id.addr() as u64) };
}
