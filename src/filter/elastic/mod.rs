//! The `elastic` layout: a filter whose memory is proportional to its item count.
//!
//! It is a set of fingerprints. With n fingerprints of L bits the false-positive rate is n / 2^L,
//! and sorted they need only about L − log2 n + 2 bits each (Carter, Floyd, Gill, Markowsky and
//! Wegman, 1978). Unlike a Bloom filter's bits, fingerprints can be moved, timestamped and removed.
//!
//! ```text
//! compact   up to 4,096 fingerprints of the first table in one allocation, the first few inline
//! full      up to five tables, each with longer fingerprints and about 64 times the capacity
//!   page    180 to 400 fingerprints in one allocation; pages grow, split and merge one at a time
//! ```
//!
//! An item is hashed once, and each table's fingerprint is a prefix of that hash. New items go to
//! the first table that is below its capacity. With a window, each entry also has an age in
//! generations.
//!
//! Only the set is stored, digested and replicated. The encoding and the page boundaries are not,
//! so they may differ between two servers with the same filter.
//!
//! Rejected: a single table whose remainders lose a bit at each doubling, as in a quotient filter,
//! because its rate doubles too; and the existing crates, which resize in one step or fix the hash
//! function.

mod add;
mod bits;
mod chunk;
mod compact;
mod construct;
mod copies;
mod counting;
mod dump;
mod duplicates;
mod fields;
mod filter;
mod full;
mod merge;
mod overfill;
mod page;
mod params;
mod report;
mod set;
mod table;

pub use counting::CountingElastic;
pub use duplicates::MAX_COPIES;
pub use filter::Elastic;
