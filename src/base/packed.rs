//! Integers in fewer than eight bytes, for values of which there are millions.

/// A signed integer in `BYTES` bytes, with no alignment. Higher bits are truncated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packed<const BYTES: usize>([u8; BYTES]);

impl<const BYTES: usize> Packed<BYTES> {
    pub const ZERO: Self = Self([0; BYTES]);
    pub const MAX: i64 = i64::MAX >> (64 - 8 * BYTES);

    #[inline]
    pub fn new(number: i64) -> Self {
        let bytes = number.to_le_bytes();
        Self(std::array::from_fn(|index| bytes[index]))
    }

    #[inline]
    pub fn get(self) -> i64 {
        let mut bytes = [0; 8];
        bytes[8 - BYTES..].copy_from_slice(&self.0);
        i64::from_le_bytes(bytes) >> (64 - 8 * BYTES)
    }
}
