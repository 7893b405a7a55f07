//! One time slice of maintenance: running the due jobs of indexed values, and scanning for others.

use std::ffi::c_int;
use std::time;

use smallvec::SmallVec;

use super::clock;
use super::context::CommandContext;
use super::cycle_scheduler::{SliceWork, TIME_SLICE};
use super::data_type::get_allocated_bytes;
use super::key::ReadKey;
use super::maintenance::MaintenanceState;
use super::maintenance_index::{self as index, AFTER_PROMOTION, KeyLocation};
use super::maintenance_job::MaintenanceJob;
use super::panic::catch_panic;
use super::scan::ScanCursor;
use super::server_context::BackgroundContext;
use super::string::{Arg, OwnedString};
use crate::base::time::{DurationMillis, Now, UnixMillis};

/// The delay after a step that failed or panicked.
const ERROR_RETRY_DELAY: DurationMillis = DurationMillis::MINUTE;
/// The delay for a job that reported no remaining steps, but is still due.
const STILL_DUE_DELAY: DurationMillis = DurationMillis::SECOND;
/// The time within which a value that is in no database is expected to be freed.
const MISSING_VALUE_DELAY: DurationMillis = DurationMillis(10 * DurationMillis::SECOND.0);

/// A scan of every database.
pub struct KeyspaceScan {
    database: c_int,
    cursor: ScanCursor,
}

impl KeyspaceScan {
    pub fn new() -> Self {
        Self { database: 0, cursor: ScanCursor::new() }
    }
}

pub(super) struct TimeSlice<'slice, 'call> {
    context: &'slice mut BackgroundContext<'call>,
    state: &'call MaintenanceState,
    start_time: time::Instant,
    is_primary: bool,
}

impl<'slice, 'call> TimeSlice<'slice, 'call> {
    pub fn new(
        context: &'slice mut BackgroundContext<'call>,
        start_time: time::Instant,
        is_primary: bool,
    ) -> Self {
        let state = &context.main_thread().state().maintenance;
        Self { context, state, start_time, is_primary }
    }

    /// Runs due jobs, and continues `scan` while there are none.
    pub fn run(&mut self, scan: &mut Option<KeyspaceScan>) -> SliceWork {
        let mut work = SliceWork::default();
        // One step comes first, so that a backlog of jobs cannot starve the scan.
        let mut should_scan = scan.is_some();
        loop {
            if should_scan {
                let start_time = time::Instant::now();
                self.continue_scan(scan);
                *work.scan_duration.get_or_insert_default() += start_time.elapsed();
            }
            let now = clock::now().time;
            let entry = index::claim_due_entry(now, self.is_primary, now + ERROR_RETRY_DELAY);
            should_scan = entry.is_none();
            if let Some((address, location)) = entry {
                self.visit_entry(address, location, now);
                work.has_run_jobs = true;
            }
            if should_scan && scan.is_none() || self.is_expired() {
                return SliceWork { duration: self.start_time.elapsed(), ..work };
            }
        }
    }

    fn is_expired(&self) -> bool {
        self.start_time.elapsed() >= TIME_SLICE
    }

    /// Calls `read` on the key `name` of the selected database, if it holds the value at `address`.
    fn read_value<T>(
        &mut self,
        name: &Arg,
        address: usize,
        read: impl FnOnce(&ReadKey) -> T,
    ) -> Option<T> {
        let mut keyspace = self.context.open_keyspace();
        // Opening a key to read would count as a keyspace hit or miss.
        let key = keyspace.open_for_write(name);
        (key.value_address() == address).then(|| read(&key))
    }

    /// Finds the database of an indexed value, and runs its jobs.
    fn visit_entry(&mut self, address: usize, mut location: KeyLocation, now: UnixMillis) {
        self.state.visited_key_count.update(|count| count + 1);
        let name_string = OwnedString::new(&location.name);
        let name = name_string.as_arg();
        loop {
            if self.context.select_database(location.database) {
                if self.read_value(name, address, |_| ()).is_some() {
                    (location.is_searching, location.is_missing) = (false, false);
                    return self.run_jobs(address, location, name);
                }
            } else if location.is_searching {
                return handle_missing_value(self.state, address, location, now);
            }
            location.database = if location.is_searching { location.database + 1 } else { 0 };
            location.is_searching = true;
            if self.is_expired() {
                return index::reschedule(address, now, location);
            }
        }
    }

    /// Runs the value's due jobs until the slice expires, then reschedules or removes its entry.
    fn run_jobs(&mut self, address: usize, location: KeyLocation, name: &Arg) {
        let (main_thread, is_primary) = (self.context.main_thread(), self.is_primary);
        // For each job, the delay that applies if it is still due afterwards.
        let mut delays =
            main_thread.jobs().iter().map(|_| DurationMillis::ZERO).collect::<SmallVec<_, 4>>();
        'jobs: for (job, delay) in main_thread.jobs().iter().zip(&mut delays) {
            let is_due = |key: &ReadKey| {
                let now = clock::now();
                get_run_time(is_primary, job, key, now).is_some_and(|run_time| run_time <= now.time)
            };
            while *delay == DurationMillis::ZERO
                && self.read_value(name, address, is_due) == Some(true)
            {
                *delay = match self.run_step(job, name) {
                    Some(true) => DurationMillis::ZERO,
                    Some(false) => STILL_DUE_DELAY,
                    None => ERROR_RETRY_DELAY,
                };
                // The step's events run other modules, which share this client on old servers.
                self.context.select_database(location.database);
                if self.is_expired() {
                    break 'jobs;
                }
            }
        }
        // One job's step can change the run time of another, so all are queried again.
        let now = clock::now();
        let get_next_visit = |key: &ReadKey| {
            let run_times = main_thread.jobs().iter().zip(delays).filter_map(|(job, delay)| {
                let run_time = get_run_time(is_primary, job, key, now)?;
                // An unfinished job goes behind the other due entries.
                Some(if run_time <= now.time { now.time + delay } else { run_time })
            });
            Some((run_times.min()?, get_allocated_bytes(main_thread, key)))
        };
        match self.read_value(name, address, get_next_visit).flatten() {
            Some((run_time, bytes)) if run_time <= now.time || index::may_keep_entry(bytes) => {
                index::reschedule(address, run_time, location);
            }
            next_visit => {
                index::remove(address);
                next_visit.into_iter().for_each(|(run_time, _)| self.state.schedule_scan(run_time));
            }
        }
    }

    /// Returns whether more steps remain, or `None` if the step failed.
    fn run_step(&mut self, job: &MaintenanceJob, name: &Arg) -> Option<bool> {
        self.state.step_count.update(|count| count + 1);
        catch_panic(|| {
            let mut context =
                CommandContext::new(self.context.server_context(), std::slice::from_ref(name));
            let mut keyspace = self.context.open_keyspace();
            let result = (job.run_step)(&context, &mut keyspace);
            context.send_events(&mut keyspace);
            result.ok()
        })?
    }

    /// Visits a few dozen keys, and schedules those that have jobs. Clears `scan` at its end.
    fn continue_scan(&mut self, scan: &mut Option<KeyspaceScan>) {
        /// Amortizes the clock reading between steps.
        const BUCKETS_PER_STEP: usize = 16;
        let Some(KeyspaceScan { database, cursor }) = scan else { return };
        if !self.context.select_database(*database) {
            *scan = None;
            return;
        }
        let (mut module_keys, mut key_count) = (Vec::with_capacity(2 * BUCKETS_PER_STEP), 0);
        // The values are prefetched here and read afterwards, so that the cache misses overlap.
        let mut visit = |name: &Arg, key: &ReadKey| {
            key_count += 1;
            // SAFETY: no key changes before this function returns.
            let key = unsafe { key.detach_value() };
            module_keys.extend(key.map(|key| (OwnedString::retain(name), key)));
        };
        let has_more = (0..BUCKETS_PER_STEP).all(|_| cursor.step(self.context, &mut visit));
        let (main_thread, is_primary) = (self.context.main_thread(), self.is_primary);
        self.state.visited_key_count.update(|count| count + key_count);
        let now = clock::now();
        for (name, key) in module_keys {
            let run_times = main_thread
                .jobs()
                .iter()
                .filter_map(|job| get_run_time(is_primary, job, &key, now));
            let Some(run_time) = run_times.min() else { continue };
            // A due value is indexed whatever its size, until its jobs have run.
            let get_value_bytes = || {
                if run_time <= now.time { u64::MAX } else { get_allocated_bytes(main_thread, &key) }
            };
            let get_location = || KeyLocation::new(*database, name.as_arg().as_ref());
            index::schedule(
                main_thread,
                key.value_address(),
                run_time,
                get_value_bytes,
                get_location,
            );
        }
        if !has_more {
            (*database, *cursor) = (*database + 1, ScanCursor::new());
        }
    }
}

/// The run time of `job` for `key`, on a primary or a replica.
fn get_run_time(
    is_primary: bool,
    job: &MaintenanceJob,
    key: &ReadKey,
    now: Now,
) -> Option<UnixMillis> {
    let run_time = (job.get_next_run_time)(key, now)?;
    Some(if is_primary || job.is_local { run_time } else { AFTER_PROMOTION })
}

/// A value that is in no database is normally about to be freed: it was unlinked, or has expired on
/// a replica. If it outlives `MISSING_VALUE_DELAY`, a keyspace scan looks for its key.
fn handle_missing_value(
    state: &MaintenanceState,
    address: usize,
    location: KeyLocation,
    now: UnixMillis,
) {
    if location.is_missing {
        index::remove(address);
        state.schedule_scan(now);
    } else {
        let location = KeyLocation { database: 0, is_missing: true, ..location };
        index::reschedule(address, now + MISSING_VALUE_DELAY, location);
    }
}
