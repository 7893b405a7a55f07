//! The one implementation of each operation that `BF.*` and `CF.*` share, and the filters' data types.
//!
//! A handler takes a [`FilterKind`], which selects the layouts, commands, events and error texts.

pub mod bulk;
pub mod clear;
pub mod create;
pub mod create_options;
pub mod definitions;
pub mod dump;
mod errors;
pub mod insert;
pub mod jobs;
mod kind;
pub mod layouts;
pub mod lookup;
mod native_type;
pub mod parse;
mod redisbloom_type;
pub mod replicate;
pub mod settings;
pub mod shared_options;
pub mod stats;
pub mod watch;
pub mod window;

pub use errors::{EXISTS, INVALID_REPLAYED_COMMAND, NOT_FOUND};
pub use kind::FilterKind;
pub(super) use native_type::NativeType;
pub(super) use redisbloom_type::RedisBloomType;
