//! An open key. Only a [`WriteKey`] can change anything:
//!
//! ```compile_fail,E0599
//! # use bloomgate::{host::ReadKey, limiter::Limiter};
//! fn change(key: &mut ReadKey) {
//!     key.value_mut::<Limiter>();
//! }
//! ```
//!
//! A value cannot be used after its key has been given another:
//!
//! ```compile_fail,E0502
//! # use bloomgate::{host::WriteKey, limiter::Limiter};
//! fn replace(key: &mut WriteKey) {
//!     let old = key.value::<Limiter>();
//!     key.set_string(b"1");
//!     drop(old);
//! }
//! ```

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::null_mut;

use redis_module::raw::{self, RedisModuleKey, RedisModuleType};

use super::OK;
use super::clock::get_wall_time;
use super::stats::{TypeStats, ValueStats};
use super::string::OwnedString;
use super::value::{OwnedValue, TaggedPtr, Value};
use crate::args::{Error, Result};
use crate::base::cpu::prefetch_address;
use crate::base::time::{DurationMillis, UnixMillis};

/// Closed on drop.
pub struct ReadKey<'keyspace> {
    /// Null for a missing key that was opened for reading, and in a detached view. `KeyType`,
    /// `ModuleTypeGetType` and `CloseKey` accept that.
    handle: *mut RedisModuleKey,
    /// Null unless the key holds a module's value.
    data_type: *mut RedisModuleType,
    value: TaggedPtr,
    keyspace: PhantomData<&'keyspace mut ()>,
}

impl ReadKey<'_> {
    /// # Safety
    /// The handle is open or null, and no other handle changes its key while the result lives.
    #[inline]
    pub(super) unsafe fn new(handle: *mut RedisModuleKey) -> Self {
        // SAFETY: `handle` is open or null, and is open if `data_type` is not null.
        unsafe {
            let data_type = api!(RedisModule_ModuleTypeGetType)(handle);
            let value = if data_type.is_null() {
                null_mut()
            } else {
                api!(RedisModule_ModuleTypeGetValue)(handle)
            };
            Self { handle, data_type, value: TaggedPtr(value), keyspace: PhantomData }
        }
    }

    /// # Safety
    /// As for [`Self::new`]. The owner of the handle closes it.
    pub(super) unsafe fn from_borrowed(handle: *mut RedisModuleKey) -> ManuallyDrop<Self> {
        // SAFETY: `handle` is open or null, and its key does not change while the result lives.
        ManuallyDrop::new(unsafe { Self::new(handle) })
    }

    /// If the key has a module's value, prefetches it and returns a view of it that needs no open
    /// handle. The view has no expiry.
    ///
    /// # Safety
    /// The key does not change while the view lives.
    pub(super) unsafe fn detach_value<'view>(&self) -> Option<ReadKey<'view>> {
        prefetch_address(self.value.address::<u8>());
        // SAFETY: the value is the key's, and does not change while the view lives.
        self.holds_module_value()
            .then(|| unsafe { ReadKey::from_value(self.data_type, self.value) })
    }

    /// A view of a value that needs no open handle, and has no expiry.
    ///
    /// # Safety
    /// `value` is of the type `data_type`, and does not change while the view lives.
    pub(super) unsafe fn from_value(data_type: *mut RedisModuleType, value: TaggedPtr) -> Self {
        Self { handle: null_mut(), data_type, value, keyspace: PhantomData }
    }

    /// The data type and pointer of a module's value. Both are null for any other key.
    pub(super) fn as_raw_value(&self) -> (*mut RedisModuleType, TaggedPtr) {
        (self.data_type, self.value)
    }

    /// Identifies a module's value until it is freed or defragmented. It is 0 for any other key.
    pub(super) fn value_address(&self) -> usize {
        self.value.untagged_address()
    }

    #[inline]
    fn get_type_code(&self) -> isize {
        // SAFETY: the handle is open or null.
        unsafe { api!(RedisModule_KeyType)(self.handle) as isize }
    }

    #[inline]
    pub(super) fn holds_module_value(&self) -> bool {
        !self.data_type.is_null()
    }

    /// Starts loading the module value, if there is one.
    #[inline]
    pub fn prefetch_value(&self) {
        prefetch_address(self.value.address::<u8>());
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.holds_module_value() || self.get_type_code() != raw::REDISMODULE_KEYTYPE_EMPTY
    }

    /// The value, if it is a `T`.
    #[inline(always)]
    pub fn get<T: Value>(&self) -> Option<&T> {
        // SAFETY: the value lives until the key is given another, which needs `&mut`.
        self.value.downcast(self.data_type).map(|value| unsafe { &*value })
    }

    /// The result of a lookup that found no value of an expected type: `None` for a missing key,
    /// and `WRONGTYPE` for any other.
    #[inline]
    pub fn check_missing<T>(&self) -> Result<Option<T>> {
        if self.exists() { Err(Error::WRONG_TYPE) } else { Ok(None) }
    }

    #[inline(always)]
    pub fn value<T: Value>(&self) -> Result<Option<&T>> {
        self.get().map_or_else(|| self.check_missing(), |value| Ok(Some(value)))
    }

    #[inline]
    pub fn expiry(&self) -> Option<UnixMillis> {
        // Redis 8.8 crashes when the expiry of a missing key is queried.
        let handle = (!self.handle.is_null() && self.exists()).then_some(self.handle)?;
        let to_option = |millis: i64| (millis >= 0).then_some(millis);
        // SAFETY: the handle is open and holds a value.
        unsafe {
            match optional_api!(RedisModule_GetAbsExpire) {
                Some(deadline) => to_option(deadline(handle)).map(UnixMillis),
                // Before Redis 6.2.8. The clock is read first, so the result is never too late.
                None => Some(
                    get_wall_time()
                        + DurationMillis(to_option(api!(RedisModule_GetExpire)(handle))?),
                ),
            }
        }
    }
}

impl Drop for ReadKey<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is open or null, and is not used again.
        unsafe { api!(RedisModule_CloseKey)(self.handle) }
    }
}

pub struct WriteKey<'keyspace> {
    key: ReadKey<'keyspace>,
    pending_change: Option<PendingChange>,
}

/// The data needed to update a variant's [`TypeStats`] after its value has changed.
struct PendingChange {
    before: ValueStats,
    type_stats: &'static TypeStats,
    get_stats: unsafe fn(TaggedPtr) -> ValueStats,
}

impl<'keyspace> Deref for WriteKey<'keyspace> {
    type Target = ReadKey<'keyspace>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.key
    }
}

impl WriteKey<'_> {
    /// # Safety
    /// The handle is open for writing, and is the only one of its key while the result lives.
    #[inline]
    pub(super) unsafe fn new(handle: *mut RedisModuleKey) -> Self {
        // SAFETY: `handle` is open, and no other handle of its key exists.
        Self { key: unsafe { ReadKey::new(handle) }, pending_change: None }
    }

    /// The value, if it is a `T`.
    #[inline(always)]
    pub fn get_mut<T: Value>(&mut self) -> Option<&mut T> {
        // SAFETY: this is the key's only handle, and it is borrowed for as long as the value.
        let value = unsafe { &mut *self.key.value.downcast::<T>(self.key.data_type)? };
        self.pending_change.get_or_insert_with(|| PendingChange {
            before: value.get_stats(),
            type_stats: TypeStats::of::<T>(),
            // SAFETY: `record_change` runs before the key's value is replaced.
            get_stats: |value| unsafe { &*value.address::<T>() }.get_stats(),
        });
        Some(value)
    }

    #[inline(always)]
    pub fn value_mut<T: Value>(&mut self) -> Result<Option<&mut T>> {
        self.value::<T>()?;
        Ok(self.get_mut())
    }

    #[inline]
    fn record_change(&mut self) {
        if let Some(change) = self.pending_change.take() {
            // SAFETY: the key still holds the value that the change began on.
            let after = unsafe { (change.get_stats)(self.key.value) };
            change.type_stats.record_change(change.before, after);
        }
    }

    /// Replaces the key's value, and removes its expiry.
    pub fn set_value(&mut self, value: OwnedValue) {
        assert!(!value.handle.is_null(), "the value's type is not registered");
        self.record_change();
        (self.key.data_type, self.key.value) = (value.handle, value.into_tagged());
        let ReadKey { handle, data_type, value, .. } = self.key;
        // SAFETY: the handle is open; the server takes the box and frees it through the type.
        let status = unsafe { api!(RedisModule_ModuleTypeSetValue)(handle, data_type, value.0) };
        assert_eq!(status, OK, "the server rejected ModuleTypeSetValue");
    }

    #[inline]
    pub fn string_mut(&mut self) -> Result<Option<&mut [u8]>> {
        if self.get_type_code() != raw::REDISMODULE_KEYTYPE_STRING {
            return self.check_missing();
        }
        let (mut length, mode) = (0, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE);
        // SAFETY: write mode unshares the string, and its address is stable until the next call on
        // this key, which the borrow rules out.
        Ok(Some(unsafe {
            let start = api!(RedisModule_StringDMA)(self.key.handle, &mut length, mode as _);
            std::slice::from_raw_parts_mut(start.cast(), length)
        }))
    }

    /// Replaces the key's value, and removes its expiry.
    pub fn set_string(&mut self, bytes: &[u8]) {
        self.record_change();
        self.key.data_type = null_mut();
        let string = OwnedString::new(bytes);
        // SAFETY: the handle is open; the server takes its own reference to the string.
        unsafe { api!(RedisModule_StringSet)(self.key.handle, string.0) };
    }

    /// Sets the expiry of a key that holds a value. The server does not replicate this.
    #[inline]
    pub fn set_expiry(&mut self, deadline: UnixMillis) {
        // The server adds its own clock to a relative time, and must not overflow.
        let clamp = |millis: i64| millis.clamp(0, i64::MAX / 2);
        // SAFETY: the handle is open.
        unsafe {
            match optional_api!(RedisModule_SetAbsExpire) {
                Some(set_deadline) => set_deadline(self.key.handle, clamp(deadline.0)),
                // Before Redis 6.2.8. The clock may tick in between, making it 1 ms late.
                None => api!(RedisModule_SetExpire)(
                    self.key.handle,
                    clamp((deadline - get_wall_time()).0),
                ),
            }
        };
    }
}

impl Drop for WriteKey<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.record_change();
    }
}
