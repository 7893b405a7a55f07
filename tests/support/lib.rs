//! Starts real servers on loopback and sends commands to them, for the test binaries and the
//! benchmark. None of them links the `bloomgate` crate, whose allocator works only inside a server.
//!
//! ```text
//! let server = Server::builder().config("maxmemory", "64mb").start();
//! let mut client = server.connect();
//! assert_eq!(client.query_ints("BF.MADD seen a b a"), [1, 1, 0]);
//! assert_eq!(client.query_int(cmd("BF.EXISTS seen").arg(b"\xff\0")), 0);
//! client.assert_error_contains("BF.RESERVE seen 0.01 10", "exists");
//! ```

mod builder;
mod client;
mod clock;
pub mod cluster;
mod effects;
mod module;
mod persistence;
mod port;
mod program;
mod raw_client;
mod scripts;
mod server;
mod wait;

pub use builder::ServerBuilder;
pub use client::{Client, Request, cmd, format_reply, get_error_text};
pub use clock::{DAY, HOUR, MINUTE, MockClock, SECOND};
pub use effects::{SideEffectRecorder, SideEffects};
pub use module::{
    get_faulty_module_path, get_library_from_env, get_module_path, get_redis_cell_path,
    get_redisbloom_path,
};
pub use persistence::{KeyspaceSnapshot, assert_persists_and_replicates};
pub use port::Port;
pub use program::{
    ServerBinary, ServerKind, build_preload_library, get_project_path, run_for_stdout,
};
pub use raw_client::RawClient;
pub use scripts::{
    build_example_command, build_python_command, configure_script_command, install_tool,
    run_example, run_node, run_python,
};
pub use server::Server;
pub use wait::wait_until;
