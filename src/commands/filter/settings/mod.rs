//! The filters' settings. Those in this file apply to both `BF.*` and `CF.*`.

pub mod bloom;
pub mod cuckoo;

use super::layouts::{LAYOUTS, LayoutEntry, find_layout_index};
use crate::args::{Result, is_keyword, parse_f64};
use crate::filter::{MAX_ERROR_RATE, MIN_ERROR_RATE};
use crate::host::Setting;

pub static ERROR_RATE: Setting = Setting {
    unprefixed_name: Some(c"bf-error-rate"),
    format: |bits| f64::from_bits(bits).to_string(),
    ..Setting::new(
        c"error-rate",
        0.01_f64.to_bits(),
        |text| parse_error_rate(text).ok().map(f64::to_bits),
        "must be a number from 1e-20 to below 1",
    )
};

const AUTO: u64 = u64::MAX;

pub static LAYOUT: Setting = Setting {
    format: |_| get_default_layout().map_or("auto", |layout| layout.name).into(),
    ..Setting::new(c"layout", AUTO, parse_layout, "must be auto, elastic, blocked or redisbloom")
};

fn parse_layout(text: &[u8]) -> Option<u64> {
    if is_keyword(text, "auto") { Some(AUTO) } else { Some(find_layout_index(text)? as u64) }
}

pub fn get_default_error_rate() -> f64 {
    f64::from_bits(ERROR_RATE.get())
}

/// `None` for `auto`.
pub fn get_default_layout() -> Option<&'static LayoutEntry> {
    LAYOUTS.get(LAYOUT.get() as usize).copied()
}

/// Whether new values must be readable by RedisBloom 8.8, and use its defaults.
pub fn is_redisbloom_layout() -> bool {
    get_default_layout().is_some_and(LayoutEntry::is_redisbloom)
}

/// Accepts any rate that RedisBloom accepts, including those below [`MIN_ERROR_RATE`].
pub fn parse_redisbloom_error_rate(arg: &[u8]) -> Result<f64> {
    let rate = parse_f64(arg).ok_or(c"ERR bad error rate")?;
    if rate <= 0.0 || rate >= 1.0 {
        return Err(c"ERR error rate must be in the range (0.000000, 1.000000)".into());
    }
    Ok(rate.min(MAX_ERROR_RATE))
}

pub fn check_min_error_rate(rate: f64) -> Result<f64> {
    if rate < MIN_ERROR_RATE {
        return Err(c"ERR error rate must be at least 1e-20".into());
    }
    Ok(rate)
}

pub fn parse_error_rate(arg: &[u8]) -> Result<f64> {
    check_min_error_rate(parse_redisbloom_error_rate(arg)?)
}
