//! Reading a command's arguments. Nothing here calls the server, so parsers can be fuzzed.

mod duration;
mod error;
mod options;
mod parse;
mod syntax;

pub use duration::{INVALID_PERIOD, parse_duration};
pub use error::{Error, Result};
pub use options::{OptionTable, build_unknown_option_error};
pub use parse::{ArgIter, is_keyword, parse_f64, parse_i64, parse_memory_size, parse_u64};
pub use syntax::{ArgSpec, ArgType};
