//! The declaration of a command, and of a table of commands.

use std::ffi::{CStr, c_int};

use redis_module::raw::{RedisModuleCtx, RedisModuleString};

use super::dispatch::on_command;
use crate::args::{ArgSpec, Result};
use crate::host::{CommandContext, Keyspace};

/// Sends the reply if it returns `Ok`. The dispatcher sends an `Err` as an error reply.
pub type Handler = fn(&CommandContext, &mut Keyspace) -> Result;

pub struct Command {
    pub(super) name: &'static CStr,
    pub(super) handler: Handler,
    pub(super) arity: i32,
    pub(super) access: Access,
    pub(super) keys: KeyArgs,
    pub(super) is_fast: bool,
    pub(super) may_block: bool,
    pub(super) returns_stored_data: bool,
    pub(super) summary: &'static CStr,
    pub(super) complexity: &'static CStr,
    pub(super) syntax: fn() -> Vec<ArgSpec>,
}

impl Command {
    /// A fast command whose first argument is its key. `name` is in lower case. `arity` counts the
    /// command name too, and is negative for a minimum.
    pub const fn new(name: &'static CStr, handler: Handler, arity: i32, access: Access) -> Self {
        let (keys, is_fast) = (KeyArgs::First, true);
        Self {
            name,
            handler,
            arity,
            access,
            keys,
            is_fast,
            may_block: false,
            returns_stored_data: false,
            summary: c"",
            complexity: c"O(1)",
            syntax: Vec::new,
        }
    }

    pub const fn keys(self, keys: KeyArgs) -> Self {
        Self { keys, ..self }
    }

    /// Assigns the ACL category `@slow` instead of `@fast`.
    pub const fn slow(self) -> Self {
        Self { is_fast: false, ..self }
    }

    /// Puts it in the ACL categories `@blocking` and `@slow`, like `BLPOP`.
    pub const fn blocking(self) -> Self {
        Self { may_block: true, ..self.slow() }
    }

    /// Gives a write the `ACCESS` key flag, as `INCRBY` has, so that it needs read permission too.
    pub const fn returns_stored_data(self) -> Self {
        Self { returns_stored_data: true, ..self }
    }

    pub const fn summary(self, summary: &'static CStr) -> Self {
        Self { summary, ..self }
    }

    pub const fn complexity(self, complexity: &'static CStr) -> Self {
        Self { complexity, ..self }
    }

    pub const fn syntax(self, syntax: fn() -> Vec<ArgSpec>) -> Self {
        Self { syntax, ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// A read whose reply can change with time alone, so that clients must not cache it.
    NondeterministicRead,
    /// A write that may allocate memory, so the server rejects it above `maxmemory`.
    Write,
    /// A write that needs no more memory.
    WriteAllowOom,
    /// It changes the configuration or can return the name of any key, as `CONFIG` and `SLOWLOG` do.
    Admin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyArgs {
    None,
    First,
    /// `numkeys key [key ...]`
    Counted,
    /// `destination numkeys source [source ...]`
    FirstAndCounted,
    /// `key value [key value ...]`
    Paired,
}

/// Builds a table of [`CommandEntry`] from [`Command`]s.
///
/// The server passes no user data to a command function, so each command gets its own.
#[macro_export]
macro_rules! commands {
    ($($command:expr),* $(,)?) => {
        &[$({
            struct ThisRow;
            impl $crate::host::CommandDefinition for ThisRow {
                const COMMAND: &'static $crate::host::Command = &$command;
            }
            $crate::host::CommandEntry::of::<ThisRow>()
        }),*]
    };
}

/// One row of [`commands!`], as a type.
pub trait CommandDefinition {
    const COMMAND: &'static Command;
}

/// A command, with the function by which the server calls it.
pub struct CommandEntry {
    pub(super) command: &'static Command,
    pub(super) function:
        unsafe extern "C" fn(*mut RedisModuleCtx, *mut *mut RedisModuleString, c_int) -> c_int,
}

impl CommandEntry {
    pub const fn of<R: CommandDefinition>() -> Self {
        Self { command: R::COMMAND, function: on_command::<R> }
    }

    pub fn name(&self) -> &'static CStr {
        self.command.name
    }
}
