//! The `filter` lines of the definitions file, which apply to keys that do not exist.

use std::cell::RefCell;

use super::NOT_FOUND;
use super::create_options::CreateOptions;
use crate::args::Result;
use crate::base::glob::matches_glob;
use crate::host::{CommandContext, MainThread, MainThreadCell};

pub struct FilterDefinition {
    pub pattern: Box<[u8]>,
    pub options: CreateOptions,
    /// Whether only `RESERVE` may create the key, and other commands fail while it is missing.
    pub is_required: bool,
}

static DEFINITIONS: MainThreadCell<RefCell<Vec<FilterDefinition>>> =
    MainThreadCell::new(RefCell::new(Vec::new()));

pub fn replace_filter_definitions(main_thread: MainThread, definitions: Vec<FilterDefinition>) {
    DEFINITIONS.get(main_thread).replace(definitions);
}

/// Applies `read` to the first definition that matches the command's first key. A replayed command
/// has none, since its outcome must not depend on this node's file.
#[inline]
fn read_definition<T>(
    context: &CommandContext,
    read: impl FnOnce(&FilterDefinition) -> T,
) -> Option<T> {
    let definitions = DEFINITIONS.get(context.main_thread()).borrow();
    let is_match = |definition: &&FilterDefinition| {
        matches_glob(&definition.pattern, context.args()[0].as_ref())
    };
    definitions.iter().find(is_match).filter(|_| !context.must_obey_client()).map(read)
}

/// Must be called for a lookup or an add whose key is missing.
#[inline]
pub fn check_not_required(context: &CommandContext) -> Result {
    let is_required = read_definition(context, |definition| definition.is_required);
    if is_required == Some(true) { Err(NOT_FOUND.into()) } else { Ok(()) }
}

/// Returns the creation options that the definitions file gives the command's key.
#[inline]
pub fn find_default_options(context: &CommandContext) -> Option<CreateOptions> {
    read_definition(context, |definition| definition.options)
}
