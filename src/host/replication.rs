//! Propagates a command's effects to replicas and the AOF.

use core::fmt::NumBuffer;
use std::ffi::CStr;
use std::sync::OnceLock;

use super::OK;
use super::context::CommandContext;
use super::string::{ArgList, OwnedString, PropagatedArg};
use crate::args::{Error, Result};

/// A command that writes are propagated as. The server cannot propagate one that `rename-command`
/// has hidden, so a handler calls [`CommandContext::check_propagatable`] before it changes
/// anything.
pub struct PropagatedCommand {
    name: &'static CStr,
    exists: OnceLock<bool>,
}

impl PropagatedCommand {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, exists: OnceLock::new() }
    }

    pub fn name(&self) -> &'static CStr {
        self.name
    }
}

impl CommandContext<'_> {
    /// Returns an error unless `target` can be replicated.
    #[inline]
    pub fn check_propagatable(&self, target: &PropagatedCommand) -> Result {
        if *target.exists.get_or_init(|| self.has_command(target.name)) {
            return Ok(());
        }
        Err(Error::from_format(format_args!(
            "ERR this write reaches replicas and the AOF as {}, which rename-command has hidden",
            target.name.to_string_lossy()
        )))
    }

    #[cold]
    fn has_command(&self, name: &CStr) -> bool {
        let mut name = OwnedString::new(name.to_bytes());
        // SAFETY: the context is live, and the array has one string. No target takes keys without
        // arguments, so the call allocates nothing, and `errno` tells why it found none.
        unsafe { api!(RedisModule_GetCommandKeys)(self.server.as_ptr(), &mut name.0, 1, &mut 0) };
        std::io::Error::last_os_error().kind() != std::io::ErrorKind::NotFound
    }

    /// Replicates the command verbatim. Correct only if its effect depends on nothing but its
    /// arguments and its key.
    ///
    /// Every change must be replicated even with no replica: that increments the dirty counter,
    /// which triggers `save` points.
    #[inline]
    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is live for the call.
        unsafe { api!(RedisModule_ReplicateVerbatim)(self.server.as_ptr()) };
    }

    /// Replicates `target` with `args`, after [`Self::check_propagatable`] has accepted it. For a
    /// key and up to three more arguments the module allocates nothing, which saves about 100 ns
    /// over [`Self::replicate_list`].
    #[inline(always)]
    pub fn replicate<const N: usize>(&self, target: &PropagatedCommand, args: [PropagatedArg; N]) {
        /// Passes `$key` as format `s`, and each `$bytes` as format `b`.
        macro_rules! replicate {
            ($format:literal, $key:ident $(, $bytes:ident)*) => {{
                $(
                    // The server would make two allocations for an integer of format `l`.
                    let mut digits = NumBuffer::new();
                    let $bytes = $bytes.to_bytes(&mut digits);
                )*
                let (ctx, name) = (self.server.as_ptr(), target.name.as_ptr());
                // SAFETY: `s` takes a live module string, and `b` a pointer and a `size_t` length.
                unsafe {
                    api!(RedisModule_Replicate)(
                        ctx, name, $format.as_ptr(), $key.0 $(, $bytes.as_ptr(), $bytes.len())*
                    )
                }
            }};
        }
        let status = match *args.as_slice() {
            [PropagatedArg::Arg(key)] => replicate!(c"s", key),
            [PropagatedArg::Arg(key), a] => replicate!(c"sb", key, a),
            [PropagatedArg::Arg(key), a, b] => replicate!(c"sbb", key, a, b),
            [PropagatedArg::Arg(key), a, b, c] => replicate!(c"sbbb", key, a, b, c),
            _ => return self.replicate_list(target, args),
        };
        assert_eq!(status, OK, "the server cannot replicate {:?}", target.name);
    }

    /// Replicates `target` with any number of arguments.
    #[inline]
    pub fn replicate_list<'w>(
        &self,
        target: &PropagatedCommand,
        args: impl IntoIterator<Item = PropagatedArg<'w>>,
    ) {
        self.replicate_arg_list(target, &args.into_iter().collect());
    }

    /// [`Self::replicate_list`], for a caller that produces its arguments one at a time.
    #[inline]
    pub fn replicate_arg_list(
        &self,
        target: &PropagatedCommand,
        ArgList { strings, .. }: &ArgList,
    ) {
        let (ctx, name) = (self.server.as_ptr(), target.name.as_ptr());
        // SAFETY: `v` takes an array of live strings and its length.
        let status = unsafe {
            api!(RedisModule_Replicate)(ctx, name, c"v".as_ptr(), strings.as_ptr(), strings.len())
        };
        assert_eq!(status, OK, "the server cannot replicate {:?}", target.name);
    }
}
