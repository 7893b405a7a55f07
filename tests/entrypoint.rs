//! The arguments that the container image's entrypoint passes to the base image's entrypoint.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use tempfile::TempDir;
use test_support::{get_project_path, run_for_stdout};

const LOAD_OPTION: &str = "--loadmodule /lib/bloomgate/libbloomgate.so";

/// Returns the base entrypoint's command line, with the temporary prefix removed from paths.
fn run_entrypoint(command_line: &str, load_arguments: &str) -> String {
    let prefix = TempDir::new().unwrap();
    let bin_directory = prefix.path().join("bin");
    let entrypoint = bin_directory.join("docker-entrypoint.sh");
    fs::create_dir(&bin_directory).unwrap();
    symlink(get_project_path("scripts/image/docker-entrypoint.sh"), &entrypoint).unwrap();
    symlink(
        get_project_path("tests/fixtures/print_arguments.sh"),
        bin_directory.join("base-entrypoint.sh"),
    )
    .unwrap();
    fs::write(prefix.path().join("plain.conf"), "# loadmodule /x/libbloomgate.so\n").unwrap();
    fs::write(prefix.path().join("loading.conf"), "loadmodule /x/libbloomgate.so\n").unwrap();

    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("\"$0\" {command_line}")).arg(entrypoint);
    let output = run_for_stdout(shell.env("BLOOMGATE_ARGS", load_arguments).current_dir(&prefix));
    output.trim_end().replace(prefix.path().to_str().unwrap(), "")
}

#[test]
fn every_server_command_line_loads_the_module() {
    for command_line in [
        "redis-server",
        "valkey-server",
        "/usr/local/bin/redis-server --port 7000",
        "--appendonly yes",
        "plain.conf",
        "redis-server plain.conf --loadmodule /other.so",
        "--save '' --requirepass 'two words'",
    ] {
        assert_eq!(run_entrypoint(command_line, ""), format!("{command_line} {LOAD_OPTION}"));
    }
}

#[test]
fn load_arguments_follow_the_library_path_as_separate_arguments() {
    let command_line = run_entrypoint("redis-server", "layout redisbloom");
    assert_eq!(command_line, format!("redis-server {LOAD_OPTION} layout redisbloom"));
}

#[test]
fn other_programs_and_servers_that_already_load_the_module_are_unchanged() {
    for command_line in [
        "",
        "bash",
        "redis-cli -h server",
        "redis-sentinel plain.conf",
        "redis-server plain.conf --sentinel",
        "loading.conf",
        "redis-server --loadmodule /x/libbloomgate.so commands rl",
    ] {
        assert_eq!(run_entrypoint(command_line, "layout redisbloom"), command_line);
    }
}
