//! redis-cell's command, `CL.THROTTLE`.

pub mod parse;
mod throttle;

use super::group::CommandGroup;
use crate::args::ArgSpec;
use crate::host::{Access, Command, CommandEntry};

pub(super) static COMMAND_GROUP: CommandGroup = CommandGroup {
    name: "cl",
    acl_category: c"ratelimit",
    replaces_redisbloom: false,
    commands: COMMANDS,
    types: &[],
    settings: &[],
    jobs: &[],
    info: |_| {},
};

const COMMANDS: &[CommandEntry] = crate::commands![
    Command::new(c"cl.throttle", throttle::handle_throttle, -5, Access::Write)
        .returns_stored_data()
        .summary(c"Limits calls with the generic cell rate algorithm, as redis-cell does.")
        .syntax(|| vec![
            ArgSpec::KEY,
            ArgSpec::integer(c"max_burst"),
            ArgSpec::integer(c"count"),
            ArgSpec::string(c"period"),
            ArgSpec::integer(c"quantity").optional(),
        ]),
];
