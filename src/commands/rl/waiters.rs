//! The blocked clients of `RL.ACQUIRE`: what wakes them, and the timer that serves them.
//!
//! Only the first waiter of a key is evaluated: when it is expected to fit, after a change to the
//! key, and at [`MAX_ATTEMPT_INTERVAL`]. The queues are never borrowed while a key is opened or
//! changed, since that calls [`wake_waiters`].

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use super::acquire::{Attempt, deny_waiter, evaluate_waiter, send_decision, send_denial};
use super::commit::prepare_write;
use super::wait_queue::{Queue, QueueKey, WaitQueues, Waiter, WaiterArgs};
use crate::args::{Error, Result};
use crate::commands::verdicts;
use crate::host::{
    Arg, BlockedClientId, BlockingCallbacks, CommandContext, InfoSection, Keyspace, MainThread,
    MainThreadCell, TIMER_RESOLUTION, TimerContext, are_writes_paused, clock,
};

/// Bounds the delay after the changes that have no event on every server: a slot's new owner, the
/// server's new role, a shorter TTL and a forward clock jump.
const MAX_ATTEMPT_INTERVAL: Duration = Duration::from_secs(1);

/// The time after its deadline within which a waiter can still be admitted.
const MAX_JITTER: Duration = Duration::from_millis(5);

struct WaiterState {
    queues: RefCell<WaitQueues>,
    /// A copy of the count in `queues`, which each write reads without a borrow.
    waiter_count: Cell<usize>,
    attempt_count: Cell<u64>,
    /// Whether an attempt was skipped because writes are paused.
    has_paused_attempt: Cell<bool>,
}

static STATE: MainThreadCell<WaiterState> = MainThreadCell::new(WaiterState {
    queues: RefCell::new(WaitQueues::EMPTY),
    waiter_count: Cell::new(0),
    attempt_count: Cell::new(0),
    has_paused_attempt: Cell::new(false),
});

static CALLBACKS: BlockingCallbacks = BlockingCallbacks {
    on_timer: serve_due_queues,
    on_key_change: wake_queues,
    on_unblock: |context, keys, id| {
        let fit_time = get_fit_time(context);
        let waiter = remove_waiter(context.main_thread(), id).expect("the client is blocked");
        let (mut key, now) = (keys.open_for_write(&context.args()[0]), clock::now());
        let denial = deny_waiter(context, &mut key, &waiter.args, now)
            .inspect_err(|_| verdicts::record_abandoned_call(context.main_thread()))?;
        send_denial(context, &key, &denial, fit_time, now)
    },
    on_disconnect: |main_thread, id| {
        remove_waiter(main_thread, id)
            .inspect(|_| verdicts::record_abandoned_call(main_thread))
            .is_some()
    },
};

pub fn write_info(info: &mut InfoSection) {
    let state = STATE.get(info.main_thread());
    info.add_field(c"waiters", state.waiter_count.get() as u64);
    info.add_field(c"waiter_attempts", state.attempt_count.get());
}

/// Must follow each change to the key `name`.
#[inline(always)]
pub fn wake_waiters(context: &CommandContext, name: &Arg) {
    #[cold]
    #[inline(never)]
    fn wake_key(main_thread: MainThread, name: &Arg) {
        wake_queues(main_thread, Some(name.as_ref()));
    }
    if STATE.get(context.main_thread()).waiter_count.get() != 0 {
        wake_key(context.main_thread(), name);
    }
}

/// Has the first waiter of every key evaluated again.
pub fn wake_all_waiters(main_thread: MainThread) {
    wake_queues(main_thread, None);
}

fn wake_queues(main_thread: MainThread, name: Option<&[u8]>) {
    if STATE.get(main_thread).waiter_count.get() != 0 {
        update_queues(main_thread, |queues| queues.wake(name, get_next_attempt_time()));
    }
}

/// The earliest time for an attempt. It is after [`TimerContext::max_wake_time`] of the current
/// iteration of the event loop, so a client that disconnected before a change is not charged for it.
fn get_next_attempt_time() -> Instant {
    Instant::now() + TIMER_RESOLUTION
}

fn limit_attempt_time(fit_time: Instant) -> Instant {
    fit_time.min(Instant::now() + MAX_ATTEMPT_INTERVAL)
}

fn update_queues<T>(main_thread: MainThread, change: impl FnOnce(&mut WaitQueues) -> T) -> T {
    let state = STATE.get(main_thread);
    let mut queues = state.queues.borrow_mut();
    let result = change(&mut queues);
    state.waiter_count.set(queues.waiter_count());
    if let Some(&(wake_time, _)) = queues.get_next_wake() {
        main_thread.schedule_wake(wake_time);
    }
    result
}

fn remove_waiter(main_thread: MainThread, id: BlockedClientId) -> Option<Waiter> {
    update_queues(main_thread, |queues| queues.remove(id, get_next_attempt_time()))
}

/// If the command's key has waiters, returns when the first one is expected to fit.
pub fn get_fit_time(context: &CommandContext) -> Option<Instant> {
    let queues = STATE.get(context.main_thread()).queues.borrow();
    queues.get(context.args()[0].as_ref(), context.database()).map(|queue| queue.fit_time)
}

/// Blocks the calling client behind the waiters of the command's key. If there are none, it is next
/// evaluated at `fit_time`. Returns false if the client cannot block.
pub fn enqueue_client(context: &CommandContext, timeout: Duration, fit_time: Instant) -> bool {
    let Some(client) = context.block_client(&CALLBACKS) else { return false };
    let key = QueueKey { name: context.args()[0].as_ref().into(), database: context.database() };
    let args = context.args().iter().map(|arg| arg.as_ref().into()).collect();
    let waiter = Waiter { client, args, deadline: Instant::now() + timeout };
    update_queues(context.main_thread(), |queues| {
        queues.push(key, waiter, limit_attempt_time(fit_time), fit_time);
    });
    true
}

/// Serves queues in the order of their wake times, for one time slice. Returns the next wake time.
fn serve_due_queues(timer: &mut TimerContext) -> Option<Instant> {
    let main_thread = timer.main_thread();
    let (state, is_paused) = (STATE.get(main_thread), are_writes_paused());
    if !is_paused && state.has_paused_attempt.take() {
        wake_queues(main_thread, None);
    }
    let get_next_wake = || state.queues.borrow().get_next_wake().cloned();
    // Redis 6.2 propagates an expiry before the callback's earlier writes, so one callback must not
    // open a key twice.
    let mut served_keys = Vec::new();
    while let Some((wake_time, key)) = get_next_wake()
        && wake_time <= timer.max_wake_time
        && !served_keys.contains(&key)
    {
        let slice_end_time = timer.slice_end_time;
        let server = QueueServer { main_thread, key: &key, is_paused, slice_end_time };
        let result =
            timer.run_on_key(key.database, &key.name, |context, keys| server.serve(context, keys));
        if let Err(error) = result {
            server.reject_waiters(&error);
        }
        if server.is_slice_expired() {
            break;
        }
        served_keys.push(key);
    }
    // The end of a pause has no event.
    let (wake_time, _) = get_next_wake()?;
    Some(if state.has_paused_attempt.get() { get_next_attempt_time() } else { wake_time })
}

/// Serves one queue within a time slice. Each of its loops makes at least one step.
struct QueueServer<'a> {
    main_thread: MainThread<'a>,
    key: &'a QueueKey,
    is_paused: bool,
    slice_end_time: Instant,
}

impl QueueServer<'_> {
    /// Times out the waiters whose deadline has passed, then admits waiters until one does not fit.
    /// An error applies to all waiters of the key.
    fn serve(&self, context: &CommandContext, keys: &mut Keyspace) -> Result {
        let (name, state) = (&context.args()[0], STATE.get(self.main_thread));
        if !self.is_paused {
            context.check_writable(name)?;
        }
        let (mut key, now) = (keys.open_for_write(name), clock::now());
        // A waiter that fits just before its deadline does not time out because of the timer's jitter.
        let start_time = Instant::now();
        let get_cutoff = |queue: &Queue| queue.fit_time.clamp(start_time - MAX_JITTER, start_time);
        while let Some((id, args)) = self.find_waiter(|queue| queue.find_expired(get_cutoff(queue)))
        {
            let (denial, fit_time) =
                (deny_waiter(context, &mut key, &args, now), get_fit_time(context));
            self.complete(id, denial, |reply, denial| {
                send_denial(reply, &key, &denial, fit_time, now)
            });
            if self.is_slice_expired() {
                return Ok(());
            }
        }
        if self.is_paused {
            state.has_paused_attempt.set(true);
            self.update(|queue| queue.attempt_time = Instant::now() + MAX_ATTEMPT_INTERVAL);
            return Ok(());
        }
        prepare_write(context, name, &mut key, now)?;
        while let Some((id, args)) = self.find_waiter(Queue::first) {
            state.attempt_count.update(|count| count + 1);
            let decision = match evaluate_waiter(context, &mut key, &args, now) {
                Ok(Attempt::Wait(fit_time)) => {
                    let attempt_time = limit_attempt_time(fit_time);
                    self.update(|queue| {
                        (queue.attempt_time, queue.fit_time) = (attempt_time, fit_time)
                    });
                    break;
                }
                Ok(Attempt::Decided(decision)) => Ok(decision),
                Err(error) => Err(error),
            };
            self.complete(id, decision, |reply, decision| {
                send_decision(reply, &key, &decision, now)
            });
            if self.is_slice_expired() {
                self.yield_queue();
                break;
            }
        }
        Ok(())
    }

    fn reject_waiters(&self, error: &Error) {
        while let Some((id, _)) = self.find_waiter(Queue::first) {
            self.complete(id, Err(error.clone()), |_, ()| Ok(()));
            if self.is_slice_expired() {
                return self.yield_queue();
            }
        }
    }

    /// Removes the waiter `id`, and replies with `send` or with the error in `result`.
    fn complete<T>(
        &self,
        id: BlockedClientId,
        result: Result<T>,
        send: impl FnOnce(&CommandContext, T) -> Result,
    ) {
        if result.is_err() {
            verdicts::record_abandoned_call(self.main_thread);
        }
        let waiter = remove_waiter(self.main_thread, id).expect("the waiter is in its queue");
        waiter.client.send_reply(self.main_thread, |reply| send(reply, result?));
    }

    /// Continues this queue after the other due queues.
    fn yield_queue(&self) {
        self.update(|queue| queue.attempt_time = Instant::now());
    }

    fn find_waiter(
        &self,
        find: impl FnOnce(&Queue) -> Option<&Waiter>,
    ) -> Option<(BlockedClientId, WaiterArgs)> {
        let queues = STATE.get(self.main_thread).queues.borrow();
        let waiter = find(queues.get(&self.key.name, self.key.database)?)?;
        Some((waiter.client.id(), waiter.args.clone()))
    }

    fn update(&self, change: impl FnOnce(&mut Queue)) {
        update_queues(self.main_thread, |queues| queues.update(self.key, change));
    }

    fn is_slice_expired(&self) -> bool {
        Instant::now() >= self.slice_end_time
    }
}
