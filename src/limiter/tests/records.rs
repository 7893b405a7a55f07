//! The stored format: pinned bytes, and corrupted ones.

use super::*;
use crate::limiter::record::RecordError;

#[test]
fn the_documented_example_has_these_exact_bytes() {
    let (mut key, call) = (TestKey::default(), TestCall::sliding(5, MINUTE));
    key.call(&call, START);
    key.call(&call.clone().with_cost(3), START + 200);
    assert_eq!(hex::encode(&key.last_record), "03c8a1f1c2b13480db03e0d403030000");
    assert_eq!(
        hex::encode(&collect_chunks(key.limiter())[0]),
        "01c8a1f1c2b134e0d403c0a9070000c80101c80103"
    );
    key.refund(START + 200, 2, START + 300);
    assert_eq!(hex::encode(&key.last_record), "04aca2f1c2b1349cda036402");
}

#[test]
fn chunks_out_of_order_are_rejected() {
    let mut key = TestKey::default();
    for now in START..START + 140_000 {
        key.call(&TestCall::sliding(MAX_UNITS, HOUR), now);
    }
    let [first, second, third] = &collect_chunks(key.limiter())[..] else {
        panic!("not three chunks")
    };
    let load = |order: &[&Vec<u8>]| {
        order.iter().try_fold(None, |partial, chunk| load_chunk(partial, chunk).map(Some)).err()
    };
    assert_eq!(load(&[first, second, third]), None);
    assert_eq!(load(&[second]), Some(RecordError::MissingSnapshot));
    assert_eq!(load(&[first, first]), Some(RecordError::UnexpectedRecord));
    for order in [[first, third, second], [first, third, third]] {
        assert!(matches!(load(&order), Some(RecordError::EntriesOutOfOrder { .. })));
    }
}

#[test]
fn a_corrupted_record_is_rejected_or_leaves_a_limiter_that_works_and_reloads() {
    let mut rng = fastrand::Rng::with_seed(7);
    let (mut source, mut target, mut accepted) = (TestKey::default(), TestKey::default(), 0);
    for step in 0..30_000 {
        let now = START + step * 40;
        let call = TestCall::sliding(MAX_UNITS, 8 * SECOND)
            .with_sliding(50, SECOND)
            .with_cost(1 << rng.u32(..54));
        let mut source_call = call.clone().with_force().with_penalty(100);
        if step % 1000 < 500 {
            let calendar = RuleKind::Calendar(CalendarUnit::Minute);
            source_call = source_call.with_rule(calendar, 9).with_id(step as u64, 200, Some(200));
        }
        source.call(&source_call, now);
        source.refund(now - 400, rng.u64(..3), now);
        source.settle((step - rng.i64(0..40)) as u64, Some(3), now);
        let mut bytes = if rng.bool() {
            source.last_record.clone()
        } else {
            rng.choice(collect_chunks(source.limiter())).unwrap()
        };
        let index = rng.usize(..bytes.len().min(if step % 2 == 0 { 24 } else { usize::MAX }));
        match rng.u8(..4) {
            0 => bytes.truncate(index),
            1 => bytes[index] = rng.u8(..),
            2 => bytes[index] = rng.u8(..5),
            _ => drop(bytes.splice(index..index, vec![0xff; rng.usize(1..10)])),
        }
        let Ok(record) = Record::decode(&bytes) else { continue };
        if record.check(target.limiter.as_ref()).is_ok() {
            accepted += 1;
            record.apply(target.limiter.get_or_insert_default());
            target.rewind(now);
            let mut replica = reload(target.limiter());
            target.call(&call.with_force(), now);
            target.replay_last_write(&mut replica);
            assert_eq!(collect_chunks(&reload(&replica)), collect_chunks(target.limiter()));
        }
    }
    assert!((1000..29_000).contains(&accepted), "{accepted} were accepted");
}
