//! `CF.*` in RedisBloom's cuckoo format, `CMS.*`, `TOPK.*` and `TDIGEST.*`.

mod access;
mod clients;
mod count_min;
mod cuckoo;
mod defaults;
mod limits;
mod peer;
mod replies;
mod samples;
mod storage;
mod workload;

use test_support::{Client, Server, ServerBuilder};

fn build_compatible_server() -> ServerBuilder {
    Server::builder().module_args("layout redisbloom")
}

/// Returns all iterators and chunks of `CF.SCANDUMP`.
fn dump_cuckoo_chunks(client: &mut Client, key: &str) -> Vec<(i64, Vec<u8>)> {
    let mut iterator = 0;
    let next_pair = || {
        let chunk: Option<Vec<u8>>;
        (iterator, chunk) = client.query(format!("CF.SCANDUMP {key} {iterator}"));
        Some((iterator, chunk?))
    };
    std::iter::from_fn(next_pair).collect()
}

/// Returns `<prefix>0 <prefix>1 ...`, with `count` items.
fn format_items(prefix: &str, count: usize) -> String {
    (0..count).map(|number| format!("{prefix}{number} ")).collect()
}

/// Starts a server that replays `commands` from its AOF, as if RedisBloom had written them.
fn start_from_aof(builder: ServerBuilder, commands: &[&str]) -> Server {
    builder.aof(commands).start()
}
