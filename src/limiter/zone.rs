//! Time zones, as the numbers by which requests and stored records identify them.

use std::sync::LazyLock;

use foldhash::HashMap;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use xxhash_rust::xxh3::xxh3_64;

/// Longer than any IANA name.
const MAX_NAME_BYTES: usize = 64;

/// 0 for UTC by default, the offset in seconds plus 2^17 for a fixed offset, and for an IANA zone
/// 2^40 plus the low 40 bits of the XXH3-64 of its lower-case name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ZoneId(pub u64);

/// The database is compiled in, so that all servers agree whatever their systems have.
static IANA_NAMES: LazyLock<HashMap<ZoneId, Box<str>>> = LazyLock::new(|| {
    let to_entry = |name: &str| (ZoneId::hash_name(name), name.into());
    TimeZoneDatabase::bundled().available().map(|name| to_entry(name.as_str())).collect()
});

/// The id for each name, in its usual letter case and in lower case.
static IANA_IDS: LazyLock<HashMap<Box<[u8]>, ZoneId>> = LazyLock::new(|| {
    let to_entries = |(&id, name): (&ZoneId, &str)| {
        [(name.as_bytes().into(), id), (name.as_bytes().to_ascii_lowercase().into(), id)]
    };
    IANA_NAMES.iter().flat_map(|(id, name)| to_entries((id, name))).collect()
});

impl ZoneId {
    pub const MAX: ZoneId = ZoneId(2 * ZoneId::NAME_BASE - 1);
    const OFFSET_BASE: i64 = 1 << 17;
    const NAME_BASE: u64 = 1 << 40;

    /// Parses an IANA name in any letter case, or an offset such as `+09:00`.
    #[inline]
    pub fn parse(name: &[u8]) -> Option<ZoneId> {
        // jiff's parser also accepts POSIX rules, in which UTC+9 means nine hours behind UTC.
        if let [b'+' | b'-', ..] = name {
            let zone =
                DateTimeParser::new().parse_time_zone_with(&TimeZoneDatabase::none(), name).ok()?;
            return Some(ZoneId(
                (ZoneId::OFFSET_BASE + i64::from(zone.to_fixed_offset().ok()?.seconds())) as u64,
            ));
        }
        if name.len() > MAX_NAME_BYTES {
            return None;
        }
        IANA_IDS.get(name).or_else(|| IANA_IDS.get(&*name.to_ascii_lowercase())).copied()
    }

    fn hash_name(name: &str) -> ZoneId {
        ZoneId(
            ZoneId::NAME_BASE + xxh3_64(name.to_ascii_lowercase().as_bytes()) % ZoneId::NAME_BASE,
        )
    }

    /// Returns `None` for a fixed offset.
    #[inline]
    pub fn iana_name(self) -> Option<&'static str> {
        IANA_NAMES.get(&self).map(|name| &**name)
    }

    /// Returns UTC for an id that names no zone.
    pub fn to_time_zone(self) -> TimeZone {
        let zone = if self.0 >= ZoneId::NAME_BASE {
            self.iana_name().and_then(|name| TimeZoneDatabase::bundled().get(name).ok())
        } else {
            let seconds = i32::try_from(self.0 as i64 - ZoneId::OFFSET_BASE).ok();
            seconds
                .filter(|_| self.0 != 0)
                .and_then(|seconds| Offset::from_seconds(seconds).ok())
                .map(TimeZone::fixed)
        };
        zone.unwrap_or(TimeZone::UTC)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_zone_is_found_again_by_its_id() {
        let database = TimeZoneDatabase::bundled();
        let names = database.available().map(|name| name.as_str().to_owned());
        for name in names.chain(["+09:00", "-03:30", "+25:59"].map(String::from)) {
            let parse_offset = |_| DateTimeParser::new().parse_time_zone(&name);
            let expected = database.get(&name).or_else(parse_offset).unwrap();
            assert_eq!(
                ZoneId::parse(name.to_uppercase().as_bytes()).unwrap().to_time_zone(),
                expected,
                "{name}"
            );
        }
        assert_eq!(ZoneId::default().to_time_zone(), TimeZone::UTC);
    }

    #[test]
    fn stored_zone_ids_are_pinned() {
        let ids = ["Europe/Berlin", "+09:00"].map(|name| ZoneId::parse(name.as_bytes()).unwrap().0);
        assert_eq!(ids, [2_059_599_188_401, 131_072 + 32_400]);
    }
}
