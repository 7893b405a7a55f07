//! Reporting windows to the clock and to background maintenance.

use crate::filter::Filter;
use crate::host::{CommandContext, clock};

/// Must be called after every change to a window. `filter` is the value of the command's first key.
#[inline]
pub fn schedule_expiry(context: &CommandContext, filter: &dyn Filter) {
    let Some(window) = filter.window() else { return };
    clock::detect_clock_skew(window.start_time);
    let name = &context.args()[0];
    if filter.has_reclaimable_memory() {
        // The reported size omits expired items, whose memory can be of any size.
        context.schedule_maintenance_with_size(name, filter, window.start_time, || u64::MAX);
    } else if let Some(run_time) = filter.get_next_expiry() {
        context
            .schedule_maintenance_with_size(name, filter, run_time, || filter.get_reported_size());
    }
}
