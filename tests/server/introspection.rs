//! The module's metadata: `INFO`, `COMMAND` and ACLs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use redis::Value;

use crate::filter::{LAYOUTS, add_items, get_info_value};
use test_support::{Client, Server, get_project_path, wait_until};

/// One valid call of each filter command that has a key.
const READS: [&str; 8] = [
    "bf.exists k a",
    "bf.mexists k a b",
    "bf.bulkexists k LINES a",
    "bf.card k",
    "bf.info k",
    "bf.debug k",
    "bf.stats k",
    "bf.scandump k 0",
];
const WRITES: [&str; 8] = [
    "bf.reserve k 0.01 10",
    "bf.add k a",
    "bf.madd k a b",
    "bf.insert k ITEMS a",
    "bf.bulkadd k LINES a",
    "bf.clear k",
    "bf.loadchunk k 1 data",
    "bf.advance k 1",
];

fn get_command_name(command: &str) -> &str {
    command.split(' ').next().unwrap()
}

fn get_filter_command_names() -> BTreeSet<String> {
    READS
        .iter()
        .chain(&WRITES)
        .chain(&["bf.estimate", "bf.merge"])
        .map(|call| get_command_name(call).into())
        .collect()
}

/// Returns how many of `READS` and of `WRITES` a user with the ACL `rules` can run.
fn count_permitted_commands(server: &Server, rules: &str) -> [usize; 2] {
    let mut client = server.connect();
    client.assert_ok(format!("ACL SETUSER someone reset on nopass {rules}"));
    client.assert_ok("AUTH someone anything");
    [READS, WRITES].map(|calls| {
        let is_denied =
            |client: &mut Client, call| client.try_run(call).is_err_and(|e| e.contains("NOPERM"));
        calls.into_iter().filter(|call| !is_denied(&mut client, *call)).count()
    })
}

#[test]
fn the_module_is_named_bf_and_reports_the_crate_version() {
    let parts = env!("CARGO_PKG_VERSION").split('.').map(|part| part.parse::<u32>().unwrap());
    let version = parts.fold(0, |version, part| 100 * version + part);
    let modules = Server::start().connect().query_string("INFO modules");
    assert!(modules.contains(&format!("module:name=bf,ver={version},")), "{modules}");
}

#[test]
fn info_tracks_filter_count_and_bytes_through_creation_growth_and_deletion() {
    let server = Server::start();
    let mut client = server.connect();
    let get_totals = |client: &mut Client| {
        let section = client.get_info("bf");
        ["filters", "redisbloom_filters", "filter_bytes"]
            .map(|field| section[&format!("bf_{field}")].parse::<i64>().unwrap())
    };
    for layout in LAYOUTS {
        client.assert_ok(format!("BF.RESERVE {layout} 0.01 10 LAYOUT {layout}"));
        add_items(&mut client, layout, "item", 0..1000);
    }
    let [blocked, elastic, redisbloom] =
        LAYOUTS.map(|key| get_info_value(&mut client, key, "SIZE"));
    assert_eq!(get_totals(&mut client), [3, 1, blocked + elastic + redisbloom]);
    client.run("COPY blocked copy");
    client.assert_ok("DEBUG RELOAD");
    assert_eq!(get_totals(&mut client), [4, 1, 2 * blocked + elastic + redisbloom]);
    client.run("BF.CLEAR copy");
    client.assert_ok("SET redisbloom overwritten");
    assert_eq!(
        get_totals(&mut client),
        [3, 0, blocked + elastic + get_info_value(&mut client, "copy", "SIZE")]
    );
    client.assert_ok("FLUSHALL ASYNC");
    wait_until("the filters are freed", || get_totals(&mut client) == [0, 0, 0]);
}

#[test]
fn every_filter_command_declares_its_key_and_whether_it_writes() {
    let server = Server::start();
    let mut client = server.connect();
    for (calls, flag) in [(READS, "readonly"), (WRITES, "write")] {
        for call in calls {
            assert_eq!(client.query::<Vec<String>>(format!("COMMAND GETKEYS {call}")), ["k"]);
            let reply = client.run(format!("COMMAND INFO {}", get_command_name(call)));
            let fields = reply.as_sequence().unwrap()[0].as_sequence().unwrap();
            let flags: Vec<String> = redis::from_redis_value_ref(&fields[2]).unwrap();
            assert!(flags.iter().any(|actual| actual == flag), "{call}: {flags:?}");
        }
    }
    assert_eq!(count_permitted_commands(&server, "+@all ~k"), [8, 8]);
    assert_eq!(count_permitted_commands(&server, "+@all ~other"), [0, 0]);
    assert_eq!(count_permitted_commands(&server, "~* +bf.exists +bf.add"), [1, 1]);
}

#[test]
#[ignore = "needs Redis 7.0 or Valkey"]
fn reads_need_only_read_permission_on_the_key_and_writes_only_write_permission() {
    let server = Server::start();
    assert_eq!(count_permitted_commands(&server, "+@all %R~k"), [8, 0]);
    assert_eq!(count_permitted_commands(&server, "+@all %W~k"), [0, 8]);
}

#[test]
#[ignore = "needs Redis 7.4 or Valkey"]
fn acl_categories_cover_the_commands() {
    let server = Server::start();
    assert_eq!(count_permitted_commands(&server, "~* +@read"), [8, 0]);
    assert_eq!(count_permitted_commands(&server, "~* +@write"), [0, 8]);
    assert_eq!(count_permitted_commands(&server, "~* +@all -@write"), [8, 0]);
    assert_eq!(count_permitted_commands(&server, "~* +@ratelimit"), [0, 0]);
    let mut client = server.connect();
    assert_eq!(client.query::<BTreeSet<String>>("ACL CAT bloom"), get_filter_command_names());
    let limiters: Vec<String> = client.query("ACL CAT ratelimit");
    assert!(
        ["rl.allow", "cl.throttle"].iter().all(|name| limiters.iter().any(|actual| actual == name))
    );
}

#[test]
#[ignore = "needs Redis 7.4 or Valkey"]
fn a_user_in_the_configuration_file_can_reference_the_bloom_category() {
    let server = Server::builder().config("user", "app on nopass ~* +@bloom").start();
    let mut client = server.connect();
    client.assert_ok("AUTH app anything");
    assert_eq!(client.query_int("BF.ADD k a"), 1);
    client.assert_error_contains("GET k", "NOPERM");
}

#[test]
#[ignore = "needs Redis 7.0 or Valkey"]
fn command_docs_describe_every_command() {
    let server = Server::start();
    let mut client = server.connect();
    let names: BTreeSet<String> = client.query("COMMAND LIST FILTERBY MODULE bf");
    assert!(names.is_superset(&get_filter_command_names()));
    for name in names {
        let (_, docs): (String, BTreeMap<String, Value>) =
            client.query(format!("COMMAND DOCS {name}"));
        for field in ["summary", "complexity"] {
            assert!(docs.contains_key(field), "{name} has no {field}");
        }
        let takes_arguments = !name.starts_with("bloomgate.");
        assert_eq!(docs.contains_key("arguments"), takes_arguments, "{name}");
        // A registered arity makes the server reject the call when it is queued. `RL.TOP` has no
        // required argument.
        if takes_arguments && name != "rl.top" {
            client.assert_ok("MULTI");
            client.assert_error_contains(&name, "wrong number");
            client.assert_ok("DISCARD");
        }
    }
}

#[test]
fn the_manual_has_a_heading_for_every_filter_command() {
    let manual = fs::read_to_string(get_project_path("docs/commands.md")).unwrap().to_lowercase();
    let headings = manual.lines().filter_map(|line| line.strip_prefix("### "));
    let names = headings.flat_map(|line| line.split(", ")).map(String::from);
    assert_eq!(names.collect::<BTreeSet<_>>(), get_filter_command_names());
}

#[test]
#[ignore = "needs Redis 7.0 or Valkey"]
fn time_dependent_reads_have_command_tips_that_disable_caching() {
    let server = Server::start();
    for command in ["RL.PEEK", "BF.EXISTS", "BF.MEXISTS", "BF.BULKEXISTS", "BF.CARD", "BF.INFO"] {
        let command_info = server.connect_raw().query_string(format!("COMMAND INFO {command}"));
        assert!(
            command_info.contains("nondeterministic_output") && command_info.contains("dont_cache")
        );
    }
}
