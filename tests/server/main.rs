//! Black-box tests of the module, on real servers that they start themselves.

mod clocks;
mod definitions;
mod filter;
mod harness;
mod introspection;
mod limiter;
mod production;
mod redisbloom;
mod settings;
mod sketches;
