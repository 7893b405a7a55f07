//! The definition of a command group, such as `BF.*`.

use std::ffi::CStr;

use crate::host::{CommandEntry, InfoSection, MaintenanceJob, Setting, TypeEntry};

/// Groups can share types, settings and jobs. Each is registered once.
pub struct CommandGroup {
    /// The group's name in the `commands` setting.
    pub name: &'static str,
    pub acl_category: &'static CStr,
    /// Whether RedisBloom has these commands too.
    pub replaces_redisbloom: bool,
    pub commands: &'static [CommandEntry],
    pub types: &'static [TypeEntry],
    pub settings: &'static [&'static Setting],
    pub jobs: &'static [&'static MaintenanceJob],
    /// Writes the group's `INFO` fields, which are present even if the group is disabled.
    pub info: fn(&mut InfoSection),
}
