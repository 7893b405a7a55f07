//! Compares Bloomgate's speed and memory use with its peers', on real servers.
//!
//! Every candidate of every case gets a new server, pinned to one core and driven from another.
//! Absolute times drift on a shared machine, so the candidates' rounds are interleaved and only
//! the ratios within a case are meaningful.
//!
//! The one argument, `ONLY` in `make bench`, selects the cases whose names contain any of its
//! `|`-separated parts. A part that is a group's name selects only that group. An argument that
//! selects nothing lists the groups and their cases.

mod batch;
mod cases;
mod comparison;
mod cycle_times;
mod deployment;
mod driver;
mod environment;
mod fill;
mod filters;
mod floors;
mod history;
mod items;
mod layout;
mod limiters;
mod policies;
mod report;
mod stall_recorder;
mod traffic;

use std::env;
use std::process::ExitCode;

use environment::BenchEnvironment;
use report::Report;

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let selection = env::args().skip(1).find(|arg| !arg.starts_with("--")).unwrap_or_default();
    let (selected, unselected): (Vec<_>, Vec<_>) =
        cases::build_all().into_iter().partition(|case| case.matches(&selection));
    if selected.is_empty() {
        eprintln!("{selection:?} selects nothing. The groups and their cases are:");
        unselected.iter().for_each(|case| eprintln!("  {:10}{}", case.group, case.name));
        return ExitCode::FAILURE;
    }

    let environment = BenchEnvironment::new();
    let mut report = Report::new(environment.describe());
    for (index, case) in selected.iter().enumerate() {
        eprintln!("[{}/{}] {}", index + 1, selected.len(), case.name);
        report.add_case(&case.name, comparison::run_case(&environment, &case.measure));
    }
    report.print_tables();
    if environment.baseline.is_some() {
        report.print_regressions();
    }
    ExitCode::SUCCESS
}
