//! The parsing and replies of the `BF.*` commands that create filters and insert items.

use super::{parse, replayed};
use crate::args::Result;
use crate::commands::filter::FilterKind::Bloom;
use crate::commands::filter::create::reserve_filter;
use crate::commands::filter::insert::insert_items;
use crate::commands::filter::parse::InsertRequest;
use crate::filter::InsertMode::IfAbsent;
use crate::filter::batch::InsertResult;
use crate::host::{CommandContext, Keyspace, Reply};

/// `BF.RESERVE key error_rate capacity [creation options]`
pub fn handle_reserve(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let options = match parse::parse_reserve(&context.args()[1..]) {
        Ok(options) if options.layout.is_some() => options,
        _ if context.must_obey_client() => replayed::parse_reserve(context.args())?,
        parsed => parsed?,
    };
    reserve_filter(context, keys, Bloom, options)
}

/// `BF.MADD key item [item ...]`
pub fn handle_madd(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let items = &context.args()[1..];
    let request = InsertRequest { create_options: Default::default(), may_create: true, items };
    send_results(context.reply(), &insert_items(context, keys, Bloom, IfAbsent, &request, true)?);
    Ok(())
}

/// `BF.INSERT key [CAPACITY n] [ERROR rate] [NOCREATE] [creation options] ITEMS item [item ...]`
pub fn handle_insert(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let args = &context.args()[1..];
    let request = match parse::parse_insert(args) {
        Ok(request) if request.create_options.layout.is_some() => request,
        _ if context.must_obey_client() => replayed::parse_insert(args)?,
        parsed => parsed?,
    };
    // It never replicates verbatim, because a replayed `BF.INSERT` is parsed as RedisBloom's.
    send_results(context.reply(), &insert_items(context, keys, Bloom, IfAbsent, &request, false)?);
    Ok(())
}

/// As in RedisBloom, the error of a rejected item is the last element of the reply.
fn send_results(reply: Reply, result: &InsertResult) {
    reply.begin_array(result.new_items.bits().len() + result.errors.len());
    reply.send_booleans(result.new_items.iter());
    result.errors.iter().for_each(|&(_, error)| reply.send_error(&error.into()));
}
