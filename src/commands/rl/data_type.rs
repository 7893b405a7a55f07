//! The `ratelimit` data type. RDB, AOF and digest all use the same sequence of chunks.

use std::ffi::CStr;

use crate::base::memory::{HeapUsage, MemoryLimit};
use crate::base::rdb::{RdbRead, RdbValue, RdbWrite, Validation};
use crate::base::time::UnixMillis;
use crate::commands::persistence::{Persistent, declare_data_type};
use crate::host::{AofWriter, Digest, PropagatedArg, PropagatedCommand};
use crate::limiter::Limiter;
use crate::limiter::record::{load_chunk, save_chunks};

pub static APPLY: PropagatedCommand = PropagatedCommand::new(c"RL.APPLY");

declare_data_type!(LimiterType: Limiter);

impl Persistent for Limiter {
    type DataType = LimiterType;
    const TYPE_NAME: &'static CStr = c"ratelimit";
    const VERSION: i32 = 3;

    fn rewrite_aof(&self, aof: &mut AofWriter) {
        save_chunks(self, |chunk| aof.emit(APPLY.name(), &[PropagatedArg::Bytes(chunk)]));
    }

    fn write_digest(&self, digest: &mut Digest) {
        save_chunks(self, |chunk| digest.write_bytes(chunk));
    }

    /// The module's memory limits do not apply to limiters.
    fn get_restored_bytes(&self) -> u64 {
        0
    }

    fn get_timestamp(&self) -> Option<UnixMillis> {
        Some(self.clock())
    }

    fn is_expired_at(&self, now: UnixMillis) -> bool {
        self.get_expiry(Some(now)) <= now
    }
}

impl RdbValue for Limiter {
    fn encode(&self, output: &mut dyn RdbWrite) {
        save_chunks(self, |chunk| output.write_bytes(chunk));
        output.write_bytes(&[]);
    }

    /// Each version from 1 only added record tags, so one decoder reads them all.
    fn decode(
        input: &mut dyn RdbRead,
        version: i32,
        _limit: &dyn MemoryLimit,
        _validation: Validation,
    ) -> Option<Self> {
        let mut limiter = None;
        loop {
            let chunk = input.read_bytes().filter(|_| version > 0)?;
            if chunk.is_empty() {
                return limiter;
            }
            limiter = Some(load_chunk(limiter, &chunk).ok()?);
        }
    }

    fn try_clone(&self, _limit: &dyn MemoryLimit, _validation: Validation) -> Option<Self> {
        Some(self.clone())
    }

    #[inline]
    fn reported_bytes(&self) -> u64 {
        size_of::<Self>() as u64 + self.heap_bytes()
    }
}
