//! Divides the error rate of a `blocked` filter among its layers. The fractions sum to at most 1.
//!
//! Each halving of a layer's fraction costs 1.44 bits per item, and the last layers contain most
//! items, so the fractions must decrease slowly. At a rate of 0.01 the 17th layer needs 20 bits per
//! item here, and 34 in RedisBloom, which halves the fraction for each layer.

use crate::filter::window::GENERATION_COUNT;

/// The fraction for the layer at `index` of a scaling filter.
///
/// Most filters grow at most once, so the first two layers get 1/2 and 1/6. Half of the remainder
/// is divided evenly among the 25 layers that doubling can reach before memory runs out, and half
/// follows an infinite series.
pub fn get_layer_fraction(index: usize) -> f64 {
    const EVEN_LAYERS: usize = 25;
    match index.checked_sub(2) {
        None => get_series_term(index),
        Some(0..EVEN_LAYERS) => get_series_term(index) / 2.0 + 1.0 / (6 * EVEN_LAYERS) as f64,
        Some(_) => get_series_term(index) / 2.0,
    }
}

/// The fraction for the layer at `index` of a generation. Layer 0 is for steady traffic, layer 1
/// for a burst, and the others for items beyond the window's capacity.
pub fn get_generation_layer_fraction(index: usize) -> f64 {
    let fraction = match index {
        0 => 0.25,
        1 => 0.6,
        _ => 0.15 * get_series_term(index - 2),
    };
    fraction / GENERATION_COUNT as f64
}

/// Term `index` of the series 1/((i+1)(i+2)), which sums to 1.
///
/// From index 16, the terms are averaged over runs of layers (eight runs per doubling), so that
/// thousands of layers of equal capacity need only about 90 distinct geometries.
fn get_series_term(index: usize) -> f64 {
    const RUNS_PER_DOUBLING: usize = 8;
    let power_of_two = 1 << index.max(1).ilog2();
    let run = (power_of_two / RUNS_PER_DOUBLING).max(1);
    let start = index / run * run;
    1.0 / ((start + 1) * (start + run + 1)) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::chain::MAX_LAYERS;

    #[test]
    fn fractions_sum_to_just_under_one() {
        let sum = |get_fraction: fn(usize) -> f64| (0..MAX_LAYERS).map(get_fraction).sum::<f64>();
        for total in
            [sum(get_layer_fraction), GENERATION_COUNT as f64 * sum(get_generation_layer_fraction)]
        {
            assert!((0.999..=1.0).contains(&total), "{total}");
        }
    }
}
