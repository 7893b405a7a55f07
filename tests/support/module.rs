//! Paths of the modules that test servers load.

use std::env::consts::DLL_SUFFIX;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::program::{get_path_from_env, get_project_path, run_for_stdout};

/// `BLOOMGATE_MODULE`, or else a release build of the current sources.
pub fn get_module_path() -> &'static Path {
    static MODULE: LazyLock<PathBuf> = LazyLock::new(|| {
        get_library_from_env("BLOOMGATE_MODULE").unwrap_or_else(|| build_library(&["--release"]))
    });
    &MODULE
}

/// `FAULTY_MODULE`, or else a dev build of `tests/panicking`.
pub fn get_faulty_module_path() -> &'static Path {
    static MODULE: LazyLock<PathBuf> = LazyLock::new(|| {
        get_library_from_env("FAULTY_MODULE")
            .unwrap_or_else(|| build_library(&["--package", "faulty"]))
    });
    &MODULE
}

/// Runs `cargo build` with `cargo_args`, and returns the path of the package's shared library.
fn build_library(cargo_args: &[&str]) -> PathBuf {
    let messages = run_for_stdout(
        Command::new(env!("CARGO"))
            .arg("build")
            .args(cargo_args)
            .arg("--message-format=json-render-diagnostics")
            .current_dir(get_project_path("")),
    );
    // Cargo reports dependencies first, and some are shared libraries too, so search from the end.
    let library = messages.lines().rev().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        let files = message["filenames"].as_array()?;
        let mut names = files.iter().filter_map(|name| name.as_str());
        names.find(|name| name.ends_with(DLL_SUFFIX)).map(PathBuf::from)
    });
    library.expect("Cargo to report a shared library")
}

pub fn get_redisbloom_path() -> PathBuf {
    get_library_from_env("PEER_BLOOM").expect("PEER_BLOOM to name RedisBloom 8.8")
}

pub fn get_redis_cell_path() -> PathBuf {
    get_library_from_env("PEER_CELL").expect("PEER_CELL to name redis-cell")
}

/// Returns the path in `variable` as an absolute path, because each server has its own working
/// directory.
pub fn get_library_from_env(variable: &str) -> Option<PathBuf> {
    let path = get_path_from_env(variable)?;
    let absolute = path.canonicalize();
    Some(absolute.unwrap_or_else(|error| panic!("{variable}={}: {error}", path.display())))
}
