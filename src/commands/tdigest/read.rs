//! The read-only `TDIGEST.*` handlers.

use super::parse::{KEY_NOT_FOUND, parse_each, parse_quantile, parse_rank, parse_trim_quantiles};
use crate::args::{Result, parse_f64};
use crate::base::rdb::RdbValue;
use crate::host::{CommandContext, Keyspace, Reply};
use crate::sketch::TDigest;

#[inline]
fn query_digest<T>(
    context: &CommandContext,
    keys: &mut Keyspace,
    query: impl FnOnce(&TDigest) -> Result<T>,
) -> Result<T> {
    query(keys.open_for_read(&context.args()[0]).value()?.ok_or(KEY_NOT_FOUND)?)
}

/// Replies with one result for each argument after the key.
#[inline]
fn reply_per_argument<'c, Input, Output: Copy>(
    context: &'c CommandContext,
    keys: &mut Keyspace,
    parse: impl Fn(&[u8]) -> Result<Input>,
    query: impl Fn(&TDigest, Input) -> Output,
    send: impl Fn(Reply<'c>, Output),
) -> Result {
    let results = query_digest(context, keys, |digest| {
        parse_each(&context.args()[1..], |arg| Ok(query(digest, parse(arg)?)))
    })?;
    context.reply().begin_array(results.len());
    results.iter().for_each(|&result| send(context.reply(), result));
    Ok(())
}

/// `TDIGEST.MIN key`
pub fn handle_min(context: &CommandContext, keys: &mut Keyspace) -> Result {
    context.reply().send_f64(query_digest(context, keys, |digest| Ok(digest.min()))?);
    Ok(())
}

/// `TDIGEST.MAX key`
pub fn handle_max(context: &CommandContext, keys: &mut Keyspace) -> Result {
    context.reply().send_f64(query_digest(context, keys, |digest| Ok(digest.max()))?);
    Ok(())
}

/// `TDIGEST.QUANTILE key quantile [quantile ...]`
pub fn handle_quantile(context: &CommandContext, keys: &mut Keyspace) -> Result {
    reply_per_argument(context, keys, parse_quantile, TDigest::estimate_quantile, Reply::send_f64)
}

/// `TDIGEST.CDF key value [value ...]`
pub fn handle_cdf(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let value = |arg: &[u8]| Ok(parse_f64(arg).ok_or(c"ERR T-Digest: error parsing cdf")?);
    reply_per_argument(context, keys, value, TDigest::estimate_cdf, Reply::send_f64)
}

fn parse_value(arg: &[u8]) -> Result<f64> {
    Ok(parse_f64(arg).ok_or(c"ERR T-Digest: error parsing value")?)
}

/// `TDIGEST.RANK key value [value ...]`
pub fn handle_rank(context: &CommandContext, keys: &mut Keyspace) -> Result {
    reply_per_argument(context, keys, parse_value, TDigest::estimate_rank, Reply::send_i64)
}

/// `TDIGEST.REVRANK key value [value ...]`
pub fn handle_reverse_rank(context: &CommandContext, keys: &mut Keyspace) -> Result {
    reply_per_argument(context, keys, parse_value, TDigest::estimate_reverse_rank, Reply::send_i64)
}

/// `TDIGEST.BYRANK key rank [rank ...]`
pub fn handle_by_rank(context: &CommandContext, keys: &mut Keyspace) -> Result {
    reply_per_argument(context, keys, parse_rank, TDigest::estimate_value_by_rank, Reply::send_f64)
}

/// `TDIGEST.BYREVRANK key rank [rank ...]`
pub fn handle_by_reverse_rank(context: &CommandContext, keys: &mut Keyspace) -> Result {
    reply_per_argument(
        context,
        keys,
        parse_rank,
        TDigest::estimate_value_by_reverse_rank,
        Reply::send_f64,
    )
}

/// `TDIGEST.TRIMMED_MEAN key low high`
pub fn handle_trimmed_mean(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let mean = query_digest(context, keys, |digest| {
        let (low, high) =
            parse_trim_quantiles(context.args()[1].as_ref(), context.args()[2].as_ref())?;
        Ok(digest.estimate_trimmed_mean(low, high))
    })?;
    context.reply().send_f64(mean);
    Ok(())
}

/// `TDIGEST.INFO key`
pub fn handle_info(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let fields = query_digest(context, keys, |digest| {
        let unmerged = digest.get_unmerged_count();
        Ok([
            (c"Compression", digest.compression()),
            (c"Capacity", digest.capacity()),
            (c"Merged nodes", digest.centroid_count() - unmerged),
            (c"Unmerged nodes", unmerged),
            (c"Merged weight", digest.get_observation_count() - unmerged),
            (c"Unmerged weight", unmerged),
            (c"Observations", digest.get_observation_count()),
            (c"Total compressions", digest.compression_count()),
            (c"Memory usage", digest.reported_bytes()),
        ])
    })?;
    context.reply().begin_map(fields.len());
    context.reply().send_named_counts(&fields);
    Ok(())
}
