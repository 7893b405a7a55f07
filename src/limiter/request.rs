//! The input and the output of [`evaluate`](super::evaluate).

use super::change::Change;
use super::ids::{CallRecord, IdFingerprint};
use super::rule::{Cost, Requirement, Rule};
use super::view::{LimiterView, Wait};
use crate::base::time::{DurationMillis, Period, UnixMillis};

/// What a call requests from one key.
pub struct KeyRequest<'a> {
    pub view: LimiterView<'a>,
    pub rules: &'a [Rule],
    pub options: KeyOptions,
}

/// The options that can differ between the keys of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyOptions {
    /// `None` if the call gave neither `COST` nor `UPTO`. It then costs `default_cost`, or 1.
    pub cost: Option<Cost>,
    /// The `COST` of a named policy. Unlike `cost`, it need not match the charge of a repeated id.
    pub default_cost: Option<u64>,
    /// The lockout to start if this key denies the call.
    pub penalty: Option<Period>,
    /// Whether the key is decided and charged as usual, but never denies the call.
    pub is_shadow: bool,
    /// The percentage of a limit at which a charge triggers a warning.
    pub warn_percent: Option<u8>,
}

/// The options that apply to all keys of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestOptions {
    pub force: bool,
    pub id: Option<IdOptions>,
    /// For a booking, the longest wait that the caller accepts.
    pub max_wait: Option<DurationMillis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdOptions {
    pub fingerprint: IdFingerprint,
    pub lease: Period,
    /// `None` if the call gave no `KEEP`.
    pub keep: Option<DurationMillis>,
    /// Whether it is the id of a batch. With `KEEP 0`, such an id holds no `CONCURRENT` slot.
    pub is_for_batch: bool,
}

/// The reply for one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimitResult {
    /// Whether this key admits the call.
    pub allowed: bool,
    /// The units that the call is charged, or would have been.
    pub cost: u64,
    /// What the call needs from this key. Under `UPTO` that is one unit.
    pub requirement: Requirement,
    /// For a booking, the time until its slot, even if it was not booked.
    pub booking_wait: Wait,
    /// The time of the charge, if this call or an earlier one with its id charged any units.
    pub receipt: Option<UnixMillis>,
    /// Whether the id was open, so that the key needs no capacity for the call.
    pub is_retry: bool,
    /// Whether `allowed` is true only because of shadow mode.
    pub is_shadow_denied: bool,
    pub triggers_warning: bool,
}

/// The decision for one key.
#[derive(Clone, Copy, Debug)]
pub struct Decision {
    pub result: RateLimitResult,
    /// What must be applied to the key, if anything.
    pub change: Option<Change>,
    /// The record of the call's id, if that is open or expired.
    pub(super) record: Option<CallRecord>,
    /// Whether the id's charge moves to a new slot.
    pub(super) is_rebooking: bool,
}

impl Default for Decision {
    #[inline(always)]
    fn default() -> Decision {
        let result = RateLimitResult {
            allowed: false,
            cost: 0,
            requirement: Requirement::SlotOnly,
            booking_wait: Wait::NONE,
            receipt: None,
            is_retry: false,
            is_shadow_denied: false,
            triggers_warning: false,
        };
        Decision { result, change: None, record: None, is_rebooking: false }
    }
}
