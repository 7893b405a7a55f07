//! Interoperability with RedisBloom itself. These tests need `PEER_BLOOM`, and a server that can load it.

use std::collections::HashMap;
use std::fs;

use fastrand::Rng;

use super::samples::query_strings;
use super::workload::{generate_random_command, run_random_commands, sample_zipf};
use super::{build_compatible_server, dump_cuckoo_chunks, format_items};
use crate::redisbloom::{add_error_code, build_redisbloom_server};
use test_support::{Server, ServerBuilder, cmd};

/// Returns the replies to read commands on every key, since RedisBloom implements no digest.
fn query_contents(server: &Server, with_estimates: bool) -> Vec<String> {
    let mut client = server.connect();
    let mut keys: Vec<String> = client.query("KEYS *");
    assert!(keys.len() > 8);
    keys.sort();
    let (items, mut lines) = (format_items("", 200), Vec::new());
    for key in keys {
        let queries = match &*client.query_string(format!("TYPE {key}")) {
            "MBbloomCF" => {
                lines.push(format!("{key} {:?}", dump_cuckoo_chunks(&mut client, &key)));
                vec![format!("CF.DEBUG {key}")]
            }
            "MBbloom--" => vec![format!("BF.MEXISTS {key} {items}")],
            "CMSk-TYPE" => vec![format!("CMS.INFO {key}"), format!("CMS.QUERY {key} {items}")],
            "TopK-TYPE" => {
                vec![format!("TOPK.LIST {key} WITHCOUNT"), format!("TOPK.COUNT {key} {items}")]
            }
            _ if with_estimates => vec![
                format!("TDIGEST.QUANTILE {key} 0.05 0.1 0.33 0.5 0.77 0.9 0.95"),
                format!("TDIGEST.CDF {key} {items}"),
                format!("TDIGEST.RANK {key} {items}"),
                format!("TDIGEST.REVRANK {key} {items}"),
                format!("TDIGEST.TRIMMED_MEAN {key} 0.1 0.7"),
            ],
            _ => vec![format!("TDIGEST.MAX {key}"), format!("TDIGEST.RANK {key} inf")],
        };
        lines.extend(
            queries
                .iter()
                .map(|query| format!("{query:.30} {:?}", query_strings(&mut client, query))),
        );
    }
    lines
}

#[track_caller]
fn assert_same_contents(first: &Server, second: &Server, with_estimates: bool) {
    let [first, second] = [first, second].map(|server| query_contents(server, with_estimates));
    assert_eq!(first.len(), second.len());
    first.iter().zip(&second).for_each(|(first, second)| assert_eq!(first, second));
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn random_commands_produce_the_same_replies() {
    let servers = [build_compatible_server().start(), build_redisbloom_server().start()];
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let mut clients = servers.each_ref().map(|server| match seed % 2 {
            0 => server.connect_raw(),
            _ => server.connect_raw().switch_to_resp3(),
        });
        for _ in 0..3000 {
            let command = generate_random_command(&mut rng, 1.0);
            let [actual, expected] = clients.each_mut().map(|client| client.query_string(&command));
            assert_eq!(actual, add_error_code(&expected), "{command}");
        }
        assert_same_contents(&servers[0], &servers[1], false);
    }
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn both_modules_load_each_others_rdb_and_rewritten_aof_and_reply_identically() {
    let with_aof = |builder: ServerBuilder| {
        builder.config("appendonly", "yes").config("aof-use-rdb-preamble", "no")
    };
    for (source_builder, target_builder) in [
        (build_compatible_server(), build_redisbloom_server()),
        (build_redisbloom_server(), Server::builder()),
    ] {
        let mut source = with_aof(source_builder).start();
        run_random_commands(&mut source.connect(), 1, 0.9);
        source.connect().assert_ok("SAVE");
        let rdb = fs::read(source.dir().join("dump.rdb")).unwrap();
        let by_rdb = target_builder.clone().file("dump.rdb", rdb).start();
        assert_same_contents(&source, &by_rdb, true);
        source.rewrite_aof();
        source.reconfigure(|_| with_aof(target_builder));
        source.restart();
        assert_same_contents(&source, &by_rdb, true);
    }
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn all_five_types_replicate_from_redisbloom_and_back_to_it_after_a_failover() {
    let run_writes = |server: &Server, seed| {
        run_random_commands(&mut server.connect(), seed, 1.0);
        server.connect().run(format!("BF.MADD bloom {seed} 1{seed}"));
    };
    let redisbloom = build_redisbloom_server().start();
    run_writes(&redisbloom, 1);
    let bloomgate = Server::builder().replica_of(&redisbloom).start();
    bloomgate.wait_for_sync(&redisbloom);
    run_writes(&redisbloom, 2);
    bloomgate.wait_for_sync(&redisbloom);
    assert_same_contents(&bloomgate, &redisbloom, false);

    bloomgate.connect().assert_ok("CONFIG SET bf.layout redisbloom");
    bloomgate.connect().assert_ok("REPLICAOF NO ONE");
    redisbloom.connect().assert_ok(format!("REPLICAOF 127.0.0.1 {}", bloomgate.port()));
    redisbloom.wait_for_sync(&bloomgate);
    let error_count = redisbloom.connect().get_info_number("total_error_replies");
    run_writes(&bloomgate, 3);
    redisbloom.wait_for_sync(&bloomgate);
    assert_same_contents(&bloomgate, &redisbloom, false);
    assert_eq!(redisbloom.connect().get_info_number("total_error_replies"), error_count);
}

/// Returns a t-digest's mean rank error relative to q(1 - q), and the fraction of the true top 50's
/// counts that a top-k with k = 50 misses.
fn measure_zipf_errors(server: &Server, seed: u64) -> [f64; 2] {
    let (mut rng, mut client) = (Rng::with_seed(seed), server.connect());
    client.run_pipeline(["FLUSHALL", "TDIGEST.CREATE d", "TOPK.RESERVE t 50 100 4 0.9"]);
    let mut values: Vec<_> = (0..20_000).map(|_| rng.f64().powf(-0.8)).collect();
    let items: Vec<_> = (0..50_000).map(|_| sample_zipf(&mut rng, 100_000)).collect();
    client.run_pipeline(
        values
            .chunks(1 + seed as usize % 2 * 99)
            .map(|call| cmd("TDIGEST.ADD d").arg(call).clone()),
    );
    client.run(cmd("TOPK.ADD t").arg(&items));

    values.sort_by(f64::total_cmp);
    let rank_errors = [0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999].map(|quantile: f64| {
        let (estimate,): (f64,) = client.query(format!("TDIGEST.QUANTILE d {quantile}"));
        (values.partition_point(|&value| value < estimate) as f64 / 20_000.0 - quantile).abs()
            / (quantile * (1.0 - quantile))
    });
    let listed: HashMap<u32, u32> = client.query("TOPK.LIST t WITHCOUNT");
    let exact_count = items.iter().filter(|&&item| item <= 50).count() as f64;
    let reported_count: u32 = (1..=50).filter_map(|item| listed.get(&item)).sum();
    [rank_errors.iter().sum::<f64>() / 8.0, 1.0 - f64::from(reported_count) / exact_count]
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn accuracy_on_zipf_data_is_at_least_that_of_redisbloom() {
    let [bloomgate, redisbloom] =
        [build_compatible_server(), build_redisbloom_server()].map(|builder| {
            let server = builder.start();
            let runs: Vec<_> = (0..20).map(|seed| measure_zipf_errors(&server, seed)).collect();
            [0, 1].map(|sketch| runs.iter().map(|errors| errors[sketch]).sum::<f64>() / 20.0)
        });
    println!(
        "errors of the t-digest and top-k: Bloomgate {bloomgate:.4?}, RedisBloom {redisbloom:.4?}"
    );
    // Top-k uses the same algorithm with different random numbers, so it differs only by noise.
    assert!(bloomgate[0] <= redisbloom[0] && bloomgate[1] <= redisbloom[1] + 0.003);
}
