//! Compares Bloomgate with reference candidates, and with the baseline: the build of Bloomgate
//! that `BASELINE_MODULE` names.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::batch::Batch;
use crate::driver::{Driver, Timing};
use crate::environment::BenchEnvironment;
use crate::report::{BASELINE, Measurement, Metric, ValuePair};

/// Odd, so that a median is one of the samples.
pub const ROUND_COUNT: usize = 11;
/// For rounds that take several hundred milliseconds.
pub const SLOW_CASE_ROUND_COUNT: usize = 5;

pub struct Candidate {
    pub name: &'static str,
    pub driver: Driver,
    /// Runs before each round, and is not timed.
    pub next_batch: Box<dyn FnMut() -> Batch>,
}

impl Candidate {
    fn run_round(&mut self) -> Timing {
        self.driver.time_batch(&(self.next_batch)())
    }
}

/// The candidates of a speed case.
pub struct CandidateSet {
    /// Bloomgate, then the references, then the baseline.
    candidates: Vec<Candidate>,
    is_quick: bool,
}

impl CandidateSet {
    /// Calls `build_bloomgate` once for each build of Bloomgate, with that build's environment.
    /// It is called after `references` are built, since a window's traffic must not pause.
    pub fn new(
        environment: &BenchEnvironment,
        references: impl IntoIterator<Item = Candidate>,
        build_bloomgate: impl Fn(&BenchEnvironment) -> Candidate,
    ) -> Self {
        let mut candidates = Vec::from_iter(references);
        candidates.insert(0, build_bloomgate(environment));
        let baseline = environment.baseline.as_deref();
        let baseline = baseline.and_then(|baseline| try_baseline(|| build_bloomgate(baseline)));
        candidates.extend(baseline.map(|candidate| Candidate { name: BASELINE, ..candidate }));
        Self { candidates, is_quick: environment.is_quick }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Candidate> {
        self.candidates.iter_mut()
    }

    /// Times interleaved rounds, and compares Bloomgate with each candidate by [`estimate_reference`].
    /// If there is no other candidate, it returns Bloomgate's median alone.
    pub fn compare(&mut self, round_count: usize) -> Vec<Measurement> {
        let round_count = if self.is_quick { (round_count / 2) | 1 } else { round_count };
        self.warm_up();
        let candidate_count = self.candidates.len();
        let mut samples = vec![Vec::new(); candidate_count];
        for round in 0..round_count {
            // The order rotates, since each candidate changes the CPU caches for the next.
            for offset in 0..candidate_count {
                let index = (round + offset) % candidate_count;
                samples[index].push(self.candidates[index].run_round());
            }
        }
        let bloomgate = compute_median(&samples[0]);
        let build_measurement = |reference: Option<(&'static str, Timing)>| Measurement {
            server_time: Some(ValuePair {
                bloomgate: bloomgate.server_time,
                reference: reference.map(|(_, timing)| timing.server_time),
            }),
            ..Measurement::new(
                Metric::Speed,
                bloomgate.end_to_end,
                reference.map(|(name, timing)| (name, timing.end_to_end)),
            )
        };
        if candidate_count == 1 {
            return vec![build_measurement(None)];
        }
        (self.candidates.iter().zip(&samples).skip(1))
            .map(|(candidate, reference)| {
                Some((candidate.name, estimate_reference(&samples[0], reference)))
            })
            .map(build_measurement)
            .collect()
    }

    /// Runs one untimed round, and removes the baseline if it fails.
    fn warm_up(&mut self) {
        self.candidates.retain_mut(|candidate| {
            if candidate.name == BASELINE {
                return try_baseline(|| candidate.run_round()).is_some();
            }
            candidate.run_round();
            true
        });
    }
}

/// Runs a case. Memory use does not drift, so a memory case simply runs again on the baseline.
pub fn run_case(
    environment: &BenchEnvironment,
    measure: &dyn Fn(&BenchEnvironment) -> Vec<Measurement>,
) -> Vec<Measurement> {
    let measurements = measure(environment);
    let has_memory = measurements.iter().any(|measurement| measurement.metric.is_memory());
    let baseline = environment.baseline.as_deref().filter(|_| has_memory);
    let baseline = baseline.and_then(|baseline| try_baseline(|| measure(baseline)));
    let mut baseline_values = baseline.iter().flatten().map(|result| result.values.bloomgate);
    let add_baseline = |measurement: Measurement| {
        let value = baseline_values.next().filter(|_| measurement.metric.is_memory());
        let comparison = value.map(|value| Measurement {
            detail: measurement.detail.clone(),
            ..Measurement::new(
                measurement.metric,
                measurement.values.bloomgate,
                Some((BASELINE, value)),
            )
        });
        std::iter::once(measurement).chain(comparison)
    };
    measurements.into_iter().flat_map(add_baseline).collect()
}

/// Returns `None` if `run` panics, as it does when the baseline lacks a command or an option.
fn try_baseline<T>(run: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(run))
        .inspect_err(|_| eprintln!("      baseline omitted: it failed with the error above"))
        .ok()
}

/// Returns Bloomgate's median time, multiplied by the median ratio of the two times in a round. The
/// machine's speed can change between rounds, and two separate medians could then be of different speeds.
fn estimate_reference(bloomgate: &[Timing], reference: &[Timing]) -> Timing {
    let median = compute_median(bloomgate);
    let scale_round = |(bloomgate, reference): (&Timing, &Timing)| Timing {
        end_to_end: reference.end_to_end / bloomgate.end_to_end * median.end_to_end,
        server_time: reference.server_time / bloomgate.server_time * median.server_time,
    };
    compute_median(&bloomgate.iter().zip(reference).map(scale_round).collect::<Vec<_>>())
}

fn compute_median(samples: &[Timing]) -> Timing {
    let compute_field = |field: fn(&Timing) -> f64| {
        let mut values: Vec<_> = samples.iter().map(field).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Timing {
        end_to_end: compute_field(|timing| timing.end_to_end),
        server_time: compute_field(|timing| timing.server_time),
    }
}
