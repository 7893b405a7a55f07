//! Tests of the whole core, with explicit timestamps.

mod bucket_model;
mod buckets;
mod cases;
mod gcra;
mod ids;
mod policy_model;
mod policy_schedule;
mod records;
mod scale;
mod sliding_model;

use super::log::LogEntry;
use super::record::{ChangeRecord, Record, encode_change, load_chunk, save_chunks};
use super::*;
use crate::base::memory::HeapUsage;
use crate::base::time::{DurationMillis, Now, Period, UnixMillis};

/// The tests compute their expected times in plain milliseconds.
type Millis = i64;

const START: Millis = 1_800_000_000_000;
const SECOND: Millis = 1000;
const MINUTE: Millis = 60 * SECOND;
const HOUR: Millis = 60 * MINUTE;
const DAY: Millis = 24 * HOUR;

fn to_period(millis: Millis) -> Period {
    Period::new(DurationMillis(millis)).unwrap()
}

/// The arguments of one `RL.ALLOW` or `RL.BOOK`.
#[derive(Clone, Debug, Default)]
struct TestCall {
    rules: Vec<Rule>,
    key_options: KeyOptions,
    options: RequestOptions,
}

impl TestCall {
    fn sliding(limit: u64, period: Millis) -> TestCall {
        TestCall::default().with_sliding(limit, period)
    }

    fn with_rule(mut self, kind: RuleKind, limit: u64) -> TestCall {
        self.rules.push(Rule { kind, limit });
        self
    }

    fn with_sliding(self, limit: u64, period: Millis) -> TestCall {
        self.with_rule(RuleKind::Sliding(to_period(period)), limit)
    }

    fn with_bucket(self, capacity: u64, count: u64, period: Millis) -> TestCall {
        self.with_rule(
            RuleKind::Bucket(RefillRate::from_millis(count.try_into().unwrap(), to_period(period))),
            capacity,
        )
    }

    fn with_cost(mut self, cost: u64) -> TestCall {
        self.key_options.cost = Some(Cost::Exactly(cost));
        self
    }

    fn with_force(mut self) -> TestCall {
        self.options.force = true;
        self
    }

    fn with_penalty(mut self, millis: Millis) -> TestCall {
        self.key_options.penalty = Some(to_period(millis));
        self
    }

    fn with_id(mut self, id: u64, lease: Millis, keep: Option<Millis>) -> TestCall {
        let (fingerprint, lease) = (to_fingerprint(id), to_period(lease));
        self.options.id = Some(IdOptions {
            fingerprint,
            lease,
            keep: keep.map(DurationMillis),
            is_for_batch: false,
        });
        self
    }

    /// The cost of a call without `UPTO`.
    fn exact_cost(&self) -> u64 {
        if let Some(Cost::Exactly(cost)) = self.key_options.cost { cost } else { 1 }
    }
}

fn to_fingerprint(id: u64) -> IdFingerprint {
    IdFingerprint::from_id(&id.to_le_bytes())
}

/// The five fields of `WITHINFO`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct InfoReply {
    allowed: bool,
    remaining: u64,
    retry_after: Wait,
    refill_after: Option<DurationMillis>,
    receipt: Option<UnixMillis>,
}

/// A key, and optionally a replica that is compared with it after every write.
#[derive(Clone, Default)]
struct TestKey {
    limiter: Option<Limiter>,
    replica: Option<Limiter>,
    expiry: Option<Millis>,
    last_record: Vec<u8>,
    write_count: usize,
}

impl TestKey {
    fn with_replica() -> TestKey {
        TestKey { replica: Some(Limiter::default()), ..TestKey::default() }
    }

    fn view<'a>(&'a self, calendar: &'a Calendar, now: Millis) -> LimiterView<'a> {
        LimiterView::new(self.limiter.as_ref(), calendar, Now::from_time(UnixMillis(now)))
    }

    fn evaluate(&self, call: &TestCall, now: Millis) -> Result<Decision, EvaluationError> {
        let (calendar, mut decision) = (Calendar::default(), [Decision::default()]);
        let TestCall { rules, key_options, options } = call;
        let request = KeyRequest { view: self.view(&calendar, now), rules, options: *key_options };
        evaluate(&[request], options, &mut decision).map(|_| decision[0])
    }

    fn call(&mut self, call: &TestCall, now: Millis) -> InfoReply {
        self.rewind(now);
        let Decision { result, change, .. } = self.evaluate(call, now).unwrap();
        self.commit(change);
        self.build_reply(call, &result, now)
    }

    fn is_allowed(&mut self, call: &TestCall, now: Millis) -> bool {
        self.call(call, now).allowed
    }

    fn peek(&self, call: &TestCall, now: Millis) -> InfoReply {
        let (calendar, TestCall { rules, key_options, .. }) = (Calendar::default(), call);
        let request = KeyRequest { view: self.view(&calendar, now), rules, options: *key_options };
        self.build_reply(call, &peek(&request).unwrap(), now)
    }

    fn build_reply(&self, call: &TestCall, result: &RateLimitResult, now: Millis) -> InfoReply {
        let RateLimitResult { allowed, receipt, requirement, .. } = *result;
        let RateLimitStatus { remaining, retry_after, refill_after } = self
            .view(&Calendar::default(), now)
            .get_status(&call.rules, (!allowed).then_some(requirement));
        InfoReply { allowed, remaining, retry_after, refill_after, receipt }
    }

    fn rewind(&mut self, now: Millis) {
        self.commit(
            self.limiter
                .as_ref()
                .and_then(|limiter| limiter.plan_rewind(Now::from_time(UnixMillis(now)))),
        );
    }

    /// Commits the adjustment that `plan` returns, and returns its reply.
    fn adjust(
        &mut self,
        now: Millis,
        plan: impl FnOnce(&Limiter, UnixMillis) -> Adjustment,
    ) -> u64 {
        self.rewind(now);
        let adjustment =
            plan(self.limiter.as_ref().unwrap_or(&Limiter::default()), UnixMillis(now));
        self.commit(adjustment.change);
        adjustment.reply
    }

    fn refund(&mut self, receipt: Millis, units: u64, now: Millis) -> u64 {
        self.adjust(now, |limiter, now| limiter.plan_refund(UnixMillis(receipt), units, now))
    }

    fn settle(&mut self, id: u64, cost: Option<u64>, now: Millis) -> u64 {
        self.adjust(now, |limiter, now| limiter.plan_settlement(to_fingerprint(id), cost, now))
    }

    fn commit(&mut self, change: Option<Change>) {
        let Some(change) = change else { return };
        let limiter = self.limiter.get_or_insert_default();
        limiter.apply(&change);
        let expiry = limiter.get_expiry(self.expiry.map(UnixMillis));
        let mut record = ChangeRecord::default();
        encode_change(&mut record, &change, expiry);
        (self.expiry, self.write_count) = (Some(expiry.0), self.write_count + 1);
        record.as_ref().clone_into(&mut self.last_record);
        if let Some(mut replica) = self.replica.take() {
            // Sometimes the replica has just loaded a snapshot, and so has other in-memory bounds.
            if self.write_count.is_multiple_of(29) {
                replica = reload(&replica);
            }
            self.replay_last_write(&mut replica);
            assert_eq!(collect_chunks(&replica), collect_chunks(self.limiter()));
            self.replica = Some(replica);
        }
    }

    fn limiter(&self) -> &Limiter {
        self.limiter.as_ref().unwrap()
    }

    fn total_bytes(&self) -> u64 {
        size_of::<Limiter>() as u64 + self.limiter().heap_bytes()
    }

    fn collect_entries(&self) -> Vec<LogEntry> {
        self.limiter.iter().flat_map(|limiter| limiter.log().entries()).collect()
    }

    fn replay_last_write(&self, replica: &mut Limiter) {
        let record = Record::decode(&self.last_record).unwrap();
        assert!(matches!(record, Record::Change(_, expiry) if Some(expiry.0) == self.expiry));
        record.apply(replica);
    }
}

fn collect_chunks(limiter: &Limiter) -> Vec<Vec<u8>> {
    let mut chunks = Vec::new();
    save_chunks(limiter, |chunk| chunks.push(chunk.to_vec()));
    chunks
}

fn reload(limiter: &Limiter) -> Limiter {
    let load = |partial, chunk: Vec<u8>| Some(load_chunk(partial, &chunk).unwrap());
    collect_chunks(limiter).into_iter().fold(None, load).unwrap()
}
