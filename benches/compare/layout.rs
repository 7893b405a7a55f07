//! The filter layouts to compare.

use crate::environment::Module;
use test_support::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Bloomgate's default for a filter that an add creates.
    Elastic,
    Blocked,
    /// Bloomgate's `redisbloom` layout.
    RedisBloomCompatible,
    RedisBloom,
}

impl Layout {
    pub fn get_module(self) -> Module {
        match self {
            Self::Elastic | Self::Blocked | Self::RedisBloomCompatible => Module::Bloomgate,
            Self::RedisBloom => Module::RedisBloom,
        }
    }

    /// Makes this the layout of the filters that adds create on `server`.
    pub fn set_as_default(self, server: &Server) {
        match self {
            Self::Blocked => server.connect().assert_ok("CONFIG SET bf.layout blocked"),
            Self::RedisBloomCompatible => {
                server.connect().assert_ok("CONFIG SET bf.layout redisbloom")
            }
            Self::Elastic | Self::RedisBloom => {}
        }
    }

    pub fn get_creation_option(self) -> &'static str {
        match self {
            Self::RedisBloomCompatible => "LAYOUT redisbloom",
            Self::Elastic => "LAYOUT elastic",
            Self::Blocked => "LAYOUT blocked",
            Self::RedisBloom => "",
        }
    }
}
