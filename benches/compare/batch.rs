//! Commands that are encoded before the timing starts, and their expected results.

use std::ops::RangeInclusive;

use redis::{Cmd, Value};

use test_support::get_error_text;

pub struct Batch {
    /// The encoded commands of each call. Most calls are one command.
    pub calls: Vec<Vec<u8>>,
    /// The divisor of the batch's duration: the number of items, limiter calls or keys.
    pub unit_count: usize,
    /// Counts the positive results ("present", "new" or "allowed") in one reply.
    pub count_positives: Box<dyn Fn(&Value) -> usize>,
    pub expected_positives: RangeInclusive<usize>,
}

impl Batch {
    /// Expects a positive result for each of the `unit_count` units.
    pub fn new(commands: impl IntoIterator<Item = Cmd>, unit_count: usize) -> Self {
        let encode = |command: Cmd| command.get_packed_command();
        Self {
            calls: commands.into_iter().map(encode).collect(),
            unit_count,
            count_positives: Box::new(count_set_flags),
            expected_positives: unit_count..=unit_count,
        }
    }

    pub fn with_expected_positives(mut self, range: RangeInclusive<usize>) -> Self {
        self.expected_positives = range;
        self
    }

    pub fn check_replies(&self, replies: &[Value]) {
        if let Some(error) = replies.iter().find_map(get_error_text) {
            panic!("a timed command failed: {error}");
        }
        let positive_count: usize = replies.iter().map(&self.count_positives).sum();
        assert!(
            self.expected_positives.contains(&positive_count),
            "{positive_count} of {} results were positive, expected {:?}",
            self.unit_count,
            self.expected_positives
        );
    }
}

/// Returns 1 if a limiter's reply, or its first field, reports an admitted call.
pub fn count_admitted(reply: &Value) -> usize {
    count_set_flags(reply.as_sequence().map_or(reply, |fields| &fields[0]))
}

/// Counts the true values in a flag, an array of flags or a bitmap. `OK` counts as true.
pub fn count_set_flags(reply: &Value) -> usize {
    match reply {
        Value::Int(0) | Value::Boolean(false) => 0,
        Value::Int(1) | Value::Boolean(true) | Value::Okay => 1,
        Value::Array(flags) => flags.iter().map(count_set_flags).sum(),
        Value::BulkString(bitmap) => bitmap.iter().map(|byte| byte.count_ones() as usize).sum(),
        other => panic!("{other:?} is not a flag, an array of flags or a bitmap"),
    }
}
