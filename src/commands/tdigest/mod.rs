//! The `TDIGEST.*` commands: quantiles and ranks. As in RedisBloom, whose errors these are, the key
//! is checked before the other arguments.

mod parse;
mod read;
mod write;

use std::ffi::CStr;

use super::group::CommandGroup;
use super::persistence::{Persistent, declare_data_type};
use super::sketch;
use super::write_origin::MAX_FILTER_BYTES;
use crate::args::{ArgSpec, ArgType};
use crate::host::{Access, Command, CommandEntry, KeyArgs, TypeEntry};
use crate::sketch::TDigest;

declare_data_type!(TDigestType: TDigest);

impl Persistent for TDigest {
    type DataType = TDigestType;
    const TYPE_NAME: &'static CStr = c"TDIS-TYPE";
    const VERSION: i32 = 0;
}

pub(super) static COMMAND_GROUP: CommandGroup = CommandGroup {
    name: "tdigest",
    acl_category: c"tdigest",
    replaces_redisbloom: true,
    commands: COMMANDS,
    types: &[TypeEntry::of::<TDigestType>()],
    settings: &[&MAX_FILTER_BYTES],
    jobs: &[],
    info: |info| sketch::write_info::<TDigest>(info, c"tdigest_sketches", c"tdigest_bytes"),
};

const KEY: ArgSpec = ArgSpec::KEY;
const VALUES: ArgSpec = ArgSpec::double(c"value").repeated();
const RANKS: ArgSpec = ArgSpec::integer(c"rank").repeated();
const COMPRESSION: ArgSpec = ArgSpec::integer(c"compression").with_token(c"COMPRESSION").optional();
const QUERY_COMPLEXITY: &CStr = c"O(N*C), for N arguments and a compression of C";

const COMMANDS: &[CommandEntry] = crate::commands![
    Command::new(c"tdigest.create", write::handle_create, -2, Access::Write)
        .summary(c"Creates an empty t-digest.")
        .syntax(|| vec![KEY, COMPRESSION]),
    Command::new(c"tdigest.add", write::handle_add, -3, Access::Write)
        .slow()
        .summary(c"Adds values to a t-digest.")
        .complexity(c"O(N*log(C)+C), for N values and a compression of C")
        .syntax(|| vec![KEY, VALUES]),
    Command::new(c"tdigest.reset", write::handle_reset, 2, Access::WriteAllowOom)
        .summary(c"Empties a t-digest, keeping its compression and expiry.")
        .syntax(|| vec![KEY]),
    Command::new(c"tdigest.merge", write::handle_merge, -4, Access::Write)
        .keys(KeyArgs::FirstAndCounted)
        .slow()
        .summary(c"Merges t-digests into one.")
        .complexity(c"O(N*C*log(C)), for N sources and a compression of C")
        .syntax(|| vec![
            ArgSpec::new(c"destination", ArgType::Key(0)),
            ArgSpec::integer(c"numkeys"),
            ArgSpec::new(c"source", ArgType::Key(1)).repeated(),
            COMPRESSION,
            ArgSpec::flag(c"OVERRIDE").optional(),
        ]),
    Command::new(c"tdigest.min", read::handle_min, 2, Access::Read)
        .summary(c"Returns the lowest value.")
        .syntax(|| vec![KEY]),
    Command::new(c"tdigest.max", read::handle_max, 2, Access::Read)
        .summary(c"Returns the highest value.")
        .syntax(|| vec![KEY]),
    Command::new(c"tdigest.quantile", read::handle_quantile, -3, Access::Read)
        .summary(c"Estimates the value below which each given fraction of the values lies.")
        .complexity(QUERY_COMPLEXITY)
        .syntax(|| vec![KEY, ArgSpec::double(c"quantile").repeated()]),
    Command::new(c"tdigest.cdf", read::handle_cdf, -3, Access::Read)
        .summary(c"Estimates the fraction of the values that lies below each given one.")
        .complexity(QUERY_COMPLEXITY)
        .syntax(|| vec![KEY, VALUES]),
    Command::new(c"tdigest.rank", read::handle_rank, -3, Access::Read)
        .summary(c"Estimates how many values lie below each given one.")
        .complexity(QUERY_COMPLEXITY)
        .syntax(|| vec![KEY, VALUES]),
    Command::new(c"tdigest.revrank", read::handle_reverse_rank, -3, Access::Read)
        .summary(c"Estimates how many values lie above each given one.")
        .complexity(QUERY_COMPLEXITY)
        .syntax(|| vec![KEY, VALUES]),
    Command::new(c"tdigest.byrank", read::handle_by_rank, -3, Access::Read)
        .summary(c"Estimates the value at each rank, from the lowest.")
        .complexity(QUERY_COMPLEXITY)
        .syntax(|| vec![KEY, RANKS]),
    Command::new(c"tdigest.byrevrank", read::handle_by_reverse_rank, -3, Access::Read)
        .summary(c"Estimates the value at each rank, from the highest.")
        .complexity(QUERY_COMPLEXITY)
        .syntax(|| vec![KEY, RANKS]),
    Command::new(c"tdigest.trimmed_mean", read::handle_trimmed_mean, 4, Access::Read)
        .slow()
        .summary(c"Estimates the mean of the values between two quantiles.")
        .complexity(c"O(C), where C is the compression")
        .syntax(|| vec![
            KEY,
            ArgSpec::double(c"low_cut_quantile"),
            ArgSpec::double(c"high_cut_quantile")
        ]),
    Command::new(c"tdigest.info", read::handle_info, 2, Access::Read)
        .summary(c"Returns a t-digest's compression, nodes, observations and size.")
        .syntax(|| vec![KEY]),
];
