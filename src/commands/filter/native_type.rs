//! The `bloomgate` data type, which stores every layout but RedisBloom's.
//!
//! The encoding is the `(iterator, chunk)` pairs of a dump, each as an integer and a string,
//! followed by the integer 0. Version 2 only added header formats, and version 3 the windowed
//! `CF.*` filter, so one decoder reads all three.

use std::ffi::CStr;

use super::FilterKind::{self, Bloom, Deletable};
use super::replicate;
use crate::base::memory::{MemoryLimit, get_array_bytes};
use crate::base::rdb::{RdbRead, RdbValue, RdbWrite, Validation};
use crate::base::time::UnixMillis;
use crate::commands::persistence::{Persistent, declare_data_type, finish_load};
use crate::commands::write_origin::WriteOrigin;
use crate::filter::blocked::Blocked;
use crate::filter::elastic::{CountingElastic, Elastic};
use crate::filter::{Dump, Layout};
use crate::host::{AofWriter, Digest, OwnedValue, RdbReader};

/// A filter that is stored in this data type.
pub trait NativeFilter: Layout {
    const KIND: FilterKind;
}

macro_rules! declare_native_filters {
    ($($filter:ty => $kind:expr),*) => {
        declare_data_type!(NativeType: $($filter),*);

        $(impl NativeFilter for $filter {
            const KIND: FilterKind = $kind;
        })*

        fn load_native(iterator: i64, header: &[u8], reader: &mut RdbReader) -> Option<OwnedValue> {
            $(if <$filter>::is_own_header(iterator, header) {
                return load::<$filter>(iterator, header, reader);
            })*
            None
        }
    };
}

declare_native_filters!(Elastic => Bloom, Blocked => Bloom, CountingElastic => Deletable);

impl<F: NativeFilter> Persistent for F {
    type DataType = NativeType;
    const TYPE_NAME: &'static CStr = c"bloomgate";
    const VERSION: i32 = 3;

    fn rewrite_aof(&self, aof: &mut AofWriter) {
        replicate::rewrite(aof, F::KIND.get_names().load_chunk_command, self);
    }

    fn write_digest(&self, digest: &mut Digest) {
        digest_chunks(self, digest);
    }

    /// The header selects the layout.
    fn load(reader: &mut RdbReader, version: i32) -> Option<OwnedValue> {
        let (iterator, header) = read_header(reader, version)?;
        load_native(iterator, &header, reader)
    }

    fn get_restored_bytes(&self) -> u64 {
        get_array_bytes::<F>(1) + self.heap_bytes()
    }

    fn get_timestamp(&self) -> Option<UnixMillis> {
        self.window().map(|window| window.start_time)
    }
}

impl<F: NativeFilter> RdbValue for F {
    fn encode(&self, output: &mut dyn RdbWrite) {
        self.for_each_chunk(&mut |iterator, chunk| {
            output.write_u64(iterator as u64);
            output.write_bytes(chunk);
        });
        output.write_u64(0);
    }

    fn decode(
        input: &mut dyn RdbRead,
        version: i32,
        limit: &dyn MemoryLimit,
        _validation: Validation,
    ) -> Option<Self> {
        let (iterator, header) = read_header(input, version)?;
        decode_chunks(iterator, &header, input, limit)
    }

    fn try_clone(&self, limit: &dyn MemoryLimit, _validation: Validation) -> Option<Self> {
        Layout::try_clone(self, limit).ok()
    }

    #[inline]
    fn reported_bytes(&self) -> u64 {
        self.get_reported_size()
    }

    #[inline]
    fn is_past_error_rate(&self) -> bool {
        self.is_overfilled()
    }
}

fn read_header(input: &mut dyn RdbRead, version: i32) -> Option<(i64, Box<[u8]>)> {
    Some((input.read_u64().filter(|_| version > 0)? as i64, input.read_bytes()?))
}

/// Decodes the chunks that follow the pair `(iterator, header)`.
fn decode_chunks<F: Dump>(
    iterator: i64,
    header: &[u8],
    input: &mut dyn RdbRead,
    limit: &dyn MemoryLimit,
) -> Option<F> {
    let mut filter = F::load_header(iterator, header, limit).ok()?;
    while let iterator @ 1.. = input.read_u64()? {
        filter.load_chunk(iterator as i64, &input.read_bytes()?, limit).ok()?;
    }
    Some(filter)
}

/// Loads a filter whose first pair, `(iterator, header)`, has been read from `reader`.
fn load<F: NativeFilter>(
    iterator: i64,
    header: &[u8],
    reader: &mut RdbReader,
) -> Option<OwnedValue> {
    finish_load(decode_chunks::<F>(iterator, header, reader, &WriteOrigin::Load)?, reader)
}

/// Adds the chunks of the filter's dump to `digest`, without their iterators.
pub fn digest_chunks(filter: &dyn Dump, digest: &mut Digest) {
    filter.for_each_chunk(&mut |_, chunk| digest.write_bytes(chunk));
}
