//! [`Persistent`], the trait of every value that a key stores. The host's [`Value`] and
//! [`DataType`](crate::host::DataType) are implemented from it, here and nowhere else.

use std::ffi::CStr;

use super::dump_payload::emit_restore;
use super::write_origin::{self, WriteOrigin};
use crate::base::rdb::RdbValue;
use crate::base::time::UnixMillis;
use crate::host::{
    AofWriter, DataType, Digest, OwnedValue, RdbReader, RdbWriter, Value, ValueStats, clock,
};

/// The [`RdbValue`] supertrait provides the RDB encoding, the copy and the size.
pub trait Persistent: RdbValue + Send + 'static {
    /// Declared by [`declare_data_type`].
    type DataType: DataType;
    /// The data type's name, of nine characters.
    const TYPE_NAME: &'static CStr;
    /// The encoding version that [`RdbValue::encode`] writes.
    const VERSION: i32;
    /// The newest encoding version that [`RdbValue::decode`] reads.
    const MAX_READABLE_VERSION: i32 = Self::VERSION;

    /// Emits the commands that rebuild the value: by default, one `RESTORE`.
    fn rewrite_aof(&self, aof: &mut AofWriter) {
        emit_restore(aof, self);
    }

    fn write_digest(&self, digest: &mut Digest) {
        self.encode(digest);
    }

    /// Loads any value of the data type, from an RDB file or a `RESTORE` payload.
    fn load(reader: &mut RdbReader, version: i32) -> Option<OwnedValue> {
        load_value::<Self>(reader, version)
    }

    /// The size that `RESTORE` checks against `maxmemory`.
    fn get_restored_bytes(&self) -> u64 {
        self.heap_bytes()
    }

    /// The timestamp that is checked for clock skew after a load or a copy.
    fn get_timestamp(&self) -> Option<UnixMillis> {
        None
    }

    /// Whether the value no longer needs its key at `now`.
    fn is_expired_at(&self, _now: UnixMillis) -> bool {
        false
    }
}

/// Decodes a `T` from `reader`, and applies [`finish_load`].
pub fn load_value<T: Persistent>(reader: &mut RdbReader, version: i32) -> Option<OwnedValue> {
    let origin = WriteOrigin::Load;
    finish_load(T::decode(reader, version, &origin, origin.get_validation())?, reader)
}

/// Checks the size and the timestamp of a `value` that was just decoded from `reader`.
pub fn finish_load<T: Persistent>(value: T, reader: &RdbReader) -> Option<OwnedValue> {
    write_origin::check_restored_size(value.get_restored_bytes(), reader).ok()?;
    detect_clock_skew(&value);
    Some(OwnedValue::new(value))
}

fn detect_clock_skew(value: &impl Persistent) {
    if let Some(timestamp) = value.get_timestamp() {
        clock::detect_clock_skew(timestamp);
    }
}

impl<T: Persistent> Value for T {
    type Type = T::DataType;

    fn save(&self, writer: &mut RdbWriter) {
        self.encode(writer);
    }

    fn rewrite(&self, aof: &mut AofWriter) {
        self.rewrite_aof(aof);
    }

    fn digest(&self, digest: &mut Digest) {
        self.write_digest(digest);
    }

    fn copy(&self) -> Option<Self> {
        let origin = WriteOrigin::Copy;
        self.try_clone(&origin, origin.get_validation()).inspect(detect_clock_skew)
    }

    #[inline]
    fn get_stats(&self) -> ValueStats {
        ValueStats { bytes: self.reported_bytes(), is_overfilled: self.is_past_error_rate() }
    }

    fn has_expired(&self) -> bool {
        self.is_expired_at(clock::get_wall_time())
    }

    /// Every job is for a limiter or a window.
    fn may_need_maintenance(&self) -> bool {
        self.get_timestamp().is_some()
    }
}

/// Declares the data type `$type` of the listed [`Persistent`] values, which share the name, the
/// versions and the `load` of the first. It is a macro because a `static` cannot be generic.
macro_rules! declare_data_type {
    ($type:ident: $first:ty $(, $other:ty)*) => {
        pub struct $type;

        const _: () = {
            use $crate::commands::persistence::Persistent;
            use $crate::host::{DataType, OwnedValue, RdbReader, TypeRegistration, ValueVTable};

            impl DataType for $type {
                const NAME: &'static std::ffi::CStr = <$first>::TYPE_NAME;
                const VERSION: i32 = <$first>::VERSION;
                const MAX_READABLE_VERSION: i32 = <$first>::MAX_READABLE_VERSION;
                const VARIANTS: &'static [ValueVTable] =
                    &[ValueVTable::of::<$first>() $(, ValueVTable::of::<$other>())*];

                #[inline]
                fn registration() -> &'static TypeRegistration<Self> {
                    static REGISTRATION: TypeRegistration<$type> = TypeRegistration::unregistered();
                    &REGISTRATION
                }

                fn load(reader: &mut RdbReader, version: i32) -> Option<OwnedValue> {
                    <$first as Persistent>::load(reader, version)
                }
            }
        };
    };
}

pub(super) use declare_data_type;
