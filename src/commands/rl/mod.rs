//! The `RL.*` commands.
//!
//! A decision depends on the clock, so it is never replicated. A handler gets a
//! [`Change`](crate::limiter::Change) from the core, applies it, and replicates it as `RL.APPLY`,
//! which applies it again through the same function.
//!
//! Handlers read the clock after they open their keys. Opening a key can expire it, and a call with
//! an earlier timestamp could then be admitted without the history that has just been deleted.

mod acquire;
mod adjust;
mod batch;
mod call;
mod commit;
mod data_type;
mod decide;
mod errors;
mod info;
mod jobs;
mod options;
pub mod parse;
pub mod policies;
mod replay;
mod reply;
pub mod request;
mod request_parser;
mod rule_parser;
mod stats;
mod table;
mod wait_queue;
pub mod waiters;

pub(super) use table::COMMAND_GROUP;
