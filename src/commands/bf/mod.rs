//! The `BF.*` commands.

mod describe;
mod insert;
pub mod merge;
pub mod parse;
pub mod replayed;
mod table;

pub(super) use table::COMMAND_GROUP;
