//! The filter against an exact multiset.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::Cuckoo;
use super::layer::{CuckooLayer, CuckooProbe};
use crate::base::memory::FixedLimits;
use crate::base::rdb::{RdbFieldQueue, RdbValue, Validation};
use crate::base::time::UnixMillis;
use crate::filter::batch::{self, OnError};
use crate::filter::bulk::{BulkItems, Framing};
use crate::filter::{
    BatchMask, CuckooParameters, DeletableFilter, Dump, Filter, InsertMode, InsertOptions,
};

#[test]
fn the_documented_example_uses_its_two_buckets() {
    let mut layer = CuckooLayer::new(vec![0; 16].into(), 1);
    let probe = CuckooProbe { hash: 1000, fingerprint: 236 };
    assert_eq!([(); 3].map(|()| layer.try_insert(probe).is_some()), [true, true, false]);
    assert_eq!([layer.slots[8], layer.slots[4]], [236; 2]);
}

fn assert_dry_run_predicts_the_insert(filter: &mut Cuckoo, data: &[u8], limit: &FixedLimits) {
    let bulk = BulkItems::new(data, Framing::Width(std::num::NonZeroUsize::MIN)).unwrap();
    let options = InsertOptions { mode: InsertMode::AlwaysWithLookup, ..InsertOptions::new(limit) };
    let (mut copy, bytes) =
        (filter.try_clone(limit, Validation::Strict).unwrap(), filter.get_reported_size());
    let predicted_error = filter.check_copies(&bulk, options).err();
    assert_eq!(RdbFieldQueue::from_value(filter), RdbFieldQueue::from_value(&copy));
    assert_eq!(filter.get_reported_size(), bytes);
    let result = batch::insert_items(&mut copy, bulk.items(), options, OnError::Stop, || false);
    assert_eq!(result.errors.first().map(|&(_, error)| error), predicted_error);
}

#[test]
fn mixed_operations_cause_no_false_negative_and_a_rejected_insert_changes_nothing() {
    let limit = &FixedLimits::with_max_value_bytes(1 << 14);
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let parameters = CuckooParameters {
            bucket_size: rng.u16(1..5),
            max_iterations: rng.u16(1..30),
            expansion: rng.u16(0..4),
        };
        let mut filter = Cuckoo::new(rng.u64(8..100), parameters, limit).unwrap();
        let mut model = BTreeMap::<[u8; 2], u64>::new();
        for step in 0..1200 {
            let item = rng.u16(..300).to_le_bytes();
            let copies = model.entry(item).or_default();
            if *copies > 0 && rng.usize(..1200) < step {
                assert!(filter.delete(&item));
                *copies -= 1;
            } else if rng.u8(..50) == 0 {
                filter.compact();
            } else if rng.u8(..20) == 0 {
                let data: Vec<_> = (0..rng.usize(1..200)).map(|_| rng.u8(..)).collect();
                assert_dry_run_predicts_the_insert(&mut filter, &data, limit);
            } else {
                let before = RdbFieldQueue::from_value(&filter);
                let options =
                    InsertOptions { mode: InsertMode::Always, ..InsertOptions::new(limit) };
                match filter.insert_batch(&[&item], options).accepted_count {
                    0 => assert_eq!(RdbFieldQueue::from_value(&filter), before),
                    _ => *copies += 1,
                }
            }
        }
        assert_eq!(
            filter.get_cuckoo_info(Default::default()).item_count,
            model.values().sum::<u64>()
        );
        for (item, &copies) in &model {
            assert!(filter.count_copies(item, Default::default()) >= copies, "seed {seed}");
            assert_eq!(
                filter.contains_batch(&[item, item], UnixMillis::default()) == BatchMask::all(2),
                filter.count_copies(item, Default::default()) > 0
            );
        }
        let fields = RdbFieldQueue::from_value(&filter);
        assert_eq!(
            Cuckoo::decode(&mut fields.clone(), 4, limit, Validation::Strict)
                .unwrap()
                .get_cuckoo_info(Default::default()),
            filter.get_cuckoo_info(Default::default())
        );
        let mut copy = Cuckoo::load_header(1, &filter.encode_header(), limit).unwrap();
        filter.for_each_chunk(&mut |iterator, chunk| {
            assert_eq!(copy.load_chunk(iterator, chunk, limit).is_ok(), iterator > 1);
        });
        assert_eq!(RdbFieldQueue::from_value(&copy), fields);
    }
}
