//! Constant-rate traffic on a windowed filter, which needs real time to reach a steady state.

use std::net::TcpStream;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::fill::send_items;
use crate::filters::{ERROR_RATE, KEY};
use crate::items::ItemFormat;
use crate::layout::Layout;
use test_support::{Client, Server};

/// The duration of the warm-up, in windows.
const WARM_UP_WINDOWS: f64 = 1.3;
const BATCHES_PER_WINDOW: u64 = 50;

/// Adds the items 0, 1, 2 and so on, at a rate of `capacity` per window.
pub struct Traffic {
    connection: TcpStream,
    window: Duration,
    capacity: u64,
    start_time: Instant,
    added_count: u64,
}

impl Traffic {
    /// Creates the filter.
    pub fn new(server: &Server, layout: Layout, window: Duration, capacity: u64) -> Self {
        reserve_windowed(&mut server.connect(), layout, window, capacity);
        let connection = server.connect_raw().into_stream();
        Self { connection, window, capacity, start_time: Instant::now(), added_count: 0 }
    }

    /// Runs all `generators` together until the first items of each have expired.
    pub fn warm_up(generators: &mut [Self]) {
        while generators.iter().any(|generator| {
            generator.start_time.elapsed() < generator.window.mul_f64(WARM_UP_WINDOWS)
        }) {
            generators.iter_mut().for_each(Self::add_due_items);
        }
    }

    /// Waits until the next batch is due, then adds it and all overdue items.
    pub fn add_due_items(&mut self) {
        let indexes = self.take_due_indexes(self.capacity / BATCHES_PER_WINDOW);
        self.add_items(indexes);
    }

    /// Waits until `count` more items are due, and returns their indexes for the caller to add.
    pub fn take_due_indexes(&mut self, count: u64) -> Range<u64> {
        let items_per_second = self.capacity as f64 / self.window.as_secs_f64();
        let due_time =
            Duration::from_secs_f64((self.added_count + count) as f64 / items_per_second);
        sleep(due_time.saturating_sub(self.start_time.elapsed()));
        let due_count = (self.start_time.elapsed().as_secs_f64() * items_per_second) as u64;
        let first = due_count.saturating_sub(count).max(self.added_count);
        let backlog = first - self.added_count;
        assert!(
            backlog <= self.capacity,
            "{backlog} items are overdue: the machine is too busy for {items_per_second} items/s"
        );
        self.add_items(self.added_count..first);
        self.added_count = first + count;
        first..self.added_count
    }

    /// The indexes of the items that will be present for another quarter of a window.
    pub fn get_recent_indexes(&self) -> Range<u64> {
        self.added_count - self.capacity * 3 / 4..self.added_count
    }

    fn add_items(&mut self, indexes: Range<u64>) {
        send_items(&mut self.connection, &format!("BF.MADD {KEY}"), ItemFormat::Ids, indexes);
    }
}

pub fn reserve_windowed(client: &mut Client, layout: Layout, window: Duration, capacity: u64) {
    let window_ms = window.as_millis();
    let option = layout.get_creation_option();
    client.assert_ok(format!(
        "BF.RESERVE {KEY} {ERROR_RATE} {capacity} WINDOW {window_ms}ms {option}"
    ));
}
