//! Each sketch against a simple model, on seeded random input.

mod count_min;
mod tdigest;
mod topk;

use fastrand::Rng;

use crate::base::memory::FixedLimits;
use crate::base::rdb::{RdbFieldQueue, RdbValue, Validation};

const UNLIMITED: &FixedLimits = &FixedLimits::NONE;

fn reload<S: RdbValue>(sketch: &S) -> S {
    let mut fields = RdbFieldQueue::from_value(sketch);
    let copy = S::decode(&mut fields, 0, UNLIMITED, Validation::Strict)
        .expect("the encoded sketch decodes");
    assert!(fields.0.is_empty());
    copy
}

/// One of `distinct_count` items, with a Zipf distribution: the nth has frequency about 1/n.
fn generate_skewed_item(rng: &mut Rng, distinct_count: u32) -> Vec<u8> {
    (f64::from(distinct_count).powf(rng.f64()) as u32).to_string().into_bytes()
}
