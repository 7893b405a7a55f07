//! The writes that take no rules. Each function computes the reply and the change, if there is one.
//!
//! Except for [`Limiter::plan_rewind`], they require that the key's clock is not later than `now`.

use super::change::{Action, Change, NewCounters};
use super::ids::IdFingerprint;
use super::state::Limiter;
use crate::base::time::{DurationMillis, Now, Period, UnixMillis};

/// The integer reply of a write, and its change. The default is a reply of 0 and no change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Adjustment {
    pub reply: u64,
    pub change: Option<Change>,
}

impl Adjustment {
    fn new(reply: u64, time: UnixMillis, action: Action) -> Adjustment {
        Adjustment { reply, change: Some(Change { time, action }) }
    }
}

impl Limiter {
    /// Returns the change that rewinds a key whose clock is in the future.
    #[inline]
    pub fn plan_rewind(&self, now: Now) -> Option<Change> {
        now.get_rewind_time(self.clock()).map(|time| Change { time, action: Action::Rewind })
    }

    /// Refunds up to `max_units` at `receipt`. The reply is the number refunded.
    pub fn plan_refund(&self, receipt: UnixMillis, max_units: u64, now: UnixMillis) -> Adjustment {
        let age = now - receipt;
        let is_retained = age < self.get_retention(now).period;
        let units =
            if is_retained { self.history().get_units_at(receipt).min(max_units) } else { 0 };
        if units == 0 {
            return Adjustment::default();
        }
        let tracking_period = self.ids().map(|ids| ids.get_max_keep_end() - now);
        let tracking_period = tracking_period.filter(|period| period.is_positive());
        Adjustment::new(units, now, Action::Refund { age, units, tracking_period })
    }

    /// Settles `id`. The reply is 1 if it was open, or if it had expired and `cost` is given.
    #[inline]
    pub fn plan_settlement(
        &self,
        id: IdFingerprint,
        cost: Option<u64>,
        now: UnixMillis,
    ) -> Adjustment {
        let Some(ids) = self.ids() else { return Adjustment::default() };
        let Some(record) = ids.find(id, now) else { return Adjustment::default() };
        let mut new_counters = NewCounters::default();
        if cost > Some(ids.get_net_cost(&record)) {
            // The excess is charged now, when the period of the call may have ended.
            let running = self.encoding.counters().filter(|counter| counter.end() > now);
            let running_units = running.map(|counter| counter.unit).collect();
            let ended_units = record.calendar_rules.units.difference(running_units);
            for unit in ended_units.iter() {
                new_counters.insert(unit, record.calendar_rules.calendar.get_period(unit, now));
            }
        }
        let reply = u64::from(cost.is_some() || record.lease_end > now);
        Adjustment::new(reply, now, Action::Settle { id, cost, new_counters })
    }

    /// Makes the lockout last at least `duration`. The reply is its remaining milliseconds.
    pub fn plan_block(&self, duration: Period, now: UnixMillis) -> Adjustment {
        match self.get_lockout(now) {
            DurationMillis(remaining) if remaining >= duration.duration().0 => {
                Adjustment { reply: remaining as u64, change: None }
            }
            _ => Adjustment::new(
                duration.duration().0 as u64,
                now,
                Action::SetLockout(Some(duration)),
            ),
        }
    }

    /// Ends the lockout. The reply is 1 if there was one.
    pub fn plan_unblock(&self, now: UnixMillis) -> Adjustment {
        let unblock = || Adjustment::new(1, now, Action::SetLockout(None));
        self.get_lockout(now).is_positive().then(unblock).unwrap_or_default()
    }

    /// Returns the change that removes a batch of unknown ids, if there are any.
    pub fn plan_prune(&self, now: UnixMillis) -> Option<Change> {
        let is_due = self.ids()?.get_next_prune_time()? <= now;
        is_due.then_some(Change { time: now, action: Action::Prune })
    }
}
