//! Membership queries. A missing key contains no items.

use super::FilterKind;
use super::definitions::check_not_required;
use super::layouts::get_loaded_filter;
use crate::args::Result;
use crate::filter::{Filter, ResultBitmap, batch};
use crate::host::{Arg, CommandContext, Keyspace, ReadKey, clock};

/// `BF.EXISTS` and `CF.EXISTS key item`
#[inline]
pub fn query_item(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    let (key, item) = (keys.open_for_read(&context.args()[0]), context.args()[1].as_ref());
    let is_present = get_filter_for_lookup(context, &key, kind)?.is_some_and(|filter| {
        filter.contains_batch(&[item], batch::get_query_time(filter, clock::now)).contains(0)
    });
    context.reply().send_booleans([is_present]);
    Ok(())
}

/// `BF.MEXISTS` and `CF.MEXISTS key item [item ...]`
pub fn query_items(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    let key = keys.open_for_read(&context.args()[0]);
    let results = find_items(
        get_filter_for_lookup(context, &key, kind)?,
        context.args()[1..].iter().map(Arg::as_ref),
    );
    context.reply().begin_array(results.bits().len());
    context.reply().send_booleans(results.iter());
    Ok(())
}

/// Returns `None` for a missing key, or an error if the definitions file requires that key.
#[inline]
pub fn get_filter_for_lookup<'key>(
    context: &CommandContext,
    key: &'key ReadKey,
    kind: FilterKind,
) -> Result<Option<&'key dyn Filter>> {
    let filter = get_loaded_filter(key, kind)?;
    if filter.is_none() {
        check_not_required(context)?;
    }
    Ok(filter)
}

pub(super) fn find_items<'a>(
    filter: Option<&dyn Filter>,
    items: impl Iterator<Item = &'a [u8]>,
) -> ResultBitmap {
    match filter {
        Some(filter) => batch::find_items(filter, items, batch::get_query_time(filter, clock::now)),
        None => batch::map_batches(items, |batch| (Default::default(), batch.len())),
    }
}
