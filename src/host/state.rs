//! The host's process-wide mutable state.
//!
//! State that a [`MainThread`] token cannot guard is outside [`ModuleState`]:
//!
//! | State | Reason |
//! |---|---|
//! | `maintenance_index::INDEX`, `TypeStats` | The `free` callback runs on the server's lazy-free thread |
//! | `base::memory`'s lazy-free worker | The cores use it, with or without a server |
//! | `clock::CLOCK`, `SharedState`, `Setting` values | `DataType::load` and `Value::copy` use them, and receive no token |

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::JoinHandle;

use redis_module::raw::{RedisModuleCtx, RedisModuleType};

use super::blocking::BlockingState;
use super::evictable::Samples;
use super::main_thread::{MainThread, MainThreadCell};
use super::maintenance::MaintenanceState;
use super::maintenance_job::MaintenanceJob;
use super::value::ValueVTable;

pub(super) struct ModuleState {
    /// Loading a library twice gives both loads the same statics, so the second is rejected.
    pub is_loaded: Cell<bool>,
    /// Whether the server is applying its configuration file to the module's settings.
    pub is_loading_config: Cell<bool>,
    /// The handle and the variants of each registered data type.
    pub data_types: RefCell<Vec<(*mut RedisModuleType, &'static [ValueVTable])>>,
    /// Set only by a module that has jobs. That module has data types, so it is never unloaded.
    pub jobs: OnceCell<Vec<&'static MaintenanceJob>>,
    pub maintenance: MaintenanceState,
    /// Empty until a client waits for a key. That module has a data type, so it is never unloaded.
    pub blocking: OnceCell<BlockingState>,
    /// Each thread of a background call joins the one before it.
    pub last_background_thread: Cell<Option<JoinHandle<()>>>,
    /// A context with its own client, so that selecting a database affects no other client.
    pub sampling_context: Cell<*mut RedisModuleCtx>,
}

// SAFETY: the raw pointers are server objects, which any holder of the global lock may use.
unsafe impl Send for ModuleState {}

static STATE: MainThreadCell<ModuleState> = MainThreadCell::new(ModuleState {
    is_loaded: Cell::new(false),
    is_loading_config: Cell::new(false),
    data_types: RefCell::new(Vec::new()),
    jobs: OnceCell::new(),
    maintenance: MaintenanceState::new(),
    blocking: OnceCell::new(),
    last_background_thread: Cell::new(None),
    sampling_context: Cell::new(null_mut()),
});

impl<'call> MainThread<'call> {
    #[inline]
    pub(super) fn state(self) -> &'call ModuleState {
        STATE.get(self)
    }

    pub(super) fn jobs(self) -> &'call [&'static MaintenanceJob] {
        self.state().jobs.get().map_or(&[], Vec::as_slice)
    }
}

/// The inputs of memory checks, which run without a token.
pub(super) struct SharedState {
    pub running_import_count: AtomicUsize,
    pub memory_check_count: AtomicU64,
    pub samples: Mutex<Samples>,
}

pub(super) static SHARED_STATE: SharedState = SharedState {
    running_import_count: AtomicUsize::new(0),
    memory_check_count: AtomicU64::new(0),
    samples: Mutex::new(Samples::EMPTY),
};
