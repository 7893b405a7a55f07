//! The statistics of an existing or hypothetical filter, computed from its counts.

use super::growth::{GrowthPlanner, get_creation_request, get_layers_request};
use super::layers::ScalableBloomFilter;
use super::variant::{BloomVariant, LayerParams};
use crate::base::memory::{AllocationRequest, MemoryLimit};
use crate::base::time::{DurationMillis, UnixMillis};
use crate::filter::Stats;
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::{MAX_BYTES, Spec, WhenFull, check_allocation};

/// The statistics of a filter of `spec` after `item_count` distinct, simultaneous inserts.
///
/// A growing filter is assumed to count them all, so its size is never underestimated.
pub fn estimate<S: BloomVariant>(
    spec: &Spec,
    item_count: u64,
    limit: &dyn MemoryLimit,
) -> Result<Stats> {
    let (variant, first) = S::new(spec, UnixMillis::default())?;
    let creation_request = get_creation_request(&variant, &first)?;
    let request = AllocationRequest {
        value_bytes: creation_request.value_bytes,
        ..get_layers_request([&first].into_iter())
    };
    let from_first = || GrowthPlanner {
        variant: &variant,
        last_params: first,
        active_layer_count: 1,
        layer_count: 1,
        request,
    };
    let item_count = match variant.when_full() {
        WhenFull::Grow => item_count,
        WhenFull::Reject => item_count.min(first.capacity),
        WhenFull::Overfill => {
            estimate_accepted_count::<S>(&first.geometry, item_count as f64).round() as u64
        }
    };
    let (mut growth, mut loads, mut remaining_count) = (from_first(), Vec::new(), item_count);
    while variant.when_full() == WhenFull::Grow && remaining_count > growth.last_params.capacity {
        loads.push((growth.last_params, growth.last_params.capacity));
        remaining_count -= growth.last_params.capacity;
        growth.plan_next_layer()?;
    }
    loads.push((growth.last_params, remaining_count));
    let bytes = get_layers_request(loads.iter().map(|(params, _)| params)).value_bytes;
    if bytes > MAX_BYTES {
        return Err(FilterError::TOO_LARGE);
    }
    // A filter whose creation exceeds `limit` has a maximum capacity of 0.
    let max_capacity = match check_allocation(limit, creation_request) {
        Ok(()) => get_max_capacity(from_first(), first.capacity, limit),
        Err(_) => 0,
    };
    let active_capacity = loads.iter().map(|(params, _)| params.capacity).sum();
    let input = StatsInput { first, bytes, active_capacity, max_capacity, item_count };
    Ok(input.into_stats(loads.into_iter(), &growth))
}

/// The values that differ between an existing filter and an estimate.
struct StatsInput<S: BloomVariant> {
    first: LayerParams<S>,
    bytes: u64,
    active_capacity: u64,
    max_capacity: u64,
    item_count: u64,
}

impl<S: BloomVariant> StatsInput<S> {
    fn into_stats(
        self,
        live_layers: impl Iterator<Item = (LayerParams<S>, u64)>,
        growth: &GrowthPlanner<S>,
    ) -> Stats {
        let variant = growth.variant;
        Stats {
            layout: S::NAME,
            requested_rate: variant.describe_layer(&self.first.geometry, 0).requested_rate,
            estimated_rate: get_combined_rate(live_layers),
            capacity: get_reported_capacity(variant, self.active_capacity),
            max_capacity: self.max_capacity,
            item_count: self.item_count,
            layer_count: growth.layer_count,
            hash_count: S::hash_count(&growth.last_params.geometry),
            bytes: self.bytes,
            window: variant
                .generations()
                .map_or(DurationMillis::ZERO, |generations| generations.window.spec.length),
        }
    }
}

/// `capacity` plus that of every layer that `growth` can add within `limit`.
fn get_max_capacity<S: BloomVariant>(
    mut growth: GrowthPlanner<S>,
    mut capacity: u64,
    limit: &dyn MemoryLimit,
) -> u64 {
    while let Ok(params) = growth.plan_next_layer()
        && check_allocation(limit, growth.request()).is_ok()
    {
        capacity += params.capacity;
    }
    capacity
}

/// The probability of a false positive in any of `layers`, each paired with its item count.
fn get_combined_rate<S: BloomVariant>(layers: impl Iterator<Item = (LayerParams<S>, u64)>) -> f64 {
    // Under `EXPANSION 1` there can be thousands of layers, in long runs of equal ones.
    let (mut previous, mut rate) = (None, 0.0);
    layers.fold(0.0, |combined_rate, (LayerParams { geometry, .. }, count)| {
        let cache_key = Some((S::bytes(&geometry), S::hash_count(&geometry), count));
        if cache_key != previous {
            (previous, rate) = (cache_key, get_rate_at_count::<S>(&geometry, count));
        }
        combined_rate + rate * (1.0 - combined_rate)
    })
}

/// A generation starts smaller than its window's capacity, and reaches it on demand.
pub(super) fn get_reported_capacity(variant: &impl BloomVariant, active_capacity: u64) -> u64 {
    variant
        .generations()
        .map_or(active_capacity, |generations| generations.capacity.max(active_capacity))
}

/// How many of `offered` distinct items a layer counts. The others are false positives.
pub fn estimate_accepted_count<S: BloomVariant>(geometry: &S::Geometry, offered: f64) -> f64 {
    // Past this load every bit is set, and the steps below would be too coarse for the initial slope.
    let saturated = 16.0 * 8.0 * S::bytes(geometry) as f64 / f64::from(S::hash_count(geometry));
    // The midpoint rule. With 32 steps the estimates are within 5% of measured rates.
    const STEPS: u32 = 32;
    let step = offered.min(saturated) / f64::from(STEPS);
    (0..STEPS)
        .map(|index| step * (1.0 - S::expected_rate(geometry, step * (f64::from(index) + 0.5))))
        .sum()
}

/// The rate of a layer that has counted `count` items, and so was offered somewhat more.
fn get_rate_at_count<S: BloomVariant>(geometry: &S::Geometry, count: u64) -> f64 {
    let (count, mut offered) = (count as f64, count as f64);
    let mut rate = S::expected_rate(geometry, offered);
    // Newton's method on `accepted`, whose slope is 1 - rate. At a low rate the two counts differ
    // too little to matter.
    for _ in 0..12 {
        if !(1e-3..0.999).contains(&rate) {
            break;
        }
        let residual = count - estimate_accepted_count::<S>(geometry, offered);
        offered += residual / (1.0 - rate);
        rate = S::expected_rate(geometry, offered);
        if residual < 1e-4 * count {
            break;
        }
    }
    rate
}

impl<S: BloomVariant> ScalableBloomFilter<S> {
    pub(super) fn count_items(&self, time: UnixMillis) -> u64 {
        let total_count: u64 = self.get_live_layers(time).iter().map(|layer| layer.count).sum();
        total_count.saturating_sub(
            self.variant.generations().map_or(0, |generations| generations.count_renewed(time)),
        )
    }

    pub(super) fn active_capacity(&self) -> u64 {
        self.layers[self.get_active_start()..].iter().map(|layer| layer.params.capacity).sum()
    }

    pub(super) fn build_stats(&self, time: UnixMillis, limit: &dyn MemoryLimit) -> Stats {
        let (bytes, active_capacity) = (self.total_bytes(), self.active_capacity());
        let input = StatsInput {
            first: self.layers[0].params,
            bytes,
            active_capacity,
            max_capacity: get_max_capacity(self.plan_growth(), active_capacity, limit),
            item_count: self.count_items(time),
        };
        let live_layers =
            self.get_live_layers(time).iter().map(|layer| (layer.params, layer.count));
        input.into_stats(live_layers, &self.plan_growth())
    }
}
