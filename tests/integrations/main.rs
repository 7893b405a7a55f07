//! The manual's raw client calls and `examples/integrations`, on the real programs.
//! A test's name starts with that of its make target, as `clients_` does for `make test-clients`.

mod exporter;

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use test_support::cluster::Cluster;
use test_support::{
    Server, configure_script_command, get_project_path, install_tool, run_for_stdout,
};

/// Runs a Python script of this directory.
#[track_caller]
fn assert_python_passes(script: &str, server: &Server, args: &[&str]) {
    let mut python = Command::new(install_tool("redis-py").join("bin/python"));
    configure_script_command(
        &mut python,
        &get_project_path("tests/integrations").join(script),
        server,
    );
    assert_eq!(run_for_stdout(python.args(args).current_dir(get_project_path(""))), "passed\n");
}

/// Runs a TypeScript file of this directory.
#[track_caller]
fn assert_node_passes(script: &str, server: &Server, args: &[&str]) {
    let packages = install_tool("node-clients");
    // `import` resolves packages only in the script's ancestor directories.
    let dir = TempDir::new_in(&packages).unwrap();
    let copy = dir.path().join(script);
    fs::copy(get_project_path("tests/integrations").join(script), &copy).unwrap();

    let mut node = Command::new("node");
    configure_script_command(&mut node, &copy, server);
    assert_eq!(run_for_stdout(node.args(args).current_dir(get_project_path(""))), "passed\n");
}

#[test]
fn clients_run_the_table_on_one_server() {
    let server = Server::start();
    assert_python_passes("client_table.py", &server, &["one server"]);
    assert_node_passes("client_table.mts", &server, &["one server"]);
}

#[test]
fn clients_run_the_table_on_a_cluster() {
    let cluster = Cluster::start(0);
    assert_python_passes("client_table.py", &cluster.primaries[0], &["a cluster"]);
    assert_node_passes("client_table.mts", &cluster.primaries[0], &["a cluster"]);
    for primary in &cluster.primaries {
        assert!(primary.connect().query_int("DBSIZE") > 0, "a primary has no keys");
    }
}

#[test]
fn clients_that_retry_are_charged_twice_unless_the_call_has_an_id() {
    assert_python_passes("client_retries.py", &Server::start(), &[]);
}

#[test]
fn clients_that_cache_are_invalidated_when_an_item_expires() {
    assert_node_passes("client_cache.mts", &Server::start(), &[]);
}
