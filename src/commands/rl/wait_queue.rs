//! The queues of `RL.ACQUIRE`: one for each key that has waiters, and a schedule of their wake times.
//! An operation on one waiter or one key takes logarithmic time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crate::host::{BlockedClient, BlockedClientId};

/// A command's arguments, from the key on.
pub type WaiterArgs = Arc<[Box<[u8]>]>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    pub name: Arc<[u8]>,
    pub database: i32,
}

pub struct Waiter {
    pub client: BlockedClient,
    /// They are parsed at each attempt, so that a reloaded policy applies.
    pub args: WaiterArgs,
    pub deadline: Instant,
}

pub struct Queue {
    key: QueueKey,
    /// By sequence number, which is the order of arrival.
    waiters: BTreeMap<u64, Waiter>,
    deadlines: BTreeSet<(Instant, u64)>,
    /// When the first waiter is next evaluated.
    pub attempt_time: Instant,
    /// When the first waiter fits, according to the last attempt.
    pub fit_time: Instant,
}

impl Queue {
    pub fn first(&self) -> Option<&Waiter> {
        self.waiters.values().next()
    }

    /// Returns the waiter with the earliest deadline, if that is `time` or earlier.
    pub fn find_expired(&self, time: Instant) -> Option<&Waiter> {
        let (_, sequence) = self.deadlines.first().filter(|(deadline, _)| *deadline <= time)?;
        self.waiters.get(sequence)
    }

    /// Returns `None` for an empty queue.
    fn get_wake_time(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline.min(self.attempt_time))
    }
}

pub struct WaitQueues {
    /// The queues of each key name, one for each database. None is empty.
    queues: BTreeMap<Arc<[u8]>, Vec<Queue>>,
    /// The wake time of each queue.
    schedule: BTreeSet<(Instant, QueueKey)>,
    /// The queue and the sequence number of each waiter.
    locations: BTreeMap<BlockedClientId, (QueueKey, u64)>,
    next_sequence: u64,
}

impl WaitQueues {
    pub const EMPTY: Self = Self {
        queues: BTreeMap::new(),
        schedule: BTreeSet::new(),
        locations: BTreeMap::new(),
        next_sequence: 0,
    };

    pub fn waiter_count(&self) -> usize {
        self.locations.len()
    }

    pub fn get(&self, name: &[u8], database: i32) -> Option<&Queue> {
        self.queues.get(name)?.iter().find(|queue| queue.key.database == database)
    }

    /// Returns the earliest wake time, and the key of its queue.
    pub fn get_next_wake(&self) -> Option<&(Instant, QueueKey)> {
        self.schedule.first()
    }

    /// Appends `waiter` to the queue of `key`. `attempt_time` and `fit_time` apply to a new queue.
    pub fn push(
        &mut self,
        key: QueueKey,
        waiter: Waiter,
        attempt_time: Instant,
        fit_time: Instant,
    ) {
        let queues = self.queues.entry(key.name.clone()).or_insert_with(|| Vec::with_capacity(1));
        if queues.iter().all(|queue| queue.key != key) {
            let (key, waiters, deadlines) = (key.clone(), BTreeMap::new(), BTreeSet::new());
            queues.push(Queue { key, waiters, deadlines, attempt_time, fit_time });
        }
        let (id, sequence) = (waiter.client.id(), self.next_sequence);
        self.next_sequence += 1;
        self.update(&key, |queue| {
            queue.deadlines.insert((waiter.deadline, sequence));
            queue.waiters.insert(sequence, waiter);
        });
        self.locations.insert(id, (key, sequence));
    }

    /// Removes the waiter `id`. If it was first, the next waiter is evaluated by `attempt_time`.
    pub fn remove(&mut self, id: BlockedClientId, attempt_time: Instant) -> Option<Waiter> {
        let (key, sequence) = self.locations.remove(&id)?;
        self.update(&key, |queue| {
            if queue.waiters.keys().next() == Some(&sequence) {
                queue.attempt_time = queue.attempt_time.min(attempt_time);
            }
            let waiter = queue.waiters.remove(&sequence)?;
            queue.deadlines.remove(&(waiter.deadline, sequence));
            Some(waiter)
        })?
    }

    /// Has the first waiter of each queue of `name`, or of every queue, evaluated by `attempt_time`.
    pub fn wake(&mut self, name: Option<&[u8]>, attempt_time: Instant) {
        let wake_queue = |queue: &mut Queue| {
            if attempt_time < queue.attempt_time {
                reschedule(&mut self.schedule, queue, |queue| queue.attempt_time = attempt_time);
            }
        };
        match name {
            Some(name) => self.queues.get_mut(name).into_iter().flatten().for_each(wake_queue),
            None => self.queues.values_mut().flatten().for_each(wake_queue),
        }
    }

    /// Calls `change` on the queue of `key` if that exists, and deletes the queue if it is then empty.
    pub fn update<T>(&mut self, key: &QueueKey, change: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        let queues = self.queues.get_mut(&key.name)?;
        let queue = queues.iter_mut().find(|queue| queue.key.database == key.database)?;
        let result = reschedule(&mut self.schedule, queue, change);
        queues.retain(|queue| !queue.waiters.is_empty());
        if queues.is_empty() {
            self.queues.remove(&key.name);
        }
        Some(result)
    }
}

/// Calls `change` on `queue`, and moves its entry in `schedule` to its new wake time.
fn reschedule<T>(
    schedule: &mut BTreeSet<(Instant, QueueKey)>,
    queue: &mut Queue,
    change: impl FnOnce(&mut Queue) -> T,
) -> T {
    let old_time = queue.get_wake_time();
    let result = change(queue);
    let new_time = queue.get_wake_time();
    if new_time != old_time {
        if let Some(time) = old_time {
            schedule.remove(&(time, queue.key.clone()));
        }
        schedule.extend(new_time.map(|time| (time, queue.key.clone())));
    }
    result
}
