//! Counts the results of limiters and throttles, for `INFO` and `RL.TOP`.

use std::cell::{Cell, RefCell, RefMut};
use std::ffi::CStr;

use crate::base::time::UnixMillis;
use crate::host::{Arg, CommandContext, InfoSection, MainThread, MainThreadCell};
use crate::limiter::TopKeys;

/// A call is either allowed or denied. An allowed one can also be shadow-denied or warned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallEvent {
    Denied,
    ShadowDenied,
    Warned,
    Allowed,
}

impl CallEvent {
    #[inline]
    pub fn from_verdict(allowed: bool) -> CallEvent {
        if allowed { CallEvent::Allowed } else { CallEvent::Denied }
    }
}

/// A count for each [`CallEvent`].
#[derive(Clone, Debug, Default)]
pub struct CallCounts([Cell<u64>; 4]);

impl CallCounts {
    #[inline]
    pub fn increment(&self, event: CallEvent) {
        self.0[event as usize].update(|count| count + 1);
    }

    /// Returns the counts in the order allowed, denied, shadow-denied and warned, with `names`.
    pub fn to_fields(&self, names: [&'static CStr; 4]) -> [(&'static CStr, u64); 4] {
        let events =
            [CallEvent::Allowed, CallEvent::Denied, CallEvent::ShadowDenied, CallEvent::Warned];
        std::array::from_fn(|index| (names[index], self.0[events[index] as usize].get()))
    }
}

struct CallStats {
    counts: CallCounts,
    /// One for each [`CallEvent`] but `Allowed`.
    top_keys: [RefCell<TopKeys>; 3],
}

static STATS: MainThreadCell<CallStats> = MainThreadCell::new(CallStats {
    counts: CallCounts([const { Cell::new(0) }; _]),
    top_keys: [const { RefCell::new(TopKeys::EMPTY) }; _],
});

/// Records `event` for a call on the single key `name`.
#[inline]
pub fn record_event(context: &CommandContext, name: &Arg, event: CallEvent, now: UnixMillis) {
    record_call(context, event);
    record_key(context, name, event, now);
}

#[inline]
pub fn record_call(context: &CommandContext, event: CallEvent) {
    STATS.get(context.main_thread()).counts.increment(event);
}

#[inline(always)]
pub fn record_key(context: &CommandContext, name: &Arg, event: CallEvent, now: UnixMillis) {
    if event != CallEvent::Allowed {
        borrow_top_keys(context, event).record(name.as_ref(), context.database(), now);
    }
}

/// Records a waiter that ends without a verdict, by a disconnect or an error, as denied.
pub fn record_abandoned_call(main_thread: MainThread) {
    STATS.get(main_thread).counts.increment(CallEvent::Denied);
}

pub fn write_info(info: &mut InfoSection) {
    let names = [c"calls_allowed", c"calls_denied", c"calls_shadow_denied", c"calls_warned"];
    for (name, count) in STATS.get(info.main_thread()).counts.to_fields(names) {
        info.add_field(name, count);
    }
}

/// `event` must not be `Allowed`.
pub fn borrow_top_keys<'call>(
    context: &CommandContext<'call>,
    event: CallEvent,
) -> RefMut<'call, TopKeys> {
    STATS.get(context.main_thread()).top_keys[event as usize].borrow_mut()
}
