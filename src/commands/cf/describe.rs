//! The commands that count an item's copies or describe a filter.

use crate::args::Result;
use crate::commands::filter::FilterKind::Deletable;
use crate::commands::filter::NOT_FOUND;
use crate::commands::filter::layouts::get_deletable;
use crate::commands::filter::lookup::get_filter_for_lookup;
use crate::filter::CuckooInfo;
use crate::filter::batch::get_query_time;
use crate::host::{CommandContext, Keyspace, clock};

/// `CF.COUNT key item`
pub fn handle_count(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (key, item) = (keys.open_for_read(&context.args()[0]), context.args()[1].as_ref());
    get_filter_for_lookup(context, &key, Deletable)?;
    let copy_count = get_deletable(&key)?.map_or(Ok(0), |filter| {
        filter.check_complete()?;
        Ok(filter.count_copies(item, get_query_time(filter, clock::now)))
    });
    context.reply().send_u64(copy_count.map_err(|error| Deletable.to_error_reply(error))?);
    Ok(())
}

fn read_info(context: &CommandContext, keys: &mut Keyspace) -> Result<CuckooInfo> {
    let key = keys.open_for_read(&context.args()[0]);
    let filter = get_deletable(&key)?.ok_or(NOT_FOUND)?;
    Ok(filter.get_cuckoo_info(get_query_time(filter, clock::now)))
}

/// `CF.INFO key`
pub fn handle_info(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let info = read_info(context, keys)?;
    let fields = [
        (c"Size", info.bytes),
        (c"Number of buckets", info.bucket_count),
        (c"Number of filters", info.layer_count),
        (c"Number of items inserted", info.item_count),
        (c"Number of items deleted", info.delete_count),
        (c"Bucket size", info.parameters.bucket_size.into()),
        (c"Expansion rate", info.parameters.expansion.into()),
        (c"Max iterations", info.parameters.max_iterations.into()),
    ];
    context.reply().begin_map(fields.len());
    context.reply().send_named_counts(&fields);
    Ok(())
}

/// `CF.DEBUG key`
pub fn handle_debug(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let CuckooInfo { bucket_count, layer_count, item_count, delete_count, parameters, .. } =
        read_info(context, keys)?;
    let text = format!(
        "bktsize:{} buckets:{bucket_count} items:{item_count} deletes:{delete_count} \
        filters:{layer_count} max_iterations:{} expansion:{}",
        parameters.bucket_size, parameters.max_iterations, parameters.expansion
    );
    context.reply().send_bytes(text.as_bytes());
    Ok(())
}
