//! The values of keys, and the pointer tag that identifies a value's Rust type.
//!
//! One data type can have several *variants*, such as the layouts of a filter. Each is boxed at its
//! own size, and the low three bits of its aligned address store its variant index. An enum would
//! make the smallest variant as large as the largest.

use std::any::TypeId;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::RedisModuleType;

use super::allocator::SERVER_ALIGNMENT;
use super::defrag::Defragmenter;
use super::io::{AofWriter, Digest, RdbReader, RdbWriter};
use super::stats::{TypeStats, ValueStats};
use crate::base::memory::{
    DefragContext, HeapUsage, MIN_LAZY_FREE_BYTES, free_lazily, get_array_bytes,
};

const MAX_VARIANTS: usize = SERVER_ALIGNMENT;

/// A module data type.
pub trait DataType: Sized + 'static {
    /// Nine characters: the reply of `TYPE`, and the format's name in RDB files.
    const NAME: &'static CStr;
    /// The encoding version that its values are saved in.
    const VERSION: i32;
    /// The newest encoding version that loads.
    const MAX_READABLE_VERSION: i32 = Self::VERSION;
    /// Every [`Value`] of this type.
    const VARIANTS: &'static [ValueVTable];

    /// Returns a `static` that is unique to this type.
    fn registration() -> &'static TypeRegistration<Self>;

    /// Returns `None` for invalid data. `version` is at most [`Self::MAX_READABLE_VERSION`].
    fn load(reader: &mut RdbReader, version: i32) -> Option<OwnedValue>;
}

/// `Send`, because `UNLINK` frees large values on another thread.
pub trait Value: HeapUsage + Send + Sized + 'static {
    type Type: DataType;

    fn save(&self, writer: &mut RdbWriter);
    fn rewrite(&self, aof: &mut AofWriter);
    fn digest(&self, digest: &mut Digest);
    /// `None` makes `COPY` fail cleanly.
    fn copy(&self) -> Option<Self>;
    /// Called before and after every write, so it must be cheap.
    fn get_stats(&self) -> ValueStats;
    /// Whether all its contents have expired. A large value is then freed in the background, whatever
    /// the `lazyfree-*` settings. Any other is not, since `DEL` and eviction must free memory at once.
    fn has_expired(&self) -> bool {
        false
    }
    /// False if no maintenance job can ever apply, so that a load need not query them.
    fn may_need_maintenance(&self) -> bool {
        true
    }
}

/// The server's handle for the type `D`. Only registering `D` fills it, which is what makes it
/// sound to cast a value whose key has that handle.
pub struct TypeRegistration<D> {
    handle: AtomicPtr<RedisModuleType>,
    totals: [TypeStats; MAX_VARIANTS],
    of: PhantomData<fn(D) -> D>,
}

impl<D> TypeRegistration<D> {
    pub const fn unregistered() -> Self {
        let totals = [const { TypeStats::zero() }; _];
        Self { handle: AtomicPtr::new(null_mut()), totals, of: PhantomData }
    }

    #[inline]
    pub(super) fn handle(&self) -> &AtomicPtr<RedisModuleType> {
        &self.handle
    }
}

impl TypeStats {
    #[inline]
    pub fn of<T: Value>() -> &'static Self {
        &T::Type::registration().totals[get_variant_index::<T>()]
    }
}

#[inline(always)]
fn get_variant_index<T: Value>() -> usize {
    const { assert!(T::Type::VARIANTS.len() <= MAX_VARIANTS && align_of::<T>() == SERVER_ALIGNMENT) };
    let is_this = |variant: &ValueVTable| (variant.type_id)() == TypeId::of::<T>();
    T::Type::VARIANTS.iter().position(is_this).expect("a value is among its type's variants")
}

/// The address of a boxed value, with the number of its variant.
#[derive(Clone, Copy)]
pub(super) struct TaggedPtr(pub *mut c_void);

impl TaggedPtr {
    fn new<T: Value>(value: Box<T>) -> Self {
        Self(Box::into_raw(value).map_addr(|address| address | get_variant_index::<T>()).cast())
    }

    #[inline]
    pub fn get_variant_index(self) -> usize {
        self.0.addr() % MAX_VARIANTS
    }

    #[inline]
    pub fn address<T>(self) -> *mut T {
        self.0.map_addr(|address| address - self.get_variant_index()).cast()
    }

    #[inline]
    pub fn untagged_address(self) -> usize {
        self.address::<u8>().addr()
    }

    /// The address, if this value of the data type `handle` is a `T`.
    #[inline(always)]
    pub fn downcast<T: Value>(self, handle: *mut RedisModuleType) -> Option<*mut T> {
        let is_its_type =
            !handle.is_null() && handle == T::Type::registration().handle.load(Relaxed);
        (is_its_type && self.get_variant_index() == get_variant_index::<T>())
            .then(|| self.address())
    }
}

/// The functions of one [`Value`], for callbacks that have only a [`TaggedPtr`] pointer. Each must be
/// given a pointer to that value, which nothing else is using.
pub struct ValueVTable {
    type_id: fn() -> TypeId,
    pub(super) save: unsafe fn(TaggedPtr, &mut RdbWriter),
    pub(super) rewrite: unsafe fn(TaggedPtr, &mut AofWriter),
    pub(super) digest: unsafe fn(TaggedPtr, &mut Digest),
    pub(super) copy: unsafe fn(TaggedPtr) -> Option<OwnedValue>,
    pub(super) reported_bytes: unsafe fn(TaggedPtr) -> u64,
    pub(super) allocated_bytes: unsafe fn(TaggedPtr) -> u64,
    pub(super) defrag: unsafe fn(&mut TaggedPtr, &mut Defragmenter),
    pub(super) free: unsafe fn(TaggedPtr),
}

impl ValueVTable {
    pub const fn of<T: Value>() -> Self {
        /// Runs `$body` on a shared reference to the value.
        macro_rules! reading {
            (|$value:ident $(, $other:ident)?| $body:expr) => {
                |tagged $(, $other)?| {
                    // SAFETY: `tagged` points to a live `T`, which has no mutable reference.
                    let $value = unsafe { &*tagged.address::<T>() };
                    $body
                }
            };
        }
        Self {
            type_id: TypeId::of::<T>,
            save: reading!(|value, writer| value.save(writer)),
            rewrite: reading!(|value, aof| value.rewrite(aof)),
            digest: reading!(|value, digest| value.digest(digest)),
            copy: reading!(|value| value.copy().map(OwnedValue::new)),
            reported_bytes: reading!(|value| value.get_stats().bytes),
            allocated_bytes: reading!(|value| get_array_bytes::<T>(1) + value.heap_bytes()),
            defrag: |tagged, defrag_context| {
                // SAFETY: `tagged` is the only pointer to a live boxed `T`. The box is converted
                // back to a raw pointer before anything can panic.
                let mut boxed = unsafe { Box::from_raw(tagged.address::<T>()) };
                defrag_context.defrag_box(&mut boxed);
                *tagged = TaggedPtr::new(boxed);
                // SAFETY: `tagged` now points to the moved `T`, which has no other reference.
                unsafe { &mut *tagged.address::<T>() }.defrag(defrag_context);
            },
            free: |tagged| {
                // SAFETY: `tagged` is the only pointer to a live boxed `T`, and is not used again.
                let value = unsafe { Box::from_raw(tagged.address::<T>()) };
                let stats = value.get_stats();
                TypeStats::of::<T>().record_free(stats);
                if stats.bytes >= MIN_LAZY_FREE_BYTES && value.has_expired() {
                    free_lazily(value, stats.bytes);
                }
            },
        }
    }
}

/// A value of any type that is not yet stored in a key.
pub struct OwnedValue {
    pub(super) handle: *mut RedisModuleType,
    pub(super) may_need_maintenance: bool,
    value: TaggedPtr,
    free: unsafe fn(TaggedPtr),
}

impl OwnedValue {
    pub fn new<T: Value>(value: T) -> Self {
        TypeStats::of::<T>().record_creation(value.get_stats());
        Self {
            handle: T::Type::registration().handle.load(Relaxed),
            may_need_maintenance: value.may_need_maintenance(),
            value: TaggedPtr::new(Box::new(value)),
            free: T::Type::VARIANTS[get_variant_index::<T>()].free,
        }
    }

    /// Transfers ownership to the server.
    pub(super) fn into_tagged(self) -> TaggedPtr {
        std::mem::ManuallyDrop::new(self).value
    }
}

impl Drop for OwnedValue {
    fn drop(&mut self) {
        // SAFETY: `free` belongs to the value's variant, and `self` is the pointer's only owner.
        unsafe { (self.free)(self.value) }
    }
}
