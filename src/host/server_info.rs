//! Reads fields of the server's `INFO`.

use std::ffi::CStr;
use std::ptr::null_mut;

use redis_module::raw::RedisModuleServerInfoData;

/// One section of `INFO`. Generating it takes tens of microseconds.
pub(super) struct ServerInfo(*mut RedisModuleServerInfoData);

impl ServerInfo {
    pub fn read_section(section: &CStr) -> Self {
        // SAFETY: GetServerInfo accepts a null context.
        Self(unsafe { api!(RedisModule_GetServerInfo)(null_mut(), section.as_ptr()) })
    }

    pub fn get_field(&self, name: &CStr) -> Option<&str> {
        // SAFETY: the result is null, or a C string that lives as long as `self.0`.
        unsafe {
            let value = api!(RedisModule_ServerInfoGetFieldC)(self.0, name.as_ptr());
            (!value.is_null()).then(|| CStr::from_ptr(value))?.to_str().ok()
        }
    }
}

impl Drop for ServerInfo {
    fn drop(&mut self) {
        // SAFETY: `self.0` is from GetServerInfo, and is not used again.
        unsafe { api!(RedisModule_FreeServerInfo)(null_mut(), self.0) }
    }
}
