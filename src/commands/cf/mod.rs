//! The `CF.*` commands: filters that count copies and can delete.

mod cuckoo_type;
mod delete;
mod describe;
mod insert;
pub mod parse;
pub mod replayed;
mod table;

pub(super) use table::COMMAND_GROUP;
