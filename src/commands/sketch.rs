//! Code shared by the `CMS.*`, `TOPK.*` and `TDIGEST.*` command groups.

use std::ffi::CStr;

use crate::args::Error;
use crate::base::memory::MemoryError;
use crate::host::{CommandContext, InfoSection, TypeStats, Value};
use crate::sketch::SizeError;

/// Maps `error` to its reply. `unaddressable_reply` is RedisBloom's text for that command group.
pub fn to_size_error_reply(error: SizeError, unaddressable_reply: &'static CStr) -> Error {
    Error::Static(match error {
        SizeError::Unaddressable => unaddressable_reply,
        SizeError::ParameterTooLarge { parameter, max_value } => return Error::from_format(format_args!("ERR {parameter} must be at most {max_value}")),
        SizeError::Memory(MemoryError::TooLarge) => c"ERR the sketch would be larger than max-filter-bytes; make it smaller or raise that setting",
        SizeError::Memory(MemoryError::Unloadable) => c"ERR a sketch of 4 GiB or more cannot be loaded again by Redis 6.2; make it smaller or use Redis 7",
        SizeError::Memory(MemoryError::OutOfMemory) => c"OOM the sketch would not fit in memory; it must fit under maxmemory beside the keys that cannot be evicted, and in half of it if keys are evicted",
    })
}

/// Replicates the command verbatim, and sends the keyspace `event` for its first key.
#[inline]
pub fn replicate_and_notify(context: &CommandContext, event: &'static CStr) {
    context.replicate_verbatim();
    context.notify_keyspace_event(&context.args()[0], event);
}

/// Writes the count and the total size of the values of type `T` to `INFO`.
pub fn write_info<T: Value>(info: &mut InfoSection, count_field: &CStr, bytes_field: &CStr) {
    info.add_field(count_field, TypeStats::of::<T>().value_count());
    info.add_field(bytes_field, TypeStats::of::<T>().bytes());
}
