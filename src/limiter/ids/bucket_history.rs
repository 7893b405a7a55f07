//! What a settlement needs to know about the buckets that calls with an id have charged.
//!
//! A lower cost must not return tokens that the refill has already replaced. Had the call cost less,
//! the level would now be lower by at most the minimum level since the call. So each bucket keeps
//! the suffix minima of its level, as a monotonic stack. The stack is bounded by merging entries,
//! which can only lower a minimum: a settlement may return too little, and never too much.

use crate::base::time::{DurationMillis, UnixMillis};
use crate::limiter::bucket::{RefillRate, Ticks};

pub const MAX_LEVEL_MINIMA: usize = 6;

/// `level` is a lower bound on the bucket's level for the calls that were charged before `time`,
/// and not before the previous entry's time.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(8))]
pub struct LevelMinimum {
    pub time: UnixMillis,
    pub level: Ticks,
}

#[derive(Clone, Copy, Debug)]
pub struct BucketHistory {
    /// The bucket's last rate, with which a higher cost is charged even if the bucket is full again.
    pub rate: RefillRate,
    /// No call that charged the bucket is retained later than this.
    pub expiry: UnixMillis,
    /// The first `minimum_count` are in ascending order of both time and level.
    minima: [LevelMinimum; MAX_LEVEL_MINIMA + 1],
    minimum_count: usize,
}

impl BucketHistory {
    pub fn new(rate: RefillRate, expiry: UnixMillis) -> BucketHistory {
        BucketHistory { rate, expiry, minima: Default::default(), minimum_count: 0 }
    }

    pub fn minima(&self) -> &[LevelMinimum] {
        &self.minima[..self.minimum_count]
    }

    /// Returns the history with `offset` added to its timestamps.
    pub fn to_shifted(mut self, offset: DurationMillis) -> BucketHistory {
        self.expiry += offset;
        self.minima.iter_mut().for_each(|minimum| minimum.time += offset);
        self
    }

    /// Records the `level` just before a charge at `time`.
    pub fn record_level(&mut self, mut time: UnixMillis, level: Ticks) {
        if let Some(&last) = self.minima().last().filter(|last| last.time >= time) {
            if last.level <= level {
                return;
            }
            time = last.time;
        }
        self.minimum_count = self.minima().partition_point(|minimum| minimum.level < level) + 1;
        self.minima[self.minimum_count - 1] = LevelMinimum { time, level };
        if self.minimum_count > MAX_LEVEL_MINIMA {
            // Merges the two adjacent entries whose levels are closest.
            let gaps = self.minima.array_windows().map(|[lower, upper]| upper.level - lower.level);
            let index = gaps.zip(0..).min().map_or(0, |(_, index)| index);
            self.minima[index].time = self.minima[index + 1].time;
            self.minima.copy_within(index + 2.., index + 1);
            self.minimum_count -= 1;
        }
    }

    /// Returns how many of `ticks` that were charged at `charge_time` can still be returned.
    pub fn get_refundable(&self, charge_time: UnixMillis, ticks: Ticks) -> Ticks {
        let next_minimum = self.minima().iter().find(|minimum| minimum.time > charge_time);
        next_minimum.map_or(ticks, |minimum| ticks.min(minimum.level))
    }

    /// Lowers the levels after `charge_time` by a refund of `ticks`, which must be refundable.
    pub fn record_refund(&mut self, charge_time: UnixMillis, ticks: Ticks) {
        let old = std::mem::replace(self, BucketHistory::new(self.rate, self.expiry));
        for &LevelMinimum { time, level } in old.minima() {
            self.record_level(time, if time > charge_time { level - ticks } else { level });
        }
    }
}
