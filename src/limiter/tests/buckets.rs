//! Token buckets: the bound on admitted units, and single cases.

use fastrand::Rng;

use super::*;

/// The policy model stops once a refund may be conservative. This checks the guarantee in those
/// cases too: with each call at its final cost, no interval has more than the capacity plus its refill.
#[test]
fn no_mix_of_bookings_lockouts_and_lower_costs_exceeds_the_bucket() {
    let mut refunded_units = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (capacity, count, period) = (rng.u64(5..60), rng.u64(1..7), rng.i64(1..50));
        let (mut key, mut now, mut charges) = (TestKey::with_replica(), START, Vec::new());
        for _ in 0..200 {
            now += rng.i64(0..=period) * rng.i64(0..2);
            let id = charges.len() as u64;
            let mut call = TestCall::default()
                .with_bucket(capacity, count, period)
                .with_cost(rng.u64(1..6))
                .with_id(id, MINUTE, None);
            match rng.u8(..20) {
                0 => {
                    _ = key
                        .adjust(now, |limiter, now| limiter.plan_block(to_period(3 * period), now))
                }
                1..8 if id > 0 => {
                    let id = id - 1 - rng.u64(..id.min(8));
                    let (_, cost) = &mut charges[id as usize];
                    let new_cost = rng.u64(..=*cost);
                    if key.settle(id, Some(new_cost), now) == 1 {
                        refunded_units += *cost - new_cost;
                        *cost = new_cost;
                    }
                }
                choice => {
                    call.options.max_wait =
                        (seed % 2 == 0 && choice > 15).then_some(DurationMillis(10 * period));
                    charges.extend(
                        key.call(&call, now).receipt.map(|time| (time.0, call.exact_cost())),
                    );
                }
            }
        }
        charges.sort_unstable();
        let (mut level, mut time) = (0_u64, START);
        for (charge_time, cost) in charges {
            level =
                level.saturating_sub(count * (charge_time - time) as u64) + cost * period as u64;
            time = charge_time;
            assert!(level <= capacity * period as u64, "seed {seed}");
        }
    }
    assert!(refunded_units > 10_000, "{refunded_units}");
}

#[test]
fn a_saturated_bucket_still_gets_its_overestimates_back() {
    let (mut key, mut admitted_count) = (TestKey::default(), 0);
    let call = TestCall::default().with_bucket(90_000, 1500, SECOND).with_cost(4000);
    for now in (START..START + HOUR).step_by(100) {
        if key.is_allowed(&call.clone().with_id(admitted_count, MINUTE, None), now) {
            // Ten calls are in flight, for about 17 seconds each.
            admitted_count
                .checked_sub(10)
                .into_iter()
                .for_each(|id| _ = key.settle(id, Some(2500), now));
            admitted_count += 1;
        }
    }
    assert!((2170..=2196).contains(&admitted_count), "{admitted_count}");
}

#[test]
fn a_rate_that_is_no_whole_number_of_milliseconds_does_not_drift() {
    let (mut key, call) = (TestKey::default(), TestCall::default().with_bucket(2, 3, SECOND));
    let admitted_count =
        (START..=START + 1000 * SECOND).filter(|&now| key.is_allowed(&call, now)).count();
    assert_eq!((admitted_count, key.total_bytes()), (3002, 48));
}

#[test]
fn the_largest_debt_saturates_and_reloads() {
    let (mut key, call) =
        (TestKey::with_replica(), TestCall::default().with_bucket(1, 1, 3660 * DAY));
    (0..3).for_each(|_| _ = key.call(&call.clone().with_cost(MAX_UNITS).with_force(), START));
    assert_eq!(key.peek(&call, START).retry_after, Wait::For(DurationMillis(2 * 3660 * DAY)));
    assert_eq!(collect_chunks(&reload(key.limiter())), collect_chunks(key.limiter()));
}
