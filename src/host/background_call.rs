//! Commands whose slow part runs on another thread, while only their own client waits.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::thread::{self, JoinHandle};

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::OK;
use super::context::CommandContext;
use super::main_thread::MainThread;
use super::panic::{INTERNAL_ERROR, catch_panic};
use super::server_context::ServerContext;
use crate::args::Result;

/// The part of a command that follows its background work. `Ok` is sent as `OK`.
pub type Completion = Box<dyn FnOnce(MainThread) -> Result + Send>;

/// Dropping it unblocks the client, and passes `completion` to the main thread.
struct PendingCall {
    handle: NonNull<RedisModuleBlockedClient>,
    /// `None` if the work panicked, or its thread could not start.
    completion: Option<Completion>,
}

// SAFETY: the server keeps the handle live until `UnblockClient`, which any thread may call.
unsafe impl Send for PendingCall {}

impl PendingCall {
    fn run(mut self, work: impl FnOnce() -> Completion) {
        self.completion = catch_panic(work);
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        let data: *mut Option<Completion> = Box::into_raw(Box::new(self.completion.take()));
        // SAFETY: this is the handle's only `UnblockClient`, and `on_free` frees `data`.
        unsafe { api!(RedisModule_UnblockClient)(self.handle.as_ptr(), data.cast()) };
    }
}

impl CommandContext<'_> {
    /// Runs `work` on another thread, then its result on the main thread, and replies. The result
    /// runs even if the client has disconnected. If the client cannot block, both run now, possibly
    /// before those of an earlier call.
    pub fn run_in_background(&self, work: impl FnOnce() -> Completion + Send + 'static) -> Result {
        // SAFETY: the context is that of a command, and the server unloads no module that has a
        // blocked client.
        let block = || unsafe {
            let ctx = self.server.as_ptr();
            api!(RedisModule_BlockClient)(ctx, Some(on_reply), Some(on_timeout), Some(on_free), 0)
        };
        let Some(handle) = self.can_block().then(block).and_then(NonNull::new) else {
            return work()(self.main_thread()).map(|()| self.reply().send_ok());
        };
        let call = PendingCall { handle, completion: None };
        let last_thread = &self.main_thread().state().last_background_thread;
        let previous_thread = last_thread.take();
        // One call works at a time, which bounds their memory.
        let thread = thread::Builder::new().name("bloomgate-call".into()).spawn(move || {
            previous_thread.map(JoinHandle::join);
            call.run(work);
        });
        last_thread.set(thread.ok());
        Ok(())
    }
}

/// Must be called before the library is unloaded, since a thread outlives its `UnblockClient`.
pub(super) fn join_background_threads(main_thread: MainThread) {
    main_thread.state().last_background_thread.take().map(JoinHandle::join);
}

unsafe extern "C" fn on_reply(
    ctx: *mut RedisModuleCtx,
    _argv: *mut *mut RedisModuleString,
    _argc: c_int,
) -> c_int {
    // SAFETY: the server holds its global lock, and passes the data that `PendingCall` gave it.
    let (context, completion) = unsafe {
        let data = api!(RedisModule_GetBlockedClientPrivateData)(ctx).cast::<Option<Completion>>();
        (CommandContext::new(ServerContext::from_raw(ctx), &[]), (*data).take())
    };
    let result = completion.and_then(|complete| catch_panic(|| complete(context.main_thread())));
    match result.unwrap_or(Err(INTERNAL_ERROR)) {
        Ok(()) => context.reply().send_ok(),
        Err(error) => context.reply().send_error(&error),
    }
    OK
}

/// Only `CLIENT UNBLOCK` calls it, since the client has no timeout.
unsafe extern "C" fn on_timeout(
    ctx: *mut RedisModuleCtx,
    _argv: *mut *mut RedisModuleString,
    _argc: c_int,
) -> c_int {
    // SAFETY: the server holds its global lock, and keeps `ctx` live for the call.
    let context = CommandContext::new(unsafe { ServerContext::from_raw(ctx) }, &[]);
    context.reply().send_error(&c"UNBLOCKED the command continues in the background".into());
    OK
}

/// Follows `on_reply`, or replaces it if the client no longer waits.
unsafe extern "C" fn on_free(_ctx: *mut RedisModuleCtx, data: *mut c_void) {
    // SAFETY: the server holds its global lock, and passes the data that `PendingCall` gave it once.
    let (main_thread, completion) =
        unsafe { (MainThread::new_unchecked(), *Box::from_raw(data.cast::<Option<Completion>>())) };
    catch_panic(|| completion.map(|complete| complete(main_thread)));
}
