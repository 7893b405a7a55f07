//! Operations on any number of items: splitting them into batches, and advancing a window for them.

use std::collections::HashSet;

use arrayvec::ArrayVec;

use super::chain::MAX_LAYERS;
use super::{
    Advance, BATCH_SIZE, BatchMask, Expansion, Filter, FilterError, InsertOptions, Result,
    ResultBitmap,
};
use crate::base::memory::MemoryLimit;
use crate::base::time::{Now, UnixMillis};

/// What [`insert_items`] does after a rejected item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Stop,
    Skip,
}

/// The combined results of a command's batches.
#[derive(Default)]
pub struct InsertResult {
    /// Whether each item was new. Under [`OnError::Stop`] it ends before the rejected item.
    pub new_items: ResultBitmap,
    /// The index and error of each rejected item, in ascending order.
    pub errors: Vec<(usize, FilterError)>,
    /// Also true if an item in a window was only renewed.
    pub has_changed: bool,
}

/// The `time` for a query. `get_now` is called only if the filter has a window.
#[inline]
pub fn get_query_time(filter: &dyn Filter, get_now: impl FnOnce() -> Now) -> UnixMillis {
    filter.window().map_or(UnixMillis::default(), |window| window.to_window_time(get_now()))
}

/// Concatenates the masks that `process` returns for each batch of `items`. `process` also returns
/// the number of items that it handled; fewer than the whole batch ends the iteration.
#[inline]
pub fn map_batches<'a>(
    mut items: impl Iterator<Item = &'a [u8]>,
    mut process: impl FnMut(&[&'a [u8]]) -> (BatchMask, usize),
) -> ResultBitmap {
    let (mut words, mut total_count) = (Vec::new(), 0);
    let mut batch = ArrayVec::<&[u8], BATCH_SIZE>::new();
    loop {
        batch.clear();
        // With `extend`, the iterator of a bulk call is not inlined.
        while batch.len() < BATCH_SIZE
            && let Some(item) = items.next()
        {
            batch.push(item);
        }
        if batch.is_empty() {
            break;
        }
        let (mask, item_count) = process(&batch);
        words.extend(mask.to_words());
        total_count += item_count;
        if item_count < BATCH_SIZE {
            break;
        }
    }
    ResultBitmap::from_words(words, total_count)
}

pub fn find_items<'a>(
    filter: &dyn Filter,
    items: impl Iterator<Item = &'a [u8]>,
    time: UnixMillis,
) -> ResultBitmap {
    map_batches(items, |batch| (filter.contains_batch(batch, time), batch.len()))
}

/// `is_replay` gives [`InsertOptions::is_replay`]. It costs a call to the server and matters only
/// for a rejected item, so it is evaluated at the first rejection, and that item is then retried.
pub fn insert_items<'a>(
    filter: &mut dyn Filter,
    items: impl Iterator<Item = &'a [u8]>,
    mut options: InsertOptions,
    on_error: OnError,
    is_replay: impl Fn() -> bool,
) -> InsertResult {
    let (mut errors, mut has_changed, mut batch_start) = (Vec::new(), false, 0);
    let new_items = map_batches(items, |batch| {
        let (mut new_items, mut index, mut max_length) = (BatchMask::EMPTY, 0, BATCH_SIZE);
        while index < batch.len() {
            let result =
                filter.insert_batch(&batch[index..batch.len().min(index + max_length)], options);
            new_items |= result.new_items << index;
            has_changed |= result.has_changed;
            index += result.accepted_count;
            let Some(error) = result.error else { continue };
            if errors.is_empty() && !options.is_replay && is_replay() {
                options.is_replay = true;
                continue;
            }
            errors.push((batch_start + index, error));
            if on_error == OnError::Stop {
                break;
            }
            // Continue one by one, or a full filter would hash the rest of the batch for each item.
            (index, max_length) = (index + 1, 1);
        }
        batch_start += index;
        (new_items, index)
    });
    InsertResult { new_items, errors, has_changed }
}

fn find_new_items<'a>(filter: &dyn Filter, items: impl Iterator<Item = &'a [u8]>) -> ResultBitmap {
    map_batches(items, |batch| (filter.find_new_items(batch), batch.len()))
}

/// Rejects a bulk command if `item_count` times the layer count exceeds 2^27, which takes about
/// 0.2 s. The layer count includes the layers that `new_item_count` would add.
pub fn check_probe_count(filter: &dyn Filter, item_count: u64, new_item_count: u64) -> Result<()> {
    const MAX_PROBES: u64 = 1 << 27;
    let info = filter.get_info(UnixMillis::default());
    let layer_count = info.layer_count as u64;
    // With any other expansion, the layer count is logarithmic.
    let added_layers = match info.expansion {
        Expansion::Factor(1) => (new_item_count.saturating_mul(layer_count) / info.capacity.max(1))
            .min(MAX_LAYERS as u64),
        _ => 0,
    };
    (item_count.saturating_mul(layer_count + added_layers) <= MAX_PROBES)
        .ok_or(FilterError::TooManyProbes)
}

/// Succeeds if all `items` would fit. `max_item_count` is an upper bound on their number.
pub fn check_capacity<'a>(
    filter: &dyn Filter,
    items: impl Iterator<Item = &'a [u8]> + Clone,
    max_item_count: u64,
    limit: &dyn MemoryLimit,
) -> Result<()> {
    filter.check_capacity(max_item_count, limit).or_else(|_| {
        let is_new = find_new_items(filter, items.clone());
        let new_items: HashSet<_> =
            items.zip(is_new.iter()).filter(|&(_, is_new)| is_new).collect();
        filter.check_capacity(new_items.len() as u64, limit)
    })
}

/// Whether a `NORENEW` window contains all `items`, so that inserting them must change nothing.
pub fn is_noop_insert<'a>(
    filter: &dyn Filter,
    items: impl Iterator<Item = &'a [u8]>,
    now: Now,
) -> bool {
    filter.window().is_some_and(|window| {
        !window.spec.renews && find_items(filter, items, window.to_window_time(now)).bits().all()
    })
}

/// The advances that must be applied before inserting `items`.
///
/// Expired generations alone cause none, because an insert that changes nothing must not write.
#[inline]
pub fn get_pending_advances<'a>(
    filter: &dyn Filter,
    items: impl Iterator<Item = &'a [u8]>,
    now: Now,
) -> [Option<Advance>; 2] {
    let Some(window) = filter.window() else { return [None; 2] };
    let time = window.to_window_time(now);
    let has_expired_items = || filter.get_next_expiry().is_some_and(|expiry| expiry <= time);
    // An expired item must neither count as present nor occupy capacity that a new item needs.
    let changes_filter = || match window.spec.renews {
        true => find_new_items(filter, items).bits().any(),
        false => !is_noop_insert(filter, items, now),
    };
    let should_rotate = window.is_closed(time) || has_expired_items() && changes_filter();
    [window.get_rewind(now), should_rotate.then_some(Advance::To(now.time))]
}

/// Returns whether the filter changed. On an error it is unchanged.
pub fn apply_advance(
    filter: &mut dyn Filter,
    advance: Advance,
    limit: &dyn MemoryLimit,
) -> Result<bool> {
    match advance {
        Advance::To(time) => filter.rotate(time, limit),
        Advance::Sweep(time) => filter.expire_generations(time, limit),
        Advance::Rewind(time) => {
            let skewed_window = filter.window_mut().filter(|window| window.start_time > time);
            Ok(skewed_window.map(|window| window.start_time = time).is_some())
        }
    }
}
