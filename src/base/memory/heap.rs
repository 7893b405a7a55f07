//! Heap usage reporting and defragmentation of values.

use super::limit::round_to_size_class;

pub trait HeapUsage {
    /// The allocated size of the blocks that the value owns, excluding the value itself.
    fn heap_bytes(&self) -> u64;

    /// Passes each of those blocks to `defrag_context`, for active defragmentation.
    fn defrag(&mut self, defrag_context: &mut impl DefragContext);
}

impl<T: HeapUsage> HeapUsage for Option<Box<T>> {
    #[inline]
    fn heap_bytes(&self) -> u64 {
        self.as_ref().map_or(0, |value| get_array_bytes::<T>(1) + value.heap_bytes())
    }

    fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
        if let Some(value) = self {
            defrag_context.defrag_box(value);
            value.defrag(defrag_context);
        }
    }
}

/// The allocated size of an array of `length` elements.
pub const fn get_array_bytes<T>(length: usize) -> u64 {
    round_to_size_class((length * size_of::<T>()) as u64)
}

/// May move each block that is passed to it to a new address.
pub trait DefragContext {
    fn defrag_vec<T>(&mut self, block: &mut Vec<T>);

    fn defrag_box<T>(&mut self, block: &mut Box<T>);

    /// Whether the time limit is reached, so that a value with many blocks should pause.
    fn should_stop(&self) -> bool;

    /// Requests another call, in which [`Self::cursor`] returns `cursor`.
    fn set_cursor(&mut self, cursor: usize);

    /// Zero, unless the last call paused.
    fn cursor(&self) -> usize;

    fn defrag_slice<T>(&mut self, block: &mut Box<[T]>) {
        // Neither conversion reallocates, since length and capacity are equal.
        let mut vec = std::mem::take(block).into_vec();
        self.defrag_vec(&mut vec);
        *block = vec.into_boxed_slice();
    }
}
