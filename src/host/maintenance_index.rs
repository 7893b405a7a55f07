//! The index of values that have a maintenance job scheduled, ordered by run time.
//!
//! An entry is keyed by its value's address, and the `free` callback removes it. So the index
//! follows every kind of deletion (`DEL`, expiry, eviction, overwrite, flush, slot migration)
//! without observing any of them. The address is only compared, never dereferenced: a job reaches
//! its value by opening the entry's key.
//!
//! An entry takes about 110 bytes, so small values get one only while the index is nearly empty.
//! A keyspace scan finds the others.
//!
//! B-trees, unlike hash tables, never pause to rehash, and shrink as entries are removed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::clock;
use super::main_thread::MainThread;
use crate::base::time::UnixMillis;

/// A value of at least this size is always indexed. Its entry adds less than 3%.
const LARGE_VALUE_BYTES: u64 = 4096;

/// Small values are indexed up to this entry count, so that a few of them cause no keyspace scan.
const SMALL_VALUE_ENTRY_LIMIT: usize = 128;

/// The run time of an entry on a replica whose due job only a primary may run.
pub const AFTER_PROMOTION: UnixMillis = UnixMillis(i64::MAX - 1);

/// Synchronized, because the `free` callback can run on the server's lazy-free thread.
struct SharedIndex {
    /// No key is opened under this lock, since that can free a value.
    locked: Mutex<Index>,
    entry_count: AtomicUsize,
    /// A direct-mapped cache of entries' run times, which writes read without the lock.
    cache: [CacheSlot; 1 << CACHE_BITS],
}

static INDEX: SharedIndex = SharedIndex {
    locked: Mutex::new(Index { entries: BTreeMap::new(), queue: BTreeSet::new() }),
    entry_count: AtomicUsize::new(0),
    cache: [const { CacheSlot { address: AtomicUsize::new(0), run_time: AtomicI64::new(0) } }; _],
};

const CACHE_BITS: u32 = 12;

struct CacheSlot {
    address: AtomicUsize,
    run_time: AtomicI64,
}

#[inline(always)]
fn get_cache_slot(address: usize) -> &'static CacheSlot {
    const FIBONACCI_MULTIPLIER: usize = 0x9E37_79B9_7F4A_7C15;
    &INDEX.cache[address.wrapping_mul(FIBONACCI_MULTIPLIER) >> (usize::BITS - CACHE_BITS)]
}

/// The last known key of a value.
#[derive(Clone)]
pub struct KeyLocation {
    pub name: Box<[u8]>,
    /// A hint: `SWAPDB` invalidates it, and the `copy` and `rdb_load` callbacks may not know it.
    pub database: c_int,
    /// Whether `database` is the cursor of a search through all databases.
    pub is_searching: bool,
    /// Whether the value has left the key `name`, or a complete search for it has failed.
    pub is_missing: bool,
}

impl KeyLocation {
    pub fn new(database: c_int, name: &[u8]) -> Self {
        Self { name: name.into(), database, is_searching: false, is_missing: false }
    }
}

struct MaintenanceEntry {
    run_time: UnixMillis,
    location: KeyLocation,
}

struct Index {
    entries: BTreeMap<usize, MaintenanceEntry>,
    /// The run time and address of each entry.
    queue: BTreeSet<(UnixMillis, usize)>,
}

impl Index {
    fn lock() -> MutexGuard<'static, Self> {
        INDEX.locked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn insert(&mut self, address: usize, entry: MaintenanceEntry) {
        self.queue.insert((entry.run_time, address));
        cache_run_time(address, entry.run_time);
        self.entries.insert(address, entry);
        INDEX.entry_count.store(self.entries.len(), Relaxed);
    }

    fn remove(&mut self, address: usize) -> Option<MaintenanceEntry> {
        let entry = self.entries.remove(&address)?;
        self.queue.remove(&(entry.run_time, address));
        evict_run_time(address);
        INDEX.entry_count.store(self.entries.len(), Relaxed);
        Some(entry)
    }

    /// Replaces the run time of `address` by `update` of it. Returns the entry, if there is one.
    fn update_run_time(
        &mut self,
        address: usize,
        update: impl FnOnce(UnixMillis) -> UnixMillis,
    ) -> Option<&mut MaintenanceEntry> {
        let entry = self.entries.get_mut(&address)?;
        let run_time = update(entry.run_time);
        if run_time != entry.run_time {
            self.queue.remove(&(entry.run_time, address));
            self.queue.insert((run_time, address));
            entry.run_time = run_time;
        }
        cache_run_time(address, run_time);
        Some(entry)
    }

    fn find_due(&self, now: UnixMillis, is_primary: bool) -> Option<usize> {
        let first = self.queue.first().filter(|&&(run_time, _)| run_time <= now);
        let deferred = || {
            self.queue.last().filter(|&&(run_time, _)| is_primary && run_time == AFTER_PROMOTION)
        };
        first.or_else(deferred).map(|&(_, address)| address)
    }
}

fn evict_run_time(address: usize) {
    let slot = get_cache_slot(address);
    if slot.address.load(Relaxed) == address {
        slot.address.store(0, Relaxed);
    }
}

fn cache_run_time(address: usize, run_time: UnixMillis) {
    let slot = get_cache_slot(address);
    slot.run_time.store(run_time.0, Relaxed);
    slot.address.store(address, Relaxed);
}

/// Ensures that the value at `address` is visited no later than `run_time`, through an entry or
/// by a keyspace scan.
#[inline(always)]
pub fn schedule(
    main_thread: MainThread,
    address: usize,
    run_time: UnixMillis,
    get_value_bytes: impl FnOnce() -> u64,
    get_location: impl FnOnce() -> KeyLocation,
) {
    let slot = get_cache_slot(address);
    if slot.address.load(Relaxed) == address && slot.run_time.load(Relaxed) <= run_time.0 {
        return;
    }
    let is_large = get_value_bytes() >= LARGE_VALUE_BYTES;
    if is_large || run_time < main_thread.state().maintenance.next_scan_time.get() {
        schedule_with_lock(main_thread, address, run_time, is_large, get_location);
    }
}

#[inline(never)]
fn schedule_with_lock(
    main_thread: MainThread,
    address: usize,
    run_time: UnixMillis,
    is_large: bool,
    get_location: impl FnOnce() -> KeyLocation,
) {
    // A `run_time` in the past would let a frequently written key starve the other due entries.
    let now = clock::now().time;
    let run_time = run_time.max(now);
    let mut index = Index::lock();
    if let Some(entry) = index.update_run_time(address, |current| current.min(run_time)) {
        if entry.location.is_missing {
            entry.location = get_location();
        }
        if entry.run_time <= now {
            // No write can make a due entry earlier, so all of them may skip the lock.
            cache_run_time(address, UnixMillis(i64::MIN));
        }
        return;
    }
    if is_large || get_entry_count() < SMALL_VALUE_ENTRY_LIMIT {
        index.insert(address, MaintenanceEntry { run_time, location: get_location() });
    } else {
        main_thread.state().maintenance.schedule_scan(run_time);
    }
}

/// Whether a value of `value_bytes` may keep the entry that it has.
pub fn may_keep_entry(value_bytes: u64) -> bool {
    value_bytes >= LARGE_VALUE_BYTES || get_entry_count() <= SMALL_VALUE_ENTRY_LIMIT
}

/// Overwrites the entry of `address`, unless its value has been freed.
pub fn reschedule(address: usize, run_time: UnixMillis, location: KeyLocation) {
    if let Some(entry) = Index::lock().update_run_time(address, |_| run_time) {
        entry.location = location;
    }
}

/// Must be called before the value at `address` is freed. Any thread may call it.
#[inline]
pub fn remove(address: usize) {
    if get_entry_count() > 0 {
        Index::lock().remove(address);
    }
}

/// Lets the next write to the value at `address` replace its key. Returns whether it has an entry.
pub fn invalidate_location(address: usize) -> bool {
    let mut index = Index::lock();
    let Some(entry) = index.entries.get_mut(&address) else { return false };
    entry.location.is_missing = true;
    evict_run_time(address);
    true
}

/// Must be called when defragmentation has moved a value.
pub fn change_address(old_address: usize, new_address: usize) {
    if old_address != new_address && get_entry_count() > 0 {
        let mut index = Index::lock();
        if let Some(entry) = index.remove(old_address) {
            index.insert(new_address, entry);
        }
    }
}

pub fn has_due_entry(now: UnixMillis, is_primary: bool) -> bool {
    Index::lock().find_due(now, is_primary).is_some()
}

/// Returns the address and key of the most overdue value. Its entry moves to `retry_time`, so a
/// job that panics does not block the queue.
pub fn claim_due_entry(
    now: UnixMillis,
    is_primary: bool,
    retry_time: UnixMillis,
) -> Option<(usize, KeyLocation)> {
    let mut index = Index::lock();
    let address = index.find_due(now, is_primary)?;
    Some((address, index.update_run_time(address, |_| retry_time)?.location.clone()))
}

#[inline]
pub fn get_entry_count() -> usize {
    INDEX.entry_count.load(Relaxed)
}
