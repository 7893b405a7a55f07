//! The false-positive rate of a layer, exact at every size.
//!
//! Consider a partition of B blocks of w bits, in which n items each set k bits, drawn with
//! replacement. A query's k bits are d distinct ones. By inclusion-exclusion, all d are set with
//! probability Σᵢ (−1)ⁱ C(d, i) · clear(i), where
//!
//! ```text
//! clear(i) = (1 − (1 − (1 − i/w)^k) / B)^n
//! ```
//!
//! is the probability that i given bits of a block are all clear. Averaging over d gives one weight
//! for each i. Partitions are independent, so their rates multiply.
//!
//! `libm` replaces the platform's `exp` and `log`, whose last bits vary, so that a primary and its
//! replica compute the same layers on any hardware.

use super::geometry::LayerGeometry;
use super::kernel::MAX_BITS_PER_BLOCK;

const TERM_COUNT: usize = MAX_BITS_PER_BLOCK as usize + 1;

/// The terms' magnitudes sum to 2^8 and mostly cancel, so the sum has about 2^8 rounding errors.
/// Adding this margin keeps the result an upper bound.
const ROUNDING_MARGIN: f64 = 1024.0 * f64::EPSILON;

#[derive(Clone, Copy)]
struct Term {
    /// (−1)ⁱ times the mean of C(d, i).
    weight: f64,
    /// The probability that an item in the block sets at least one of i given bits.
    hit_probability: f64,
}

/// Indexed by block width (256 or 512 bits), bits per block, and i.
static TABLE: [[[Term; TERM_COUNT]; TERM_COUNT]; 2] = [compute_terms(256.0), compute_terms(512.0)];

const fn compute_terms(width: f64) -> [[Term; TERM_COUNT]; TERM_COUNT] {
    let mut table = [[Term { weight: 0.0, hit_probability: 0.0 }; TERM_COUNT]; TERM_COUNT];
    table[0][0].weight = 1.0;
    let mut bits = 1;
    while bits < TERM_COUNT {
        table[bits][0].weight = 1.0;
        let mut i = 1;
        while i <= bits {
            // One more draw is a new bit with probability (w − d)/w, and then adds C(d, i − 1).
            let (same, lower) = (table[bits - 1][i], table[bits - 1][i - 1]);
            let (missed, lower_missed) = (1.0 - i as f64 / width, 1.0 - (i - 1) as f64 / width);
            table[bits][i].weight = same.weight * missed - lower.weight * lower_missed;
            let (mut miss_probability, mut draw) = (1.0, 0);
            while draw < bits {
                miss_probability *= missed;
                draw += 1;
            }
            table[bits][i].hit_probability = 1.0 - miss_probability;
            i += 1;
        }
        bits += 1;
    }
    table
}

pub fn get_false_positive_rate(geometry: &LayerGeometry, item_count: f64) -> f64 {
    if item_count <= 0.0 {
        return 0.0;
    }
    let bits = usize::from(geometry.bits_per_block);
    let block_count = f64::from(geometry.blocks_per_partition);
    let terms = &TABLE[usize::from(geometry.block_bytes / 64)][bits][1..=bits];
    let clear_probability =
        |term: &Term| libm::exp(item_count * libm::log1p(-term.hit_probability / block_count));
    let block_rate =
        terms.iter().fold(1.0, |sum, term| sum + term.weight * clear_probability(term));
    let block_rate = (block_rate.max(0.0) + ROUNDING_MARGIN).min(1.0);
    (0..geometry.partition_count).fold(1.0, |rate, _| rate * block_rate)
}

/// The number of distinct items at which a layer is expected to have `set_bit_count` bits set.
/// It is infinite if all are set.
pub fn estimate_item_count(geometry: &LayerGeometry, set_bit_count: u64) -> f64 {
    let Term { hit_probability, .. } =
        TABLE[usize::from(geometry.block_bytes / 64)][usize::from(geometry.bits_per_block)][1];
    libm::log1p(-(set_bit_count as f64) / (8 * geometry.bytes()) as f64)
        / libm::log1p(-hit_probability / f64::from(geometry.blocks_per_partition))
}

/// The standard deviation of [`estimate_item_count`] at `item_count` items, ignoring blocks (Whang,
/// Vander-Zanden and Taylor, 1990).
pub fn get_estimate_deviation(geometry: &LayerGeometry, item_count: f64) -> f64 {
    let bit_count = (8 * geometry.bytes()) as f64;
    let hash_count = f64::from(geometry.partition_count) * f64::from(geometry.bits_per_block);
    let load = item_count * hash_count / bit_count;
    (bit_count * (libm::expm1(load) - load)).sqrt() / hash_count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An independent computation: tracks the distribution of a block's set-bit count per draw.
    fn compute_block_rate(width: usize, bits: u8, item_count: u32) -> f64 {
        let mut set_count_probabilities = vec![0.0; width + 1];
        set_count_probabilities[0] = 1.0;
        for _ in 0..item_count * u32::from(bits) {
            for set in (0..width).rev() {
                let transition = set_count_probabilities[set] * (width - set) as f64 / width as f64;
                set_count_probabilities[set] -= transition;
                set_count_probabilities[set + 1] += transition;
            }
        }
        let rate = |(set, probability)| probability * (set as f64 / width as f64).powi(bits.into());
        set_count_probabilities.into_iter().enumerate().map(rate).sum()
    }

    #[test]
    fn closed_form_is_a_tight_upper_bound_of_the_direct_computation() {
        for block_bytes in [32, 64] {
            for bits_per_block in 1..=MAX_BITS_PER_BLOCK {
                for item_count in [1, 2, 10, 45, 200] {
                    let geometry = LayerGeometry {
                        blocks_per_partition: 1,
                        partition_count: 1,
                        bits_per_block,
                        block_bytes,
                    };
                    let direct = compute_block_rate(
                        8 * usize::from(block_bytes),
                        bits_per_block,
                        item_count,
                    );
                    let excess = get_false_positive_rate(&geometry, item_count.into()) - direct;
                    assert!(
                        (0.0..2.0 * ROUNDING_MARGIN).contains(&excess),
                        "{geometry:?} {item_count} {excess}"
                    );
                }
            }
        }
    }
}
