//! The definitions file: policies, overrides and filter lines.

use std::fs;
use std::thread;
use std::time::Duration;

use test_support::{
    Client, DAY, RawClient, Server, ServerBuilder, assert_persists_and_replicates, cmd, wait_until,
};

const FILE_NAME: &str = "definitions.conf";

const PLANS: &str = "\
# Plans
policy free 1h 3 YEAR 10000
policy pro BUCKET 200 10 1d CONCURRENT 8 YEAR 1000000 TZ Europe/Berlin WARN 80

policy next 1h 1 SHADOW
override free \"rl:acme inc\" 1h 5
filter seen:* ERROR 0.001 WINDOW 30d EX 2592000
filter blocklist REQUIRED
";

fn build_server(definitions: impl Into<Vec<u8>>) -> ServerBuilder {
    let module_args = format!("definitions-file {FILE_NAME}");
    Server::builder().file(FILE_NAME, definitions).module_args(&module_args)
}

fn write_file(server: &Server, definitions: impl AsRef<[u8]>) {
    fs::write(server.dir().join(FILE_NAME), definitions).unwrap();
}

fn query_definitions(client: &mut Client) -> (Vec<String>, i64) {
    (client.query("BLOOMGATE.DEFINITIONS"), client.get_info_number("bf_definitions_checksum"))
}

fn query_rate_and_window(client: &mut Client, key: &str) -> (f64, i64) {
    let stats = client.query_map(format!("BF.STATS {key}"));
    (stats["error-rate"].parse().unwrap(), stats["window-ms"].parse().unwrap_or(0))
}

fn count_admissions(client: &mut Client, key: &str, policy: &str) -> i64 {
    (0..10).map(|_| client.query_int(cmd("RL.ALLOW").arg((key, "POLICY", policy)))).sum()
}

#[test]
fn the_cost_of_a_policy_is_a_default_that_a_renewal_need_not_match() {
    let server = build_server("policy plan 1h 1000 CONCURRENT 5 COST 5").start();
    let mut client = server.connect();
    for (options, remaining) in [("COST 50 ID a", 950), ("ID a", 950), ("ID b", 945)] {
        assert_eq!(client.query_int(format!("RL.ALLOW k POLICY plan {options}")), 1);
        assert_eq!(client.query_ints("RL.PEEK k 1h 1000 WITHINFO")[1], remaining);
    }
    client.assert_error_contains("RL.ALLOW k POLICY plan COST 6 ID b", "another cost");
}

#[test]
fn a_merge_that_creates_its_destination_follows_the_filter_line() {
    let server = build_server("filter daily:* EX 1000\nfilter seen:* WINDOW 1h").start();
    let replica = Server::builder().replica_of(&server).start();
    replica.wait_for_sync(&server);
    let mut client = server.connect();
    client.run("BF.ADD source a");
    client.assert_ok("BF.MERGE daily:1 1 source");
    client.assert_error_contains("BF.MERGE seen:1 1 source", "WINDOW");
    replica.wait_for_sync(&server);
    for node in [&server, &replica] {
        assert!((900..=1000).contains(&node.connect().query_int("TTL daily:1")));
    }
    assert_eq!(client.query_int("EXISTS seen:1"), 0);
}

#[test]
fn a_window_in_the_command_overrides_the_growth_option_of_a_filter_line() {
    let server = build_server("filter fixed:* NONSCALING\nfilter seen:* WINDOW 1h").start();
    let mut client = server.connect();
    assert_eq!(client.query_ints("BF.INSERT fixed:1 WINDOW 1d ITEMS a"), [1]);
    assert_eq!(query_rate_and_window(&mut client, "fixed:1").1, DAY);
    client.assert_error_contains("BF.RESERVE seen:1 0.01 100 NONSCALING", "definitions file");
}

#[test]
fn a_policy_stands_for_its_rules_and_an_override_replaces_it_for_one_key() {
    let server = build_server(PLANS).start();
    let mut client = server.connect();
    assert_eq!(count_admissions(&mut client, "rl:ada", "FREE"), 3);
    assert_eq!(count_admissions(&mut client, "rl:acme inc", "free"), 5);
    assert_eq!(count_admissions(&mut client, "rl:trial", "next"), 10);
    assert_eq!(client.query_int("RL.ALLOW rl:pro POLICY pro COST 160 ID a"), 1);
    assert_eq!(client.query_int("RL.ALLOWALL 2 a b FOR POLICY free COST 3 FOR 1h 1"), 1);
    let batch = cmd("RL.MALLOW 3 rl:ada").arg("rl:acme inc").arg("new").clone();
    assert_eq!(client.query_ints(batch.clone().arg(("POLICY", "free"))), [0, 0, 1]);
    for (policy, expected) in [
        ("free", "allowed=10,denied=14,shadow_denied=0,warned=0"),
        ("next", "allowed=10,denied=0,shadow_denied=9,warned=0"),
        ("pro", "allowed=1,denied=0,shadow_denied=0,warned=1"),
    ] {
        assert_eq!(client.get_info_field(&format!("bf_policy_{policy}")), expected);
    }
    client.assert_error_contains("RL.ALLOW k POLICY gold", "unknown policy");
    client.assert_error_contains("RL.ALLOW k POLICY free 1m 5", "cannot be combined");
    client.assert_error_contains("RL.ALLOW k POLICY pro", "needs an ID");
}

#[test]
fn a_plan_that_is_reloaded_under_load_keeps_its_usage() {
    let format_plan = |limit| format!("policy plan 1h {limit} BUCKET {limit} 1 1d YEAR {limit}");
    let server = build_server(format_plan(10)).start();
    let (mut operator, mut caller) = (server.connect(), server.connect());
    let admission_count = thread::scope(|scope| {
        let reloads = scope.spawn(|| {
            for limit in (20..=500).step_by(10) {
                write_file(&server, format_plan(limit));
                operator.assert_ok("BLOOMGATE.RELOAD");
            }
        });
        let mut admission_count = 0;
        while !reloads.is_finished() {
            admission_count += count_admissions(&mut caller, "k", "plan");
        }
        admission_count + (0..60).map(|_| count_admissions(&mut caller, "k", "plan")).sum::<i64>()
    });
    assert_eq!(admission_count, 500);
}

#[test]
fn a_file_with_an_invalid_line_changes_nothing_and_names_the_line() {
    let server = build_server(PLANS).start();
    let mut client = server.connect();
    let expected = query_definitions(&mut client);
    for (line, cause) in [
        ("policy gold 1m", "limit must be"),
        ("policy gold 1m 5 ID a", "option"),
        ("policy gold POLICY first", "POLICY"),
        ("policy FIRST 1m 5", "same name"),
        ("policy a:b 1m 5", "policy name"),
        ("policy gold DAY 5 TZ Mars/Olympus", "TZ must be"),
        ("override gold key 1m 5", "no policy line"),
        ("filter \"seen:* ERROR 0.1", "quote is not closed"),
        ("filter seen:* ERROR 2", "error rate"),
        ("plan gold 1m 5", "expected `policy"),
    ] {
        write_file(&server, format!("policy first 1m 1\r\n\r\n{line}\r\n"));
        let error = client.query_error("BLOOMGATE.RELOAD");
        assert!(error.contains("line 3: ") && error.contains(cause), "{line}: {error}");
        assert_eq!(query_definitions(&mut client), expected, "{line}");
    }
    write_file(&server, "policy a 1m 1\noverride a k 1m 5\noverride a other 1M 5");
    client.assert_error_contains("BLOOMGATE.RELOAD", "line 3: a capital M");
    write_file(&server, "policy a 1m 1\noverride a k 1m 5\noverride A k 1m 5");
    client.assert_error_contains("BLOOMGATE.RELOAD", "line 3: an earlier line overrides");
    fs::remove_file(server.dir().join(FILE_NAME)).unwrap();
    client.assert_error_contains("BLOOMGATE.RELOAD", "No such file");
    assert_eq!(count_admissions(&mut client, "k", "free"), 3);

    let log = build_server("\npolicy free 1m").assert_start_fails();
    assert!(log.contains("line 2: limit must be"), "{log}");
    Server::start().connect().assert_error_contains("BLOOMGATE.RELOAD", "definitions-file");
}

#[test]
fn only_a_file_with_a_comment_removes_all_definitions() {
    let server = build_server("").start();
    let mut client = server.connect();
    client.assert_ok("BLOOMGATE.RELOAD");
    write_file(&server, PLANS);
    client.assert_ok("BLOOMGATE.RELOAD");
    let expected = query_definitions(&mut client);
    for blank in ["", "\n", "\u{feff} \t\r\n"] {
        write_file(&server, blank);
        client.assert_error_contains("BLOOMGATE.RELOAD", "file is empty");
        assert_eq!(query_definitions(&mut client), expected, "{blank:?}");
    }
    assert_eq!(client.query_error("BF.EXISTS blocklist x"), "ERR not found");
    write_file(&server, "# No definitions\n");
    client.assert_ok("BLOOMGATE.RELOAD");
    assert_eq!(query_definitions(&mut client).0, [""; 0]);
    client.assert_error_contains("RL.ALLOW k POLICY free", "unknown policy");
}

#[test]
fn equal_overrides_share_their_memory_but_not_their_counts() {
    const KEY_COUNT: i64 = 50_000;
    let server = build_server("").start();
    let mut client = server.connect();
    let initial_bytes = client.get_info_number("used_memory");
    let overrides = (0..KEY_COUNT).map(|n| format!("override a rl:{n} 1h {} # {n}\n", n % 5));
    let policies = "override b rl:2 1h 2\npolicy a 1h 7\npolicy b 1h 7";
    write_file(&server, overrides.collect::<String>() + policies);
    client.assert_ok("BLOOMGATE.RELOAD");
    wait_until("an override takes under 120 bytes", || {
        client.get_info_number("used_memory") - initial_bytes < 120 * KEY_COUNT
    });
    assert_eq!(count_admissions(&mut client, "rl:49998", "a"), 3);
    assert_eq!(count_admissions(&mut client, "rl:2", "b"), 2);
    assert!(client.get_info_field("bf_policy_a").starts_with("allowed=3,denied=7,"));
    assert!(client.get_info_field("bf_policy_b").starts_with("allowed=2,denied=8,"));
}

/// A file that takes long enough to parse that other commands arrive meanwhile.
fn format_large_file(limit: u32) -> String {
    let overrides = (0..100_000).map(|index| format!("override plan rl:{index} 1h {index}\n"));
    overrides.collect::<String>() + &format!("policy plan 1h {limit}")
}

fn query_limit(client: &mut Client, key: &str) -> i64 {
    client.query_ints(format!("RL.PEEK {key} POLICY plan WITHINFO"))[1]
}

/// Returns the id of a client that is blocked in `BLOOMGATE.RELOAD`, and that client.
fn start_reload(server: &Server, client: &mut Client) -> (String, RawClient) {
    let mut operator = server.connect_raw();
    let id = operator.query_string("CLIENT ID")[1..].trim_end().to_owned();
    // An attempt fails if the reload ends before this process runs again.
    wait_until("another client is served during a reload", || {
        // Both arrive in one read, so the reload has started when `PING` is answered.
        operator.send(redis::pipe().cmd("PING").cmd("BLOOMGATE.RELOAD"));
        operator.receive();
        let is_blocked = client.get_info_number("blocked_clients") == 1;
        if !is_blocked {
            assert_eq!(operator.receive(), b"+OK\r\n");
        }
        is_blocked
    });
    (id, operator)
}

#[test]
fn a_reload_blocks_only_its_client_and_completes_without_it() {
    let server = build_server("policy plan 1h 1").start();
    let mut client = server.connect();
    client.run("RL.ALLOW counted POLICY plan");
    write_file(&server, format_large_file(2));
    drop(start_reload(&server, &mut client));
    wait_until("the reload is applied", || query_limit(&mut client, "k") == 2);
    assert!(client.get_info_field("bf_policy_plan").starts_with("allowed=1,"));

    write_file(&server, format_large_file(3));
    let (id, mut operator) = start_reload(&server, &mut client);
    let is_unblocked = client.query_int(format!("CLIENT UNBLOCK {id}")) == 1;
    assert!(operator.receive().starts_with(if is_unblocked { b"-UN" } else { b"+OK" }));
    wait_until("the reload is applied", || query_limit(&mut client, "k") == 3);
}

#[test]
fn a_reload_in_a_transaction_is_not_undone_by_an_earlier_one() {
    let server = build_server("policy plan 1h 1").start();
    let mut client = server.connect();
    write_file(&server, format_large_file(2));
    let (_, mut operator) = start_reload(&server, &mut client);
    // The first reload keeps reading the file that it has opened.
    let new_path = server.dir().join("new.conf");
    fs::write(&new_path, "policy plan 1h 3").unwrap();
    thread::sleep(Duration::from_millis(10));
    fs::rename(new_path, server.dir().join(FILE_NAME)).unwrap();
    client.run_pipeline(["MULTI", "BLOOMGATE.RELOAD", "EXEC"]);
    assert_eq!(query_limit(&mut client, "k"), 3);
    operator.receive();
    assert_eq!(query_limit(&mut client, "k"), 3);
}

#[test]
fn a_module_without_data_types_can_be_unloaded_after_a_reload() {
    let module_args = format!("commands cl definitions-file {FILE_NAME}");
    let server = build_server(PLANS).module_args(&module_args).start();
    let mut client = server.connect();
    client.assert_ok("BLOOMGATE.RELOAD");
    client.assert_ok("MODULE UNLOAD rl");
    client.assert_error_contains("BLOOMGATE.RELOAD", "unknown command");
}

#[test]
fn the_file_reads_the_same_however_it_was_saved() {
    let server = build_server(PLANS).start();
    let mut client = server.connect();
    let expected = query_definitions(&mut client);
    assert_eq!(expected.0[3], "override free \"rl:acme inc\" 1h 5");
    let swap_case = |text: &str| {
        text.replace("policy free", "POLICY Free")
            .replace("BUCKET", "bucket")
            .replace("1h", "1H")
            .replace("Europe/Berlin", "europe/berlin")
            .replace("REQUIRED", "Required")
    };
    for variant in [
        PLANS.replace('\n', "\r\n"),
        PLANS.replace('\n', "\r"),
        format!("\u{feff}{PLANS}"),
        PLANS.replace("policy ", "\tpolicy\t").replace('\n', "  # comment\n"),
        PLANS.trim_end().replace('"', "'"),
        swap_case(PLANS),
    ] {
        write_file(&server, &variant);
        client.assert_ok("BLOOMGATE.RELOAD");
        assert_eq!(query_definitions(&mut client), expected, "{variant:?}");
    }
    write_file(&server, PLANS.replace("1h 5", "1h 6"));
    client.assert_ok("BLOOMGATE.RELOAD");
    assert_ne!(query_definitions(&mut client).1, expected.1);
}

#[test]
fn a_file_over_the_size_limit_is_rejected_without_being_read() {
    let server = build_server(PLANS).start();
    let file = fs::File::create(server.dir().join(FILE_NAME)).unwrap();
    file.set_len(1 << 40).unwrap();
    server.connect().assert_error_contains("BLOOMGATE.RELOAD", "16 MiB");
}

#[test]
fn each_of_100_000_overrides_applies_to_its_key() {
    let server = build_server(format_large_file(7)).start();
    for (key, limit) in [("rl:0", 0), ("rl:99999", 99_999), ("rl:100000", 7)] {
        assert_eq!(query_limit(&mut server.connect(), key), limit, "{key}");
    }
}

#[test]
fn a_missing_filter_is_created_with_the_options_of_the_first_matching_line() {
    let server = build_server(format!("{PLANS}filter * ERROR 0.05")).start();
    let mut client = server.connect();
    for command in ["BF.ADD seen:a x", "BF.MADD seen:b x", "BF.BULKADD seen:c LINES x"] {
        client.run(command);
        let key = command.split(' ').nth(1).unwrap();
        assert_eq!(query_rate_and_window(&mut client, key), (0.001, 30 * DAY));
        assert!(client.query_int(format!("TTL {key}")) > 2_591_000, "{command}");
    }
    client.run_pipeline(["BF.INSERT seen:d ERROR 0.02 ITEMS x", "BF.ADD other x"]);
    assert_eq!(query_rate_and_window(&mut client, "seen:d"), (0.02, 30 * DAY));
    assert_eq!(query_rate_and_window(&mut client, "other").0, 0.05);
    client.run("CF.ADD seen:e x");
    assert_eq!(client.query_map("CF.STATS seen:e")["window-ms"], (30 * DAY).to_string());
}

#[test]
fn a_missing_required_filter_is_an_error() {
    let server = build_server(PLANS).start();
    let mut client = server.connect();
    for command in [
        "BF.EXISTS blocklist x",
        "BF.MEXISTS blocklist x y",
        "BF.BULKEXISTS blocklist LINES x",
        "BF.ADD blocklist x",
        "BF.INSERT blocklist ITEMS x",
        "BF.BULKADD blocklist LINES x",
        "CF.EXISTS blocklist x",
        "CF.COUNT blocklist x",
        "CF.ADD blocklist x",
    ] {
        assert_eq!(client.query_error(command), "ERR not found", "{command}");
    }
    assert_eq!(client.query_int("BF.EXISTS other x"), 0);
    client.assert_ok("BF.RESERVE blocklist 0.01 100");
    assert_eq!(client.query_int("BF.ADD blocklist x"), 1);
}

#[test]
fn a_replica_and_a_late_aof_replay_need_no_file() {
    let writes = [
        "RL.ALLOW @free POLICY free COST 2",
        "RL.ALLOW @pro POLICY pro COST 170 ID a LEASE 1h",
        "RL.ALLOW @pro POLICY pro COST 9 ID b LEASE 1h",
        "RL.SETTLEALL 2 @pro @free a 100 -",
        "RL.MALLOW 3 @x @y @x POLICY next",
        "RL.MALLOW 3 @p @q @p BUCKET 9 1 1d 1h 5 COSTS 1 2 3 ID c LEASE 1h",
        "RL.BOOK @queue BUCKET 1 1 1h MAXWAIT 1d",
        "RL.BOOK @queue BUCKET 1 1 1h MAXWAIT 1d ID d",
        "RL.ALLOW @queue BUCKET 1 2 1h",
        "BF.ADD seen:@ x",
    ];
    let run_writes = |client: &mut Client| {
        let with_prefix = |prefix| writes.map(|write| write.replace('@', prefix));
        client.run_pipeline(with_prefix("direct:"));
        client.run_pipeline(with_prefix("lua:").map(|write| {
            let args: Vec<_> = write.split(' ').collect();
            cmd("EVAL").arg(("return redis.call(unpack(ARGV))", 0)).arg(args).clone()
        }));
        client.assert_ok("MULTI");
        client.run_pipeline(with_prefix("multi:"));
        client.run("EXEC");
    };
    // The replicas that this starts have the same load arguments, and their own directories.
    let shared_file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&shared_file, PLANS).unwrap();
    let module_args = format!("definitions-file {}", shared_file.path().display());
    assert_persists_and_replicates(Server::builder().module_args(&module_args), run_writes);

    let mut server = build_server(PLANS).config("appendonly", "yes").start();
    let replica = Server::builder().replica_of(&server).start();
    replica.wait_for_sync(&server);
    run_writes(&mut server.connect());
    replica.wait_for_sync(&server);
    let digest = server.get_digest();
    assert_eq!(replica.get_digest(), digest);
    server.stop();
    write_file(&server, "policy free 1s 1\nfilter * ERROR 0.1 REQUIRED");
    thread::sleep(Duration::from_millis(200));
    server.start_process();
    assert_eq!(server.get_digest(), digest);
}
