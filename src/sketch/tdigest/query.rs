//! Quantile, CDF and rank estimates. The floating-point operations match RedisBloom's exactly, so
//! its data gives the same results.
//!
//! Half of a centroid's weight is assumed to lie on each side of its mean, distributed uniformly up
//! to the next mean. A centroid of weight 1 (a singleton) is an exact value.

use super::{Centroid, TDigest, lerp};

/// The rank of any value in an empty digest.
const NO_RANK: i64 = -2;

impl Centroid {
    /// The weight on each side that lies exactly at the mean.
    fn get_singleton_weight(self) -> f64 {
        if self.weight == 1.0 { 0.5 } else { 0.0 }
    }
}

/// The position of `value` between `from` (0) and `to` (1), multiplied by `scale`.
fn inverse_lerp(scale: f64, value: f64, from: f64, to: f64) -> f64 {
    let result = scale * (value - from) / (to - from);
    if result.is_finite() && (to - from).is_finite() {
        return result;
    }
    // Near `f64::MAX`, halving keeps the differences finite.
    scale * ((value / 2.0 - from / 2.0) / (to / 2.0 - from / 2.0))
}

/// Every `f64` result is NaN for an empty digest.
impl TDigest {
    fn get_end_centroids(&self) -> Option<(Centroid, Centroid)> {
        Some((*self.centroids.first()?, *self.centroids.last()?))
    }

    pub fn min(&self) -> f64 {
        self.get_end_centroids().map_or(f64::NAN, |_| self.min)
    }

    pub fn max(&self) -> f64 {
        self.get_end_centroids().map_or(f64::NAN, |_| self.max)
    }

    /// `fraction` is from 0 to 1.
    pub fn estimate_quantile(&self, fraction: f64) -> f64 {
        let Some((first, last)) = self.get_end_centroids() else { return f64::NAN };
        let target = fraction * self.total_weight;
        // An end centroid of weight > 1 has one value at the extreme, and the rest of that half is
        // uniform.
        if self.centroids.len() == 1 {
            first.mean
        } else if first.weight > 1.0 && target < first.weight / 2.0 {
            if target <= 1.0 {
                return self.min;
            }
            lerp(self.min, first.mean, (target - 1.0) / (first.weight / 2.0 - 1.0), 1.0)
        } else if target > self.total_weight - 1.0 {
            self.max
        } else if last.weight > 1.0 && self.total_weight - target <= last.weight / 2.0 {
            let tail_weight = self.total_weight - target - 1.0;
            if tail_weight <= 0.0 || last.weight <= 2.0 {
                return self.max;
            }
            -lerp(-self.max, -last.mean, tail_weight / (last.weight / 2.0 - 1.0), 1.0)
        } else {
            self.interpolate_between_means(target).unwrap_or(self.max)
        }
    }

    fn interpolate_between_means(&self, target: f64) -> Option<f64> {
        // `target` may be before the mean of the centroid found, so the scan starts one centroid
        // earlier.
        let (next, before_next) = self.cumulative_weights.find_scan_start(&self.centroids, target);
        let centroids = &self.centroids[next.saturating_sub(1)..];
        let mut cumulative_weight = if next == 0 {
            centroids[0].weight / 2.0
        } else {
            before_next - centroids[0].weight / 2.0
        };
        for &[left, right] in centroids.array_windows() {
            let next = cumulative_weight + (left.weight + right.weight) / 2.0;
            if next <= target {
                cumulative_weight = next;
                continue;
            }
            if left.weight == 1.0 && target - cumulative_weight < 0.5 {
                return Some(left.mean);
            }
            if right.weight == 1.0 && next - target <= 0.5 {
                return Some(right.mean);
            }
            let (to_right, from_left) = (
                next - target - right.get_singleton_weight(),
                target - cumulative_weight - left.get_singleton_weight(),
            );
            let value = (left.mean * to_right + right.mean * from_left) / (to_right + from_left);
            return Some(match value.is_finite() {
                true => value.max(left.mean).min(right.mean),
                false => lerp(left.mean, right.mean, from_left, to_right + from_left),
            });
        }
        None
    }

    /// The fraction of the values that are below `value`, and half of those equal to it.
    pub fn estimate_cdf(&self, value: f64) -> f64 {
        let Some((first, last)) = self.get_end_centroids() else { return f64::NAN };
        let tail = |extreme: f64, centroid: Centroid| match value == extreme {
            true => 0.5 / self.total_weight,
            false => {
                (1.0 + inverse_lerp(1.0, value, extreme, centroid.mean)
                    * (centroid.weight / 2.0 - 1.0))
                    / self.total_weight
            }
        };
        if value < self.min {
            0.0
        } else if value > self.max {
            1.0
        } else if self.centroids.len() == 1 {
            0.5
        } else if value < first.mean {
            tail(self.min, first)
        } else if value > last.mean {
            1.0 - tail(self.max, last)
        } else {
            self.get_weight_below(value)
                .map_or(1.0 - 0.5 / self.total_weight, |weight| weight / self.total_weight)
        }
    }

    /// `value` is between the first and the last mean. Returns `None` if only the last centroid has
    /// it.
    fn get_weight_below(&self, value: f64) -> Option<f64> {
        let (lower, rest) = self
            .centroids
            .split_at(self.centroids.partition_point(|centroid| centroid.mean < value));
        let (before_right, right) = (self.cumulative_weights.get_prefix_weight(lower), rest[0]);
        if right.mean == value {
            let equal = rest.iter().take_while(|centroid| centroid.mean == value);
            return (rest.len() > 1)
                .then(|| before_right + equal.map(|centroid| centroid.weight).sum::<f64>() / 2.0);
        }
        let left = lower[lower.len() - 1];
        let spread = (left.weight + right.weight) / 2.0
            - left.get_singleton_weight()
            - right.get_singleton_weight();
        Some(
            before_right - left.weight / 2.0
                + left.get_singleton_weight()
                + inverse_lerp(spread, value, left.mean, right.mean),
        )
    }

    /// The number of values below `value`, plus half of those equal to it; -1 below the minimum.
    pub fn estimate_rank(&self, value: f64) -> i64 {
        match self.get_end_centroids() {
            None => NO_RANK,
            Some(_) if value < self.min => -1,
            Some(_) if value > self.max => self.total_weight as i64,
            Some(_) => (self.estimate_cdf(value) * self.total_weight - 0.5).ceil() as i64,
        }
    }

    /// Like [`Self::estimate_rank`], from the highest value down.
    pub fn estimate_reverse_rank(&self, value: f64) -> i64 {
        match self.get_end_centroids() {
            None => NO_RANK,
            Some(_) if value > self.max => -1,
            Some(_) => {
                (self.total_weight - (self.estimate_cdf(value) * self.total_weight).round()) as i64
            }
        }
    }

    pub fn estimate_value_by_rank(&self, rank: u64) -> f64 {
        match rank as f64 {
            _ if self.centroids.is_empty() => f64::NAN,
            0.0 => self.min,
            rank if rank >= self.total_weight => f64::INFINITY,
            rank => self.estimate_quantile(rank / self.total_weight),
        }
    }

    pub fn estimate_value_by_reverse_rank(&self, rank: u64) -> f64 {
        match rank as f64 {
            _ if self.centroids.is_empty() => f64::NAN,
            0.0 => self.max,
            rank if rank >= self.total_weight => f64::NEG_INFINITY,
            rank => self.estimate_value_by_rank((self.total_weight - rank - 1.0) as u64),
        }
    }

    /// The mean of the values between two quantiles, where 0 ≤ `low` < `high` ≤ 1.
    pub fn estimate_trimmed_mean(&self, low: f64, high: f64) -> f64 {
        if let [only] = self.centroids[..] {
            return only.mean;
        }
        let (start, end) = ((self.total_weight * low).floor(), (self.total_weight * high).ceil());
        let (first, mut before) = self.cumulative_weights.find_scan_start(&self.centroids, start);
        // Each centroid, with only the part of its weight between `start` and `end`.
        let trimmed = self.centroids[first..].iter().map_while(move |centroid| {
            let is_whole = start <= before && before + centroid.weight <= end;
            let weight = if is_whole {
                centroid.weight
            } else {
                (end.min(before + centroid.weight) - start.max(before)).max(0.0)
            };
            let part = (before < end).then_some(Centroid { weight, ..*centroid });
            before += centroid.weight;
            part
        });
        let (sum, weight) = trimmed.clone().fold((0.0, 0.0), |(sum, weight), centroid| {
            (sum + centroid.mean * centroid.weight, weight + centroid.weight)
        });
        let mean = sum / weight;
        match mean.is_finite() || weight == 0.0 {
            true => mean,
            // The sum overflowed, so each term is divided first.
            false => trimmed.map(|centroid| centroid.mean * (centroid.weight / weight)).sum(),
        }
    }
}
