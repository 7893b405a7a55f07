//! The filter programs in `examples/`, run as their users would.

use std::collections::HashSet;
use std::io::Write;
use std::process::Stdio;
use std::thread;

use super::*;

fn format_lines(prefix: &str, ids: std::ops::Range<u64>) -> String {
    ids.map(|id| format!("{prefix}{id}\n")).collect()
}

#[test]
fn the_feed_never_repeats_an_item_to_a_user_even_on_two_devices_at_once() {
    let server = Server::start();
    let ranking = format_lines("post:", 0..3000);
    let get_page = |user, count| run_example("feed", &server, &[user, "--count", count], &ranking);
    let pages = thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| get_page("ada", "1000")))
            .map(|device| device.join().unwrap())
    });
    assert_eq!(pages.each_ref().map(Vec::len), [1000, 1000]);
    let shown = [pages.concat(), get_page("ada", "5000")].concat();
    assert_eq!(shown.iter().collect::<HashSet<_>>().len(), shown.len());
    // At 0.001, at most three items are expected to be skipped as false positives.
    assert!(shown.len() >= 2980);
    assert_eq!(get_page("bo", "2"), ["post:0", "post:1"]);
    run_example("feed", &server, &["bo", "--unsee", "post:0"], "");
    assert_eq!(get_page("bo", "2"), ["post:0", "post:2"]);
}

#[test]
fn the_feed_shows_an_item_again_after_30_days() {
    const DAY: i64 = 24 * 60 * MINUTE;
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let get_page = || run_example("feed", &server, &["ada", "--count", "1"], "a\nb\nc\n");
    assert_eq!(get_page(), ["a"]);
    clock.advance(29 * DAY);
    assert_eq!(get_page(), ["b"]);
    // An item is gone within 1.25 times the window.
    clock.advance(9 * DAY);
    assert_eq!([get_page(), get_page()], [["a"], ["c"]]);
}

#[test]
fn the_crawler_claims_a_url_once_per_window() {
    let clock = MockClock::new();
    let server = clock.server_builder().start();
    let crawl = |links: &str| run_example("crawler", &server, &["--window", "20m"], links);
    let [a, b] = ["https://a.example/", "https://b.example/?q=ü"];
    let links = format!("\u{FEFF}{a}\r\n\r\n{a}#top\r\n{b}");
    assert_eq!(crawl(&format!("{a}\n{a}#top\n")), [a]);
    clock.advance(10 * MINUTE);
    assert_eq!(crawl(&links), [b]);
    clock.advance(15 * MINUTE);
    assert_eq!(crawl(&links), [a]);
}

/// Runs `example` until its filter reaches `max-filter-bytes`. It must fail, after printing the
/// items that it stored, as counted by `count_items`, except for those of its last batch.
fn assert_fails_at_memory_limit(example: &str, args: &[&str], count_items: fn(&mut Client) -> i64) {
    let server = Server::builder().module_args("max-filter-bytes 32kb").start();
    let input = format_lines("item:", 0..50_000);
    let output = build_example_command(example, &server, args, &input).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && stderr.contains("max-filter-bytes"), "{stderr}");
    let printed_count = String::from_utf8(output.stdout).unwrap().lines().count();
    assert!(printed_count > 1000, "{printed_count}");
    let unprinted_count = count_items(&mut server.connect()) - printed_count as i64;
    assert!((0..1000).contains(&unprinted_count), "{unprinted_count}");
}

#[test]
fn the_crawler_fails_at_a_memory_limit() {
    assert_fails_at_memory_limit("crawler", &[], |client| {
        client.query_int("BF.CARD crawler:fetched")
    });
}

#[test]
fn the_feed_fails_at_a_memory_limit() {
    assert_fails_at_memory_limit("feed", &["ada", "--count", "50000"], |client| {
        client.query_map("CF.INFO feed:shown:ada")["Number of items inserted"].parse().unwrap()
    });
}

#[test]
fn the_rebuild_leaves_no_gap_for_readers_and_loses_no_concurrent_add() {
    const INITIAL_NAME_COUNT: u64 = 50_000;
    let server = Server::start();
    let mut client = server.connect();
    let database = server.dir().join("names.db");
    let database = database.to_str().unwrap();
    let old_names = format_lines("old", 0..INITIAL_NAME_COUNT);
    run_example("rebuild", &server, &[database, "add"], &old_names);
    assert!(get_numeric_field(&mut client, "BF.STATS {names}", "layers") > 1.0);

    let mut writer = build_python_command("examples/rebuild.py", &server);
    let mut writer = writer.args([database, "add"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut input = writer.stdin.take().unwrap();
    let mut assert_present = |names: &str| {
        let present = client.query_int(cmd("BF.BULKEXISTS {names} LINES COUNT").arg(names));
        assert_eq!(present as usize, names.lines().count());
    };
    let mut added = 0;
    thread::scope(|scope| {
        let rebuild = scope.spawn(|| run_example("rebuild", &server, &[database, "rebuild"], ""));
        while !rebuild.is_finished() {
            input.write_all(format_lines("new", added..added + 100).as_bytes()).unwrap();
            added += 100;
            assert_present(&old_names);
        }
    });
    drop(input);
    assert!(writer.wait().unwrap().success());
    assert_present(&(old_names + &format_lines("new", 0..added)));
    let stats = client.query_map("BF.STATS {names}");
    assert!(stats["layers"].parse::<u64>().unwrap() <= 3, "{stats:?}");
    assert_eq!((client.query_int("DBSIZE"), client.query_int("TTL {names}")), (1, -1));
}
