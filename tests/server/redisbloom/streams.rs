//! The commands that RedisBloom writes to its AOF, and sends to its replicas.

use super::samples::{VERSIONS, load_samples};
use crate::filter::{build_load_chunk_command, get_key_digest};
use test_support::{Request, Server, cmd};

/// Commands with which RedisBloom creates `k`, and the equivalent `BF.RESERVE` arguments.
pub const LENIENT_CREATIONS: [(&str, &str); 12] = [
    ("BF.ADD k a", "0.01 100"),
    ("bf.madd k a a", "0.01 100"),
    ("BF.INSERT k ITEMS a", "0.01 100"),
    ("BF.RESERVE k 0.001 50 4", "0.001 50"),
    ("BF.RESERVE k 0.001 50 whatever", "0.001 50"),
    ("BF.RESERVE k 0.001 50 WINDOW 1h", "0.001 50"),
    ("BF.RESERVE k 0.001 50 EX 100", "0.001 50"),
    ("BF.RESERVE k 0.9 50 junk expansion 3", "0.25 50 EXPANSION 3"),
    ("BF.RESERVE k 0.001 50 EXPANSION 0", "0.001 50 EXPANSION 0"),
    ("BF.INSERT k CAP 50 ERR 0.001 EXP 3 I a", "0.001 50 EXPANSION 3"),
    ("BF.INSERT k EX 7 ITEMS a", "0.01 100 EXPANSION 7"),
    ("BF.INSERT k c 50 nons items a", "0.01 50 NONSCALING"),
];

#[test]
fn a_redisbloom_aof_replays_to_bit_identical_filters() {
    let samples = load_samples("v8.8.0");
    let commands = samples.iter().flat_map(|sample| {
        let key = &sample.key;
        let reserve =
            sample.get_reserve_args().map(|arguments| format!("BF.RESERVE {key} {arguments}"));
        let add = move |number| match number % 3 {
            0 => format!("BF.ADD {key} {key}:{number}"),
            1 => format!("BF.MADD {key} {key}:0 {key}:{number}"),
            _ => format!("BF.INSERT {key} NOCREATE ITEMS {key}:{number}"),
        };
        reserve.into_iter().chain((0..sample.item_count).map(add))
    });
    let mut server = Server::builder().aof(commands).start();
    server.connect().run("BF.ADD native a");
    // The AOF now contains both modules' commands.
    server.restart();
    samples.iter().for_each(|sample| sample.assert_matches_recording(&mut server.connect()));
    assert_eq!(server.connect().query_string("TYPE native"), "bloomgate");
}

#[test]
fn a_rewritten_redisbloom_aof_loads() {
    for version in VERSIONS {
        let samples = load_samples(version);
        let commands = samples.iter().flat_map(|sample| {
            sample.chunks().into_iter().map(|chunk| build_load_chunk_command(&sample.key, &chunk))
        });
        let server = Server::builder().aof(commands).start();
        samples.iter().for_each(|sample| sample.assert_matches_recording(&mut server.connect()));
    }
}

#[test]
fn replayed_commands_are_parsed_as_leniently_as_in_redisbloom() {
    let commands = LENIENT_CREATIONS.iter().enumerate().flat_map(|(key, (lenient, _))| {
        [cmd(lenient), cmd("BF.ADD k a"), cmd(&format!("RENAME k {key}"))]
    });
    let server = Server::builder().aof(commands).start();
    let mut client = server.connect();
    for (key, (lenient, canonical)) in LENIENT_CREATIONS.into_iter().enumerate() {
        client.run_pipeline([
            "DEL k",
            &format!("BF.RESERVE k {canonical} LAYOUT redisbloom"),
            "BF.ADD k a",
        ]);
        assert_eq!(
            get_key_digest(&mut client, &key.to_string()),
            get_key_digest(&mut client, "k"),
            "{lenient}"
        );
    }
}

#[test]
fn replayed_commands_ignore_the_limits_and_use_the_configured_defaults() {
    let builder =
        Server::builder().module_args("ERROR_RATE 0.001 INITIAL_SIZE 7 max-filter-bytes 1");
    let commands = [
        "BF.RESERVE strict 1e-30 10",
        "BF.ADD default a",
        // RedisBloom replicates an add even if it rejected some items, without saying which.
        "BF.INSERT full CAPACITY 2 NONSCALING ITEMS a b c",
        "BF.ADD full d",
    ];
    let server = builder.aof(commands).start();
    let mut client = server.connect();
    let mut get_first_layer =
        |key| client.query::<Vec<String>>(format!("BF.DEBUG {key}")).remove(1);
    assert!(get_first_layer("strict").ends_with("capacity:10 size:0 ratio:5e-31"));
    assert!(get_first_layer("default").ends_with("capacity:7 size:1 ratio:0.0005"));
    assert!(get_first_layer("full").ends_with("capacity:2 size:4 ratio:0.001"));
}

#[test]
fn a_replayed_expansion_option_does_not_override_a_non_scaling_default() {
    let builder = Server::builder().module_args("expansion-factor 0");
    let server = builder.aof(["BF.INSERT k EXPANSION 3 ITEMS a"]).start();
    assert_eq!(server.connect().query_map("BF.INFO k")["Expansion rate"], "nil");
}

/// RedisBloom 2.x accepts an error rate of 0.5, at which far more items are false duplicates than
/// at Bloomgate's maximum of 0.25.
#[test]
fn a_replayed_add_is_applied_even_if_the_filter_is_over_capacity() {
    let mut aof = "BF.RESERVE f 0.5 1000 NONSCALING".to_packed_command();
    (0..1500).for_each(|item| aof.extend(format!("BF.ADD f item:{item}").to_packed_command()));
    let server = Server::builder().file("appendonly.aof", aof).config("appendonly", "yes").start();
    server.connect().assert_ok("DEBUG RELOAD");
    crate::filter::assert_contains_items(&mut server.connect(), "f", "item", 0..1500);
}
