//! One server process, with its port and data directory.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Stdio};
use std::thread;

use redis::ProtocolVersion;
use tempfile::TempDir;

use super::builder::ServerBuilder;
use super::client::Client;
use super::port::Port;
use super::program::ServerBinary;
use super::raw_client::RawClient;
use super::wait::wait_until;

const LOG_FILE: &str = "server.log";
/// Log substrings that indicate a caught panic or a server crash report.
const FAULT_PATTERNS: [&str; 2] = ["panic", "BUG REPORT"];

/// Dropping it kills the process, and fails the test if the server crashed or
/// the module panicked.
pub struct Server {
    builder: ServerBuilder,
    process: Option<Child>,
    port: Port,
    dir: TempDir,
}

impl Server {
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// A server with the module, no persistence and otherwise default settings.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub(super) fn new_stopped(mut builder: ServerBuilder) -> Self {
        let dir = TempDir::with_prefix("bloomgate-").unwrap();
        builder.write_files(dir.path());
        File::create(dir.path().join(LOG_FILE)).unwrap();
        Self { builder, process: None, port: Port::reserve(), dir }
    }

    pub fn program(&self) -> &ServerBinary {
        &self.builder.program
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a running server").id()
    }

    /// The log of every run so far.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG_FILE)).unwrap()).into_owned()
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.url(), ProtocolVersion::RESP2)
    }

    pub fn connect_resp3(&self) -> Client {
        Client::connect(&self.url(), ProtocolVersion::RESP3)
    }

    pub fn connect_raw(&self) -> RawClient {
        RawClient::connect(self.port())
    }

    /// `DEBUG DIGEST`, which is equal on two servers with the same data.
    pub fn get_digest(&self) -> String {
        self.connect().query_string("DEBUG DIGEST")
    }

    /// Starts a replica with the same settings and modules, and waits until it is synchronized.
    pub fn start_replica(&self) -> Server {
        let replica = self.builder.clone().replica_of(self).start();
        replica.wait_for_sync(self);
        replica
    }

    /// Waits until this replica reaches the current replication offset of `primary`.
    pub fn wait_for_sync(&self, primary: &Server) {
        let (mut replica_client, mut primary_client) = (self.connect(), primary.connect());
        wait_until("the replication link is up", || {
            let state = replica_client.get_info("replication");
            state["master_link_status"] == "up"
                && state["master_replid"] == primary_client.get_info_field("master_replid")
        });
        let offset = primary_client.get_info_number("master_repl_offset");
        wait_until("the replica has reached the primary's offset", || {
            replica_client.get_info_number("master_repl_offset") >= offset
        });
    }

    /// Runs `BGREWRITEAOF`, waits for it, and asserts that it succeeded.
    pub fn rewrite_aof(&self) {
        let mut client = self.connect();
        client.wait_for_background_saves();
        client.run("BGREWRITEAOF");
        client.wait_for_background_saves();
        assert_eq!(client.get_info_field("aof_last_bgrewrite_status"), "ok");
    }

    /// Changes the configuration for the next start: `server.reconfigure(|b| b.config("appendonly",
    /// "no"))`.
    pub fn reconfigure(&mut self, change: impl FnOnce(ServerBuilder) -> ServerBuilder) {
        self.builder = change(self.builder.clone());
    }

    /// Stops and starts on the same port and directory. Clients must reconnect.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start_process();
    }

    /// A clean shutdown, which flushes the AOF. It writes no RDB file: `SAVE` first.
    pub fn stop(&mut self) {
        let mut connection = self.connect_raw();
        connection.send("SHUTDOWN NOSAVE");
        wait_until("the server has shut down", || self.has_exited());
        self.process = None;
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Starts a server that was stopped or killed.
    #[track_caller]
    pub fn start_process(&mut self) {
        assert!(self.try_start(), "the server did not start");
    }

    /// Like [`Self::start_process`], but returns `false` if the server exits during startup.
    pub fn try_start(&mut self) -> bool {
        assert!(self.process.is_none(), "the server is already running");
        let config = self.dir().join("redis.conf");
        fs::write(&config, self.builder.format_config_file(self.dir(), self.port())).unwrap();
        let log_offset = self.read_log().len();
        let log = File::options().append(true).open(self.dir().join(LOG_FILE));
        let log = log.unwrap();
        let process = self
            .builder
            .build_command()
            .arg(config)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.process = Some(process.unwrap());
        wait_until("the server is ready", || {
            self.has_exited()
                || self.read_log()[log_offset..].contains("Ready to accept connections")
        });
        if self.has_exited() {
            self.process = None;
        }
        self.process.is_some()
    }

    fn has_exited(&mut self) -> bool {
        let process = self.process.as_mut();
        process.is_some_and(|process| process.try_wait().unwrap().is_some())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let has_exited = self.has_exited();
        self.kill();
        let log = self.read_log();
        let has_fault = has_exited || FAULT_PATTERNS.iter().any(|pattern| log.contains(pattern));
        if has_fault || thread::panicking() {
            eprintln!("---- log of the server on port {} ----\n{log}", self.port());
        }
        assert!(!has_fault || thread::panicking(), "the server crashed or the module panicked");
    }
}
