//! Fills a limiter with calls that have past timestamps.

use integer_encoding::VarInt;
use redis::Value;

use crate::limiters::get_unix_ms;
use test_support::{Client, cmd};

/// Calls that were admitted at a constant rate during the last `duration_ms`.
#[derive(Clone, Copy)]
pub struct History {
    pub call_count: u64,
    pub duration_ms: u64,
    /// At least twice `duration_ms`, so that no call expires during a case.
    pub period_ms: u64,
}

impl History {
    /// Sends each call as a primary would replicate it, as an `RL.APPLY` record.
    pub fn replay(self, client: &mut Client, key: &str) {
        const CALL_RECORD: u64 = 3;
        const BATCH_SIZE: u64 = 10_000;
        let start_time = get_unix_ms() - self.duration_ms;
        let build_command = |call: u64| {
            let timestamp = start_time + call * self.duration_ms / self.call_count;
            let (lifetime, unit_count, lockout, merge_age) = (self.period_ms, 1, 0, 0);
            let fields =
                [CALL_RECORD, timestamp, lifetime, self.period_ms, unit_count, lockout, merge_age];
            let mut command = cmd("RL.APPLY");
            command.arg(key).arg(fields.map(u64::encode_var_vec).concat());
            command
        };
        for first in (0..self.call_count).step_by(BATCH_SIZE as usize) {
            let calls = first..self.call_count.min(first + BATCH_SIZE);
            for reply in client.run_pipeline(calls.map(build_command)) {
                assert_eq!(reply, Value::Okay);
            }
        }
        let limit = self.call_count + 1;
        let info =
            client.query_ints(format!("RL.PEEK {key} {}ms {limit} WITHINFO", self.period_ms));
        assert_eq!(info[1], 1, "the limiter must contain exactly the replayed calls");
    }
}
