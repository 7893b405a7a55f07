//! When maintenance gets a time slice. The pauses between slices set its share of the CPU.
//!
//! The server's cron ticks too seldom for that, so a timer fires in between. Timers follow the wall
//! clock, and stall after a backward clock jump, so each cron tick resets the timer.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::server_context::BackgroundContext;

/// No step starts after this. The rest of 1 ms is for the last step, and for the server to
/// propagate the slice's commands.
pub const TIME_SLICE: Duration = Duration::from_micros(400);

/// Shares of the main thread's time.
const JOB_PERCENT: u32 = 10;
const IDLE_SCAN_PERCENT: u32 = 1;
const PRODUCTIVE_SCAN_PERCENT: u32 = 2;
/// A server over `maxmemory` rejects writes or evicts keys until memory is reclaimed.
const OVER_MAXMEMORY_PERCENT: u32 = 25;

pub struct CycleScheduler {
    next_slice_time: Option<Instant>,
    /// The first time at which a slice may continue the keyspace scan.
    next_scan_time: Option<Instant>,
    timer: Option<RedisModuleTimerID>,
}

/// What one time slice has done.
#[derive(Clone, Copy, Default)]
pub struct SliceWork {
    pub duration: Duration,
    pub has_run_jobs: bool,
    /// The part of `duration` in which it continued a keyspace scan, if it did.
    pub scan_duration: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Cron,
    Timer,
}

impl CycleScheduler {
    pub const IDLE: Self = Self { next_slice_time: None, next_scan_time: None, timer: None };

    pub fn is_slice_due(&self, time: Instant) -> bool {
        self.next_slice_time.is_none_or(|next| next <= time)
    }

    pub fn is_scan_due(&self, time: Instant) -> bool {
        self.next_scan_time.is_none_or(|next| next <= time)
    }

    /// Sets the pauses after a slice that has just ended. The scan's share excludes the jobs that it
    /// finds, so a scan that finds many is limited only by the share for jobs.
    pub fn record_slice(&mut self, start_time: Instant, work: SliceWork, is_over_maxmemory: bool) {
        let min_percent = if is_over_maxmemory { OVER_MAXMEMORY_PERCENT } else { 0 };
        let get_next_time = |duration: Duration, percent: u32| {
            // Any more elapsed time is time during which the process was not running.
            start_time + duration.min(2 * TIME_SLICE) * 100 / percent.max(min_percent)
        };
        self.next_slice_time = Some(get_next_time(work.duration, JOB_PERCENT));
        if let Some(duration) = work.scan_duration {
            let percent =
                if work.has_run_jobs { PRODUCTIVE_SCAN_PERCENT } else { IDLE_SCAN_PERCENT };
            self.next_scan_time = Some(get_next_time(duration, percent));
        }
    }

    /// Has `callback` called when the next slice is due: one that runs jobs if `has_due_jobs`, and
    /// otherwise one that scans.
    ///
    /// `callback` must call [`Self::clear_timer`] first.
    pub(super) fn set_timer(
        &mut self,
        context: &BackgroundContext,
        has_due_jobs: bool,
        callback: unsafe extern "C" fn(*mut RedisModuleCtx, *mut c_void),
    ) {
        let ctx = context.as_ptr();
        let next_time = self.next_slice_time.max(self.next_scan_time.filter(|_| !has_due_jobs));
        let delay = next_time.map_or(Duration::ZERO, |next| next.duration_since(Instant::now()));
        // SAFETY: `ctx` is live, `StopTimer` only looks the id up, and the timer has no data.
        unsafe {
            if let Some(timer) = self.timer {
                api!(RedisModule_StopTimer)(ctx, timer, null_mut());
            }
            self.timer = Some(api!(RedisModule_CreateTimer)(
                ctx,
                delay.as_millis() as i64 + 1,
                Some(callback),
                null_mut(),
            ));
        }
    }

    /// The server frees a timer that has fired.
    pub fn clear_timer(&mut self) {
        self.timer = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_spent_scanning_delays_the_scan() {
        let (start_time, micros) = (Instant::now(), Duration::from_micros);
        // The scan's µs of 400, whether jobs ran, whether over `maxmemory`, and the µs to the next scan.
        for (scan_micros, has_run_jobs, is_over_maxmemory, expected_micros) in [
            (400, false, false, 40_000),
            (300, true, false, 15_000),
            (20, true, false, 4000),
            (400, false, true, 1600),
        ] {
            let mut scheduler = CycleScheduler::IDLE;
            let scan_duration = Some(micros(scan_micros));
            let work = SliceWork { duration: micros(400), has_run_jobs, scan_duration };
            scheduler.record_slice(start_time, work, is_over_maxmemory);
            let can_scan = [expected_micros - 1, expected_micros]
                .map(|delay| start_time + micros(delay))
                .map(|time| scheduler.is_slice_due(time) && scheduler.is_scan_due(time));
            assert_eq!(can_scan, [false, true], "{scan_micros} µs");
        }
    }
}
