//! The serialization of one table's entries in one range of fingerprints.
//!
//! ```text
//! count varint   then for each entry:  gap / 2^k in unary   the gap's low k bits   any age
//! ```
//!
//! A gap is the difference from the previous fingerprint, or from the start of the range. With k =
//! ⌊log2(range / count)⌋ this is a Rice code, within 0.1 bit per entry of the entropy of random
//! fingerprints. Bytes are filled from the least significant bit, and the last byte is zero-padded.
//!
//! For example, the fingerprints 5 and 22 in a range of 32 have k = 4. The gap 5 is `1` and then
//! 0101, and the gap 17 is `01` and then 0001. With the count, that gives `02 CB 00`.

use super::bits::{BitWriter, SHORT_BITS, low_mask, read_bits, read_short_bits};
use super::params::{Entry, MAX_AGE};
use crate::base::codec::{ByteReader, ByteWriter, DecodeError, ensure};
use crate::base::cpu::Cpu;

/// The fingerprints of `hash_bits` bits whose first `prefix_bits` bits equal those of `start`.
#[derive(Clone, Copy)]
pub struct FingerprintRange {
    pub start: u64,
    pub prefix_bits: u32,
    pub hash_bits: u32,
    pub age_bits: usize,
}

impl FingerprintRange {
    pub fn hashes(&self) -> std::ops::RangeInclusive<u64> {
        self.start..=self.start | u64::MAX >> self.prefix_bits
    }

    fn get_rice_parameter(&self, count: u64) -> usize {
        let range_bits = self.hash_bits.saturating_sub(self.prefix_bits);
        range_bits.saturating_sub(count.next_power_of_two().ilog2()).min(63) as usize
    }

    /// An upper bound on the encoded size. The unary codes total less than three bits per entry.
    fn get_max_bytes(&self, count: usize) -> usize {
        (count * (3 + self.get_rice_parameter(count as u64) + self.age_bits)).div_ceil(8)
    }

    /// `entries` must be sorted.
    pub fn encode(&self, entries: &[Entry], out: &mut Vec<u8>) {
        out.write_varint(entries.len() as u64);
        let rice_bits = self.get_rice_parameter(entries.len() as u64);
        let mut words = vec![0; self.get_max_bytes(entries.len()).div_ceil(8)];
        let (mut writer, mut previous) = (BitWriter::new(&mut words, 0), self.start);
        for entry in entries {
            let gap = (entry.hash - previous) >> (64 - self.hash_bits);
            writer.write(0, (gap >> rice_bits) as usize);
            writer.write((gap & low_mask(rice_bits)) << 1 | 1, rice_bits + 1);
            writer.write(entry.age, self.age_bits);
            previous = entry.hash;
        }
        let byte_count = writer.finish().div_ceil(8);
        words.iter_mut().for_each(|word| *word = word.to_le());
        out.write_bytes(&bytemuck::cast_slice(&words)[..byte_count]);
    }

    /// Rejects a count above `max_count` before decoding any entry.
    pub fn decode(
        &self,
        input: &mut ByteReader,
        max_count: u64,
        allows_duplicates: bool,
    ) -> Result<Vec<Entry>, DecodeError> {
        let count = input.read_varint(max_count.min(8 * input.0.len() as u64))?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let rice_bits = self.get_rice_parameter(count);
        let max_bytes = self.get_max_bytes(count as usize).min(input.0.len());
        let mut words = vec![0_u64; max_bytes.div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..max_bytes].copy_from_slice(&input.0[..max_bytes]);
        words.iter_mut().for_each(|word| *word = u64::from_le(*word));

        // If the fingerprints are shorter than the prefix, a range whose `start` has bits set
        // beyond `hash_bits` must be empty.
        ensure(self.start << 1 << (self.hash_bits - 1) == 0)?;
        // Every entry takes at least one bit, so the input length bounds the allocation.
        ensure(count as usize * (1 + rice_bits) <= 8 * max_bytes)?;
        let mut entries = vec![Entry::default(); count as usize];
        let bits = Cpu::run(
            #[inline(always)]
            |_| match self.age_bits {
                // The constant removes the ages from the loop.
                0 => Self { age_bits: 0, ..*self }.read_entries(
                    &words,
                    allows_duplicates,
                    &mut entries,
                ),
                _ => self.read_entries(&words, allows_duplicates, &mut entries),
            },
        )?;
        // The copies of a fingerprint are sorted by age.
        ensure(!allows_duplicates || self.age_bits == 0 || entries.is_sorted())?;
        input.read_bytes(bits.div_ceil(8)).map(|_| entries)
    }

    /// Fills `entries`, and returns the number of bits consumed.
    #[inline(always)]
    fn read_entries(
        self,
        words: &[u64],
        allows_duplicates: bool,
        entries: &mut [Entry],
    ) -> Result<usize, DecodeError> {
        let (rice_bits, age_bits) = (self.get_rice_parameter(entries.len() as u64), self.age_bits);
        let unused_bits = 64 - self.hash_bits;
        // The distance to the last fingerprint of the range.
        let mut max_gap = u64::MAX >> self.prefix_bits >> unused_bits;
        let last_fingerprint = *self.hashes().end() >> unused_bits;
        let (mut offset, mut zero_gap_count) = (0, 0);
        // Each code's offset depends on the previous code, so the latency of a load would limit the
        // speed. One load serves as many codes as are likely to fit in it, which halves the instructions.
        for group in entries.chunks_mut((SHORT_BITS / (rice_bits + age_bits + 4)).max(1)) {
            let (mut bits, end) = (read_short_bits(words, offset), offset + SHORT_BITS);
            for entry in group {
                let high_gap = bits.trailing_zeros() as usize;
                let length = high_gap + 1 + rice_bits + age_bits;
                let (gap, age);
                if offset + length <= end {
                    let rest = bits >> 1 >> high_gap;
                    gap = (high_gap as u64) << rice_bits | rest & low_mask(rice_bits);
                    age = rest >> rice_bits & low_mask(age_bits);
                    (bits, offset) = (bits >> length, offset + length);
                } else {
                    (gap, age, offset) = read_long_code(words, offset, rice_bits, age_bits)?;
                }
                ensure(gap <= max_gap && age <= MAX_AGE)?;
                max_gap -= gap;
                zero_gap_count += usize::from(gap == 0);
                *entry = Entry { hash: (last_fingerprint - max_gap) << unused_bits, age };
            }
        }
        // The first fingerprint may equal the start of the range.
        let duplicate_count = zero_gap_count - usize::from(entries[0].hash == self.start);
        ensure(allows_duplicates || duplicate_count == 0).map(|()| offset)
    }
}

/// Reads a code of any length at `start`. Returns its gap, its age and the offset after it.
#[inline(always)]
fn read_long_code(
    words: &[u64],
    start: usize,
    rice_bits: usize,
    age_bits: usize,
) -> Result<(u64, u64, usize), DecodeError> {
    std::hint::cold_path();
    let mut offset = start;
    while read_bits(words, offset) == 0 {
        offset += 64;
        ensure(offset < 64 * words.len())?;
    }
    offset += read_bits(words, offset).trailing_zeros() as usize + 1;
    let high_gap = (offset - 1 - start) as u64;
    ensure(high_gap <= u64::MAX >> rice_bits)?;
    let gap = high_gap << rice_bits | read_bits(words, offset) & low_mask(rice_bits);
    let age = read_bits(words, offset + rice_bits) & low_mask(age_bits);
    Ok((gap, age, offset + rice_bits + age_bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documented_example_has_the_expected_bytes() {
        let range = FingerprintRange { start: 0, prefix_bits: 0, hash_bits: 5, age_bits: 0 };
        let (entries, mut bytes) =
            ([5, 22].map(|hash| Entry { hash: hash << 59, age: 0 }), Vec::new());
        range.encode(&entries, &mut bytes);
        assert_eq!(bytes, [0x02, 0xCB, 0x00]);
        assert_eq!(range.decode(&mut ByteReader(&bytes), 2, false), Ok(entries.to_vec()));
        assert_eq!(range.decode(&mut ByteReader(&bytes), 1, false), Err(DecodeError));
    }

    /// Clustered fingerprints give unary codes that are longer than a word.
    #[test]
    fn entries_round_trip_at_any_code_length_and_duplicates_are_detected() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (hash_bits, age_bits) in (10..=64).flat_map(|bits| [(bits, 0), (bits, 3)]) {
            for count in [1, 2, 9, 300] {
                let range =
                    FingerprintRange { start: 1 << 63, prefix_bits: 1, hash_bits, age_bits };
                let mask = u64::MAX << (64 - hash_bits) & !(u64::from(rng.bool()) * (0xF << 58));
                let generate_entry = |_| Entry {
                    hash: range.start | rng.u64(..) & mask,
                    age: rng.u64(..=MAX_AGE) & low_mask(age_bits),
                };
                let (mut entries, mut bytes) =
                    (Vec::from_iter((0..count).map(generate_entry)), Vec::new());
                entries.sort();
                range.encode(&entries, &mut bytes);
                let is_distinct = entries.is_sorted_by(|left, right| left.hash < right.hash);
                assert_eq!(
                    range.decode(&mut ByteReader(&bytes), count, false).is_ok(),
                    is_distinct
                );
                assert_eq!(range.decode(&mut ByteReader(&bytes), count, true), Ok(entries));
            }
        }
    }

    #[test]
    fn copies_must_be_sorted_by_age() {
        let range = FingerprintRange { start: 0, prefix_bits: 0, hash_bits: 5, age_bits: 3 };
        for (ages, is_valid) in [([1, 3], true), ([3, 3], true), ([3, 1], false)] {
            let mut bytes = Vec::new();
            range.encode(&ages.map(|age| Entry { hash: 5 << 59, age }), &mut bytes);
            assert_eq!(range.decode(&mut ByteReader(&bytes), 2, true).is_ok(), is_valid);
        }
    }
}
