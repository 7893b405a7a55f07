//! The FFI boundary for panics. Unwinding into the server would abort it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::server::log_warning;
use crate::args::Error;

/// The reply after a panic.
pub const INTERNAL_ERROR: Error =
    Error::Static(c"ERR internal error in Bloomgate; see the server's log");

/// Runs `body`, and returns `None` if it panics.
///
/// Values that it was changing stay memory-safe, though the change may be incomplete.
#[inline(always)]
pub fn catch_panic<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

pub fn install_panic_logger() {
    std::panic::set_hook(Box::new(|report| log_warning(&format!("Bloomgate {report}"))));
}
