//! Reading and writing stored bytes: little-endian numbers of fixed width, and LEB128 varints.
//!
//! A varint has seven bits in each byte, lowest first, and the high bit set in all but the last.
//! So 300, which is 10 0101100 in binary, is `AC 02`.

use integer_encoding::{FixedInt, VarInt};

/// Input that is truncated, or has a field out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DecodeError;

/// Checks one invariant of decoded data.
#[inline]
pub fn ensure(condition: bool) -> Result<(), DecodeError> {
    condition.ok_or(DecodeError)
}

/// The part of some untrusted input that has not been read yet.
#[derive(Clone, Copy, Debug)]
pub struct ByteReader<'a>(pub &'a [u8]);

impl<'a> ByteReader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn read_bytes(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..length).ok_or(DecodeError)
    }

    #[inline]
    pub fn read_fixed<N: FixedInt>(&mut self) -> Result<N, DecodeError> {
        N::decode_fixed(self.read_bytes(size_of::<N>())?).ok_or(DecodeError)
    }

    pub fn read_f64(&mut self) -> Result<f64, DecodeError> {
        self.read_fixed().map(f64::from_bits)
    }

    #[inline]
    pub fn read_varint(&mut self, max: u64) -> Result<u64, DecodeError> {
        let (number, length) = u64::decode_var(self.0).ok_or(DecodeError)?;
        self.0 = &self.0[length..];
        ensure(number <= max).map(|()| number)
    }

    /// Reads the output of [`ByteWriter::write_signed_varint`].
    #[inline]
    pub fn read_signed_varint(&mut self) -> Result<i64, DecodeError> {
        self.read_varint(u64::MAX).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }
}

pub trait ByteWriter {
    fn write_bytes(&mut self, bytes: &[u8]) -> &mut Self;

    #[inline]
    fn write_fixed<N: FixedInt>(&mut self, number: N) -> &mut Self {
        self.write_bytes(number.encode_fixed_light().as_ref())
    }

    fn write_f64(&mut self, number: f64) -> &mut Self {
        self.write_fixed(number.to_bits())
    }

    #[inline]
    fn write_varint(&mut self, number: u64) -> &mut Self {
        let mut buffer = [0; MAX_VARINT_BYTES];
        let length = number.encode_var(&mut buffer);
        self.write_bytes(&buffer[..length])
    }

    /// Writes a zigzag-encoded varint: 0, -1, 1, -2 and so on are stored as 0, 1, 2, 3.
    #[inline]
    fn write_signed_varint(&mut self, number: i64) -> &mut Self {
        self.write_varint((number << 1 ^ number >> 63) as u64)
    }
}

const MAX_VARINT_BYTES: usize = 64_usize.div_ceil(7);

impl ByteWriter for Vec<u8> {
    #[inline]
    fn write_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

/// A record of at most `N` bytes, written on the stack.
pub struct StackBuffer<const N: usize> {
    buffer: [u8; N],
    length: usize,
}

impl<const N: usize> Default for StackBuffer<N> {
    #[inline]
    fn default() -> Self {
        Self { buffer: [0; N], length: 0 }
    }
}

impl<const N: usize> AsRef<[u8]> for StackBuffer<N> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl<const N: usize> AsMut<[u8]> for StackBuffer<N> {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.length]
    }
}

impl<const N: usize> ByteWriter for StackBuffer<N> {
    #[inline]
    fn write_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.buffer[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
        self
    }

    /// `encode_var` first counts the bytes, which doubles the instructions for a limiter's record.
    #[inline(always)]
    fn write_varint(&mut self, mut number: u64) -> &mut Self {
        let mut index = self.length;
        while number >= 0x80 {
            self.buffer[index] = number as u8 | 0x80;
            (number, index) = (number >> 7, index + 1);
        }
        self.buffer[index] = number as u8;
        self.length = index + 1;
        self
    }
}
