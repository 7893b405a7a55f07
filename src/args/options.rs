//! A command's keyword options, declared once for its parser, its errors and `COMMAND DOCS`.

use std::ffi::CStr;

use super::error::Error;
use super::parse::is_keyword;
use super::syntax::ArgSpec;

/// Each option's id for the parser, and its `COMMAND DOCS` spec.
pub struct OptionTable<Id: 'static>(pub &'static [(Id, ArgSpec)]);

impl<Id: Copy> OptionTable<Id> {
    /// Inlined with a constant table, the search compiles to comparisons of the length.
    #[inline(always)]
    pub fn find(&self, arg: &[u8]) -> Option<Id> {
        #[inline(never)]
        fn is_match(arg: &[u8], keyword: &CStr) -> bool {
            is_keyword(arg, keyword.to_bytes())
        }
        for (id, ArgSpec { token, .. }) in self.0 {
            if let Some(keyword) = token
                && keyword.count_bytes() == arg.len()
                && is_match(arg, keyword)
            {
                return Some(*id);
            }
        }
        None
    }

    pub fn to_arg_specs(&self) -> Vec<ArgSpec> {
        self.0.iter().map(|(_, spec)| spec.optional()).collect()
    }
}

/// The error for a keyword that is not in `known`.
#[cold]
pub fn build_unknown_option_error(known: &[ArgSpec]) -> Error {
    let keywords: Vec<_> = known.iter().filter_map(|spec| spec.token?.to_str().ok()).collect();
    Error::from_format(format_args!(
        "ERR syntax error: unknown option; use {}",
        keywords.join(", ")
    ))
}
