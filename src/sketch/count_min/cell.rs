//! Little-endian counters of 1, 2, 4 or 8 bytes.

/// The bytes of one counter: 1, 2, 4 or 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CellSize(u8);

impl CellSize {
    pub const DEFAULT: Self = Self(4);

    pub fn new(bytes: u64) -> Option<Self> {
        matches!(bytes, 1 | 2 | 4 | 8).then_some(Self(bytes as u8))
    }

    pub fn bytes(self) -> u64 {
        self.0.into()
    }
}

/// Calls a method whose const parameter is the sketch's cell size.
macro_rules! dispatch_cell_size {
    ($sketch:ident.$method:ident($($argument:expr),*)) => {
        match $sketch.cell_size.bytes() {
            4 => $sketch.$method::<4>($($argument),*),
            1 => $sketch.$method::<1>($($argument),*),
            2 => $sketch.$method::<2>($($argument),*),
            _ => $sketch.$method::<8>($($argument),*),
        }
    };
}

pub(super) use dispatch_cell_size;

/// The largest count of an `N`-byte cell. Replies are signed 64-bit integers.
pub const fn get_max_count<const N: usize>() -> i64 {
    if N == 8 { i64::MAX } else { (1 << (8 * N)) - 1 }
}

#[inline(always)]
pub fn read_count<const N: usize>(cell: [u8; N]) -> i64 {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(&cell);
    i64::from_le_bytes(bytes)
}

#[inline(always)]
pub fn encode_count<const N: usize>(count: i64) -> [u8; N] {
    let bytes = count.to_le_bytes();
    std::array::from_fn(|index| bytes[index])
}
