//! Active defragmentation: lets the server move a value's allocations.

use std::ffi::c_void;

use redis_module::raw::RedisModuleDefragCtx;

use super::allocator::SERVER_ALIGNMENT;
use crate::base::memory::DefragContext;

pub(super) struct Defragmenter {
    ctx: *mut RedisModuleDefragCtx,
    pub has_paused: bool,
}

impl Defragmenter {
    /// # Safety
    /// `ctx` outlives the result.
    pub unsafe fn new(ctx: *mut RedisModuleDefragCtx) -> Self {
        Self { ctx, has_paused: false }
    }

    /// The new address of `block`, or null if it has not moved.
    ///
    /// # Safety
    /// `block` is a whole allocation, and is not used again if it moves.
    unsafe fn move_block<T>(&mut self, block: *mut T) -> *mut T {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= SERVER_ALIGNMENT) };
        // Without the feature, Rust's allocations do not come from the server's allocator.
        if !cfg!(feature = "server-allocator") {
            return std::ptr::null_mut();
        }
        // SAFETY: `block` is a whole allocation. At this alignment it has no padding, so it is also
        // the start of the server's allocation.
        unsafe { api!(RedisModule_DefragAlloc)(self.ctx, block.cast::<c_void>()).cast() }
    }
}

impl DefragContext for Defragmenter {
    /// Always false for a value that the server defragments in one call.
    fn should_stop(&self) -> bool {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_DefragShouldStop)(self.ctx) != 0 }
    }

    fn set_cursor(&mut self, cursor: usize) {
        // SAFETY: the context is live. The call fails if the server keeps no cursor for this value.
        self.has_paused =
            unsafe { api!(RedisModule_DefragCursorSet)(self.ctx, cursor as _) } == super::OK;
    }

    fn cursor(&self) -> usize {
        let mut cursor = 0;
        // SAFETY: the context is live. If the call fails, `cursor` stays 0.
        unsafe { api!(RedisModule_DefragCursorGet)(self.ctx, &mut cursor) };
        cursor as usize
    }

    fn defrag_vec<T>(&mut self, block: &mut Vec<T>) {
        let (length, capacity) = (block.len(), block.capacity());
        if capacity == 0 {
            return;
        }
        // SAFETY: if the block moves, the old one is already freed and the new one is its copy.
        unsafe {
            let moved = self.move_block(block.as_mut_ptr());
            if !moved.is_null() {
                std::ptr::write(block, Vec::from_raw_parts(moved, length, capacity));
            }
        }
    }

    fn defrag_box<T>(&mut self, block: &mut Box<T>) {
        // SAFETY: if the block moves, the old one is already freed and the new one is its copy.
        unsafe {
            let moved = self.move_block(&raw mut **block);
            if !moved.is_null() {
                std::ptr::write(block, Box::from_raw(moved));
            }
        }
    }
}
