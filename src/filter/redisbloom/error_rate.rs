//! The false-positive rate of RedisBloom's double hashing, which in a small layer is far above the
//! textbook rate.

use std::cell::Cell;

use super::variant::{BitArrayGeometry, DoubleHashing};
use crate::filter::chain::{BloomVariant, Layer};

/// A large filter at its capacity is slightly above its requested rate, and must not be reported.
const RATE_TOLERANCE: f64 = 1.5;

/// The expected rate of a layer after `item_count` distinct items.
///
/// The probes are an arithmetic progression modulo m, so two cases add to the textbook rate: a
/// step that makes probes coincide, and a step equal to that of a stored item, or its negative.
pub(super) fn estimate_layer_rate(geometry: &BitArrayGeometry, item_count: f64) -> f64 {
    let (probe_count, bit_count) = (f64::from(geometry.hashes), geometry.modulus as f64);
    let fill_ratio = -(-probe_count * item_count / bit_count).exp_m1();
    let textbook_rate = fill_ratio.powf(probe_count);
    if geometry.hashes == 1 || fill_ratio <= 0.0 || fill_ratio >= 1.0 {
        return textbook_rate;
    }
    // The added rate of one step value whose probes cover only `period` distinct bits.
    let excess_at = |period: f64| (fill_ratio.powf(period) - textbook_rate).max(0.0);
    let coinciding_rate = match (geometry.modulus >> geometry.modulus.trailing_zeros()) as f64 {
        1.0 => excess_at(1.0) + excess_at(2.0) + 2.0 * excess_at(4.0),
        // Each wraparound at 2^64 shifts the progression, so two step values cover from 1 to
        // `probe_count` bits, uniformly. Multiples of the power-of-two factor stay periodic.
        odd_factor => {
            let mean_rate = excess_at(1.0) / ((probe_count - 1.0) * -fill_ratio.ln());
            2.0 * (mean_rate - textbook_rate).max(0.0) + odd_factor * excess_at(odd_factor)
        }
    } / bit_count;
    // A progression shifted by s probes from a stored one needs only |s| more bits to be set.
    let shift_sum = ((1.0 + fill_ratio) / (1.0 - fill_ratio)).min(probe_count);
    let overlap_rate = 2.0 * item_count / (bit_count * bit_count) * shift_sum;
    textbook_rate + (coinciding_rate + overlap_rate).min(1.0) * (1.0 - textbook_rate)
}

/// The result of the last comparison with the requested rate, in the lowest bit, and its inputs.
///
/// The newest layer's count is rounded down to four significant bits, so the estimate is computed
/// eight times for each doubling of that count instead of on every write.
#[derive(Clone, Default)]
pub(super) struct RateCheckCache(Cell<u32>);

impl RateCheckCache {
    #[inline]
    pub(super) fn exceeds_requested_rate(
        &self,
        variant: &DoubleHashing,
        layers: &[Layer<DoubleHashing>],
    ) -> bool {
        let Some(newest) = layers.last() else { return false };
        let exponent = (newest.count | 8).ilog2() - 3;
        let mantissa = newest.count >> exponent;
        let cache_key = (layers.len() as u32) << 10 | exponent << 4 | mantissa as u32;
        if self.0.get() >> 1 != cache_key {
            let is_exceeded = compare_rates(variant, layers, mantissa << exponent);
            self.0.set(cache_key << 1 | u32::from(is_exceeded));
        }
        self.0.get() & 1 != 0
    }
}

/// Whether the sum of the layers' rates, with `newest_count` items in the last, exceeds the tolerance.
#[cold]
fn compare_rates(
    variant: &DoubleHashing,
    layers: &[Layer<DoubleHashing>],
    newest_count: u64,
) -> bool {
    let max_rate =
        RATE_TOLERANCE * variant.describe_layer(&layers[0].params.geometry, 0).requested_rate;
    let counts = layers[..layers.len() - 1].iter().map(|layer| layer.count).chain([newest_count]);
    let mut total_rate = 0.0;
    layers.iter().zip(counts).any(|(layer, count)| {
        total_rate += estimate_layer_rate(&layer.params.geometry, count as f64);
        total_rate > max_rate
    })
}
