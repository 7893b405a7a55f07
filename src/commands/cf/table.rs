//! The group's commands: the one source of registration, arity, key specs and `COMMAND DOCS`.

use super::cuckoo_type::CuckooType;
use super::parse::list_reserve_options;
use super::{delete, describe, insert};
use crate::args::ArgSpec;
use crate::commands::filter::FilterKind::Deletable;
use crate::commands::filter::insert::insert_item;
use crate::commands::filter::layouts::{CUCKOO, sum_type_stats};
use crate::commands::filter::parse::INSERT_OPTIONS;
use crate::commands::filter::settings::cuckoo::{
    BUCKET_SIZE, EXPANSION_FACTOR, INITIAL_SIZE, MAX_EXPANSIONS, MAX_ITERATIONS,
};
use crate::commands::filter::settings::{ERROR_RATE, LAYOUT};
use crate::commands::filter::shared_options::SHARED_OPTIONS;
use crate::commands::filter::{NativeType, bulk, clear, dump, jobs, lookup, stats, window};
use crate::commands::group::CommandGroup;
use crate::commands::write_origin::MAX_FILTER_BYTES;
use crate::filter::InsertMode::{Always, IfAbsent};
use crate::host::{Access, Command, CommandEntry, InfoSection, TypeEntry, TypeStats};

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    name: "cf",
    acl_category: c"cuckoo",
    replaces_redisbloom: true,
    commands: COMMANDS,
    types: &[TypeEntry::of::<NativeType>(), TypeEntry::of::<CuckooType>()],
    settings: &[
        &ERROR_RATE,
        &LAYOUT,
        &MAX_FILTER_BYTES,
        &BUCKET_SIZE,
        &INITIAL_SIZE,
        &MAX_ITERATIONS,
        &EXPANSION_FACTOR,
        &MAX_EXPANSIONS,
    ],
    jobs: &[&jobs::EXPIRE_GENERATIONS, &jobs::RECLAIM_MEMORY],
    info: write_info,
};

fn write_info(info: &mut InfoSection) {
    info.add_field(c"cf_filters", sum_type_stats(Deletable, TypeStats::value_count));
    info.add_field(c"cf_filter_bytes", sum_type_stats(Deletable, TypeStats::bytes));
    info.add_field(c"cf_redisbloom_filters", (CUCKOO.get_type_stats)().value_count());
}

const KEY: ArgSpec = ArgSpec::KEY;
const ITEM: ArgSpec = ArgSpec::string(c"item");
const ITERATOR: ArgSpec = ArgSpec::integer(c"iterator");

fn build_insert_syntax() -> Vec<ArgSpec> {
    let items = vec![ITEM.with_token(c"ITEMS").repeated()];
    [vec![KEY], INSERT_OPTIONS.to_arg_specs(), SHARED_OPTIONS.to_arg_specs(), items].concat()
}

const COMMANDS: &[CommandEntry] = crate::commands![
    Command::new(c"cf.reserve", insert::handle_reserve, -3, Access::Write)
        .summary(c"Creates an empty filter that can delete.")
        .syntax(|| [vec![KEY, ArgSpec::integer(c"capacity")], list_reserve_options()].concat()),
    Command::new(
        c"cf.add",
        |context, keys| insert_item(context, keys, Deletable, Always),
        3,
        Access::Write
    )
    .summary(c"Adds a copy of an item, creating the filter if needed.")
    .complexity(c"O(L), where L is the number of layers")
    .syntax(|| vec![KEY, ITEM]),
    Command::new(
        c"cf.addnx",
        |context, keys| insert_item(context, keys, Deletable, IfAbsent),
        3,
        Access::Write
    )
    .summary(c"Adds an item unless it seems present, creating the filter if needed.")
    .complexity(c"O(L), where L is the number of layers")
    .syntax(|| vec![KEY, ITEM]),
    Command::new(
        c"cf.insert",
        |context, keys| insert::handle_insert(context, keys, Always),
        -4,
        Access::Write
    )
    .summary(c"Adds a copy of each item, creating the filter if needed.")
    .complexity(c"O(N*L), for N items and L layers")
    .syntax(build_insert_syntax),
    Command::new(
        c"cf.insertnx",
        |context, keys| insert::handle_insert(context, keys, IfAbsent),
        -4,
        Access::Write
    )
    .summary(c"Adds the items that do not seem present, creating the filter if needed.")
    .complexity(c"O(N*L), for N items and L layers")
    .syntax(build_insert_syntax),
    Command::new(
        c"cf.exists",
        |context, keys| lookup::query_item(context, keys, Deletable),
        3,
        Access::NondeterministicRead
    )
    .summary(c"Tells whether an item may be present.")
    .complexity(c"O(L), where L is the number of layers")
    .syntax(|| vec![KEY, ITEM]),
    Command::new(
        c"cf.mexists",
        |context, keys| lookup::query_items(context, keys, Deletable),
        -3,
        Access::NondeterministicRead
    )
    .summary(c"Tells which items may be present.")
    .complexity(c"O(N*L), for N items and L layers")
    .syntax(|| vec![KEY, ITEM.repeated()]),
    Command::new(
        c"cf.bulkadd",
        |context, keys| bulk::insert_bulk(context, keys, Deletable),
        -4,
        Access::Write
    )
    .slow()
    .summary(
        c"Adds a copy of each record or line of one string, and returns a bitmap of the new ones."
    )
    .complexity(c"O(N*L), for N items and L layers")
    .syntax(bulk::build_add_syntax),
    Command::new(
        c"cf.bulkexists",
        |context, keys| bulk::query_bulk(context, keys, Deletable),
        -4,
        Access::NondeterministicRead
    )
    .slow()
    .summary(c"Looks up the records or lines of one string, and returns a bitmap.")
    .complexity(c"O(N*L), for N items and L layers")
    .syntax(bulk::build_lookup_syntax),
    Command::new(
        c"cf.clear",
        |context, keys| clear::clear_filter(context, keys, Deletable),
        2,
        Access::WriteAllowOom
    )
    .slow()
    .summary(c"Empties a filter, keeping its parameters and expiry.")
    .complexity(c"O(L), where L is the number of layers")
    .syntax(|| vec![KEY]),
    Command::new(c"cf.count", describe::handle_count, 3, Access::NondeterministicRead)
        .summary(c"Returns how many copies of an item may be present.")
        .complexity(c"O(L), where L is the number of layers")
        .syntax(|| vec![KEY, ITEM]),
    Command::new(c"cf.del", delete::handle_del, 3, Access::WriteAllowOom)
        .summary(c"Deletes one copy of an item.")
        .complexity(c"O(L) amortized, where L is the number of layers")
        .syntax(|| vec![KEY, ITEM]),
    Command::new(c"cf.compact", delete::handle_compact, 2, Access::WriteAllowOom)
        .slow()
        .summary(c"Moves items into older layers, and frees the layers that end up empty.")
        .complexity(c"O(N*L), for N slots and L layers")
        .syntax(|| vec![KEY]),
    Command::new(c"cf.info", describe::handle_info, 2, Access::NondeterministicRead)
        .summary(c"Returns a filter's size, counts and parameters.")
        .syntax(|| vec![KEY]),
    Command::new(
        c"cf.stats",
        |context, keys| stats::report_stats(context, keys, Deletable),
        2,
        Access::NondeterministicRead
    )
    .slow()
    .summary(c"Returns a filter's current error rate, memory and maximum capacity.")
    .complexity(c"O(M), where M is the number of layers that the filter can reach")
    .syntax(|| vec![KEY]),
    Command::new(c"cf.debug", describe::handle_debug, 2, Access::NondeterministicRead)
        .summary(c"Describes a filter in one line.")
        .syntax(|| vec![KEY]),
    Command::new(
        c"cf.scandump",
        |context, keys| dump::scan_chunk(context, keys, Deletable),
        3,
        Access::Read
    )
    .slow()
    .summary(c"Returns the next chunk of a filter, for CF.LOADCHUNK.")
    .complexity(c"O(N), where N is the size of the chunk")
    .syntax(|| vec![KEY, ITERATOR]),
    Command::new(
        c"cf.loadchunk",
        |context, keys| dump::load_chunk(context, keys, Deletable),
        4,
        Access::Write
    )
    .slow()
    .summary(c"Loads a chunk that CF.SCANDUMP returned.")
    .complexity(c"O(N), where N is the size of the chunk")
    .syntax(|| vec![KEY, ITERATOR, ArgSpec::string(c"data")]),
    Command::new(
        c"cf.advance",
        |context, keys| window::handle_advance(context, keys, Deletable),
        -3,
        Access::Write
    )
    .slow()
    .summary(c"An internal command that replicates the rotation of a filter's window.")
    .syntax(window::build_advance_syntax),
];
