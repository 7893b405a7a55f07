//! Which calls are writes, and that replication and persistence reproduce each write.

use redis::Value;

use super::*;
use test_support::{KeyspaceSnapshot, Server, SideEffectRecorder, assert_persists_and_replicates};

/// One of each kind of write, on keys that start with `@`.
const WRITES: [&str; 24] = [
    "RL.ALLOW @plain 1h 5",
    "RL.ALLOW @plain 1h 5 COST 4",
    "RL.ALLOW @plain 1h 5 COST 9 FORCE",
    "RL.ALLOW @plain 1m 50 1d 500",
    "RL.ALLOW @plain 7d 0",
    "RL.ALLOW @locked 1m 0 PENALTY 1h",
    "RL.ALLOWALL 2 @user @tenant 1h 5 1 2h 100 7",
    "RL.ALLOWALL 2 @user @tenant 1h 1 1 2h 100 7 FORCE",
    "RL.ALLOW @future 1h 1",
    "RL.ALLOW @quota YEAR 100 TZ Asia/Tokyo UPTO 1",
    "RL.ALLOW @named 1h 50 YEAR 100 CONCURRENT 3 ANCHOR 5 COST 9 ID less LEASE 1h",
    "RL.ALLOW @named 1h 50 ID more LEASE 1h",
    "RL.ALLOW @named 1h 50 ID an-id-too-long-to-be-kept-inline LEASE 1h",
    "RL.ALLOW @named 1h 50 ID an-id-too-long-to-be-kept-inline LEASE 2h",
    "RL.SETTLE @named less 2",
    "RL.SETTLE @named more 5",
    "RL.ALLOWALL 2 @slots @tokens FOR CONCURRENT 2 FOR 1h 9 YEAR 9 COST 4 ID a LEASE 1h",
    "RL.BLOCK @queue 30m",
    "RL.BOOK @queue 5m 1 ID cancelled",
    "RL.BOOK @queue 5m 1 ID kept",
    "RL.SETTLE @queue cancelled 0",
    "RL.UNBLOCK @queue",
    "CL.THROTTLE @cell 5 1 3600",
    "CL.THROTTLE @cell 5 1 3600 2",
];

/// `WRITES` and a refund, on keys that start with `prefix`.
fn prepare_writes(client: &mut Client, prefix: &str) -> Vec<String> {
    let now = client.get_time_ms();
    client.assert_ok(build_admit_command(&format!("{prefix}future"), now + 5 * HOUR, HOUR, 1));
    client.assert_ok(build_admit_command(&format!("{prefix}refunded"), now, HOUR, 5));
    let refund = format!("RL.REFUND @refunded {now} 2");
    WRITES.iter().chain([&&*refund]).map(|write| write.replace('@', prefix)).collect()
}

fn wrap_in_lua(command: &str) -> redis::Cmd {
    let script = "return redis.call(unpack(ARGV))";
    cmd("EVAL").arg((script, 0)).arg(command.split(' ').collect::<Vec<_>>()).clone()
}

#[test]
fn every_write_replicates_and_persists_directly_in_multi_and_in_lua() {
    let server = assert_persists_and_replicates(Server::builder(), |client| {
        let writes = prepare_writes(client, "direct:");
        let direct = client.run_pipeline(writes);
        let writes = prepare_writes(client, "lua:");
        let lua = client.run_pipeline(writes.iter().map(|write| wrap_in_lua(write)));
        let writes = prepare_writes(client, "multi:");
        client.assert_ok("MULTI");
        client.run_pipeline(writes);
        let multi: Vec<Value> = client.query("EXEC");
        // A booking's receipt is a timestamp, so only its flag is compared. For `CL.THROTTLE`, only
        // `remaining` is independent of timing.
        let extract_results = |replies: &[Value]| -> Vec<i64> {
            let extract_result = |reply: &Value| match reply {
                Value::Array(fields) if fields.len() == 3 => {
                    redis::from_redis_value_ref(&fields[0])
                }
                Value::Array(fields) => redis::from_redis_value_ref(&fields[2]),
                other => redis::from_redis_value_ref(other),
            };
            replies.iter().map(|reply| extract_result(reply).unwrap()).collect()
        };
        for replies in [direct, lua, multi] {
            assert_eq!(
                extract_results(&replies),
                [
                    1,
                    1,
                    0,
                    1,
                    0,
                    0,
                    1,
                    0,
                    0,
                    1,
                    1,
                    1,
                    1,
                    1,
                    1,
                    1,
                    1,
                    30 * MINUTE,
                    1,
                    1,
                    1,
                    1,
                    5,
                    3,
                    2
                ]
            );
        }
        insert_long_log(client, "long", 200_000);
        client.run("RL.ALLOW long 1d 1000000");
        insert_long_log(client, "medium", 100);
    });
    let mut client = server.connect();
    assert_eq!(query_info(&mut client, "RL.PEEK long 1d 1000000").remaining, 799_999);
    assert_eq!(query_info(&mut client, "RL.PEEK lua:plain 1h 20").remaining, 5);
    assert_eq!(client.query_int("RL.PEEK multi:locked 1m 5"), 0);
}

#[test]
fn an_aof_replayed_after_its_first_expiries_restores_the_same_data() {
    let mut server = Server::builder().config("appendonly", "yes").start();
    let mut client = server.connect();
    client.run("RL.ALLOW reborn 10ms 5 COST 5");
    client.run("CL.THROTTLE cell 0 100 1");
    wait_until("both keys have expired", || client.query_int("EXISTS reborn cell") == 0);
    client.run("RL.ALLOW reborn 1h 5");
    client.run("CL.THROTTLE cell 0 1 3600");
    client.run_pipeline(["MULTI", "RL.ALLOW extended 200ms 5", "RL.ALLOW extended 1h 5", "EXEC"]);
    client.run("RL.ALLOW gone 200ms 5");
    wait_until("the short period has passed", || client.query_int("EXISTS gone") == 0);
    client.run("RL.ALLOW overdue 200ms 5");
    server.stop();
    sleep(Duration::from_millis(300));
    server.start_process();
    let mut client = server.connect();
    wait_until("the overdue key has expired", || client.query_int("EXISTS overdue") == 0);
    assert_eq!(query_info(&mut client, "RL.PEEK reborn 1h 5").remaining, 4);
    assert_eq!(query_info(&mut client, "RL.PEEK extended 1h 5").remaining, 3);
    assert_eq!(client.query_ints("CL.THROTTLE cell 0 1 3600")[0], 1);
    assert_eq!(client.query_int("DBSIZE"), 3);
}

#[test]
fn a_replica_serves_peeks_and_keeps_the_usage_after_promotion() {
    let primary = Server::start();
    let replica = primary.start_replica();
    let receipt = query_info(&mut primary.connect(), "RL.ALLOW k 1h 5 COST 4").receipt;
    replica.wait_for_sync(&primary);
    KeyspaceSnapshot::capture(&primary).assert_matches(&replica, "replication");
    let mut client = replica.connect();
    assert_retry_at(&mut client, "RL.PEEK k 1h 5 COST 2", receipt + HOUR);
    client.assert_error_contains("RL.ALLOW k 1h 5", "READONLY");
    client.assert_ok("REPLICAOF NO ONE");
    assert_eq!([(); 2].map(|()| client.query_int("RL.ALLOW k 1h 5")), [1, 0]);
}

#[test]
fn each_write_replicates_as_one_command() {
    let primary = Server::start();
    let replica = primary.start_replica();
    let writes = prepare_writes(&mut primary.connect(), "");
    // Background maintenance may correct this key's future timestamp first, which would change the
    // count.
    primary.connect().run("DEL future");
    replica.wait_for_sync(&primary);
    replica.connect().assert_ok("CONFIG RESETSTAT");
    primary.connect().run_pipeline(writes);
    replica.wait_for_sync(&primary);
    let stats = replica.connect().get_info("commandstats");
    assert!(stats["cmdstat_rl.apply"].starts_with("calls=23,"), "{stats:?}");
    assert!(stats["cmdstat_set"].starts_with("calls=2,"), "{stats:?}");
}

#[test]
fn only_a_state_change_replicates_fires_an_event_and_aborts_a_watch() {
    let mut recorder = SideEffectRecorder::start(Server::builder(), "k other cell");
    let receipt = query_info(&mut recorder.client, "RL.ALLOW k 1h 2 COST 2").receipt;
    recorder.run("CL.THROTTLE cell 1 1 3600");
    for (command, event) in [
        ("RL.ALLOW k 1h 2", None),
        ("RL.ALLOW k 1m 2 WITHINFO", None),
        ("RL.ALLOW k 1h 2 COST 0 FORCE", None),
        ("RL.PEEK k 1d 5", None),
        ("RL.ALLOWALL 2 k other 1h 2 1 1h 2 1", None),
        ("RL.REFUND k 1 1", None),
        (&format!("RL.REFUND k {receipt} 0"), None),
        ("CL.THROTTLE cell 1 1 3600 2", None),
        ("CL.THROTTLE cell 1 1 3600 0", None),
        ("CL.THROTTLE cell 1 1 3600", Some("cl.throttle")),
        ("RL.ALLOW k 1d 2", Some("rl.allow")),
        ("RL.ALLOW k 1h 2 FORCE", Some("rl.allow")),
        ("RL.ALLOW k 1h 2 PENALTY 1h", Some("rl.allow rl.lockout")),
        ("RL.ALLOW k 1h 2 PENALTY 1h", None),
        ("RL.ALLOWALL 1 k 1h 2 1 FORCE", Some("rl.allow")),
        (&format!("RL.REFUND k {receipt} 1"), Some("rl.refund")),
    ] {
        recorder.assert_events(command, event);
    }
}

#[test]
fn limiters_that_differ_in_any_part_have_different_digests() {
    let server = Server::start();
    let mut client = server.connect();
    let base = [client.get_time_ms(), HOUR, HOUR, 0, 0, 5, 1];
    let mut digests = std::collections::BTreeSet::new();
    for changed_field in 0..=base.len() {
        let fields = (0..base.len()).map(|field| base[field] + i64::from(field == changed_field));
        client.assert_ok(cmd("RL.APPLY k").arg(encode_record(1, fields)));
        assert!(digests.insert(server.get_digest()), "field {changed_field} is not in the digest");
    }
}

#[test]
fn a_corrupted_dump_is_rejected_or_restores_a_valid_limiter() {
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1");
    client.assert_ok("CONFIG SET rdbcompression no");
    insert_long_log(&mut client, "k", 20);
    let dump = client.query_bytes("DUMP k");
    let (mut rejected_count, mut accepted_count) = (0, 0);
    // Ten bytes name the type, and ten more contain the RDB version and the checksum.
    for offset in 10..dump.len() - 10 {
        let mutated =
            [0, 0x7f, 0xff].map(|byte| [&dump[..offset], &[byte], &dump[offset + 1..]].concat());
        let truncated = [&dump[..offset], &dump[dump.len() - 10..]].concat();
        // The first bytes are the string's length prefix, which the server validates.
        for payload in mutated
            .into_iter()
            .filter(|_| (12..dump.len() - 13).contains(&offset))
            .chain([truncated])
        {
            if client.try_run(cmd("RESTORE k 0").arg(payload).arg("REPLACE")).is_err() {
                rejected_count += 1;
                continue;
            }
            accepted_count += 1;
            client.run("RL.ALLOW k 1d 10 FORCE WITHINFO");
            let saved_again = client.query_bytes("DUMP k");
            client.assert_ok(cmd("RESTORE k 0").arg(saved_again).arg("REPLACE"));
        }
    }
    assert!(
        rejected_count > 50 && accepted_count > 10,
        "{rejected_count} rejected, {accepted_count} accepted"
    );
}
