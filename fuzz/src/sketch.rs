//! The decoders of the cuckoo filter, the count-min sketch, top-k and the t-digest.

use std::iter::repeat;

use arbitrary::{Arbitrary, Unstructured};
use bloomgate::base::memory::FixedLimits;
use bloomgate::base::rdb::{RdbField, RdbFieldQueue, RdbValue, Validation};
use bloomgate::base::time::DurationMillis;
use bloomgate::filter::cuckoo::Cuckoo;
use bloomgate::filter::elastic::CountingElastic;
use bloomgate::filter::{
    CuckooParameters, DeletableFilter, Dump, Filter, InsertMode, InsertOptions, Layout, Seed, Spec,
    WhenFull, WindowSpec,
};
use bloomgate::sketch::{CellSize, CountMin, Dimensions, MergeTerm, TDigest, TopK};

use crate::filter::{assert_reloads, collect_chunks, load_until_error, mutate_chunk_and_checksum};
use crate::mutation::Mutation;
use crate::{MEMORY_LIMIT, to_unix_millis};

const ITEMS: [&[u8]; 8] = [b"", b"a", b"b", b"a", b"c\0d", b"e", b"f", b"g"];

#[derive(Arbitrary)]
enum ValueKind {
    Cuckoo,
    CuckooHeader,
    CountingElastic,
    CountMin,
    CountMinEncoding1,
    TopK,
    TDigest,
}

#[derive(Arbitrary)]
struct Input<'a> {
    kind: ValueKind,
    size: u8,
    /// Each mutation, with the index of the field or chunk that it applies to.
    mutations: Vec<(u8, Mutation<'a>)>,
}

pub fn run(data: &[u8]) -> usize {
    let Ok(input) = Input::arbitrary_take_rest(Unstructured::new(data)) else { return 0 };
    let size = 1 + input.size % 4;
    let dimensions = Dimensions::new(size.into(), 2).unwrap();
    let parameters = CuckooParameters {
        bucket_size: size.into(),
        max_iterations: 5,
        expansion: (input.size % 3).into(),
    };
    let create_cuckoo = || Cuckoo::new(2 * u64::from(size), parameters, &MEMORY_LIMIT).unwrap();
    let cell_size = CellSize::new(1 << (size % 4)).unwrap();
    let accepted = match input.kind {
        ValueKind::Cuckoo => decode_mutated(create_cuckoo(), &input, exercise_cuckoo),
        ValueKind::CuckooHeader => {
            let mut header = create_cuckoo().encode_header();
            input.mutations.iter().for_each(|(_, mutation)| mutation.apply(&mut header));
            let filter = Cuckoo::load_header(1, &header, &MEMORY_LIMIT);
            filter.map(|filter| assert_works_and_reloads(filter, exercise_cuckoo)).is_ok()
        }
        ValueKind::CountingElastic => load_mutated_dump(parameters, &input),
        ValueKind::CountMinEncoding1 => {
            // The width, the depth, the total and the cell size, and then the counters.
            let numbers = [size.into(), 2, 0, cell_size.bytes()].map(RdbField::Unsigned);
            let counters = vec![0; (dimensions.cell_count() * cell_size.bytes()) as usize];
            let fields = numbers.into_iter().chain([RdbField::Bytes(counters)]).collect();
            decode_mutated_fields(RdbFieldQueue(fields), 1, &input, exercise_count_min)
        }
        ValueKind::CountMin => decode_mutated(
            CountMin::new(dimensions, cell_size, &MEMORY_LIMIT, Validation::Strict).unwrap(),
            &input,
            exercise_count_min,
        ),
        ValueKind::TopK => decode_mutated(
            TopK::new(size.into(), dimensions, 0.9, &MEMORY_LIMIT, Validation::Strict).unwrap(),
            &input,
            exercise_top_k,
        ),
        ValueKind::TDigest => decode_mutated(
            TDigest::new(size.into(), &MEMORY_LIMIT, Validation::Strict).unwrap(),
            &input,
            exercise_digest,
        ),
    };
    usize::from(accepted && !input.mutations.is_empty())
}

fn decode_mutated<S: RdbValue>(mut value: S, input: &Input, exercise: fn(&mut S)) -> bool {
    exercise(&mut value);
    decode_mutated_fields(RdbFieldQueue::from_value(&value), 0, input, exercise)
}

fn decode_mutated_fields<S: RdbValue>(
    mut fields: RdbFieldQueue,
    encoding_version: i32,
    input: &Input,
    exercise: fn(&mut S),
) -> bool {
    for (number, mutation) in &input.mutations {
        let index = usize::from(*number) % fields.0.len();
        match &mut fields.0[index] {
            RdbField::Unsigned(number) => *number = mutate_u64(*number, mutation),
            RdbField::Double(number) => {
                *number = f64::from_bits(mutate_u64(number.to_bits(), mutation))
            }
            RdbField::Bytes(bytes) => mutation.apply(bytes),
        }
    }
    S::decode(&mut fields, encoding_version, &MEMORY_LIMIT, Validation::Strict)
        .map(|value| assert_works_and_reloads(value, exercise))
        .is_some()
}

fn load_mutated_dump(parameters: CuckooParameters, input: &Input) -> bool {
    let window =
        WindowSpec { length: DurationMillis(40), idle_ttl: DurationMillis::ZERO, renews: false };
    let spec = Spec {
        error_rate: 0.25,
        capacity: 500,
        expansion: 1,
        when_full: WhenFull::Grow,
        has_explicit_growth: false,
        window: (input.size & 4 != 0).then_some(window),
        seed: Some(Seed([7; 16])),
        cuckoo_parameters: parameters,
    };
    let mut filter = CountingElastic::create(&spec, to_unix_millis(0), &MEMORY_LIMIT).unwrap();
    for millis in 0..input.size / 8 {
        filter.rotate(to_unix_millis(millis.into()), &MEMORY_LIMIT).unwrap();
        exercise_cuckoo(&mut filter);
    }
    let mut pairs = collect_chunks(&filter);
    for (number, mutation) in &input.mutations {
        let index = usize::from(*number) % pairs.len();
        mutate_chunk_and_checksum(&filter, &mut pairs, index, mutation);
    }
    let Some(mut loaded) = load_until_error::<CountingElastic>(&pairs, &MEMORY_LIMIT) else {
        return false;
    };
    if loaded.is_complete() {
        exercise_cuckoo(&mut loaded);
    }
    assert_reloads(&loaded);
    true
}

fn mutate_u64(number: u64, mutation: &Mutation) -> u64 {
    let mut bytes = number.to_le_bytes().to_vec();
    mutation.apply(&mut bytes);
    bytes.iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// A reloaded copy must stay identical under further writes, as a replica must.
fn assert_works_and_reloads<S: RdbValue>(mut value: S, exercise: fn(&mut S)) {
    for _ in 0..2 {
        let mut replica = S::decode(
            &mut RdbFieldQueue::from_value(&value),
            0,
            &FixedLimits::NONE,
            Validation::Strict,
        )
        .expect("it reloads");
        exercise(&mut value);
        exercise(&mut replica);
        assert_eq!(RdbFieldQueue::from_value(&replica), RdbFieldQueue::from_value(&value));
    }
}

fn exercise_cuckoo(filter: &mut impl DeletableFilter) {
    let options = InsertOptions { mode: InsertMode::Always, ..InsertOptions::new(&MEMORY_LIMIT) };
    let added = filter.insert_batch(&ITEMS, options).new_items;
    assert_eq!(filter.contains_batch(&ITEMS, Default::default()) & added, added);
    assert_eq!(filter.count_copies(b"a", Default::default()) > 0, filter.delete(b"a"));
    for item in ITEMS {
        let count = filter.count_copies(item, Default::default());
        assert_eq!(count > 0, filter.contains_batch(&[item], Default::default()).contains(0));
    }
    filter.compact();
}

fn exercise_count_min(sketch: &mut CountMin) {
    sketch.add(ITEMS.into_iter(), &[3; 8], |result| assert!(!matches!(result, Ok(..3))));
    sketch.add(ITEMS.into_iter(), &[-2; 8], |result| assert!(!matches!(result, Ok(..0))));
    let before = RdbFieldQueue::from_value(sketch);
    if sketch.merge(&[MergeTerm { source: None, weight: 2 }]).is_err() {
        assert_eq!(RdbFieldQueue::from_value(sketch), before);
    }
}

fn exercise_top_k(sketch: &mut TopK) {
    sketch.add(ITEMS.into_iter(), repeat(3), drop);
    sketch.estimate(ITEMS.into_iter(), drop);
    assert!(sketch.list().len() <= sketch.k());
}

fn exercise_digest(digest: &mut TDigest) {
    if digest.add(&mut [1.0, -2.5, 1.0, 9e99, 4.0, 0.0, 7.0, 8.0, 3.0]).is_ok() {
        for fraction in [0.0, 0.3, 1.0] {
            let value = digest.estimate_quantile(fraction);
            assert!(value.is_finite() && digest.estimate_cdf(value).is_finite());
        }
    }
    let mut merged = TDigest::new(digest.compression(), &MEMORY_LIMIT, Validation::Strict).unwrap();
    if merged.merge([&*digest].into_iter()).is_ok() {
        assert!(
            TDigest::decode(
                &mut RdbFieldQueue::from_value(&merged),
                0,
                &MEMORY_LIMIT,
                Validation::Strict
            )
            .is_some()
        );
    }
}
