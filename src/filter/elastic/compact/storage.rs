//! The memory of a compact set: 24 bytes inside the filter, and usually at most one allocation.
//!
//! A small allocation has a thin pointer, whose enum variant gives the length. That leaves 13 of
//! the 24 bytes for entries, which saves a size class (up to 13% of the key) for most filters of
//! 10 to 280 items.
//!
//! ```text
//! Inline        tag  header [2]  tail [21]
//! 1-64 words    tag  header [2]  tail [13]  pointer
//! Split         tag                         pointer to header [2] and tail [62], pointer
//! Large         tag  header [2]             pointer, length
//! ```
//!
//! The allocator has no size class from 512 to 640 bytes. `Split` fills that gap with a second
//! block, or default filters of 284 to 300 items would be 9% larger than RedisBloom's.
//!
//! Callers see one word array: the allocation followed by the tail.

use crate::base::memory::{DefragContext, round_to_size_class};

const HEADER_BYTES: usize = 2;
const INLINE_TAIL_BYTES: usize = 21;
const THIN_TAIL_BYTES: usize = 13;
const MAX_THIN_WORDS: usize = 64;
const SPLIT_TAIL_BYTES: usize = 62;
const SPLIT_BITS: usize = 64 * MAX_THIN_WORDS + 8 * SPLIT_TAIL_BYTES;
const TAIL_WORDS: usize = SPLIT_TAIL_BYTES.div_ceil(8);
pub const INLINE_BITS: usize = 8 * INLINE_TAIL_BYTES;

/// Stack space in which a small allocation and its tail are contiguous.
type WordBuffer = [u64; MAX_THIN_WORDS + TAIL_WORDS];

macro_rules! define_storage {
    ($($variant:ident $word_count:literal)*) => {
        #[derive(Clone)]
        pub enum Storage {
            Inline([u8; HEADER_BYTES + INLINE_TAIL_BYTES]),
            $($variant([u8; HEADER_BYTES + THIN_TAIL_BYTES], Box<[u64; $word_count]>),)*
            Split(Box<[u8; HEADER_BYTES + SPLIT_TAIL_BYTES]>, Box<[u64; MAX_THIN_WORDS]>),
            Large([u8; HEADER_BYTES], Box<[u64]>),
        }

        impl Storage {
            /// Zeroed storage. `capacity_bits` is a result of [`round_capacity`].
            pub fn new(capacity_bits: usize) -> Self {
                match capacity_bits.saturating_sub(8 * THIN_TAIL_BYTES) / 64 {
                    _ if capacity_bits == INLINE_BITS => Self::EMPTY,
                    _ if capacity_bits == SPLIT_BITS => {
                        Self::Split(Box::new([0; _]), Box::new([0; _]))
                    }
                    $($word_count => Self::$variant([0; _], Box::new([0; _])),)*
                    _ => Self::Large([0; _], vec![0; capacity_bits / 64].into()),
                }
            }

            /// The header followed by the tail, and the allocation.
            #[inline(always)]
            fn as_parts(&self) -> (&[u8], &[u64]) {
                match self {
                    Self::Inline(bytes) => (bytes, &[]),
                    $(Self::$variant(bytes, words) => (bytes, &**words),)*
                    Self::Split(bytes, words) => (&**bytes, &**words),
                    Self::Large(bytes, words) => (bytes, words),
                }
            }

            #[inline(always)]
            fn as_parts_mut(&mut self) -> (&mut [u8], &mut [u64]) {
                match self {
                    Self::Inline(bytes) => (bytes, &mut []),
                    $(Self::$variant(bytes, words) => (bytes, &mut **words),)*
                    Self::Split(bytes, words) => (&mut **bytes, &mut **words),
                    Self::Large(bytes, words) => (bytes, words),
                }
            }

            #[inline(always)]
            pub fn header(&self) -> u16 {
                u16::from_le_bytes(match *self {
                    Self::Inline([low, high, ..])
                    $(| Self::$variant([low, high, ..], _))*
                    | Self::Large([low, high], _) => [low, high],
                    Self::Split(ref bytes, _) => [bytes[0], bytes[1]],
                })
            }

            pub fn defrag(&mut self, defrag_context: &mut impl DefragContext) {
                match self {
                    Self::Inline(_) => {}
                    $(Self::$variant(_, words) => defrag_context.defrag_box(words),)*
                    Self::Split(bytes, words) => {
                        defrag_context.defrag_box(bytes);
                        defrag_context.defrag_box(words);
                    }
                    Self::Large(_, words) => defrag_context.defrag_slice(words),
                }
            }
        }
    };
}

// The allocator's size classes up to `MAX_THIN_WORDS`.
define_storage! {
    Words1 1 Words2 2 Words3 3 Words4 4 Words5 5 Words6 6 Words7 7 Words8 8
    Words10 10 Words12 12 Words14 14 Words16 16 Words20 20 Words24 24 Words28 28 Words32 32
    Words40 40 Words48 48 Words56 56 Words64 64
}

/// The capacity in bits of the smallest storage that has at least `min_bits`.
pub fn round_capacity(min_bits: usize) -> usize {
    let round = |bits: usize| 8 * round_to_size_class(bits.div_ceil(8) as u64) as usize;
    if min_bits <= INLINE_BITS {
        INLINE_BITS
    } else if min_bits <= 64 * MAX_THIN_WORDS + 8 * THIN_TAIL_BYTES {
        round(min_bits - 8 * THIN_TAIL_BYTES) + 8 * THIN_TAIL_BYTES
    } else if min_bits <= SPLIT_BITS {
        SPLIT_BITS
    } else {
        round(min_bits)
    }
}

#[inline(always)]
fn concatenate<'a>(
    words: &[u64],
    tail: &[u8],
    buffer: &'a mut Option<WordBuffer>,
) -> &'a mut [u64] {
    let buffer = &mut buffer.insert([0; _])[..words.len() + TAIL_WORDS];
    let (head_words, tail_words) = buffer.split_at_mut(words.len());
    head_words.copy_from_slice(words);
    bytemuck::cast_slice_mut(tail_words)[..tail.len()].copy_from_slice(tail);
    tail_words.iter_mut().for_each(|word| *word = u64::from_le(*word));
    buffer
}

impl Storage {
    pub const EMPTY: Self = Self::Inline([0; _]);

    #[inline(always)]
    pub fn capacity_bits(&self) -> usize {
        let (bytes, words) = self.as_parts();
        64 * words.len() + 8 * (bytes.len() - HEADER_BYTES)
    }

    #[inline]
    pub fn heap_bytes(&self) -> u64 {
        let (bytes, words) = self.as_parts();
        (size_of_val(words) + if let Self::Split(..) = self { bytes.len() } else { 0 }) as u64
    }

    /// Calls `read` on the word array.
    #[inline(always)]
    pub fn read_words<R>(&self, read: impl FnOnce(&[u64]) -> R) -> R {
        let ((bytes, words), mut buffer) = (self.as_parts(), None);
        let tail = &bytes[HEADER_BYTES..];
        read(if tail.is_empty() { words } else { concatenate(words, tail, &mut buffer) })
    }

    /// Calls `modify` on the word array. It returns the new header.
    #[inline(always)]
    pub fn modify_words(&mut self, modify: impl FnOnce(&mut [u64]) -> u16) {
        let ((bytes, words), mut buffer) = (self.as_parts_mut(), None);
        let (header, tail) = bytes.split_at_mut(HEADER_BYTES);
        let array =
            if tail.is_empty() { &mut *words } else { concatenate(words, tail, &mut buffer) };
        header.copy_from_slice(&modify(array).to_le_bytes());
        if let Some(buffer) = &mut buffer {
            let (head_words, tail_words) = buffer.split_at_mut(words.len());
            words.copy_from_slice(head_words);
            tail_words[..TAIL_WORDS].iter_mut().for_each(|word| *word = word.to_le());
            tail.copy_from_slice(&bytemuck::cast_slice(tail_words)[..tail.len()]);
        }
    }
}
