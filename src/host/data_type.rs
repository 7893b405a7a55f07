//! Registering a data type, and the C callbacks through which the server handles its values.
//!
//! Every `value` that a callback receives came from an [`OwnedValue`] of that type, and the server
//! passes it to one callback or command at a time.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{
    RedisModuleDefragCtx, RedisModuleDigest, RedisModuleIO, RedisModuleString,
    RedisModuleTypeMethods,
};

use super::defrag::Defragmenter;
use super::io::{AofWriter, Digest, RdbReader, RdbWriter};
use super::key::ReadKey;
use super::main_thread::MainThread;
use super::maintenance_job::schedule_arrived_value;
use super::panic::catch_panic;
use super::server::{get_major_version, log_warning};
use super::server_context::LoadContext;
use super::string::Arg;
use super::value::{DataType, OwnedValue, TaggedPtr, ValueVTable};
use super::{blocking, maintenance, maintenance_index};

/// The memory of the key's value, or 0 if this module did not register its type.
pub(super) fn get_allocated_bytes(main_thread: MainThread, key: &ReadKey) -> u64 {
    let (data_type, value) = key.as_raw_value();
    let types = main_thread.state().data_types.borrow();
    // A later registration can reuse the handle address of a load that failed.
    let registered = types.iter().rfind(|&&(handle, _)| handle == data_type);
    // SAFETY: the value is of this variant, and `key` keeps it from changing.
    registered.map_or(0, |(_, variants)| unsafe {
        (variants[value.get_variant_index()].allocated_bytes)(value)
    })
}

/// A data type that is ready to be registered.
#[derive(Clone, Copy)]
pub struct TypeEntry {
    pub(super) name: &'static CStr,
    pub(super) register: fn(LoadContext) -> bool,
}

impl TypeEntry {
    pub const fn of<D: DataType>() -> Self {
        Self { name: D::NAME, register: register::<D> }
    }

    pub fn name(&self) -> &'static CStr {
        self.name
    }
}

/// Returns false if another module has registered the type's name.
fn register<D: DataType>(context: LoadContext) -> bool {
    // Redis 6.2 ignores the `*2` callbacks, so the plain ones are filled in.
    let mut methods = RedisModuleTypeMethods {
        version: redis_module::raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
        rdb_load: Some(load::<D>),
        rdb_save: Some(save::<D>),
        aof_rewrite: Some(rewrite::<D>),
        mem_usage: Some(memory_usage::<D>),
        digest: Some(digest::<D>),
        free: Some(free::<D>),
        free_effort: Some(free_effort::<D>),
        unlink: Some(unlink::<D>),
        copy: Some(copy::<D>),
        defrag: Some(defrag::<D>),
        // SAFETY: the other fields are integers and optional function pointers.
        ..unsafe { std::mem::zeroed() }
    };
    let create = api!(RedisModule_CreateDataType);
    // SAFETY: `context` is a load context; the server copies `methods`.
    let handle = unsafe { create(context.as_ptr(), D::NAME.as_ptr(), D::VERSION, &mut methods) };
    D::registration().handle().store(handle, Relaxed);
    if !handle.is_null() {
        context.main_thread().state().data_types.borrow_mut().push((handle, D::VARIANTS));
    }
    !handle.is_null()
}

/// Calls `body` with a callback's value and the vtable of its variant. Returns `None` after a
/// panic.
fn with_variant<D: DataType, R>(
    value: *const c_void,
    body: impl FnOnce(&ValueVTable, TaggedPtr) -> R,
) -> Option<R> {
    let value = TaggedPtr(value.cast_mut());
    catch_panic(|| body(&D::VARIANTS[value.get_variant_index()], value))
}

/// Fails the whole save after a panic. Otherwise a file with a truncated value would replace the
/// last valid one.
///
/// # Safety
/// `io` is the callback's stream.
unsafe fn fail_stream(io: *mut RedisModuleIO) {
    // The API's only way to put a stream of either kind in error is an unknown command.
    // SAFETY: `io` is the live stream of the callback. The empty format takes no arguments.
    unsafe { api!(RedisModule_EmitAOF)(io, c"(none: the module failed)".as_ptr(), c"".as_ptr()) };
}

/// Returns the pointer for the server to store, or null if `value` is `None` or of another type.
/// Schedules the value's maintenance under the key `name`, with `database` as a hint.
fn transfer_to_server<D: DataType>(
    value: Option<OwnedValue>,
    database: c_int,
    name: Arg,
) -> *mut c_void {
    let handle = D::registration().handle().load(Relaxed);
    let Some(value) = value.filter(|value| value.handle == handle) else { return null_mut() };
    let (may_need_maintenance, value) = (value.may_need_maintenance, value.into_tagged());
    // The name is null if another module decodes a value outside any key.
    if may_need_maintenance && !name.0.is_null() {
        // SAFETY: the value is of this type, and the server does not have it yet. A value that
        // has a key name is being loaded or copied under the global lock.
        let (key, main_thread) =
            unsafe { (ReadKey::from_value(handle, value), MainThread::new_unchecked()) };
        catch_panic(|| schedule_arrived_value(main_thread, &key, database, &name));
    }
    value.0
}

unsafe extern "C" fn load<D: DataType>(io: *mut RedisModuleIO, version: c_int) -> *mut c_void {
    let value = catch_panic(|| {
        if version > D::MAX_READABLE_VERSION {
            // The server's own log message for a rejected value reports a corrupt file.
            log_warning(&format!(
                "Bloomgate cannot read a {:?} value in encoding {version}, which a newer version \
                wrote; this version reads up to {}",
                D::NAME,
                D::MAX_READABLE_VERSION
            ));
            return None;
        }
        D::load(&mut RdbReader::new(io), version)
    });
    // SAFETY: the stream is live for the callback, and so is its key's name, which is only read.
    let (database, name) = unsafe {
        let database = optional_api!(RedisModule_GetDbIdFromIO).map_or(0, |get_id| get_id(io));
        (database, Arg(api!(RedisModule_GetKeyNameFromIO)(io).cast_mut()))
    };
    transfer_to_server::<D>(value.flatten(), database, name)
}

unsafe extern "C" fn save<D: DataType>(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server passes a value of this type, and a live stream.
    unsafe {
        with_variant::<D, _>(value, |variant, value| (variant.save)(value, &mut RdbWriter(io)))
            .unwrap_or_else(|| fail_stream(io));
    }
}

unsafe extern "C" fn rewrite<D: DataType>(
    io: *mut RedisModuleIO,
    key: *mut RedisModuleString,
    value: *mut c_void,
) {
    let aof = &mut AofWriter { io, key: Arg(key) };
    // SAFETY: the server passes a value of this type, and a live stream.
    unsafe {
        with_variant::<D, _>(value, |variant, value| (variant.rewrite)(value, aof))
            .unwrap_or_else(|| fail_stream(io));
    }
}

unsafe extern "C" fn digest<D: DataType>(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the server passes a value of this type, and a live digest.
    unsafe {
        with_variant::<D, _>(value, |variant, value| (variant.digest)(value, &mut Digest(digest)));
        api!(RedisModule_DigestEndSequence)(digest);
    }
}

unsafe extern "C" fn copy<D: DataType>(
    _from: *mut RedisModuleString,
    to: *mut RedisModuleString,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: the server passes a value of this type.
    let copy = with_variant::<D, _>(value, |variant, value| unsafe { (variant.copy)(value) });
    transfer_to_server::<D>(copy.flatten(), 0, Arg(to))
}

unsafe extern "C" fn free<D: DataType>(value: *mut c_void) {
    maintenance_index::remove(TaggedPtr(value).untagged_address());
    // SAFETY: the server passes a value of this type, and is done with it.
    with_variant::<D, _>(value, |variant, value| unsafe { (variant.free)(value) });
}

unsafe extern "C" fn unlink<D: DataType>(name: *mut RedisModuleString, value: *const c_void) {
    let handle = D::registration().handle().load(Relaxed);
    // SAFETY: the server passes a value of this type, on the main thread.
    let (key, main_thread) = unsafe {
        (ReadKey::from_value(handle, TaggedPtr(value.cast_mut())), MainThread::new_unchecked())
    };
    blocking::notify_key_change(main_thread, Some(&Arg(name)));
    if !maintenance::has_rename_events() {
        catch_panic(|| maintenance::handle_unlinked_value(main_thread, &key));
    }
}

/// Above an effort of 64, which is 1 MiB here, `UNLINK` frees in the background.
unsafe extern "C" fn free_effort<D: DataType>(
    _key: *mut RedisModuleString,
    value: *const c_void,
) -> usize {
    const BYTES_PER_EFFORT: u64 = 16 << 10;
    // SAFETY: the server passes a value of this type.
    let bytes =
        with_variant::<D, _>(value, |variant, value| unsafe { (variant.reported_bytes)(value) });
    1 + (bytes.unwrap_or(0) / BYTES_PER_EFFORT) as usize
}

/// The memory that the server allocates for a module value but omits from `MEMORY USAGE`: a box,
/// and before version 8 the object header too. That is a seventh of a small limiter.
fn get_server_overhead_bytes() -> usize {
    const BOX_BYTES: usize = 16;
    const OBJECT_HEADER_BYTES: usize = 16;
    BOX_BYTES + if get_major_version() < 8 { OBJECT_HEADER_BYTES } else { 0 }
}

unsafe extern "C" fn memory_usage<D: DataType>(value: *const c_void) -> usize {
    // SAFETY: the server passes a value of this type.
    let bytes =
        with_variant::<D, _>(value, |variant, value| unsafe { (variant.allocated_bytes)(value) });
    get_server_overhead_bytes() + bytes.unwrap_or(0) as usize
}

unsafe extern "C" fn defrag<D: DataType>(
    ctx: *mut RedisModuleDefragCtx,
    _key: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: `ctx` is live, and `value` points to the server's pointer to a value of this type.
    unsafe {
        let (mut defrag_context, mut moved) = (Defragmenter::new(ctx), TaggedPtr(*value));
        with_variant::<D, _>(*value, |variant, _| {
            (variant.defrag)(&mut moved, &mut defrag_context)
        });
        maintenance_index::change_address(
            TaggedPtr(*value).untagged_address(),
            moved.untagged_address(),
        );
        *value = moved.0;
        defrag_context.has_paused.into()
    }
}
