//! The fuzz targets, as plain functions that both libFuzzer and a seeded test can call.
//!
//! Random bytes almost never decode, so a target builds a valid value, mutates its serialized form
//! and recomputes the checksums. If the decoder accepts the result, the value must be usable and
//! must survive a save and load unchanged.
//!
//! Each `run` returns the number of mutated inputs that were accepted, so that the seeded test can
//! check that it exercises the code behind the validators.

pub mod arguments;
pub mod elastic;
pub mod filter;
pub mod limiter;
mod mutation;
pub mod sketch;

use bloomgate::base::memory::FixedLimits;
use bloomgate::base::time::UnixMillis;

/// Small enough for a run to take microseconds.
const MAX_FILTER_BYTES: u64 = 2048;

const MEMORY_LIMIT: FixedLimits = FixedLimits::with_max_value_bytes(MAX_FILTER_BYTES);

fn to_unix_millis(time_ms: u64) -> UnixMillis {
    UnixMillis(time_ms as i64)
}
