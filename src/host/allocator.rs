//! Rust's heap, served by the server's allocator so that `used_memory` counts it.
//!
//! The allocator in `redis-module` has no `realloc`, and zeroes by writing to every page, which
//! would block the server for seconds on a large filter.

#![cfg_attr(any(test, not(feature = "server-allocator")), allow(dead_code))]

use std::alloc::{GlobalAlloc, Layout, System};

use crate::base::memory::round_to_size_class;

/// The only alignment that the server's allocator guarantees. On a `malloc` that cannot report a
/// block's size, it stores that size in the eight bytes before each block.
pub const SERVER_ALIGNMENT: usize = 8;

struct ServerAllocator;

#[cfg(all(feature = "server-allocator", not(test)))]
#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

impl ServerAllocator {
    /// Whether `Calloc`, which aborts the server when it fails, can be expected to succeed.
    fn can_allocate(bytes: usize) -> bool {
        /// A smaller allocation fails only if the server is about to run out of memory anyway.
        const MIN_PROBED_BYTES: usize = 64 << 20;
        if bytes < MIN_PROBED_BYTES {
            return true;
        }
        // The server's allocator rounds the size up, and maps more pages for its metadata.
        let mapped_bytes =
            round_to_size_class(bytes as u64).saturating_add(MIN_PROBED_BYTES as u64 / 4);
        let Ok(layout) = Layout::array::<u8>(mapped_bytes as usize) else { return false };
        // SAFETY: the size is not zero, and the block is freed with its own layout.
        unsafe {
            let probe = std::hint::black_box(System.alloc(layout));
            if !probe.is_null() {
                System.dealloc(probe, layout);
            }
            !probe.is_null()
        }
    }
}

/// The extra bytes that [`align_block`] needs for `layout`.
#[inline]
fn get_padding(layout: Layout) -> usize {
    if layout.align() > SERVER_ALIGNMENT { layout.align() } else { 0 }
}

/// The first address after `block` that is aligned for `layout`. The word before it stores `block`.
///
/// # Safety
/// `block` is null, or is a server allocation of `layout`'s size plus its padding.
#[inline]
unsafe fn align_block(block: *mut u8, layout: Layout) -> *mut u8 {
    if get_padding(layout) == 0 || block.is_null() {
        return block;
    }
    // SAFETY: the offset is a multiple of 8 from 8 to the padding, so the word is inside the block.
    unsafe {
        let aligned = block.add(layout.align() - block.addr() % layout.align());
        aligned.cast::<*mut u8>().sub(1).write(block);
        aligned
    }
}

/// # Safety
/// `aligned` is what [`align_block`] returned for this layout.
#[inline]
unsafe fn get_block_start(aligned: *mut u8, layout: Layout) -> *mut u8 {
    if get_padding(layout) == 0 {
        aligned
    } else {
        // SAFETY: `align_block` stored the block's address in the word before `aligned`.
        unsafe { aligned.cast::<*mut u8>().sub(1).read() }
    }
}

// SAFETY: the server's allocator is thread-safe and behaves as `malloc` does, and `align_block`
// provides larger alignments. Nothing allocates before `on_load` has fetched the API.
unsafe impl GlobalAlloc for ServerAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the block has the padding.
        unsafe {
            align_block(api!(RedisModule_Alloc)(layout.size() + get_padding(layout)).cast(), layout)
        }
    }

    /// Returns null on failure, so `bytemuck::try_zeroed_slice_box` can report it.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let bytes = layout.size() + get_padding(layout);
        // SAFETY: the block is null or has the padding.
        unsafe {
            let block = match optional_api!(RedisModule_TryCalloc) {
                Some(try_calloc) => try_calloc(1, bytes),
                None if Self::can_allocate(bytes) => api!(RedisModule_Calloc)(1, bytes),
                None => std::ptr::null_mut(),
            };
            align_block(block.cast(), layout)
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block was allocated here, with this layout.
        unsafe { api!(RedisModule_Free)(get_block_start(block, layout).cast()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block was allocated here with this layout, and the caller's size is valid.
        unsafe {
            if get_padding(layout) == 0 {
                return api!(RedisModule_Realloc)(block.cast(), size).cast();
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            moved.copy_from_nonoverlapping(block, layout.size().min(size));
            self.dealloc(block, layout);
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_aligned_address_maps_back_to_its_block() {
        let mut memory = [0_u64; 64];
        for (start, alignment) in (0..16).flat_map(|start| [16, 32, 128].map(|n| (start, n))) {
            let block = memory[start..].as_mut_ptr().cast::<u8>();
            let layout = Layout::from_size_align(24, alignment).unwrap();
            // SAFETY: the block has 384 bytes or more.
            let aligned = unsafe { align_block(block, layout) };
            assert!(aligned.addr() % alignment == 0 && aligned.addr() - block.addr() <= alignment);
            // SAFETY: the address is from `align_block`.
            assert_eq!(unsafe { get_block_start(aligned, layout) }, block);
        }
    }
}
