//! Polling with a timeout, so that tests need no fixed sleeps.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// The timeout for polling and socket reads. Only a failing test reaches it.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `condition` is true. `description` completes the message "timed out waiting until".
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        sleep(Duration::from_millis(5));
    }
}
