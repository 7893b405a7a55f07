//! Unkeyed hashes: Austin Appleby's MurmurHash2, which RedisBloom's formats are built on, and a mixer.
//!
//! Stored data depends on their exact output, so the crate's version is pinned and tests check
//! known values.

pub use murmur2::{murmur2 as murmur32, murmur64a as murmur64};

/// The finalizer of SplitMix64 (Steele, Lea and Flood, 2014).
#[inline(always)]
pub fn mix_bits(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let value = (value ^ value >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ value >> 31
}

/// [`murmur32`] with eight consecutive seeds. The mixing of `item` does not depend on the seed, and
/// the eight states fit one SIMD vector.
#[inline(always)]
pub fn murmur32_of_eight_seeds(item: &[u8], first_seed: u32) -> [u32; 8] {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let mix = |word: u32| word.wrapping_mul(MULTIPLIER);
    let mut hashes = [0, 1, 2, 3, 4, 5, 6, 7];
    hashes.iter_mut().for_each(|hash| *hash = first_seed.wrapping_add(*hash) ^ item.len() as u32);
    let (words, tail) = item.as_chunks();
    for &word in words {
        let word = mix(u32::from_le_bytes(word));
        let word = mix(word ^ word >> 24);
        hashes.iter_mut().for_each(|hash| *hash = mix(*hash) ^ word);
    }
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hashes.iter_mut().for_each(|hash| *hash = mix(*hash ^ word));
    }
    for hash in &mut hashes {
        *hash = mix(*hash ^ *hash >> 13);
        *hash ^= *hash >> 15;
    }
    hashes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_seed_hash_matches_the_scalar_hash() {
        let key: Vec<u8> = (200..=255).collect();
        for (length, first) in (0..key.len()).zip((0..).step_by(5)) {
            let expected =
                std::array::from_fn(|lane| murmur32(&key[..length], first + lane as u32));
            assert_eq!(murmur32_of_eight_seeds(&key[..length], first), expected);
        }
    }

    /// The verification of Appleby's SMHasher: hash the hashes of 256 keys of increasing length,
    /// with decreasing seeds.
    #[test]
    fn hashes_match_smhasher_verification_values() {
        let key: Vec<u8> = (0..=255).collect();
        let hashes_32 = (0..256).flat_map(|n| murmur32(&key[..n], 256 - n as u32).to_le_bytes());
        assert_eq!(murmur32(&hashes_32.collect::<Vec<_>>(), 0), 0x2786_4C1E);
        let hashes_64 = (0..256).flat_map(|n| murmur64(&key[..n], 256 - n as u64).to_le_bytes());
        assert_eq!(murmur64(&hashes_64.collect::<Vec<_>>(), 0) as u32, 0x1F0D_3804);
    }
}
