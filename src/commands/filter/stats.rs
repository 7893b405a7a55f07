//! `BF.STATS` and `CF.STATS`, whose reply `BF.ESTIMATE` shares.

use super::layouts::get_loaded_filter;
use super::settings::cuckoo::get_max_layers;
use super::{FilterKind, NOT_FOUND};
use crate::args::Result;
use crate::commands::write_origin;
use crate::filter::{Stats, batch};
use crate::host::{CommandContext, Keyspace, Reply, clock};

/// `BF.STATS` and `CF.STATS key`
pub fn report_stats(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    let key = keys.open_for_read(&context.args()[0]);
    let filter = get_loaded_filter(&key, kind)?.ok_or(NOT_FOUND)?;
    let time = batch::get_query_time(filter, clock::now);
    send_stats(
        context.reply(),
        &filter.compute_stats(time, get_max_layers(), &write_origin::compute_current_limits()),
    );
    Ok(())
}

pub fn send_stats(reply: Reply, stats: &Stats) {
    enum StatsField {
        Text(&'static str),
        Double(f64),
        Count(u64),
    }
    let fields = [
        ("layout", StatsField::Text(stats.layout)),
        ("error-rate", StatsField::Double(stats.requested_rate)),
        ("estimated-error-rate", StatsField::Double(stats.estimated_rate)),
        ("capacity", StatsField::Count(stats.capacity)),
        ("max-capacity", StatsField::Count(stats.max_capacity)),
        ("items", StatsField::Count(stats.item_count)),
        ("layers", StatsField::Count(stats.layer_count as u64)),
        ("hashes", StatsField::Count(stats.hash_count.into())),
        ("bytes", StatsField::Count(stats.bytes)),
        ("bits-per-item", StatsField::Double(stats.get_bits_per_item())),
        ("window-ms", StatsField::Count(stats.window.0 as u64)),
    ];
    reply.begin_map(fields.len());
    for (name, value) in fields {
        reply.send_bytes(name.as_bytes());
        match value {
            StatsField::Text(text) => reply.send_bytes(text.as_bytes()),
            StatsField::Double(number) => reply.send_f64(number),
            StatsField::Count(count) => reply.send_u64(count),
        }
    }
}
