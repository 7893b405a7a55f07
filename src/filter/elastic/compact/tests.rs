use super::*;
use crate::filter::BatchInsertResult;
use crate::filter::elastic::duplicates::{DuplicatePolicy, MAX_COPIES};
use crate::filter::error::FilterError;

/// Inserts `hashes` until one is rejected or `set` has its maximum length.
fn insert_all(
    set: &mut CompactSet,
    hashes: &[u64],
    policy: DuplicatePolicy,
    params: &TableParams,
) -> BatchInsertResult {
    let (mut result, max_len) = (BatchInsertResult::default(), params.max_compact_len());
    while result.accepted_count < hashes.len() && result.error.is_none() && set.len() < max_len {
        set.insert_batch(&hashes[result.accepted_count..], max_len, policy, params, &mut result);
    }
    result
}

/// From the shortest fingerprints (15 bits) to the longest (60 bits and an age).
fn list_params() -> impl Iterator<Item = TableParams> {
    [(0.25, 2049), (0.25, 1), (0.01, 100), (1e-9, 1), (1e-9, 1 << 38)]
        .into_iter()
        .flat_map(|(rate, hint)| [false, true].map(|ages| TableParams::new(rate, hint, ages)))
}

fn to_fingerprint(hash: u64, params: &TableParams) -> u64 {
    hash & !(u64::MAX >> params.first_hash_bits())
}

/// The model is a sorted list. Returns whether `hash` was inserted.
fn insert_into_model(model: &mut Vec<Entry>, hash: u64, policy: DuplicatePolicy) -> bool {
    let index = model.partition_point(|entry| entry.hash < hash);
    match model.get_mut(index).filter(|entry| entry.hash == hash) {
        Some(_) if policy == DuplicatePolicy::Ignore => return false,
        Some(entry) if policy == DuplicatePolicy::Renew => {
            entry.age = 0;
            return false;
        }
        _ => model.insert(index, Entry { hash, age: 0 }),
    }
    true
}

#[test]
fn set_matches_a_sorted_list_while_it_grows_to_the_limit_and_empties() {
    let mut rng = fastrand::Rng::with_seed(1);
    let policies = [DuplicatePolicy::Ignore, DuplicatePolicy::Renew, DuplicatePolicy::Count];
    for (params, policy) in list_params().flat_map(|params| policies.map(|policy| (params, policy)))
    {
        let (params, max_len) = (&params, params.max_compact_len());
        let (mut set, mut model) = (CompactSet::EMPTY, Vec::<Entry>::new());
        let mut is_growing = true;
        while is_growing || !model.is_empty() {
            // Stored hashes, hashes in the first and the last bucket, and uniform ones.
            let mut hashes: Vec<u64> = (0..rng.usize(1..=(2 + model.len() / 4).min(127)))
                .map(|_| match (rng.u8(..40), rng.choice(&model)) {
                    (0, _) => rng.u64(..) >> 14,
                    (1, _) => !(rng.u64(..) >> 14),
                    (choice, Some(entry)) if choice < 10 || !is_growing => entry.hash,
                    _ => rng.u64(..),
                })
                .collect();
            hashes.push(hashes[0]);
            let max_age = if rng.bool() { MAX_AGE } else { rng.u64(..MAX_AGE) };
            let found = set.contains_batch(&hashes, max_age, params);
            for (index, &hash) in hashes.iter().enumerate() {
                let hash = to_fingerprint(hash, params);
                let copies = &model[model.partition_point(|entry| entry.hash < hash)..];
                let copy_count = copies.partition_point(|e| e.hash == hash && e.age <= max_age);
                assert_eq!(set.count_copies(hash, max_age, params), copy_count as u64);
                assert_eq!(found.contains(index), copy_count > 0);
            }
            if is_growing {
                let result = insert_all(&mut set, &hashes, policy, params);
                for (index, &hash) in hashes[..result.accepted_count].iter().enumerate() {
                    let is_new =
                        insert_into_model(&mut model, to_fingerprint(hash, params), policy);
                    assert_eq!(result.new_items.contains(index), is_new);
                }
                assert_eq!(set.heap_bytes(), CompactSet::new(&model, params).heap_bytes());
                is_growing = model.len() < max_len;
                assert!(!is_growing || result.accepted_count == hashes.len());
            } else {
                for hash in hashes {
                    let fingerprint = to_fingerprint(hash, params);
                    let index = model.iter().rposition(|entry| entry.hash == fingerprint);
                    assert_eq!(set.remove_copy(hash, params), index.is_some());
                    index.map(|index| model.remove(index));
                }
            }
            assert_eq!(set.to_entries(params), model);
            assert_eq!(set.max_age(), model.iter().map(|entry| entry.age).max().unwrap_or(0));
            if params.age_bits() > 0 && rng.u8(..8) == 0 {
                model.iter_mut().for_each(|entry| entry.age = MAX_AGE.min(entry.age + 1));
                set = CompactSet::new(&model, params);
            }
        }
        assert_eq!(set.heap_bytes(), 0);
    }
}

#[test]
fn copies_are_limited_in_any_bucket() {
    let params = &TableParams::new(0.01, 100, false);
    let mut set = CompactSet::EMPTY;
    for hash in [0, 1 << 63, u64::MAX] {
        for expected_count in [128; MAX_COPIES as usize / 128].into_iter().chain([0]) {
            let result = insert_all(&mut set, &[hash; 128], DuplicatePolicy::Count, params);
            let expected_error =
                (expected_count == 0).then_some(FilterError::TooManyCopies(MAX_COPIES));
            assert_eq!((result.accepted_count, result.error), (expected_count, expected_error));
        }
    }
    let hashes = [0, 1 << 62, 1 << 63, 3 << 62, u64::MAX];
    assert_eq!(set.contains_batch(&hashes, MAX_AGE, params), BatchMask::from_bits(0b10101));
    assert_eq!(
        hashes.map(|hash| set.count_copies(hash, MAX_AGE, params)),
        [1024, 0, 1024, 0, 1024]
    );
}

#[test]
fn every_capacity_has_a_storage_variant() {
    for min_bits in 0..10_000 {
        let capacity_bits = round_capacity(min_bits);
        assert!(capacity_bits >= min_bits);
        assert_eq!(Storage::new(capacity_bits).capacity_bits(), capacity_bits);
    }
}
