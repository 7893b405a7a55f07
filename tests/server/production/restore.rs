//! Truncated or corrupted `RESTORE` payloads with recomputed checksums.

use std::ops::Range;

use crc::{CRC_64_REDIS, Crc};
use xxhash_rust::xxh3::xxh3_64;

use super::{MIB, build_log_command, get_peak_resident_bytes, select_quick_or_stress};
use test_support::{Client, Server, cmd};

/// The value's type and the module type's id, which the server reads before it calls the module.
const PREFIX_BYTES: usize = 10;
const CHECKSUM_BYTES: usize = 8;

const FILTER_COMMANDS: &[&str] = &[
    "BF.MEXISTS k a z",
    "BF.STATS k",
    "BF.DEBUG k",
    "BF.SCANDUMP k 0",
    "BF.MADD k 1 2 3 4 5 6 7 8 9",
    "MEMORY USAGE k",
];
const LIMITER_COMMANDS: &[&str] =
    &["RL.PEEK k 1d 9 WITHINFO", "RL.ALLOW k 1d 1000 WITHINFO", "MEMORY USAGE k"];

/// A `DUMP` payload without its CRC.
#[derive(Clone)]
struct Payload {
    value: Vec<u8>,
    rdb_version: [u8; 2],
    /// The byte range of a native filter's header in `value`, excluding its checksum.
    header: Option<Range<usize>>,
}

impl Payload {
    fn dump_key(client: &mut Client, key: &str) -> Self {
        let dump = client.query_bytes(format!("DUMP {key}"));
        let (value, &rdb_version) = dump[..dump.len() - CHECKSUM_BYTES].split_last_chunk().unwrap();
        let header = memchr::memmem::find(value, b"BLOOMGT").map(|start| {
            let is_checksum_offset =
                |&end: &usize| value[end..].starts_with(&compute_checksum(&value[start..end]));
            start..(start..value.len()).find(is_checksum_offset).unwrap()
        });
        Self { value: value.to_vec(), rdb_version, header }
    }

    fn with_bytes_at(&self, offset: usize, bytes: &[u8]) -> Self {
        let mut altered = self.clone();
        altered.value[offset..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
        if let Some(header) = self.header.clone().filter(|header| header.contains(&offset)) {
            let checksum = compute_checksum(&altered.value[header.clone()]);
            altered.value[header.end..][..CHECKSUM_BYTES].copy_from_slice(&checksum);
        }
        altered
    }

    fn truncate_to(&self, length: usize) -> Self {
        Self { value: self.value[..length].to_vec(), ..self.clone() }
    }

    /// Runs `RESTORE`, and returns whether the server accepted the payload.
    fn restore(&self, client: &mut Client, key: &str) -> bool {
        let mut bytes = [&self.value[..], &self.rdb_version].concat();
        bytes.extend(Crc::<u64>::new(&CRC_64_REDIS).checksum(&bytes).to_le_bytes());
        let reply = client.try_run(cmd("RESTORE").arg((key, 0, bytes, "REPLACE")));
        reply.inspect_err(|error| assert!(error.contains("Bad data format"), "{error}")).is_ok()
    }
}

fn compute_checksum(header: &[u8]) -> [u8; CHECKSUM_BYTES] {
    xxh3_64(header).to_le_bytes()
}

/// Starts a server without RDB compression, so that each payload byte belongs to one field.
fn start_uncompressed() -> Server {
    Server::builder().config("rdbcompression", "no").start()
}

/// Corrupts the dump of the key `sample` at every offset, and runs `commands` on each accepted
/// payload. `Server::drop` fails the test after a crash or panic.
fn assert_corruption_is_handled(client: &mut Client, commands: &[&str]) {
    let intact = Payload::dump_key(client, "sample");
    assert!(intact.restore(client, "k"));
    let xor_masks = select_quick_or_stress(vec![1, 0x40, 0xff], (1..=0xff).collect());
    let (mut payload_count, mut accepted_count) = (0, 0);
    for offset in PREFIX_BYTES..intact.value.len() {
        let flipped = xor_masks
            .iter()
            .map(|xor_mask| intact.with_bytes_at(offset, &[intact.value[offset] ^ xor_mask]));
        let extremes = [[0; 8], [0xff; 8]].map(|bytes| intact.with_bytes_at(offset, &bytes));
        for payload in flipped.chain(extremes).chain([intact.truncate_to(offset)]) {
            payload_count += 1;
            if payload.restore(client, "k") {
                accepted_count += 1;
                // A command may be rejected. The server must survive it.
                _ = client.try_run_pipeline(commands);
                assert_reloads(client);
            }
        }
    }
    assert!(0 < accepted_count && accepted_count < payload_count);
    let resident = client.get_info_number("used_memory_rss");
    assert!(resident < 100 * MIB, "{resident} bytes are resident");
    println!("{payload_count} corrupt payloads, of which {accepted_count} were valid and worked");
}

fn assert_reloads(client: &mut Client) {
    // The digest depends on whether the key has a TTL, and a payload has none.
    client.run("PERSIST k");
    assert!(Payload::dump_key(client, "k").restore(client, "reloaded"));
    let (before, after): (String, String) = client.query("DEBUG DIGEST-VALUE k reloaded");
    assert_eq!(before, after);
}

fn assert_filter_corruption_is_handled(options: &str) {
    let server = start_uncompressed();
    let mut client = server.connect();
    client.run(format!("BF.INSERT sample CAPACITY 2 {options} ITEMS a b c d"));
    assert_corruption_is_handled(&mut client, FILTER_COMMANDS);
}

#[test]
fn a_corrupt_blocked_filter_is_rejected_or_usable() {
    assert_filter_corruption_is_handled("LAYOUT blocked");
}

#[test]
fn a_corrupt_windowed_filter_is_rejected_or_usable() {
    assert_filter_corruption_is_handled("WINDOW 1h LAYOUT blocked");
}

#[test]
fn a_corrupt_elastic_filter_is_rejected_or_usable() {
    assert_filter_corruption_is_handled("LAYOUT elastic");
    assert_filter_corruption_is_handled("WINDOW 1h LAYOUT elastic");
}

#[test]
fn a_corrupt_deletable_filter_is_rejected_or_usable() {
    let server = start_uncompressed();
    let mut client = server.connect();
    let commands = ["CF.MEXISTS k a z", "CF.INSERT k ITEMS 1 2", "CF.DEL k a", "CF.INFO k"];
    for options in ["", "WINDOW 1h"] {
        client.run("DEL sample");
        client.run(format!("CF.INSERT sample {options} ITEMS a a b c"));
        assert_corruption_is_handled(&mut client, &commands);
    }
}

#[test]
fn a_corrupt_redisbloom_filter_is_rejected_or_usable() {
    assert_filter_corruption_is_handled("LAYOUT redisbloom");
}

#[test]
fn a_corrupt_limiter_is_rejected_or_usable() {
    let server = start_uncompressed();
    let mut client = server.connect();
    let now = client.get_time_ms() as u64;
    client.assert_ok(build_log_command("sample", now, 20));
    assert_corruption_is_handled(&mut client, LIMITER_COMMANDS);
}

#[test]
fn a_corrupt_cuckoo_filter_or_sketch_is_rejected_or_usable() {
    let samples: [(&[&str], &[&str]); 4] = [
        (
            &["CF.INSERT sample CAPACITY 4 ITEMS a b c d e f"],
            &["CF.MEXISTS k a z", "CF.INSERT k ITEMS 1 2 3 4 5", "CF.DEL k a", "CF.COMPACT k"],
        ),
        (
            &["CMS.INITBYDIM sample 3 2", "CMS.INCRBY sample a 5"],
            &["CMS.INCRBY k a 1", "CMS.QUERY k z", "CMS.MERGE k 2 k k"],
        ),
        (
            &["TOPK.RESERVE sample 3 2 2 0.9", "TOPK.ADD sample a b"],
            &["TOPK.INCRBY k a 1 x 9 y 99 z 999", "TOPK.COUNT k a", "TOPK.LIST k"],
        ),
        (
            &[
                "TDIGEST.CREATE sample COMPRESSION 1",
                "TDIGEST.ADD sample 1 2 3 4 5 6 7 8 9 1 2 3 4 5 6 7",
            ],
            &[
                "TDIGEST.QUANTILE k 0 0.5 1",
                "TDIGEST.RANK k 2",
                "TDIGEST.ADD k 3",
                "TDIGEST.MERGE k 1 k",
                "TDIGEST.INFO k",
            ],
        ),
    ];
    for (creation, commands) in samples {
        let server = Server::builder().module_args("layout redisbloom").start();
        let mut client = server.connect();
        client.assert_ok("CONFIG SET rdbcompression no");
        creation.iter().for_each(|command| drop(client.run(command)));
        assert_corruption_is_handled(&mut client, commands);
    }
}

#[test]
fn a_cuckoo_filter_from_before_redisbloom_2_2_is_rejected_and_the_reason_is_logged() {
    let server = Server::builder().module_args("layout redisbloom").start();
    let mut client = server.connect();
    client.run("CF.ADD sample a");
    let older = Payload::dump_key(&mut client, "sample").with_bytes_at(PREFIX_BYTES - 1, &[3]);
    assert!(!older.restore(&mut client, "k"));
    assert!(server.read_log().contains("in encoding 3, which RedisBloom wrote before 2.2"));
}

#[test]
fn a_payload_that_claims_gigabytes_does_not_commit_them() {
    let server = start_uncompressed();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE huge 0.01 3000000000");
    let huge = Payload::dump_key(&mut client, "huge");
    client.run("DEL huge");
    assert!(!huge.truncate_to(huge.value.len() / 2).restore(&mut client, "k"));
    assert!(huge.restore(&mut client, "k"));
    assert!(client.query_int("MEMORY USAGE k") > 3000 * MIB);
    assert!(get_peak_resident_bytes(&server) < 100 * MIB);

    let strict = Server::builder().module_args("max-filter-bytes 1gb").start();
    assert!(!huge.restore(&mut strict.connect(), "k"));
}

#[test]
fn a_value_from_a_newer_version_is_rejected_and_the_reason_is_logged() {
    let server = start_uncompressed();
    let mut client = server.connect();
    client.run("BF.ADD bloomgate a");
    client.run("BF.INSERT MBbloom-- LAYOUT redisbloom ITEMS a");
    client.run("RL.ALLOW ratelimit 1d 1");
    for name in ["bloomgate", "MBbloom--", "ratelimit"] {
        // The type's id ends in its encoding version.
        let newer = Payload::dump_key(&mut client, name).with_bytes_at(PREFIX_BYTES - 1, &[99]);
        assert!(!newer.restore(&mut client, "k"));
        assert!(
            server.read_log().contains(&format!("{name:?} value in encoding 99, which a newer"))
        );
    }
}
