//! `BF.MERGE`.

use super::*;

fn create_with_ids(client: &mut Client, key: &str, options: &str, ids: Range<u64>) {
    client.assert_ok(format!("BF.RESERVE {key} {options} {SEED}"));
    add_ids(client, key, ids);
}

#[test]
fn seven_daily_filters_merge_into_a_weekly_one_that_persists_and_replicates() {
    for layout in NATIVE_LAYOUTS {
        let server = assert_persists_and_replicates(Server::builder(), |client| {
            let options = format!("0.01 16000 LAYOUT {layout}");
            for day in 0..7 {
                create_with_ids(
                    client,
                    &format!("d{day}"),
                    &options,
                    2000 * day..2000 * day + 4000,
                );
            }
            client.assert_ok("BF.MERGE week 7 d0 d1 d2 d3 d4 d5 d6");
            client.run("EXPIRE d0 900");
            client.assert_ok("BF.MERGE d0 4 d6 d0 d3 d6");
            create_with_ids(client, "empty", &options, 0..0);
            client.assert_ok("BF.MERGE also-empty 1 empty");
        });
        let mut client = server.connect();
        assert_eq!(count_present(&mut client, "week", 0..16_000), 16_000);
        assert!(count_present(&mut client, "week", 100_000..200_000) <= 1000);
        assert!((15_700..=16_000).contains(&client.query_int("BF.CARD week")));
        for ids in [0..4000, 6000..10_000, 12_000..16_000] {
            assert_eq!(count_present(&mut client, "d0", ids), 4000);
        }
        assert!(client.query_int("TTL d0") > 0);
        assert_eq!(get_key_digest(&mut client, "also-empty"), get_key_digest(&mut client, "empty"));
    }
}

#[test]
fn filters_that_have_grown_merge_and_keep_growing_alike_on_a_replica() {
    let server = assert_persists_and_replicates(Server::builder(), |client| {
        create_with_ids(client, "a", "0.01 100 LAYOUT elastic", 0..50_000);
        create_with_ids(client, "b", "0.01 100 LAYOUT elastic", 50_000..100_000);
        create_with_ids(client, "small", "0.01 100 LAYOUT elastic", 100_000..102_000);
        client.assert_ok("BF.MERGE a 1 b");
        client.assert_ok("BF.MERGE a 1 small");
        add_ids(client, "a", 102_000..200_000);
        create_with_ids(client, "layers", "0.01 100", 0..5000);
        client.assert_ok("BF.MERGE copy 1 layers");
    });
    let mut client = server.connect();
    assert_eq!(count_present(&mut client, "a", 0..200_000), 200_000);
    assert!(get_numeric_field(&mut client, "BF.STATS a", "estimated-error-rate") <= 0.01);
    assert_eq!(get_key_digest(&mut client, "copy"), get_key_digest(&mut client, "layers"));
}

#[test]
fn a_merge_is_a_write_only_if_it_changes_the_destination() {
    for layout in NATIVE_LAYOUTS {
        let mut recorder = SideEffectRecorder::start(Server::builder(), "k");
        let options = format!("1e-9 100 LAYOUT {layout}");
        recorder.run(format!("BF.RESERVE source {options}"));
        recorder.assert_events("BF.MERGE k 1 source", Some("bf.merge"));
        recorder.run("BF.ADD source a");
        assert_eq!(recorder.run("BF.MERGE k 1 source").replicated, ["BF.MERGE k 1 source"]);
        recorder.assert_events("BF.MERGE k 2 source k", None);
        recorder.assert_events("BF.MERGE k 1 k", None);
    }
}

#[test]
fn a_rejected_merge_names_the_cause_and_changes_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    for (key, options, ids) in [
        ("a", "0.01 1000", 0..900),
        ("disjoint", "0.01 1000", 900..1800),
        ("elastic", "0.01 1000 LAYOUT elastic", 0..1),
        ("rate", "0.02 1000", 0..1),
        ("capacity", "0.01 2000", 0..1),
        ("nonscaling", "0.01 1000 NONSCALING", 0..1),
        ("expansion", "0.01 1000 EXPANSION 4", 0..5000),
        ("window", "0.01 1000 WINDOW 1d LAYOUT blocked", 0..1),
    ] {
        create_with_ids(&mut client, key, options, ids);
    }
    client.run_pipeline([
        "BF.RESERVE seed 0.01 1000",
        "BF.RESERVE redisbloom 0.01 1000 LAYOUT redisbloom",
        "CF.ADD cf a",
        "SET text a",
    ]);
    let header = scan_chunks(&mut client, "a").next().unwrap();
    load_chunks(&mut client, "partial", &[header]);
    let digest = server.get_digest();
    for destination in ["a", "new"] {
        for (source, cause) in [
            ("disjoint", "would exceed the error rate"),
            ("elastic", "source 2 cannot be merged: its LAYOUT is elastic, not blocked"),
            ("redisbloom", "its LAYOUT is redisbloom, not blocked"),
            ("rate", "its error rate is 0.02, not 0.01"),
            ("capacity", "its capacity is 2000, not 1000"),
            ("seed", "SEED differs"),
            ("nonscaling", "NONSCALING"),
            ("expansion", "EXPANSION"),
            ("window", "it has a WINDOW"),
            ("missing", "ERR not found: source 2"),
            ("partial", "half-loaded"),
            ("cf", "WRONGTYPE"),
            ("text", "WRONGTYPE"),
        ] {
            client.assert_error_contains(format!("BF.MERGE {destination} 2 a {source}"), cause);
        }
    }
    for (arguments, cause) in [
        ("window 1 a", "the destination has a WINDOW"),
        ("new 1 window", "it has a WINDOW"),
        ("new 1 redisbloom", "the redisbloom layout cannot be merged"),
        ("new 1 new", "not found"),
        ("partial 1 a", "half-loaded"),
        ("text 1 a", "WRONGTYPE"),
        ("new 0 a", "from 1 to 1024"),
        ("new x a", "from 1 to 1024"),
        ("new 1025 a", "from 1 to 1024"),
        ("new 2 a", "numkeys is 2, but 1 sources"),
        ("new 1 a a", "numkeys is 1, but 2 sources"),
    ] {
        client.assert_error_contains(format!("BF.MERGE {arguments}"), cause);
    }
    assert_eq!(server.get_digest(), digest);
}

#[test]
fn a_merge_does_not_create_a_required_key() {
    let builder = Server::builder().file("definitions.conf", "filter blocklist REQUIRED");
    let server = builder.module_args("definitions-file definitions.conf").start();
    let mut client = server.connect();
    create_with_ids(&mut client, "update", "0.01 100", 0..10);
    client.assert_error_contains("BF.MERGE blocklist 1 update", "not found");
    create_with_ids(&mut client, "blocklist", "0.01 100", 0..0);
    client.assert_ok("BF.MERGE blocklist 1 update");
}

#[test]
fn the_memory_limit_binds_a_client_but_not_a_replica() {
    let server = Server::builder().module_args("max-filter-bytes 30000").start();
    let replica = Server::builder().module_args("max-filter-bytes 100").replica_of(&server).start();
    replica.wait_for_sync(&server);
    let mut client = server.connect();
    for (index, key) in (0..).zip(["a", "b", "c"]) {
        create_with_ids(
            &mut client,
            key,
            "0.01 40000 LAYOUT elastic",
            8000 * index..8000 * (index + 1),
        );
    }
    client.assert_ok("BF.MERGE a 1 b");
    let digest = server.get_digest();
    for command in ["BF.MERGE a 1 c", "BF.MERGE new 2 a c"] {
        client.assert_error_contains(command, "max-filter-bytes");
    }
    replica.wait_for_sync(&server);
    assert_eq!([server.get_digest(), replica.get_digest()], [&*digest; 2]);
}

#[test]
fn a_scan_that_spans_a_merge_keeps_the_earlier_items() {
    for layout in NATIVE_LAYOUTS {
        let server = Server::start();
        let (mut client, mut scanner) = (server.connect(), server.connect());
        let options = format!("0.01 1000000 LAYOUT {layout}");
        create_with_ids(&mut client, "a", &options, 0..70_000);
        create_with_ids(&mut client, "b", &options, 70_000..140_000);
        let mut scan = scan_chunks(&mut scanner, "a");
        let mut chunks: Vec<_> = scan.by_ref().take(2).collect();
        client.assert_ok("BF.MERGE a 1 b");
        chunks.extend(scan);
        assert_eq!(chunks.len(), 3);
        load_chunks(&mut client, "copy", &chunks);
        assert_eq!(count_present(&mut client, "copy", 0..70_000), 70_000);
    }
}

#[test]
fn a_merge_adds_an_item_even_if_it_drops_as_many_covered_fingerprints() {
    let server = Server::start();
    let mut client = server.connect();
    for key in ["union", "small"] {
        client.run(format!("BF.INSERT {key} {SEED} ITEMS a"));
    }
    add_ids(&mut client, "union", 0..100_000);
    client.run("COPY union large");
    // The small filter's short fingerprint of this id covers the union's long one.
    add_ids(&mut client, "small", 99_999..100_000);
    client.assert_ok("BF.MERGE union 1 small");
    assert_eq!(client.query_int("BF.ADD large new"), 1);
    client.assert_ok("BF.MERGE union 1 large");
    assert_eq!(client.query_int("BF.EXISTS union new"), 1);
}
