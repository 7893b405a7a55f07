//! Maintenance jobs, and the ways in which a value gets scheduled for them.
//!
//! A write handler calls [`CommandContext::schedule_maintenance`]. The host itself schedules a value that is
//! loaded, restored, copied, renamed or moved, by querying every job.

use std::ffi::c_int;

use super::context::CommandContext;
use super::key::ReadKey;
use super::keyspace::Keyspace;
use super::main_thread::MainThread;
use super::maintenance_index::{self as index, KeyLocation};
use super::string::Arg;
use super::value::Value;
use super::{clock, data_type};
use crate::args::Result;
use crate::base::time::{Now, UnixMillis};

/// Background work that one kind of value can need.
pub struct MaintenanceJob {
    /// Returns the time at which the job must next run on the key, or `None` if there is no such
    /// time or the job does not apply to the value's type. It may read only the value: the key's
    /// expiry is not always available.
    pub get_next_run_time: fn(&ReadKey, Now) -> Option<UnixMillis>,
    /// Runs at most about 100 µs of the job on the key that is the call's only argument. Returns
    /// whether more steps remain. After an error, the job is retried a minute later.
    pub run_step: fn(&CommandContext, &mut Keyspace) -> Result<bool>,
    /// Whether the job changes no stored state, so that a replica runs it too. Any other job runs
    /// only on a primary, and must replicate its changes.
    pub is_local: bool,
}

impl CommandContext<'_> {
    /// Declares that a job on the key `name` is due at `run_time`. `value` is a reference to the
    /// value in that key.
    ///
    /// Call it after every write, replayed ones included, that can make a job due earlier or make
    /// the value larger. If the value is already scheduled at or before `run_time`, the call
    /// usually hits a cache and takes no lock. A `run_time` that is too early is harmless.
    ///
    /// A value of at least 4 KiB is visited at the first cron tick after `run_time`. A smaller one
    /// may have to wait for a keyspace scan.
    #[inline(always)]
    pub fn schedule_maintenance<T: Value>(&self, name: &Arg, value: &T, run_time: UnixMillis) {
        self.schedule_maintenance_with_size(name, value, run_time, || value.get_stats().bytes);
    }

    /// [`Self::schedule_maintenance`] for a `value` that is a trait object.
    #[inline(always)]
    pub fn schedule_maintenance_with_size<T: ?Sized>(
        &self,
        name: &Arg,
        value: &T,
        run_time: UnixMillis,
        get_value_bytes: impl FnOnce() -> u64,
    ) {
        let get_location = || KeyLocation::new(self.database(), name.as_ref());
        index::schedule(
            self.main_thread(),
            std::ptr::from_ref(value).addr(),
            run_time,
            get_value_bytes,
            get_location,
        );
    }
}

/// Schedules a value that no write handler stored under the key `name`: it was loaded, restored,
/// copied, renamed or moved.
pub(super) fn schedule_arrived_value(
    main_thread: MainThread,
    key: &ReadKey,
    database: c_int,
    name: &Arg,
) {
    let now = clock::now();
    let run_times = main_thread.jobs().iter().filter_map(|job| (job.get_next_run_time)(key, now));
    if let Some(run_time) = run_times.min() {
        let get_location = || KeyLocation::new(database, name.as_ref());
        let get_value_bytes = || data_type::get_allocated_bytes(main_thread, key);
        index::schedule(main_thread, key.value_address(), run_time, get_value_bytes, get_location);
    }
}
