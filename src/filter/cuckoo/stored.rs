//! Constructing a cuckoo filter from parameters, an RDB file or a dump. One validator serves all three.
//!
//! ```text
//! RDB:     layers  buckets  items  deletes  bucket size  iterations  expansion
//!          and for each layer, its buckets and its bytes
//! header:  items u64  buckets u64  deletes u64  layers u64
//!          bucket size u16  iterations u16  expansion u16
//! ```
//!
//! For example, `CF.RESERVE k 100` is stored as 1, 64, 0, 0, 2, 20, 1, then 64 and 128 zero bytes.

use std::borrow::Cow;

use super::table::{Cuckoo, FILTER_OVERHEAD, LAYER_OVERHEAD, MAX_LAYERS};
use crate::base::codec::{ByteReader, ByteWriter, ensure};
use crate::base::memory::{
    AllocationRequest, MemoryLimit, allocate_zeroed, round_to_size_class, try_copy,
};
use crate::base::rdb::{RdbRead, RdbValue, RdbWrite, Validation};
use crate::base::time::UnixMillis;
use crate::filter::Dump;
use crate::filter::dump::raw::{self, HEADER_ITERATOR};
use crate::filter::error::{FilterError, Result};
use crate::filter::spec::{MAX_BYTES, check_allocation};
use crate::filter::{CuckooParameters, Layout, Spec};

/// Bloomgate's bit in the stored expansion, for a filter that was saved half-loaded. RedisBloom keeps
/// only the low 16 bits, so it still reads such a file.
const LOADING: u64 = 1 << 32;

/// A filter's own fields, unchecked.
struct CuckooHeader {
    layers: u64,
    bucket_count: u64,
    item_count: u64,
    delete_count: u64,
    parameters: CuckooParameters,
    is_loading: bool,
}

impl CuckooHeader {
    /// The length of each layer.
    fn validate(&self) -> Result<Vec<u64>> {
        let CuckooParameters { bucket_size, max_iterations, expansion } = self.parameters;
        ensure(
            (1..=MAX_LAYERS as u64).contains(&self.layers)
                && self.bucket_count.is_power_of_two()
                && bucket_size > 0
                && max_iterations > 0
                && (expansion.is_power_of_two() || expansion == 0 && self.layers == 1),
        )?;
        let first = self.bucket_count.saturating_mul(bucket_size.into());
        let lengths =
            std::iter::successors(Some(first), |last| Some(last.saturating_mul(expansion.into())));
        let bounded = |length| (length <= MAX_BYTES).then_some(length).ok_or(FilterError::BadData);
        lengths.take(self.layers as usize).map(bounded).collect()
    }

    /// `get_slots` receives each layer's expected length, and returns its bytes.
    fn build(
        &self,
        limit: &dyn MemoryLimit,
        mut get_slots: impl FnMut(u64) -> Result<Box<[u8]>>,
    ) -> Result<Cuckoo> {
        let lengths = self.validate()?;
        let request = AllocationRequest {
            new_bytes: lengths.iter().copied().map(round_to_size_class).sum(),
            value_bytes: FILTER_OVERHEAD
                + LAYER_OVERHEAD * self.layers
                + lengths.iter().sum::<u64>(),
            longest_string: lengths[lengths.len() - 1],
        };
        check_allocation(limit, request)?;
        let mut filter = Cuckoo {
            layers: Vec::with_capacity(lengths.len()),
            parameters: self.parameters,
            item_count: self.item_count,
            delete_count: self.delete_count,
            bytes: FILTER_OVERHEAD,
            is_loading: self.is_loading,
        };
        for length in lengths {
            let slots = get_slots(length)?;
            ensure(slots.len() as u64 == length)?;
            filter.push_layer(slots);
        }
        Ok(filter)
    }

    fn build_empty(&self, limit: &dyn MemoryLimit) -> Result<Cuckoo> {
        self.build(limit, |length| Ok(allocate_zeroed(length, limit)?))
    }
}

impl Cuckoo {
    /// The buckets and the expansion are rounded up to powers of two.
    pub fn new(
        capacity: u64,
        mut parameters: CuckooParameters,
        limit: &dyn MemoryLimit,
    ) -> Result<Self> {
        if parameters.expansion > 0 {
            parameters.expansion =
                parameters.expansion.checked_next_power_of_two().ok_or(FilterError::BadData)?;
        }
        let bucket_count = capacity.checked_div(parameters.bucket_size.into());
        let bucket_count =
            bucket_count.and_then(u64::checked_next_power_of_two).ok_or(FilterError::BadData)?;
        CuckooHeader {
            layers: 1,
            bucket_count,
            item_count: 0,
            delete_count: 0,
            parameters,
            is_loading: false,
        }
        .build_empty(limit)
    }

    fn to_header(&self) -> CuckooHeader {
        CuckooHeader {
            layers: self.layers.len() as u64,
            bucket_count: self.layers[0].bucket_count(),
            item_count: self.item_count,
            delete_count: self.delete_count,
            parameters: self.parameters,
            is_loading: self.is_loading,
        }
    }

    fn slot_arrays(&self) -> impl Iterator<Item = &[u8]> {
        self.layers.iter().map(|layer| &*layer.slots)
    }
}

impl Layout for Cuckoo {
    const NAME: &'static str = "redisbloom";

    fn check_spec(spec: &Spec) -> Result<()> {
        (spec.window.is_none() && spec.seed.is_none()).ok_or(FilterError::CuckooOption)
    }

    fn create(spec: &Spec, _now: UnixMillis, limit: &dyn MemoryLimit) -> Result<Self> {
        Self::new(spec.capacity, spec.cuckoo_parameters, limit)
    }

    fn try_clone(&self, limit: &dyn MemoryLimit) -> Result<Self> {
        let mut arrays = self.slot_arrays();
        self.to_header().build(limit, |_| Ok(try_copy(arrays.next().unwrap_or_default(), limit)?))
    }
}

impl RdbValue for Cuckoo {
    fn encode(&self, out: &mut dyn RdbWrite) {
        let CuckooHeader { layers, bucket_count, item_count, delete_count, parameters, is_loading } =
            self.to_header();
        [layers, bucket_count, item_count, delete_count]
            .into_iter()
            .for_each(|field| out.write_u64(field));
        out.write_u64(parameters.bucket_size.into());
        out.write_u64(parameters.max_iterations.into());
        out.write_u64(u64::from(parameters.expansion) | if is_loading { LOADING } else { 0 });
        for layer in &self.layers {
            out.write_u64(layer.bucket_count());
            out.write_bytes(&layer.slots);
        }
    }

    fn decode(
        input: &mut dyn RdbRead,
        _version: i32,
        limit: &dyn MemoryLimit,
        _validation: Validation,
    ) -> Option<Self> {
        let (layers, bucket_count) = (input.read_u64()?, input.read_u64()?);
        let (item_count, delete_count) = (input.read_u64()?, input.read_u64()?);
        let bucket_size: u16 = input.read_u64()?.try_into().ok()?;
        let max_iterations = input.read_u64()?.try_into().ok()?;
        let expansion_with_flags = input.read_u64()?;
        let expansion = (expansion_with_flags & !LOADING).try_into().ok()?;
        let parameters = CuckooParameters { bucket_size, max_iterations, expansion };
        let is_loading = expansion_with_flags & LOADING != 0;
        let next_layer = |length| {
            ensure(input.read_u64() == Some(length / u64::from(bucket_size)))?;
            input.read_bytes().ok_or(FilterError::BadData)
        };
        CuckooHeader { layers, bucket_count, item_count, delete_count, parameters, is_loading }
            .build(limit, next_layer)
            .ok()
    }

    fn try_clone(&self, limit: &dyn MemoryLimit, _validation: Validation) -> Option<Self> {
        Layout::try_clone(self, limit).ok()
    }

    #[inline]
    fn reported_bytes(&self) -> u64 {
        self.bytes
    }

    #[inline]
    fn is_past_error_rate(&self) -> bool {
        self.exceeds_nominal_rate()
    }
}

impl Dump for Cuckoo {
    #[inline]
    fn is_complete(&self) -> bool {
        !self.is_loading
    }

    fn encode_header(&self) -> Vec<u8> {
        let CuckooHeader { layers, bucket_count, item_count, delete_count, parameters, .. } =
            self.to_header();
        let mut out = Vec::new();
        out.write_fixed(item_count)
            .write_fixed(bucket_count)
            .write_fixed(delete_count)
            .write_fixed(layers);
        out.write_fixed(parameters.bucket_size)
            .write_fixed(parameters.max_iterations)
            .write_fixed(parameters.expansion);
        out
    }

    fn is_own_header(iterator: i64, header: &[u8]) -> bool {
        const HEADER_BYTES: usize = 38;
        raw::is_raw_header(iterator, header) && header.len() == HEADER_BYTES
    }

    fn load_header(iterator: i64, header: &[u8], limit: &dyn MemoryLimit) -> Result<Self> {
        let mut input = ByteReader(header);
        let (item_count, bucket_count) = (input.read_fixed()?, input.read_fixed()?);
        let (delete_count, layers) = (input.read_fixed()?, input.read_fixed()?);
        let parameters = CuckooParameters {
            bucket_size: input.read_fixed()?,
            max_iterations: input.read_fixed()?,
            expansion: input.read_fixed()?,
        };
        ensure(iterator == HEADER_ITERATOR && input.is_empty())?;
        CuckooHeader {
            layers,
            bucket_count,
            item_count,
            delete_count,
            parameters,
            is_loading: item_count > 0,
        }
        .build_empty(limit)
    }

    /// As in RedisBloom, a filter without items has no pairs, not even a header.
    fn scan(&self, iterator: i64) -> Result<Option<(i64, Cow<'_, [u8]>)>> {
        let pair = raw::scan(|| self.encode_header(), self.slot_arrays(), iterator)?;
        Ok(pair.filter(|_| self.item_count > 0 || iterator > 0))
    }

    fn load_chunk(&mut self, iterator: i64, chunk: &[u8], _limit: &dyn MemoryLimit) -> Result<()> {
        if chunk.is_empty() || iterator <= chunk.len() as i64 {
            return Err(FilterError::NoSuchOffset);
        }
        let arrays = self.layers.iter_mut().map(|layer| &mut *layer.slots);
        self.is_loading &= !raw::load_chunk(arrays, iterator, chunk)?;
        Ok(())
    }

    fn for_each_chunk(&self, emit: &mut dyn FnMut(i64, &[u8])) {
        raw::for_each_chunk(&self.encode_header(), self.slot_arrays(), self.is_loading, emit);
    }
}
