//! `BF.MERGE`.
//!
//! The result depends only on the filters, so the command replicates verbatim.

use std::fmt::Arguments;

use crate::args::{ArgSpec, ArgType, Error, Result, parse_u64};
use crate::base::time::DurationMillis;
use crate::commands::filter::FilterKind::Bloom;
use crate::commands::filter::definitions::find_default_options;
use crate::commands::filter::layouts::get_loaded_filter;
use crate::commands::filter::lookup::get_filter_for_lookup;
use crate::commands::filter::replicate::{PEXPIREAT, expire_at};
use crate::commands::sketch::replicate_and_notify;
use crate::commands::write_origin::WriteOrigin;
use crate::filter::blocked::Blocked;
use crate::filter::elastic::Elastic;
use crate::filter::redisbloom::RedisBloom;
use crate::filter::{Layout, MergeableFilter};
use crate::host::{CommandContext, Keyspace, OwnedValue, ReadKey, Value, WriteKey, clock};

/// Bounds the temporary memory of a merge, which buffers a part of every source.
const MAX_SOURCES: u64 = 1024;

pub fn build_syntax() -> Vec<ArgSpec> {
    vec![
        ArgSpec::new(c"destination", ArgType::Key(0)),
        ArgSpec::integer(c"numkeys"),
        ArgSpec::new(c"source", ArgType::Key(1)).repeated(),
    ]
}

/// `numkeys source [source ...]`
pub fn parse_sources<A: AsRef<[u8]>>(args: &[A]) -> Result<&[A]> {
    let (count, names) = args.split_first().ok_or(Error::Arity)?;
    let count = parse_u64(count.as_ref()).filter(|count| (1..=MAX_SOURCES).contains(count));
    let count = count.ok_or(c"ERR numkeys must be an integer from 1 to 1024")?;
    (count == names.len() as u64).then_some(names).ok_or_else(|| {
        let source_count = names.len();
        Error::from_format(format_args!(
            "ERR numkeys is {count}, but {source_count} sources follow"
        ))
    })
}

/// `BF.MERGE destination numkeys source [source ...]`
pub fn handle_merge(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let names = parse_sources(&context.args()[1..])?;
    let (mut destination, sources) = keys.open_for_merge(&context.args()[0], names);
    // The filter that the others are compared with.
    let reference = match sources[0].as_ref() {
        Some(first_source) if !destination.exists() => first_source,
        _ => &destination,
    };
    get_filter_for_lookup(context, &destination, Bloom)?;
    for (number, source) in (1..).zip(&sources) {
        get_loaded_filter(source.as_ref().unwrap_or(&destination), Bloom)?.ok_or_else(|| {
            Error::from_format(format_args!("ERR not found: source {number} does not exist"))
        })?;
    }
    let ttl = if destination.exists() { None } else { get_default_ttl(context)? };
    let has_changed = match get_layout_name(reference) {
        Elastic::NAME => merge_filters::<Elastic>(context, &mut destination, &sources)?,
        Blocked::NAME => merge_filters::<Blocked>(context, &mut destination, &sources)?,
        _ => {
            return Err(
                c"ERR the redisbloom layout cannot be merged; use LAYOUT elastic or blocked".into(),
            );
        }
    };
    if has_changed {
        replicate_and_notify(context, c"bf.merge");
    }
    if let Some(ttl) = ttl {
        expire_at(context, &mut destination, clock::get_wall_time() + ttl);
    }
    context.reply().send_ok();
    Ok(())
}

/// Returns the TTL that the definitions file gives a new destination. Its other parameters are
/// those of the sources.
fn get_default_ttl(context: &CommandContext) -> Result<Option<DurationMillis>> {
    let defaults = find_default_options(context).unwrap_or_default();
    if defaults.window.is_some() {
        return Err(
            c"ERR the definitions file gives the destination a WINDOW, so it cannot be merged"
                .into(),
        );
    }
    if defaults.ttl.is_some() {
        context.check_propagatable(&PEXPIREAT)?;
    }
    Ok(defaults.ttl)
}

/// `key` must hold a `BF.*` filter.
fn get_layout_name(key: &ReadKey) -> &'static str {
    let name = key.get::<Elastic>().map(|_| Elastic::NAME);
    name.or(key.get::<Blocked>().map(|_| Blocked::NAME)).unwrap_or(RedisBloom::NAME)
}

/// Returns whether `destination` was created or changed. It holds an `L`, or else the first source
/// does. A source is `None` if it is the destination.
fn merge_filters<L: MergeableFilter + Value>(
    context: &CommandContext,
    destination: &mut WriteKey,
    sources: &[Option<ReadKey>],
) -> Result<bool> {
    let (mut filters, mut reference) = (Vec::new(), destination.get::<L>());
    if reference.is_some_and(|filter| filter.window().is_some()) {
        return Err(c"ERR the destination has a WINDOW, so it cannot be merged".into());
    }
    for (number, source) in (1..).zip(sources) {
        let Some(source) = source else { continue };
        let filter = check_source(source, number, reference)?;
        reference.get_or_insert(filter);
        filters.push(filter);
    }
    let origin = WriteOrigin::Command(context);
    let template = filters.first().copied();
    // A repeated source adds nothing, and must cost nothing.
    filters.sort_unstable_by_key(|&filter| std::ptr::from_ref(filter));
    filters.dedup_by_key(|filter| std::ptr::from_ref(*filter));
    if let Some(filter) = destination.get_mut::<L>() {
        return Ok(filter.merge(&filters, &origin)?);
    }
    let mut filter =
        template.expect("a source is not the missing destination").create_empty_copy(&origin)?;
    filter.merge(&filters, &origin)?;
    destination.set_value(OwnedValue::new(filter));
    Ok(true)
}

/// The filter of source `number`, if it can be merged with `reference`.
fn check_source<'k, L: MergeableFilter + Value>(
    source: &'k ReadKey,
    number: usize,
    reference: Option<&L>,
) -> Result<&'k L> {
    let build_error = |difference: Arguments| {
        Error::from_format(format_args!("ERR source {number} cannot be merged: {difference}"))
    };
    let filter = source.get::<L>().ok_or_else(|| {
        let (actual, expected) = (get_layout_name(source), <L as Layout>::NAME);
        build_error(format_args!("its LAYOUT is {actual}, not {expected}"))
    })?;
    let (actual, expected) =
        (filter.get_merge_params(), reference.unwrap_or(filter).get_merge_params());
    Err(if filter.window().is_some() {
        build_error(format_args!("it has a WINDOW"))
    } else if actual.error_rate != expected.error_rate {
        build_error(format_args!(
            "its error rate is {}, not {}",
            actual.error_rate, expected.error_rate
        ))
    } else if actual.capacity != expected.capacity {
        build_error(format_args!("its capacity is {}, not {}", actual.capacity, expected.capacity))
    } else if actual.seed != expected.seed {
        build_error(format_args!("its SEED differs; create all the filters with the same SEED"))
    } else {
        return Ok(filter);
    })
}
