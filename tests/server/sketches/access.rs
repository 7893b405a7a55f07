//! ACLs, and the selection of command groups.

use std::fs;

use super::build_compatible_server;
use test_support::{Client, Server, cmd, get_project_path, wait_until};

const COMMAND_GROUPS: [(&str, &str, usize, &str); 4] = [
    ("cf", "cuckoo", 19, "CF.RESERVE f 10"),
    ("cms", "cms", 6, "CMS.INITBYDIM c 9 2"),
    ("topk", "topk", 7, "TOPK.RESERVE t 2"),
    ("tdigest", "tdigest", 14, "TDIGEST.CREATE d"),
];

fn connect_with_acl(server: &Server, rules: &str) -> Client {
    let mut client = server.connect();
    client.assert_ok(format!("ACL SETUSER someone reset on nopass {rules}"));
    client.assert_ok("AUTH someone anything");
    client
}

fn start_with_merge_sources() -> Server {
    let server = build_compatible_server().start();
    server.connect().run_pipeline([
        "CMS.INITBYDIM to:c 9 2",
        "CMS.INITBYDIM from:c 9 2",
        "TDIGEST.CREATE from:d",
        "BF.INSERT from:b LAYOUT elastic ITEMS a",
    ]);
    server
}

const MERGES: [&str; 3] = [
    "CMS.MERGE to:c 2 to:c from:c WEIGHTS 1 2",
    "TDIGEST.MERGE to:d 1 from:d OVERRIDE",
    "BF.MERGE to:b 1 from:b",
];

#[test]
fn a_merge_needs_permission_on_its_sources() {
    let server = start_with_merge_sources();
    for merge in MERGES {
        connect_with_acl(&server, "+@all ~to:*").assert_error_contains(merge, "NOPERM");
        connect_with_acl(&server, "+@all ~to:* ~from:*").assert_ok(merge);
    }
}

#[test]
#[ignore = "needs Redis 7.0 or Valkey"]
fn a_merge_only_reads_its_sources() {
    let server = start_with_merge_sources();
    for merge in MERGES {
        connect_with_acl(&server, "+@all ~to:* %R~from:*").assert_ok(merge);
        connect_with_acl(&server, "+@all ~to:* %W~from:*").assert_error_contains(merge, "NOPERM");
        connect_with_acl(&server, "+@all %R~*").assert_error_contains(merge, "NOPERM");
    }
}

#[test]
#[ignore = "needs Redis 7.4 or Valkey"]
fn each_command_group_has_an_acl_category_and_each_command_is_documented() {
    let server = build_compatible_server().start();
    let manual = fs::read_to_string(get_project_path("docs/sketches.md")).unwrap().to_lowercase();
    for (group, category, command_count, create_command) in COMMAND_GROUPS {
        let names: Vec<String> = server.connect().query(format!("ACL CAT {category}"));
        assert_eq!(names.len(), command_count);
        assert!(
            names
                .iter()
                .all(|name| name.starts_with(group) && manual.contains(&format!("`{name} ")))
        );
        connect_with_acl(&server, "~* +@bloom +@read")
            .assert_error_contains(create_command, "NOPERM");
        connect_with_acl(&server, &format!("~* +@{category}")).assert_ok(create_command);
    }
}

#[test]
fn each_command_group_can_be_loaded_alone() {
    for (enabled_group, ..) in COMMAND_GROUPS {
        let server = Server::builder().module_args(&format!("commands {enabled_group}")).start();
        let mut client = server.connect();
        for (group, _, _, create_command) in COMMAND_GROUPS {
            assert_eq!(
                client.try_run(create_command).is_ok(),
                group == enabled_group,
                "{create_command}"
            );
        }
        client.assert_ok("DEBUG RELOAD");
        assert_eq!(client.query_int("DBSIZE"), 1);
    }
}

#[test]
#[ignore = "needs Redis 7.0 or Valkey"]
fn a_write_that_returns_stored_data_needs_read_permission() {
    let server = Server::start();
    server.connect().run_pipeline(["CMS.INITBYDIM c 9 2", "TOPK.RESERVE t 1", "TDIGEST.CREATE d"]);
    for command in [
        "CMS.INCRBY c a 0",
        "TOPK.ADD t a",
        "TOPK.INCRBY t b 9",
        "RL.ALLOW r 1s 10 WITHINFO",
        "RL.ALLOWALL 1 r FOR 1s 10",
        "RL.BOOK r 1s 10",
        "RL.ACQUIRE r 1s 10 TIMEOUT 0",
        "RL.BLOCK r 1",
        "CL.THROTTLE g 15 30 60 0",
    ] {
        connect_with_acl(&server, "+@all %W~*").assert_error_contains(command, "NOPERM");
        connect_with_acl(&server, "+@all %RW~*").run(command);
    }
    connect_with_acl(&server, "+@all %W~*").assert_ok("TDIGEST.ADD d 1");
}

#[test]
fn a_cross_slot_merge_in_a_script_is_rejected() {
    let server = Server::builder().config("cluster-enabled", "yes").start();
    let mut client = server.connect();
    client.assert_ok(cmd("CLUSTER ADDSLOTS").arg((0..16_384).collect::<Vec<_>>()));
    wait_until("the cluster is up", || {
        client.query_string("CLUSTER INFO").contains("cluster_state:ok")
    });
    let wrap_in_lua = |command: String| {
        cmd("EVAL")
            .arg("return redis.call(unpack(ARGV))")
            .arg(0)
            .arg(command.split(' ').collect::<Vec<_>>())
            .clone()
    };
    for key in ["{a}1", "{a}2", "{b}1"] {
        client.assert_ok(format!("CMS.INITBYDIM {key}c 9 2"));
        client.assert_ok(format!("TDIGEST.CREATE {key}d"));
        client.assert_ok(format!("BF.RESERVE {key}b 0.01 10 SEED {}", "0".repeat(32)));
    }
    let merges = [
        "CMS.MERGE {a}1c 2 {a}2c @1c",
        "TDIGEST.MERGE {a}1d 2 {a}2d @1d",
        "BF.MERGE {a}1b 2 {a}2b @1b",
    ];
    // These come first: after a script's cross-slot error, Valkey 9.1 rejects valid calls, even MGET.
    for merge in merges {
        client.assert_ok(wrap_in_lua(merge.replace('@', "{a}")));
    }
    for merge in merges {
        let error = client.query_error(wrap_in_lua(merge.replace('@', "{b}")));
        // Servers that detect it themselves use their own wording.
        assert!(["same slot", "non local key"].iter().any(|text| error.contains(text)), "{error}");
    }
}
