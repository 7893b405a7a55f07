//! The acknowledged writes, which the server must still store.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use redis::ConnectionLike;

use super::{build_bulk_command, sketch_load};
use test_support::cmd;

pub const LIMIT: u64 = 1_000_000_000;
/// A rule whose limit is never reached and whose period never elapses in a test.
pub const RULE: &str = "1d 1000000000";
/// The equivalent `CL.THROTTLE` parameters. The emission interval is two hours.
pub const THROTTLE: &str = "999999 1 7200";

#[derive(Default)]
pub struct ExpectedState {
    pub items: BTreeMap<String, Vec<u64>>,
    /// The possible unit counts of each key. A call with an unknown outcome widens the range.
    units: BTreeMap<String, RangeInclusive<u64>>,
}

impl ExpectedState {
    pub fn record_units(&mut self, key: &str, added: RangeInclusive<u64>) {
        let range = self.units.entry(key.to_owned()).or_insert(0..=0);
        *range = range.start() + added.start()..=range.end() + added.end();
    }

    pub fn remove_key(&mut self, key: &str) {
        self.items.remove(key);
        self.units.remove(key);
    }

    pub fn assert_stored_in(&self, server: &mut dyn ConnectionLike) {
        for (key, items) in &self.items {
            for items in items.chunks(1 << 20) {
                let lookup = build_bulk_command("BF.BULKEXISTS", key, items.iter().copied());
                assert_eq!(lookup.query::<usize>(server).unwrap(), items.len(), "items of {key}");
            }
        }
        for (key, expected) in &self.units {
            let sketch_units = sketch_load::get_unit_count(server, key);
            let mut query = |line: String| cmd(&line).query::<Vec<i64>>(server).unwrap();
            let units = if let Some(units) = sketch_units {
                units
            } else if key.ends_with("throttle") {
                let reply = query(format!("CL.THROTTLE {key} {THROTTLE} 0"));
                (reply[1] - reply[2]) as u64
            } else {
                LIMIT - query(format!("RL.PEEK {key} {RULE} WITHINFO"))[1] as u64
            };
            assert!(expected.contains(&units), "{key} has {units} units, expected {expected:?}");
        }
    }

    /// Returns the item count and the minimum unit count.
    pub fn get_totals(&self) -> (usize, u64) {
        let units = self.units.values().map(RangeInclusive::start);
        (self.items.values().map(Vec::len).sum(), units.sum())
    }
}
