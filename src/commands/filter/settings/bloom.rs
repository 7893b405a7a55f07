//! The defaults of a Bloom filter's size.

use crate::args::{Result, parse_i64};
use crate::filter::MAX_EXPANSION;
use crate::host::Setting;

pub static INITIAL_SIZE: Setting = Setting {
    unprefixed_name: Some(c"bf-initial-size"),
    ..Setting::new(
        c"initial-size",
        100,
        |text| parse_capacity(text).ok(),
        "must be a positive integer",
    )
};

pub static EXPANSION_FACTOR: Setting = Setting {
    unprefixed_name: Some(c"bf-expansion-factor"),
    ..Setting::new(
        c"expansion-factor",
        2,
        |text| parse_expansion(text).ok().map(u64::from),
        "must be an integer from 0 to 32768",
    )
};

pub fn parse_capacity(arg: &[u8]) -> Result<u64> {
    match parse_i64(arg).ok_or(c"ERR bad capacity")? {
        // RedisBloom's text, though only memory bounds the capacity here.
        ..1 => Err(c"ERR capacity must be in the range [1, 1073741824]".into()),
        capacity => Ok(capacity as u64),
    }
}

pub fn parse_expansion(arg: &[u8]) -> Result<u16> {
    let factor = u16::try_from(parse_i64(arg).ok_or(c"ERR bad expansion")?).ok();
    let factor = factor.filter(|&factor| factor <= MAX_EXPANSION);
    Ok(factor.ok_or(c"ERR expansion must be in the range [0, 32768]")?)
}
