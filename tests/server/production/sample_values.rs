//! The commands that write a sample of each stored format.

use super::{build_bulk_command, build_log_command, encode_record, scan_chunks};
use test_support::{Client, Request, Server, cmd};

const FUTURE_MS: u64 = 221_845_392_000_000;
const HOUR_MS: u64 = 3_600_000;

/// Record tags, from `docs/formats.md`. Only version 2 of the format wrote the `V2_` tags.
mod tag {
    pub const ENTRIES: u8 = 2;
    pub const PLAIN_CHARGE: u8 = 3;
    pub const REFUND: u8 = 4;
    pub const V2_CHARGE: u8 = 6;
    pub const CANCEL: u8 = 7;
    pub const V2_RENEW: u8 = 8;
    pub const V2_SETTLE: u8 = 9;
    pub const SET_LOCKOUT: u8 = 10;
    pub const CHARGE: u8 = 14;
    pub const RENEW: u8 = 15;
    pub const SETTLE: u8 = 16;
    pub const TRACKED_REFUND: u8 = 17;
    pub const PRUNE: u8 = 18;
}

pub const FILTERS: [(&str, &str); 6] = [
    ("elastic", "0.05 10 LAYOUT elastic"),
    ("growing", "0.05 10"),
    ("tight", "1e-12 100 EXPANSION 4"),
    ("nonscaling", "0.1 200 NONSCALING"),
    ("overfill", "0.1 20 OVERFILL"),
    ("redisbloom", "0.1 10 LAYOUT redisbloom"),
];

/// Returns an AOF of windowed filters with future timestamps. A client's add would reset them to
/// the current time.
pub fn build_future_windows_aof() -> Vec<u8> {
    let server = Server::start();
    let (mut client, mut aof) = (server.connect(), Vec::new());
    for (key, options) in [
        ("window", "LAYOUT blocked"),
        ("blocked-once", "NORENEW LAYOUT blocked"),
        ("elastic-window", ""),
        ("elastic-once", "NORENEW"),
    ] {
        client.assert_ok(format!("BF.RESERVE {key} 0.1 40 WINDOW 4h {options}"));
        let (_, header) = scan_chunks(&mut client, key).next().unwrap();
        aof.extend(cmd("BF.LOADCHUNK").arg((key, 1, header)).to_packed_command());
        for hour in 0..3 {
            aof.extend(
                format!("BF.ADVANCE {key} {}", FUTURE_MS + hour * HOUR_MS).to_packed_command(),
            );
            // The hours overlap, so some items are renewed.
            aof.extend(
                build_bulk_command("BF.BULKADD", key, 50 * hour..50 * hour + 60)
                    .to_packed_command(),
            );
        }
    }
    client.assert_ok("CF.RESERVE counting-window 40 ERROR 0.1 WINDOW 4h");
    let (_, header): (i64, Vec<u8>) = client.query("CF.SCANDUMP counting-window 0");
    // `format_keyspace` reports `CF.COUNT` for the items 0 to 19.
    for (key, item_count) in [("counting-window", 3000), ("counting-window-small", 12)] {
        aof.extend(cmd("CF.LOADCHUNK").arg((key, 1, &header)).to_packed_command());
        for hour in 0..3 {
            let items: Vec<_> = (3 * hour..3 * hour + item_count).collect();
            aof.extend(
                format!("CF.ADVANCE {key} {}", FUTURE_MS + hour * HOUR_MS).to_packed_command(),
            );
            aof.extend(cmd("CF.INSERT").arg((key, "ITEMS", items)).to_packed_command());
        }
        aof.extend(format!("CF.DEL {key} 10").to_packed_command());
    }
    aof
}

pub fn write_values(client: &mut Client) {
    write_filters(client);
    write_bulk_formats_and_sketches(client);
    write_limiters(client);
    write_policies(client);
    write_ids_and_buckets(client);
}

fn write_filters(client: &mut Client) {
    for (key, options) in FILTERS {
        client.assert_ok(format!("BF.RESERVE {key} {options}"));
        client.run(build_bulk_command("BF.BULKADD", key, 0..130));
    }
    client.run("BF.MADD elastic-small a b c");
    client.run(build_bulk_command("BF.BULKADD", "elastic-tables", 0..5000));
    // The first table of `merged-elastic` exceeds its capacity, which makes later tables smaller.
    for (key, options, item_count) in
        [("merged-elastic", "0.25 10 LAYOUT elastic", 2400), ("merged-blocked", "0.05 300", 60)]
    {
        for index in 0..5 {
            client.assert_ok(format!("BF.RESERVE source {options} SEED {}", "5".repeat(32)));
            let ids = index * item_count..(index + 1) * item_count;
            client.run(build_bulk_command("BF.BULKADD", "source", ids));
            client.assert_ok(format!("BF.MERGE {key} 1 source"));
            client.run("DEL source");
        }
        client.run(build_bulk_command("BF.BULKADD", key, 5 * item_count..7 * item_count));
    }
    client.run("CF.INSERT counting-small ITEMS 1 1 2");
    client.run(cmd("CF.INSERT counting ITEMS").arg((0..300).chain(0..9).collect::<Vec<_>>()));
    client.run("CF.DEL counting 10");
    client.assert_ok("BF.RESERVE several-chunks 0.01 3000000");
    client.run("BF.INSERT cleared CAPACITY 1 ITEMS a b c");
    client.assert_ok("BF.CLEAR cleared");
    client.run(format!("PEXPIREAT cleared {FUTURE_MS}"));
    for (iterator, chunk) in scan_chunks(client, "growing").take(2).collect::<Vec<_>>() {
        client.assert_ok(cmd("BF.LOADCHUNK half-loaded").arg((iterator, chunk)));
    }
}

/// Writes the commands and values of 3.0 whose replay or stored form 2.0 did not have.
fn write_bulk_formats_and_sketches(client: &mut Client) {
    // The items are the 8-byte integers that `format_keyspace` probes.
    let lengths = [8_u32; 2].map(u32::to_le_bytes);
    let data = [3_u64, 5].map(u64::to_le_bytes);
    let arguments = (lengths.as_flattened(), data.as_flattened());
    client.run(cmd("BF.BULKADD lengths LENGTHS").arg(arguments));
    // `CF.COUNT` reports the items 1 and 2 only if the padding was trimmed.
    client.run(cmd("CF.BULKADD counting-lines LINES").arg("9\n"));
    client.assert_ok("CF.CLEAR counting-lines");
    client.run(cmd("CF.BULKADD counting-lines LINES").arg(" 1\t\n2 \n3"));
    client.run(cmd("CF.BULKADD counting-lines LINES RAW").arg(" 1\t\n3\n4"));
    for cell_size in [1, 2, 4, 8] {
        let key = format!("cms-{cell_size}");
        client.assert_ok(format!("CMS.INITBYPROB {key} 0.1 0.1 CELL_SIZE {cell_size}"));
        client.run(format!("CMS.INCRBY {key} a {} b 9 b -2", 1_u64 << (8 * cell_size - 2)));
    }
    client.assert_ok("TOPK.RESERVE topk 3");
    client.run("TOPK.INCRBY topk a 9 b 7 c 5 d 3");
}

/// Writes limiters through the replication command `RL.APPLY`, the only command that accepts
/// timestamps.
fn write_limiters(client: &mut Client) {
    let encode_charge = |offset_ms, units, lockout_ms| {
        encode_record(
            tag::PLAIN_CHARGE,
            [FUTURE_MS + offset_ms, HOUR_MS, HOUR_MS, units, lockout_ms, 0],
        )
    };
    let encode_refund = |offset_ms, age_ms, units| {
        encode_record(tag::REFUND, [FUTURE_MS + offset_ms, HOUR_MS, age_ms, units])
    };
    for (key, call_count) in [("few", 3), ("some", 60), ("many", 300)] {
        for index in 0..call_count {
            client.assert_ok(
                cmd("RL.APPLY").arg((key, encode_charge(index * index, 1 + index % 3, 0))),
            );
        }
    }
    client.assert_ok(cmd("RL.APPLY").arg((
        "locked",
        encode_charge(0, 1, 60_000),
        "refunded",
        encode_charge(0, 1 << 20, 0),
    )));
    client.assert_ok(cmd("RL.APPLY refunded").arg(encode_refund(500, 500, 7)));
    // A log that is written in two chunks: a snapshot, and a continuation.
    client.assert_ok(build_log_command("pieces", FUTURE_MS, 50));
    client.assert_ok(cmd("RL.APPLY pieces").arg(encode_record(tag::ENTRIES, [0, 9])));
}

/// Writes the records of `docs/formats.md` for calendar counters, leases, bookings and lockouts.
fn write_policies(client: &mut Client) {
    let [id_a, id_b] = b"ab".map(u64::from);
    let mut apply = |key: &str, tag, fields: &[&[u64]]| {
        let fields = [&[FUTURE_MS, 24 * HOUR_MS][..], &fields.concat()].concat();
        client.assert_ok(cmd("RL.APPLY").arg((key, encode_record(tag, fields))));
    };
    let day_and_year = [0, 0, 24 * HOUR_MS, 0, 0, 24 * HOUR_MS];
    // The fields of a charge: [period, units, lockout, merge age, delay], the time until each new
    // counter ends (minute to year), and optionally [id length, id, lease, 1 if allowed].
    apply("calendar", tag::V2_CHARGE, &[&[0, 7, 0, 0, 0], &day_and_year]);
    apply(
        "named",
        tag::V2_CHARGE,
        &[&[HOUR_MS, 9, 0, 0, 0], &day_and_year, &[1, id_a, HOUR_MS, 1]],
    );
    apply("named", tag::V2_CHARGE, &[&[HOUR_MS, 1, 0, 0, 0], &[0; 6], &[1, id_b, HOUR_MS, 1]]);
    apply("named", tag::V2_RENEW, &[&[1, id_b, 2 * HOUR_MS]]);
    apply("named", tag::V2_SETTLE, &[&[1, id_a, 3]]);
    for delay in [1000, 2000] {
        apply("booked", tag::V2_CHARGE, &[&[HOUR_MS, 1, 0, 0, delay + 1], &[0; 6]]);
    }
    apply("booked", tag::CANCEL, &[&[1000, 1]]);
    apply("booked", tag::SET_LOCKOUT, &[&[60_000]]);
}

/// Writes the records for retained ids, refund totals and buckets.
fn write_ids_and_buckets(client: &mut Client) {
    let mut apply = |key: &str, tag, offset_ms, fields: &[&[u64]]| {
        let fields = [&[FUTURE_MS + offset_ms, 24 * HOUR_MS][..], &fields.concat()].concat();
        client.assert_ok(cmd("RL.APPLY").arg((key, encode_record(tag, fields))));
    };
    // Each of these numbers is encoded as one byte of a fingerprint.
    let [id_a, id_b, id_c] = [[1; 8], [2; 8], [3; 8]];
    let (no_counters, day_counter) = ([0], [1 << 2, 0, 24 * HOUR_MS]);
    // The number of buckets, each one's period and count, and the warning flag.
    let two_buckets = [2, HOUR_MS, 10, 24 * HOUR_MS, 100, 1];
    apply("bucket", tag::CHARGE, 0, &[&[0, 7, 0, 0, 0], &no_counters, &[1, HOUR_MS, 10, 0]]);
    for (id, offset_ms, units, lease_ms, counters) in [
        (id_a, 0, 20, 1000, &day_counter[..]),
        (id_b, 500, 30, 1000, &no_counters),
        (id_c, 600_000, 40, HOUR_MS, &no_counters),
    ] {
        // The lease, the allowed and replacement flags, a `KEEP` of an hour, and no calendar rules.
        let lease = [lease_ms, 1, 0, 4 * HOUR_MS + 1, 0];
        let charge = [HOUR_MS, units, 0, 0, 0];
        apply("retained", tag::CHARGE, offset_ms, &[&charge, counters, &two_buckets, &id, &lease]);
    }
    apply("retained", tag::TRACKED_REFUND, 600_000, &[&[0, 5, HOUR_MS]]);
    apply("retained", tag::SETTLE, 600_000, &[&id_a, &[12 + 1], &no_counters]);
    apply("retained", tag::RENEW, 600_000, &[&id_c, &[2 * HOUR_MS, 0]]);
    apply("retained", tag::PRUNE, 600_000, &[]);

    // The optional fields. The day's counter inherits the first charge from the log.
    let (no_buckets, keep) = ([0, 0], 4 * HOUR_MS + 1);
    let inheriting_counter = [1 << 2, HOUR_MS, 23 * HOUR_MS];
    apply("options", tag::CHARGE, 0, &[&[HOUR_MS, 3, 0, 0, 0], &no_counters, &no_buckets]);
    // A `DAY` and a `YEAR` rule, the number of a zone, and the anchor + 1.
    let calendar_rules = [1 << 2 | 1 << 5, 7, 1_769_860_800_001];
    for (id, replaces_charge, counters) in
        [(id_a, 0, &inheriting_counter[..]), (id_b, 0, &no_counters), (id_b, 1, &no_counters)]
    {
        let (charge, lease) = ([HOUR_MS, 10, 0, 0, 0], [HOUR_MS, 1, replaces_charge, keep]);
        let fields = [&charge, counters, &no_buckets, &id, &lease, &calendar_rules];
        apply("options", tag::CHARGE, 1000, &fields);
    }
    apply("options", tag::RENEW, 2000, &[&id_b, &[HOUR_MS, 0, 8 * HOUR_MS]]);
    apply("options", tag::SETTLE, 2000, &[&id_a, &[15 + 1], &[1 << 5, 0, 24 * HOUR_MS]]);
    // The id of a batch, which holds no slot.
    let (charge, lease) = ([HOUR_MS, 1, 0, 0, 0], [HOUR_MS, 1, 0, 2 + 1, 0]);
    apply("options", tag::CHARGE, 2000, &[&charge, &no_counters, &no_buckets, &id_c, &lease]);
    // A booking of 4 units with an id, a refund of 1 at its slot (an age of -5000), and a lockout.
    let (booking, lease) = ([HOUR_MS, 4, 0, 0, 5000 + 1], [HOUR_MS, 1, 0, keep, 0]);
    apply("booked-id", tag::CHARGE, 0, &[&booking, &no_counters, &no_buckets, &id_a, &lease]);
    apply("booked-id", tag::TRACKED_REFUND, 0, &[&[2 * 5000 - 1, 1, HOUR_MS]]);
    apply("booked-id", tag::RENEW, 0, &[&id_a, &[HOUR_MS, 60_000]]);
}
