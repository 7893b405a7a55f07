//! Admitting and denying calls.

use super::{BenchmarkCase, TENFOLD};
use crate::comparison::{Candidate, CandidateSet, ROUND_COUNT};
use crate::deployment::Deployment;
use crate::driver::{Driver, Transport};
use crate::environment::BenchEnvironment;
use crate::limiters::Limiter::{
    Allow, AllowBatch, AllowBucket, AllowPolicy, BatchFloor, BucketFloor, Floor, Increx, Lua,
    RedisCell, SetEx, SortedSet, Throttle, ThrottlingFloor, WritingFloor,
};
use crate::limiters::{CallGenerator, Limiter};

pub const ADMIT: LimiterWorkload = LimiterWorkload {
    key_count: 10_000,
    limit: 100,
    calls_per_round: 20_000,
    is_denied: false,
    has_random_key_order: false,
    transport: Transport::Pipelined,
    deployment: Deployment::Plain,
};
const HOT_KEY: LimiterWorkload = LimiterWorkload { key_count: 1, limit: 1_000_000, ..ADMIT };
const DENY: LimiterWorkload = LimiterWorkload { limit: 5, is_denied: true, ..ADMIT };

const ADMIT_REFERENCES: &[Limiter] =
    &[SortedSet, Lua, RedisCell, Increx, SetEx, WritingFloor, Floor];
const DENY_REFERENCES: &[Limiter] = &[SortedSet, Lua, RedisCell, Increx, Floor];
const THROTTLE_REFERENCES: &[Limiter] = &[RedisCell, ThrottlingFloor, Floor];
const CELL_REFERENCES: &[Limiter] = &[RedisCell, Floor];
const OTHER_REFERENCES: &[Limiter] = &[SortedSet, RedisCell, Floor];
const SCRIPTED_REFERENCES: &[Limiter] = &[Lua, RedisCell, Floor];
/// The limiters whose reply is one line.
const UNPIPELINED_REFERENCES: &[Limiter] = &[Lua, SetEx, Floor];

pub fn build_cases() -> Vec<BenchmarkCase> {
    let with_transport = |transport| LimiterWorkload { transport, ..ADMIT };
    let unpipelined =
        LimiterWorkload { calls_per_round: 5_000, ..with_transport(Transport::Unpipelined) };
    let tenfold = LimiterWorkload { key_count: 100_000, calls_per_round: 100_000, ..ADMIT };
    let large_keyspace =
        LimiterWorkload { key_count: 500_000, has_random_key_order: true, ..ADMIT };
    vec![
        build_case(
            AllowBatch,
            "admit, 10,000 keys",
            ADMIT,
            &[Increx, RedisCell, Allow, BatchFloor],
        ),
        build_case(AllowBatch, "admit, 500,000 keys", large_keyspace, &[Increx, BatchFloor]),
        build_case(AllowPolicy, "admit, 10,000 keys", ADMIT, &[Allow, WritingFloor]),
        build_case(AllowBucket, "admit, 10,000 keys", ADMIT, &[RedisCell, Allow, BucketFloor]),
        build_case(Allow, "admit, 10,000 keys", ADMIT, ADMIT_REFERENCES),
        build_case(Allow, "admit, one hot key", HOT_KEY, ADMIT_REFERENCES),
        build_case(Allow, "deny, 10,000 keys", DENY, DENY_REFERENCES),
        build_case(Throttle, "admit, 10,000 keys", ADMIT, THROTTLE_REFERENCES),
        build_case(Throttle, "admit, one hot key", HOT_KEY, THROTTLE_REFERENCES),
        build_case(Throttle, "deny, 10,000 keys", DENY, CELL_REFERENCES),
        build_case(Allow, "admit, RESP3", with_transport(Transport::Resp3), OTHER_REFERENCES),
        build_case(Allow, "admit, from Lua", with_transport(Transport::Lua), SCRIPTED_REFERENCES),
        build_case(
            Allow,
            "admit, with a replica",
            with_transport(Transport::WithReplica),
            OTHER_REFERENCES,
        ),
        build_case(
            Throttle,
            "admit, with a replica",
            with_transport(Transport::WithReplica),
            CELL_REFERENCES,
        ),
        build_case(Allow, "admit, 50 clients unpipelined", unpipelined, UNPIPELINED_REFERENCES),
        build_case(Allow, &format!("admit, 100,000 keys, {TENFOLD}"), tenfold, OTHER_REFERENCES),
    ]
}

#[derive(Clone, Copy)]
pub struct LimiterWorkload {
    pub key_count: u64,
    pub limit: u64,
    pub calls_per_round: usize,
    /// Whether every key has reached its limit before the timing starts.
    pub is_denied: bool,
    /// Whether every key exists before the timing starts, and calls then pick keys at random.
    pub has_random_key_order: bool,
    pub transport: Transport,
    pub deployment: Deployment,
}

pub fn build_case(
    limiter: Limiter,
    detail: &str,
    workload: LimiterWorkload,
    references: &'static [Limiter],
) -> BenchmarkCase {
    BenchmarkCase::new(format!("{} {detail}", limiter.name()), move |environment| {
        let references = references
            .iter()
            .filter(|limiter| {
                limiter.is_available(environment)
                    && environment.can_deploy(limiter.get_module(), workload.deployment)
            })
            .map(|&limiter| workload.build_candidate(environment, limiter));
        CandidateSet::new(environment, references, |environment| {
            workload.build_candidate(environment, limiter)
        })
        .compare(ROUND_COUNT)
    })
}

impl LimiterWorkload {
    fn build_candidate(self, environment: &BenchEnvironment, limiter: Limiter) -> Candidate {
        let server = match limiter.build_definitions(self.limit) {
            Some(definitions) => environment.start_with_definitions(definitions),
            None => environment.deploy_server(limiter.get_module(), self.deployment),
        };
        let mut driver = Driver::new(server, self.transport);
        let mut generator =
            CallGenerator::new(limiter, &driver.server, self.transport, self.key_count, self.limit);
        if limiter == Floor {
            let mut key_creator =
                CallGenerator::new(SetEx, &driver.server, Transport::Pipelined, self.key_count, 1);
            driver.time_batch(&key_creator.build_batch(self.key_count as usize));
        }
        if self.has_random_key_order {
            driver.time_batch(&generator.build_batch(self.key_count as usize));
            generator.randomize_key_order();
        }
        let is_denied = self.is_denied && limiter.can_deny();
        if is_denied {
            driver.time_batch(&generator.build_batch((self.key_count * self.limit) as usize));
        }
        let allowed_count = if is_denied { 0 } else { self.calls_per_round };
        Candidate {
            name: limiter.name(),
            driver,
            next_batch: Box::new(move || {
                generator
                    .build_batch(self.calls_per_round)
                    .with_expected_positives(allowed_count..=allowed_count)
            }),
        }
    }
}
