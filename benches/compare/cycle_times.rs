//! The CPU time of each cycle of a server's event loop, recorded by `cycle_times.c`.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use tempfile::NamedTempFile;
use test_support::{ServerBuilder, build_preload_library};

const MAX_CYCLES: u32 = 1 << 20;

pub struct CycleTimes(NamedTempFile);

impl CycleTimes {
    pub fn new() -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(4 * u64::from(1 + MAX_CYCLES)).unwrap();
        Self(file)
    }

    pub fn configure(&self, builder: ServerBuilder) -> ServerBuilder {
        static LIBRARY: LazyLock<PathBuf> =
            LazyLock::new(|| build_preload_library("benches/compare/cycle_times.c"));
        builder.preload(&LIBRARY).env("CYCLE_TIMES", self.0.path())
    }

    /// The server must be idle.
    pub fn reset(&self) {
        self.0.as_file().write_all_at(&[0; 4], 0).unwrap();
    }

    /// Returns the durations since the last reset in µs, in ascending order.
    pub fn read_sorted(&self) -> Vec<u32> {
        let read_words = |offset, count: u32| {
            let mut words = vec![0_u32; count as usize];
            self.0.as_file().read_exact_at(bytemuck::cast_slice_mut(&mut words), offset).unwrap();
            words
        };
        let count = read_words(0, 1)[0];
        assert!((1..MAX_CYCLES).contains(&count), "{count} cycles were recorded");
        let mut durations = read_words(4, count);
        durations.sort_unstable();
        durations
    }
}
