//! The limiter's programs in `examples/`, run as subprocesses.

use super::*;
use test_support::cluster::Cluster;
use test_support::run_example;

#[test]
fn the_gateway_settles_the_actual_cost_and_reports_the_exceeded_limit() {
    let server = Server::start();
    let lines = run_example(
        "gateway",
        &server,
        &["t1", "k7"],
        "4000 2500\n80000 70000\n20000 900\n95000 1\n",
    );
    assert_eq!(lines[..2], ["200: 2500 tokens", "200: 70000 tokens"]);
    assert!(
        lines[2].starts_with("429: rate limit of '{t1}:k7:tokens' exceeded: retry after"),
        "{lines:?}"
    );
    assert_eq!(lines[3], "429: the cost exceeds a limit of '{t1}:k7:tokens'");
    let mut client = server.connect();
    assert_eq!(query_info(&mut client, "RL.PEEK {t1}:tokens 1m 100000").remaining, 27_500);
    assert_eq!(query_info(&mut client, "RL.PEEK {t1}:k7:requests CONCURRENT 8").remaining, 8);
}

#[test]
fn the_gateway_runs_on_a_cluster() {
    let cluster = Cluster::start(0);
    // The hash tags a, b and c map to three different primaries.
    for tenant in ["a", "b", "c"] {
        let input = "80000 2500\n80000 70000\n";
        let lines =
            run_example("gateway", &cluster.primaries[0], &[tenant, "k7", "--cluster"], input);
        assert_eq!(lines, ["200: 2500 tokens", "200: 70000 tokens"]);
    }
    // One primary also has the limiter that all tenants share.
    let mut key_counts: Vec<_> =
        cluster.primaries.iter().map(|primary| primary.connect().query_int("DBSIZE")).collect();
    key_counts.sort_unstable();
    assert_eq!(key_counts, [3, 3, 4]);
}

#[test]
fn the_paced_workers_start_one_job_per_interval() {
    let server = Server::start();
    let start_time = server.connect().get_time_ms();
    let lines = run_example("paced_workers", &server, &["--jobs", "2", "--interval", "50ms"], "");
    let mut job_times: Vec<i64> =
        lines.iter().map(|line| line.split_once(' ').unwrap().1.parse().unwrap()).collect();
    job_times.sort_unstable();
    assert_eq!(job_times.len(), 40);
    // A worker reads the clock after its admission, so only the lower bounds are exact.
    for (index, job_time) in (0..).zip(&job_times) {
        assert!(job_time - start_time >= 50 * index, "{start_time}, {job_times:?}");
    }
}
