//! Commands: their declaration, their registration with the server, and calls to their handlers.

mod definition;
mod dispatch;
mod registration;
mod syntax;

pub use definition::{Access, Command, CommandDefinition, CommandEntry, Handler, KeyArgs};
pub(super) use registration::register;
