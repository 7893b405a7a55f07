//! The stored and replicated format, and its only decoder. `docs/formats.md` describes it.
//!
//! A record is a tag byte followed by LEB128 integers. Every timestamp but the first is relative, so
//! a bound on each field bounds all later arithmetic, and any state that decodes can be encoded again.

mod buckets;
mod change;
mod chunk;
mod decode;
mod fields;
mod ids;

pub use change::{ChangeRecord, encode_change};
pub use chunk::save_chunks;
pub use decode::{Record, RecordError, load_chunk};
