//! A call on one key, in the form that the core evaluates.

use crate::args::Result;
use crate::base::time::Now;
use crate::limiter::{
    Calendar, Decision, KeyOptions, KeyRequest, Limiter, LimiterView, RequestOptions, Rule,
    evaluate,
};

/// All that [`evaluate`] needs for a call on one key, except the key and the time.
#[derive(Clone, Copy)]
pub struct SingleKeyCall<'a> {
    pub rules: &'a [Rule],
    pub calendar: &'a Calendar,
    pub key_options: KeyOptions,
    pub options: RequestOptions,
}

impl<'a> SingleKeyCall<'a> {
    /// A call with one rule and no options. The decision is the same as for any other, but with
    /// these constants the compiler omits the unused branches, about 300 instructions.
    #[inline(always)]
    pub fn from_rule(rule: &'a Rule, calendar: &'a Calendar) -> Self {
        let (key_options, options) = Default::default();
        SingleKeyCall { rules: std::slice::from_ref(rule), calendar, key_options, options }
    }

    #[inline(always)]
    pub fn to_request(self, limiter: Option<&'a Limiter>, now: Now) -> KeyRequest<'a> {
        let view = LimiterView::new(limiter, self.calendar, now);
        KeyRequest { view, rules: self.rules, options: self.key_options }
    }

    /// `decision` must be the default. It is large, so it is filled in instead of returned.
    #[inline(always)]
    pub fn evaluate(self, limiter: Option<&Limiter>, now: Now, decision: &mut Decision) -> Result {
        evaluate(&[self.to_request(limiter, now)], &self.options, std::slice::from_mut(decision))?;
        Ok(())
    }
}
