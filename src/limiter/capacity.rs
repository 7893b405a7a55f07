//! Keeps the capacity of a `Vec` at the allocator's size class for its length, where doubling would
//! leave a quarter unused on average. Each function adjusts `heap_bytes` by the change in size.

use crate::base::memory::{get_array_bytes, round_to_size_class};

/// A short list grows and shrinks by this much, so that most writes do not reallocate it.
const MIN_STEP_BYTES: usize = 64;

/// A list of up to this size, which is one id, has capacity for only two. Many keys have no more.
const MAX_TINY_BYTES: usize = 15;

/// Reserves capacity for `additional` more elements.
#[inline]
pub fn reserve_size_class<T>(list: &mut Vec<T>, additional: usize, heap_bytes: &mut u64) {
    if list.capacity() - list.len() < additional {
        set_capacity(list, list.len() + additional, heap_bytes);
    }
}

/// Shrinks `list` if more than a third of its capacity is unused, unless that is within one step.
#[inline]
pub fn shrink_if_sparse<T>(list: &mut Vec<T>, heap_bytes: &mut u64) {
    let can_shrink = size_of_val(list.spare_capacity_mut()) > MIN_STEP_BYTES
        || size_of_val(&list[..]) <= MAX_TINY_BYTES;
    if can_shrink && 3 * list.len() < 2 * list.capacity() {
        set_capacity(list, list.len(), heap_bytes);
    }
}

/// Gives `list` the whole of the smallest size class that holds `min_capacity` elements.
pub fn set_capacity<T>(list: &mut Vec<T>, min_capacity: usize, heap_bytes: &mut u64) {
    let min_bytes = match min_capacity * size_of::<T>() {
        bytes @ 1..=MAX_TINY_BYTES => 2 * bytes,
        bytes => bytes.next_multiple_of(MIN_STEP_BYTES),
    };
    let capacity = round_to_size_class(min_bytes as u64) as usize / size_of::<T>();
    *heap_bytes -= get_array_bytes::<T>(list.capacity());
    list.reserve_exact(capacity - list.len());
    list.shrink_to(capacity);
    *heap_bytes += get_array_bytes::<T>(list.capacity());
}
