//! The `CMS.*` commands: count-min sketches. As in RedisBloom, whose errors these are, the key is
//! checked before the other arguments.

mod handlers;
mod merge;

use std::ffi::CStr;

use super::filter::settings::LAYOUT;
use super::group::CommandGroup;
use super::persistence::{Persistent, declare_data_type};
use super::sketch;
use super::write_origin::MAX_FILTER_BYTES;
use crate::args::{ArgSpec, ArgType};
use crate::host::{Access, Command, CommandEntry, KeyArgs, TypeEntry};
use crate::sketch::CountMin;

declare_data_type!(CountMinType: CountMin);

impl Persistent for CountMin {
    type DataType = CountMinType;
    const TYPE_NAME: &'static CStr = c"CMSk-TYPE";
    const VERSION: i32 = 0;
    const MAX_READABLE_VERSION: i32 = 1;
}

pub(super) static COMMAND_GROUP: CommandGroup = CommandGroup {
    name: "cms",
    acl_category: c"cms",
    replaces_redisbloom: true,
    commands: COMMANDS,
    types: &[TypeEntry::of::<CountMinType>()],
    settings: &[&LAYOUT, &MAX_FILTER_BYTES],
    jobs: &[],
    info: |info| sketch::write_info::<CountMin>(info, c"cms_sketches", c"cms_bytes"),
};

const KEY: ArgSpec = ArgSpec::KEY;
const ITEM: ArgSpec = ArgSpec::string(c"item");
const CELL_SIZE: ArgSpec = ArgSpec::integer(c"bytes").with_token(c"CELL_SIZE").optional();
const INCREMENT: ArgSpec = ArgSpec::block(c"items", &[ITEM, ArgSpec::integer(c"increment")]);

const COMMANDS: &[CommandEntry] = crate::commands![
    Command::new(c"cms.initbydim", handlers::handle_create_by_dimensions, -4, Access::Write)
        .summary(c"Creates a count-min sketch of a given width and depth.")
        .syntax(|| vec![KEY, ArgSpec::integer(c"width"), ArgSpec::integer(c"depth"), CELL_SIZE]),
    Command::new(c"cms.initbyprob", handlers::handle_create_by_error, -4, Access::Write)
        .summary(
            c"Creates a count-min sketch for a given error, and the probability of exceeding it."
        )
        .syntax(|| vec![
            KEY,
            ArgSpec::double(c"error"),
            ArgSpec::double(c"probability"),
            CELL_SIZE
        ]),
    Command::new(c"cms.incrby", handlers::handle_increment, -4, Access::Write)
        .returns_stored_data()
        .summary(c"Changes the counts of items, and returns their new estimates.")
        .complexity(c"O(N*D), for N items and a depth of D")
        .syntax(|| vec![KEY, INCREMENT.repeated()]),
    Command::new(c"cms.query", handlers::handle_query, -3, Access::Read)
        .summary(c"Returns the estimated counts of items.")
        .complexity(c"O(N*D), for N items and a depth of D")
        .syntax(|| vec![KEY, ITEM.repeated()]),
    Command::new(c"cms.merge", merge::handle_merge, -4, Access::Write)
        .keys(KeyArgs::FirstAndCounted)
        .slow()
        .summary(c"Replaces a sketch by the weighted sum of sketches.")
        .complexity(c"O(N*C), for N sources of C counters")
        .syntax(|| vec![
            ArgSpec::new(c"destination", ArgType::Key(0)),
            ArgSpec::integer(c"numkeys"),
            ArgSpec::new(c"source", ArgType::Key(1)).repeated(),
            ArgSpec::integer(c"weight").with_token(c"WEIGHTS").repeated().optional(),
        ]),
    Command::new(c"cms.info", handlers::handle_info, 2, Access::Read)
        .summary(c"Returns a sketch's width, depth and total count.")
        .syntax(|| vec![KEY]),
];
