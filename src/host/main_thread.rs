//! Static data that needs no lock, because the server runs one command or callback at a time.

use std::marker::PhantomData;

/// A zero-sized proof that this thread holds the server's global lock for `'call`.
///
/// The holder is the main thread, unless another module calls a command from a thread-safe context.
/// The token cannot leave its thread:
///
/// ```compile_fail,E0277
/// fn send_token(token: bloomgate::host::MainThread) {
///     std::thread::scope(|scope| drop(scope.spawn(move || drop(token))));
/// }
/// ```
#[derive(Clone, Copy)]
pub struct MainThread<'call>(PhantomData<&'call *const ()>);

impl MainThread<'_> {
    /// # Safety
    /// This thread holds the server's global lock for the lifetime of the result. That is not so in
    /// the `free` callback, which can run on a background thread.
    #[inline]
    pub(super) unsafe fn new_unchecked() -> Self {
        Self(PhantomData)
    }
}

/// Lets a `static` contain `Cell`s and `RefCell`s. Access requires a [`MainThread`] token, and has
/// no run-time cost.
pub struct MainThreadCell<T>(T);

// SAFETY: as for a mutex: `T` is reachable only while the server's global lock is held.
unsafe impl<T: Send> Sync for MainThreadCell<T> {}

impl<T> MainThreadCell<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline]
    pub fn get<'call>(&'call self, _token: MainThread<'call>) -> &'call T {
        &self.0
    }
}
