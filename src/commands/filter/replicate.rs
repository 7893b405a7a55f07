//! The commands that writes to a filter replicate as, when they cannot replicate verbatim.

use super::FilterKind;
use crate::base::time::UnixMillis;
use crate::filter::Dump;
use crate::filter::dump::HEADER_ONLY_ITERATOR;
use crate::host::{AofWriter, CommandContext, PropagatedArg, PropagatedCommand, WriteKey};

pub static BF_ADVANCE: PropagatedCommand = PropagatedCommand::new(c"BF.ADVANCE");
pub static BF_LOADCHUNK: PropagatedCommand = PropagatedCommand::new(c"BF.LOADCHUNK");
pub static BF_MADD: PropagatedCommand = PropagatedCommand::new(c"BF.MADD");
pub static CF_ADVANCE: PropagatedCommand = PropagatedCommand::new(c"CF.ADVANCE");
pub static CF_INSERT: PropagatedCommand = PropagatedCommand::new(c"CF.INSERT");
pub static CF_LOADCHUNK: PropagatedCommand = PropagatedCommand::new(c"CF.LOADCHUNK");
pub static PEXPIREAT: PropagatedCommand = PropagatedCommand::new(c"PEXPIREAT");

/// Replicates the creation of the command's first key.
///
/// A creation depends on settings, the clock and a random seed. The empty filter's header records
/// all three, and RedisBloom can load it for its own layout.
pub fn replicate_creation(context: &CommandContext, kind: FilterKind, filter: &dyn Dump) {
    let header = filter.encode_header();
    context.replicate(
        kind.get_names().load_chunk_command,
        [
            PropagatedArg::Arg(&context.args()[0]),
            PropagatedArg::Integer(HEADER_ONLY_ITERATOR as u64),
            PropagatedArg::Bytes(&header),
        ],
    );
}

/// Replicates the insertion of `items` into the command's first key.
pub fn replicate_items<'a>(
    context: &'a CommandContext,
    kind: FilterKind,
    items: impl Iterator<Item = PropagatedArg<'a>>,
) {
    // Redis 6.2 accepts at most 2^20 arguments in a command, even from its primary.
    const MAX_ITEMS_PER_COMMAND: usize = 1 << 19;
    let (names, mut items) = (kind.get_names(), items.peekable());
    while items.peek().is_some() {
        let key = std::iter::once(PropagatedArg::Arg(&context.args()[0]));
        let prefix = key.chain(names.items_keyword.map(PropagatedArg::Bytes));
        context.replicate_list(
            names.insert_command,
            prefix.chain(items.by_ref().take(MAX_ITEMS_PER_COMMAND)),
        );
    }
}

/// Sets the expiry of the command's first key, and replicates that.
pub fn expire_at(context: &CommandContext, key: &mut WriteKey, deadline: UnixMillis) {
    key.set_expiry(deadline);
    context.replicate(
        &PEXPIREAT,
        [PropagatedArg::Arg(&context.args()[0]), PropagatedArg::Integer(deadline.0 as u64)],
    );
}

/// Writes a filter to a rewritten AOF.
pub fn rewrite(aof: &mut AofWriter, load_chunk: &PropagatedCommand, filter: &dyn Dump) {
    filter.for_each_chunk(&mut |iterator, chunk| {
        aof.emit(
            load_chunk.name(),
            &[PropagatedArg::Integer(iterator as u64), PropagatedArg::Bytes(chunk)],
        );
    });
}
