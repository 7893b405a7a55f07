//! The commands that describe a filter.

use std::ffi::CStr;

use gpoint::GPoint;

use super::parse;
use crate::args::{ArgSpec, Error, OptionTable, Result};
use crate::commands::filter::FilterKind::Bloom;
use crate::commands::filter::NOT_FOUND;
use crate::commands::filter::layouts::get_loaded_filter;
use crate::commands::filter::settings::bloom::EXPANSION_FACTOR;
use crate::commands::filter::stats::send_stats;
use crate::commands::write_origin;
use crate::filter::{Expansion, Filter, FilterInfo, batch};
use crate::host::{CommandContext, Keyspace, clock};

fn get_current_info(filter: &dyn Filter) -> FilterInfo {
    filter.get_info(batch::get_query_time(filter, clock::now))
}

/// `BF.CARD key`
pub fn handle_card(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let key = keys.open_for_read(&context.args()[0]);
    let items =
        get_loaded_filter(&key, Bloom)?.map_or(0, |filter| get_current_info(filter).item_count);
    context.reply().send_u64(items);
    Ok(())
}

/// Each selector of `BF.INFO`, with its index in [`get_info_fields`].
pub const INFO_SELECTORS: OptionTable<usize> = OptionTable(&[
    (0, ArgSpec::flag(c"CAPACITY")),
    (1, ArgSpec::flag(c"SIZE")),
    (2, ArgSpec::flag(c"FILTERS")),
    (3, ArgSpec::flag(c"ITEMS")),
    (4, ArgSpec::flag(c"EXPANSION")),
]);

/// Clients depend on there being these five, in this order: go-redis fails on any other, and stops
/// reading at a null expansion.
fn get_info_fields(filter: &dyn Filter) -> [(&'static CStr, Option<u64>); 5] {
    let FilterInfo { capacity, layer_count, item_count, expansion } = get_current_info(filter);
    let factor = match expansion {
        Expansion::None => None,
        Expansion::Factor(factor) => Some(factor),
        Expansion::Incremental => Some(EXPANSION_FACTOR.get()),
    };
    [
        (c"Capacity", Some(capacity)),
        (c"Size", Some(filter.get_reported_size())),
        (c"Number of filters", Some(layer_count as u64)),
        (c"Number of items inserted", Some(item_count)),
        (c"Expansion rate", factor),
    ]
}

/// `BF.INFO key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]`
pub fn handle_info(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (name, selector) = match context.args() {
        [name] => (name, None),
        [name, selector] => (name, Some(selector.as_ref())),
        _ => return Err(Error::Arity),
    };
    let key = keys.open_for_read(name);
    let all_fields = get_info_fields(get_loaded_filter(&key, Bloom)?.ok_or(NOT_FOUND)?);
    let fields = match selector {
        None => &all_fields[..],
        Some(selector) => {
            let field = INFO_SELECTORS.find(selector).map(|index| &all_fields[index]);
            std::slice::from_ref(field.ok_or(c"ERR Invalid information value")?)
        }
    };
    let reply = context.reply();
    // Under RESP2 a single field comes without its label.
    let has_labels = selector.is_none() || reply.is_resp3();
    if has_labels {
        reply.begin_map(fields.len())
    } else {
        reply.begin_array(1)
    }
    for &(label, value) in fields {
        if has_labels {
            reply.send_status(label);
        }
        value.map_or_else(|| reply.send_null(), |value| reply.send_u64(value));
    }
    Ok(())
}

/// `BF.DEBUG key`
pub fn handle_debug(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let key = keys.open_for_read(&context.args()[0]);
    let lines = format_debug_lines(get_loaded_filter(&key, Bloom)?.ok_or(NOT_FOUND)?);
    context.reply().begin_array(lines.len());
    lines.iter().for_each(|line| context.reply().send_bytes(line.as_bytes()));
    Ok(())
}

fn format_debug_lines(filter: &dyn Filter) -> Vec<String> {
    let layers = filter.get_layer_info().into_iter().map(|layer| {
        format!(
            "bytes:{} bits:{} hashes:{} hashwidth:{} capacity:{} size:{} ratio:{}",
            layer.bytes,
            8 * layer.bytes,
            layer.hash_count,
            layer.hash_width,
            layer.capacity,
            layer.item_count,
            GPoint(layer.error_rate),
        )
    });
    [format!("size:{}", get_current_info(filter).item_count)].into_iter().chain(layers).collect()
}

/// `BF.ESTIMATE error_rate capacity [ITEMS n] [creation options]`
pub fn handle_estimate(context: &CommandContext, _keys: &mut Keyspace) -> Result {
    let (options, items) = parse::parse_estimate(context.args())?;
    let (layout, spec) = options.resolve(Bloom)?;
    let stats = (layout.estimate)(
        &spec,
        items.unwrap_or(spec.capacity),
        &write_origin::compute_current_limits(),
    )?;
    send_stats(context.reply(), &stats);
    Ok(())
}
