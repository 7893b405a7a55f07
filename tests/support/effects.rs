//! Records the side effects of a command: replication, keyspace events and `WATCH` invalidation.

use std::fs;

use redis::{Parser, Value};

use super::{Client, RawClient, Request, Server, ServerBuilder};

/// A server with an AOF, a keyspace event subscriber and a `WATCH` client.
pub struct SideEffectRecorder {
    pub server: Server,
    pub client: Client,
    watcher: Client,
    subscriber: RawClient,
    keys: &'static str,
    seen_command_count: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct SideEffects {
    /// Each command, with its unprintable arguments as `…`.
    pub replicated: Vec<String>,
    pub events: Vec<String>,
    pub broke_watch: bool,
    /// Whether the command incremented `rdb_changes_since_last_save`.
    pub dirtied: bool,
}

impl SideEffectRecorder {
    /// Watches `keys`, which are separated by spaces.
    pub fn start(builder: ServerBuilder, keys: &'static str) -> Self {
        let server = builder
            .config("appendonly", "yes")
            .config("appendfsync", "always")
            .config("notify-keyspace-events", "Kd")
            .start();
        let mut subscriber = server.connect_raw();
        for key in keys.split(' ') {
            subscriber.run(format!("SUBSCRIBE __keyspace@0__:{key}"));
        }
        let (client, watcher) = (server.connect(), server.connect());
        Self { server, client, watcher, subscriber, keys, seen_command_count: 0 }
    }

    pub fn run(&mut self, request: impl Request) -> SideEffects {
        let dirty_count_before = self.client.get_info_number("rdb_changes_since_last_save");
        self.watcher.assert_ok(format!("WATCH {}", self.keys));
        self.client.send(request).unwrap();
        self.watcher.assert_ok("MULTI");
        SideEffects {
            broke_watch: self.watcher.run("EXEC") == Value::Nil,
            dirtied: self.client.get_info_number("rdb_changes_since_last_save")
                > dirty_count_before,
            replicated: self.read_new_commands(),
            events: self.read_new_events(),
        }
    }

    /// With `Some(event)`, asserts that `command` is replicated, invalidates `WATCH`, increments
    /// the dirty count and fires the space-separated events. With `None`, asserts that it has no
    /// side effect.
    pub fn assert_events(&mut self, command: &str, event: Option<&str>) {
        let SideEffects { replicated, events, broke_watch, dirtied } = self.run(command);
        assert_eq!(
            [!replicated.is_empty(), broke_watch, dirtied],
            [event.is_some(); 3],
            "{command}"
        );
        assert_eq!(events.join(" "), event.unwrap_or_default(), "{command}");
    }

    fn read_new_events(&mut self) -> Vec<String> {
        self.subscriber.send("PING");
        let messages = std::iter::repeat_with(|| {
            let message = redis::parse_redis_value(&self.subscriber.receive()).unwrap();
            redis::from_redis_value::<Vec<String>>(message).unwrap()
        });
        messages.map_while(|message| message.get(2).cloned()).collect()
    }

    fn read_new_commands(&mut self) -> Vec<String> {
        let name = match self.server.program().has_version(7, 0) {
            true => "appendonlydir/appendonly.aof.1.incr.aof",
            false => "appendonly.aof",
        };
        let aof = fs::read(self.server.dir().join(name)).unwrap();
        let (mut unparsed, mut parser) = (&aof[..], Parser::new());
        let commands =
            std::iter::from_fn(|| parser.parse_value(&mut unparsed).ok()).map(|command| {
                let args: Vec<Vec<u8>> = redis::from_redis_value(command).unwrap();
                let args = args.iter().map(|arg| match arg.iter().all(u8::is_ascii_graphic) {
                    true => str::from_utf8(arg).unwrap(),
                    false => "…",
                });
                args.collect::<Vec<_>>().join(" ")
            });
        let new_commands: Vec<_> = commands.skip(self.seen_command_count).collect();
        self.seen_command_count += new_commands.len();
        new_commands
            .into_iter()
            .filter(|line| !["SELECT 0", "MULTI", "EXEC"].contains(&&**line))
            .collect()
    }
}
