//! Each installation method yields a module that reproduces the README's transcript. `make
//! test-install` builds the packages and runs these tests.

use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use test_support::{Port, Server, get_project_path, run_for_stdout, wait_until};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The minimum version that docs/installation.md states.
const MIN_GLIBC_VERSION: [u32; 2] = [2, 17];

#[test]
fn the_archive_passes_the_readme_transcript() {
    assert_installed(extract_archive().path());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn the_packaged_library_requires_at_most_the_documented_glibc() {
    let prefix = extract_archive();
    let library = prefix.path().join("lib/bloomgate/libbloomgate.so");
    let version_info =
        run_for_stdout(Command::new("readelf").args(["--version-info", "--wide"]).arg(library));
    let versions = version_info.split("Name: ").skip(1).map(|entry| {
        let name = entry.split_whitespace().next().unwrap();
        let version =
            name.strip_prefix("GLIBC_").unwrap_or_else(|| panic!("the library requires {name}"));
        version.split('.').map(|part| part.parse().expect(name)).collect::<Vec<u32>>()
    });
    let max_version = versions.max().expect("versioned symbols");
    assert!(
        max_version.as_slice() <= MIN_GLIBC_VERSION.as_slice(),
        "the library requires glibc {max_version:?}"
    );
}

#[test]
#[ignore = "needs Debian or a relative"]
fn the_debian_package_passes_the_readme_transcript() {
    let root = TempDir::new().unwrap();
    let architecture = run_for_stdout(Command::new("dpkg").arg("--print-architecture"));
    let package = verify_package(&format!("bloomgate_{VERSION}_{}.deb", architecture.trim()));
    let run_dpkg_deb = |action: &str, argument: &Path| {
        run_for_stdout(Command::new("dpkg-deb").arg(action).arg(&package).arg(argument))
    };
    assert_eq!(run_dpkg_deb("--field", "Version".as_ref()).trim(), VERSION);
    let [major, minor] = MIN_GLIBC_VERSION;
    assert_eq!(
        run_dpkg_deb("--field", "Depends".as_ref()),
        format!("libc6 (>= {major}.{minor})\n")
    );
    run_dpkg_deb("--extract", root.path());
    assert_installed(&root.path().join("usr"));
}

#[test]
fn make_run_and_make_install_work_in_a_fresh_clone() {
    let clone = TempDir::with_prefix("with a space ").unwrap();
    let url = format!("file://{}", get_project_path("").display());
    run_for_stdout(Command::new("git").args(["clone", &url]).arg(clone.path()));

    let staging_directory = TempDir::with_prefix("with a space ").unwrap();
    let destination = format!("DESTDIR={}", staging_directory.path().display());
    run_for_stdout(build_make_command(clone.path()).args([
        "install",
        "PREFIX=/opt/bg",
        &destination,
    ]));
    assert_make_run_works(clone.path());

    drop(clone);
    assert_installed(&staging_directory.path().join("opt/bg"));
}

/// `make run` must pass the README's transcript, report a port conflict, and persist its data.
fn assert_make_run_works(checkout: &Path) {
    let port = Port::reserve();
    let first_run = MakeRun::start(checkout, &port);
    assert_transcript_matches(&checkout.join("README.md"), port.number);
    let exists_reply = run_redis_cli(port.number, "EXISTS seen");
    assert_eq!(exists_reply, "1\n");

    let conflicting_run = build_make_run_command(checkout, &port).output().unwrap();
    let message = String::from_utf8_lossy(&conflicting_run.stderr);
    assert!(!conflicting_run.status.success());
    assert!(message.contains("make run PORT="), "{message}");

    drop(first_run);
    let _second_run = MakeRun::start(checkout, &port);
    assert_eq!(run_redis_cli(port.number, "EXISTS seen"), exists_reply);
}

/// A `make run` process, whose process group receives SIGINT on drop.
struct MakeRun(std::process::Child);

impl MakeRun {
    fn start(checkout: &Path, port: &Port) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = build_make_run_command(checkout, port);
        command.process_group(0).stdout(log.reopen().unwrap());
        let mut run = Self(command.spawn().unwrap());
        wait_until("`make run` is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(run.0.try_wait().unwrap().is_none(), "`make run` exited:\n{log}");
            log.contains("Ready to accept connections")
        });
        run
    }
}

impl Drop for MakeRun {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            run_for_stdout(&mut build_bash_command(&format!("kill -INT -- -{}", self.0.id())));
            self.0.wait().unwrap();
        }
    }
}

fn build_make_run_command(checkout: &Path, port: &Port) -> Command {
    let mut command = build_make_command(checkout);
    command.arg("run").arg(format!("PORT={}", port.number));
    command
}

/// Removes the environment variables that were inherited from the parent `make`.
fn build_make_command(checkout: &Path) -> Command {
    let mut command = Command::new("make");
    command.current_dir(checkout);
    for variable in ["MAKEFLAGS", "CARGO_TARGET_DIR", "DATA"] {
        command.env_remove(variable);
    }
    command
}

fn extract_archive() -> TempDir {
    let platform = run_for_stdout(Command::new("uname").arg("-sm")).trim().replace(' ', "-");
    let archive =
        verify_package(&format!("bloomgate-{VERSION}-{}.tar.gz", platform.to_lowercase()));
    let prefix = TempDir::new().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(archive).arg("--strip-components=1");
    run_for_stdout(tar.current_dir(&prefix));
    prefix
}

/// Verifies the checksum of `dist/<name>`, and returns its path.
fn verify_package(name: &str) -> PathBuf {
    let dist = get_project_path("dist");
    let checksum = format!("{name}.sha256");
    run_for_stdout(Command::new("shasum").args(["-c", &checksum]).current_dir(&dist));
    dist.join(name)
}

fn assert_installed(prefix: &Path) {
    let library = prefix.join(format!("lib/bloomgate/libbloomgate{DLL_SUFFIX}"));
    let server = Server::builder().without_module().other_module(library).start();
    let docs_directory = prefix.join("share/doc/bloomgate");
    assert!(docs_directory.join("docs/installation.md").is_file());
    assert_transcript_matches(&docs_directory.join("README.md"), server.port());
}

/// Runs each `$ ` line of the `console` blocks in `page`, and compares its output with the lines
/// that follow it.
fn assert_transcript_matches(page: &Path, port: u16) {
    let text = fs::read_to_string(page).unwrap();
    let working_directory = TempDir::new().unwrap();
    let blocks = text.split("```console").skip(1);
    let steps: Vec<_> =
        blocks.flat_map(|block| block.split("```").next().unwrap().split("\n$ ").skip(1)).collect();
    assert!(!steps.is_empty(), "the README has no transcript");
    for step in steps {
        let (line, expected) = step.split_once('\n').unwrap_or((step, ""));
        let output =
            run_for_stdout(build_shell_command(port, line).current_dir(&working_directory));
        assert_eq!(output.trim_end(), expected.trim_end(), "$ {line}");
    }
}

fn run_redis_cli(port: u16, arguments: &str) -> String {
    run_for_stdout(&mut build_shell_command(port, &format!("redis-cli {arguments}")))
}

/// Runs `line` in a shell where `redis-cli` connects to `port`.
fn build_shell_command(port: u16, line: &str) -> Command {
    build_bash_command(&format!("redis-cli() {{ command redis-cli -p {port} \"$@\"; }}\n{line}"))
}

fn build_bash_command(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script]);
    command
}
