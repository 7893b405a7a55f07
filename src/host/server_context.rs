//! Typed wrappers of the server's context pointer. Each C entry point creates one, and the functions
//! that it calls rely on the type's invariant.

use std::ffi::c_int;

use redis_module::raw::{self, RedisModuleCtx};

use super::OK;
use super::keyspace::Keyspace;
use super::main_thread::MainThread;

/// A context that is live for `'call`, on the thread that holds the server's global lock.
#[derive(Clone, Copy)]
pub(super) struct ServerContext<'call> {
    ctx: *mut RedisModuleCtx,
    main_thread: MainThread<'call>,
}

impl<'call> ServerContext<'call> {
    /// # Safety
    /// `ctx` is live, and this thread holds the server's global lock, for `'call`.
    #[inline]
    pub unsafe fn from_raw(ctx: *mut RedisModuleCtx) -> Self {
        // SAFETY: this thread holds the global lock for `'call`.
        Self { ctx, main_thread: unsafe { MainThread::new_unchecked() } }
    }

    #[inline]
    pub fn as_ptr(self) -> *mut RedisModuleCtx {
        self.ctx
    }

    #[inline]
    pub fn main_thread(self) -> MainThread<'call> {
        self.main_thread
    }

    pub fn get_selected_database(self) -> c_int {
        // SAFETY: `ctx` is live.
        unsafe { api!(RedisModule_GetSelectedDb)(self.ctx) }
    }
}

/// The context of `RedisModule_OnLoad`, the only time at which the server allows registration.
#[derive(Clone, Copy)]
pub(super) struct LoadContext<'call>(ServerContext<'call>);

impl<'call> LoadContext<'call> {
    /// # Safety
    /// `ctx` is the argument of `RedisModule_OnLoad`, which does not return during `'call`.
    pub unsafe fn from_raw(ctx: *mut RedisModuleCtx) -> Self {
        // SAFETY: the server loads modules under its global lock.
        Self(unsafe { ServerContext::from_raw(ctx) })
    }

    pub fn as_ptr(self) -> *mut RedisModuleCtx {
        self.0.ctx
    }

    pub fn main_thread(self) -> MainThread<'call> {
        self.0.main_thread
    }
}

/// A context that belongs to no client's command. Open keys borrow it mutably.
pub(super) struct BackgroundContext<'call>(ServerContext<'call>);

impl<'call> BackgroundContext<'call> {
    /// # Safety
    /// `ctx` is live for `'call`, which is within a cron or timer callback. No key is open through
    /// another context while one is open through the result.
    pub unsafe fn from_raw(ctx: *mut RedisModuleCtx) -> Self {
        // SAFETY: cron and timer callbacks run under the global lock.
        Self(unsafe { ServerContext::from_raw(ctx) })
    }

    pub fn server_context(&self) -> ServerContext<'call> {
        self.0
    }

    pub fn as_ptr(&self) -> *mut RedisModuleCtx {
        self.0.ctx
    }

    pub fn main_thread(&self) -> MainThread<'call> {
        self.0.main_thread
    }

    /// Returns whether `database` exists.
    pub fn select_database(&self, database: c_int) -> bool {
        // SAFETY: `ctx` is live.
        unsafe { api!(RedisModule_SelectDb)(self.0.ctx, database) == OK }
    }

    /// Keys opened through the result keep their LRU and LFU values.
    pub fn open_keyspace(&mut self) -> Keyspace<'_> {
        // SAFETY: no command is running, and the result borrows `self` mutably.
        unsafe { Keyspace::new(self.0, raw::REDISMODULE_OPEN_KEY_NOTOUCH) }
    }
}
