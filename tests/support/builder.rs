//! The configuration of a test server.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::client::Request;
use super::module::get_module_path;
use super::program::ServerBinary;
use super::server::Server;

#[derive(Clone)]
pub struct ServerBuilder {
    pub(super) program: ServerBinary,
    /// Bloomgate's load arguments, or `None` to run without it.
    module_args: Option<String>,
    /// Lines of redis.conf. A later line overrides an earlier one for the same setting.
    config_lines: Vec<String>,
    files: Vec<(PathBuf, Vec<u8>)>,
    environment: Vec<(&'static str, PathBuf)>,
    preloaded_libraries: Vec<PathBuf>,
    address_space: Option<u64>,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            program: ServerBinary::under_test().clone(),
            module_args: Some(String::new()),
            config_lines: Vec::new(),
            files: Vec::new(),
            environment: Vec::new(),
            preloaded_libraries: Vec::new(),
            address_space: None,
        }
    }
}

impl ServerBuilder {
    pub fn program(mut self, program: ServerBinary) -> Self {
        self.program = program;
        self
    }

    /// Appends a line to redis.conf. `value` can contain several arguments.
    pub fn config(mut self, name: &str, value: impl Display) -> Self {
        self.config_lines.push(format!("{name} {value}"));
        self
    }

    /// Loads Bloomgate with these arguments, such as `"error-rate 0.001"`.
    pub fn module_args(mut self, args: &str) -> Self {
        self.module_args = Some(args.to_owned());
        self
    }

    pub fn without_module(mut self) -> Self {
        self.module_args = None;
        self
    }

    /// Loads another module, before Bloomgate.
    pub fn other_module(self, library: impl AsRef<Path>) -> Self {
        self.config("loadmodule", quote_path(library.as_ref()))
    }

    /// Writes a file, such as `dump.rdb`, to the data directory before the first start.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), contents.into()));
        self
    }

    /// Starts by replaying `commands` from an AOF. Redis 7 moves the file into its AOF directory.
    pub fn aof(self, commands: impl IntoIterator<Item: Request>) -> Self {
        let aof: Vec<_> =
            commands.into_iter().flat_map(|command| command.to_packed_command()).collect();
        self.config("appendonly", "yes").file("appendonly.aof", aof)
    }

    pub fn env(mut self, name: &'static str, path: &Path) -> Self {
        self.environment.push((name, path.into()));
        self
    }

    /// Adds `library` to `LD_PRELOAD`.
    pub fn preload(mut self, library: &Path) -> Self {
        self.preloaded_libraries.push(library.into());
        self
    }

    /// Makes allocations fail once the process has mapped this many bytes.
    pub fn address_space(mut self, bytes: u64) -> Self {
        self.address_space = Some(bytes);
        self
    }

    pub(super) fn build_command(&self) -> Command {
        let limit = self.address_space.map(|bytes| format!("ulimit -v {}; ", bytes >> 10));
        let mut command = Command::new("sh");
        command
            .arg("-c")
            .arg(limit.unwrap_or_default() + r#"exec "$0" "$@""#)
            .arg(&self.program.path);
        command.envs(self.environment.iter().cloned());
        if !self.preloaded_libraries.is_empty() {
            command.env("LD_PRELOAD", std::env::join_paths(&self.preloaded_libraries).unwrap());
        }
        command
    }

    /// Follow `start` with [`Server::wait_for_sync`].
    pub fn replica_of(self, primary: &Server) -> Self {
        self.config("replicaof", format!("127.0.0.1 {}", primary.port()))
    }

    /// Returns once the server has loaded its data.
    #[track_caller]
    pub fn start(self) -> Server {
        let mut server = Server::new_stopped(self);
        server.start_process();
        server
    }

    /// Asserts that the server exits during startup without crashing. Returns its log.
    #[track_caller]
    pub fn assert_start_fails(self) -> String {
        let mut server = Server::new_stopped(self);
        assert!(!server.try_start(), "the server started");
        server.read_log()
    }

    pub(super) fn write_files(&mut self, dir: &Path) {
        for (name, contents) in self.files.drain(..) {
            let path = dir.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
    }

    pub(super) fn format_config_file(&self, dir: &Path, port: u16) -> String {
        let mut config_lines = vec![
            "bind 127.0.0.1".to_owned(),
            format!("port {port}"),
            format!("dir {}", quote_path(dir)),
            "save \"\"".to_owned(),
            "repl-diskless-sync-delay 0".to_owned(),
        ];
        // Valkey frees lazily by default, which races with memory measurements.
        let lazyfree_causes = ["eviction", "expire", "server-del", "user-del", "user-flush"];
        config_lines.extend(lazyfree_causes.map(|cause| format!("lazyfree-lazy-{cause} no")));
        if self.program.has_version(7, 0) {
            config_lines.push("enable-debug-command yes".to_owned());
            config_lines.push("enable-module-command yes".to_owned());
            // No write may replay as an error. RedisBloom, as a peer, makes no such guarantee.
            if self.module_args.is_some() {
                config_lines.push("propagation-error-behavior panic".to_owned());
            }
        }
        config_lines.extend_from_slice(&self.config_lines);
        if let Some(args) = &self.module_args {
            config_lines.push(format!("loadmodule {} {args}", quote_path(get_module_path())));
        }
        config_lines.join("\n") + "\n"
    }
}

fn quote_path(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', "\\'"))
}
