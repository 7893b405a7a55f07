//! Settings under `CONFIG GET` and `CONFIG SET`, on servers that have module configuration.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{self, RedisModuleString};

use super::main_thread::MainThread;
use super::panic::catch_panic;
use super::server_context::LoadContext;
use super::string::{Arg, OwnedString};
use super::{ERR, OK};

/// A setting and its value, which is stored as 64 bits. Every setting is registered as a string,
/// since the server has no floating-point setting type.
pub struct Setting {
    /// Appears as `<module>.<name>`.
    pub name: &'static CStr,
    /// A second name, without the module's prefix, where the server allows that (Redis 8).
    pub unprefixed_name: Option<&'static CStr>,
    pub load_only: bool,
    pub default: u64,
    pub parse: fn(&[u8]) -> Option<u64>,
    pub format: fn(u64) -> String,
    /// The error message if `parse` returns `None`.
    pub parse_error: &'static str,
    pub value: AtomicU64,
}

impl Setting {
    /// A setting that is formatted as a decimal integer.
    pub const fn new(
        name: &'static CStr,
        default: u64,
        parse: fn(&[u8]) -> Option<u64>,
        parse_error: &'static str,
    ) -> Self {
        let (format, value) = (|number: u64| number.to_string(), AtomicU64::new(default));
        Self {
            name,
            unprefixed_name: None,
            load_only: false,
            default,
            parse,
            format,
            parse_error,
            value,
        }
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }

    pub fn set(&self, text: &[u8]) -> Result<(), &'static str> {
        self.value.store((self.parse)(text).ok_or(self.parse_error)?, Relaxed);
        Ok(())
    }

    pub fn reset(&self) {
        self.value.store(self.default, Relaxed);
    }

    fn format_value(&self) -> String {
        (self.format)(self.get())
    }
}

/// One registered name of a setting. It lives as long as the server.
struct Binding {
    setting: &'static Setting,
    default: String,
    /// The server borrows a getter's string and never frees it.
    last_value: Option<OwnedString>,
}

impl Binding {
    fn set(&self, value: &[u8], is_loading: bool) -> Result<(), &'static str> {
        let previous = self.setting.format_value();
        self.setting.set(value)?;
        // CONFIG REWRITE stores both names, so an edit to one could be silently overridden by the
        // other.
        if is_loading && previous != self.default && previous != self.setting.format_value() {
            return Err("the file gives this setting another value under its other name; keep one");
        }
        Ok(())
    }
}

/// Registers `settings` with their current values as defaults, and applies the server's
/// configuration file. Returns whether the server accepted both.
pub(super) fn register(context: LoadContext, settings: &[&'static Setting]) -> bool {
    let (ctx, state) = (context.as_ptr(), context.main_thread().state());
    let Some(register) = optional_api!(RedisModule_RegisterStringConfig) else {
        return true;
    };
    // `LoadDefaultConfigs` came in the same release as the flag for unprefixed names. Valkey
    // accepts the flag but ignores it.
    let has_unprefixed_names = optional_api!(RedisModule_LoadDefaultConfigs).is_some();
    for &setting in settings {
        let flags = if setting.load_only { raw::REDISMODULE_CONFIG_IMMUTABLE } else { 0 };
        let alias = setting.unprefixed_name.filter(|_| has_unprefixed_names);
        let alias = alias.map(|name| (name, flags | raw::REDISMODULE_CONFIG_UNPREFIXED));
        for (name, flags) in [(setting.name, flags)].into_iter().chain(alias) {
            let default = setting.format_value();
            let text = CString::new(default.as_str()).expect("settings have no NUL");
            let binding = Box::into_raw(Box::new(Binding { setting, default, last_value: None }));
            let (name, text) = (name.as_ptr(), text.as_ptr());
            // SAFETY: `ctx` is a load context; the server copies the strings and keeps the binding.
            if unsafe {
                register(ctx, name, text, flags, Some(on_get), Some(on_set), None, binding.cast())
            } != OK
            {
                return false;
            }
        }
    }
    state.is_loading_config.set(true);
    // SAFETY: `ctx` is a load context; servers that can register settings have this call.
    let status = unsafe { api!(RedisModule_LoadConfigs)(ctx) };
    state.is_loading_config.set(false);
    status == OK
}

unsafe extern "C" fn on_get(_name: *const c_char, binding: *mut c_void) -> *mut RedisModuleString {
    // SAFETY: this is the binding from `register`, and only the main thread uses it.
    let binding = unsafe { &mut *binding.cast::<Binding>() };
    let text = catch_panic(|| binding.setting.format_value()).unwrap_or_default();
    binding.last_value.insert(OwnedString::new(text.as_bytes())).0
}

unsafe extern "C" fn on_set(
    _name: *const c_char,
    value: *mut RedisModuleString,
    binding: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: this is the binding from `register`, and only the main thread uses it.
    let binding = unsafe { &*binding.cast::<Binding>() };
    // SAFETY: the server sets configuration under its global lock.
    let is_loading = unsafe { MainThread::new_unchecked() }.state().is_loading_config.get();
    let value = Arg(value);
    // The server sets each name that its file omits to the default. That must not overwrite the
    // value that the file gave the setting's other name.
    if is_loading && value.as_ref() == binding.default.as_bytes() {
        return OK;
    }
    // The configuration file may set an immutable value, but only after the module has used it.
    let result = match binding.setting.load_only {
        true => Err("must be given as a load argument"),
        false => {
            catch_panic(|| binding.set(value.as_ref(), is_loading)).unwrap_or(Err("internal error"))
        }
    };
    match result {
        Ok(()) => OK,
        Err(reason) => {
            let reason = std::mem::ManuallyDrop::new(OwnedString::new(reason.as_bytes()));
            // SAFETY: `error` is writable, and the server frees the string stored in it.
            unsafe { *error = reason.0 };
            ERR
        }
    }
}
