//! RedisBloom's settings for cuckoo filters, under its own names.

use std::ffi::CStr;
use std::ops::RangeInclusive;

use crate::args::parse_u64;
use crate::filter::MAX_EXPANSION;
use crate::host::Setting;

pub const MAX_CAPACITY: u64 = 1 << 30;
pub const BUCKET_SIZES: RangeInclusive<u64> = 1..=255;
pub const ITERATIONS: RangeInclusive<u64> = 1..=65535;
pub const EXPANSIONS: RangeInclusive<u64> = 0..=MAX_EXPANSION as u64;

pub static BUCKET_SIZE: Setting = define_setting(
    c"cf-bucket-size",
    2,
    |text| parse_in_range(text, BUCKET_SIZES),
    "must be an integer in the range [1, 255]",
);

pub static INITIAL_SIZE: Setting = define_setting(
    c"cf-initial-size",
    1024,
    |text| parse_in_range(text, 4..=MAX_CAPACITY),
    "must be an integer in the range [4, 1073741824]",
);

pub static MAX_ITERATIONS: Setting = define_setting(
    c"cf-max-iterations",
    20,
    |text| parse_in_range(text, ITERATIONS),
    "must be an integer in the range [1, 65535]",
);

pub static EXPANSION_FACTOR: Setting = define_setting(
    c"cf-expansion-factor",
    1,
    |text| parse_in_range(text, EXPANSIONS),
    "must be an integer in the range [0, 32768]",
);

pub static MAX_EXPANSIONS: Setting = define_setting(
    c"cf-max-expansions",
    32,
    |text| parse_in_range(text, 1..=65536),
    "must be an integer in the range [1, 65536]",
);

#[inline]
pub fn get_max_layers() -> usize {
    MAX_EXPANSIONS.get() as usize
}

const fn define_setting(
    name: &'static CStr,
    default: u64,
    parse: fn(&[u8]) -> Option<u64>,
    requirement: &'static str,
) -> Setting {
    Setting { unprefixed_name: Some(name), ..Setting::new(name, default, parse, requirement) }
}

fn parse_in_range(text: &[u8], range: RangeInclusive<u64>) -> Option<u64> {
    parse_u64(text).filter(|number| range.contains(number))
}
