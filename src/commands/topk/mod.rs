//! The `TOPK.*` commands: the most frequent items. The error texts match RedisBloom.

mod handlers;

use std::ffi::CStr;

use super::filter::settings::LAYOUT;
use super::group::CommandGroup;
use super::persistence::{Persistent, declare_data_type};
use super::sketch;
use super::write_origin::MAX_FILTER_BYTES;
use crate::args::ArgSpec;
use crate::host::{Access, Command, CommandEntry, TypeEntry};
use crate::sketch::TopK;

declare_data_type!(TopKType: TopK);

impl Persistent for TopK {
    type DataType = TopKType;
    const TYPE_NAME: &'static CStr = c"TopK-TYPE";
    const VERSION: i32 = 0;
}

pub(super) static COMMAND_GROUP: CommandGroup = CommandGroup {
    name: "topk",
    acl_category: c"topk",
    replaces_redisbloom: true,
    commands: COMMANDS,
    types: &[TypeEntry::of::<TopKType>()],
    settings: &[&LAYOUT, &MAX_FILTER_BYTES],
    jobs: &[],
    info: |info| sketch::write_info::<TopK>(info, c"topk_sketches", c"topk_bytes"),
};

const KEY: ArgSpec = ArgSpec::KEY;
const ITEM: ArgSpec = ArgSpec::string(c"item");
const INCREMENT: ArgSpec = ArgSpec::block(c"items", &[ITEM, ArgSpec::integer(c"increment")]);
const PARAMETERS: ArgSpec = ArgSpec::block(
    c"params",
    &[ArgSpec::integer(c"width"), ArgSpec::integer(c"depth"), ArgSpec::double(c"decay")],
);

const COMMANDS: &[CommandEntry] = crate::commands![
    Command::new(c"topk.reserve", handlers::handle_reserve, -3, Access::Write)
        .summary(c"Creates a list of the k most frequent items.")
        .complexity(c"O(k)")
        .syntax(|| vec![KEY, ArgSpec::integer(c"topk"), PARAMETERS.optional()]),
    Command::new(c"topk.add", handlers::handle_add, -3, Access::Write)
        .returns_stored_data()
        .summary(c"Counts items, and returns those that they evicted from the list.")
        .complexity(c"O(N*(D+log(k))), for N items and a depth of D")
        .syntax(|| vec![KEY, ITEM.repeated()]),
    Command::new(c"topk.incrby", handlers::handle_increment, -4, Access::Write)
        .returns_stored_data()
        .slow()
        .summary(
            c"Increments the counts of items, and returns those that they evicted from the list."
        )
        .complexity(c"O(N*(D*I+log(k))) at worst, for N items, a depth of D and increments of I")
        .syntax(|| vec![KEY, INCREMENT.repeated()]),
    Command::new(c"topk.query", handlers::handle_query, -3, Access::Read)
        .summary(c"Returns whether each item is on the list.")
        .complexity(c"O(N), for N items")
        .syntax(|| vec![KEY, ITEM.repeated()]),
    Command::new(c"topk.count", handlers::handle_count, -3, Access::Read)
        .summary(c"Returns the estimated counts of items.")
        .complexity(c"O(N*D), for N items and a depth of D")
        .syntax(|| vec![KEY, ITEM.repeated()]),
    Command::new(c"topk.list", handlers::handle_list, -2, Access::Read)
        .slow()
        .summary(c"Returns the listed items, the most frequent first.")
        .complexity(c"O(k*log(k))")
        .syntax(|| vec![KEY, ArgSpec::flag(c"WITHCOUNT").optional()]),
    Command::new(c"topk.info", handlers::handle_info, 2, Access::Read)
        .summary(c"Returns a top-k's k, width, depth and decay.")
        .syntax(|| vec![KEY]),
];
