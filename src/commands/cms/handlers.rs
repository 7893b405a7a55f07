//! The commands on one sketch.

use std::ffi::CStr;

use smallvec::SmallVec;

use crate::args::{Error, Result, is_keyword, parse_f64, parse_i64, parse_u64};
use crate::commands::filter::settings::is_redisbloom_layout;
use crate::commands::sketch::{replicate_and_notify, to_size_error_reply};
use crate::commands::write_origin::WriteOrigin;
use crate::host::{Arg, CommandContext, Keyspace, OwnedValue, PropagatedArg, PropagatedCommand};
use crate::sketch::{CellSize, CountMin, Dimensions, IncrementError};

pub const KEY_NOT_FOUND: &CStr = c"ERR CMS: key does not exist";

static INITBYDIM: PropagatedCommand = PropagatedCommand::new(c"CMS.INITBYDIM");

/// One element per item, stored inline for up to 128 items.
type PerItem<T> = SmallVec<T, 128>;

/// Whether RedisBloom 8.8 must be able to replay the command.
fn requires_redisbloom_compatibility(context: &CommandContext) -> bool {
    is_redisbloom_layout() && !context.must_obey_client()
}

/// `[CELL_SIZE bytes]`
fn parse_cell_size(context: &CommandContext, options: &[Arg]) -> Result<CellSize> {
    let [keyword, bytes] = options else { return Ok(CellSize::DEFAULT) };
    if !is_keyword(keyword.as_ref(), "CELL_SIZE") {
        return Err(c"ERR CMS: unknown argument".into());
    }
    let cell_size = parse_u64(bytes.as_ref()).and_then(CellSize::new);
    let cell_size = cell_size.ok_or(c"ERR CMS: CELL_SIZE must be 1, 2, 4 or 8")?;
    if cell_size != CellSize::DEFAULT && requires_redisbloom_compatibility(context) {
        return Err(c"ERR CMS: under layout redisbloom, CELL_SIZE must be 4; omit it, or change the layout setting".into());
    }
    Ok(cell_size)
}

/// `CMS.INITBYDIM key width depth [CELL_SIZE bytes]`
pub fn handle_create_by_dimensions(context: &CommandContext, keys: &mut Keyspace) -> Result {
    create(context, keys, |width, depth| {
        let parse_positive =
            |arg| parse_i64(arg).filter(|&number| number > 0).map(|number| number as u64);
        let width = parse_positive(width).ok_or(c"ERR CMS: invalid width")?;
        let depth = parse_positive(depth).ok_or(c"ERR CMS: invalid depth")?;
        Ok(Dimensions::new(width, depth))
    })
}

/// `CMS.INITBYPROB key error probability [CELL_SIZE bytes]`
pub fn handle_create_by_error(context: &CommandContext, keys: &mut Keyspace) -> Result {
    create(context, keys, |error, probability| {
        let parse_fraction = |arg| parse_f64(arg).filter(|&number| number > 0.0 && number < 1.0);
        let error = parse_fraction(error).ok_or(c"ERR CMS: invalid overestimation value")?;
        let probability = parse_fraction(probability).ok_or(c"ERR CMS: invalid prob value")?;
        Ok(CountMin::compute_dimensions(error, probability))
    })
}

fn create(
    context: &CommandContext,
    keys: &mut Keyspace,
    parse: impl FnOnce(&[u8], &[u8]) -> Result<Option<Dimensions>>,
) -> Result {
    let (name, options) = (&context.args()[0], &context.args()[3..]);
    if !matches!(options.len(), 0 | 2) {
        return Err(Error::Arity);
    }
    let mut key = keys.open_for_write(name);
    if key.exists() {
        return Err(c"ERR CMS: key already exists".into());
    }
    let dimensions = parse(context.args()[1].as_ref(), context.args()[2].as_ref())?;
    let dimensions = dimensions.filter(|dimensions| i64::try_from(dimensions.cell_count()).is_ok());
    let dimensions = dimensions.ok_or(c"ERR CMS: invalid init arguments")?;
    let cell_size = parse_cell_size(context, options)?;
    context.check_propagatable(&INITBYDIM)?;
    let origin = WriteOrigin::Command(context);
    let sketch = CountMin::new(dimensions, cell_size, &origin, origin.get_validation()).map_err(
        |error| to_size_error_reply(error, c"ERR CMS: Insufficient memory to create the key"),
    )?;
    key.set_value(OwnedValue::new(sketch));
    // Another machine's logarithm could give another depth.
    let arguments = [
        PropagatedArg::Arg(name),
        PropagatedArg::Integer(dimensions.width()),
        PropagatedArg::Integer(dimensions.depth()),
    ];
    // RedisBloom 8.8, which may be a replica, does not know `CELL_SIZE`.
    let options = options.iter().filter(|_| cell_size != CellSize::DEFAULT).map(PropagatedArg::Arg);
    context.replicate_list(&INITBYDIM, arguments.into_iter().chain(options));
    context.notify_keyspace_event(name, c"cms.init");
    context.reply().send_ok();
    Ok(())
}

/// `CMS.INCRBY key item increment [item increment ...]`
pub fn handle_increment(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (pairs, []) = context.args()[1..].as_chunks() else { return Err(Error::Arity) };
    let mut key = keys.open_for_write(&context.args()[0]);
    let sketch = key.value_mut::<CountMin>()?.ok_or(KEY_NOT_FOUND)?;
    let mut amounts = PerItem::new();
    for [_, amount] in pairs {
        match parse_i64(amount.as_ref()).ok_or(c"ERR CMS: Cannot parse number")? {
            ..0 if requires_redisbloom_compatibility(context) => {
                return Err(c"ERR CMS: Number cannot be negative".into());
            }
            i64::MIN => return Err(c"ERR CMS: invalid increment".into()),
            amount => amounts.push(amount),
        }
    }
    let mut results = PerItem::new();
    sketch
        .add(pairs.iter().map(|[item, _]| item.as_ref()), &amounts, |result| results.push(result));
    // An item that overflows a 4-byte counter is applied; with other errors it is not.
    let saturates = sketch.cell_size() == CellSize::DEFAULT;
    let is_applied = |result: &_| {
        matches!((result, saturates), (Ok(_), _) | (Err(IncrementError::Overflow), true))
    };
    if amounts.iter().zip(&results).any(|(&amount, result)| amount != 0 && is_applied(result)) {
        replicate_and_notify(context, c"cms.incrby");
    }
    context.reply().begin_array(results.len());
    for &result in &results {
        match result {
            Ok(estimate) => context.reply().send_i64(estimate),
            // The primary had the same result, and an error reply, even inside an array, would
            // trigger `propagation-error-behavior`.
            Err(_) if context.must_obey_client() => context.reply().send_null(),
            Err(IncrementError::Overflow) => {
                context.reply().send_error(&c"ERR CMS: INCRBY overflow".into())
            }
            Err(IncrementError::Underflow) => {
                context.reply().send_error(&c"ERR CMS: INCRBY underflow".into())
            }
        }
    }
    Ok(())
}

/// `CMS.QUERY key item [item ...]`
pub fn handle_query(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let (key, mut estimates) = (keys.open_for_read(&context.args()[0]), PerItem::new());
    let sketch = key.value::<CountMin>()?.ok_or(KEY_NOT_FOUND)?;
    sketch
        .estimate(context.args()[1..].iter().map(Arg::as_ref), |estimate| estimates.push(estimate));
    context.reply().begin_array(estimates.len());
    estimates.iter().for_each(|&estimate| context.reply().send_i64(estimate));
    Ok(())
}

/// `CMS.INFO key`
pub fn handle_info(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let key = keys.open_for_read(&context.args()[0]);
    let sketch = key.value::<CountMin>()?.ok_or(KEY_NOT_FOUND)?;
    // Clients that predate `cell_size` fail on unknown fields, so it is omitted at its default.
    let has_cell_size = sketch.cell_size() != CellSize::DEFAULT;
    context.reply().begin_map(3 + usize::from(has_cell_size));
    context.reply().send_named_counts(&[
        (c"width", sketch.dimensions().width()),
        (c"depth", sketch.dimensions().depth()),
    ]);
    context.reply().send_status(c"count");
    context.reply().send_i64(sketch.total());
    if has_cell_size {
        context.reply().send_named_counts(&[(c"cell_size", sketch.cell_size().bytes())]);
    }
    Ok(())
}
