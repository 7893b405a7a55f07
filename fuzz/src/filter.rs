//! Filters of every layout: commands, interleaved with loads of corrupted dumps.

use arbitrary::{Arbitrary, Unstructured};
use bloomgate::base::memory::{FixedLimits, MemoryLimit};
use bloomgate::base::time::{DurationMillis, Now};
use bloomgate::filter::dump::{self, Chunked};
use bloomgate::filter::{
    Dump, Filter, InsertOptions, Layout, MAX_TIME, MergeableFilter, Seed, Spec, WhenFull,
    WindowSpec, batch, blocked::Blocked, elastic::Elastic, redisbloom::RedisBloom,
};

use crate::mutation::Mutation;
use crate::{MEMORY_LIMIT, to_unix_millis};

const UNLIMITED: &dyn MemoryLimit = &FixedLimits::NONE;
const MAX_TIME_MS: u64 = MAX_TIME.0 as u64;
const MAX_STEPS: usize = 8;
const ERROR_RATES: [f64; 4] = [0.25, 0.01, 1e-6, 1e-20];

#[derive(Arbitrary, Clone, Copy)]
enum FilterVariant {
    Growing,
    NonScaling,
    Overfilling,
    Windowed(u8),
    RedisBloomGrowing,
    RedisBloomNonScaling,
    Elastic,
    ElasticWindowed(u8),
}

#[derive(Arbitrary)]
enum Step<'a> {
    Add(u8),
    /// Enough items for several layers, or for an elastic dump with chunks.
    AddMany(u8),
    AdvanceClock(u8),
    SetClock(u64),
    Clear,
    Copy,
    /// Merges the filter and a new one with this item, in both directions.
    Merge(u8),
    CorruptHeader(Mutation<'a>),
    CorruptChunk(u8, Mutation<'a>),
    CorruptIterator {
        chunk_index: u8,
        bit: u8,
    },
    TruncateDump(u8),
}

type Chunks = Vec<(i64, Vec<u8>)>;

/// Mutates a dump chunk and, if the layout has checksums, recomputes the chunk's checksum.
trait MutateChunk: Layout {
    fn mutate_chunk(_filter: &Self, chunks: &mut Chunks, index: usize, mutation: &Mutation) {
        mutation.apply(&mut chunks[index].1);
    }
}

impl MutateChunk for RedisBloom {}

/// Merges `filter`, which may come from a corrupted dump, with a filter of a few items.
fn check_merge<L: MergeableFilter>(filter: &mut L, first: u8) {
    if filter.window().is_some() || !filter.is_complete() {
        return;
    }
    let Ok(mut other) = filter.create_empty_copy(&MEMORY_LIMIT) else { return };
    add_items(&mut other, first, 0);
    let merge = |destination: &mut L, source: &L| {
        let bytes: Vec<u8> = (0..=u8::MAX).collect();
        let find = |filter: &L| batch::find_items(filter, bytes.chunks(1), to_unix_millis(0));
        let (chunks, expected) = (collect_chunks(destination), [find(destination), find(source)]);
        let result = destination.merge(&[source], &MEMORY_LIMIT);
        assert_eq!(collect_chunks(destination) != chunks, result == Ok(true));
        let actual = find(destination);
        for expected in expected.iter().filter(|_| result.is_ok()) {
            assert!(
                actual.iter().zip(expected.iter()).all(|(actual, expected)| actual >= expected)
            );
        }
    };
    merge(filter, &other);
    merge(&mut other, filter);
    assert_reloads(&other);
}

impl MutateChunk for Blocked {
    fn mutate_chunk(filter: &Self, chunks: &mut Chunks, index: usize, mutation: &Mutation) {
        mutate_chunk_and_checksum(filter, chunks, index, mutation);
    }
}

impl MutateChunk for Elastic {
    fn mutate_chunk(filter: &Self, chunks: &mut Chunks, index: usize, mutation: &Mutation) {
        mutate_chunk_and_checksum(filter, chunks, index, mutation);
    }
}

pub(crate) fn mutate_chunk_and_checksum(
    filter: &impl Chunked,
    chunks: &mut Chunks,
    index: usize,
    mutation: &Mutation,
) {
    let remaining_chunks = (chunks.len() - 1 - index) as u64 + dump::count_missing_chunks(filter);
    let data = &mut chunks[index].1;
    data.truncate(data.len() - size_of::<u64>());
    mutation.apply(data);
    dump::append_checksum(
        data,
        if index == 0 { 0 } else { dump::get_salted_seed(filter, remaining_chunks) },
    );
}

pub fn run(data: &[u8]) -> usize {
    let mut input = Unstructured::new(data);
    let Ok((variant, rate_index, capacity, expansion)) =
        input.arbitrary::<(FilterVariant, u8, u8, u8)>()
    else {
        return 0;
    };
    let spec = Spec {
        error_rate: ERROR_RATES[usize::from(rate_index) % ERROR_RATES.len()],
        capacity: u64::from(capacity % 16) + 1,
        expansion: u16::from(expansion % 4) + 1,
        when_full: match variant {
            FilterVariant::Growing
            | FilterVariant::Windowed(_)
            | FilterVariant::RedisBloomGrowing
            | FilterVariant::Elastic
            | FilterVariant::ElasticWindowed(_) => WhenFull::Grow,
            FilterVariant::NonScaling | FilterVariant::RedisBloomNonScaling => WhenFull::Reject,
            FilterVariant::Overfilling => WhenFull::Overfill,
        },
        has_explicit_growth: false,
        cuckoo_parameters: Default::default(),
        window: if let FilterVariant::Windowed(ms) | FilterVariant::ElasticWindowed(ms) = variant {
            Some(WindowSpec {
                length: DurationMillis(i64::from(ms) + 1),
                idle_ttl: DurationMillis((ms % 2).into()),
                renews: ms % 3 > 0,
            })
        } else {
            None
        },
        seed: Some(Seed([7; 16])),
    };
    let steps = std::iter::from_fn(|| (!input.is_empty()).then(|| input.arbitrary().ok())?);
    match variant {
        FilterVariant::RedisBloomGrowing | FilterVariant::RedisBloomNonScaling => {
            run_steps::<RedisBloom>(&spec, steps, |_, _| {})
        }
        FilterVariant::Elastic | FilterVariant::ElasticWindowed(_) => run_steps::<Elastic>(
            &Spec { error_rate: spec.error_rate.max(1e-9), ..spec },
            steps,
            check_merge,
        ),
        _ => run_steps::<Blocked>(&spec, steps, check_merge),
    }
}

fn run_steps<'a, L: MutateChunk>(
    spec: &Spec,
    steps: impl Iterator<Item = Step<'a>>,
    merge: fn(&mut L, u8),
) -> usize {
    let (mut now, mut accepted_count) = (1000, 0);
    let mut filter = L::create(spec, to_unix_millis(now), UNLIMITED).expect("the spec is valid");
    for step in steps.take(MAX_STEPS) {
        match step {
            Step::Add(first) => add_items(&mut filter, first, now),
            Step::AddMany(count) => {
                (0..count).step_by(4).for_each(|first| add_items(&mut filter, first, now))
            }
            Step::AdvanceClock(ms) => now = MAX_TIME_MS.min(now + u64::from(ms)),
            Step::SetClock(time) => now = time.min(MAX_TIME_MS),
            Step::Clear if filter.check_complete().is_ok() => _ = filter.clear(&MEMORY_LIMIT),
            Step::Clear => {}
            Step::Copy => filter = filter.try_clone(UNLIMITED).unwrap(),
            Step::Merge(first) => merge(&mut filter, first),
            step => {
                if let Some(loaded) =
                    load_until_error(&build_corrupted_dump(&filter, &step), &MEMORY_LIMIT)
                {
                    (filter, accepted_count) = (loaded, accepted_count + 1);
                }
            }
        }
    }
    add_items(&mut filter, 0, now);
    if filter.check_complete().is_ok() {
        check_stats(&filter, now);
    }
    assert_reloads(&filter);
    accepted_count
}

fn add_items<L: Layout>(filter: &mut L, first: u8, now: u64) {
    let bytes = [0, 1, 2, 3].map(|offset| first.wrapping_add(offset));
    insert_and_verify(filter, bytes.chunks(1), InsertOptions::new(&MEMORY_LIMIT), now);
}

/// Adds items as the commands do, and checks that each inserted item is found.
pub(crate) fn insert_and_verify<'a>(
    filter: &mut dyn Filter,
    items: impl Iterator<Item = &'a [u8]> + Clone,
    options: InsertOptions,
    now: u64,
) {
    let pending_advances =
        batch::get_pending_advances(filter, items.clone(), Now::from_time(to_unix_millis(now)));
    if filter.check_complete().is_err()
        || pending_advances
            .into_iter()
            .flatten()
            .any(|advance| batch::apply_advance(filter, advance, options.limit).is_err())
    {
        return;
    }
    let result =
        batch::insert_items(filter, items.clone(), options, batch::OnError::Stop, || false);
    let inserted_items = items.take(result.new_items.bits().len());
    assert!(
        batch::find_items(filter, inserted_items, to_unix_millis(now)).bits().all(),
        "a false negative"
    );
}

fn check_stats<L: Layout>(filter: &L, now: u64) {
    let max_layers = usize::MAX;
    // A limit at the current size, so that the statistics plan only one more layer.
    let stats = filter.compute_stats(
        to_unix_millis(now),
        max_layers,
        &FixedLimits::with_max_value_bytes(filter.get_reported_size()),
    );
    assert!((0.0..=1.0).contains(&stats.estimated_rate), "{stats:?}");
    assert_eq!(filter.get_layer_info().len(), stats.layer_count);
}

pub(crate) fn collect_chunks(filter: &dyn Dump) -> Chunks {
    let mut chunks = Vec::new();
    filter.for_each_chunk(&mut |iterator, chunk| chunks.push((iterator, chunk.to_vec())));
    chunks
}

fn build_corrupted_dump<L: MutateChunk>(filter: &L, step: &Step) -> Chunks {
    let mut chunks = collect_chunks(filter);
    let count = chunks.len();
    let wrap_index = |chunk_index: &u8| usize::from(*chunk_index) % count;
    match step {
        Step::CorruptHeader(mutation) => L::mutate_chunk(filter, &mut chunks, 0, mutation),
        Step::CorruptChunk(chunk_index, mutation) => {
            L::mutate_chunk(filter, &mut chunks, wrap_index(chunk_index), mutation)
        }
        Step::CorruptIterator { chunk_index, bit } => {
            let iterator = &mut chunks[wrap_index(chunk_index)].0;
            *iterator ^= 1 << (bit % 64);
            _ = filter.scan(*iterator);
        }
        Step::TruncateDump(chunk_index) => chunks.truncate(wrap_index(chunk_index) + 1),
        _ => unreachable!("the step is not a corruption"),
    }
    chunks
}

/// Loads `chunks` up to the first error, and returns the possibly incomplete filter.
pub(crate) fn load_until_error<L: Dump>(chunks: &Chunks, limit: &dyn MemoryLimit) -> Option<L> {
    let mut filter = L::load_header(chunks[0].0, &chunks[0].1, limit).ok()?;
    for (iterator, chunk) in &chunks[1..] {
        if filter.load_chunk(*iterator, chunk, limit).is_err() {
            break;
        }
    }
    Some(filter)
}

pub(crate) fn assert_reloads<L: Dump>(filter: &L) {
    let saved = collect_chunks(filter);
    let mut loaded = L::load_header(saved[0].0, &saved[0].1, UNLIMITED).expect("a saved header");
    for (iterator, chunk) in &saved[1..] {
        loaded.load_chunk(*iterator, chunk, UNLIMITED).expect("a saved chunk");
    }
    assert_eq!(collect_chunks(&loaded), saved);
}
