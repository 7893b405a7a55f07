//! Sends a batch and times it. Replies are parsed after the clock has stopped.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use redis::{Cmd, Parser, Value};

use crate::batch::Batch;
use test_support::{Client, Request, Server, cmd};

/// Ends every pipeline, so that its end is known without parsing.
const LAST_COMMAND: &str = "PING";
const LAST_REPLY: &[u8] = b"+PONG\r\n";
const UNPIPELINED_CLIENT_COUNT: usize = 50;

/// How a case's calls are sent to the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Pipelined,
    /// Pipelines of five calls, each sent after the replies to the previous one.
    PipelinesOfFive,
    Resp3,
    /// Each command is called from a Lua script, which the candidate provides.
    Lua,
    WithReplica,
    /// Many clients, each with one call in flight, whose reply must be one line.
    Unpipelined,
}

/// Nanoseconds per unit.
#[derive(Clone, Copy)]
pub struct Timing {
    pub end_to_end: f64,
    pub server_time: f64,
}

pub struct Driver {
    transport: Transport,
    /// A command that is sent directly, never from a script. Its time is added to that of
    /// `EVALSHA`.
    pub unscripted_command: Option<&'static str>,
    connections: Vec<TcpStream>,
    control: Client,
    replica: Option<Server>,
    pub server: Server,
}

impl Driver {
    /// Load the data afterwards: a replica's first sync forks the server, and
    /// would make the next write to each of its pages fault.
    pub fn new(server: Server, transport: Transport) -> Self {
        let connect = || server.connect_raw();
        let connections = match transport {
            Transport::Resp3 => vec![connect().switch_to_resp3()],
            Transport::Unpipelined => (0..UNPIPELINED_CLIENT_COUNT).map(|_| connect()).collect(),
            Transport::Pipelined
            | Transport::PipelinesOfFive
            | Transport::Lua
            | Transport::WithReplica => vec![connect()],
        };
        Self {
            transport,
            unscripted_command: None,
            connections: connections.into_iter().map(|client| client.into_stream()).collect(),
            control: server.connect(),
            replica: (transport == Transport::WithReplica).then(|| server.start_replica()),
            server,
        }
    }

    pub fn time_batch(&mut self, batch: &Batch) -> Timing {
        self.wait_for_replica();
        self.control.assert_ok("CONFIG RESETSTAT");
        let (elapsed, replies) = match &mut self.connections[..] {
            [connection] if self.transport == Transport::PipelinesOfFive => {
                time_pipelines(connection, batch.calls.chunks(5))
            }
            [connection] => time_pipelines(connection, [&batch.calls[..]].into_iter()),
            connections => time_unpipelined(connections, &batch.calls),
        };
        let server_time = self.get_command_time();
        self.wait_for_replica();
        batch.check_replies(&parse_replies(&replies));
        let per_unit = |time: Duration| time.as_nanos() as f64 / batch.unit_count as f64;
        Timing { end_to_end: per_unit(elapsed), server_time: per_unit(server_time) }
    }

    /// Closes the connections.
    pub fn into_server(self) -> Server {
        self.server
    }

    /// Keeps the replica's CPU use out of the next candidate's measurement.
    fn wait_for_replica(&self) {
        if let Some(replica) = &self.replica {
            replica.wait_for_sync(&self.server);
        }
    }

    fn get_command_time(&mut self) -> Duration {
        const CONTROL_COMMANDS: [&str; 3] = ["config", "ping", "replconf"];
        let stats = self.control.get_info("commandstats");
        // The time of a script or a transaction includes that of its commands.
        let wrapper_stats = stats.get("cmdstat_evalsha").or(stats.get("cmdstat_exec"));
        let microseconds =
            wrapper_stats.map(|line| parse_microseconds(line)).unwrap_or_else(|| {
                let workload = stats.iter().filter(|(name, _)| {
                    !CONTROL_COMMANDS.iter().any(|control_command| name.contains(control_command))
                });
                workload.map(|(_, line)| parse_microseconds(line)).sum()
            });
        let unscripted_stats =
            self.unscripted_command.and_then(|name| stats.get(&format!("cmdstat_{name}")));
        Duration::from_micros(
            microseconds + unscripted_stats.map_or(0, |line| parse_microseconds(line)),
        )
    }
}

fn parse_microseconds(stats: &str) -> u64 {
    let field = stats.split(',').find_map(|field| field.strip_prefix("usec="));
    field.expect("a usec field").parse().unwrap()
}

/// The server buffers replies without limit, so writing everything first cannot
/// deadlock, and the server does not pay for waking a reader at each write.
fn time_pipelines<'a>(
    connection: &mut TcpStream,
    groups: impl Iterator<Item = &'a [Vec<u8>]>,
) -> (Duration, Vec<u8>) {
    let encode = |calls: &[Vec<u8>]| [calls.concat(), LAST_COMMAND.to_packed_command()].concat();
    let pipelines: Vec<_> = groups.map(encode).collect();
    let mut replies = Vec::new();
    let start = Instant::now();
    for requests in &pipelines {
        connection.write_all(requests).unwrap();
        read_until_suffix(connection, LAST_REPLY, &mut replies);
        replies.truncate(replies.len() - LAST_REPLY.len());
    }
    (start.elapsed(), replies)
}

fn time_unpipelined(connections: &mut [TcpStream], calls: &[Vec<u8>]) -> (Duration, Vec<u8>) {
    let client_count = connections.len();
    let mut replies = Vec::new();
    let start = Instant::now();
    for step in 0..calls.len() + client_count {
        let connection = &mut connections[step % client_count];
        if step >= client_count {
            read_until_suffix(connection, b"\r\n", &mut replies);
        }
        if let Some(call) = calls.get(step) {
            connection.write_all(call).unwrap();
        }
    }
    (start.elapsed(), replies)
}

fn read_until_suffix(connection: &mut TcpStream, suffix: &[u8], replies: &mut Vec<u8>) {
    let mut buffer = [0; 16 << 10];
    loop {
        let length = connection.read(&mut buffer).unwrap();
        assert!(length > 0, "the server closed the connection");
        replies.extend_from_slice(&buffer[..length]);
        if replies.ends_with(suffix) {
            return;
        }
    }
}

fn parse_replies(replies: &[u8]) -> Vec<Value> {
    // The parser reads ahead, so only a marker shows where the replies end.
    let mut input = Read::chain(replies, &b"+END\r\n"[..]);
    let end = Value::SimpleString("END".to_owned());
    let mut parser = Parser::new();
    std::iter::repeat_with(|| parser.parse_value(&mut input).unwrap())
        .take_while(|reply| *reply != end)
        .collect()
}

/// Loads `script`, and returns the prefix of an `EVALSHA` command with one key.
pub fn build_script_call(server: &Server, script: &str) -> Cmd {
    let sha = server.connect().query_string(cmd("SCRIPT LOAD").arg(script));
    cmd(&format!("EVALSHA {sha} 1"))
}

/// Returns the prefix of a script call that runs the command `name` on one key.
pub fn build_lua_call(server: &Server, name: &str) -> Cmd {
    let script = format!("return redis.call('{name}', KEYS[1], unpack(ARGV))");
    build_script_call(server, &script)
}
