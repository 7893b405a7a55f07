//! Converts [`ArgSpec`]s to the C structs that the server takes for `COMMAND DOCS`.

use std::ffi::CStr;
use std::ptr::null;

use redis_module::raw::{self, RedisModuleCommandArg, RedisModuleCommandArgType};

use crate::args::{ArgSpec, ArgType};

fn to_raw_type(kind: ArgType) -> RedisModuleCommandArgType {
    match kind {
        ArgType::Key(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY,
        ArgType::String => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
        ArgType::Integer => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
        ArgType::Double => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
        ArgType::Flag => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
        ArgType::OneOf => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
        ArgType::Block => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
    }
}

/// Owns the C arrays that describe a command, until the server has copied them.
#[derive(Default)]
pub(super) struct RawArgSpecs(Vec<Vec<RedisModuleCommandArg>>);

impl RawArgSpecs {
    /// Returns an array terminated by a zeroed entry, or null if `specs` is empty.
    pub(super) fn convert(&mut self, specs: &[ArgSpec]) -> *mut RedisModuleCommandArg {
        if specs.is_empty() {
            return std::ptr::null_mut();
        }
        // SAFETY: the fields are integers and raw pointers.
        let terminator: RedisModuleCommandArg = unsafe { std::mem::zeroed() };
        let convert_spec = |arg: &ArgSpec| RedisModuleCommandArg {
            name: arg.name.as_ptr(),
            type_: to_raw_type(arg.kind),
            key_spec_index: if let ArgType::Key(spec) = arg.kind { spec.into() } else { -1 },
            token: arg.token.map_or(null(), CStr::as_ptr),
            flags: (u32::from(arg.is_optional) * raw::REDISMODULE_CMD_ARG_OPTIONAL
                + u32::from(arg.is_repeated) * raw::REDISMODULE_CMD_ARG_MULTIPLE)
                as _,
            subargs: self.convert(arg.subargs),
            ..terminator
        };
        let mut array: Vec<_> = specs.iter().map(convert_spec).chain([terminator]).collect();
        let start = array.as_mut_ptr();
        self.0.push(array);
        start
    }
}
