//! Frees large values on one worker thread. Freeing 1 GiB would block the server for about 200 ms.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};

/// A smaller value is freed by the calling thread.
pub const MIN_LAZY_FREE_BYTES: u64 = 1 << 20;

/// Started by the first large value.
static WORKER: Mutex<Option<Worker>> = Mutex::new(None);

struct Worker {
    queue: Sender<Box<dyn Send>>,
    thread: JoinHandle<()>,
    /// A forked child inherits this struct, but not the thread.
    process_id: u32,
}

impl Worker {
    fn spawn() -> Option<Self> {
        let (queue, values) = mpsc::channel::<Box<dyn Send>>();
        let drop_value = |value| _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
        let builder = thread::Builder::new().name("bloomgate-free".into());
        let thread = builder.spawn(move || values.into_iter().for_each(drop_value)).ok()?;
        Some(Self { queue, thread, process_id: std::process::id() })
    }
}

/// Drops `value`, which owns `bytes` of memory. A large value is dropped by the worker thread,
/// unless that cannot be started or belongs to the parent process.
pub fn free_lazily(value: impl Send + 'static, bytes: u64) {
    if bytes >= MIN_LAZY_FREE_BYTES {
        enqueue_value(Box::new(value));
    }
}

#[cold]
fn enqueue_value(value: Box<dyn Send>) {
    let mut worker = WORKER.lock().unwrap_or_else(PoisonError::into_inner);
    *worker = worker.take().or_else(Worker::spawn);
    if let Some(worker) = worker.as_ref().filter(|worker| worker.process_id == std::process::id()) {
        _ = worker.queue.send(value);
    }
}

/// Waits until the queued values are freed and the worker thread has exited. Must be called before
/// the library is unloaded.
pub fn stop_lazy_free_worker() {
    let worker = WORKER.lock().unwrap_or_else(PoisonError::into_inner).take();
    if let Some(Worker { queue, thread, .. }) = worker {
        drop(queue);
        _ = thread.join();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reports the thread that drops it.
    struct DropRecorder(Sender<thread::ThreadId>);

    impl Drop for DropRecorder {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap();
        }
    }

    #[test]
    fn large_values_share_one_worker_that_drains_its_queue_and_restarts() {
        let (sender, receiver) = mpsc::channel();
        free_lazily(DropRecorder(sender.clone()), MIN_LAZY_FREE_BYTES - 1);
        assert_eq!(receiver.try_recv(), Ok(thread::current().id()));
        for _ in 0..2 {
            (0..50).for_each(|_| free_lazily(DropRecorder(sender.clone()), MIN_LAZY_FREE_BYTES));
            stop_lazy_free_worker();
            let thread_ids: Vec<_> = receiver.try_iter().collect();
            assert_eq!(thread_ids, [thread_ids[0]; 50]);
            assert_ne!(thread_ids[0], thread::current().id());
        }
    }
}
