//! Grants of `RL.ACQUIRE` with 1,000 waiters on one key, against the same with 10.

use std::collections::VecDeque;

use super::BenchmarkCase;
use crate::comparison::ROUND_COUNT;
use crate::environment::{BenchEnvironment, Module};
use crate::report::{Measurement, Metric};
use test_support::{Client, RawClient, Server, wait_until};

const GRANTS_PER_ROUND: usize = 500;

pub fn build_cases() -> Vec<BenchmarkCase> {
    vec![BenchmarkCase::new(
        "RL.ACQUIRE, 1,000 waiters, server CPU for each grant",
        |environment| {
            let mut queues =
                [1000, 10].map(|waiter_count| SlotQueue::new(environment, waiter_count));
            let rounds: Vec<_> =
                (0..ROUND_COUNT).map(|_| queues.each_mut().map(SlotQueue::measure_round)).collect();
            let [long_nanos, short_nanos] = [0, 1].map(|index| {
                let mut nanos: Vec<f64> = rounds.iter().map(|round| round[index]).collect();
                nanos.sort_by(f64::total_cmp);
                nanos[nanos.len() / 2]
            });
            vec![Measurement::new(Metric::Speed, long_nanos, Some(("10 waiters", short_nanos)))]
        },
    )]
}

/// Clients that wait for one slot. Each settles its call and joins the queue again.
struct SlotQueue {
    _server: Server,
    client: Client,
    /// Each connection and its call's id. The first has the slot, and has not read its reply.
    connections: VecDeque<(RawClient, usize)>,
}

impl SlotQueue {
    fn new(environment: &BenchEnvironment, waiter_count: usize) -> Self {
        let server = environment.start_server(Module::Bloomgate);
        let mut client = server.connect();
        let start_call = |id| {
            let mut connection = server.connect_raw();
            connection.send(format_acquire(id));
            wait_until("the call has arrived", || {
                let info = client.get_info("bf");
                info["bf_calls_allowed"] == "1" && info["bf_waiters"] == id.to_string()
            });
            (connection, id)
        };
        let connections = (0..=waiter_count).map(start_call).collect();
        Self { _server: server, client, connections }
    }

    /// Returns the server's CPU nanoseconds for each grant, with its `RL.SETTLE` and `RL.ACQUIRE`.
    /// The elapsed time would only show the timer's resolution.
    fn measure_round(&mut self) -> f64 {
        let start_seconds = self.get_cpu_seconds();
        for _ in 0..GRANTS_PER_ROUND {
            let (mut connection, id) = self.connections.pop_front().unwrap();
            assert_eq!(connection.receive(), b":1\r\n");
            // One write, so that the calls arrive in the order of `connections`.
            let settle = format!("RL.SETTLE slots {id}");
            connection.send(Pipeline([settle, format_acquire(id)]));
            assert_eq!(connection.receive(), b":1\r\n");
            self.connections.push_back((connection, id));
        }
        (self.get_cpu_seconds() - start_seconds) * 1e9 / GRANTS_PER_ROUND as f64
    }

    fn get_cpu_seconds(&mut self) -> f64 {
        let info = self.client.get_info("cpu");
        ["used_cpu_sys", "used_cpu_user"]
            .map(|field| info[field].parse::<f64>().unwrap())
            .iter()
            .sum()
    }
}

struct Pipeline([String; 2]);

impl test_support::Request for Pipeline {
    fn to_packed_command(&self) -> Vec<u8> {
        self.0.iter().flat_map(|command| command.to_packed_command()).collect()
    }
}

fn format_acquire(id: usize) -> String {
    format!("RL.ACQUIRE slots CONCURRENT 1 ID {id} LEASE 1h TIMEOUT 1h")
}
