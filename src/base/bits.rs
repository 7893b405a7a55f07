//! Iteration over a bit mask.

/// Iterates over the indexes of the set bits of `mask`, from the lowest.
#[inline]
pub fn iter_set_bits(mut mask: u8) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = mask.lowest_one()?;
        mask &= mask - 1;
        Some(index as usize)
    })
}
