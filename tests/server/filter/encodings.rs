//! The in-memory encodings of an elastic filter. No reply or stored byte depends on them.

use std::collections::BTreeMap;

use super::*;

/// At a rate of 1e-9, the item counts on both sides of each change of storage: inline to a thin
/// pointer, to a wide pointer, to tables. 128 is the limit of a packed header.
const SIZES: [u64; 12] = [3, 4, 5, 40, 100, 110, 128, 129, 1000, 2638, 2639, 4200];

/// Each kind's key prefix, command group and creation options.
const KINDS: [(&str, &str, &str); 4] = [
    ("bf", "BF", ""),
    ("cf", "CF", ""),
    ("bf-window", "BF", "WINDOW 20m"),
    ("cf-window", "CF", "WINDOW 20m"),
];

/// The command group and the present ids of each key.
type ExpectedFilters = BTreeMap<String, (&'static str, Range<u64>)>;

fn insert_ids(client: &mut Client, command: &str, ids: Range<u64>) {
    let ids: Vec<_> = ids.collect();
    assert_eq!(client.query_ints(cmd(command).arg("ITEMS").arg(&ids)), vec![1; ids.len()]);
}

/// Creates filters of each kind that grew to each size, and ones that shrank to it from 6,000
/// items by deletion or expiry.
fn create_filters(client: &mut Client, clock: &MockClock) -> ExpectedFilters {
    const PEAK_SIZE: u64 = 6000;
    let mut expected = ExpectedFilters::new();
    let cases = || KINDS.into_iter().flat_map(|kind| SIZES.map(|size| (kind, size)));
    let shrinking_cases = || cases().filter(|&((prefix, ..), _)| prefix != "bf");
    for ((prefix, group, options), size) in shrinking_cases() {
        let command = format!("{group}.INSERT {prefix}:shrunk:{size} ERROR 1e-9 {options}");
        insert_ids(client, &command, size..PEAK_SIZE);
    }
    clock.advance(15 * MINUTE);
    for ((prefix, group, _), size) in shrinking_cases() {
        let key = format!("{prefix}:shrunk:{size}");
        insert_ids(client, &format!("{group}.INSERT {key}"), 0..size);
        if prefix == "cf" {
            client.run_pipeline((size..PEAK_SIZE).map(|id| format!("CF.DEL {key} {id}")));
        }
        expected.insert(key, (group, 0..size));
    }
    clock.advance(11 * MINUTE);
    for (key, (group, ids)) in &mut expected {
        // This add rotates a window, so that no later sweep changes it.
        insert_ids(client, &format!("{group}.INSERT {key}"), ids.end..ids.end + 1);
        ids.end += 1;
    }
    for ((prefix, group, options), size) in cases() {
        let key = format!("{prefix}:grown:{size}");
        insert_ids(client, &format!("{group}.INSERT {key} ERROR 1e-9 {options}"), 0..size - 1);
        insert_ids(client, &format!("{group}.INSERT {key}"), size - 1..size);
        expected.insert(key, (group, 0..size));
    }
    expected
}

#[track_caller]
fn assert_contains_exactly(client: &mut Client, group: &str, key: &str, ids: &Range<u64>) {
    let queried: Vec<_> = (0..ids.end + 100).collect();
    let expected: Vec<i64> = queried.iter().map(|id| ids.contains(id).into()).collect();
    let actual = client.query_ints(cmd(&format!("{group}.MEXISTS {key}")).arg(queried));
    assert!(actual == expected, "{key} does not contain exactly {ids:?}");
}

fn copy_by_scan(client: &mut Client, group: &str, source: &str, destination: &str) {
    let mut iterator = 0;
    while let (next @ 1.., Some::<Vec<u8>>(data)) =
        client.query::<(i64, _)>(format!("{group}.SCANDUMP {source} {iterator}"))
    {
        client.assert_ok(cmd(&format!("{group}.LOADCHUNK {destination} {next}")).arg(data));
        iterator = next;
    }
}

#[test]
fn every_copy_of_a_filter_agrees_and_keeps_growing_at_each_encoding_boundary() {
    let clock = MockClock::new();
    let expected = std::cell::OnceCell::new();
    let server = assert_persists_and_replicates(clock.server_builder(), |client| {
        expected.get_or_init(|| create_filters(client, &clock));
    });
    let mut client = server.connect();
    for (key, (group, ids)) in expected.get().unwrap() {
        assert_contains_exactly(&mut client, group, key, ids);
        assert_eq!(client.query_int(format!("COPY {key} copied")), 1);
        copy_by_scan(&mut client, group, key, "scanned");
        let keys = [key, "copied", "scanned"];
        let digests = keys.map(|key| {
            let digest = get_key_digest(&mut client, key);
            insert_ids(&mut client, &format!("{group}.INSERT {key}"), ids.end..ids.end + 200);
            (digest, get_key_digest(&mut client, key))
        });
        assert!(digests.iter().all(|pair| *pair == digests[0]), "{key}: {digests:?}");
        assert_contains_exactly(&mut client, group, "scanned", &(0..ids.end + 200));
        client.run("DEL copied scanned");
    }
}

#[test]
fn a_scan_that_starts_on_the_compact_encoding_ends_on_tables() {
    let server = Server::start();
    let (mut client, mut scanner) = (server.connect(), server.connect());
    add_ids(&mut client, "f", 0..3000);
    let grow = |_: &Chunk| _ = add_ids(&mut client, "f", 3000..20_000);
    let chunks: Vec<_> = scan_chunks(&mut scanner, "f").inspect(grow).collect();
    load_chunks(&mut client, "copy", &chunks);
    assert_eq!(count_present(&mut client, "copy", 0..20_000), 20_000);
}

#[test]
#[ignore = "needs a server with bundled jemalloc"]
fn active_defrag_moves_compact_filters_without_changing_them() {
    const KEY_COUNT: u64 = 8000;
    let server = Server::builder()
        .config("hz", 100)
        .config("active-defrag-ignore-bytes", 1)
        .config("active-defrag-threshold-lower", 0)
        .config("active-defrag-cycle-min", 50)
        .config("active-defrag-cycle-max", 75)
        .start();
    let mut client = server.connect();
    let get_ids = |key: u64| 0..[5, 20, 90, 250, 600][key as usize % 5];
    client.run_pipeline(
        (0..KEY_COUNT).map(|key| build_bulk_command(&format!("BF.BULKADD {key}"), get_ids(key))),
    );
    client.run_pipeline((0..KEY_COUNT).filter(|key| key % 4 > 0).map(|key| format!("DEL {key}")));
    let digest = server.get_digest();
    client.assert_ok("CONFIG SET activedefrag yes");
    wait_until("defrag has moved keys", || client.get_info_number("active_defrag_key_hits") > 1000);
    assert_eq!(server.get_digest(), digest);
    for key in (0..KEY_COUNT).step_by(4) {
        let ids = get_ids(key);
        assert_eq!(count_present(&mut client, &key.to_string(), ids.clone()), ids.end as i64);
    }
}
