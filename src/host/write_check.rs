//! The server's checks on a write command, for a write that a blocked client makes later.

use std::io::{self, ErrorKind};

use redis_module::raw;

use super::context::CommandContext;
use super::server::get_server_flags;
use super::string::Arg;
use crate::args::{Error, Result};

/// The module API cannot name the key's new node, so the client's retry gets the redirection.
const KEY_MOVED: Error = Error::Static(c"TRYAGAIN this node no longer serves the key");

/// Whether `CLIENT PAUSE`, a failover or the handover of a slot forbids any write. The server aborts
/// if one is propagated then.
pub fn are_writes_paused() -> bool {
    // SAFETY: the call takes no arguments.
    unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
}

impl CommandContext<'_> {
    /// Returns an error if the server would now reject a write command on the key `name`.
    /// No key may be open, since the check can expire that key.
    pub fn check_writable(&self, name: &Arg) -> Result {
        let flags = get_server_flags();
        let has_flag = |flag: u32| flags & flag != 0;
        let is_cluster = has_flag(raw::REDISMODULE_CTX_FLAGS_CLUSTER);
        if has_flag(raw::REDISMODULE_CTX_FLAGS_READONLY) {
            let read_only = c"READONLY You can't write against a read only replica.".into();
            return Err(if is_cluster { KEY_MOVED } else { read_only });
        }
        // Under an eviction policy the server evicts before its next command. Every such policy can
        // evict a limiter, which has a TTL.
        if has_flag(raw::REDISMODULE_CTX_FLAGS_OOM) && !has_flag(raw::REDISMODULE_CTX_FLAGS_EVICT) {
            return Err(c"OOM command not allowed when used memory > 'maxmemory'.".into());
        }
        match self.probe_write(name, is_cluster) {
            None => Ok(()),
            Some(ErrorKind::NetworkDown | ErrorKind::ReadOnlyFilesystem) => {
                Err(c"CLUSTERDOWN The cluster is down".into())
            }
            Some(ErrorKind::NotSeekable) => Err(c"ERR the server rejects writes: it has fewer replicas than min-replicas-to-write, or cannot write to disk".into()),
            Some(_) if is_cluster => Err(KEY_MOVED),
            // `rename-command` has hidden the command.
            Some(_) => Ok(()),
        }
    }

    /// Submits a write command on `name` that has no effect, and returns the `errno` of its
    /// rejection. This is the only way to learn whether a node serves a key.
    ///
    /// The command is `RESTORE-ASKING`, which also passes on a node that imports the key's slot, where
    /// the blocked client arrived with `ASKING`. From Redis 7.2 it is a dry run (`D`) that includes
    /// the checks for scripts (`S`). Before, it fails with a syntax error, and only a cluster needs it.
    fn probe_write(&self, name: &Arg, is_cluster: bool) -> Option<ErrorKind> {
        // SAFETY: the context and `name` are live, each `c` takes a C string, and the reply is freed once.
        unsafe {
            let has_dry_run = api!(RedisModule_GetServerVersion)() >= 0x07_02_00;
            if !has_dry_run && !is_cluster {
                return None;
            }
            let format = if has_dry_run { c"DSEsccc" } else { c"sccc" };
            let (command, invalid) = (c"RESTORE-ASKING".as_ptr(), c"PROBE".as_ptr());
            let (call, ctx) = (api!(RedisModule_Call), self.server.as_ptr());
            let reply = call(ctx, command, format.as_ptr(), name.0, invalid, invalid, invalid);
            let error_kind = io::Error::last_os_error().kind();
            // A rejection is an error reply with `E`, and null without it.
            if reply.is_null() {
                return (!has_dry_run).then_some(error_kind);
            }
            let reply_type = api!(RedisModule_CallReplyType)(reply);
            api!(RedisModule_FreeCallReply)(reply);
            (has_dry_run && reply_type == raw::REDISMODULE_REPLY_ERROR as _).then_some(error_kind)
        }
    }
}
