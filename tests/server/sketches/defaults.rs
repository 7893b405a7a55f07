//! Results under default parameters, and for empty values.

use super::build_compatible_server;
use test_support::{Server, assert_persists_and_replicates, cmd};

#[test]
fn a_default_top_k_finds_the_most_frequent_items() {
    // Zipf's law over 5,000 items, in random order.
    let mut stream: Vec<_> = (1..=5000).flat_map(|rank| vec![rank; 10_000 / rank]).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut stream);
    let server = Server::start();
    let mut client = server.connect();
    client.assert_ok("TOPK.RESERVE t 100");
    client.run(cmd("TOPK.ADD t").arg(stream));
    let found_count =
        client.query::<Vec<usize>>("TOPK.LIST t").iter().filter(|&&rank| rank <= 100).count();
    assert!(found_count >= 98, "{found_count}");
}

#[test]
fn the_default_top_k_width_is_replicated_explicitly() {
    let server = assert_persists_and_replicates(Server::builder(), |client| {
        client.assert_ok("TOPK.RESERVE t 100")
    });
    assert_eq!(server.connect().query_map("TOPK.INFO t")["width"], "800");
    // RedisBloom and 2.0 replicate the command without its defaults.
    let replayed = Server::builder().aof(["TOPK.RESERVE t 100"]).start();
    let compatible = build_compatible_server().start();
    compatible.connect().assert_ok("TOPK.RESERVE t 100");
    for server in [replayed, compatible] {
        assert_eq!(server.connect().query_map("TOPK.INFO t")["width"], "8");
    }
}

#[test]
fn an_empty_digest_replies_nan_without_a_sign() {
    let server = Server::start();
    server.connect().assert_ok("TDIGEST.CREATE d");
    for command in [
        "TRIMMED_MEAN d 0.1 0.9",
        "MIN d",
        "MAX d",
        "QUANTILE d 0.5",
        "CDF d 1",
        "BYRANK d 0",
        "BYREVRANK d 0",
    ] {
        let reply = server.connect_raw().run(format!("TDIGEST.{command}"));
        assert!(reply.ends_with(b"$3\r\nnan\r\n"), "{command}: {}", reply.escape_ascii());
    }
}
