//! `RL.ACQUIRE`: its queue, timeouts and replies. `acquire_operations.rs` covers server operations.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use redis::{FromRedisValue, Value};

use super::{DecisionInfo, assert_duration_near, query_info};
use test_support::{
    Client, HOUR, MINUTE, MockClock, RawClient, SECOND, Server, cmd, get_error_text, wait_until,
};

/// A connection that is blocked in `RL.ACQUIRE`.
pub struct Waiter {
    pub connection: RawClient,
    pub client_id: i64,
}

impl Waiter {
    /// Sends `RL.ACQUIRE {args}`, and returns once the server has queued it.
    pub fn start(server: &Server, args: &str) -> Self {
        Self::start_after(server, "PING", args)
    }

    /// [`Self::start`] on a connection that has just run `setup_command`.
    pub fn start_after(server: &Server, setup_command: &str, args: &str) -> Self {
        let (mut connection, mut observer) = (server.connect_raw(), server.connect());
        let client_id = connection.query_string("CLIENT ID")[1..].trim_end().parse().unwrap();
        connection.run(setup_command);
        connection.send(format!("RL.ACQUIRE {args}"));
        let list_client = format!("CLIENT LIST ID {client_id}");
        wait_until("the client is blocked", || {
            observer.query_string(&list_client).contains(" flags=b ")
        });
        Self { connection, client_id }
    }

    fn receive_value(&mut self) -> Value {
        redis::parse_redis_value(&self.connection.receive()).unwrap()
    }

    #[track_caller]
    pub fn receive<T: FromRedisValue>(&mut self) -> T {
        redis::from_redis_value(self.receive_value()).unwrap()
    }

    #[track_caller]
    pub fn receive_verdict(&mut self) -> i64 {
        self.receive()
    }

    #[track_caller]
    pub(super) fn receive_info(&mut self) -> DecisionInfo {
        self.receive::<[i64; 5]>().into()
    }

    #[track_caller]
    pub fn assert_error(&mut self, expected_prefixes: &[&str]) {
        let reply = self.receive_value();
        let error = get_error_text(&reply).unwrap_or_default();
        assert!(expected_prefixes.iter().any(|prefix| error.starts_with(prefix)), "{reply:?}");
    }
}

pub fn get_waiter_count(client: &mut Client) -> i64 {
    client.get_info_number("bf_waiters")
}

/// The units that have been charged to `key`.
pub fn get_usage(client: &mut Client, key: &str) -> i64 {
    client.query_map(format!("RL.INFO {key}"))["used"].parse().unwrap()
}

fn get_call_counts(client: &mut Client) -> [i64; 2] {
    ["bf_calls_allowed", "bf_calls_denied"].map(|field| client.get_info_number(field))
}

#[test]
fn a_call_that_fits_or_can_never_fit_replies_at_once() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ACQUIRE k 1h 5 TIMEOUT 1h UPTO 9"), 5);
    let _waiter = Waiter::start(&server, "k 1h 5 TIMEOUT 1h");
    for args in ["1h 5 COST 6", "1h 9 CONCURRENT 0 ID a", "DAY 0"] {
        let info = query_info(&mut client, &format!("RL.ACQUIRE k {args} TIMEOUT 1h"));
        assert_eq!((info.allowed, info.retry_after), (false, -1), "{args}");
    }
    assert_eq!(get_call_counts(&mut client), [1, 3]);
}

#[test]
fn invalid_arguments_are_rejected_and_change_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("SET text a");
    for (args, expected_error) in [
        ("k 1m 5", "wrong number"),
        ("k 1m 5 COST 1", "needs a TIMEOUT"),
        ("k 1m 5 TIMEOUT", "TIMEOUT must be"),
        ("k 1m 5 TIMEOUT -1", "TIMEOUT must be"),
        ("k 1m 5 TIMEOUT 3661d", "TIMEOUT must be"),
        ("k 1m 5 TIMEOUT 1 FORCE", "unknown option"),
        ("k 1m 5 TIMEOUT 1 PENALTY 1", "unknown option"),
        ("k CONCURRENT 1 TIMEOUT 1", "needs an ID"),
        ("text 1m 5 TIMEOUT 1", "WRONGTYPE"),
    ] {
        client.assert_error_contains(format!("RL.ACQUIRE {args}"), expected_error);
    }
    client.assert_error_contains("RL.ALLOW k 1m 5 TIMEOUT 1", "unknown option");
    assert_eq!((client.query_int("DBSIZE"), get_call_counts(&mut client)), (1, [0, 0]));
}

#[test]
fn a_waiter_is_admitted_when_each_kind_of_rule_has_capacity() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    for (key, setup_command, rule, wait) in [
        ("sliding", "RL.ALLOW sliding 1h 1", "1h 1", HOUR),
        ("bucket", "RL.ALLOW bucket BUCKET 2 1 1h COST 2", "BUCKET 2 1 1h", HOUR),
        ("calendar", "RL.ALLOW calendar YEAR 1", "YEAR 1", 366 * 24 * HOUR),
        ("lease", "RL.ALLOW lease CONCURRENT 1 ID a LEASE 1h", "CONCURRENT 1 ID b", HOUR),
        ("lockout", "RL.BLOCK lockout 1h", "1s 1", HOUR),
    ] {
        client.run(setup_command);
        let mut waiter = Waiter::start(&server, &format!("{key} {rule} TIMEOUT 3660d"));
        clock.advance(wait);
        assert_eq!(waiter.receive_verdict(), 1, "{key}");
    }
}

#[test]
fn a_grant_follows_the_time_at_which_it_fits_within_5_ms() {
    let server = Server::start();
    let mut client = server.connect();
    // CPU load can delay any grant, so the test passes at the first 5 consecutive prompt ones.
    let mut acquire = || query_info(&mut client, "RL.ACQUIRE k 20ms 1 TIMEOUT 1m").receipt;
    let (mut previous_receipt, mut prompt_count) = (acquire(), 0);
    wait_until("5 consecutive grants are at most 5 ms late", || {
        let receipt = acquire();
        let interval = receipt - std::mem::replace(&mut previous_receipt, receipt);
        assert!(interval >= 20, "{interval}");
        prompt_count = if interval <= 25 { prompt_count + 1 } else { 0 };
        prompt_count == 5
    });
}

#[test]
fn a_later_smaller_call_does_not_overtake() {
    let server = Server::start();
    let mut client = server.connect();
    let receipt = query_info(&mut client, "RL.ALLOW k 1h 10 COST 8 ID open LEASE 1h").receipt;
    let mut large = Waiter::start(&server, "k 1h 10 COST 5 TIMEOUT 2h");
    let mut small = Waiter::start_after(&server, "HELLO 3", "k 1h 10 TIMEOUT 2h WITHINFO");

    let denial = query_info(&mut client, "RL.ACQUIRE k 1h 10 TIMEOUT 0");
    assert_eq!((denial.allowed, denial.receipt), (false, 0));
    assert_duration_near(denial.retry_after, HOUR);
    let replies = client.run_pipeline(["MULTI", "RL.ACQUIRE k 1h 10 TIMEOUT 1h", "EXEC"]);
    assert_eq!(replies[2], Value::Array(vec![Value::Int(0)]));
    let script = "return redis.call('RL.ACQUIRE', KEYS[1], '1h', 10, 'TIMEOUT', '1h')";
    assert_eq!(client.query_int(cmd("EVAL").arg((script, 1, "k"))), 0);
    assert_eq!(client.query_int("RL.ACQUIRE k 1h 10 ID open TIMEOUT 1h"), 1);
    assert_eq!(client.query_int("RL.ALLOW k 1h 10"), 1);
    assert_eq!((get_usage(&mut client, "k"), get_waiter_count(&mut client)), (9, 2));

    client.run(format!("RL.REFUND k {receipt} 4"));
    assert_eq!(large.receive_verdict(), 1);
    assert_eq!((get_usage(&mut client, "k"), get_waiter_count(&mut client)), (10, 1));
    client.run("RL.SETTLE k open 0");
    assert!(small.receive_info().allowed);
    assert_eq!(get_call_counts(&mut client), [5, 3]);
}

#[test]
fn a_timeout_a_disconnect_or_client_unblock_charges_nothing_and_releases_the_next_waiter() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.run("RL.ALLOW k 1h 10 COST 5");
    for (index, ending) in (1..).zip(["timeout", "disconnect", "unblock", "unblock with error"]) {
        let mut first = Waiter::start(&server, "k 1h 10 COST 10 TIMEOUT 5m WITHINFO");
        let mut second = Waiter::start(&server, "k 1h 10 TIMEOUT 1h");
        match ending {
            "timeout" | "unblock" => {
                match ending {
                    "timeout" => clock.advance(5 * MINUTE),
                    _ => _ = client.run(format!("CLIENT UNBLOCK {}", first.client_id)),
                }
                let info = first.receive_info();
                assert_eq!((info.allowed, info.remaining, info.receipt), (false, 6 - index, 0));
                assert!(info.retry_after > 50 * MINUTE, "{info:?}");
                assert_eq!(first.connection.query_string("PING"), "+PONG\r\n");
            }
            "disconnect" => drop(first),
            _ => {
                client.run(format!("CLIENT UNBLOCK {} ERROR", first.client_id));
                first.assert_error(&["UNBLOCKED"]);
            }
        }
        assert_eq!(second.receive_verdict(), 1, "{ending}");
        assert_eq!(get_usage(&mut client, "k"), 5 + index, "{ending}");
        assert_eq!(get_call_counts(&mut client), [1 + index, index], "{ending}");
    }
    assert_eq!((get_waiter_count(&mut client), client.get_info_number("blocked_clients")), (0, 0));
}

#[test]
fn a_waiter_whose_deadline_passes_during_a_stall_is_not_charged() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.run("RL.ALLOW k 10m 1 1d 9");
    let mut waiters = [(); 2].map(|()| Waiter::start(&server, "k 10m 1 TIMEOUT 20m"));
    clock.advance(HOUR);
    assert_eq!(waiters.each_mut().map(Waiter::receive_verdict), [0, 0]);
    assert_eq!(get_usage(&mut client, "k"), 1);
}

#[test]
fn a_client_that_disconnects_just_before_a_settlement_is_not_charged() {
    let server = Server::start();
    let (mut client, mut sleeper, mut settler) =
        (server.connect(), server.connect_raw(), server.connect_raw());
    client.run("RL.ALLOW k 1h 9 CONCURRENT 1 ID holder LEASE 1h");
    let first = Waiter::start(&server, "k 1h 9 CONCURRENT 1 ID first LEASE 1h TIMEOUT 1h");
    let mut second = Waiter::start(&server, "k 1h 9 CONCURRENT 1 ID second TIMEOUT 30s");
    // The server reads the disconnect and the settlement in one iteration of its event loop.
    sleeper.send("DEBUG SLEEP 0.1");
    thread::sleep(Duration::from_millis(20));
    drop(first);
    settler.send("RL.SETTLE k holder");
    assert_eq!((second.receive_verdict(), get_usage(&mut client, "k")), (1, 2));
}

#[test]
fn a_waiter_keeps_the_history_that_its_rule_needs() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let mut client = server.connect();
    client.run("RL.ALLOW k 1m 1");
    let mut waiter = Waiter::start(&server, "k 1h 1 TIMEOUT 30m");
    clock.advance(29 * MINUTE);
    assert_eq!(client.query_int("EXISTS k"), 1);
    clock.advance(MINUTE);
    assert_eq!(waiter.receive_verdict(), 0);
}

#[test]
fn an_id_that_two_waiters_share_is_charged_once_and_another_cost_is_an_error() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.BLOCK k 1h");
    let [mut first, mut other_cost, mut repeat] = [2, 3, 2]
        .map(|cost| Waiter::start(&server, &format!("k 1h 9 COST {cost} ID a TIMEOUT 1h")));
    client.run("RL.UNBLOCK k");
    other_cost.assert_error(&["ERR the ID was used with another cost"]);
    assert_eq!((first.receive_verdict(), repeat.receive_verdict()), (1, 1));
    assert_eq!(get_usage(&mut client, "k"), 2);
}

#[test]
fn a_shadow_call_never_waits_and_only_a_grant_warns() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("RL.ALLOW k 1h 10 COST 4 ID a");
    let mut waiter = Waiter::start(&server, "k 1h 10 COST 8 WARN 80 TIMEOUT 1h");
    assert_eq!(client.query_int("RL.ACQUIRE k 1h 10 COST 4 WARN 80 TIMEOUT 0"), 0);
    assert_eq!(client.query_int("RL.ACQUIRE k 1h 10 COST 7 SHADOW TIMEOUT 1h"), 1);
    assert_eq!(client.query_int("RL.ACQUIRE k 1h 10 SHADOW TIMEOUT 1h"), 1);
    assert_eq!((get_usage(&mut client, "k"), client.get_info_number("bf_calls_warned")), (5, 0));
    client.run("RL.SETTLEALL 1 k a 0");
    assert_eq!(waiter.receive_verdict(), 1);
    let fields = ["bf_calls_shadow_denied", "bf_calls_warned"];
    assert_eq!(fields.map(|field| client.get_info_number(field)), [1, 1]);
}

#[test]
fn a_reloaded_policy_applies_to_waiters_and_its_penalty_does_not() {
    let server = Server::builder()
        .file("plans", "policy raised 1h 1 PENALTY 1h\npolicy removed 1h 1\n")
        .module_args("definitions-file plans")
        .start();
    let mut client = server.connect();
    let [mut raised, mut removed] = ["raised", "removed"].map(|name| {
        client.run(format!("RL.ALLOW {name} POLICY {name}"));
        Waiter::start(&server, &format!("{name} POLICY {name} TIMEOUT 1h"))
    });
    std::fs::write(server.dir().join("plans"), "policy raised 1h 2 PENALTY 1h\n").unwrap();
    client.assert_ok("BLOOMGATE.RELOAD");
    assert_eq!(raised.receive_verdict(), 1);
    removed.assert_error(&["ERR"]);
}

#[test]
fn a_grant_evaluates_only_the_first_waiters() {
    const WAITER_COUNT: i64 = 200;
    let server = Server::start();
    let (mut client, start_time) = (server.connect(), Instant::now());
    client.run("RL.ALLOW k CONCURRENT 1 ID 0 LEASE 1h");
    let start_waiter =
        |id| Waiter::start(&server, &format!("k CONCURRENT 1 ID {id} LEASE 1h TIMEOUT 1h"));
    let waiters: Vec<_> = (1..=WAITER_COUNT).map(start_waiter).collect();
    for (previous_id, mut waiter) in waiters.into_iter().enumerate() {
        assert_eq!(client.query_int(format!("RL.SETTLE k {previous_id}")), 1);
        assert_eq!(waiter.receive_verdict(), 1);
    }
    let attempt_count = client.get_info_number("bf_waiter_attempts");
    let max_attempts = 3 * WAITER_COUNT + start_time.elapsed().as_secs() as i64;
    assert!((WAITER_COUNT..=max_attempts).contains(&attempt_count), "{attempt_count}");
}

/// One admitted call of the 50-client test, with times from the server's clock.
struct Job {
    id: String,
    start_time: i64,
    /// A lower bound of the time at which its slot was released.
    end_time: i64,
}

#[test]
fn fifty_clients_are_served_in_order_within_every_rule_without_polling() {
    const LEASE_MS: i64 = 300;
    const LOCKOUT_MS: i64 = 300;
    // Clients 0, 10, ... disconnect while they wait, and 5, 15, ... while they hold a slot.
    const JOB_COUNT: usize = 40 * 3 + 5;
    let server = Server::start();
    let (mut client, mut monitor) = (server.connect(), server.connect_raw());
    let format_args = |id: &str| {
        format!("k 30ms 5 CONCURRENT 3 1h 1000 ID {id} LEASE {LEASE_MS}ms TIMEOUT 1m WITHINFO")
    };
    client.run("RL.BLOCK k 1h");
    monitor.run("MONITOR");
    let start_waiter = |index| (index, Waiter::start(&server, &format_args(&format!("{index}.0"))));
    let mut waiters: Vec<_> = (0..50).map(start_waiter).collect();
    waiters.retain(|(index, _)| index % 10 != 0);
    wait_until("5 waiters have disconnected", || get_waiter_count(&mut client) == 45);

    let run_worker = |(index, mut waiter): (usize, Waiter)| {
        let (mut jobs, mut control) = (Vec::new(), server.connect());
        for id in (0..3).map(|round| format!("{index}.{round}")) {
            if !jobs.is_empty() {
                waiter.connection.send(format!("RL.ACQUIRE {}", format_args(&id)));
            }
            let info = waiter.receive_info();
            assert!(info.allowed, "{id}");
            let job = jobs.push_mut(Job {
                id,
                start_time: info.receipt,
                end_time: info.receipt + LEASE_MS,
            });
            if index % 10 == 5 {
                break;
            }
            thread::sleep(Duration::from_millis(index as u64 % 7));
            job.end_time = job.end_time.min(control.get_time_ms());
            control.run(format!("RL.SETTLE k {}", job.id));
        }
        jobs
    };
    let start_time = Instant::now();
    let (jobs, lockout) = thread::scope(|scope| {
        let workers: Vec<_> =
            waiters.into_iter().map(|waiter| scope.spawn(move || run_worker(waiter))).collect();
        client.run("RL.UNBLOCK k");
        wait_until("30 jobs have started", || get_call_counts(&mut client)[0] >= 30);
        let before = client.get_time_ms();
        client.run(format!("RL.BLOCK k {LOCKOUT_MS}ms"));
        let lockout = client.get_time_ms() + 2..before + LOCKOUT_MS;
        let jobs: Vec<Job> =
            workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect();
        (jobs, lockout)
    });

    assert_eq!((jobs.len(), get_usage(&mut client, "k")), (JOB_COUNT, JOB_COUNT as i64));
    assert_eq!(get_call_counts(&mut client), [JOB_COUNT as i64, 5]);
    for job in &jobs {
        let earlier = || jobs.iter().filter(|other| other.start_time <= job.start_time);
        let pace = earlier().filter(|other| other.start_time > job.start_time - 30).count();
        let open_count = earlier().filter(|other| other.end_time > job.start_time).count();
        assert!(pace <= 5 && open_count <= 3, "{}: {pace} in 30 ms, {open_count} open", job.id);
        assert!(!lockout.contains(&job.start_time), "{} started in the lockout", job.id);
    }

    client.run("ECHO finished");
    let lines = std::iter::repeat_with(|| String::from_utf8(monitor.receive()).unwrap());
    let arrivals: Vec<_> = (lines.take_while(|line| !line.contains("finished")))
        .filter(|line| line.contains("RL.ACQUIRE"))
        .map(|line| line.split("\"ID\" \"").nth(1).unwrap().split('"').next().unwrap().to_owned())
        .collect();
    assert_eq!(arrivals.len(), JOB_COUNT + 5);
    let start_times: HashMap<_, _> = jobs.iter().map(|job| (&job.id, job.start_time)).collect();
    assert!(arrivals.iter().filter_map(|id| start_times.get(id)).is_sorted());
    // Each grant, settlement, lease end and pace interval causes at most one more attempt.
    let max_attempts = 5 * JOB_COUNT as i64 + start_time.elapsed().as_millis() as i64 / SECOND;
    assert!(client.get_info_number("bf_waiter_attempts") <= max_attempts);
}
