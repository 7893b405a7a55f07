//! Memory: size classes, allocation limits, defragmentation and lazy freeing.

mod heap;
mod lazy_free;
mod limit;

pub use heap::{DefragContext, HeapUsage, get_array_bytes};
pub use lazy_free::{MIN_LAZY_FREE_BYTES, free_lazily, stop_lazy_free_worker};
pub use limit::{
    AllocationRequest, FixedLimits, MemoryError, MemoryLimit, allocate_zeroed, is_zero,
    round_to_size_class, try_copy,
};
