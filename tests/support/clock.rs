//! Offsets a server's system clocks through an `LD_PRELOAD` library.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::{Server, ServerBuilder, build_preload_library};

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The clocks of the servers started with [`MockClock::server_builder`]. Durations are in
/// milliseconds.
pub struct MockClock(NamedTempFile);

impl Default for MockClock {
    fn default() -> Self {
        Self::new()
    }
}

impl MockClock {
    pub fn new() -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(16).unwrap();
        Self(file)
    }

    pub fn server_builder(&self) -> ServerBuilder {
        static LIBRARY: LazyLock<PathBuf> =
            LazyLock::new(|| build_preload_library("tests/support/shifted_clock.c"));
        // With the default `repl-timeout`, a large clock jump would drop the replication link.
        let builder = Server::builder().config("repl-timeout", i32::MAX);
        builder.preload(&LIBRARY).env("CLOCK_SHIFTS", self.0.path())
    }

    /// The file with the two clock offsets, for a script that changes the clock itself.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Moves only the wall clock by `delta_ms`, as an operator or an NTP daemon does.
    pub fn jump_wall_clock(&self, delta_ms: i64) {
        add_clock_offset(self.0.as_file(), 0, delta_ms);
        // The module reads the wall clock once a millisecond.
        sleep(Duration::from_millis(2));
    }

    /// Advances the wall clock and the monotonic clock by `duration_ms`.
    pub fn advance(&self, duration_ms: i64) {
        add_clock_offset(self.0.as_file(), 8, duration_ms);
        self.jump_wall_clock(duration_ms);
    }
}

fn add_clock_offset(file: &File, file_offset: u64, delta_ms: i64) {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, file_offset).unwrap();
    file.write_all_at(&(i64::from_ne_bytes(bytes) + delta_ms).to_ne_bytes(), file_offset).unwrap();
}
