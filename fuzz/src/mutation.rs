//! Mutations of serialized bytes.

use arbitrary::Arbitrary;

/// Offsets are taken modulo `data.len() + 1`, so that every offset is valid.
#[derive(Arbitrary)]
pub enum Mutation<'a> {
    Byte(u8, u8),
    /// Writes `2^exponent`, plus or minus at most 2, as a little-endian `u64`, to test range
    /// checks.
    Boundary {
        offset: u8,
        exponent: u8,
        delta: i8,
    },
    Overwrite(u8, &'a [u8]),
    Insert(u8, &'a [u8]),
    Truncate(u8),
    Replace(&'a [u8]),
}

impl Mutation<'_> {
    pub fn apply(&self, data: &mut Vec<u8>) {
        match *self {
            Self::Byte(offset, byte) => overwrite_bytes(data, offset, &[byte]),
            Self::Boundary { offset, exponent, delta } => {
                let number = (1_u64 << (exponent % 64)).wrapping_add_signed((delta % 3).into());
                overwrite_bytes(data, offset, &number.to_le_bytes());
            }
            Self::Overwrite(offset, bytes) => overwrite_bytes(data, offset, bytes),
            Self::Insert(offset, bytes) => {
                let index = wrap_offset(data, offset);
                data.splice(index..index, bytes.iter().copied());
            }
            Self::Truncate(offset) => data.truncate(wrap_offset(data, offset)),
            Self::Replace(bytes) => *data = bytes.to_vec(),
        }
    }
}

fn wrap_offset(data: &[u8], offset: u8) -> usize {
    usize::from(offset) % (data.len() + 1)
}

fn overwrite_bytes(data: &mut [u8], offset: u8, bytes: &[u8]) {
    let index = wrap_offset(data, offset);
    data[index..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
}
