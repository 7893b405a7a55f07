//! `CMS.MERGE`.

use super::handlers::KEY_NOT_FOUND;
use crate::args::{Result, is_keyword, parse_i64};
use crate::commands::sketch::replicate_and_notify;
use crate::host::{Arg, CommandContext, Keyspace};
use crate::sketch::{CountMin, MergeError, MergeTerm};

/// The sources and their weights, from the arguments after the destination.
fn parse_sources(args: &[Arg]) -> Result<(&[Arg], Vec<i64>)> {
    let count = parse_i64(args[0].as_ref()).ok_or(c"ERR CMS: invalid numkeys")?;
    let count = usize::try_from(count).ok().filter(|&count| count > 0);
    let count = count.ok_or(c"ERR CMS: Number of keys must be positive")?;
    let is_weights = |arg: &Arg| is_keyword(arg.as_ref(), "WEIGHTS");
    match args[1..].split_at_checked(count) {
        Some((sources, [])) => Ok((sources, vec![1; count])),
        Some((sources, [keyword, weights @ ..]))
            if is_weights(keyword) && weights.len() == count =>
        {
            let weights: Option<_> =
                weights.iter().map(|weight| parse_i64(weight.as_ref())).collect();
            Ok((sources, weights.ok_or(c"ERR CMS: invalid weight value")?))
        }
        _ if args.iter().any(is_weights) => Err(c"ERR CMS: wrong number of keys/weights".into()),
        _ => Err(c"ERR CMS: wrong number of keys".into()),
    }
}

/// `CMS.MERGE destination numkeys source [source ...] [WEIGHTS weight [weight ...]]`
pub fn handle_merge(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let parsed = parse_sources(&context.args()[1..]);
    let names = parsed.as_ref().map_or(&[][..], |(names, _)| names);
    let (mut key, sources) = keys.open_for_merge(&context.args()[0], names);
    let sketch = key.value_mut::<CountMin>()?.ok_or(KEY_NOT_FOUND)?;
    let mut terms = Vec::new();
    for (source, weight) in sources.iter().zip(parsed?.1) {
        let source = match source {
            Some(key) => Some(key.value::<CountMin>()?.ok_or(KEY_NOT_FOUND)?),
            None => None,
        };
        terms.push(MergeTerm { source, weight });
    }
    sketch.merge(&terms).map_err(|error| match error {
        MergeError::DimensionsMismatch => c"ERR CMS: width/depth is not equal",
        MergeError::CellSizeMismatch => c"ERR CMS: cell size is not equal",
        MergeError::Overflow => c"ERR CMS: MERGE overflow",
    })?;
    replicate_and_notify(context, c"cms.merge");
    context.reply().send_ok();
    Ok(())
}
