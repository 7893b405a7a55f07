//! An exact rate limiter, and redis-cell's GCRA. It uses no Redis API and reads no clock.
//!
//! The guarantee: no interval of a rule's period contains more admitted units than its limit, and a
//! call that fits is never denied. That requires a log, so the log is compact: one entry of one to
//! three bytes for each millisecond that admitted units.
//!
//! ```text
//! evaluate(requests, options, decisions)    admits or denies, and plans each key's Change
//! Limiter::plan_refund, plan_settlement...  plan the Change of a write that takes no rules
//! Limiter::apply(change)                    the only writer, on a primary and on a replica
//! LimiterView::get_status(..)               the fields of WITHINFO
//! ```
//!
//! A key can also have calendar counters, token buckets, bookings and ids. Each takes memory only
//! while present.
//!
//! Rejected designs: two interpolated fixed windows and GCRA both admit up to twice the limit in
//! some interval; a ring of `limit` timestamps cannot store costs or survive a change of limit.

mod adjust;
mod apply;
mod apply_buckets;
mod bucket;
mod calendar;
mod capacity;
mod change;
mod counter;
mod encoding;
mod evaluate;
pub mod gcra;
mod history;
mod ids;
mod log;
mod order_tree;
mod plan;
pub mod record;
mod request;
mod retention;
mod rule;
mod state;
#[cfg(test)]
mod tests;
mod top_keys;
mod view;
mod zone;

pub use adjust::Adjustment;
pub use apply::CapacityError;
pub use bucket::{MAX_CALL_BUCKETS, RefillRate};
pub use calendar::{Calendar, CalendarUnit};
pub use change::{Action, Change, Charge};
pub use evaluate::{EvaluationError, check_request, evaluate, peek};
pub use ids::{IdFingerprint, IdTable, MAX_ID_BYTES};
pub use request::{Decision, IdOptions, KeyOptions, KeyRequest, RateLimitResult, RequestOptions};
pub use rule::{Cost, MAX_UNITS, Requirement, Rule, RuleKind};
pub use state::Limiter;
pub use top_keys::TopKeys;
pub use view::{LimiterInfo, LimiterView, RateLimitStatus, RuleStatus, Wait};
pub use zone::ZoneId;
