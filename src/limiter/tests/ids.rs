//! Calls with an id at scale: net costs, displacement, pruning and memory.

use fastrand::Rng;

use super::*;
use crate::limiter::ids::MAX_EXPIRED_IDS;

fn build_monthly_call(id: u64, lease: Millis, keep: Option<Millis>) -> TestCall {
    TestCall::default()
        .with_rule(RuleKind::Calendar(CalendarUnit::Month), MAX_UNITS)
        .with_id(id, lease, keep)
}

fn count_records(key: &TestKey) -> usize {
    key.limiter().ids().map_or(0, IdTable::record_count)
}

/// Runs the background job to completion, and returns its number of steps.
fn prune_all(key: &mut TestKey, now: Millis) -> usize {
    let write_count = key.write_count;
    while let Some(change) = key.limiter().plan_prune(UnixMillis(now)) {
        key.commit(Some(change));
    }
    key.write_count - write_count
}

/// Unlike the model in `policy_model.rs`, this knows which call each refund is meant for.
#[test]
fn once_all_calls_are_settled_every_rule_counts_the_sum_of_their_final_costs() {
    let rules = TestCall::sliding(MAX_UNITS, DAY)
        .with_rule(RuleKind::Calendar(CalendarUnit::Year), MAX_UNITS);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (mut key, mut now, mut unsettled, mut expected) =
            (TestKey::with_replica(), START, Vec::new(), 0);
        for step in 0.. {
            now += rng.choice([0, 0, 0, 1, 700]).unwrap();
            let index = rng.usize(..unsettled.len().max(1));
            match rng.u8(..3) {
                0 if step < 100 => {
                    let cost = rng.u64(1..20);
                    let receipt = key
                        .call(&rules.clone().with_cost(cost).with_id(step, SECOND, None), now)
                        .receipt;
                    unsettled.push((step, receipt.unwrap().0, cost));
                }
                _ if unsettled.is_empty() && step >= 100 => break,
                _ if unsettled.is_empty() => {}
                1 => {
                    let (_, receipt, net_cost) = &mut unsettled[index];
                    *net_cost -= key.refund(*receipt, rng.u64(..=*net_cost), now);
                }
                _ => {
                    let (id, cost) = (unsettled.swap_remove(index).0, rng.u64(..30));
                    assert_eq!(key.settle(id, Some(cost), now), 1);
                    expected += cost;
                }
            }
        }
        for rule in &rules.rules {
            assert_eq!(
                key.view(&Calendar::default(), now).get_rule_status(rule, None).used,
                expected,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn the_newest_4096_expired_ids_are_retained_and_keep_0_displaces_none() {
    let mut key = TestKey::default();
    for id in 0..5000 {
        key.call(&build_monthly_call(id, MINUTE, None), START + id as Millis);
        key.call(&build_monthly_call(id + 10_000, MINUTE, Some(0)), START + id as Millis);
    }
    let (now, oldest_id) = (START + 2 * MINUTE, 5000 - MAX_EXPIRED_IDS as u64);
    let is_known = |key: &TestKey, id| {
        key.limiter().plan_settlement(to_fingerprint(id), Some(1), UnixMillis(now)).reply
    };
    assert_eq!([oldest_id - 1, oldest_id, 4999, 14_999].map(|id| is_known(&key, id)), [0, 1, 1, 0]);
    prune_all(&mut key, now);
    assert_eq!((count_records(&key), is_known(&key, oldest_id)), (MAX_EXPIRED_IDS, 1));
    prune_all(&mut key, now + HOUR);
    assert_eq!(key.total_bytes(), 48);
}

#[test]
fn ids_that_expire_in_one_millisecond_are_pruned_in_bounded_steps() {
    let mut key = TestKey::default();
    (0..100_000).for_each(|id| _ = key.call(&build_monthly_call(id, MINUTE, None), START));
    key.call(&build_monthly_call(100_000, MINUTE, None), START + MINUTE);
    assert_eq!(count_records(&key), 100_001 - 4);
    // Each step removes a batch of 64, and the 4 that every change removes.
    assert_eq!(prune_all(&mut key, START + MINUTE), 1351);
    // Two ids with the same page hash are displaced together.
    assert!((8193..8200).contains(&count_records(&key)));
    assert!(key.total_bytes() < 40 * count_records(&key) as u64, "{}", key.total_bytes());
}

#[test]
fn a_replica_prunes_the_same_ids_and_each_takes_at_most_32_bytes() {
    let mut rng = Rng::with_seed(1);
    let (mut key, mut replica, mut now) = (TestKey::default(), Limiter::default(), START);
    for id in 0..60_000 {
        now += rng.i64(0..3) * rng.i64(0..8);
        let (lease, keep) = [(20 * SECOND, Some(0)), (MINUTE, None)][usize::from(rng.u8(..4) > 0)];
        key.call(&build_monthly_call(id, lease, keep).with_cost(rng.u64(1..5000)), now);
        key.replay_last_write(&mut replica);
        if rng.u8(..4) == 0 && key.settle(id - rng.u64(..=id.min(30_000)), Some(1), now) == 1 {
            key.replay_last_write(&mut replica);
        }
        if id % 2999 == 2998 {
            assert!(collect_chunks(&replica) == collect_chunks(key.limiter()), "after {id} ids");
            replica = reload(&replica);
            let bytes_per_id = key.total_bytes() as f64 / count_records(&key) as f64;
            assert!(bytes_per_id <= 32.0, "{bytes_per_id} after {id} ids");
        }
    }
    assert!((MAX_EXPIRED_IDS..30_000).contains(&count_records(&key)));
}

#[test]
fn a_key_accepts_the_maximum_of_open_calls_and_no_more() {
    let mut key = TestKey::default();
    let mut open = |id: u64, now: Millis| {
        let decision = key.evaluate(&TestCall::default().with_id(id, HOUR, Some(0)), now)?;
        Ok(_ = key.limiter.get_or_insert_default().apply(&decision.change.unwrap()))
    };
    assert!((0..1 << 22).all(|id| open(id, START + id.div_ceil(64) as Millis).is_ok()));
    assert_eq!(
        open(1 << 22, START + HOUR - 1),
        Err(EvaluationError::Capacity(CapacityError::TooManyOpenCalls))
    );
    assert_eq!(open(1 << 22, START + HOUR), Ok(()));
}

#[test]
fn refund_totals_do_not_accumulate_behind_a_renewed_id() {
    let (mut key, call) = (TestKey::default(), TestCall::sliding(MAX_UNITS, SECOND));
    for now in START..START + 100 * SECOND {
        key.call(&call.clone().with_id(0, SECOND, Some(0)), now);
        key.call(&call, now);
        assert_eq!(key.refund(now, 1, now), 1);
    }
    // One second of totals is live, at 32 bytes each.
    assert!(key.total_bytes() < 3 * 32 * 1000, "{}", key.total_bytes());
}
