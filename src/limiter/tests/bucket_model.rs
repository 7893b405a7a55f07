//! A model of one token bucket that stores every event, and replays them all for each query. A lower
//! cost edits the original charge, so the result is what the level would have been with that cost.

use super::*;
use crate::limiter::ids::MAX_LEVEL_MINIMA;

#[derive(Clone, Copy)]
enum BucketEvent {
    SetCount(u64),
    /// The units, and the delay of a booking.
    Charge(u64, Millis),
}

#[derive(Clone)]
pub struct BucketModel {
    period: u64,
    events: Vec<(Millis, BucketEvent)>,
    /// Whether the core may have stored less than this model, and so may refund less.
    may_be_conservative: bool,
}

struct BucketState {
    count: u64,
    level: u64,
    /// The number of suffix minima of the level before each charge.
    minimum_count: usize,
}

impl BucketModel {
    pub fn new(rate: RefillRate) -> BucketModel {
        BucketModel { period: rate.period, events: Vec::new(), may_be_conservative: false }
    }

    fn replay(&self, now: Millis) -> BucketState {
        let (mut count, mut level, mut time, mut minima) = (0, 0_u64, Millis::MIN, Vec::new());
        for &(event_time, event) in self.events.iter().chain([&(now, BucketEvent::Charge(0, -1))]) {
            level = level.saturating_sub(count * event_time.abs_diff(time));
            time = event_time;
            match event {
                BucketEvent::SetCount(new_count) => count = new_count,
                BucketEvent::Charge(_, -1) => break,
                BucketEvent::Charge(units, delay) => {
                    let refill = count * delay as u64;
                    minima.retain(|&minimum| minimum < level.saturating_sub(refill));
                    minima.push(level.saturating_sub(refill));
                    level = level.max(refill) + units * self.period;
                }
            }
        }
        BucketState { count, level, minimum_count: minima.len() }
    }

    /// Returns the used tokens at `time`, if a call sets `rate` at `now`.
    pub fn get_used_tokens(&self, rate: RefillRate, now: Millis, time: Millis) -> u64 {
        self.replay(now)
            .level
            .saturating_sub(rate.count.get() * (time - now) as u64)
            .div_ceil(self.period)
    }

    pub fn get_info(&self, now: Millis) -> Option<(u64, u64, DurationMillis)> {
        let BucketState { count, level, .. } = self.replay(now);
        (level > 0).then(|| {
            (
                self.period,
                level.div_ceil(self.period),
                DurationMillis(level.div_ceil(count) as Millis),
            )
        })
    }

    pub fn set_rate(&mut self, rate: RefillRate, now: Millis) {
        self.events.push((now, BucketEvent::SetCount(rate.count.get())));
        self.events.push((now, BucketEvent::Charge(0, 0)));
        self.may_be_conservative |= self.replay(now).minimum_count > MAX_LEVEL_MINIMA;
    }

    /// Returns the index of the charge.
    pub fn charge(&mut self, units: u64, slot: Millis, now: Millis) -> usize {
        self.events.push((now, BucketEvent::Charge(units, if units > 0 { slot - now } else { 0 })));
        self.may_be_conservative |= slot > now || self.replay(now).minimum_count > MAX_LEVEL_MINIMA;
        self.events.len() - 1
    }

    /// Returns whether the core must have refunded exactly as much.
    pub fn lower_cost(&mut self, charge_index: usize, units: u64) -> bool {
        if let (_, BucketEvent::Charge(cost, _)) = &mut self.events[charge_index] {
            *cost -= units;
        }
        units == 0 || !self.may_be_conservative
    }

    pub fn rewind(&mut self, skew: Millis) {
        self.events.iter_mut().for_each(|(time, _)| *time -= skew);
    }

    /// Drops the rate changes of denials that wrote nothing and are now in the future.
    pub fn discard_events_after(&mut self, now: Millis) {
        self.events.truncate(self.events.partition_point(|&(time, _)| time <= now));
    }
}
