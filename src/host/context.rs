//! One running command: its arguments, its origin and its keyspace events.

use std::cell::RefCell;
use std::ffi::CStr;

use redis_module::raw;
use smallvec::SmallVec;

use super::keyspace::Keyspace;
use super::main_thread::MainThread;
use super::memory::MemoryCheckCache;
use super::reply::Reply;
use super::server::{MUST_OBEY_CLIENT, get_server_flags};
use super::server_context::ServerContext;
use super::string::Arg;

pub struct CommandContext<'a> {
    pub(super) server: ServerContext<'a>,
    args: &'a [Arg],
    /// Queued until the handler returns, because events run other modules, which may access any
    /// key.
    events: RefCell<SmallVec<(&'a Arg, &'static CStr), 2>>,
    pub memory_check_cache: MemoryCheckCache,
}

impl<'a> CommandContext<'a> {
    #[inline]
    pub(super) fn new(server: ServerContext<'a>, args: &'a [Arg]) -> Self {
        Self {
            server,
            args,
            events: RefCell::default(),
            memory_check_cache: MemoryCheckCache::default(),
        }
    }

    /// The arguments after the command's name. The arity in the table has been checked.
    #[inline]
    pub fn args(&self) -> &'a [Arg] {
        self.args
    }

    /// Reply last: a panic after a partial reply would desynchronize the client's connection.
    #[inline]
    pub fn reply(&self) -> Reply<'_> {
        Reply(self.server)
    }

    #[inline]
    pub fn main_thread(&self) -> MainThread<'a> {
        self.server.main_thread()
    }

    pub fn database(&self) -> i32 {
        self.server.get_selected_database()
    }

    /// Whether the command was decided elsewhere (a primary, the AOF, a slot import), so that
    /// no local clock, setting or limit may change its outcome.
    #[inline]
    pub fn must_obey_client(&self) -> bool {
        const AOF_CLIENT_ID: u64 = u64::MAX;
        const REPLICA_OR_CLUSTER: u32 =
            raw::REDISMODULE_CTX_FLAGS_SLAVE | raw::REDISMODULE_CTX_FLAGS_CLUSTER;
        // SAFETY: the context is live for the call.
        unsafe {
            if let Some(must_obey) = MUST_OBEY_CLIENT.get().copied().flatten() {
                return must_obey(self.server.as_ptr()) != 0;
            }
            // Under `enable-debug-command local`, reading a client's flags makes a system call.
            // Reading the server's does not, and only a replica or a cluster node receives
            // replicated commands.
            let get_client_flags =
                || api!(RedisModule_GetContextFlags)(self.server.as_ptr()) as u32;
            api!(RedisModule_GetClientId)(self.server.as_ptr()) == AOF_CLIENT_ID
                || get_server_flags() & REPLICA_OR_CLUSTER != 0
                    && get_client_flags() & raw::REDISMODULE_CTX_FLAGS_REPLICATED != 0
        }
    }

    /// Signals a change of the key `name` to `WATCH`, client-side caches and keyspace subscribers,
    /// after the handler has returned.
    #[inline(always)]
    pub fn notify_keyspace_event(&self, name: &'a Arg, event: &'static CStr) {
        self.events.borrow_mut().push((name, event));
    }

    /// Sends the queued events. The mutable borrow of `_keyspace` proves that no key is open.
    #[inline]
    pub(super) fn send_events(&mut self, _keyspace: &mut Keyspace) {
        for (name, event) in self.events.get_mut().iter() {
            // SAFETY: the context and the name are live for the call.
            unsafe {
                api!(RedisModule_SignalModifiedKey)(self.server.as_ptr(), name.0);
                let class = raw::REDISMODULE_NOTIFY_MODULE;
                api!(RedisModule_NotifyKeyspaceEvent)(
                    self.server.as_ptr(),
                    class,
                    event.as_ptr(),
                    name.0,
                );
            }
        }
    }
}
