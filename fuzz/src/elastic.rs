//! An elastic `BF` or `CF` filter and its replica, in both in-memory encodings.
//!
//! A reloaded filter may use the other encoding, so equal dumps after further writes show that no
//! result depends on the encoding.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use arbitrary::{Arbitrary, Unstructured};
use bloomgate::base::memory::FixedLimits;
use bloomgate::base::time::DurationMillis;
use bloomgate::filter::dump::Chunked;
use bloomgate::filter::elastic::{CountingElastic, Elastic};
use bloomgate::filter::{
    CuckooParameters, DeletableFilter, Filter, InsertMode, InsertOptions, Layout, MergeableFilter,
    Seed, Spec, WhenFull, WindowSpec, batch,
};

use crate::filter::{
    assert_reloads, collect_chunks, insert_and_verify, load_until_error, mutate_chunk_and_checksum,
};
use crate::mutation::Mutation;
use crate::to_unix_millis;

const MAX_STEPS: usize = 8;
const MAX_MERGE_SOURCES: usize = 3;
const ERROR_RATES: [f64; 4] = [0.25, 0.01, 1e-4, 1e-9];
const LIMIT: FixedLimits = FixedLimits::with_max_value_bytes(1 << 20);

/// One input in this many has item ranges that exceed the compact encoding's 4,096 entries. Such
/// a run is hundreds of times slower, so the input's hash selects it, which the fuzzer cannot steer.
const LARGE_RUN_INTERVAL: u64 = 256;

#[derive(Arbitrary)]
struct Parameters {
    is_deletable: bool,
    rate_index: u8,
    hint_exponent: u8,
    /// The window's length, and whether an add renews an item.
    window: Option<(u8, bool)>,
}

/// The first item and the item count, before scaling.
#[derive(Arbitrary, Clone, Copy)]
struct ItemRange(u8, u8);

#[derive(Arbitrary)]
enum Step<'a> {
    Add(ItemRange),
    /// Deletes from a `CF` filter, or merges one source for each range into a `BF` filter.
    DeleteOrMerge([ItemRange; MAX_MERGE_SOURCES], u8),
    AdvanceClock(u8),
    ReloadReplica,
    /// Runs only on the primary, as background work does not run in step on a replica.
    ReclaimMemory,
    CorruptChunk(u8, Mutation<'a>),
}

type Items = Vec<[u8; 4]>;

/// Returns the number of corrupted dumps that were accepted.
pub fn run(data: &[u8]) -> usize {
    let mut input = Unstructured::new(data);
    let Ok(parameters) = input.arbitrary::<Parameters>() else { return 0 };
    let spec = Spec {
        error_rate: ERROR_RATES[usize::from(parameters.rate_index) % ERROR_RATES.len()],
        capacity: 1 << (parameters.hint_exponent % 16),
        expansion: 1,
        when_full: WhenFull::Grow,
        has_explicit_growth: false,
        cuckoo_parameters: CuckooParameters { bucket_size: 2, max_iterations: 1, expansion: 1 },
        window: parameters.window.map(|(length_ms, renews)| WindowSpec {
            length: DurationMillis(i64::from(length_ms) + 1),
            idle_ttl: DurationMillis::ZERO,
            renews: renews && !parameters.is_deletable,
        }),
        seed: Some(Seed([7; 16])),
    };
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(data);
    let build_items = |ItemRange(first, count)| -> Items {
        let scale = |number| match hash % LARGE_RUN_INTERVAL {
            0 => u32::from(number) * 24,
            _ => u32::from(number) / 8,
        };
        (scale(first)..scale(first) + scale(count)).map(u32::to_le_bytes).collect()
    };
    let steps = std::iter::from_fn(|| (!input.is_empty()).then(|| input.arbitrary().ok())?);
    match parameters.is_deletable {
        true => run_steps(&spec, steps, build_items, InsertMode::Always, delete_items),
        false => run_steps(&spec, steps, build_items, InsertMode::IfAbsent, merge_sources),
    }
}

fn run_steps<'a, L: Layout + Chunked>(
    spec: &Spec,
    steps: impl Iterator<Item = Step<'a>>,
    build_items: impl Fn(ItemRange) -> Items,
    mode: InsertMode,
    delete_or_merge: fn(&mut L, &[Items]),
) -> usize {
    let (mut now_ms, mut accepted_count) = (1000, 0);
    let mut filters = [(); 2].map(|()| L::create(spec, to_unix_millis(now_ms), &LIMIT).unwrap());
    for step in steps.take(MAX_STEPS) {
        match step {
            Step::Add(range) => {
                let items = build_items(range);
                filters.iter_mut().for_each(|filter| add_items(filter, &items, mode, now_ms));
            }
            Step::DeleteOrMerge(ranges, range_count) => {
                let ranges = &ranges[..=usize::from(range_count) % MAX_MERGE_SOURCES];
                let item_lists: Vec<_> = ranges.iter().copied().map(&build_items).collect();
                filters.iter_mut().for_each(|filter| delete_or_merge(filter, &item_lists));
            }
            Step::AdvanceClock(millis) => {
                now_ms += u64::from(millis);
                for filter in &mut filters {
                    filter.expire_generations(to_unix_millis(now_ms), &LIMIT).unwrap();
                }
            }
            Step::ReloadReplica => {
                filters[1] = load_until_error(&collect_chunks(&filters[0]), &LIMIT).unwrap();
            }
            Step::ReclaimMemory => filters[0].reclaim_memory(),
            Step::CorruptChunk(index, mutation) => {
                let mut chunks = collect_chunks(&filters[0]);
                let index = usize::from(index) % chunks.len();
                mutate_chunk_and_checksum(&filters[0], &mut chunks, index, &mutation);
                let load = || load_until_error::<L>(&chunks, &LIMIT);
                match load() {
                    Some(loaded) if loaded.is_complete() => {
                        (filters, accepted_count) = ([loaded, load().unwrap()], accepted_count + 1);
                    }
                    loaded => loaded.iter().for_each(assert_reloads),
                }
            }
        }
    }
    assert_eq!(collect_chunks(&filters[0]), collect_chunks(&filters[1]), "the replica differs");
    assert_reloads(&filters[0]);
    accepted_count
}

fn to_slices(items: &[[u8; 4]]) -> impl Iterator<Item = &[u8]> + Clone {
    items.iter().map(<[u8; 4]>::as_slice)
}

fn add_items(filter: &mut dyn Filter, items: &Items, mode: InsertMode, now_ms: u64) {
    let options = InsertOptions { mode, ..InsertOptions::new(&LIMIT) };
    insert_and_verify(filter, to_slices(items), options, now_ms);
}

fn delete_items(filter: &mut CountingElastic, item_lists: &[Items]) {
    // At time 0 no generation has expired, so a lookup sees every copy that a delete sees.
    let time = to_unix_millis(0);
    for item in item_lists.iter().flatten() {
        let copy_count = filter.count_copies(item, time);
        assert_eq!(filter.delete(item), copy_count > 0);
        assert_eq!(filter.count_copies(item, time), copy_count.saturating_sub(1));
    }
}

fn merge_sources(filter: &mut Elastic, item_lists: &[Items]) {
    if filter.window().is_some() {
        return;
    }
    let build_source = |items| {
        let mut source = filter.create_empty_copy(&LIMIT).unwrap();
        add_items(&mut source, items, InsertMode::IfAbsent, 0);
        source
    };
    let sources: Vec<_> = item_lists.iter().map(build_source).collect();
    if filter.merge(&sources.iter().collect::<Vec<_>>(), &LIMIT).is_ok() {
        let items = item_lists.iter().flat_map(|items| to_slices(items));
        let found = batch::find_items(filter, items, to_unix_millis(0));
        assert!(found.bits().all(), "a false negative after a merge");
    }
}
