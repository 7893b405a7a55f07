//! Single cases that need an exact clock, most of them faults reported in other limiters.

use super::*;

#[test]
fn a_steady_caller_recovers_because_denials_are_not_recorded() {
    let mut key = TestKey::default();
    let allowed = (0..10)
        .filter(|call| key.is_allowed(&TestCall::sliding(2, 4 * SECOND), START + call * SECOND));
    assert_eq!(allowed.collect::<Vec<_>>(), [0, 1, 4, 5, 8, 9]);
}

#[test]
fn no_arrival_pattern_puts_18_calls_in_a_period_limited_to_17() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut key, mut now, mut admitted) = (TestKey::default(), START, Vec::new());
        for _ in 0..1000 {
            now += rng.choice([0, 0, 0, 1, 1, 999, 1765, 29_999, 30_000]).unwrap() / rng.i64(1..4);
            admitted.extend(
                key.call(&TestCall::sliding(17, 30 * SECOND), now).receipt.map(|time| time.0),
            );
        }
        assert!(admitted.windows(18).all(|calls| calls[17] - calls[0] >= 30 * SECOND));
        assert!(admitted.windows(17).any(|calls| calls[16] - calls[0] < 30 * SECOND));
    }
}

#[test]
fn a_call_stops_counting_exactly_one_period_later() {
    let (mut key, call) = (TestKey::default(), TestCall::sliding(3, SECOND));
    assert!((0..3).all(|_| key.is_allowed(&call, START)));
    assert_eq!(key.call(&call, START + 999).retry_after, Wait::For(DurationMillis(1)));
    assert!(key.is_allowed(&call, START + 1000));
}

#[test]
fn exactly_6000_calls_pass_in_a_second_limited_to_6000() {
    let mut key = TestKey::default();
    let allowed = (0..20_000)
        .filter(|call| key.is_allowed(&TestCall::sliding(6000, SECOND), START + call / 20));
    assert_eq!(allowed.count(), 6000);
}

#[test]
fn a_large_cost_is_one_entry() {
    let mut key = TestKey::default();
    key.call(&TestCall::sliding(1_000_000_000, MINUTE).with_cost(1_000_000), START);
    assert_eq!(key.collect_entries(), [LogEntry { time: UnixMillis(START), units: 1_000_000 }]);
}

#[test]
fn a_key_with_a_future_clock_is_rewound() {
    let (mut key, call) = (TestKey::default(), TestCall::sliding(1, MINUTE));
    key.call(&call, START + HOUR);
    assert_eq!(key.call(&call, START - 1).retry_after, Wait::For(DurationMillis(MINUTE)));
    assert_eq!(key.collect_entries(), [LogEntry { time: UnixMillis(START - 1), units: 1 }]);
    assert!(key.expiry < Some(START + 2 * MINUTE));
}

#[test]
fn a_forced_cost_denies_until_enough_has_expired() {
    let (mut key, call) = (TestKey::default(), TestCall::sliding(1000, MINUTE));
    key.call(&call.clone().with_cost(900), START);
    let forced = key.call(&call.clone().with_cost(300).with_force(), START + SECOND);
    assert_eq!((forced.allowed, forced.receipt), (false, Some(UnixMillis(START + SECOND))));
    assert!(!key.is_allowed(&call, START + MINUTE - 1));
    assert_eq!(key.call(&call, START + MINUTE).remaining, 699);
}

#[test]
fn a_lockout_is_not_extended_and_the_key_outlives_it() {
    let (mut key, call) = (TestKey::default(), TestCall::sliding(10, SECOND).with_penalty(MINUTE));
    assert!((0..10).all(|_| key.is_allowed(&call, START)));
    for elapsed in [0, 1, 2 * SECOND, 30 * SECOND, MINUTE - 1] {
        assert_eq!(
            key.call(&call, START + elapsed).retry_after,
            Wait::For(DurationMillis(MINUTE - elapsed))
        );
        assert!(key.expiry >= Some(START + MINUTE));
    }
    assert!(key.is_allowed(&call, START + MINUTE));
}

#[test]
fn refunded_units_stay_free_then_and_later() {
    let (mut key, call) = (TestKey::default(), TestCall::sliding(10, SECOND));
    for now in START..START + 9 {
        let receipt = key.call(&call, now).receipt.unwrap().0;
        assert_eq!(key.refund(receipt, 1, now), 1);
    }
    assert!((9..3000).all(|elapsed| key.peek(&call, START + elapsed).remaining == 10));
}

#[test]
fn a_refund_returns_nothing_once_the_units_have_expired() {
    let mut key = TestKey::default();
    key.call(&TestCall::sliding(10, SECOND).with_cost(5), START);
    assert_eq!(key.refund(START, 2, START + 999), 2);
    assert_eq!(key.refund(START, 2, START + 1000), 0);
    assert_eq!(key.refund(Millis::MAX, 2, START), 0);
}

#[test]
fn denials_under_unchanged_rules_never_write() {
    let (mut key, call) =
        (TestKey::default(), TestCall::sliding(1, MINUTE).with_sliding(5, SECOND));
    assert_eq!((0..MINUTE).filter(|elapsed| key.is_allowed(&call, START + elapsed)).count(), 1);
    assert_eq!(key.write_count, 1);
}

#[test]
fn a_busy_key_seldom_updates_its_expiry() {
    let (mut key, mut expiries) = (TestKey::default(), Vec::new());
    for now in START..START + 10 * SECOND {
        key.call(&TestCall::sliding(MAX_UNITS, MINUTE), now);
        assert!((now + MINUTE..=now + MINUTE + SECOND).contains(&key.expiry.unwrap()));
        expiries.push(key.expiry);
    }
    expiries.dedup();
    assert_eq!(expiries.len(), 10);
}

#[test]
fn a_period_that_is_no_longer_used_stops_retaining_entries() {
    let mut key = TestKey::default();
    key.call(&TestCall::sliding(100, HOUR), START);
    key.call(&TestCall::sliding(100, 10 * MINUTE), START);
    for now in (START..=START + 2 * HOUR).step_by(SECOND as usize) {
        key.call(&TestCall::sliding(100, 5 * SECOND), now);
        if now < START + HOUR {
            assert_eq!(key.limiter().log().entries().next().unwrap().time.0, START);
        }
    }
    assert_eq!(key.collect_entries().len(), 5);
}

#[test]
fn totals_past_64_bits_do_not_wrap() {
    let (mut key, call) = (TestKey::default(), TestCall::sliding(MAX_UNITS, MINUTE));
    let largest = call.clone().with_cost(MAX_UNITS).with_force();
    for step in 0..1 << 14 {
        // The first milliseconds saturate an entry, and the others overflow a segment's sum.
        let now = START + if step < 1 << 13 { step >> 12 } else { step >> 5 };
        key.call(&largest, now);
        assert_eq!(key.peek(&call, now).retry_after, Wait::For(DurationMillis(MINUTE)));
    }
    assert_eq!(collect_chunks(&reload(key.limiter())), collect_chunks(key.limiter()));
}
