//! Estimates the memory that a `volatile-*` policy can free. The server keeps no such total.
//!
//! The cron callback samples the size of keys that have a TTL, and a command multiplies that by
//! their current count. A command cannot take the sample: that takes hundreds of microseconds, and
//! in cluster mode the server looks every key up in the running command's slot.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis_module::raw;

use super::memory::{Eviction, MaxmemoryConfig, has_maxmemory};
use super::scan::ScanCursor;
use super::server::get_server_flags;
use super::server_context::{BackgroundContext, LoadContext};
use super::server_info::ServerInfo;
use super::slot_import::is_restoring_for_client;
use super::state::SHARED_STATE;
use super::string::OwnedString;

/// The size of the smallest key with a TTL.
const MIN_KEY_BYTES: u64 = 100;

pub(super) struct Samples {
    database_count: c_int,
    /// The latest sample of each database that has keys with a TTL.
    by_database: BTreeMap<c_int, Sample>,
}

impl Samples {
    pub const EMPTY: Self = Self { database_count: 0, by_database: BTreeMap::new() };

    fn lock() -> MutexGuard<'static, Self> {
        SHARED_STATE.samples.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy)]
struct KeyCounts {
    total: u64,
    expiring: u64,
}

struct Sample {
    time: Instant,
    expiring_count: u64,
    /// The largest key may be an outlier, so it is counted once and not extrapolated.
    max_key_bytes: u64,
    mean_key_bytes: u64,
}

impl Sample {
    fn is_stale(&self, expiring_count: u64) -> bool {
        const MAX_AGE: Duration = Duration::from_secs(10);
        self.time.elapsed() > MAX_AGE
            || expiring_count.abs_diff(self.expiring_count) > self.expiring_count / 4
    }

    fn extrapolate_bytes(&self, expiring_count: u64) -> u64 {
        // If the count has fallen, the largest key may be among those deleted.
        let outlier_bytes =
            if expiring_count < self.expiring_count { 0 } else { self.max_key_bytes };
        outlier_bytes + self.mean_key_bytes * (expiring_count - 1)
    }
}

/// Creates the sampling context, and counts the databases. Their number is fixed at server start.
pub(super) fn prepare_sampling(context: LoadContext) {
    // SAFETY: `context` is live.
    let ctx = unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(context.as_ptr()) };
    context.main_thread().state().sampling_context.set(ctx);
    // SAFETY: `ctx` is live, and has its own client.
    let exists =
        |&database: &c_int| unsafe { api!(RedisModule_SelectDb)(ctx, database) } == super::OK;
    Samples::lock().database_count = (0..).take_while(exists).count() as c_int;
}

/// The key counts of each database that is not empty. Reads no key.
fn read_key_counts() -> BTreeMap<c_int, KeyCounts> {
    let info = ServerInfo::read_section(c"keyspace");
    let parse_counts = |database: c_int| {
        let line = info.get_field(&CString::new(format!("db{database}")).ok()?)?;
        let parse_count =
            |prefix| line.split(',').find_map(|field| field.strip_prefix(prefix)?.parse().ok());
        Some((
            database,
            KeyCounts { total: parse_count("keys=")?, expiring: parse_count("expires=")? },
        ))
    };
    let database_count = Samples::lock().database_count;
    (0..database_count).filter_map(parse_counts).collect()
}

/// The estimated memory in keys that have a TTL, on a server that uses `used_bytes`.
pub(super) fn estimate_expiring_bytes(used_bytes: u64) -> u64 {
    let key_counts = read_key_counts();
    let samples = &Samples::lock().by_database;
    let default_key_bytes = estimate_unsampled_key_bytes(&key_counts, used_bytes);
    let estimate_database = |(database, counts): (&c_int, &KeyCounts)| {
        // A sample of a few keys says little about the many that have been written since.
        let is_representative =
            |sample: &&Sample| sample.expiring_count > 1 || counts.expiring == 1;
        match samples.get(database).filter(is_representative) {
            Some(sample) => sample.extrapolate_bytes(counts.expiring),
            None => default_key_bytes * counts.expiring,
        }
    };
    let databases = key_counts.iter().filter(|(_, counts)| counts.expiring > 0);
    databases.map(estimate_database).sum::<u64>().min(used_bytes)
}

/// The size assumed for a key until the next cron tick samples its database. The server's mean
/// applies only if nearly all keys have a TTL, and is capped since one other key may dominate it.
fn estimate_unsampled_key_bytes(key_counts: &BTreeMap<c_int, KeyCounts>, used_bytes: u64) -> u64 {
    const MAX_KEY_BYTES: u64 = 16 << 10;
    let total_count: u64 = key_counts.values().map(|counts| counts.total).sum();
    let expiring_count: u64 = key_counts.values().map(|counts| counts.expiring).sum();
    if expiring_count * 100 > total_count * 99 {
        (used_bytes / total_count).min(MAX_KEY_BYTES)
    } else {
        MIN_KEY_BYTES
    }
}

/// Samples at most one database: the one whose sample is missing, or else stale and oldest.
pub(super) fn refresh_samples(cron_context: &mut BackgroundContext) {
    let may_evict = get_server_flags() & raw::REDISMODULE_CTX_FLAGS_EVICT != 0;
    let is_required = may_evict
        && has_maxmemory()
        && is_restoring_for_client()
        && MaxmemoryConfig::read().eviction == Eviction::ExpiringKeys;
    let mut key_counts = if is_required { read_key_counts() } else { BTreeMap::new() };
    key_counts.retain(|_, counts| counts.expiring > 0);
    let samples = &mut Samples::lock().by_database;
    samples.retain(|database, _| key_counts.contains_key(database));
    let next_database = key_counts
        .into_iter()
        .filter(|(database, counts)| {
            samples.get(database).is_none_or(|sample| sample.is_stale(counts.expiring))
        })
        .min_by_key(|(database, _)| samples.get(database).map(|sample| sample.time));
    if let Some((database, counts)) = next_database {
        let ctx = cron_context.main_thread().state().sampling_context.get();
        // SAFETY: `ctx` is never freed, and the mutable borrow of `cron_context` excludes open keys.
        let mut context = unsafe { BackgroundContext::from_raw(ctx) };
        samples.insert(database, sample_database(&mut context, database, counts.expiring));
    }
}

fn sample_database(
    context: &mut BackgroundContext,
    database: c_int,
    expiring_count: u64,
) -> Sample {
    const MAX_SCAN_STEPS: usize = 1024;
    const MAX_MEASURED_KEYS: usize = 48;
    let (mut scan, mut names) = (ScanCursor::new(), Vec::new());
    context.select_database(database);
    for _ in 0..MAX_SCAN_STEPS {
        let has_more = scan.step(context, &mut |name, key| {
            // A module's value counts as `MIN_KEY_BYTES`, so that a filter with a TTL is not
            // allowed to grow on the assumption that it can be evicted itself.
            let get_name = || (!key.holds_module_value()).then(|| OwnedString::new(name.as_ref()));
            names.extend(key.expiry().map(|_| get_name()));
        });
        if !has_more || names.len() >= MAX_MEASURED_KEYS {
            break;
        }
    }
    let mut measure_key = |name: &OwnedString| get_memory_usage(context, name);
    let mut sizes: Vec<u64> =
        names.iter().map(|name| name.as_ref().map_or(MIN_KEY_BYTES, &mut measure_key)).collect();
    sizes.sort_unstable();
    let max_key_bytes = sizes.pop().unwrap_or(MIN_KEY_BYTES);
    let mean_key_bytes = sizes.iter().sum::<u64>().checked_div(sizes.len() as u64);
    Sample {
        time: Instant::now(),
        expiring_count,
        max_key_bytes,
        mean_key_bytes: mean_key_bytes.unwrap_or(MIN_KEY_BYTES),
    }
}

/// `MEMORY USAGE`, or 0 if that command has been renamed.
fn get_memory_usage(context: &mut BackgroundContext, name: &OwnedString) -> u64 {
    // SAFETY: `context` is live. `c` takes a C string and `s` a module string. The reply is freed once.
    unsafe {
        let (command, format) = (c"MEMORY".as_ptr(), c"cs".as_ptr());
        let reply =
            api!(RedisModule_Call)(context.as_ptr(), command, format, c"USAGE".as_ptr(), name.0);
        if reply.is_null() {
            return 0;
        }
        let bytes = api!(RedisModule_CallReplyInteger)(reply);
        api!(RedisModule_FreeCallReply)(reply);
        bytes.try_into().unwrap_or(0)
    }
}
