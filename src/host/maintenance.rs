//! Background work on keys that no command accesses, such as freeing expired items.
//!
//! | File | Job |
//! |---|---|
//! | `maintenance_job.rs` | The jobs, and how a value gets scheduled |
//! | `maintenance_index.rs` | The scheduled values, by run time |
//! | `maintenance_slice.rs` | The work of one time slice |
//! | `cycle_scheduler.rs` | The length and frequency of slices |
//! | This file | The server's events, which start slices and report renamed keys |

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::time;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent, RedisModuleString};

use super::cycle_scheduler::{CycleScheduler, Trigger};
use super::key::ReadKey;
use super::keyspace::Keyspace;
use super::main_thread::MainThread;
use super::maintenance_index as index;
use super::maintenance_job::{MaintenanceJob, schedule_arrived_value};
use super::maintenance_slice::{KeyspaceScan, TimeSlice};
use super::module::InfoSection;
use super::panic::catch_panic;
use super::server::{get_server_flags, is_valkey};
use super::server_context::{BackgroundContext, LoadContext, ServerContext};
use super::string::Arg;
use super::write_check::are_writes_paused;
use super::{OK, blocking, clock, evictable, memory, slot_import, wake_timer};
use crate::base::time::UnixMillis;

/// The value of `next_scan_time` while no keyspace scan is scheduled.
const NEVER: UnixMillis = UnixMillis(i64::MAX);

pub(super) struct MaintenanceState {
    cycle: RefCell<MaintenanceCycle>,
    pub next_scan_time: Cell<UnixMillis>,
    /// Whether keys may have moved behind the cursor of a running scan.
    has_moved_keys: Cell<bool>,
    slice_count: Cell<u64>,
    pub step_count: Cell<u64>,
    pub visited_key_count: Cell<u64>,
}

impl MaintenanceState {
    pub const fn new() -> Self {
        Self {
            cycle: RefCell::new(MaintenanceCycle {
                scan: None,
                scheduler: CycleScheduler::IDLE,
                last_server_state: ServerState { last_skew_time: UnixMillis(0), is_replica: false },
            }),
            next_scan_time: Cell::new(NEVER),
            has_moved_keys: Cell::new(false),
            slice_count: Cell::new(0),
            step_count: Cell::new(0),
            visited_key_count: Cell::new(0),
        }
    }

    /// Ensures that a keyspace scan starts no later than `start_time`, or when the running one ends.
    pub fn schedule_scan(&self, start_time: UnixMillis) {
        self.next_scan_time.update(|time| time.min(start_time));
    }
}

struct MaintenanceCycle {
    scan: Option<KeyspaceScan>,
    scheduler: CycleScheduler,
    last_server_state: ServerState,
}

#[derive(Clone, Copy)]
struct ServerState {
    last_skew_time: UnixMillis,
    is_replica: bool,
}

impl MaintenanceCycle {
    fn tick(&mut self, context: &mut BackgroundContext, trigger: Trigger) {
        let maintenance = &context.main_thread().state().maintenance;
        let (start_time, now) = (time::Instant::now(), clock::now());
        if !may_open_keys() {
            return;
        }
        let is_primary = get_server_flags() & raw::REDISMODULE_CTX_FLAGS_SLAVE == 0;
        self.update_scan(
            maintenance,
            ServerState { last_skew_time: now.last_skew_time, is_replica: !is_primary },
            now.time,
        );
        let should_scan = self.scan.is_some() && self.scheduler.is_scan_due(start_time);
        let should_run = self.scheduler.is_slice_due(start_time)
            && (should_scan || index::has_due_entry(now.time, is_primary));
        if should_run {
            maintenance.slice_count.update(|count| count + 1);
            let mut slice = TimeSlice::new(context, start_time, is_primary);
            let no_scan = &mut None;
            let work = slice.run(if should_scan { &mut self.scan } else { no_scan });
            self.scheduler.record_slice(start_time, work, memory::get_used_ratio() > 1.0);
        }
        // After a backward wall-clock jump, each new timer would fire at once and the server would
        // serve no client. So a timer that fired early is replaced only by the next cron tick.
        let has_due_jobs = index::has_due_entry(clock::now().time, is_primary);
        if (has_due_jobs || self.scan.is_some()) && (should_run || trigger == Trigger::Cron) {
            self.scheduler.set_timer(context, has_due_jobs, on_timer);
        }
    }

    /// Starts a keyspace scan if one is due, or if a change of server state requires one.
    fn update_scan(&mut self, maintenance: &MaintenanceState, state: ServerState, now: UnixMillis) {
        let previous = std::mem::replace(&mut self.last_server_state, state);
        let has_unindexed_values = self.scan.is_some() || maintenance.next_scan_time.get() != NEVER;
        let is_promoted = previous.is_replica && !state.is_replica;
        let may_miss_keys = maintenance.has_moved_keys.take() && self.scan.is_some();
        if state.last_skew_time != previous.last_skew_time
            || is_promoted && has_unindexed_values
            || may_miss_keys
        {
            maintenance.schedule_scan(now);
        }
        if self.scan.is_none() && maintenance.next_scan_time.get() <= now {
            maintenance.next_scan_time.set(NEVER);
            self.scan = Some(KeyspaceScan::new());
        }
    }
}

/// Opening a key can expire it, which a server must not do while it is paused, loading or importing.
fn may_open_keys() -> bool {
    let loading = raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING;
    get_server_flags() & loading == 0 && !are_writes_paused() && !slot_import::is_running()
}

pub(super) fn write_info(info: &mut InfoSection) {
    let maintenance = &info.main_thread().state().maintenance;
    info.add_field(c"maintenance_slices", maintenance.slice_count.get());
    info.add_field(c"maintenance_steps", maintenance.step_count.get());
    info.add_field(c"maintenance_keys_visited", maintenance.visited_key_count.get());
    info.add_field(c"maintenance_keys_indexed", index::get_entry_count() as u64);
}

/// Subscribes to the server's events. Call it only when the load can no longer fail.
pub(super) fn start(context: LoadContext, jobs: Vec<&'static MaintenanceJob>) {
    let ctx = context.as_ptr();
    let subscribe = api!(RedisModule_SubscribeToServerEvent);
    let event = |id| RedisModuleEvent { id, dataver: 1 };
    // SAFETY: `ctx` is live, and the library stays loaded while it has subscriptions.
    unsafe {
        subscribe(ctx, event(raw::REDISMODULE_EVENT_CRON_LOOP), Some(on_cron));
        if !jobs.is_empty() {
            context.main_thread().state().jobs.get_or_init(|| jobs);
            subscribe(ctx, event(raw::REDISMODULE_EVENT_SWAPDB), Some(on_swapdb));
            if has_rename_events() {
                let class = raw::REDISMODULE_NOTIFY_GENERIC;
                api!(RedisModule_SubscribeToKeyspaceEvents)(ctx, class, Some(on_generic_event));
            }
        }
    }
}

/// Valkey 9.1 selects an event's database on the calling client and does not restore it. With a
/// subscriber, `MOVE` and `COPY ... DB` of any key would leave that client in the other database.
pub(super) fn has_rename_events() -> bool {
    !is_valkey()
}

/// The substitute for rename events: `key`'s value is leaving its key, to be freed or to get a new
/// key. In the second case its next write reports that key, or else a keyspace scan finds it.
pub(super) fn handle_unlinked_value(main_thread: MainThread, key: &ReadKey) {
    let has_job = || {
        let now = clock::now();
        main_thread.jobs().iter().any(|job| (job.get_next_run_time)(key, now).is_some())
    };
    if !index::invalidate_location(key.value_address()) && has_job() {
        main_thread.state().maintenance.has_moved_keys.set(true);
    }
}

unsafe extern "C" fn on_swapdb(
    _: *mut RedisModuleCtx,
    _: RedisModuleEvent,
    _: u64,
    _: *mut c_void,
) {
    // SAFETY: the server fires events under its global lock.
    let main_thread = unsafe { MainThread::new_unchecked() };
    main_thread.state().maintenance.has_moved_keys.set(true);
    blocking::notify_key_change(main_thread, None);
}

/// Reschedules the destination of `RENAME` or `MOVE`: its entry has the old key, or it may have
/// moved behind the cursor of a running scan.
unsafe extern "C" fn on_generic_event(
    ctx: *mut RedisModuleCtx,
    _class: c_int,
    event: *const c_char,
    name: *mut RedisModuleString,
) -> c_int {
    // SAFETY: the server passes a C string.
    if matches!(unsafe { CStr::from_ptr(event) }.to_bytes(), b"rename_to" | b"move_to") {
        // SAFETY: `ctx` is live and has the key's database selected. No handler of this module has
        // a key open, since none renames or moves keys.
        catch_panic(|| unsafe {
            let (context, name) = (ServerContext::from_raw(ctx), Arg(name));
            let mut keyspace = Keyspace::new(context, raw::REDISMODULE_OPEN_KEY_NOTOUCH);
            let key = keyspace.open_for_write(&name);
            if key.holds_module_value() {
                index::remove(key.value_address());
                schedule_arrived_value(
                    context.main_thread(),
                    &key,
                    context.get_selected_database(),
                    &name,
                );
            }
        });
    }
    OK
}

unsafe extern "C" fn on_cron(
    ctx: *mut RedisModuleCtx,
    _: RedisModuleEvent,
    _: u64,
    _: *mut c_void,
) {
    // SAFETY: `ctx` is the live context of a cron callback.
    let mut context = unsafe { BackgroundContext::from_raw(ctx) };
    catch_panic(|| run_cycle(&mut context, Trigger::Cron));
    catch_panic(|| evictable::refresh_samples(&mut context));
    catch_panic(|| wake_timer::reset_timer(context.main_thread()));
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, _data: *mut c_void) {
    // SAFETY: `ctx` is the live context of a timer callback.
    let mut context = unsafe { BackgroundContext::from_raw(ctx) };
    catch_panic(|| {
        context.main_thread().state().maintenance.cycle.borrow_mut().scheduler.clear_timer();
        run_cycle(&mut context, Trigger::Timer);
    });
}

fn run_cycle(context: &mut BackgroundContext, trigger: Trigger) {
    // Reading the clock at every cron tick ensures that no wall-clock jump goes undetected.
    clock::now();
    let main_thread = context.main_thread();
    // A module without jobs can be unloaded, so it must never create a timer.
    if !main_thread.jobs().is_empty() {
        main_thread.state().maintenance.cycle.borrow_mut().tick(context, trigger);
        // Old servers share this context's client with other callbacks.
        context.select_database(0);
    }
}
