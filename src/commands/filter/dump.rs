//! Transferring a filter in chunks. The differences between the kinds are RedisBloom's.

use super::FilterKind::{self, Bloom, Deletable};
use super::layouts::{get_filter_mut, get_loaded_filter, list_layouts};
use super::{EXISTS, NOT_FOUND, watch};
use crate::args::{self, Result, parse_i64};
use crate::commands::write_origin::WriteOrigin;
use crate::filter::FilterError;
use crate::filter::dump::{
    HEADER_ONLY_ITERATOR, is_native_header, is_native_iterator, verify_checksum,
};
use crate::host::{CommandContext, Keyspace};

/// `min_iterator` applies to `CF.*` only.
fn parse_iterator(context: &CommandContext, kind: FilterKind, min_iterator: i64) -> Result<i64> {
    let iterator = parse_i64(context.args()[1].as_ref());
    Ok(match kind {
        Bloom => iterator.ok_or(c"ERR Second argument must be numeric")?,
        Deletable => {
            iterator.filter(|&value| value >= min_iterator).ok_or(c"ERR Invalid position")?
        }
    })
}

/// `BF.SCANDUMP` and `CF.SCANDUMP key iterator`
pub fn scan_chunk(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    // `CF.SCANDUMP` reports an invalid iterator before a missing key, and `BF.SCANDUMP` after.
    let iterator = match parse_iterator(context, kind, 0) {
        Err(error) if kind == Deletable => return Err(error),
        iterator => iterator,
    };
    let key = keys.open_for_read(&context.args()[0]);
    let filter = get_loaded_filter(&key, kind)?.ok_or(NOT_FOUND)?;
    let pair = filter.scan(iterator?).map_err(|error| kind.to_error_reply(error))?;
    context.reply().begin_array(2);
    context.reply().send_i64(pair.as_ref().map_or(0, |&(next_iterator, _)| next_iterator));
    // `BF.SCANDUMP` ends with an empty string, because some clients reject a null.
    let end_marker = (kind == Bloom).then_some(&[][..]);
    context.reply().send_bytes_or_null(pair.as_ref().map(|(_, chunk)| &**chunk).or(end_marker));
    Ok(())
}

/// `BF.LOADCHUNK` and `CF.LOADCHUNK key iterator data`
pub fn load_chunk(context: &CommandContext, keys: &mut Keyspace, kind: FilterKind) -> Result {
    let (name, data) = (&context.args()[0], context.args()[2].as_ref());
    let iterator = parse_iterator(context, kind, 1)?;
    let is_cuckoo_header =
        kind == Deletable && iterator == HEADER_ONLY_ITERATOR && !is_native_header(data);
    let origin = WriteOrigin::Command(context);
    let mut key = keys.open_for_write(name);
    if key.exists() {
        let filter = get_filter_mut(&mut key, kind)?;
        (!is_cuckoo_header).ok_or(EXISTS)?;
        filter.load_chunk(iterator, data, &origin).map_err(|error| {
            match is_native_header(data) {
                true => EXISTS.into(),
                false => kind.to_error_reply(error),
            }
        })?;
    } else {
        let Some(layout) = list_layouts(kind).find(|layout| (layout.is_own_header)(iterator, data))
        else {
            (!is_cuckoo_header).ok_or(c"ERR Invalid header")?;
            return Err(build_unknown_header_error(iterator, data));
        };
        key.set_value((layout.load_header)(iterator, data, &origin).map_err(
            |error| match error {
                FilterError::BadData if is_cuckoo_header => c"ERR Couldn't create filter!".into(),
                error => kind.to_error_reply(error),
            },
        )?);
    }
    watch::schedule_expiry(context, get_filter_mut(&mut key, kind)?);
    context.replicate_verbatim();
    context.notify_keyspace_event(name, kind.get_names().load_chunk_event);
    context.reply().send_ok();
    Ok(())
}

/// The error for `data` that was sent to a missing key and is no layout's header.
fn build_unknown_header_error(iterator: i64, data: &[u8]) -> args::Error {
    if is_native_header(data) {
        // With a valid checksum, it comes from a newer version or from the other filter kind.
        verify_checksum(data, 0).err().unwrap_or(FilterError::BadData).into()
    } else if is_native_iterator(iterator) {
        c"ERR not found, and the data is not an intact first chunk of a dump".into()
    } else {
        NOT_FOUND.into()
    }
}
