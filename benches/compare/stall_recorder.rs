//! A server on which the stall cases run, and the measurement of its stalls.

use std::fs;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use redis::Cmd;
use test_support::{Client, HOUR, MockClock, Server, cmd};

use crate::cycle_times::CycleTimes;
use crate::environment::BenchEnvironment;
use crate::filters::KEY;
use crate::report::{Measurement, Metric};

pub const WINDOW: i64 = HOUR;
pub const GENERATION_COUNT: u64 = 5;
pub const BULK_ITEMS: u64 = 100_000;
const DEFINITIONS_FILE: &str = "definitions.conf";
/// Several cron ticks, so that background maintenance runs if it is due.
const MAINTENANCE_WAIT: Duration = Duration::from_millis(500);
const EXPIRY_TIMEOUT: Duration = Duration::from_secs(60);

/// A server with a mock clock, and the stalls that were measured on it.
pub struct StallRecorder {
    pub client: Client,
    pub clock: MockClock,
    cycle_times: CycleTimes,
    /// The items are the numbers below this, in 8 bytes each.
    added_count: u64,
    pub measurements: Vec<Measurement>,
    server: Server,
}

impl StallRecorder {
    pub fn new(environment: &BenchEnvironment) -> Self {
        let (clock, cycle_times) = (MockClock::new(), CycleTimes::new());
        let builder = (cycle_times.configure(clock.server_builder()))
            .config("latency-tracking-info-percentiles", "50 99.9 100")
            // The server would rehash its own tables for 1 ms at each cron tick.
            .config("activerehashing", "no")
            .file(DEFINITIONS_FILE, "")
            .module_args(&format!("definitions-file {DEFINITIONS_FILE}"));
        let server = environment.start_pinned(builder);
        let client = server.connect();
        Self { client, clock, cycle_times, added_count: 0, measurements: Vec::new(), server }
    }

    /// Runs `command` with each `#` replaced by the numbers from 1 to `count`. A script does that
    /// faster than a pipeline.
    pub fn repeat_command(&mut self, count: u64, command: &str) {
        let args = command.split(' ').map(|arg| format!("'{}'", arg.replace('#', "'..n..'")));
        let args = args.collect::<Vec<_>>().join(",");
        let script = format!("for n = 1, {count} do redis.call({args}) end");
        self.client.run(cmd("EVAL").arg((script, 0)));
    }

    pub fn write_definitions(&self, text: &str) {
        fs::write(self.server.dir().join(DEFINITIONS_FILE), text).unwrap();
    }

    /// Creates a default window whose generations are half a window apart.
    pub fn create_two_generations(&mut self, old_item_count: u64, new_item_count: u64) {
        self.client.assert_ok(format!("BF.RESERVE {KEY} 0.01 100 WINDOW {WINDOW}ms"));
        self.add_items(old_item_count, old_item_count.min(BULK_ITEMS));
        self.clock.advance(WINDOW / 2);
        self.add_items(new_item_count, new_item_count);
    }

    pub fn reset_statistics(&mut self) {
        self.client.assert_ok("CONFIG RESETSTAT");
        // The event loop's cycle must end first, or it and any clock jump would be measured.
        sleep(Duration::from_millis(10));
        self.cycle_times.reset();
    }

    /// Also resets the statistics.
    pub fn expire_first_generation(&mut self) {
        self.reset_statistics();
        self.clock.advance(WINDOW * 5 / 6);
    }

    /// Records the time from the expiry until `is_freed`, which holds once `subject` are freed.
    pub fn measure_expiry(&mut self, subject: &str, mut is_freed: impl FnMut(&mut Client) -> bool) {
        self.expire_first_generation();
        let start_time = Instant::now();
        while !is_freed(&mut self.client) {
            assert!(start_time.elapsed() < EXPIRY_TIMEOUT, "not freed within {EXPIRY_TIMEOUT:?}");
            sleep(Duration::from_millis(50));
        }
        let duration = start_time.elapsed().as_micros() as f64;
        self.record_stall(format!("time until {subject} are freed"), duration);
    }

    /// Records the longest cycles of the event loop since the last reset. Besides a time slice, a cycle
    /// can include the server's own cron and a command that polls it.
    pub fn record_cycles(&mut self) {
        let durations = self.cycle_times.read_sorted();
        for (name, per_mille) in [("99%", 990), ("longest", 1000)] {
            let duration = durations[(durations.len() * per_mille).div_ceil(1000) - 1];
            self.record_stall(format!("CPU time of a cycle, {name}"), duration.into());
        }
    }

    pub fn fill_generations(&mut self, items_per_generation: u64, items_per_call: u64) {
        for generation in 0..GENERATION_COUNT {
            if generation > 0 {
                self.clock.advance(WINDOW / 4);
            }
            self.add_items(items_per_generation, items_per_call);
        }
    }

    /// Adds new items. Both counts must divide [`BULK_ITEMS`] or be multiples of it.
    pub fn add_items(&mut self, item_count: u64, items_per_call: u64) {
        let end = self.added_count + item_count;
        for first in (self.added_count..end).step_by(BULK_ITEMS as usize) {
            let starts = (first..end.min(first + BULK_ITEMS)).step_by(items_per_call as usize);
            let calls =
                starts.map(|start| build_bulk_command("BF.BULKADD", start..start + items_per_call));
            for reply in self.client.run_pipeline(calls) {
                let new_count: u64 = redis::from_redis_value(reply).unwrap();
                assert!(
                    new_count >= items_per_call - items_per_call / 50,
                    "only {new_count} items were new"
                );
            }
        }
        self.added_count = end;
    }

    pub fn assert_first_item_expired(&mut self) {
        assert_eq!(
            self.client.query_int(build_bulk_command("BF.BULKEXISTS", 0..1)),
            0,
            "the window has not rotated"
        );
    }

    pub fn measure_clear(&mut self) {
        self.measure_filter_call("BF.CLEAR", |recorder| {
            recorder.client.assert_ok(format!("BF.CLEAR {KEY}"))
        });
        assert_eq!(self.client.query_int(format!("BF.CARD {KEY}")), 0);
    }

    /// Records the longest cycle of the event loop from `call` on, which includes work that the call
    /// defers to a timer.
    pub fn measure_call(&mut self, detail: &str, call: impl FnOnce(&mut Self)) {
        self.reset_statistics();
        call(self);
        sleep(MAINTENANCE_WAIT);
        let duration = self.cycle_times.read_sorted().pop().unwrap();
        self.record_stall(format!("{detail}, CPU time of the longest cycle"), duration.into());
    }

    /// [`Self::measure_call`] for a call on the filter at [`KEY`].
    pub fn measure_filter_call(&mut self, detail: &str, call: impl FnOnce(&mut Self)) {
        let detail = format!("{}, {detail}", self.format_size());
        self.measure_call(&detail, call);
    }

    pub fn record_add_percentiles(&mut self, detail: &str) {
        for (name, percentile) in [("median", "p50"), ("99.9%", "p99.9"), ("longest", "p100")] {
            let duration = self.get_percentile("bf.bulkadd", percentile);
            self.record_stall(format!("{detail}, {name}"), duration);
        }
    }

    pub fn record_stall(&mut self, detail: String, microseconds: f64) {
        self.measurements
            .push(Measurement::new(Metric::Stall, microseconds, None).with_detail(detail));
    }

    /// Returns a percentile of `command`'s latency since the last reset. The histogram ends at one
    /// second.
    pub fn get_percentile(&mut self, command: &str, percentile: &str) -> f64 {
        let stats = self.client.get_info("latencystats");
        let name = format!("latency_percentiles_usec_{command}");
        let line = stats.iter().find(|(field, _)| field.eq_ignore_ascii_case(&name));
        let mut fields = line.expect("the command's times").1.split(',');
        let duration = fields.find_map(|field| field.strip_prefix(percentile)?.strip_prefix('='));
        duration.expect("a configured percentile").parse().unwrap()
    }

    pub fn format_size(&mut self) -> String {
        format!("{} MiB", self.client.query_ints(format!("BF.INFO {KEY} SIZE"))[0] >> 20)
    }
}

fn build_bulk_command(name: &str, numbers: Range<u64>) -> Cmd {
    let numbers: Vec<u64> = numbers.collect();
    let mut command = cmd(&format!("{name} {KEY} WIDTH 8 COUNT"));
    command.arg(bytemuck::cast_slice::<u64, u8>(&numbers));
    command
}
