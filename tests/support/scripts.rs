//! Runs Python scripts with redis-py and Node scripts with node-redis.
//!
//! `script` is relative to the project's root. It reads the server's address from
//! the environment: `REDIS_URL` and as `REDIS_PORT` on 127.0.0.1.

use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

use super::program::{get_project_path, run_for_stdout};
use super::server::Server;

/// Builds the command for a Python script, which can import the `bloomgate` package.
pub fn build_python_command(script: &str, server: &Server) -> Command {
    static ENVIRONMENT: LazyLock<PathBuf> = LazyLock::new(|| install_tool("redis-py"));
    let mut command = Command::new(ENVIRONMENT.join("bin/python"));
    command.env("PYTHONUNBUFFERED", "1").env("PYTHONPATH", get_project_path("clients/python/src"));
    configure_script_command(&mut command, &get_project_path(script), server);
    command
}

/// Runs a script that must succeed, and returns its standard output.
#[track_caller]
pub fn run_python(script: &str, server: &Server, args: &[&str]) -> String {
    run_for_stdout(build_python_command(script, server).args(args))
}

/// Runs a one-file script that must succeed, and returns its standard output.
#[track_caller]
pub fn run_node(script: &str, server: &Server, args: &[&str]) -> String {
    static PACKAGES: LazyLock<PathBuf> = LazyLock::new(|| install_tool("node-redis"));
    // `import` resolves packages only in the script's ancestor directories.
    let dir = TempDir::new_in(&*PACKAGES).unwrap();
    let copy = dir.path().join(Path::new(script).file_name().unwrap());
    fs::copy(get_project_path(script), &copy).unwrap();
    let mut command = Command::new("node");
    configure_script_command(&mut command, &copy, server);
    run_for_stdout(command.args(args))
}

/// Passes `script` to `interpreter`, and sets `REDIS_URL` and `REDIS_PORT` for `server`.
pub fn configure_script_command(interpreter: &mut Command, script: &Path, server: &Server) {
    interpreter
        .arg(script)
        .env("REDIS_URL", server.url())
        .env("REDIS_PORT", server.port().to_string());
}

/// Installs `tool` with `scripts/setup.sh` if it is missing, and returns its directory.
pub fn install_tool(tool: &str) -> PathBuf {
    // Two tests must not install into one directory concurrently.
    static INSTALL_LOCK: Mutex<()> = Mutex::new(());
    let _guard = INSTALL_LOCK.lock();
    run_for_stdout(Command::new(get_project_path("scripts/setup.sh")).arg(tool));
    get_project_path("target/tools").join(tool)
}

/// The command for `examples/<example>.py`, with `input` as its standard input.
pub fn build_example_command(
    example: &str,
    server: &Server,
    args: &[&str],
    input: &str,
) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    file.rewind().unwrap();
    let mut command = build_python_command(&format!("examples/{example}.py"), server);
    command.args(args).stdin(file);
    command
}

/// Runs an example that must succeed, and returns the lines of its standard output.
pub fn run_example(example: &str, server: &Server, args: &[&str], input: &str) -> Vec<String> {
    let output = run_for_stdout(&mut build_example_command(example, server, args, input));
    output.lines().map(str::to_owned).collect()
}
