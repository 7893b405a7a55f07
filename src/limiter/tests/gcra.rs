use super::*;
use crate::limiter::gcra::{Nanos, QuotaError, Throttle};

const NOW: Nanos = START as Nanos * 1_000_000;
const ONE_SECOND: Nanos = 1_000_000_000;

#[test]
fn a_burst_passes_at_once_and_then_calls_are_paced() {
    let throttle = Throttle::new(2, 30, to_period(MINUTE), 1).unwrap();
    let mut state = None;
    let mut call = |now| {
        let result = throttle.evaluate(state, now);
        state = result.new_tat.or(state);
        (result.limited, result.remaining, result.retry_after_seconds, result.reset_after_seconds)
    };
    assert_eq!(call(NOW), (false, 2, None, 2));
    assert_eq!(call(NOW), (false, 1, None, 4));
    assert_eq!(call(NOW), (false, 0, None, 6));
    assert_eq!(call(NOW), (true, 0, Some(2), 6));
    assert_eq!(call(NOW + 2 * ONE_SECOND - 1), (true, 0, Some(1), 5));
    assert_eq!(call(NOW + 2 * ONE_SECOND), (false, 0, None, 6));
    assert_eq!(call(NOW + 60 * ONE_SECOND), (false, 2, None, 2));
}

#[test]
fn a_denied_call_passes_after_the_advertised_seconds_and_not_a_second_sooner() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut checked_count = 0;
    for _ in 0..10_000 {
        let period = to_period(rng.i64(1..MINUTE));
        let throttle = Throttle::new(rng.u64(..10), rng.u64(1..50), period, rng.i64(0..5)).unwrap();
        let state = Some(NOW + rng.u64(..60 * ONE_SECOND));
        let result = throttle.evaluate(state, NOW);
        let state = result.new_tat.or(state);
        if let Some(seconds) = result.retry_after_seconds {
            assert!(!throttle.evaluate(state, NOW + seconds * ONE_SECOND).limited);
            assert!(throttle.evaluate(state, NOW + (seconds - 1) * ONE_SECOND).limited);
            checked_count += 1;
        }
    }
    assert!(checked_count > 1000);
}

#[test]
fn the_largest_stored_time_and_bucket_do_not_overflow() {
    let throttle =
        Throttle::new(i64::MAX as u64 - 1, ONE_SECOND, to_period(SECOND), 1 << 62).unwrap();
    assert!(throttle.evaluate(Some(Nanos::MAX), NOW).limited);
    assert_eq!(throttle.evaluate(Some(0), NOW).new_tat, Some(NOW + (1 << 62)));
    assert_eq!(
        Throttle::new(u64::MAX, ONE_SECOND, to_period(SECOND), 1),
        Err(QuotaError::BurstTooLarge)
    );
}
