//! Bloomgate: Bloom filters and an exact sliding-window rate limiter inside Redis.
//!
//! | Module | Purpose | Dependencies |
//! |---|---|---|
//! | [`base`] | Time, memory, encoding and the processor | nothing else |
//! | [`args`] | Reading arguments, and errors | no Redis |
//! | [`filter`] | Membership filters: their layouts, windows and dumps | no Redis |
//! | [`limiter`] | The sliding log, its decisions, GCRA and their encoding | no Redis |
//! | [`sketch`] | Count-min sketches, top-k and t-digests | no Redis |
//! | [`host`] | A safe layer over the server's module API | no filter or limiter |
//! | [`commands`] | The command groups, which connect the cores to the host | all of these |
//!
//! The cores take time and seeds as arguments, so their tests need neither sleep nor a server.

pub mod args;
pub mod base;
pub mod commands;
pub mod filter;
pub mod host;
pub mod limiter;
pub mod sketch;

#[cfg(all(feature = "server-allocator", not(test)))]
export_module!(commands::Bloomgate);
