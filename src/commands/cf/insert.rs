//! The parsing and replies of the `CF.*` commands that create filters and insert items.

use super::{parse, replayed};
use crate::args::Result;
use crate::commands::filter::FilterKind::Deletable;
use crate::commands::filter::create::reserve_filter;
use crate::commands::filter::create_options::CreateOptions;
use crate::commands::filter::insert::insert_items;
use crate::filter::{FilterError, InsertMode};
use crate::host::{CommandContext, Keyspace};

/// `CF.RESERVE key capacity [BUCKETSIZE b] [MAXITERATIONS m] [EXPANSION e] [creation options]`
pub fn handle_reserve(context: &CommandContext, keys: &mut Keyspace) -> Result {
    let options = match context.must_obey_client() {
        true => replayed::parse_reserve(context.args())?,
        false => parse::parse_reserve(&context.args()[1..])?,
    };
    reserve_filter(context, keys, Deletable, options)
}

/// `CF.INSERT` and `CF.INSERTNX key [CAPACITY n] [NOCREATE] [creation options] ITEMS item [item ...]`
///
/// RedisBloom replicates these verbatim, including the items that a full filter rejected.
/// Insertion is deterministic, so a replay rejects the same items.
pub fn handle_insert(context: &CommandContext, keys: &mut Keyspace, mode: InsertMode) -> Result {
    let args = &context.args()[1..];
    let request = parse::parse_insert(args).or_else(|error| {
        if context.must_obey_client() { replayed::parse_insert(args) } else { Err(error) }
    })?;
    // A RedisBloom replica has none of these options.
    let CreateOptions { error_rate, window, ttl, seed, .. } = request.create_options;
    let can_replicate_verbatim = error_rate.is_none() && window.or(ttl).is_none() && seed.is_none();
    let result = insert_items(context, keys, Deletable, mode, &request, can_replicate_verbatim)?;

    // As in RedisBloom, a full filter gives -1, or false in a reply of RESP3 booleans. Any other
    // rejection gives an error at the item's index.
    let reply = context.reply();
    reply.begin_array(request.items.len());
    let uses_booleans = mode == InsertMode::Always && reply.is_resp3();
    let mut errors = result.errors.iter().peekable();
    for (index, is_new) in result.new_items.iter().enumerate() {
        match errors.next_if(|&&(error_index, _)| error_index == index) {
            None | Some((_, FilterError::Full)) if uses_booleans => reply.send_booleans([is_new]),
            None => reply.send_i64(is_new.into()),
            Some((_, FilterError::Full)) => reply.send_i64(-1),
            Some(&(_, error)) => reply.send_error(&Deletable.to_error_reply(error)),
        }
    }
    Ok(())
}
