//! Allocation sizes, and the limits that are checked before a value allocates.

use bytemuck::{Pod, Zeroable};

/// The allocated size of a block of `bytes`, by jemalloc's size classes: steps of 8 bytes, and from
/// 64 bytes on four steps to each doubling. Other allocators use about as much, or less.
pub const fn round_to_size_class(bytes: u64) -> u64 {
    if bytes <= 64 {
        return bytes.next_multiple_of(8);
    }
    let step = 1 << ((bytes - 1).ilog2() - 2);
    ((bytes - 1) | (step - 1)).saturating_add(1)
}

/// Memory that a value is about to allocate.
#[derive(Clone, Copy, Debug, Default)]
pub struct AllocationRequest {
    /// The allocated size of the new blocks, minus that of the blocks freed in the same operation.
    pub new_bytes: u64,
    /// The size of the value afterwards, as its commands report it.
    pub value_bytes: u64,
    /// The size in bytes of the largest new block that an RDB file stores as one string.
    pub longest_string: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryError {
    /// The size limit for one value is exceeded.
    TooLarge,
    /// The memory limit of the process is exceeded, or the allocation failed.
    OutOfMemory,
    /// The server could not load such a value again.
    Unloadable,
}

/// Approves or rejects each allocation of a value in advance.
pub trait MemoryLimit {
    fn check_allocation(&self, request: AllocationRequest) -> Result<(), MemoryError>;

    /// Called when an approved allocation fails.
    fn report_allocation_failure(&self) {}
}

/// A [`MemoryLimit`] with constant limits.
#[derive(Clone, Copy, Debug)]
pub struct FixedLimits {
    /// The largest value that the settings allow.
    pub value_bytes: u64,
    /// The largest value that the server's memory allows.
    pub max_server_bytes: u64,
    pub free_bytes: u64,
    pub longest_string: u64,
}

impl FixedLimits {
    pub const NONE: FixedLimits = FixedLimits::with_max_value_bytes(u64::MAX);

    pub const fn with_max_value_bytes(value_bytes: u64) -> FixedLimits {
        FixedLimits {
            value_bytes,
            max_server_bytes: u64::MAX,
            free_bytes: u64::MAX,
            longest_string: u64::MAX,
        }
    }
}

impl MemoryLimit for FixedLimits {
    fn check_allocation(&self, request: AllocationRequest) -> Result<(), MemoryError> {
        if request.value_bytes > self.value_bytes {
            Err(MemoryError::TooLarge)
        } else if request.longest_string > self.longest_string {
            Err(MemoryError::Unloadable)
        } else if request.new_bytes > self.free_bytes
            || request.value_bytes.max(request.new_bytes) > self.max_server_bytes
        {
            Err(MemoryError::OutOfMemory)
        } else {
            Ok(())
        }
    }
}

/// Allocates `length` zeroed elements that `limit` has approved. It writes to no page, so it is
/// fast at any size.
pub fn allocate_zeroed<T: Zeroable>(
    length: u64,
    limit: &dyn MemoryLimit,
) -> Result<Box<[T]>, MemoryError> {
    let block = usize::try_from(length).ok().and_then(|n| bytemuck::try_zeroed_slice_box(n).ok());
    block.ok_or_else(|| {
        limit.report_allocation_failure();
        MemoryError::OutOfMemory
    })
}

/// Copies `block`, skipping all-zero chunks so that their pages stay uncommitted.
pub fn try_copy<T: Pod>(block: &[T], limit: &dyn MemoryLimit) -> Result<Box<[T]>, MemoryError> {
    let mut copy = allocate_zeroed(block.len() as u64, limit)?;
    let chunk_length = (64 << 10) / size_of::<T>();
    for (destination, source) in copy.chunks_mut(chunk_length).zip(block.chunks(chunk_length)) {
        if !is_zero(bytemuck::cast_slice(source)) {
            destination.copy_from_slice(source);
        }
    }
    Ok(copy)
}

pub fn is_zero(bytes: &[u8]) -> bool {
    // Whole blocks, without an early exit inside them, compile to vector code.
    bytes.chunks(256).all(|block| block.iter().fold(0, |any, byte| any | byte) == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_round_up_to_the_allocators_classes() {
        let requested = [0, 1, 41, 64, 65, 129, 4096, (1 << 20) + 64, 137_900_000];
        assert_eq!(
            requested.map(round_to_size_class),
            [0, 8, 48, 64, 80, 160, 4096, 5 << 18, 160 << 20]
        );
    }
}
