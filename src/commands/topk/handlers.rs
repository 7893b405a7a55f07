//! The `TOPK.*` handlers.

use std::ffi::CStr;

use smallvec::SmallVec;

use crate::args::{Error, Result, is_keyword, parse_f64, parse_u64};
use crate::commands::filter::settings::is_redisbloom_layout;
use crate::commands::sketch::{replicate_and_notify, to_size_error_reply};
use crate::commands::write_origin::WriteOrigin;
use crate::host::{
    Arg, CommandContext, Keyspace, OwnedValue, PropagatedArg, PropagatedCommand, ReadKey,
};
use crate::sketch::{Dimensions, SizeError, TopK};

const KEY_NOT_FOUND: &CStr = c"ERR TopK: key does not exist";
const DEFAULT_DEPTH: u32 = 7;
const DEFAULT_DECAY: f64 = 0.9;
const MAX_INCREMENT: u64 = 100_000;

static RESERVE: PropagatedCommand = PropagatedCommand::new(c"TOPK.RESERVE");

/// RedisBloom and 2.0 use a width of 8 for every `k`, and replicate the command without it.
fn choose_default_width(context: &CommandContext, k: u32) -> u32 {
    const REDISBLOOM_WIDTH: u32 = 8;
    const COLUMNS_PER_ENTRY: u32 = 8;
    match context.must_obey_client() || is_redisbloom_layout() {
        true => REDISBLOOM_WIDTH,
        false => k.saturating_mul(COLUMNS_PER_ENTRY),
    }
}

fn parse_dimension(arg: &Arg, error_reply: &'static CStr) -> Result<u32> {
    let number = parse_u64(arg.as_ref()).and_then(|number| u32::try_from(number).ok());
    Ok(number.filter(|&number| number > 0).ok_or(error_reply)?)
}

/// `TOPK.RESERVE key k [width depth decay]`
pub fn handle_reserve(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let [name, k, parameters @ ..] = context.args() else { return Err(Error::Arity) };
    if !matches!(parameters.len(), 0 | 3) {
        return Err(Error::Arity);
    }
    let mut key = keys.open_for_write(name);
    if key.exists() {
        return Err(c"ERR TopK: key already exists".into());
    }
    let k = parse_dimension(k, c"ERR TopK: invalid k")?;
    let (width, depth, decay) = match parameters {
        [width, depth, decay] => (
            parse_dimension(width, c"ERR TopK: invalid width")?,
            parse_dimension(depth, c"ERR TopK: invalid depth")?,
            parse_f64(decay.as_ref())
                .filter(|&decay| TopK::is_valid_decay(decay))
                .ok_or(c"ERR TopK: invalid decay value. must be '<= 1' & '> 0'")?,
        ),
        _ => (choose_default_width(context, k), DEFAULT_DEPTH, DEFAULT_DECAY),
    };
    context.check_propagatable(&RESERVE)?;
    let origin = WriteOrigin::Command(context);
    let sketch = Dimensions::new(width.into(), depth.into())
        .ok_or(SizeError::Unaddressable)
        .and_then(|dimensions| TopK::new(k, dimensions, decay, &origin, origin.get_validation()))
        .map_err(|error| {
            to_size_error_reply(error, c"ERR Insufficient memory to create topk data structure")
        })?;
    key.set_value(OwnedValue::new(sketch));
    // The default width depends on a setting, so every parameter is replicated explicitly.
    let [k, width, depth] = [k, width, depth].map(|number| PropagatedArg::Integer(number.into()));
    let decay = format!("{decay:?}");
    context.replicate_list(
        &RESERVE,
        [PropagatedArg::Arg(name), k, width, depth, PropagatedArg::Bytes(decay.as_bytes())],
    );
    context.notify_keyspace_event(name, c"topk.reserve");
    context.reply().send_ok();
    Ok(())
}

/// `TOPK.ADD key item [item ...]`
pub fn handle_add(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let mut key = keys.open_for_write(&context.args()[0]);
    let sketch = key.value_mut::<TopK>()?.ok_or(KEY_NOT_FOUND)?;
    add_and_reply(context, sketch, context.args()[1..].iter(), std::iter::repeat(1));
    Ok(())
}

/// `TOPK.INCRBY key item increment [item increment ...]`
pub fn handle_increment(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (pairs, []) = context.args()[1..].as_chunks() else { return Err(Error::Arity) };
    let mut key = keys.open_for_write(&context.args()[0]);
    let sketch = key.value_mut::<TopK>()?.ok_or(KEY_NOT_FOUND)?;
    let parse_amount =
        |[_, arg]: &[Arg; 2]| parse_u64(arg.as_ref()).filter(|&amount| amount <= MAX_INCREMENT);
    let amounts: SmallVec<u32, 128> =
        pairs.iter().map_while(parse_amount).map(|amount| amount as u32).collect();
    // RedisBloom applies the pairs before a bad one, and replicates the whole command.
    if amounts.len() < pairs.len() && !context.must_obey_client() {
        return Err(c"ERR TopK: increment must be an integer greater or equal to 0 and smaller or equal to 100,000".into());
    }
    add_and_reply(
        context,
        sketch,
        pairs[..amounts.len()].iter().map(|[item, _]| item),
        amounts.iter().copied(),
    );
    Ok(())
}

#[inline]
fn add_and_reply<'a>(
    context: &CommandContext,
    sketch: &mut TopK,
    items: impl Iterator<Item = &'a Arg>,
    amounts: impl Iterator<Item = u32>,
) {
    let mut evicted = SmallVec::<_, 128>::new();
    sketch.add(items.map(Arg::as_ref), amounts, |name| evicted.push(name));
    replicate_and_notify(context, c"topk.add");
    context.reply().begin_array(evicted.len());
    evicted.iter().for_each(|name| context.reply().send_bytes_or_null(name.as_deref()));
}

fn get_sketch<'k>(key: &'k ReadKey) -> Result<&'k TopK> {
    Ok(key.value()?.ok_or(KEY_NOT_FOUND)?)
}

/// `TOPK.QUERY key item [item ...]`
pub fn handle_query(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let key = keys.open_for_read(&context.args()[0]);
    let sketch = get_sketch(&key)?;
    let results: SmallVec<bool, 128> =
        context.args()[1..].iter().map(|item| sketch.contains(item.as_ref())).collect();
    context.reply().begin_array(results.len());
    context.reply().send_booleans(results.iter().copied());
    Ok(())
}

/// `TOPK.COUNT key item [item ...]`
pub fn handle_count(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (key, mut estimates) =
        (keys.open_for_read(&context.args()[0]), SmallVec::<u32, 128>::new());
    get_sketch(&key)?
        .estimate(context.args()[1..].iter().map(Arg::as_ref), |estimate| estimates.push(estimate));
    context.reply().begin_array(estimates.len());
    estimates.iter().for_each(|&estimate| context.reply().send_i64(estimate.into()));
    Ok(())
}

/// `TOPK.LIST key [WITHCOUNT]`
pub fn handle_list(context: &CommandContext, keys: &mut Keyspace) -> Result {
    // RedisBloom accepts any prefix of the keyword.
    let is_keyword_prefix =
        |arg: &[u8]| b"WITHCOUNT".get(..arg.len()).is_some_and(|start| is_keyword(arg, start));
    let with_counts = match &context.args()[1..] {
        [] => false,
        [arg] if is_keyword_prefix(arg.as_ref()) => true,
        [_] => return Err(c"ERR WITHCOUNT keyword expected".into()),
        _ => return Err(Error::Arity),
    };
    let key = keys.open_for_read(&context.args()[0]);
    let list = get_sketch(&key)?.list();
    context.reply().begin_array(list.len() * (1 + usize::from(with_counts)));
    for (name, count) in list {
        context.reply().send_bytes(name);
        if with_counts {
            context.reply().send_i64(count.into());
        }
    }
    Ok(())
}

/// `TOPK.INFO key`
pub fn handle_info(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let key = keys.open_for_read(&context.args()[0]);
    let sketch = get_sketch(&key)?;
    let dimensions = sketch.dimensions();
    context.reply().begin_map(4);
    context.reply().send_named_counts(&[
        (c"k", sketch.k() as u64),
        (c"width", dimensions.width()),
        (c"depth", dimensions.depth()),
    ]);
    context.reply().send_status(c"decay");
    context.reply().send_f64(sketch.decay());
    Ok(())
}
