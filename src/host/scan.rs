//! Incremental iteration over the keys of a database.

use std::ffi::c_void;

use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};

use super::key::ReadKey;
use super::panic::catch_panic;
use super::server_context::BackgroundContext;
use super::string::Arg;

/// A position in a scan. A key that exists throughout the scan is visited at least once.
pub(super) struct ScanCursor(*mut RedisModuleScanCursor);

type Visitor<'a> = &'a mut dyn FnMut(&Arg, &ReadKey);

impl ScanCursor {
    pub fn new() -> Self {
        // SAFETY: the call takes no arguments.
        Self(unsafe { api!(RedisModule_ScanCursorCreate)() })
    }

    /// Calls `visit` on the next few keys of the selected database. Returns whether more remain.
    pub fn step(&mut self, context: &mut BackgroundContext, mut visit: Visitor) -> bool {
        let visitor = (&raw mut visit).cast();
        // SAFETY: `context` is live, and its mutable borrow excludes open keys. `visit` outlives the call.
        unsafe { api!(RedisModule_Scan)(context.as_ptr(), self.0, Some(on_key), visitor) != 0 }
    }
}

impl Drop for ScanCursor {
    fn drop(&mut self) {
        // SAFETY: `self` owns the cursor, and it is not used again.
        unsafe { api!(RedisModule_ScanCursorDestroy)(self.0) }
    }
}

unsafe extern "C" fn on_key(
    _ctx: *mut RedisModuleCtx,
    name: *mut RedisModuleString,
    key: *mut RedisModuleKey,
    visitor: *mut c_void,
) {
    // SAFETY: `visitor` is the one that `step` passed. The server owns `key`, and closes it.
    let (visit, key) = unsafe { (&mut *visitor.cast::<Visitor>(), ReadKey::from_borrowed(key)) };
    catch_panic(|| visit(&Arg(name), &key));
}
