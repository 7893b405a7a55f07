//! The server's `maxmemory` settings and memory usage, and what one command has read of them.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

use super::evictable::estimate_expiring_bytes;
use super::server::get_server_flags;
use super::server_info::ServerInfo;
use super::slot_import::is_restoring_for_client;
use super::state::SHARED_STATE;
use crate::base::memory::{AllocationRequest, round_to_size_class};

/// Which keys the server evicts to stay under `maxmemory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Nothing,
    ExpiringKeys,
    AnyKey,
}

#[derive(Clone, Copy, Debug)]
pub struct MaxmemoryConfig {
    pub max_bytes: u64,
    pub eviction: Eviction,
}

impl MaxmemoryConfig {
    pub(super) fn read() -> Self {
        let info = ServerInfo::read_section(c"memory");
        let max_bytes = info.get_field(c"maxmemory").and_then(|bytes| bytes.parse().ok());
        let eviction = match info.get_field(c"maxmemory_policy") {
            Some(policy) if policy.starts_with("allkeys") => Eviction::AnyKey,
            Some(policy) if policy.starts_with("volatile") => Eviction::ExpiringKeys,
            _ => Eviction::Nothing,
        };
        Self { max_bytes: max_bytes.expect("INFO memory has the field maxmemory"), eviction }
    }

    /// Unlike `used_memory`, this excludes the buffers that `maxmemory` ignores.
    pub fn get_used_bytes(self) -> u64 {
        (self.max_bytes as f64 * get_used_ratio()) as u64
    }
}

/// How many times commands have read `INFO memory`.
pub fn get_memory_check_count() -> u64 {
    SHARED_STATE.memory_check_count.load(Relaxed)
}

/// The slow inputs of a memory check. None can change during a command, so each is read at most once.
#[derive(Default)]
pub struct MemoryCheckCache {
    config: Cell<Option<MaxmemoryConfig>>,
    expiring_bytes: Cell<Option<u64>>,
    /// The last allocation that `maxmemory` rejected.
    pub rejected_request: Cell<Option<AllocationRequest>>,
}

impl MemoryCheckCache {
    /// `None` without `maxmemory`.
    pub fn get_config(&self) -> Option<MaxmemoryConfig> {
        if self.config.get().is_none() && has_maxmemory() {
            SHARED_STATE.memory_check_count.fetch_add(1, Relaxed);
            self.config.set(Some(MaxmemoryConfig::read()));
        }
        self.config.get()
    }

    /// An estimate of the memory in keys that have a TTL.
    pub fn get_expiring_bytes(&self, used_bytes: u64) -> u64 {
        let bytes =
            self.expiring_bytes.get().unwrap_or_else(|| estimate_expiring_bytes(used_bytes));
        self.expiring_bytes.set(Some(bytes));
        bytes
    }
}

pub(super) fn has_maxmemory() -> bool {
    get_server_flags() & raw::REDISMODULE_CTX_FLAGS_MAXMEMORY != 0
}

/// The memory in use as a fraction of `maxmemory`, or 0 without that setting.
pub(super) fn get_used_ratio() -> f64 {
    // SAFETY: the call takes no arguments.
    unsafe { api!(RedisModule_GetUsedMemoryRatio)() }.into()
}

/// Estimates the size of a `RESTORE` payload from the strings decoded from it. The module API
/// reports neither that size nor the client's buffers.
pub(super) struct PayloadEstimator {
    /// `None` if no memory check will follow the load.
    payload_bytes: Option<u64>,
}

impl PayloadEstimator {
    pub fn new() -> Self {
        Self { payload_bytes: (has_maxmemory() && is_restoring_for_client()).then_some(0) }
    }

    /// The payload may be compressed. LZF removes runs of zeros, and takes 1.5 bytes or more for
    /// each non-zero byte of a sparse bit array.
    pub fn record_string(&mut self, string: &[u8]) {
        if let Some(payload_bytes) = &mut self.payload_bytes {
            let nonzero_count = string.iter().filter(|&&byte| byte != 0).count();
            *payload_bytes += string.len().min(nonzero_count * 3 / 2) as u64;
        }
    }

    pub fn get_allocated_bytes(&self) -> u64 {
        self.payload_bytes.map_or(0, round_to_size_class)
    }
}
