//! Shared by all cores. Nothing here depends on Redis, a filter or a limiter.

pub mod bits;
pub mod codec;
pub mod cpu;
pub mod glob;
pub mod hash;
pub mod memory;
pub mod packed;
pub mod rdb;
pub mod time;
