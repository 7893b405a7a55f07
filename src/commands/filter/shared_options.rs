//! The creation options that `BF.*` and `CF.*` share.

use super::create_options::CreateOptions;
use crate::args::{ArgSpec, OptionTable, Result, parse_duration, parse_i64};
use crate::base::time::DurationMillis;
use crate::filter::{MAX_TIME, Seed};

#[derive(Clone, Copy)]
pub enum SharedOption {
    Window,
    /// `EX` or `PX`, with its unit.
    Ttl(DurationMillis),
    Seed,
}

pub const SHARED_OPTIONS: OptionTable<SharedOption> = OptionTable(&[
    (SharedOption::Window, ArgSpec::string(c"duration").with_token(c"WINDOW")),
    (SharedOption::Ttl(DurationMillis::SECOND), ArgSpec::integer(c"seconds").with_token(c"EX")),
    (
        SharedOption::Ttl(DurationMillis::MILLISECOND),
        ArgSpec::integer(c"milliseconds").with_token(c"PX"),
    ),
    (SharedOption::Seed, ArgSpec::string(c"hex").with_token(c"SEED")),
]);

impl SharedOption {
    /// Stores the option in `create_options`. `value` is the argument after its keyword.
    pub fn parse_value(self, value: Option<&[u8]>, create_options: &mut CreateOptions) -> Result {
        match self {
            Self::Window => {
                let message =
                    c"ERR WINDOW must be a duration from 1 ms to 3660 days, such as 60, 500ms or 24h";
                create_options.window = Some(parse_duration(value, message)?.duration());
            }
            Self::Ttl(_) if create_options.ttl.is_some() => {
                return Err(c"ERR give only one EX or PX".into());
            }
            Self::Ttl(unit) => {
                let millis = value.and_then(|arg| parse_i64(arg)?.checked_mul(unit.0));
                let millis = millis.filter(|millis| (1..=MAX_TIME.0).contains(millis));
                create_options.ttl = Some(DurationMillis(
                    millis.ok_or(c"ERR EX and PX must be positive integers, of at most 2^53 ms")?,
                ));
            }
            Self::Seed => {
                let seed = value.and_then(|arg| hex::FromHex::from_hex(arg).ok());
                create_options.seed = Some(Seed(seed.ok_or(c"ERR SEED must be 32 hex digits")?));
            }
        }
        Ok(())
    }
}
