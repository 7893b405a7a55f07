//! Server configurations that are common in production.

use test_support::{Server, ServerBinary, ServerBuilder, get_library_from_env, wait_until};

/// The optional environment variable with the path of a Valkey server binary.
const VALKEY_VARIABLE: &str = "VALKEY_SERVER";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deployment {
    Plain,
    /// A limit that is never reached, so that only checking it costs time.
    Maxmemory,
    Aof,
    /// One node that owns every slot.
    Cluster,
    /// The I/O threads share the server's one core, so only their overhead is measured.
    IoThreads,
    /// With this setting, `RedisModule_GetContextFlags` makes a system call.
    LocalDebug,
    Valkey,
}

impl Deployment {
    pub const ALL: [Self; 7] = [
        Self::Plain,
        Self::Maxmemory,
        Self::Aof,
        Self::Cluster,
        Self::IoThreads,
        Self::LocalDebug,
        Self::Valkey,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain server",
            Self::Maxmemory => "with maxmemory",
            Self::Aof => "with an AOF",
            Self::Cluster => "in cluster mode",
            Self::IoThreads => "with io-threads",
            Self::LocalDebug => "with enable-debug-command local",
            Self::Valkey => "on Valkey",
        }
    }

    pub fn is_available(self) -> bool {
        match self {
            Self::Cluster | Self::LocalDebug => ServerBinary::under_test().has_version(7, 0),
            Self::Valkey => get_library_from_env(VALKEY_VARIABLE).is_some(),
            _ => true,
        }
    }

    pub fn configure(self, builder: ServerBuilder) -> ServerBuilder {
        match self {
            Self::Plain => builder,
            Self::Maxmemory => builder.config("maxmemory", "4gb"),
            // An AOF rewrite would compete for the core during some rounds only.
            Self::Aof => {
                builder.config("appendonly", "yes").config("auto-aof-rewrite-percentage", 0)
            }
            Self::Cluster => builder.config("cluster-enabled", "yes"),
            Self::IoThreads => builder.config("io-threads", 2),
            Self::LocalDebug => builder.config("enable-debug-command", "local"),
            Self::Valkey => {
                let path = get_library_from_env(VALKEY_VARIABLE);
                builder.program(ServerBinary::from_path(
                    path.expect("the caller has checked `is_available`"),
                ))
            }
        }
    }

    /// Returns once `server` accepts commands on any key.
    pub fn prepare(self, server: &Server) {
        if self == Self::Cluster {
            let mut client = server.connect();
            client.assert_ok("CLUSTER ADDSLOTSRANGE 0 16383");
            wait_until("the cluster is up", || {
                client.query_string("CLUSTER INFO").contains("cluster_state:ok")
            });
        }
    }
}
