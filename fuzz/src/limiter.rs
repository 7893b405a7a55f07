//! A limiter and its replica under calls, clock jumps and corrupted records.

use arbitrary::{Arbitrary, Unstructured};
use bloomgate::base::time::{DurationMillis, Now, Period, UnixMillis};
use bloomgate::limiter::record::{ChangeRecord, Record, encode_change, load_chunk, save_chunks};
use bloomgate::limiter::{
    Calendar, CalendarUnit, Change, Cost, Decision, IdFingerprint, IdOptions, KeyOptions,
    KeyRequest, Limiter, LimiterView, MAX_UNITS, RefillRate, RequestOptions, Requirement, Rule,
    RuleKind, ZoneId, evaluate,
};
use integer_encoding::VarInt;

use crate::mutation::Mutation;

const MAX_STEPS: usize = 12;
const ID_COUNT: u8 = 3;
const ZONES: [&str; 4] = ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "-09:30"];

/// `CallStep::kind` modulo this count selects the kind of rule, and whether the call is a booking.
const CALL_KIND_COUNT: u8 = 16;
const UP_TO_KIND: u8 = 7;
const FIRST_BOOKING_KIND: u8 = 13;
const FIRST_WARN_KIND: u8 = 192;
const FIRST_SHADOW_KIND: u8 = 224;

/// A mantissa and an exponent, so that small and extreme numbers are both likely.
#[derive(Arbitrary, Clone, Copy)]
struct ScaledNumber(u8, u8);

impl ScaledNumber {
    fn clamp_to(self, max: u64) -> u64 {
        (u64::from(self.0) << (self.1 % 56)).min(max)
    }

    fn to_duration(self, max: DurationMillis) -> DurationMillis {
        DurationMillis(self.clamp_to(max.0 as u64) as i64)
    }

    fn to_period(self) -> Period {
        Period::new(self.to_duration(Period::MAX.duration()).max(DurationMillis::MILLISECOND))
            .unwrap()
    }
}

#[derive(Arbitrary)]
struct CallStep {
    /// Selects the kind of rule, `UPTO`, booking, `SHADOW` and `WARN`.
    kind: u8,
    period: ScaledNumber,
    limit: ScaledNumber,
    bucket_count: ScaledNumber,
    /// The period of a second rule, which is a bucket.
    second_period: Option<ScaledNumber>,
    /// The index in `ZONES`, and the anchor.
    calendar: Option<(u8, Option<ScaledNumber>)>,
    cost: Option<ScaledNumber>,
    force: bool,
    penalty: Option<ScaledNumber>,
    /// The id, its lease and its `KEEP`.
    id: Option<(u8, ScaledNumber, Option<ScaledNumber>)>,
}

#[derive(Arbitrary)]
enum Step<'a> {
    Call(CallStep),
    Settle(u8, Option<ScaledNumber>),
    Block(Option<ScaledNumber>),
    Refund {
        age: u8,
        units: ScaledNumber,
    },
    Prune,
    AdvanceClock(ScaledNumber),
    RewindClock(ScaledNumber),
    /// A stored log, which can be long enough for any of the log encodings.
    Load {
        entry_count: u8,
        units: ScaledNumber,
    },
    /// A record with a tag that only format version 2 wrote.
    ApplyV2 {
        kind: u8,
        id: u8,
        units: ScaledNumber,
        lease: ScaledNumber,
    },
    CorruptChunk(u8, Mutation<'a>),
    CorruptLastChange(Mutation<'a>),
}

#[derive(Default)]
struct ReplicatedLimiter {
    primary: Limiter,
    replica: Limiter,
    last_change: Vec<u8>,
}

/// Returns the number of corrupted records that were accepted.
pub fn run(data: &[u8]) -> usize {
    let mut input = Unstructured::new(data);
    let steps = std::iter::from_fn(|| (!input.is_empty()).then(|| input.arbitrary().ok())?);
    let (mut limiters, mut now) = (ReplicatedLimiter::default(), UnixMillis(1_700_000_000_000));
    let mut accepted_count = 0;
    for step in steps.take(MAX_STEPS) {
        limiters.commit(limiters.primary.plan_rewind(Now::from_time(now)));
        match step {
            Step::Call(call) => limiters.call(&call, Now::from_time(now)),
            Step::Settle(id, cost) => {
                let cost = cost.map(|cost| cost.clamp_to(MAX_UNITS));
                limiters
                    .commit(limiters.primary.plan_settlement(to_fingerprint(id), cost, now).change);
            }
            Step::Block(Some(duration)) => {
                limiters.commit(limiters.primary.plan_block(duration.to_period(), now).change)
            }
            Step::Block(None) => limiters.commit(limiters.primary.plan_unblock(now).change),
            Step::Refund { age, units } => {
                let receipt_time = (now - DurationMillis(age.into())).max(UnixMillis(0));
                limiters.commit(
                    limiters
                        .primary
                        .plan_refund(receipt_time, units.clamp_to(MAX_UNITS), now)
                        .change,
                );
            }
            Step::Prune => limiters.commit(limiters.primary.plan_prune(now)),
            Step::AdvanceClock(millis) => now += millis.to_duration(UnixMillis::MAX - now),
            Step::RewindClock(millis) => now -= millis.to_duration(DurationMillis(now.0)),
            Step::Load { entry_count, units } => {
                assert!(limiters.apply(&build_snapshot(
                    now,
                    entry_count,
                    units.clamp_to(i64::MAX as u64).max(1)
                )));
            }
            Step::ApplyV2 { kind, id, units, lease } => {
                let record = build_v2_record(kind, now, id, units, lease);
                Record::decode(&record).expect("a record of format version 2");
                limiters.apply(&record);
                limiters.last_change = record;
            }
            Step::CorruptChunk(index, mutation) => {
                let mut chunks = collect_chunks(&limiters.primary);
                let record = chunks.remove(usize::from(index) % chunks.len());
                accepted_count += usize::from(limiters.apply_corrupted(record, &mutation));
            }
            Step::CorruptLastChange(mutation) => {
                accepted_count +=
                    usize::from(limiters.apply_corrupted(limiters.last_change.clone(), &mutation));
            }
        }
    }
    let saved = collect_chunks(&limiters.primary);
    assert_eq!(collect_chunks(&limiters.replica), saved, "the replica differs");
    let load = |partial, chunk: &Vec<u8>| Some(load_chunk(partial, chunk).expect("a saved chunk"));
    assert_eq!(collect_chunks(&saved.iter().fold(None, load).unwrap()), saved);
    accepted_count
}

fn to_fingerprint(id: u8) -> IdFingerprint {
    IdFingerprint::from_id(&[id % ID_COUNT])
}

impl ReplicatedLimiter {
    fn call(&mut self, call: &CallStep, now: Now) {
        let build_bucket = |period: ScaledNumber| {
            let count = call.bucket_count.clamp_to(MAX_UNITS).max(1).try_into().unwrap();
            RuleKind::Bucket(RefillRate::from_millis(count, period.to_period()))
        };
        let kind = match usize::from(call.kind % CALL_KIND_COUNT) {
            unit @ 0..6 => RuleKind::Calendar(CalendarUnit::ALL[unit]),
            6 => RuleKind::Concurrent,
            8 | 9 | 13 => build_bucket(call.period),
            _ => RuleKind::Sliding(call.period.to_period()),
        };
        // The parser rejects two buckets with one period, and one that refills too slowly.
        let second_kind = call.second_period.map(build_bucket).filter(|&second| second != kind);
        let limit = call.limit.clamp_to(MAX_UNITS);
        let rules: Vec<_> =
            [kind].into_iter().chain(second_kind).map(|kind| Rule { kind, limit }).collect();
        if rules.iter().filter_map(Rule::bucket_rate).any(|rate| !rate.can_refill(limit)) {
            return;
        }
        let calendar = call.calendar.map_or_default(|(zone_index, anchor)| Calendar {
            zone: ZoneId::parse(ZONES[usize::from(zone_index) % ZONES.len()].as_bytes()).unwrap(),
            anchor: anchor.map(|seconds| {
                UnixMillis(1000 * seconds.clamp_to(Calendar::MAX_ANCHOR.0 as u64 / 1000) as i64)
            }),
        });
        let cost = call.cost.map(|cost| Cost::Exactly(cost.clamp_to(MAX_UNITS)));
        let request = KeyRequest {
            view: LimiterView::new(Some(&self.primary), &calendar, now),
            rules: &rules,
            options: KeyOptions {
                cost: if call.kind == UP_TO_KIND { Some(Cost::UpTo(9)) } else { cost },
                default_cost: None,
                penalty: call.penalty.map(ScaledNumber::to_period),
                is_shadow: call.kind >= FIRST_SHADOW_KIND,
                warn_percent: (call.kind >= FIRST_WARN_KIND).then_some(80),
            },
        };
        let id = call.id.map(|(id, lease, keep)| IdOptions {
            fingerprint: to_fingerprint(id),
            lease: lease.to_period(),
            keep: keep.map(|keep| keep.to_duration(Period::MAX.duration())),
            is_for_batch: call.penalty.is_some(),
        });
        let max_wait =
            (call.kind % CALL_KIND_COUNT >= FIRST_BOOKING_KIND).then_some(Period::MAX.duration());
        let mut decision = [Decision::default()];
        if evaluate(&[request], &RequestOptions { force: call.force, id, max_wait }, &mut decision)
            .is_ok()
        {
            self.commit(decision[0].change);
        }
        let view = LimiterView::new(Some(&self.primary), &calendar, now);
        assert!(view.get_status(&rules, Some(Requirement::Units(1))).remaining <= limit);
        assert!(view.get_info().is_some());
    }

    fn commit(&mut self, change: Option<Change>) {
        let Some(change) = change else { return };
        self.primary.apply(&change);
        let mut record = ChangeRecord::default();
        encode_change(&mut record, &change, self.primary.get_expiry(None));
        self.last_change = record.as_ref().to_vec();
        Record::decode(&self.last_change).expect("a replicated change").apply(&mut self.replica);
    }

    fn apply_corrupted(&mut self, mut record: Vec<u8>, mutation: &Mutation) -> bool {
        mutation.apply(&mut record);
        self.apply(&record)
    }

    /// Does what `RL.APPLY` does. Returns whether the record was accepted.
    fn apply(&mut self, bytes: &[u8]) -> bool {
        [&mut self.primary, &mut self.replica].into_iter().all(|limiter| {
            let record = Record::decode(bytes).ok();
            let record = record.filter(|record| record.check(Some(limiter)).is_ok());
            record.map(|record| record.apply(limiter)).is_some()
        })
    }
}

fn collect_chunks(limiter: &Limiter) -> Vec<Vec<u8>> {
    let mut chunks = Vec::new();
    save_chunks(limiter, |chunk| chunks.push(chunk.to_vec()));
    chunks
}

/// Builds a charge, a renewal, a settlement or an open call, as `docs/formats.md` describes them.
fn build_v2_record(
    kind: u8,
    now: UnixMillis,
    id: u8,
    units: ScaledNumber,
    lease: ScaledNumber,
) -> Vec<u8> {
    let (units, lease) = (units.clamp_to(MAX_UNITS), lease.to_period().duration().0 as u64);
    let (id, max_duration) = ([1, u64::from(id % ID_COUNT)], Period::MAX.duration().0 as u64);
    let header = |tag| [tag, now.0 as u64, lease];
    let fields: &[&[u64]] = match kind % 4 {
        0 => &[&header(6), &[1000, units, 0, 0, 0], &[0, 0, 9000, 0, 0, 0], &id, &[lease, 1]],
        1 => &[&header(8), &id, &[lease]],
        2 => &[&header(9), &id, &[units + 1]],
        _ => &[&[13], &id, &[max_duration, lease, units, 1, 1000, 0]],
    };
    fields.concat().into_iter().flat_map(VarInt::encode_var_vec).collect()
}

/// Builds the snapshot of a one-second log with an entry in each of its last milliseconds.
fn build_snapshot(now: UnixMillis, entry_count: u8, units: u64) -> Vec<u8> {
    // Long logs are slow to run, and large costs reach the segmented encoding sooner.
    let entry_count = u64::from(if entry_count < 250 { entry_count % 48 } else { entry_count });
    // Tag, clock, retention (period, expires_after, next_period) and lockout.
    let header = [1, now.0 as u64, 1000, 2000, 0, 0];
    let log = (0..entry_count).flat_map(|index| [if index == 0 { entry_count } else { 1 }, units]);
    header.into_iter().chain(log).flat_map(VarInt::encode_var_vec).collect()
}
