//! A command's arguments as `COMMAND DOCS` describes them, which is what `redis-cli` hints from.

use std::ffi::CStr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgType {
    /// With the index of the command's key spec that it belongs to.
    Key(u8),
    String,
    Integer,
    Double,
    Flag,
    OneOf,
    Block,
}

#[derive(Clone, Copy)]
pub struct ArgSpec {
    pub name: &'static CStr,
    pub kind: ArgType,
    pub token: Option<&'static CStr>,
    pub is_optional: bool,
    pub is_repeated: bool,
    pub subargs: &'static [ArgSpec],
}

impl ArgSpec {
    pub const KEY: Self = Self::new(c"key", ArgType::Key(0));

    pub const fn new(name: &'static CStr, kind: ArgType) -> Self {
        Self { name, kind, token: None, is_optional: false, is_repeated: false, subargs: &[] }
    }

    pub const fn string(name: &'static CStr) -> Self {
        Self::new(name, ArgType::String)
    }

    pub const fn integer(name: &'static CStr) -> Self {
        Self::new(name, ArgType::Integer)
    }

    pub const fn double(name: &'static CStr) -> Self {
        Self::new(name, ArgType::Double)
    }

    /// A keyword without a value.
    pub const fn flag(keyword: &'static CStr) -> Self {
        Self::new(keyword, ArgType::Flag).with_token(keyword)
    }

    pub const fn one_of(name: &'static CStr, subargs: &'static [Self]) -> Self {
        Self { subargs, ..Self::new(name, ArgType::OneOf) }
    }

    pub const fn block(name: &'static CStr, subargs: &'static [Self]) -> Self {
        Self { subargs, ..Self::new(name, ArgType::Block) }
    }

    pub const fn with_token(self, keyword: &'static CStr) -> Self {
        Self { token: Some(keyword), ..self }
    }

    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub const fn repeated(self) -> Self {
        Self { is_repeated: true, ..self }
    }
}
