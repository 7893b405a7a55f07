//! The fields of a `blocked` filter's header: everything except the bits. Little-endian throughout.
//!
//! ```text
//! format u8  seed [16]  error rate f64  kind u8  expansion u16  layers u16
//! each layer:  capacity u64  count u64  blocks per partition u32  partitions u8  bits per block u8
//!              block bytes u8
//! if windowed: length ms u64  capacity u64  chunks dropped so far u64  generations u8
//!              each generation:  start Unix ms i64  layers u16  renewed u64
//! in format 2: sizing version u8  idle ms u64  NORENEW u8
//! ```
//!
//! A filter is written in format 1 unless it needs the last line, which keeps its digest
//! equal to that of earlier releases. For example, after its seed and
//! rate a new filter for 100 items has `00 0200 0100` (it grows, by 2, and has one layer) and then
//! `6400000000000000 0000000000000000 05000000 01 08 20` (100 items, none yet, in five blocks of 32 bytes).

use super::geometry::LayerGeometry;
use super::kernel::MAX_BITS_PER_BLOCK;
use super::variant::BlockedBloom;
use crate::base::codec::{ByteReader, ByteWriter, DecodeError, ensure};
use crate::base::time::DurationMillis;
use crate::filter::chain::{
    Generations, LayerParams, MAX_LAYER_ITEMS, MAX_LAYERS, ScalableBloomFilter,
};
use crate::filter::dump::InstanceId;
use crate::filter::seed::Seed;
use crate::filter::spec::{MAX_ERROR_RATE, MAX_EXPANSION, MIN_ERROR_RATE, WhenFull};

pub const PLAIN: u8 = 1;
pub const EXTENDED: u8 = 2;

/// A replica sizes its own layers, so any change to the sizing needs a new version.
const SIZING_VERSION: u8 = 1;

/// A filter's `kind` is an index here: what it does when full, and whether it has a window.
const KINDS: [(WhenFull, bool); 4] = [
    (WhenFull::Grow, false),
    (WhenFull::Reject, false),
    (WhenFull::Overfill, false),
    (WhenFull::Grow, true),
];

pub fn encode(filter: &ScalableBloomFilter<BlockedBloom>, out: &mut Vec<u8>) {
    let variant = &filter.variant;
    let window = variant.generations.as_ref().map(|generations| generations.window.spec);
    let idle_ttl = window.map_or(DurationMillis::ZERO, |window| window.idle_ttl);
    let renews = window.is_none_or(|window| window.renews);
    let is_plain = idle_ttl == DurationMillis::ZERO && renews;
    let kind = KINDS.iter().position(|&kind| kind == (variant.when_full, window.is_some()));
    out.write_fixed(if is_plain { PLAIN } else { EXTENDED })
        .write_bytes(&variant.seed.0)
        .write_f64(variant.error_rate);
    out.write_fixed(kind.expect("a window grows") as u8)
        .write_fixed(variant.expansion)
        .write_fixed(filter.layers.len() as u16);
    for layer in &filter.layers {
        let LayerParams { geometry, capacity } = layer.params;
        out.write_fixed(capacity)
            .write_fixed(layer.count)
            .write_fixed(geometry.blocks_per_partition);
        out.write_bytes(&[geometry.partition_count, geometry.bits_per_block, geometry.block_bytes]);
    }
    if let Some(generations) = &variant.generations {
        generations.encode(out);
    }
    if !is_plain {
        out.write_fixed(SIZING_VERSION).write_fixed(idle_ttl.0).write_fixed(u8::from(!renews));
    }
}

/// A filter's variant, and each layer with its count.
type DecodedHeader = (BlockedBloom, Vec<(LayerParams<BlockedBloom>, u64)>);

pub fn decode(format: u8, input: &mut ByteReader) -> Result<DecodedHeader, DecodeError> {
    let seed = Seed::decode(input)?;
    let error_rate = input.read_f64()?;
    let &(when_full, has_window) =
        KINDS.get(usize::from(input.read_fixed::<u8>()?)).ok_or(DecodeError)?;
    let expansion = input.read_fixed()?;
    let layers = usize::from(input.read_fixed::<u16>()?);
    ensure((MIN_ERROR_RATE..=MAX_ERROR_RATE).contains(&error_rate))?;
    ensure(match when_full {
        WhenFull::Grow => {
            (1..=MAX_EXPANSION).contains(&expansion) && (1..=MAX_LAYERS).contains(&layers)
        }
        WhenFull::Reject | WhenFull::Overfill => expansion == 0 && layers == 1,
    })?;

    let layers_with_counts = (0..layers).map(|_| decode_layer(input)).collect::<Result<_, _>>()?;
    let mut generations =
        has_window.then(|| Generations::decode(input, layers).map(Box::new)).transpose()?;
    if format == EXTENDED {
        ensure(input.read_fixed::<u8>()? == SIZING_VERSION)?;
        let (idle_ttl, no_renew) = (DurationMillis(input.read_fixed()?), input.read_fixed::<u8>()?);
        if let Some(spec) = generations.as_mut().map(|generations| &mut generations.window.spec) {
            (spec.idle_ttl, spec.renews) = (idle_ttl, no_renew == 0);
            ensure(spec.is_valid() && no_renew <= 1)?;
        }
    }
    let instance_id = InstanceId::generate();
    let variant = BlockedBloom {
        seed,
        error_rate,
        generations,
        load_progress: None,
        expansion,
        when_full,
        instance_id,
    };
    Ok((variant, layers_with_counts))
}

fn decode_layer(input: &mut ByteReader) -> Result<(LayerParams<BlockedBloom>, u64), DecodeError> {
    let (capacity, count) = (input.read_fixed()?, input.read_fixed()?);
    let geometry = LayerGeometry {
        blocks_per_partition: input.read_fixed()?,
        partition_count: input.read_fixed()?,
        bits_per_block: input.read_fixed()?,
        block_bytes: input.read_fixed()?,
    };
    ensure(
        (1..=MAX_LAYER_ITEMS).contains(&capacity)
            && count <= MAX_LAYER_ITEMS
            && geometry.blocks_per_partition > 0
            && (1..=LayerGeometry::MAX_PARTITIONS).contains(&geometry.partition_count)
            && (1..=MAX_BITS_PER_BLOCK).contains(&geometry.bits_per_block)
            && [32, 64].contains(&geometry.block_bytes),
    )?;
    Ok((LayerParams { geometry, capacity }, count))
}
