//! A workload of every write command, from clients that record the expected state.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use redis::{ConnectionLike, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, Value};

use super::expected_state::{ExpectedState, LIMIT, RULE, THROTTLE};
use super::{build_bulk_command, build_log_command, sketch_load};
use test_support::{Server, cmd, wait_until};

const WORKERS: u64 = 3;
const TAGS_PER_WORKER: u64 = 4;

const FILTER_OPTIONS: [(&str, &str); 5] = [
    ("growing", "CAPACITY 10 ERROR 0.0001 EXPANSION 4"),
    ("fixed", "CAPACITY 20000 OVERFILL"),
    ("redisbloom", "CAPACITY 10 LAYOUT redisbloom"),
    ("window", "CAPACITY 50 WINDOW 1d EX 86400"),
    ("default", ""),
];

/// The hash tags of all keys. The keys of one step share a tag.
pub fn get_hash_tags() -> impl Iterator<Item = String> {
    (0..WORKERS * TAGS_PER_WORKER).map(|tag| format!("{{{tag}}}"))
}

/// State shared between a test and the running workers.
#[derive(Default)]
pub struct Progress {
    steps: AtomicU64,
    /// Odd while acknowledged writes may be lost.
    epoch: AtomicU64,
    stopped: AtomicBool,
}

impl Progress {
    /// The timeout applies to each 10,000 steps, so that it detects a stall and not a long run.
    pub fn wait_for_steps(&self, steps: u64) {
        let target = self.steps.load(SeqCst) + steps;
        while self.steps.load(SeqCst) < target && !self.stopped.load(SeqCst) {
            let next_target = target.min(self.steps.load(SeqCst) + 10_000);
            wait_until("the workers have run the requested steps", || {
                self.steps.load(SeqCst) >= next_target || self.stopped.load(SeqCst)
            });
        }
    }

    /// Runs `fault`. Steps that overlap with it may fail, and their writes may be lost.
    pub fn allow_write_loss(&self, fault: impl FnOnce()) {
        self.epoch.fetch_add(1, SeqCst);
        fault();
        self.epoch.fetch_add(1, SeqCst);
    }
}

/// Ends the load when either the test or a worker ends, even by a panic.
struct StopOnDrop<'a>(&'a Progress);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, SeqCst);
    }
}

pub struct Workload(Vec<Worker>);

impl Workload {
    pub fn new() -> Self {
        let worker = |id| Worker {
            tags: get_hash_tags().skip(id as usize).step_by(WORKERS as usize).collect(),
            random: fastrand::Rng::with_seed(id),
            expected_state: ExpectedState::default(),
        };
        Self((0..WORKERS).map(worker).collect())
    }

    /// Runs the workers until `test` returns or a connection closes.
    pub fn run_during<C: ConnectionLike + Send>(
        &mut self,
        connections: impl Iterator<Item = C>,
        test: impl FnOnce(&Progress),
    ) {
        let progress = &Progress::default();
        thread::scope(|scope| {
            let _stop = StopOnDrop(progress);
            for (worker, mut connection) in self.0.iter_mut().zip(connections) {
                scope.spawn(move || {
                    let _stop = StopOnDrop(progress);
                    while !progress.stopped.load(SeqCst) && connection.is_open() {
                        worker.run_step(&mut connection, progress);
                    }
                });
            }
            test(progress);
        });
    }

    pub fn run(&mut self, server: &Server, steps: u64) {
        self.run_during(connect_workers(server), |progress| progress.wait_for_steps(steps));
    }

    pub fn assert_stored_in(&self, server: &mut dyn ConnectionLike) {
        self.0.iter().for_each(|worker| worker.expected_state.assert_stored_in(server));
    }

    pub fn format_summary(&self) -> String {
        let (items, units): (Vec<_>, Vec<_>) =
            self.0.iter().map(|w| w.expected_state.get_totals()).unzip();
        let (items, units) = (items.iter().sum::<usize>(), units.iter().sum::<u64>());
        assert!(items > 0 && units > 0, "nothing was acknowledged");
        format!("all {items} acknowledged items and {units} admitted units are stored")
    }
}

pub fn connect_workers(server: &Server) -> std::vec::IntoIter<redis::Connection> {
    (0..WORKERS).map(|_| server.connect().connection).collect::<Vec<_>>().into_iter()
}

/// A client that writes only to its own hash tags, so it can track their exact state.
struct Worker {
    tags: Vec<String>,
    random: fastrand::Rng,
    expected_state: ExpectedState,
}

/// The change that a step makes to the expected state if it is acknowledged.
#[derive(Default)]
struct Effect {
    items: Option<(String, Vec<u64>)>,
    /// Keys that each gain one unit, or up to two if the step is interrupted.
    units: Vec<String>,
}

impl Worker {
    fn run_step(&mut self, server: &mut dyn ConnectionLike, progress: &Progress) {
        let (epoch, mut effect) = (progress.epoch.load(SeqCst), Effect::default());
        let tag = self.random.choice(&self.tags).unwrap().clone();
        let outcome = if self.random.u8(..6) == 0 {
            sketch_load::write_sketch(server, &tag, &mut self.random, &mut effect.units)
        } else if self.random.bool() {
            self.write_filter(server, &tag, &mut effect)
        } else {
            self.write_limiter(server, &tag, &mut effect)
        };
        let must_be_durable = epoch.is_multiple_of(2) && progress.epoch.load(SeqCst) == epoch;
        match outcome {
            Ok(()) if must_be_durable => {
                if let Some((key, items)) = effect.items {
                    self.expected_state.items.entry(key).or_default().extend(items);
                }
                effect.units.iter().for_each(|key| self.expected_state.record_units(key, 1..=1));
                progress.steps.fetch_add(1, SeqCst);
            }
            Err(error) if must_be_durable && !is_interruption(&error) => panic!("{error}"),
            // A cluster client that gets no reply sends the command again.
            _ => effect.units.iter().for_each(|key| self.expected_state.record_units(key, 0..=4)),
        }
    }

    fn write_filter(
        &mut self,
        server: &mut dyn ConnectionLike,
        tag: &str,
        effect: &mut Effect,
    ) -> RedisResult<()> {
        let (kind, options) = self.random.choice(FILTER_OPTIONS).unwrap();
        let numbers: Vec<_> = (0..self.random.u8(1..12)).map(|_| self.random.u64(..)).collect();
        let items: Vec<_> = numbers.iter().map(|number| number.to_le_bytes().to_vec()).collect();
        let mut send = |line: String| cmd(&line).arg(&items).exec(server);
        let [default, scratch, short_window] =
            ["default", "scratch", "brief"].map(|k| format!("{tag}{k}"));
        let key = match self.random.u8(..25) {
            0..12 => {
                send(format!("BF.INSERT {tag}{kind} {options} ITEMS"))?;
                format!("{tag}{kind}")
            }
            12..14 => send(format!("BF.MADD {default}")).map(|()| default)?,
            14..16 => {
                for item in &items {
                    cmd("BF.ADD").arg((&default, item)).exec(server)?;
                }
                default
            }
            16 => {
                let lengths = vec![8_u32.to_le_bytes(); items.len()].concat();
                cmd("BF.BULKADD")
                    .arg((&default, "LENGTHS", lengths, items.concat()))
                    .exec(server)?;
                default
            }
            17 => {
                build_bulk_command("BF.BULKADD", &default, numbers.iter().copied())
                    .query::<u64>(server)?;
                default
            }
            18..21 => {
                // These windows' items expire too quickly to be tracked in the expected state.
                send(format!("CF.INSERT {short_window}-cf WINDOW 200ms ITEMS"))?;
                send(format!("BF.INSERT {short_window} CAPACITY 8 WINDOW 200ms ITEMS"))?;
                return run_command(server, format!("BF.ADVANCE {short_window} {}", get_now_ms()));
            }
            21..23 => {
                self.expected_state.remove_key(&scratch);
                run_command(server, format!("UNLINK {scratch}"))?;
                run_command(server, format!("BF.RESERVE {scratch} 0.001 2"))?;
                cmd("BF.MADD").arg((&scratch, &items)).exec(server)?;
                run_command(server, format!("BF.CLEAR {scratch}"))?;
                cmd("BF.MADD").arg((&scratch, &items)).exec(server)?;
                scratch
            }
            23 => {
                self.expected_state.remove_key(&scratch);
                run_command(server, format!("UNLINK {scratch}"))?;
                cmd("BF.MADD").arg((&default, &items)).exec(server)?;
                run_command(server, format!("BF.MERGE {scratch} 1 {default}")).map(|()| scratch)?
            }
            _ => {
                let source = format!("{tag}{kind}");
                self.expected_state.remove_key(&scratch);
                send(format!("BF.INSERT {source} {options} ITEMS"))?;
                copy_filter(server, &source, &scratch).map(|()| scratch)?
            }
        };
        effect.items = Some((key, numbers));
        Ok(())
    }

    fn write_limiter(
        &mut self,
        server: &mut dyn ConnectionLike,
        tag: &str,
        effect: &mut Effect,
    ) -> RedisResult<()> {
        const SCRIPT: &str = "return redis.call('RL.ALLOW', KEYS[1], ARGV[1], ARGV[2])";
        let (user, tenant) = (format!("{tag}user"), format!("{tag}tenant"));
        effect.units = vec![user.clone()];
        let id = self.random.u64(..);
        match self.random.u8(..16) {
            0 => run_command(server, format!("RL.ALLOW {user} {RULE} 1s 1000000")),
            1 => run_command(server, format!("RL.ALLOW {user} 1d 0 FORCE")),
            2 => cmd("EVAL").arg((SCRIPT, 1, &user)).arg(RULE.split_once(' ')).query(server),
            3 => {
                let allow = cmd(&format!("RL.ALLOW {user} {RULE} COST 2 WITHINFO"));
                let receipt = allow.query::<Vec<i64>>(server)?[4];
                run_command(server, format!("RL.REFUND {user} {receipt} 1"))
            }
            4 => {
                effect.units.push(tenant.clone());
                run_command(server, format!("RL.ALLOWALL 2 {user} {tenant} {RULE} 1 {RULE} 1"))
            }
            5 => {
                effect.units = vec![format!("{tag}throttle")];
                run_command(server, format!("CL.THROTTLE {tag}throttle {THROTTLE}"))
            }
            6 => {
                // This key's lockout and TTL are too short to be tracked in the expected state.
                effect.units.clear();
                run_command(server, format!("RL.ALLOW {tag}login 30ms 1 PENALTY 20ms"))
            }
            7 => {
                run_command(
                    server,
                    format!("RL.ALLOW {user} {RULE} YEAR {LIMIT} CONCURRENT 999 COST 2 ID {id}"),
                )?;
                run_command(server, format!("RL.SETTLE {user} {id} 1"))
            }
            8 => run_command(server, format!("RL.BOOK {user} {RULE} ID {id} LEASE 200ms")),
            9 => {
                // This key's bookings start or are cancelled too quickly to be tracked in the
                // expected state.
                effect.units.clear();
                run_command(server, format!("RL.BLOCK {tag}queue 5ms"))?;
                run_command(server, format!("RL.BOOK {tag}queue 10ms 1 MAXWAIT 1 ID {}", id % 8))?;
                run_command(server, format!("RL.SETTLE {tag}queue {} 0", id % 5))?;
                run_command(server, format!("RL.UNBLOCK {tag}queue"))
            }
            10 => {
                effect.units.extend([tenant.clone(), user.clone()]);
                let rules = format!("{RULE} BUCKET {LIMIT} {LIMIT} 1d WARN 50");
                run_command(server, format!("RL.MALLOW 3 {user} {tenant} {user} {rules}"))
            }
            11 => {
                effect.units.push(tenant.clone());
                let clauses = format!("FOR {RULE} BUCKET {LIMIT} 9999999 1h FOR {RULE} SHADOW");
                run_command(server, format!("RL.ALLOWALL 2 {user} {tenant} {clauses} ID {id}"))?;
                run_command(server, format!("RL.SETTLEALL 2 {user} {tenant} {id} 1 -"))
            }
            12 => run_command(server, format!("RL.ACQUIRE {user} {RULE} TIMEOUT 1s")),
            13 => {
                // The second call blocks unless 2 ms have passed. The units expire too quickly to
                // be tracked in the expected state.
                effect.units.clear();
                let acquire = format!("RL.ACQUIRE {tag}paced 2ms 1 TIMEOUT 1s");
                run_command(server, acquire.clone()).and_then(|()| run_command(server, acquire))
            }
            14 => {
                // The settlement usually comes after the lease, while the id is retained.
                let options = format!("COST 2 ID {id} LEASE 1ms KEEP 1h");
                run_command(server, format!("RL.ALLOW {user} {RULE} {options}"))?;
                thread::sleep(Duration::from_millis(1));
                run_command(server, format!("RL.SETTLE {user} {id} 1"))
            }
            _ => {
                effect.units.clear();
                build_log_command(&format!("{tag}log"), get_now_ms(), self.random.u64(1..300))
                    .query(server)
            }
        }
    }
}

/// Copies a filter chunk by chunk.
fn copy_filter(server: &mut dyn ConnectionLike, from: &str, to: &str) -> RedisResult<()> {
    run_command(server, format!("DEL {to}"))?;
    let mut iterator = 0;
    loop {
        let chunk: Vec<u8>;
        (iterator, chunk) = cmd("BF.SCANDUMP").arg((from, iterator)).query::<(i64, _)>(server)?;
        if iterator == 0 {
            return Ok(());
        }
        cmd("BF.LOADCHUNK").arg((to, iterator, chunk)).exec(server)?;
    }
}

fn run_command(server: &mut dyn ConnectionLike, line: String) -> RedisResult<()> {
    cmd(&line).query(server)
}

/// Whether `error` was caused by a server crash or a slot migration.
fn is_interruption(error: &redis::RedisError) -> bool {
    use ServerErrorKind::{Ask, Moved, TryAgain};
    error.is_io_error()
        || matches!(error.kind(), ErrorKind::Server(Ask | Moved | TryAgain))
        || error.to_string().contains("replaced during the scan")
}

fn get_now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[test]
fn the_load_uses_every_write_command_of_the_module() {
    let server = Server::start();
    Workload::new().run(&server, 1000);
    let mut client = server.connect();
    let command_stats = client.get_info("commandstats");
    let mut writes = BTreeSet::new();
    for command in client.query::<Vec<Vec<Value>>>("COMMAND") {
        let name = String::from_redis_value_ref(&command[0]).unwrap();
        let flags = Vec::<String>::from_redis_value_ref(&command[2]).unwrap();
        let is_module_command = ["bf.", "cf.", "cms.", "topk.", "tdigest.", "rl.", "cl."]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        if is_module_command && flags.contains(&"write".to_owned()) {
            writes.insert(format!("cmdstat_{name}"));
        }
    }
    assert!(writes.contains("cmdstat_bf.add"));
    writes.retain(|name| !command_stats.contains_key(name));
    assert!(writes.is_empty(), "the workload does not use {writes:?}");
}
