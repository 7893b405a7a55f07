//! Module loading: the command groups, their selection, and the load arguments.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::group::CommandGroup;
use super::{bf, cf, cl, cms, definitions, rl, tdigest, topk};
use crate::args::{ArgIter, is_keyword};
use crate::host::{Arg, InfoSection, Loader, MainThread, MaintenanceJob, Module, Setting};

static COMMAND_GROUPS: [&CommandGroup; 7] = [
    &bf::COMMAND_GROUP,
    &cf::COMMAND_GROUP,
    &cms::COMMAND_GROUP,
    &topk::COMMAND_GROUP,
    &tdigest::COMMAND_GROUP,
    &rl::COMMAND_GROUP,
    &cl::COMMAND_GROUP,
];

/// A bit mask of the enabled command groups.
static COMMANDS: Setting = Setting {
    load_only: true,
    format: |_| get_enabled_groups().map(|group| group.name).collect::<Vec<_>>().join(","),
    ..Setting::new(
        c"commands",
        u64::MAX,
        parse_group_mask,
        "must be one or more of bf, cf, cms, topk, tdigest, rl and cl, joined by commas",
    )
};

fn parse_group_mask(text: &[u8]) -> Option<u64> {
    text.split(|&byte| byte == b',').try_fold(0, |mask, name| {
        let index =
            COMMAND_GROUPS.iter().position(|group| is_keyword(name.trim_ascii(), group.name))?;
        Some(mask | 1 << index)
    })
}

fn get_enabled_groups() -> impl Iterator<Item = &'static CommandGroup> {
    let is_enabled = |&(index, _): &(usize, _)| COMMANDS.get() >> index & 1 != 0;
    COMMAND_GROUPS.into_iter().enumerate().filter(is_enabled).map(|(_, group)| group)
}

/// Keeps the first item for each distinct `name`.
fn deduplicate<T, Name: PartialEq>(
    items: impl Iterator<Item = T>,
    name: impl Fn(&T) -> Name,
) -> Vec<T> {
    items.fold(Vec::new(), |mut unique, item| {
        if !unique.iter().any(|other| name(other) == name(&item)) {
            unique.push(item);
        }
        unique
    })
}

fn collect_settings(groups: impl Iterator<Item = &'static CommandGroup>) -> Vec<&'static Setting> {
    let settings = groups.flat_map(|group| group.settings.iter().copied());
    deduplicate([&COMMANDS].into_iter().chain(settings), |setting| setting.name)
}

/// Stores the settings in `args`, and returns the path of the definitions file.
pub fn apply_load_arguments(args: &[impl AsRef<[u8]>]) -> Result<Option<&Path>, String> {
    const DEFINITIONS_FILE: &CStr = c"definitions-file";
    let settings = collect_settings(COMMAND_GROUPS.into_iter());
    // A failed load may be tried again while this library's statics are still mapped.
    settings.iter().for_each(|setting| setting.reset());
    let (mut arg_iter, mut definitions_path) = (ArgIter::new(args), None);
    while let Some(arg) = arg_iter.next() {
        // RedisBloom's spellings, such as ERROR_RATE, differ by the underscore.
        let name = String::from_utf8_lossy(arg).replace('_', "-");
        let is_named = |known: &CStr| is_keyword(known.to_bytes(), &name);
        if is_named(DEFINITIONS_FILE) {
            let path = arg_iter
                .next()
                .ok_or(format!("the load argument {DEFINITIONS_FILE:?} needs a path"))?;
            definitions_path = Some(Path::new(OsStr::from_bytes(path)));
            continue;
        }
        let matches_name = |setting: &&&Setting| {
            is_named(setting.name) || setting.unprefixed_name.is_some_and(is_named)
        };
        let Some(setting) = settings.iter().find(matches_name) else {
            let known = settings.iter().map(|setting| setting.name).chain([DEFINITIONS_FILE]);
            let known: Vec<_> = known.map(CStr::to_string_lossy).collect();
            return Err(format!(
                "unknown load argument \"{}\"; use {}",
                arg.escape_ascii(),
                known.join(", ")
            ));
        };
        let result = arg_iter.next().ok_or("needs a value").and_then(|value| setting.set(value));
        result.map_err(|reason| format!("the load argument {:?} {reason}", setting.name))?;
    }
    Ok(definitions_path)
}

pub struct Bloomgate;

impl Module for Bloomgate {
    const VERSION: i32 = parse_version_part(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
        + parse_version_part(env!("CARGO_PKG_VERSION_MINOR")) * 100
        + parse_version_part(env!("CARGO_PKG_VERSION_PATCH"));

    const NAME_CONFLICT_HINT: &'static str = "Remove that module, or load Bloomgate with \
        `commands rl` (beside RedisBloom and redis-cell), `commands rl,cl` (beside RedisBloom) \
        or `commands bf,cf,cms,topk,tdigest,rl` (beside redis-cell).";

    fn configure(main_thread: MainThread, args: &[Arg]) -> Result<&'static CStr, String> {
        let result = definitions::load_definitions(main_thread, apply_load_arguments(args)?);
        result.map_err(|error| error.to_message())?;
        // Clients' test suites and RedisInsight look for those commands under RedisBloom's name.
        Ok(if get_enabled_groups().any(|group| group.replaces_redisbloom) { c"bf" } else { c"rl" })
    }

    fn register(loader: &Loader) -> Result<(), String> {
        // A disabled group registers no setting, since RedisBloom may own the unprefixed names.
        loader.register_settings(&collect_settings(get_enabled_groups()))?;
        for group in get_enabled_groups() {
            loader
                .register_commands(group.commands, loader.add_acl_category(group.acl_category)?)?;
        }
        loader.register_commands(definitions::COMMANDS, None)?;
        // A module that has a data type cannot be unloaded, so the types come last.
        let types =
            deduplicate(get_enabled_groups().flat_map(|group| group.types), |entry| entry.name());
        types.into_iter().try_for_each(|&entry| loader.register_data_type(entry))
    }

    fn write_info(info: &mut InfoSection) {
        COMMAND_GROUPS.iter().for_each(|group| (group.info)(info));
        definitions::write_info(info);
    }

    fn get_jobs() -> Vec<&'static MaintenanceJob> {
        deduplicate(get_enabled_groups().flat_map(|group| group.jobs.iter().copied()), |&job| {
            std::ptr::from_ref(job)
        })
    }
}

const fn parse_version_part(digits: &str) -> i32 {
    match i32::from_str_radix(digits, 10) {
        Ok(part) => part,
        Err(_) => panic!("Cargo's version parts are numbers"),
    }
}
