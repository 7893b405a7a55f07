//! Error replies.

use std::ffi::{CStr, CString};

/// An error reply. A user's bytes must never be part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The whole text, starting with its code (`ERR`, `WRONGTYPE`, `OOM`).
    Static(&'static CStr),
    /// As `Static`, for a text with numbers or names that the module generated.
    Formatted(Box<CStr>),
    /// Sent as the server's standard arity error, which names the command.
    Arity,
}

impl Error {
    pub const WRONG_TYPE: Self =
        Self::Static(c"WRONGTYPE Operation against a key holding the wrong kind of value");

    /// Returns the text without the code `ERR`, for a log line or a longer error.
    pub fn to_message(&self) -> String {
        let text = match self {
            Self::Static(text) => text,
            Self::Formatted(text) => &**text,
            Self::Arity => c"wrong number of arguments",
        };
        text.to_string_lossy().trim_start_matches("ERR ").into()
    }

    #[cold]
    pub fn from_format(text: std::fmt::Arguments) -> Self {
        Self::Formatted(CString::new(text.to_string()).unwrap_or_default().into())
    }
}

impl From<&'static CStr> for Error {
    #[cold]
    fn from(text: &'static CStr) -> Self {
        Self::Static(text)
    }
}

pub type Result<T = ()> = std::result::Result<T, Error>;
