//! The fingerprint length and capacity of each table, and the size that a filter reports.
//!
//! A replica fills its own tables, so the lengths and capacities are part of the stored format.

use crate::base::packed::Packed;
use crate::filter::window::GENERATION_COUNT;

pub const TABLE_COUNT: usize = 5;

/// With fingerprints of at most 64 bits, this rate still allows four billion items.
pub const MIN_ELASTIC_RATE: f64 = 1e-9;
pub const MAX_CAPACITY_HINT: u64 = Packed::<5>::MAX as u64;

/// The maximum entry count of a packed header. Part of the stored format.
pub const MAX_PACKED_ENTRIES: usize = 128;

/// The maximum entry count of the compact encoding. Not part of the stored format.
pub const MAX_COMPACT_LEN: usize = 4096;

/// Enough for the ages 0 to 4.
const AGE_BITS: usize = 3;
pub const MAX_AGE: u64 = GENERATION_COUNT as u64 - 1;

/// A lower minimum would save bits in tiny filters, but add a table to every lookup in large ones.
const MIN_FIRST_CAPACITY: u64 = 2048;

/// For each table: its fraction of the error rate, and its fingerprint length minus the first
/// table's.
type GrowthSchedule = [(f64, u32); TABLE_COUNT];

/// Without a capacity hint, most items go to the middle tables. At a rate of 0.01 the capacities
/// are 3 thousand, 168 thousand, 11 million, 687 million and 35 billion items.
const DEFAULT_SCHEDULE: GrowthSchedule = [(0.15, 0), (0.25, 5), (0.25, 11), (0.25, 17), (0.1, 24)];

/// With a capacity hint, all items are expected to go to the first table.
const HINTED_SCHEDULE: GrowthSchedule = [(0.5, 0), (0.2, 7), (0.15, 13), (0.1, 19), (0.05, 26)];

#[inline(always)]
fn get_schedule(is_hinted: bool) -> &'static GrowthSchedule {
    if is_hinted { &HINTED_SCHEDULE } else { &DEFAULT_SCHEDULE }
}

/// A fingerprint, left-aligned in `hash`, and its age in generations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub hash: u64,
    pub age: u64,
}

/// The entry count of each table.
pub type TableCounts = [u64; TABLE_COUNT];

/// Fourteen bytes, without alignment.
#[derive(Clone, Copy)]
pub struct TableParams {
    error_rate: Packed<8>,
    hint: Packed<5>,
    /// The first table's fingerprint length, ORed with [`HAS_AGES`] and [`IS_HINTED`].
    first_bits: u8,
}

const HAS_AGES: u8 = 0x80;
const IS_HINTED: u8 = 0x40;

impl TableParams {
    #[inline]
    pub fn new(error_rate: f64, hint: u64, has_ages: bool) -> TableParams {
        /// With its age, an entry of the first table must fit in a field of 63 bits.
        const MAX_FIRST_BITS: u32 = 63 - AGE_BITS as u32;
        let is_hinted = hint > MIN_FIRST_CAPACITY;
        // A window retains the items of up to 1.25 windows. Adding a third leaves some headroom.
        let min_capacity = if has_ages { hint + hint / 3 } else { hint }.max(MIN_FIRST_CAPACITY);
        let min_hash_space =
            (min_capacity as f64 / (error_rate * get_schedule(is_hinted)[0].0)).ceil() as u64;
        let bits = ((min_hash_space - 1).ilog2() + 1).min(MAX_FIRST_BITS);
        TableParams {
            error_rate: Packed::new(error_rate.to_bits() as i64),
            hint: Packed::new(hint as i64),
            first_bits: bits as u8
                | (u8::from(has_ages) * HAS_AGES)
                | (u8::from(is_hinted) * IS_HINTED),
        }
    }

    pub fn error_rate(&self) -> f64 {
        f64::from_bits(self.error_rate.get() as u64)
    }

    pub fn hint(&self) -> u64 {
        self.hint.get() as u64
    }

    #[inline(always)]
    pub fn age_bits(&self) -> usize {
        if self.first_bits & HAS_AGES != 0 { AGE_BITS } else { 0 }
    }

    #[inline(always)]
    pub fn first_hash_bits(&self) -> u32 {
        (self.first_bits & !(HAS_AGES | IS_HINTED)).into()
    }

    #[inline]
    fn get_schedule(&self) -> &'static GrowthSchedule {
        get_schedule(self.first_bits & IS_HINTED != 0)
    }

    #[inline]
    pub fn hash_bits(&self, table: usize) -> u32 {
        (self.first_hash_bits() + self.get_schedule()[table].1).min(u64::BITS)
    }

    pub fn table_rate(&self, table: usize) -> f64 {
        self.error_rate() * self.get_schedule()[table].0
    }

    /// The number of distinct fingerprints.
    pub fn hash_space(&self, table: usize) -> f64 {
        2.0 * (1_u64 << (self.hash_bits(table) - 1)) as f64
    }

    pub fn capacity(&self, table: usize) -> u64 {
        (self.table_rate(table) * self.hash_space(table)) as u64
    }

    /// The compact encoding has only the first table.
    #[inline]
    pub fn max_compact_len(&self) -> usize {
        MAX_COMPACT_LEN.min(self.capacity(0) as usize)
    }

    /// Whether a set with `counts` fits the compact encoding.
    pub fn is_compactable(&self, counts: &TableCounts) -> bool {
        counts[1..] == [0; TABLE_COUNT - 1] && counts[0] <= self.max_compact_len() as u64
    }

    /// `counts` after `added_count` inserts, or `None` if that exceeds the total capacity.
    #[inline(always)]
    pub fn distribute_entries(
        &self,
        mut counts: TableCounts,
        mut added_count: u64,
    ) -> Option<TableCounts> {
        if counts[0].saturating_add(added_count) <= MAX_PACKED_ENTRIES as u64 {
            counts[0] += added_count;
            return Some(counts);
        }
        for table in 0..TABLE_COUNT {
            let table_share = self.get_remaining_capacity(table, &counts).min(added_count);
            (counts[table], added_count) = (counts[table] + table_share, added_count - table_share);
            if added_count == 0 {
                return Some(counts);
            }
        }
        None
    }

    /// The size that a filter with `counts` reports. It is independent of the encoding, so copies
    /// report the same size. For large filters it is within about 10% of the allocated bytes.
    #[inline(always)]
    pub fn estimate_bytes(&self, counts: &TableCounts) -> u64 {
        self.estimate_bytes_of_tables(*counts)
    }

    /// [`Self::estimate_bytes`] from the counts of the first tables. The others are empty.
    #[inline(always)]
    pub fn estimate_bytes_of_tables(&self, counts: impl IntoIterator<Item = u64>) -> u64 {
        /// The size of the filter struct, without and with the window state.
        const FIXED_BYTES: [u64; 2] = [64, 112];
        /// Per entry: two bits of bucket bitmap, one of page headers, and one of unused space.
        const OVERHEAD_BITS: u32 = 4;
        let table_bytes = |(table, count): (usize, u64)| {
            if count == 0 {
                return 0;
            }
            // 16.16 fixed point, interpolated linearly between powers of two.
            let log2 =
                (u64::from(count.ilog2()) << 16) + (count << count.leading_zeros() << 1 >> 48);
            let entry_bits =
                u64::from(self.hash_bits(table) + OVERHEAD_BITS) + self.age_bits() as u64;
            ((u128::from(count) * u128::from((entry_bits << 16).saturating_sub(log2))) >> 19) as u64
        };
        let mut bytes = FIXED_BYTES[self.age_bits().min(1)];
        for table in counts.into_iter().enumerate() {
            bytes += table_bytes(table);
        }
        bytes
    }
}

/// Whether a set with `counts` fits in a packed header.
pub fn is_packable(counts: &TableCounts) -> bool {
    counts[0] <= MAX_PACKED_ENTRIES as u64 && counts[1..] == [0; TABLE_COUNT - 1]
}
