//! Writing replies, in the client's protocol.

use std::ffi::{CStr, c_int};

use redis_module::raw;

use super::server_context::ServerContext;
use crate::args::Error;

/// Each method appends one value, or the header of an aggregate.
#[derive(Clone, Copy)]
pub struct Reply<'call>(pub(super) ServerContext<'call>);

/// Calls a reply function on the running command's context.
macro_rules! send {
    ($reply:expr, $function:ident $(, $argument:expr)*) => {{
        // SAFETY: the context is live for the call, and the server copies the arguments.
        unsafe { api!($function)($reply.0.as_ptr() $(, $argument)*) };
    }};
}

impl Reply<'_> {
    /// Always false on Redis 6.2, which does not report it, and has no map or boolean reply either.
    #[inline]
    pub fn is_resp3(self) -> bool {
        // SAFETY: the context is live for the call.
        let flags = unsafe { api!(RedisModule_GetContextFlags)(self.0.as_ptr()) };
        flags as u32 & raw::REDISMODULE_CTX_FLAGS_RESP3 != 0
    }

    pub fn send_ok(self) {
        self.send_status(c"OK");
    }

    pub fn send_status(self, text: &CStr) {
        send!(self, RedisModule_ReplyWithSimpleString, text.as_ptr());
    }

    pub fn send_error(self, error: &Error) {
        let text = match error {
            Error::Static(text) => text,
            Error::Formatted(text) => &**text,
            Error::Arity => c"ERR wrong number of arguments",
        };
        send!(self, RedisModule_ReplyWithError, text.as_ptr());
    }

    #[inline]
    pub fn send_i64(self, value: i64) {
        send!(self, RedisModule_ReplyWithLongLong, value);
    }

    /// Saturates at the protocol's largest integer.
    #[inline]
    pub fn send_u64(self, value: u64) {
        self.send_i64(i64::try_from(value).unwrap_or(i64::MAX));
    }

    pub fn send_f64(self, value: f64) {
        // Redis 6.2 prints the sign bit of a NaN, and clients cannot parse `-nan`.
        let value = if value.is_nan() { value.abs() } else { value };
        send!(self, RedisModule_ReplyWithDouble, value);
    }

    pub fn send_bytes(self, bytes: &[u8]) {
        send!(self, RedisModule_ReplyWithStringBuffer, bytes.as_ptr().cast(), bytes.len());
    }

    #[inline]
    pub fn send_bytes_or_null(self, bytes: Option<&[u8]>) {
        bytes.map_or_else(|| self.send_null(), |bytes| self.send_bytes(bytes));
    }

    /// Pairs of a map, with simple strings as names.
    pub fn send_named_counts(self, pairs: &[(&CStr, u64)]) {
        for &(name, count) in pairs {
            self.send_status(name);
            self.send_u64(count);
        }
    }

    pub fn send_null(self) {
        send!(self, RedisModule_ReplyWithNull);
    }

    #[inline]
    pub fn begin_array(self, length: usize) {
        send!(self, RedisModule_ReplyWithArray, length as _);
    }

    /// A flat array under RESP2.
    pub fn begin_map(self, pairs: usize) {
        match optional_api!(RedisModule_ReplyWithMap) {
            Some(_) => send!(self, RedisModule_ReplyWithMap, pairs as _),
            None => self.begin_array(2 * pairs),
        }
    }

    /// Booleans under RESP3, and 0 or 1 under RESP2.
    #[inline]
    pub fn send_booleans(self, values: impl IntoIterator<Item = bool>) {
        let values = values.into_iter();
        match optional_api!(RedisModule_ReplyWithBool) {
            Some(send_boolean) => values.for_each(|value| {
                // SAFETY: the context is live for the call.
                unsafe { send_boolean(self.0.as_ptr(), c_int::from(value)) };
            }),
            None => values.for_each(|value| self.send_i64(value.into())),
        }
    }
}
