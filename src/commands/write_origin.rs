//! The module's memory limits. They apply to clients only: a replica or an AOF replay must accept
//! every write of its source, and aborts the server if an allocation fails.

use crate::args::parse_memory_size;
use crate::base::memory::{AllocationRequest, FixedLimits, MemoryError, MemoryLimit};
use crate::base::rdb::Validation;
use crate::filter::MAX_BYTES;
use crate::host::{
    self, CommandContext, Eviction, MaxmemoryConfig, MemoryCheckCache, RdbReader, Setting,
};

pub static MAX_FILTER_BYTES: Setting = Setting::new(
    c"max-filter-bytes",
    8 << 30,
    |text| parse_memory_size(text).filter(|bytes| (1..=MAX_BYTES).contains(bytes)),
    "must be a size from 1 to 240gb, such as 1048576 or 512mb",
);

/// Below this size, the server's own check before each write is sufficient, and querying
/// `maxmemory` would cost more than the command.
const SMALL_BYTES: u64 = 16 << 10;

/// The origin of a write, which determines the limits that apply to it.
#[derive(Clone, Copy)]
pub enum WriteOrigin<'a, 'call> {
    Command(&'a CommandContext<'call>),
    /// `COPY`, whose callback does not receive the client.
    Copy,
    /// An RDB file or `RESTORE`. Decoding checks only sizes; [`check_restored_size`] checks free
    /// memory.
    Load,
}

impl WriteOrigin<'_, '_> {
    /// Whether the write has already happened elsewhere, so that it must be applied completely.
    pub fn is_replay(&self) -> bool {
        match self {
            Self::Command(context) => context.must_obey_client(),
            Self::Copy | Self::Load => !host::is_restoring_for_client(),
        }
    }

    pub fn get_validation(&self) -> Validation {
        if self.is_replay() { Validation::Lenient } else { Validation::Strict }
    }
}

impl MemoryLimit for WriteOrigin<'_, '_> {
    fn check_allocation(&self, request: AllocationRequest) -> Result<(), MemoryError> {
        let result = match self {
            Self::Command(context) => check_request(request, &context.memory_check_cache),
            Self::Copy => check_request(request, &MemoryCheckCache::default()),
            // Nothing else applies to a small value, and `is_replay` queries the server.
            Self::Load if request.value_bytes < SMALL_BYTES => {
                get_size_limits().check_allocation(request)
            }
            Self::Load => {
                get_size_limits().check_allocation(request).and_then(|()| match self.is_replay() {
                    true => Ok(()),
                    false => check_request(
                        AllocationRequest { new_bytes: 0, ..request },
                        &MemoryCheckCache::default(),
                    ),
                })
            }
        };
        result.or_else(|error| if self.is_replay() { Ok(()) } else { Err(error) })
    }

    fn report_allocation_failure(&self) {
        if self.is_replay() {
            host::abort_server(
                "out of memory for a write from the primary or a file. Continuing would lose data",
            );
        }
    }
}

/// Checks a value that `RESTORE` has just decoded from `reader`.
pub fn check_restored_size(value_bytes: u64, reader: &RdbReader) -> Result<(), MemoryError> {
    if value_bytes < SMALL_BYTES || !host::is_restoring_for_client() {
        return Ok(());
    }
    let cache = MemoryCheckCache::default();
    let Some(config) = cache.get_config() else { return Ok(()) };
    // The server frees the payload when the command ends.
    let excluded_bytes = value_bytes + reader.estimate_payload_bytes();
    let used_bytes = config.get_used_bytes().saturating_sub(excluded_bytes);
    let request = AllocationRequest { new_bytes: value_bytes, value_bytes, longest_string: 0 };
    compute_limits(config, used_bytes, value_bytes, &cache).check_allocation(request)
}

/// The current limits, for computing how far a value could grow.
pub fn compute_current_limits() -> FixedLimits {
    let cache = MemoryCheckCache::default();
    let compute =
        |config: MaxmemoryConfig| compute_limits(config, config.get_used_bytes(), u64::MAX, &cache);
    cache.get_config().map_or_else(get_size_limits, compute)
}

fn check_request(request: AllocationRequest, cache: &MemoryCheckCache) -> Result<(), MemoryError> {
    get_size_limits().check_allocation(request)?;
    if request.value_bytes.max(request.new_bytes) < SMALL_BYTES {
        return Ok(());
    }
    // The server evicts only between commands, so a rejection holds for the rest of this one.
    if cache.rejected_request.get().is_some_and(|rejected| {
        request.new_bytes >= rejected.new_bytes && request.value_bytes >= rejected.value_bytes
    }) {
        return Err(MemoryError::OutOfMemory);
    }
    let Some(config) = cache.get_config() else { return Ok(()) };
    let limits = compute_limits(config, config.get_used_bytes(), request.new_bytes, cache);
    limits.check_allocation(request).inspect_err(|_| cache.rejected_request.set(Some(request)))
}

fn get_size_limits() -> FixedLimits {
    let longest_string = host::get_max_loadable_string_bytes();
    FixedLimits { longest_string, ..FixedLimits::with_max_value_bytes(MAX_FILTER_BYTES.get()) }
}

/// Evictable memory is estimated only if `requested_bytes` do not fit without it.
fn compute_limits(
    MaxmemoryConfig { max_bytes, eviction }: MaxmemoryConfig,
    used_bytes: u64,
    requested_bytes: u64,
    cache: &MemoryCheckCache,
) -> FixedLimits {
    let free_bytes_after = |freed: u64| (max_bytes + freed).saturating_sub(used_bytes);
    // A value above half of `maxmemory` would evict most other keys, and then be evicted itself.
    let half = max_bytes / 2;
    let (max_server_bytes, free_bytes) = match eviction {
        Eviction::Nothing => (max_bytes, free_bytes_after(0)),
        Eviction::AnyKey => (half, u64::MAX),
        Eviction::ExpiringKeys if requested_bytes <= free_bytes_after(SMALL_BYTES) => {
            (half, requested_bytes)
        }
        // The estimate comes from a sample, so only half of it is counted.
        Eviction::ExpiringKeys => {
            (half, free_bytes_after(cache.get_expiring_bytes(used_bytes) / 2))
        }
    };
    FixedLimits { max_server_bytes, free_bytes, ..get_size_limits() }
}
