//! The main cases, with common production configurations and workloads.
//!
//! Each also runs on a plain server, since only results from the same run are comparable.

use super::filter_speed::Operation::{Madd, Mexists};
use super::filter_speed::{FilterWorkload, GROWN_FILTER};
use super::limiter_speed::{self, ADMIT, LimiterWorkload};
use super::{BenchmarkCase, many_filters};
use crate::deployment::Deployment;
use crate::driver::Transport;
use crate::limiters::Limiter::{Allow, AllowBatch, Increx, RedisCell, Throttle};

pub fn build_cases() -> Vec<BenchmarkCase> {
    let mut cases = Vec::new();
    for deployment in Deployment::ALL.into_iter().filter(|deployment| deployment.is_available()) {
        let workloads =
            [Mexists, Madd].map(|operation| FilterWorkload::new(operation, GROWN_FILTER));
        cases.extend(workloads.map(|workload| {
            workload.with_elastic_layout().with_deployment(deployment).into_case()
        }));
        let detail = format!("10,000 keys, {}", deployment.name());
        let workload = LimiterWorkload { deployment, ..ADMIT };
        cases.extend(build_limiter_cases(&detail, workload));
        // The keys of a batch are in different slots.
        if deployment != Deployment::Cluster {
            // Valkey has no `INCREX`.
            let peers = if deployment == Deployment::Valkey { &[RedisCell] } else { &[Increx] };
            cases.push(limiter_speed::build_case(AllowBatch, &detail, workload, peers));
        }
    }

    let workloads = [Mexists, Madd]
        .map(|operation| FilterWorkload::with_batch_size(5, operation, GROWN_FILTER));
    cases.extend(workloads.map(|workload| {
        workload.with_elastic_layout().with_deployment(Deployment::Plain).into_case()
    }));
    let short_pipelines =
        LimiterWorkload { transport: Transport::PipelinesOfFive, calls_per_round: 5_000, ..ADMIT };
    cases.extend(build_limiter_cases("10,000 keys, pipelines of 5", short_pipelines));

    cases.extend(many_filters::build_cases());
    let random_order = LimiterWorkload { key_count: 200_000, has_random_key_order: true, ..ADMIT };
    cases.extend(build_limiter_cases("200,000 keys in random order", random_order));
    cases
}

fn build_limiter_cases(detail: &str, workload: LimiterWorkload) -> [BenchmarkCase; 2] {
    let detail = format!("admit, {detail}");
    [Allow, Throttle]
        .map(|limiter| limiter_speed::build_case(limiter, &detail, workload, &[RedisCell]))
}
