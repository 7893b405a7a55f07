//! Compatibility with RedisBloom: its replies, stored data, command streams and clients.

mod clients;
mod old_encodings;
mod peer;
mod replies;
mod samples;
mod streams;

use std::fs;

pub use replies::add_error_code;

use test_support::{Server, ServerBuilder, get_project_path, get_redisbloom_path};

pub fn read_fixture(name: &str) -> Vec<u8> {
    fs::read(get_project_path("tests/fixtures/redisbloom").join(name)).unwrap()
}

/// A server that loads RedisBloom instead of Bloomgate.
pub fn build_redisbloom_server() -> ServerBuilder {
    Server::builder().without_module().other_module(get_redisbloom_path())
}
