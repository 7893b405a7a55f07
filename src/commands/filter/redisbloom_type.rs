//! The `MBbloom--` data type: RedisBloom's encoding of a Bloom filter, in versions 0 to 4.

use std::ffi::CStr;

use super::native_type::digest_chunks;
use super::replicate::{self, BF_LOADCHUNK};
use crate::base::memory::MemoryLimit;
use crate::base::rdb::{RdbRead, RdbValue, RdbWrite, Validation};
use crate::commands::persistence::{Persistent, declare_data_type};
use crate::filter::redisbloom::{RedisBloom, StoredFilter, StoredLayer};
use crate::filter::{Filter, Layout};
use crate::host::{AofWriter, Digest};

declare_data_type!(RedisBloomType: RedisBloom);

impl Persistent for RedisBloom {
    type DataType = RedisBloomType;
    const TYPE_NAME: &'static CStr = c"MBbloom--";
    const VERSION: i32 = 4;

    fn rewrite_aof(&self, aof: &mut AofWriter) {
        replicate::rewrite(aof, &BF_LOADCHUNK, self);
    }

    fn write_digest(&self, digest: &mut Digest) {
        digest_chunks(self, digest);
    }
}

impl RdbValue for RedisBloom {
    fn encode(&self, output: &mut dyn RdbWrite) {
        let stored_filter = self.to_stored_filter();
        for field in [
            stored_filter.item_count,
            stored_filter.layer_count,
            stored_filter.options,
            stored_filter.growth,
        ] {
            output.write_u64(field);
        }
        for (layer, array) in self.to_stored_layers().zip(self.bit_arrays()) {
            output.write_u64(layer.capacity);
            output.write_f64(layer.rate);
            output.write_u64(layer.hashes);
            output.write_f64(layer.bits_per_entry);
            output.write_u64(layer.bits);
            output.write_u64(layer.log2_bits);
            output.write_bytes(array);
            output.write_u64(layer.count);
        }
    }

    fn decode(
        input: &mut dyn RdbRead,
        version: i32,
        limit: &dyn MemoryLimit,
        _validation: Validation,
    ) -> Option<Self> {
        let stored_filter = StoredFilter {
            item_count: input.read_u64()?,
            layer_count: input.read_u64()?,
            options: if version >= 2 { input.read_u64()? } else { 0 },
            growth: if version >= 4 { input.read_u64()? } else { 2 },
        };
        let read_layer = || {
            let (capacity, rate) = (input.read_u64()?, input.read_f64()?);
            let (hashes, bits_per_entry) = (input.read_u64()?, input.read_f64()?);
            let (bits, log2_bits) = match version {
                0 => ((capacity as f64 * bits_per_entry) as u64, 0),
                _ => (input.read_u64()?, input.read_u64()?),
            };
            let (array, count) = (input.read_bytes()?, input.read_u64()?);
            let bytes = array.len() as u64;
            Some((
                StoredLayer {
                    bytes,
                    bits,
                    count,
                    rate,
                    bits_per_entry,
                    hashes,
                    capacity,
                    log2_bits,
                },
                array,
            ))
        };
        Self::from_stored(&stored_filter, read_layer, limit).ok()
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
