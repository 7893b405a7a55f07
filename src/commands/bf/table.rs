//! The group's commands: the one source of registration, arity, key specs and `COMMAND DOCS`.

use super::parse::{CREATE_OPTIONS, ESTIMATE_OPTIONS};
use super::{describe, insert, merge};
use crate::args::ArgSpec;
use crate::commands::filter::FilterKind::{Bloom, Deletable};
use crate::commands::filter::insert::{get_rejected_call_count, insert_item};
use crate::commands::filter::layouts::{REDISBLOOM, sum_type_stats};
use crate::commands::filter::parse::INSERT_OPTIONS;
use crate::commands::filter::settings::bloom::{EXPANSION_FACTOR, INITIAL_SIZE};
use crate::commands::filter::settings::{ERROR_RATE, LAYOUT};
use crate::commands::filter::{
    NativeType, RedisBloomType, bulk, clear, dump, jobs, lookup, stats, window,
};
use crate::commands::group::CommandGroup;
use crate::commands::write_origin::MAX_FILTER_BYTES;
use crate::filter::InsertMode;
use crate::host::{Access, Command, CommandEntry, InfoSection, KeyArgs, TypeEntry, TypeStats};

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    name: "bf",
    acl_category: c"bloom",
    replaces_redisbloom: true,
    commands: COMMANDS,
    types: &[TypeEntry::of::<NativeType>(), TypeEntry::of::<RedisBloomType>()],
    settings: &[&ERROR_RATE, &INITIAL_SIZE, &EXPANSION_FACTOR, &LAYOUT, &MAX_FILTER_BYTES],
    jobs: &[&jobs::EXPIRE_GENERATIONS, &jobs::RECLAIM_MEMORY],
    info: write_info,
};

fn write_info(info: &mut InfoSection) {
    info.add_field(c"filters", sum_type_stats(Bloom, TypeStats::value_count));
    info.add_field(c"filter_bytes", sum_type_stats(Bloom, TypeStats::bytes));
    info.add_field(c"redisbloom_filters", (REDISBLOOM.get_type_stats)().value_count());
    info.add_field(c"adds_refused", get_rejected_call_count());
    info.add_field(c"memory_checks", crate::host::get_memory_check_count());
    let overfilled_counts =
        [Bloom, Deletable].map(|kind| sum_type_stats(kind, TypeStats::overfilled_count));
    info.add_field(c"filters_past_error_rate", overfilled_counts.iter().sum());
}

const KEY: ArgSpec = ArgSpec::KEY;
const ITEM: ArgSpec = ArgSpec::string(c"item");
const DATA: ArgSpec = ArgSpec::string(c"data");
const RATE: ArgSpec = ArgSpec::double(c"error_rate");
const CAPACITY: ArgSpec = ArgSpec::integer(c"capacity");
const ITERATOR: ArgSpec = ArgSpec::integer(c"iterator");

const COMMANDS: &[CommandEntry] = crate::commands![
    Command::new(c"bf.reserve", insert::handle_reserve, -4, Access::Write)
        .summary(c"Creates an empty filter.")
        .syntax(|| [vec![KEY, RATE, CAPACITY], CREATE_OPTIONS.to_arg_specs()].concat()),
    Command::new(
        c"bf.add",
        |context, keys| insert_item(context, keys, Bloom, InsertMode::IfAbsent),
        3,
        Access::Write
    )
    .summary(c"Adds an item, creating the filter if needed, and tells whether it was new.")
    .complexity(c"O(L), where L is the number of layers")
    .syntax(|| vec![KEY, ITEM]),
    Command::new(c"bf.madd", insert::handle_madd, -3, Access::Write)
        .summary(c"Adds items, creating the filter if needed, and tells which were new.")
        .complexity(c"O(N*L), for N items and L layers")
        .syntax(|| vec![KEY, ITEM.repeated()]),
    Command::new(c"bf.insert", insert::handle_insert, -4, Access::Write)
        .summary(c"Adds items, creating the filter with the given options if needed.")
        .complexity(c"O(N*L), for N items and L layers")
        .syntax(|| {
            let items = vec![ITEM.with_token(c"ITEMS").repeated()];
            [vec![KEY], INSERT_OPTIONS.to_arg_specs(), CREATE_OPTIONS.to_arg_specs(), items]
                .concat()
        }),
    Command::new(
        c"bf.bulkadd",
        |context, keys| bulk::insert_bulk(context, keys, Bloom),
        -4,
        Access::Write
    )
    .slow()
    .summary(c"Adds the records or lines of one string, and returns a bitmap of the new ones.")
    .complexity(c"O(N*L), for N items and L layers")
    .syntax(bulk::build_add_syntax),
    Command::new(
        c"bf.exists",
        |context, keys| lookup::query_item(context, keys, Bloom),
        3,
        Access::NondeterministicRead
    )
    .summary(c"Tells whether an item may have been added.")
    .complexity(c"O(L), where L is the number of layers")
    .syntax(|| vec![KEY, ITEM]),
    Command::new(
        c"bf.mexists",
        |context, keys| lookup::query_items(context, keys, Bloom),
        -3,
        Access::NondeterministicRead
    )
    .summary(c"Tells which items may have been added.")
    .complexity(c"O(N*L), for N items and L layers")
    .syntax(|| vec![KEY, ITEM.repeated()]),
    Command::new(
        c"bf.bulkexists",
        |context, keys| bulk::query_bulk(context, keys, Bloom),
        -4,
        Access::NondeterministicRead
    )
    .slow()
    .summary(c"Looks up the records or lines of one string, and returns a bitmap.")
    .complexity(c"O(N*L), for N items and L layers")
    .syntax(bulk::build_lookup_syntax),
    Command::new(
        c"bf.clear",
        |context, keys| clear::clear_filter(context, keys, Bloom),
        2,
        Access::WriteAllowOom
    )
    .slow()
    .summary(c"Empties a filter, keeping its parameters and expiry.")
    .complexity(c"O(L), where L is the number of layers")
    .syntax(|| vec![KEY]),
    Command::new(c"bf.merge", merge::handle_merge, -4, Access::Write)
        .keys(KeyArgs::FirstAndCounted)
        .slow()
        .summary(c"Adds the items of other filters to a filter, creating it if needed.")
        .complexity(c"O(N), where N is the total size of the sources")
        .syntax(merge::build_syntax),
    Command::new(c"bf.card", describe::handle_card, 2, Access::NondeterministicRead)
        .summary(c"Returns the number of items in a filter.")
        .complexity(c"O(L), where L is the number of layers")
        .syntax(|| vec![KEY]),
    Command::new(c"bf.info", describe::handle_info, -2, Access::NondeterministicRead)
        .summary(c"Returns a filter's capacity, size, layers, items and expansion.")
        .complexity(c"O(L), where L is the number of layers")
        .syntax(|| [vec![KEY], describe::INFO_SELECTORS.to_arg_specs()].concat()),
    Command::new(c"bf.debug", describe::handle_debug, 2, Access::NondeterministicRead)
        .summary(c"Describes each layer of a filter.")
        .complexity(c"O(L), where L is the number of layers")
        .syntax(|| vec![KEY]),
    Command::new(
        c"bf.stats",
        |context, keys| stats::report_stats(context, keys, Bloom),
        2,
        Access::NondeterministicRead
    )
    .slow()
    .summary(c"Returns a filter's current error rate, memory and maximum capacity.")
    .complexity(c"O(M), where M is the number of layers that the filter can reach")
    .syntax(|| vec![KEY]),
    Command::new(c"bf.estimate", describe::handle_estimate, -3, Access::Read)
        .keys(KeyArgs::None)
        .slow()
        .summary(c"Returns the statistics that a filter would have, without creating it.")
        .complexity(c"O(M), where M is the number of layers that the filter can reach")
        .syntax(|| {
            [vec![RATE, CAPACITY], ESTIMATE_OPTIONS.to_arg_specs(), CREATE_OPTIONS.to_arg_specs()]
                .concat()
        }),
    Command::new(
        c"bf.scandump",
        |context, keys| dump::scan_chunk(context, keys, Bloom),
        3,
        Access::Read
    )
    .slow()
    .summary(c"Returns the next chunk of a filter, for BF.LOADCHUNK.")
    .complexity(c"O(N), where N is the size of the chunk")
    .syntax(|| vec![KEY, ITERATOR]),
    Command::new(
        c"bf.loadchunk",
        |context, keys| dump::load_chunk(context, keys, Bloom),
        4,
        Access::Write
    )
    .slow()
    .summary(c"Loads a chunk that BF.SCANDUMP returned.")
    .complexity(c"O(N), where N is the size of the chunk")
    .syntax(|| vec![KEY, ITERATOR, DATA]),
    Command::new(
        c"bf.advance",
        |context, keys| window::handle_advance(context, keys, Bloom),
        -3,
        Access::Write
    )
    .slow()
    .summary(c"An internal command that replicates the rotation of a filter's window.")
    .complexity(c"O(L), where L is the number of layers")
    .syntax(window::build_advance_syntax),
];
