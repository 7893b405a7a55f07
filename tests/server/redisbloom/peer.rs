//! Interoperability with RedisBloom itself. These tests need `PEER_BLOOM`, and a server that can load it.

use std::fs;

use fastrand::Rng;

use super::samples::load_samples;
use super::streams::LENIENT_CREATIONS;
use super::{build_redisbloom_server, read_fixture};
use crate::filter::{Chunk, dump_chunks, load_chunks};
use test_support::{Server, ServerBuilder, cmd};

fn build_compatible_server() -> ServerBuilder {
    Server::builder().module_args("layout redisbloom")
}

/// Returns a command with the same semantics in both modules. Some are invalid on purpose.
fn generate_random_command(rng: &mut Rng) -> String {
    let key = format!("k{}", rng.u8(..8));
    let rate = rng.choice(["0.5", "0.1", "0.01", "1.0E-4", "0.000000123"]).unwrap();
    let capacity = rng.choice([1, 2, 3, 10, 100, 777]).unwrap();
    let growth = ["", "", "NONSCALING", "EXPANSION 0", "EXPANSION 1", "expansion 5"];
    let growth = rng.choice(growth).unwrap();
    let field = rng.choice(["", "CAPACITY", "size", "FILTERS", "ITEMS", "EXPANSION"]).unwrap();
    let items: Vec<_> = (0..rng.usize(1..40)).map(|_| rng.u32(..3000).to_string()).collect();
    let (item, items) = (&items[0], items.join(" "));
    match rng.u8(..28) {
        0 => format!("DEL {key}"),
        1..=3 => format!("BF.RESERVE {key} {rate} {capacity} {growth}"),
        4..=6 => format!("BF.INSERT {key} CAPACITY {capacity} ERROR {rate} {growth} ITEMS {items}"),
        7 => format!("BF.INSERT {key} NOCREATE ITEMS {items}"),
        8 => format!("BF.INSERT {key} EXPANSION 3 NONSCALING ITEMS {items}"),
        9..=11 => format!("BF.ADD {key} {item}"),
        12..=19 => format!("BF.MADD {key} {items}"),
        20 => format!("BF.EXISTS {key} {item}"),
        21..=22 => format!("BF.MEXISTS {key} {items}"),
        23 => format!("BF.CARD {key}"),
        24 => format!("BF.INFO {key} {field}"),
        25 => format!("BF.DEBUG {key}"),
        _ => format!("BF.SCANDUMP {key} {}", rng.i64(-1..40)),
    }
}

/// RedisBloom also replicates adds that it rejected, and Bloomgate applies every replicated add. So
/// a filter that has rejected an add is deleted, and the others must be bit-identical.
fn run_random_commands(server: &Server, seed: u64) {
    let (mut rng, mut client) = (Rng::with_seed(seed), server.connect());
    for command in (0..2000).map(|_| generate_random_command(&mut rng)) {
        if format!("{:?}", client.send(&command)).contains("is full") {
            client.run(format!("DEL {}", command.split(' ').nth(1).unwrap()));
        }
    }
}

/// RedisBloom has no digest, so filters are compared by their dumps.
fn dump_filters(server: &Server) -> Vec<(String, Vec<Chunk>)> {
    let mut client = server.connect();
    let mut keys: Vec<String> = client.query("KEYS *");
    assert!(!keys.is_empty());
    keys.sort();
    keys.into_iter().map(|key| (key.clone(), dump_chunks(&mut client, &key))).collect()
}

#[track_caller]
fn assert_same_filters(first: &Server, second: &Server) {
    assert!(dump_filters(first) == dump_filters(second), "the filters differ");
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn random_commands_produce_the_same_replies_and_dumps() {
    let peer = build_redisbloom_server();
    let servers = [build_compatible_server().start(), peer.start()];
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let mut clients = servers.each_ref().map(|server| match seed % 2 {
            0 => server.connect_raw(),
            _ => server.connect_raw().switch_to_resp3(),
        });
        for _ in 0..2000 {
            let command = generate_random_command(&mut rng);
            let [actual, expected] =
                clients.each_mut().map(|client| client.run(&command).escape_ascii().to_string());
            assert_eq!(actual, expected, "{command}");
        }
        assert_same_filters(&servers[0], &servers[1]);
    }
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn both_modules_load_each_others_chunks_dump_payloads_rdb_and_aof() {
    let peer = build_redisbloom_server();
    for (source_builder, target_builder) in
        [(build_compatible_server(), peer.clone()), (peer, Server::builder())]
    {
        let with_aof = |builder: ServerBuilder| {
            builder.config("appendonly", "yes").config("aof-use-rdb-preamble", "no")
        };
        let mut source = with_aof(source_builder).start();
        run_random_commands(&source, 1);
        source.rewrite_aof();
        run_random_commands(&source, 2);
        let expected = dump_filters(&source);

        let (by_chunks, by_payloads) =
            (target_builder.clone().start(), target_builder.clone().start());
        for (key, chunks) in &expected {
            load_chunks(&mut by_chunks.connect(), key, chunks);
            let payload = source.connect().query_bytes(format!("DUMP {key}"));
            by_payloads.connect().assert_ok(cmd("RESTORE").arg((key, 0, payload)));
        }
        source.connect().assert_ok("SAVE");
        let rdb = fs::read(source.dir().join("dump.rdb")).unwrap();
        let by_rdb = target_builder.clone().file("dump.rdb", rdb).start();
        source.reconfigure(|_| with_aof(target_builder));
        source.restart();
        for target in [by_chunks, by_payloads, by_rdb, source] {
            assert!(dump_filters(&target) == expected, "the filters differ");
        }
    }
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn redisbloom_loads_a_version_1_file_that_bloomgate_has_saved() {
    let peer = build_redisbloom_server();
    let mut server = Server::builder().file("dump.rdb", read_fixture("v1.1.1.rdb")).start();
    server.connect().assert_ok("SAVE");
    server.reconfigure(|_| peer);
    server.restart();
    load_samples("v1.1.1")
        .iter()
        .for_each(|sample| sample.assert_matches_recording(&mut server.connect()));
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn replication_works_from_redisbloom_and_back_to_it_after_a_failover() {
    let peer = build_redisbloom_server();
    let redisbloom = peer.start();
    run_random_commands(&redisbloom, 1);
    let mut bloomgate =
        Server::builder().config("appendonly", "yes").replica_of(&redisbloom).start();
    bloomgate.wait_for_sync(&redisbloom);
    run_random_commands(&redisbloom, 2);
    for (key, (command, _)) in LENIENT_CREATIONS.iter().enumerate() {
        redisbloom.connect().run_pipeline([command, &*format!("RENAME k loose:{key}")]);
    }
    redisbloom.connect().assert_ok("BF.RESERVE nonscaling 0.01 10");
    bloomgate.wait_for_sync(&redisbloom);
    assert_same_filters(&bloomgate, &redisbloom);

    let mut client = bloomgate.connect();
    client.assert_ok("CONFIG SET bf.layout redisbloom");
    client.assert_ok("REPLICAOF NO ONE");
    redisbloom.connect().assert_ok(format!("REPLICAOF 127.0.0.1 {}", bloomgate.port()));
    redisbloom.wait_for_sync(&bloomgate);
    let error_count = redisbloom.connect().get_info_number("total_error_replies");
    run_random_commands(&bloomgate, 3);
    client.run("BF.INSERT expiring EX 1000 ITEMS a");
    client.assert_ok("BF.CLEAR expiring");
    client.run("BF.BULKADD expiring WIDTH 1 xyz");
    redisbloom.wait_for_sync(&bloomgate);
    assert_same_filters(&bloomgate, &redisbloom);
    assert!(redisbloom.connect().query_int("TTL expiring") > 0);
    assert_eq!(redisbloom.connect().get_info_number("total_error_replies"), error_count);

    client.wait_for_background_saves();
    bloomgate.reconfigure(|_| Server::builder().config("appendonly", "yes"));
    bloomgate.restart();
    assert_same_filters(&bloomgate, &redisbloom);
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn a_replica_with_the_same_custom_defaults_as_redisbloom_has_the_same_filters() {
    let peer = build_redisbloom_server();
    let with_defaults = |builder: ServerBuilder| {
        let builder = builder.config("bf-error-rate", 0.3).config("bf-initial-size", 9);
        builder.config("bf-expansion-factor", 0)
    };
    let redisbloom = with_defaults(peer).start();
    let bloomgate = with_defaults(Server::builder()).replica_of(&redisbloom).start();
    bloomgate.wait_for_sync(&redisbloom);
    run_random_commands(&redisbloom, 4);
    redisbloom.connect().run("BF.INSERT expanding EXPANSION 3 ITEMS a");
    bloomgate.wait_for_sync(&redisbloom);
    assert_same_filters(&bloomgate, &redisbloom);
}
