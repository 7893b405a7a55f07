//! The streams of a data type's callbacks: RDB, AOF rewrite and digest.

use std::ffi::CStr;

use redis_module::raw::{RedisModuleDigest, RedisModuleIO};

use super::memory::PayloadEstimator;
use super::string::{Arg, ArgList, PropagatedArg};
use crate::base::rdb::{RdbRead, RdbWrite};

/// An RDB file or a `RESTORE` payload: untrusted and possibly truncated. A failed read returns
/// `None`.
pub struct RdbReader(*mut RedisModuleIO, PayloadEstimator);

impl RdbReader {
    pub(super) fn new(io: *mut RedisModuleIO) -> Self {
        Self(io, PayloadEstimator::new())
    }

    /// The estimated memory that the `RESTORE` payload read so far takes.
    pub fn estimate_payload_bytes(&self) -> u64 {
        self.1.get_allocated_bytes()
    }

    fn check_io_error<T>(&self, value: T) -> Option<T> {
        // SAFETY: the stream is live for the callback.
        (unsafe { api!(RedisModule_IsIOError)(self.0) } == 0).then_some(value)
    }
}

impl RdbRead for RdbReader {
    fn read_u64(&mut self) -> Option<u64> {
        // SAFETY: the stream is live for the callback.
        self.check_io_error(unsafe { api!(RedisModule_LoadUnsigned)(self.0) })
    }

    fn read_f64(&mut self) -> Option<f64> {
        // SAFETY: the stream is live for the callback.
        self.check_io_error(unsafe { api!(RedisModule_LoadDouble)(self.0) })
    }

    /// Takes ownership of the server's buffer, so a large string is never in memory twice.
    fn read_bytes(&mut self) -> Option<Box<[u8]>> {
        let mut length = 0;
        // SAFETY: the stream is live for the callback. A non-null buffer has `length` bytes and is
        // owned by the caller. It is from the server's allocator, which is Rust's global allocator
        // under the `server-allocator` feature.
        unsafe {
            let start = api!(RedisModule_LoadStringBuffer)(self.0, &mut length).cast::<u8>();
            if start.is_null() {
                return None;
            }
            let buffer = std::ptr::slice_from_raw_parts_mut(start, length);
            self.1.record_string(&*buffer);
            // An empty box frees nothing, so it cannot own the buffer.
            if cfg!(feature = "server-allocator") && length > 0 {
                return Some(Box::from_raw(buffer));
            }
            let copy = Box::from(&*buffer);
            api!(RedisModule_Free)(start.cast());
            Some(copy)
        }
    }
}

pub struct RdbWriter(pub(super) *mut RedisModuleIO);

impl RdbWrite for RdbWriter {
    fn write_u64(&mut self, value: u64) {
        // SAFETY: the stream is live for the callback.
        unsafe { api!(RedisModule_SaveUnsigned)(self.0, value) }
    }

    fn write_f64(&mut self, value: f64) {
        // SAFETY: the stream is live for the callback.
        unsafe { api!(RedisModule_SaveDouble)(self.0, value) }
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        // Redis 6.2 tries `strtoll` on up to 11 bytes, which reads on until it meets a NUL.
        let mut terminated = [0; 12];
        let bytes = if bytes.len() < terminated.len() {
            terminated[..bytes.len()].copy_from_slice(bytes);
            &terminated[..bytes.len()]
        } else {
            bytes
        };
        // SAFETY: the stream is live for the callback, and the server only reads the bytes.
        unsafe { api!(RedisModule_SaveStringBuffer)(self.0, bytes.as_ptr().cast(), bytes.len()) }
    }
}

/// Receives the commands that rebuild one key. The server adds the key's expiry afterwards.
pub struct AofWriter {
    pub(super) io: *mut RedisModuleIO,
    pub(super) key: Arg,
}

impl AofWriter {
    /// Emits `command key operands...`.
    pub fn emit(&mut self, command: &CStr, operands: &[PropagatedArg]) {
        let (emit, format) = (api!(RedisModule_EmitAOF), c"sv".as_ptr());
        let list: ArgList = operands.iter().copied().collect();
        let (start, count) = (list.strings.as_ptr(), list.strings.len());
        // SAFETY: `s` takes a string, even one on the server's stack as this key is; `v` takes an
        // array of live strings and its length.
        unsafe { emit(self.io, command.as_ptr(), format, self.key.0, start, count) }
    }
}

/// A value's input to `DEBUG DIGEST`. The digest depends on the order and the boundaries of the
/// writes.
pub struct Digest(pub(super) *mut RedisModuleDigest);

impl RdbWrite for Digest {
    fn write_u64(&mut self, value: u64) {
        self.write_bytes(&value.to_le_bytes());
    }

    fn write_f64(&mut self, value: f64) {
        self.write_bytes(&value.to_le_bytes());
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        let add = api!(RedisModule_DigestAddStringBuffer);
        // SAFETY: the digest is live for the callback, and the server only reads the bytes.
        unsafe { add(self.0, bytes.as_ptr().cast(), bytes.len()) }
    }
}
