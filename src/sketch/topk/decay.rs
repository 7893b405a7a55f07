//! The probabilistic decay of a cell's count by a colliding item.
//!
//! Each occurrence decrements a count c with probability base^c. The RNG is a counter that is
//! stored with the sketch, and `libm` gives the same bits on every machine, so a replica generates
//! the same numbers as its primary.

use crate::base::hash::mix_bits;

/// A probability below e^-28, about 2^-40, is treated as 0 and consumes no random number.
const NEGLIGIBLE_EXPONENT: f64 = 28.0;

#[derive(Clone, Copy)]
pub struct Decay {
    base: f64,
    /// -ln(base), so that a count c is decremented with probability e^(-rate × c).
    rate: f64,
    /// The number of random numbers generated. It wraps.
    pub rng_counter: u32,
}

impl Decay {
    /// `None` unless 0 < `base` ≤ 1.
    pub fn new(base: f64) -> Option<Self> {
        (base > 0.0 && base <= 1.0).then(|| Self { base, rate: -libm::log(base), rng_counter: 0 })
    }

    pub fn base(self) -> f64 {
        self.base
    }

    /// A uniform random number in (0, 1). `fingerprint` keeps the sequence from repeating when
    /// `rng_counter` wraps.
    #[inline]
    fn next_uniform(&mut self, fingerprint: u32) -> f64 {
        self.rng_counter = self.rng_counter.wrapping_add(1);
        let state = u64::from(fingerprint) << 32 | u64::from(self.rng_counter);
        let bits = mix_bits(state.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        ((bits >> 12) as i64 as f64 + 0.5) / (1_u64 << 52) as f64
    }

    /// Applies `trials` occurrences of the item with `fingerprint` to `count`. Returns the
    /// remaining count, and the trials that remain after it reaches 0.
    #[inline]
    pub fn decay_count(&mut self, mut count: u32, mut trials: u32, fingerprint: u32) -> (u32, u32) {
        if self.base == 1.0 {
            return (count.saturating_sub(trials), trials.saturating_sub(count));
        }
        while count > 0 && trials > 0 {
            let exponent = self.rate * f64::from(count);
            if exponent > NEGLIGIBLE_EXPONENT {
                return (count, 0);
            }
            let uniform = self.next_uniform(fingerprint);
            if is_below_probability(uniform, exponent) {
                trials -= 1;
            } else if let Some(failures) = sample_failure_count(uniform, exponent, trials) {
                trials -= failures + 1;
            } else {
                return (count, 0);
            }
            count -= 1;
        }
        (count, trials)
    }
}

/// Whether `uniform` < e^-x. Two Taylor bounds avoid `exp` in most cases.
#[inline]
fn is_below_probability(uniform: f64, x: f64) -> bool {
    let exp_lower_bound = 1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0)));
    uniform * exp_lower_bound < 1.0
        && (uniform < 1.0 - x * (1.0 - x * (0.5 - x * (1.0 / 6.0))) || uniform < libm::exp(-x))
}

/// The number of `trials` that fail before one succeeds, given that the first fails; `None` if all
/// fail. It is geometrically distributed, so one random number suffices.
#[inline]
fn sample_failure_count(uniform: f64, exponent: f64, trials: u32) -> Option<u32> {
    if trials == 1 {
        return None;
    }
    let failures = (libm::log1p(-uniform) / libm::log1p(-libm::exp(-exponent))) as u32;
    Some(failures.max(1)).filter(|&failures| failures < trials)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over 20,000 runs the standard error is below 0.005 for one trial, and 0.025 for many.
    #[test]
    fn batched_decay_has_the_same_mean_as_single_trials() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (base, count, trials) in
            [(0.9, 3, 1), (0.9, 12, 1), (0.9, 20, 30), (0.5, 8, 500), (0.99, 40, 25)]
        {
            let mut decay = Decay::new(base).unwrap();
            let mut difference = 0.0;
            for _ in 0..20_000 {
                let trial = |remaining: u32, _| {
                    remaining - u32::from(remaining > 0 && rng.f64() < base.powi(remaining as i32))
                };
                difference += f64::from((0..trials).fold(count, trial));
                difference -= f64::from(decay.decay_count(count, trials, 7).0);
            }
            let tolerance = if trials == 1 { 0.02 } else { 0.1 };
            assert!((difference / 20_000.0).abs() < tolerance, "{base} {count} {trials}");
        }
    }
}
