//! Loading: the module's name and options, what it registers, and its section of `INFO`.

use std::ffi::{CStr, c_int, c_void};
use std::io;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleInfoCtx, RedisModuleString};

use super::background_call::join_background_threads;
use super::command::{self, CommandEntry};
use super::config::{self, Setting};
use super::data_type::TypeEntry;
use super::main_thread::MainThread;
use super::maintenance_job::MaintenanceJob;
use super::panic::{catch_panic, install_panic_logger};
use super::server::{MUST_OBEY_CLIENT, is_valkey, log_warning};
use super::server_context::LoadContext;
use super::string::Arg;
use super::{ERR, OK, clock, evictable, maintenance, slot_import};
use crate::base::memory::stop_lazy_free_worker;

/// An `Err` is logged verbatim, and fails the load.
pub trait Module {
    /// major × 10000 + minor × 100 + patch
    const VERSION: i32;
    /// Appended to the error for a name that another module has registered.
    const NAME_CONFLICT_HINT: &'static str;

    /// Reads the load arguments, and chooses the name to register under.
    fn configure(main_thread: MainThread, args: &[Arg]) -> Result<&'static CStr, String>;
    fn register(loader: &Loader) -> Result<(), String>;
    fn write_info(info: &mut InfoSection);
    fn get_jobs() -> Vec<&'static MaintenanceJob>;
}

/// Exports the symbol by which the server loads `$module`.
#[macro_export]
macro_rules! export_module {
    ($module:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(export_name = "RedisModule_OnLoad")]
        unsafe extern "C" fn on_load(
            ctx: *mut ::std::ffi::c_void,
            argv: *mut ::std::ffi::c_void,
            argc: ::std::ffi::c_int,
        ) -> ::std::ffi::c_int {
            // SAFETY: only the server calls this, as it loads the library.
            unsafe { $crate::host::on_load::<$module>(ctx.cast(), argv.cast(), argc) }
        }

        #[allow(unsafe_code)]
        #[unsafe(export_name = "RedisModule_OnUnload")]
        unsafe extern "C" fn on_unload(_ctx: *mut ::std::ffi::c_void) -> ::std::ffi::c_int {
            // SAFETY: only the server calls this, as it unloads the library.
            unsafe { $crate::host::on_unload() }
        }
    };
}

/// # Safety
/// The server is calling `RedisModule_OnUnload`.
pub unsafe fn on_unload() -> c_int {
    // SAFETY: the server unloads modules under its global lock.
    let main_thread = unsafe { MainThread::new_unchecked() };
    main_thread.state().is_loaded.set(false);
    catch_panic(|| join_background_threads(main_thread));
    catch_panic(stop_lazy_free_worker);
    OK
}

/// # Safety
/// The arguments are those that the server passed to `RedisModule_OnLoad`.
pub unsafe fn on_load<M: Module>(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: `ctx` and `argv` are live until this function returns. The API is fetched first,
    // because allocation needs it.
    let (context, args) = unsafe {
        raw::Export_RedisModule_InitAPI(ctx);
        (LoadContext::from_raw(ctx), Arg::slice(argv, argc))
    };
    install_panic_logger();
    let state = context.main_thread().state();
    let result = catch_panic(|| {
        if state.is_loaded.get() {
            return Err("this library is loaded already".into());
        }
        let loader = Loader { context, name_conflict_hint: M::NAME_CONFLICT_HINT };
        loader.initialize::<M>(M::configure(context.main_thread(), args)?)?;
        M::register(&loader)
    });
    match result {
        Some(Ok(())) => {
            state.is_loaded.set(true);
            // Backward clock jumps are measured from this first reading.
            clock::now();
            // Servers before 7.2 keep the subscriptions of a module whose load failed, and would call
            // into an unloaded library. So the subscriptions come last.
            slot_import::subscribe(context);
            maintenance::start(context, M::get_jobs());
            evictable::prepare_sampling(context);
            return OK;
        }
        Some(Err(reason)) => log_warning(&format!("Bloomgate cannot load: {reason}")),
        None => {}
    }
    ERR
}

/// Exists only while the module loads, which is when the server allows registration.
pub struct Loader<'call> {
    context: LoadContext<'call>,
    name_conflict_hint: &'static str,
}

impl Loader<'_> {
    fn initialize<M: Module>(&self, name: &CStr) -> Result<(), String> {
        /// Declares support for Valkey's atomic slot migration. Redis does not define this bit.
        const HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;
        let api_version = raw::REDISMODULE_APIVER_1 as c_int;
        let mut options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
            | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
            | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
        let mut must_obey = None;
        // SAFETY: the module is loading. GetApi writes a function pointer of that type, or nothing.
        unsafe {
            let status = raw::Export_RedisModule_Init(
                self.context.as_ptr(),
                name.as_ptr(),
                M::VERSION,
                api_version,
            );
            self.check_name_conflict(status == OK, "module name", name)?;
            let slot = (&raw mut must_obey).cast::<c_void>();
            api!(RedisModule_GetApi)(c"ValkeyModule_MustObeyClient".as_ptr(), slot);
            MUST_OBEY_CLIENT.get_or_init(|| must_obey);
            if is_valkey() {
                options |= HANDLE_ATOMIC_SLOT_MIGRATION;
            }
            api!(RedisModule_SetModuleOptions)(self.context.as_ptr(), options as c_int);
            api!(RedisModule_RegisterInfoFunc)(self.context.as_ptr(), Some(on_info::<M>));
        }
        Ok(())
    }

    fn check_name_conflict(
        &self,
        is_registered: bool,
        kind: &str,
        name: &CStr,
    ) -> Result<(), String> {
        if is_registered {
            return Ok(());
        }
        Err(format!("another module has the {kind} {name:?}. {}", self.name_conflict_hint))
    }

    pub fn register_data_type(&self, entry: TypeEntry) -> Result<(), String> {
        self.check_name_conflict((entry.register)(self.context), "data type", entry.name)
    }

    /// Adds an ACL category unless it exists, and returns it if the server supports that.
    pub fn add_acl_category(&self, name: &'static CStr) -> Result<Option<&'static CStr>, String> {
        let Some(add) = optional_api!(RedisModule_AddACLCategory) else {
            return Ok(None);
        };
        // SAFETY: the module is loading; the server copies the name.
        let was_added = unsafe { add(self.context.as_ptr(), name.as_ptr()) } == OK;
        // A category outlives the module that added it, which may be this one, since unloaded.
        if was_added || io::Error::last_os_error().kind() == io::ErrorKind::ResourceBusy {
            return Ok(Some(name));
        }
        Err(format!(
            "the server cannot add the ACL category {name:?}: its category limit is reached"
        ))
    }

    pub fn register_commands(
        &self,
        commands: &[CommandEntry],
        acl_category: Option<&CStr>,
    ) -> Result<(), String> {
        commands.iter().try_for_each(|command| {
            let is_registered = command::register(self.context, command, acl_category);
            self.check_name_conflict(is_registered, "command", command.name())
        })
    }

    /// Call it once, with all settings.
    pub fn register_settings(&self, settings: &[&'static Setting]) -> Result<(), String> {
        config::register(self.context, settings)
            .ok_or_else(|| "the server rejected a setting of this module".into())
    }
}

/// The module's section of `INFO`. The server puts the module's name before each field.
pub struct InfoSection<'call>(*mut RedisModuleInfoCtx, MainThread<'call>);

impl<'call> InfoSection<'call> {
    pub fn main_thread(&self) -> MainThread<'call> {
        self.1
    }

    /// Adds `name:key=value,key=value...`.
    pub fn add_dictionary_field(&mut self, name: &CStr, fields: &[(&CStr, u64)]) {
        // SAFETY: the context is live for the callback; the server copies the name.
        unsafe { api!(RedisModule_InfoBeginDictField)(self.0, name.as_ptr()) };
        fields.iter().for_each(|&(key, value)| self.add_field(key, value));
        // SAFETY: the context is live for the callback, and a dictionary field is open.
        unsafe { api!(RedisModule_InfoEndDictField)(self.0) };
    }

    pub fn add_field(&mut self, name: &CStr, value: u64) {
        // SAFETY: the context is live for the callback; the server copies the name.
        unsafe { api!(RedisModule_InfoAddFieldULongLong)(self.0, name.as_ptr(), value) };
    }
}

unsafe extern "C" fn on_info<M: Module>(ctx: *mut RedisModuleInfoCtx, _crashing: c_int) {
    // SAFETY: the context is live for the callback. An empty name stands for the module's own.
    if unsafe { api!(RedisModule_InfoAddSection)(ctx, c"".as_ptr()) } == OK {
        catch_panic(|| {
            // SAFETY: `INFO` runs under the global lock, except in a crash report, which only reads
            // counters before the process exits.
            let mut info = InfoSection(ctx, unsafe { MainThread::new_unchecked() });
            M::write_info(&mut info);
            maintenance::write_info(&mut info);
        });
    }
}
