//! Results as Markdown tables, and as TSV files for the charts.

use std::fs;

use test_support::get_project_path;

const TSV_FILE: &str = "target/benchmarks.tsv";
/// A separate file, so that a later run of other cases does not overwrite the curve.
const CURVE_FILE: &str = "target/memory.tsv";
const TSV_HEADER: &str = "metric\tcase\treference_name\tbloomgate\treference\tratio\t\
                          bloomgate_server_time\treference_server_time\n";
const CURVE_HEADER: &str = "items\tbloomgate\tredisbloom\n";

/// The reference name of the build in `BASELINE_MODULE`.
pub const BASELINE: &str = "baseline";
const MAX_REGRESSION_PERCENT: f64 = 5.0;

/// The measured quantity, which determines the unit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    Speed,
    Memory,
    Bits,
    Stall,
    /// Bits per item of a default filter with this item count. Only the chart shows it.
    Curve(u64),
}

impl Metric {
    /// Whether this metric is in one of the memory tables.
    pub fn is_memory(self) -> bool {
        matches!(self, Self::Memory | Self::Bits)
    }
}

/// Each table's metric, its name in the TSV file, and its caption.
const TABLES: [(Metric, &str, &str); 4] = [
    (
        Metric::Speed,
        "speed",
        "Speed, in median ns per item, call or key. Server time is the time within the command.",
    ),
    (Metric::Memory, "memory", "Memory, in bytes per key unless the case says otherwise."),
    (Metric::Bits, "bits", "Memory, in bits per item."),
    (Metric::Stall, "stall", "Stalls, in µs by the server's own clock."),
];

/// Bloomgate's value and, optionally, a reference's value in the same unit. Lower is better.
#[derive(Clone, Copy)]
pub struct ValuePair {
    pub bloomgate: f64,
    pub reference: Option<f64>,
}

impl ValuePair {
    fn compute_ratio(self) -> Option<f64> {
        self.reference.map(|reference| reference / self.bloomgate)
    }

    fn format_cells(self) -> String {
        let format_cell = |value: f64| format!("{value:.*}", usize::from(value < 100.0));
        let reference = self.reference.map(format_cell).unwrap_or_default();
        let ratio = self.compute_ratio().map(|ratio| format!("{ratio:.2}×")).unwrap_or_default();
        format!("{} | {reference} | {ratio} |", format_cell(self.bloomgate))
    }
}

pub struct Measurement {
    pub metric: Metric,
    /// Appended to the case's name, if the case has several measurements.
    pub detail: Option<String>,
    /// Empty if there is no reference.
    pub reference_name: &'static str,
    pub values: ValuePair,
    /// The time within the command, for comparisons of speed.
    pub server_time: Option<ValuePair>,
}

impl Measurement {
    pub fn new(metric: Metric, bloomgate: f64, reference: Option<(&'static str, f64)>) -> Self {
        let (reference_name, reference) = reference.unzip();
        let values = ValuePair { bloomgate, reference };
        Self {
            metric,
            detail: None,
            reference_name: reference_name.unwrap_or_default(),
            values,
            server_time: None,
        }
    }

    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    fn format_markdown(&self, label: &str) -> String {
        let server_time = self
            .server_time
            .map(|server_time| format!(" {}", server_time.format_cells()))
            .unwrap_or_default();
        format!("| {label} | {} | {}{server_time}", self.reference_name, self.values.format_cells())
    }

    fn format_tsv(&self, metric: &str, label: &str) -> String {
        let numbers = format_tsv_numbers(&[
            Some(self.values.bloomgate),
            self.values.reference,
            self.values.compute_ratio(),
            self.server_time.map(|server_time| server_time.bloomgate),
            self.server_time.and_then(|server_time| server_time.reference),
        ]);
        format!("{metric}\t{label}\t{}\t{numbers}\n", self.reference_name)
    }

    fn format_curve_point(&self) -> Option<String> {
        let Metric::Curve(item_count) = self.metric else { return None };
        Some(format!(
            "{item_count}\t{}\n",
            format_tsv_numbers(&[Some(self.values.bloomgate), self.values.reference])
        ))
    }
}

fn format_tsv_numbers(numbers: &[Option<f64>]) -> String {
    let format_cell =
        |number: &Option<f64>| number.map(|value| format!("{value:.3}")).unwrap_or_default();
    numbers.iter().map(format_cell).collect::<Vec<_>>().join("\t")
}

pub struct Report {
    description: String,
    measurements: Vec<(String, Measurement)>,
}

impl Report {
    pub fn new(description: String) -> Self {
        Self { description, measurements: Vec::new() }
    }

    /// Also writes the files, so that an interrupted run keeps its results.
    pub fn add_case(&mut self, case_name: &str, measurements: Vec<Measurement>) {
        if measurements.is_empty() {
            eprintln!("      skipped: it needs a newer server");
        }
        for measurement in measurements {
            if !matches!(measurement.metric, Metric::Curve(_)) {
                eprintln!(
                    "      {}",
                    measurement.format_markdown(measurement.detail.as_deref().unwrap_or_default())
                );
            }
            let label = measurement
                .detail
                .as_ref()
                .map_or(case_name.to_owned(), |detail| format!("{case_name}, {detail}"));
            self.measurements.push((label, measurement));
        }
        self.write_files();
    }

    pub fn print_tables(&self) {
        println!("\n{}", self.description);
        println!("A ratio is the reference's value divided by Bloomgate's, so higher is better.");
        for (metric, _, caption) in TABLES {
            self.print_table(metric, caption);
        }
        println!("\nThe results are also in {TSV_FILE}.");
    }

    /// Lists the measurements that exceed the baseline's by more than `MAX_REGRESSION_PERCENT`.
    pub fn print_regressions(&self) {
        let increases: Vec<_> = (self.measurements.iter())
            .filter(|(_, measurement)| measurement.reference_name == BASELINE)
            .filter_map(|(label, measurement)| {
                Some((label, 100.0 / measurement.values.compute_ratio()? - 100.0))
            })
            .collect();
        let regressions: Vec<_> =
            increases.iter().filter(|(_, percent)| *percent > MAX_REGRESSION_PERCENT).collect();
        println!(
            "\n{} of {} results are more than {MAX_REGRESSION_PERCENT}% slower or larger than the baseline's.",
            regressions.len(),
            increases.len()
        );
        regressions.iter().for_each(|(label, percent)| println!("- {label}: +{percent:.1}%"));
    }

    fn filter_by_metric(&self, metric: Metric) -> impl Iterator<Item = &(String, Measurement)> {
        self.measurements.iter().filter(move |(_, measurement)| measurement.metric == metric)
    }

    fn write_files(&self) {
        let mut tsv = TSV_HEADER.to_owned();
        for (metric, name, _) in TABLES {
            tsv.extend(
                self.filter_by_metric(metric)
                    .map(|(label, measurement)| measurement.format_tsv(name, label)),
            );
        }
        fs::create_dir_all(get_project_path("target")).unwrap();
        fs::write(get_project_path(TSV_FILE), tsv).unwrap();

        let curve: String = self
            .measurements
            .iter()
            .filter_map(|(_, measurement)| measurement.format_curve_point())
            .collect();
        if !curve.is_empty() {
            fs::write(get_project_path(CURVE_FILE), CURVE_HEADER.to_owned() + &curve).unwrap();
        }
    }

    fn print_table(&self, metric: Metric, caption: &str) {
        let (extra_headers, extra_alignments) = match metric {
            Metric::Speed => {
                (" Bloomgate's server time | Reference's server time | Ratio |", "--:|--:|--:|")
            }
            _ => ("", ""),
        };
        let mut previous = None;
        for (label, measurement) in self.filter_by_metric(metric) {
            if previous.is_none() {
                println!(
                    "\n{caption}\n\n| Case | Against | Bloomgate | Reference | Ratio |{extra_headers}"
                );
                println!("|---|---|--:|--:|--:|{extra_alignments}");
            }
            let is_repeat = previous.replace(label) == Some(label);
            println!("{}", measurement.format_markdown(if is_repeat { "" } else { label }));
        }
    }
}
