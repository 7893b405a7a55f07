//! The keys with the most events, such as denials, in the current minute and the previous one, in fixed memory.
//!
//! The table is four-way set-associative. An event of a key that has no slot decrements the lowest count
//! in its set, and replaces that key at zero (Misra and Gries, 1982). So a count is never too high, and
//! is exact while few keys have events.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::base::time::{DurationMillis, UnixMillis};

const SET_COUNT: usize = 256;
const SLOTS_PER_SET: usize = 4;

/// Longer key names are truncated, which bounds the memory.
const MAX_NAME_BYTES: usize = 512;

#[derive(Clone, Default)]
struct Slot {
    hash: u64,
    /// In the current minute and the previous one.
    counts: [u32; 2],
    database: i32,
    name: Vec<u8>,
}

impl Slot {
    fn total(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }
}

pub struct TopKeys {
    /// Empty until the first event.
    slots: Vec<Slot>,
    minute: i64,
}

impl TopKeys {
    pub const EMPTY: TopKeys = TopKeys { slots: Vec::new(), minute: 0 };

    #[inline]
    fn rotate_window(&mut self, now: UnixMillis) {
        let minute = now.0 / DurationMillis::MINUTE.0;
        if minute != self.minute {
            let is_next_minute = minute == self.minute + 1;
            for slot in &mut self.slots {
                slot.counts = [0, if is_next_minute { slot.counts[0] } else { 0 }];
            }
            self.slots.resize(SET_COUNT * SLOTS_PER_SET, Slot::default());
            self.minute = minute;
        }
    }

    #[inline]
    pub fn record(&mut self, name: &[u8], database: i32, now: UnixMillis) {
        self.rotate_window(now);
        let hash = xxh3_64_with_seed(name, database as u64);
        let Some(set) =
            self.slots.as_chunks_mut::<SLOTS_PER_SET>().0.get_mut(hash as usize % SET_COUNT)
        else {
            return;
        };
        if let Some(slot) = set.iter_mut().find(|slot| slot.hash == hash) {
            slot.counts[0] = slot.counts[0].saturating_add(1);
            return;
        }
        let Some(victim) = set.iter_mut().min_by_key(|slot| slot.total()) else { return };
        match victim.counts.iter_mut().rfind(|counts| **counts > 0) {
            Some(counts) => *counts -= 1,
            None => {
                (victim.hash, victim.counts, victim.database) = (hash, [1, 0], database);
                name[..name.len().min(MAX_NAME_BYTES)].clone_into(&mut victim.name);
            }
        }
    }

    /// Returns each key's name, database and event count, in descending order of count.
    pub fn list(&mut self, now: UnixMillis) -> Vec<(&[u8], i32, u64)> {
        self.rotate_window(now);
        let occupied = self.slots.iter().filter(|slot| slot.total() > 0);
        let mut list: Vec<_> =
            occupied.map(|slot| (&slot.name[..], slot.database, slot.total())).collect();
        list.sort_by_key(|&(name, database, counts)| (std::cmp::Reverse(counts), name, database));
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_hitters_are_found_among_many_keys_and_expire_in_two_minutes() {
        let (mut top_keys, now) = (TopKeys::EMPTY, UnixMillis(DurationMillis::DAY.0));
        for call in 0..300_000_u32 {
            let heavy_hitters = [100, 200]
                .into_iter()
                .filter(|interval| call % interval == 0)
                .map(|interval| format!("one in {interval}"));
            heavy_hitters
                .chain([call.to_string()])
                .for_each(|name| top_keys.record(name.as_bytes(), 0, now));
        }
        let list = top_keys.list(now + DurationMillis::MINUTE);
        assert_eq!([list[0].0, list[1].0], [b"one in 100", b"one in 200"]);
        assert!((2900..=3000).contains(&list[0].2) && list[2].2 < 10, "{:?}", &list[..3]);
        assert_eq!(top_keys.list(now + DurationMillis::MINUTE * 2), []);
    }
}
