//! The definitions file, which names policies and classes of filters, and the `BLOOMGATE.*` commands.
//!
//! It is configuration, like an ACL file. Writes replicate their outcomes, so no replica needs it.

mod canonical;
mod file;
mod lines;
mod parse;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use file::{ParsedFile, parse_file, to_read_error};
use lines::split_lines;
pub use parse::Definitions;

use super::filter::definitions::replace_filter_definitions;
use super::rl::policies::replace_policies;
use super::rl::waiters::wake_all_waiters;
use crate::args::Result;
use crate::base::memory::free_lazily;
use crate::host::{
    Access, Command, CommandContext, CommandEntry, InfoSection, KeyArgs, Keyspace, MainThread,
    MainThreadCell,
};

struct FileState {
    path: RefCell<Option<PathBuf>>,
    canonical_text: RefCell<Vec<u8>>,
    checksum: Cell<u64>,
    /// Reloads are numbered from 1, in the order in which they start.
    last_started_reload: Cell<u64>,
    last_applied_reload: Cell<u64>,
}

static STATE: MainThreadCell<FileState> = MainThreadCell::new(FileState {
    path: RefCell::new(None),
    canonical_text: RefCell::new(Vec::new()),
    checksum: Cell::new(0),
    last_started_reload: Cell::new(0),
    last_applied_reload: Cell::new(0),
});

pub const COMMANDS: &[CommandEntry] = crate::commands![
    Command::new(c"bloomgate.reload", handle_reload, 1, Access::Admin)
        .keys(KeyArgs::None)
        .slow()
        .summary(c"Reads the definitions file again. If it has an error, nothing changes.")
        .complexity(c"O(N) where N is the size of the file"),
    Command::new(c"bloomgate.definitions", handle_definitions, 1, Access::Admin)
        .keys(KeyArgs::None)
        .slow()
        .summary(c"Lists the lines of the definitions file that are in force.")
        .complexity(c"O(N) where N is the size of the file"),
];

/// Replaces all definitions by those of the file at `path`, or by none.
pub fn load_definitions(main_thread: MainThread, path: Option<&Path>) -> Result {
    // `CONFIG SET dir` changes the working directory.
    let path = path.map(std::path::absolute).transpose().map_err(to_read_error)?;
    let file = path.as_deref().map(parse_file).transpose()?;
    replace_definitions(main_thread, file.unwrap_or_default());
    STATE.get(main_thread).path.replace(path);
    Ok(())
}

fn replace_definitions(main_thread: MainThread, file: ParsedFile) {
    let Definitions { policies, filters, canonical_text } = file.definitions;
    replace_policies(main_thread, policies);
    replace_filter_definitions(main_thread, filters);
    let state = STATE.get(main_thread);
    state.checksum.set(file.checksum);
    let previous_text = state.canonical_text.replace(canonical_text);
    let bytes = previous_text.len() as u64;
    free_lazily(previous_text, bytes);
}

/// `BLOOMGATE.RELOAD`
fn handle_reload(context: &CommandContext, _keys: &mut Keyspace) -> Result {
    let state = STATE.get(context.main_thread());
    let path = (state.path.borrow().clone())
        .ok_or(c"ERR there is no definitions file; give the load argument definitions-file")?;
    state.last_started_reload.update(|number| number + 1);
    let reload_number = state.last_started_reload.get();
    context.run_in_background(move || {
        let file = parse_file(&path);
        Box::new(move |main_thread| apply_reload(main_thread, reload_number, file?))
    })
}

fn apply_reload(main_thread: MainThread, reload_number: u64, file: ParsedFile) -> Result {
    let state = STATE.get(main_thread);
    // A file is blank while it is being overwritten, or after its generator has failed.
    if file.is_blank && !state.canonical_text.borrow().is_empty() {
        return Err(c"ERR the definitions file is empty, so it may be incomplete; to remove all definitions, leave a comment line in it".into());
    }
    // A reload inside `MULTI` or a script can overtake one that has read an older file.
    if reload_number > state.last_applied_reload.get() {
        state.last_applied_reload.set(reload_number);
        replace_definitions(main_thread, file);
        wake_all_waiters(main_thread);
    }
    Ok(())
}

/// `BLOOMGATE.DEFINITIONS`
fn handle_definitions(context: &CommandContext, _keys: &mut Keyspace) -> Result {
    let text = STATE.get(context.main_thread()).canonical_text.borrow();
    context.reply().begin_array(split_lines(&text).count());
    split_lines(&text).for_each(|(_, line)| context.reply().send_bytes(line));
    Ok(())
}

pub fn write_info(info: &mut InfoSection) {
    // 53 bits are exact in the double that a monitoring system stores.
    info.add_field(c"definitions_checksum", STATE.get(info.main_thread()).checksum.get() >> 11);
}
