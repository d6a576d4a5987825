//! Chooses the times that a comparison shows, and those that can count as a regression.

use super::change::{Change, NamedValues, of_each_source, pair_by_name};
use crate::report::model::{NamedTimes, Summaries, Summary};
use crate::timing::{Figures, LoanRecord};

/// A span of the consumer's is a regression only if it rises by this share of the end-to-end time.
/// Short spans move by more than any allowance through chance alone.
const MIN_RISE_OF_END_TO_END: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ComparedTime {
    pub(super) us: Option<f64>,
    /// The rise above which this time can be a regression. `None` if the time is only shown.
    pub(super) min_rise_us: Option<f64>,
    /// Whether it is a regression if the later run lacks this time.
    pub(super) is_required: bool,
}

impl ComparedTime {
    fn shown(us: Option<f64>) -> Self {
        Self { us, min_rise_us: None, is_required: false }
    }

    fn judged(us: Option<f64>) -> Self {
        Self { us, min_rise_us: Some(0.0), is_required: true }
    }
}

/// Returns the times of both runs, except those that are zero or missing in both.
pub(super) fn changes(before: &Summaries, after: &Summaries) -> Vec<Change<ComparedTime>> {
    let mut changes = pair_by_name(of_whole_run(before), of_whole_run(after));
    if before.has_several_sources() && before.sources().len() == after.sources().len() {
        let before = of_each_source(before, judged_times);
        let after = of_each_source(after, judged_times);
        changes.extend(pair_by_name(before, after));
    }
    changes.retain(|time| time.before.us > Some(0.0) || time.after.us > Some(0.0));
    changes
}

fn of_whole_run(run: &Summaries) -> NamedValues<ComparedTime> {
    let summary = &run.combined;
    // With several sources, the loans' spans in the combined summary are only the first source's.
    let mut times = if run.has_several_sources() {
        percentiles("end to end", summary.times.end_to_end_us, ComparedTime::judged)
    } else {
        of_loans(summary)
    };
    times.extend(percentiles("latency", summary.times.latency_us, ComparedTime::judged));
    times.extend(percentiles("processing", summary.times.processing_us, ComparedTime::shown));
    for span in &summary.spans {
        times.extend(of_row(&span.name, span, None));
    }
    for kernel in &summary.kernels {
        times.extend(of_row(&format!("kernel({})", kernel.name), kernel, None));
    }
    times
}

/// Returns the times that can be a regression, for one source among several.
fn judged_times(source: &Summary) -> NamedValues<ComparedTime> {
    let mut times = of_loans(source);
    times.extend(percentiles("latency", source.times.latency_us, ComparedTime::judged));
    times.retain(|(_, time)| time.min_rise_us.is_some());
    times
}

fn of_loans(summary: &Summary) -> NamedValues<ComparedTime> {
    let Some(loans) = &summary.loans else { return Vec::new() };
    let end_to_end = summary.times.end_to_end_us;
    let mut times = percentiles("end to end", end_to_end, ComparedTime::judged);
    for span in &loans.spans {
        let before_loan = [LoanRecord::LATENCY, LoanRecord::PARTNERS, LoanRecord::WAITING];
        let is_before_loan = before_loan.contains(&span.name.as_str());
        let min_rise_us = match end_to_end.p50 {
            Some(median) if !is_before_loan => Some(MIN_RISE_OF_END_TO_END * median),
            _ => None,
        };
        times.extend(of_row(&format!("loan({})", span.name), span, min_rise_us));
    }
    times
}

/// `p50_and_p99` says whether those two are judged. The rest of the tail moves too much by chance,
/// so it is only ever shown.
fn percentiles(
    name: &str,
    figures: Figures,
    p50_and_p99: fn(Option<f64>) -> ComparedTime,
) -> NamedValues<ComparedTime> {
    vec![
        (format!("{name} p50"), p50_and_p99(figures.p50)),
        (format!("{name} p99"), p50_and_p99(figures.p99)),
        (format!("{name} p99.9"), ComparedTime::shown(figures.p99_9)),
        (format!("{name} p99.99"), ComparedTime::shown(figures.p99_99)),
        (format!("{name} max"), ComparedTime::shown(figures.max)),
    ]
}

/// Returns the p50 and the p99 of a span or a stage. The p50 is judged if it has a `min_rise_us`.
fn of_row(name: &str, row: &NamedTimes, min_rise_us: Option<f64>) -> NamedValues<ComparedTime> {
    let p50 = ComparedTime { us: row.took_us.p50, min_rise_us, is_required: false };
    let p99 = ComparedTime::shown(row.took_us.p99);
    vec![(format!("{name} p50"), p50), (format!("{name} p99"), p99)]
}
