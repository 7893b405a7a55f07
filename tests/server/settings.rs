//! Load arguments, `CONFIG`, and coexistence with other modules.

use std::fs;
use std::path::Path;

use redis::Cmd;

use crate::filter::get_info_value;
use test_support::{
    Client, Server, ServerBuilder, cmd, get_module_path, get_redis_cell_path, get_redisbloom_path,
};

const NON_DEFAULT_SETTINGS: [(&str, &str); 5] = [
    ("error-rate", "0.001"),
    ("initial-size", "7"),
    ("expansion-factor", "5"),
    ("layout", "redisbloom"),
    ("max-filter-bytes", "1048576"),
];

/// The error rate, capacity and expansion of a filter that an add creates now.
fn get_filter_defaults(client: &mut Client) -> (f64, i64, i64) {
    client.run_pipeline(["DEL k", "BF.ADD k a"]);
    let rate = client.query_map("BF.STATS k")["error-rate"].parse().unwrap();
    (rate, get_info_value(client, "k", "CAPACITY"), get_info_value(client, "k", "EXPANSION"))
}

#[track_caller]
fn assert_non_default_settings_apply(server: &Server) {
    let mut client = server.connect();
    assert_eq!(get_filter_defaults(&mut client), (0.001, 7, 5));
    assert_eq!(client.query_string("TYPE k"), "MBbloom--");
    client.assert_error_contains("BF.RESERVE large 0.01 1000000", "max-filter-bytes");
}

/// Runs `CONFIG REWRITE` and restarts the server from the rewritten file.
fn rewrite_and_restart(server: &mut Server) {
    server.connect().assert_ok("CONFIG REWRITE");
    let rewritten = fs::read_to_string(server.dir().join("redis.conf")).unwrap();
    server.reconfigure(|_| Server::builder().without_module().config("", rewritten));
    server.restart();
}

#[test]
fn load_arguments_accept_bloomgate_and_redisbloom_spellings() {
    for args in [
        "error-rate 0.001 initial-size 7 expansion-factor 5 layout redisbloom max-filter-bytes 1mb",
        "ERROR_RATE 1.0E-3 INITIAL_SIZE 7 Expansion-Factor 5 LAYOUT RedisBloom MAX-FILTER-BYTES 1M",
    ] {
        assert_non_default_settings_apply(&Server::builder().module_args(args).start());
    }
}

#[test]
fn an_invalid_load_argument_stops_the_server_with_a_line_that_names_it() {
    for (args, expected_text) in [
        ("error-rate 1", "\"error-rate\" must be"),
        ("error-rate", "\"error-rate\" needs a value"),
        ("INITIAL_SIZE 0", "\"initial-size\" must be"),
        ("expansion-factor 32769", "\"expansion-factor\" must be"),
        ("layout classic", "blocked or redisbloom"),
        ("max-filter-bytes 99999999999gb", "\"max-filter-bytes\" must be"),
        ("commands bf,hll", "rl and cl"),
        ("CF_MAX_EXPANSIONS 0", "\"cf-max-expansions\" must be"),
        ("%s%n 1", "unknown load argument \"%s%n\""),
    ] {
        let log = Server::builder().module_args(args).assert_start_fails();
        assert!(log.contains(expected_text), "{args}: {log}");
    }
}

#[test]
fn an_expansion_factor_of_zero_makes_filters_non_scaling_unless_expansion_is_given() {
    let server = Server::builder().module_args("expansion-factor 0").start();
    let mut client = server.connect();
    client.run_pipeline([
        "BF.ADD added a",
        "BF.RESERVE reserved 0.01 10",
        "BF.RESERVE own 0.01 10 EXPANSION 3",
    ]);
    let rates = ["added", "reserved", "own"].map(|key| client.query_map(format!("BF.INFO {key}")));
    assert_eq!(rates.map(|info| info["Expansion rate"].clone()), ["nil", "nil", "3"]);
}

#[test]
#[ignore = "needs Redis 7.0 or Valkey"]
fn config_set_applies_immediately_and_survives_a_rewrite() {
    let mut server = Server::builder().module_args("initial-size 33").start();
    let mut client = server.connect();
    let actual: Vec<_> =
        client.query_map("CONFIG GET bf.*").into_iter().map(|(k, v)| k + " " + &v).collect();
    let expected = [
        "bf.cf-bucket-size 2",
        "bf.cf-expansion-factor 1",
        "bf.cf-initial-size 1024",
        "bf.cf-max-expansions 32",
        "bf.cf-max-iterations 20",
        "bf.commands bf,cf,cms,topk,tdigest,rl,cl",
        "bf.error-rate 0.01",
        "bf.expansion-factor 2",
        "bf.initial-size 33",
        "bf.layout auto",
        "bf.max-filter-bytes 8589934592",
    ];
    assert_eq!(actual, expected);
    for (name, value) in NON_DEFAULT_SETTINGS {
        client.assert_ok(format!("CONFIG SET bf.{name} {value}"));
        client.assert_error_contains(format!("CONFIG SET bf.{name} nonsense"), "must be");
        assert_eq!(client.query::<[String; 2]>(format!("CONFIG GET bf.{name}"))[1], value);
    }
    client.assert_error_contains("CONFIG SET bf.commands rl", "immutable");
    client.assert_error_contains("CONFIG SET bf.initial-size 9 bf.error-rate 2", "must be");
    assert_non_default_settings_apply(&server);
    rewrite_and_restart(&mut server);
    assert_non_default_settings_apply(&server);

    // Reset one setting to its load argument's value, and one to its default.
    server.connect().assert_ok("CONFIG SET bf.initial-size 33 bf.error-rate 0.01");
    rewrite_and_restart(&mut server);
    assert_eq!(get_filter_defaults(&mut server.connect()), (0.01, 33, 5));
}

#[test]
#[ignore = "needs Redis 7.0 or Valkey"]
fn configuration_file_lines_override_load_arguments() {
    let line = |builder: ServerBuilder, (name, value)| builder.config(&format!("bf.{name}"), value);
    let builder = Server::builder().module_args("error-rate 0.2");
    assert_non_default_settings_apply(
        &NON_DEFAULT_SETTINGS.into_iter().fold(builder, line).start(),
    );
}

#[test]
#[ignore = "needs Redis 7.0 or Valkey"]
fn the_commands_setting_is_rejected_as_a_configuration_file_line() {
    let log = Server::builder().config("bf.commands", "rl").assert_start_fails();
    assert!(log.contains("load argument"), "{log}");
}

#[test]
#[ignore = "needs Redis 8.2"]
fn redisblooms_config_names_work() {
    let builder = Server::builder().config("bf-error-rate", 0.001).config("bf.initial-size", 7);
    let mut server = builder.start();
    let mut client = server.connect();
    client.assert_ok("CONFIG SET bf-expansion-factor 5");
    assert_eq!(get_filter_defaults(&mut client), (0.001, 7, 5));
    assert_eq!(client.query_map("CONFIG GET bf-initial-size")["bf-initial-size"], "7");
    client.assert_ok("CONFIG SET bf.error-rate 0.01");
    rewrite_and_restart(&mut server);
    assert_eq!(get_filter_defaults(&mut server.connect()), (0.01, 7, 5));
}

#[test]
fn the_commands_setting_selects_the_command_groups_and_the_module_name() {
    for (command_groups, name, expected) in [
        ("bf", "bf", [true, false, false]),
        ("rl", "rl", [false, true, false]),
        ("cl", "rl", [false, false, true]),
        ("RL,bf", "bf", [true, true, false]),
    ] {
        let mut server =
            Server::builder().module_args(&format!("commands {command_groups}")).start();
        rewrite_and_restart(&mut server);
        let mut client = server.connect();
        let commands = ["BF.ADD a a", "RL.ALLOW b 60 5", "CL.THROTTLE c 1 1 60"];
        assert_eq!(
            commands.map(|command| client.try_run(command).is_ok()),
            expected,
            "{command_groups}"
        );
        assert!(client.query_string("INFO modules").contains(&format!("module:name={name},")));
    }
}

#[track_caller]
fn assert_name_conflict(log: &str, conflicting_name: &str) {
    let lines: Vec<_> = log.lines().filter(|line| line.contains("Bloomgate cannot")).collect();
    assert!(
        matches!(lines[..], [line] if line.contains(conflicting_name) && line.contains("`commands rl`")),
        "{log}"
    );
}

#[test]
fn a_module_name_conflict_stops_the_server_with_one_log_line_that_gives_the_fix() {
    let dir = tempfile::tempdir().unwrap();
    let module_copy = dir.path().join("copy.so");
    fs::copy(get_module_path(), &module_copy).unwrap();
    assert_name_conflict(
        &Server::builder().other_module(module_copy).assert_start_fails(),
        "module name \"bf\"",
    );
}

/// Loads Bloomgate with `args`, then the module `other`.
fn load_module_first(args: &str, other: &Path) -> ServerBuilder {
    let line = format!("'{}' {args}", get_module_path().display());
    Server::builder().without_module().config("loadmodule", line).other_module(other)
}

#[test]
#[ignore = "needs PEER_BLOOM and Redis 8.2"]
fn the_limiter_loads_beside_redisbloom_in_either_order_and_the_filters_do_not() {
    let peer = get_redisbloom_path();
    let load_module_last = |args| Server::builder().other_module(&peer).module_args(args);
    assert_name_conflict(&load_module_last("").assert_start_fails(), "module name \"bf\"");
    load_module_first("", &peer).assert_start_fails();
    for builder in [load_module_last("commands rl,cl"), load_module_first("commands rl,cl", &peer)]
    {
        let server = builder.start();
        let mut client = server.connect();
        assert_eq!(
            [
                client.query_int("BF.ADD a a"),
                client.query_int("CF.ADD b b"),
                client.query_int("RL.ALLOW c 60 5")
            ],
            [1, 1, 1]
        );
        client.assert_ok("DEBUG RELOAD");
    }
}

#[test]
#[ignore = "needs PEER_CELL"]
fn all_but_throttle_loads_beside_redis_cell_in_either_order() {
    let peer = get_redis_cell_path();
    let load_module_last = |args| Server::builder().other_module(&peer).module_args(args);
    assert_name_conflict(&load_module_last("").assert_start_fails(), "command \"cl.throttle\"");
    load_module_first("", &peer).assert_start_fails();
    for builder in [load_module_last("commands bf,rl"), load_module_first("commands bf,rl", &peer)]
    {
        let server = builder.start();
        let mut client = server.connect();
        assert_eq!([client.query_int("BF.ADD a a"), client.query_int("RL.ALLOW b 60 5")], [1, 1]);
        assert_eq!(client.query_ints("CL.THROTTLE c 4 1 60")[..3], [0, 5, 4]);
    }
}

fn build_module_load_command(command_groups: &str) -> Cmd {
    cmd("MODULE LOAD")
        .arg((get_module_path().to_str().unwrap(), "commands", command_groups))
        .clone()
}

#[test]
fn without_data_types_the_module_unloads_and_loads_again() {
    let server = Server::builder().module_args("commands cl").start();
    let mut client = server.connect();
    client.assert_ok("MODULE UNLOAD rl");
    client.assert_ok(build_module_load_command("bf,rl,cl"));
    assert_eq!([client.query_int("BF.ADD a a"), client.query_int("RL.ALLOW b 60 5")], [1, 1]);
    assert_eq!(client.query_ints("CL.THROTTLE c 4 1 60")[..3], [0, 5, 4]);
    client.assert_error_contains("MODULE UNLOAD bf", "data types");
}

#[test]
#[ignore = "needs PEER_CELL"]
fn a_module_load_can_be_retried_after_a_name_conflict() {
    let peer = get_redis_cell_path();
    let server = Server::builder().without_module().other_module(peer).start();
    let mut client = server.connect();
    client.query_error(build_module_load_command("bf,rl,cl"));
    client.assert_ok(build_module_load_command("bf,rl"));
    assert_eq!([client.query_int("BF.ADD a a"), client.query_int("RL.ALLOW b 60 5")], [1, 1]);
    client.assert_ok("DEBUG RELOAD");
}

#[test]
#[ignore = "needs Redis 8.2"]
fn aliases_of_one_setting_must_be_equal_in_the_configuration_file() {
    let builder = Server::builder().config("bf.error-rate", "0.00001");
    let log = builder.config("bf-error-rate", "0.001").assert_start_fails();
    assert!(log.contains("under its other name"), "{log}");
}

#[test]
fn redisblooms_config_names_are_load_arguments_too() {
    let arguments = "bf-error-rate 0.001 bf-initial-size 7 bf-expansion-factor 3";
    let server = Server::builder().module_args(arguments).start();
    let mut client = server.connect();
    client.run("BF.ADD k a");
    assert_eq!(client.query_map("BF.STATS k")["error-rate"].parse(), Ok(0.001));
    assert_eq!(
        [client.query_ints("BF.INFO k CAPACITY"), client.query_ints("BF.INFO k EXPANSION")],
        [[7], [3]]
    );
}
