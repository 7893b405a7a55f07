//! The timer that serves blocked clients. Its times are monotonic.
//!
//! The server's timers follow the wall clock, and stall after a backward clock jump, so each cron
//! tick resets this one.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::context::CommandContext;
use super::cycle_scheduler::TIME_SLICE;
use super::keyspace::Keyspace;
use super::main_thread::MainThread;
use super::panic::{INTERNAL_ERROR, catch_panic};
use super::server_context::{BackgroundContext, ServerContext};
use super::string::OwnedString;
use crate::args::Result;

/// The resolution of the server's timers, and the minimum interval at which the timer repeats.
pub const TIMER_RESOLUTION: Duration = Duration::from_millis(1);

pub(super) struct WakeTimer {
    /// A detached context, since the `unlink` callback has none. It is never freed.
    ctx: *mut RedisModuleCtx,
    id: Cell<Option<RedisModuleTimerID>>,
    /// When the timer should fire, or `None` if no client is blocked.
    due_time: Cell<Option<Instant>>,
    /// When the timer was set, if its own callback set it.
    repeat_time: Cell<Option<Instant>>,
    previous_run_time: Cell<Instant>,
    is_running: Cell<bool>,
}

impl WakeTimer {
    pub fn new(context: ServerContext) -> Self {
        Self {
            // SAFETY: `context` is live, and the result does not refer to it.
            ctx: unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(context.as_ptr()) },
            id: Cell::new(None),
            due_time: Cell::new(None),
            repeat_time: Cell::new(None),
            previous_run_time: Cell::new(Instant::now()),
            is_running: Cell::new(false),
        }
    }

    /// Replaces the timer with one for `wake_time`, which fires [`TIMER_RESOLUTION`] earlier: see
    /// [`TimerContext::max_wake_time`].
    fn set(&self, wake_time: Instant, is_repeat: bool) {
        let now = Instant::now();
        let delay = wake_time.duration_since(now + TIMER_RESOLUTION).as_millis() as i64;
        self.due_time.set(Some(wake_time));
        self.repeat_time.set(is_repeat.then_some(now));
        // SAFETY: `ctx` is never freed, `StopTimer` only looks the id up, and the timer has no data.
        unsafe {
            if let Some(id) = self.id.get() {
                api!(RedisModule_StopTimer)(self.ctx, id, null_mut());
            }
            let delay = delay.max(is_repeat.into());
            let id = api!(RedisModule_CreateTimer)(self.ctx, delay, Some(on_timer), null_mut());
            self.id.set(Some(id));
        }
    }
}

impl MainThread<'_> {
    /// Ensures a call of `on_timer` that can serve `wake_time`. It has no effect within `on_timer`,
    /// whose result sets the next run time.
    pub fn schedule_wake(self, wake_time: Instant) {
        let Some(state) = self.state().blocking.get() else { return };
        let timer = &state.timer;
        let due_time = timer.due_time.get();
        let is_covered = timer.id.get().is_some() && due_time.is_some_and(|due| due <= wake_time);
        if !is_covered && !timer.is_running.get() {
            timer.set(due_time.map_or(wake_time, |due| due.min(wake_time)), false);
        }
    }
}

/// Must be called at each cron tick.
pub(super) fn reset_timer(main_thread: MainThread) {
    if let Some(state) = main_thread.state().blocking.get()
        && let Some(due_time) = state.timer.due_time.get()
    {
        state.timer.set(due_time, false);
    }
}

/// One run of the timer.
pub struct TimerContext<'call> {
    context: BackgroundContext<'call>,
    /// Only wake times up to this one are due. It is at most [`TIMER_RESOLUTION`] after the previous
    /// run, so that an earlier iteration of the event loop precedes each wake. The server reports a
    /// disconnect only at the end of the iteration in which it has read it.
    pub max_wake_time: Instant,
    /// No step should start after this time.
    pub slice_end_time: Instant,
}

impl<'call> TimerContext<'call> {
    pub fn main_thread(&self) -> MainThread<'call> {
        self.context.main_thread()
    }

    /// Runs `handler` as a command in `database` whose only argument is the key `name`.
    pub fn run_on_key(
        &mut self,
        database: c_int,
        name: &[u8],
        handler: impl FnOnce(&CommandContext, &mut Keyspace) -> Result,
    ) -> Result {
        self.context.select_database(database);
        let name = OwnedString::new(name);
        let args = std::slice::from_ref(name.as_arg());
        let mut context = CommandContext::new(self.context.server_context(), args);
        let mut keyspace = self.context.open_keyspace();
        let result = catch_panic(|| handler(&context, &mut keyspace));
        context.send_events(&mut keyspace);
        result.unwrap_or(Err(INTERNAL_ERROR))
    }
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, _data: *mut c_void) {
    // SAFETY: `ctx` is the live context of a timer callback.
    let context = unsafe { BackgroundContext::from_raw(ctx) };
    let Some(state) = context.main_thread().state().blocking.get() else { return };
    let (timer, now) = (&state.timer, Instant::now());
    // The server frees a timer that has fired.
    timer.id.set(None);
    // After a backward wall-clock jump, each new timer could fire at once and the server would serve
    // no client. So a timer that fired early is not repeated.
    if timer.repeat_time.get().is_some_and(|time| now < time + TIMER_RESOLUTION / 2) {
        return;
    }
    let max_wake_time = now.min(timer.previous_run_time.replace(now) + TIMER_RESOLUTION);
    let mut context = TimerContext { context, max_wake_time, slice_end_time: now + TIME_SLICE };
    timer.is_running.set(true);
    let next_wake_time = catch_panic(|| (state.callbacks.on_timer)(&mut context));
    timer.is_running.set(false);
    // Old servers share this context's client with other callbacks.
    context.context.select_database(0);
    match next_wake_time {
        Some(Some(wake_time)) => timer.set(wake_time, true),
        Some(None) => timer.due_time.set(None),
        // After a panic, the next cron tick sets the timer.
        None => {}
    }
}
