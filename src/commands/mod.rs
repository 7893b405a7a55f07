//! The command layer. Each directory except `filter` and `sketch` is a command group.
//!
//! Every handler has the same steps: parse, open the key, evaluate, store, replicate, reply.

pub mod bf;
pub mod cf;
pub mod cl;
mod cms;
pub mod definitions;
mod dump_payload;
pub mod filter;
mod group;
mod module;
mod persistence;
pub mod rl;
mod sketch;
mod tdigest;
mod topk;
mod verdicts;
mod write_origin;

pub use module::{Bloomgate, apply_load_arguments};
