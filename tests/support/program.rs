//! The server binary under test, and helpers that run subprocesses.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerKind {
    Redis,
    Valkey,
}

#[derive(Clone, Debug)]
pub struct ServerBinary {
    pub path: PathBuf,
    pub kind: ServerKind,
    /// The major and minor version. Valkey has its own numbering.
    pub version: (u32, u32),
}

impl ServerBinary {
    /// `REDIS_SERVER`, or else the `redis-server` on `PATH`.
    pub fn under_test() -> &'static Self {
        static BINARY: LazyLock<ServerBinary> = LazyLock::new(|| {
            ServerBinary::from_path(
                get_path_from_env("REDIS_SERVER").unwrap_or("redis-server".into()),
            )
        });
        &BINARY
    }

    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // Such as "Valkey server v=9.1.0 sha=00000000:0 malloc=jemalloc-5.3.0".
        let version_output = run_for_stdout(Command::new(&path).arg("--version"));
        let (_, version) =
            version_output.split_once("v=").expect("a version in the --version output");
        let mut numbers = version.split('.').map_while(|part| part.parse().ok());
        let version = numbers.next().zip(numbers.next()).expect("major.minor");
        let kind = if version_output.starts_with("Valkey") {
            ServerKind::Valkey
        } else {
            ServerKind::Redis
        };
        Self { path, kind, version }
    }

    pub fn is_valkey(&self) -> bool {
        self.kind == ServerKind::Valkey
    }

    /// Whether the server has the features of Redis `major.minor`. Valkey counts as Redis 7.2.
    pub fn has_version(&self, major: u32, minor: u32) -> bool {
        let redis_version = if self.is_valkey() { (7, 2) } else { self.version };
        redis_version >= (major, minor)
    }
}

/// A path from the environment. An empty variable counts as unset, as in `make`.
pub fn get_path_from_env(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn get_project_path(relative: impl AsRef<Path>) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    workspace.expect("this crate is in tests/support").join(relative)
}

/// Runs `command`, asserts that it succeeds, and returns its standard output.
#[track_caller]
pub fn run_for_stdout(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?} ended with {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}

/// Compiles the C file at the project path `source`, for [`ServerBuilder::preload`](super::ServerBuilder::preload).
pub fn build_preload_library(source: &str) -> PathBuf {
    let source = get_project_path(source);
    let directory = std::env::current_exe().unwrap().with_file_name("");
    let library = directory.join(source.file_name().unwrap()).with_extension("so");
    run_for_stdout(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-O2", "-o"])
            .args([&library, &source])
            .arg("-ldl"),
    );
    library
}
