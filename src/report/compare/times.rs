//! The times of a run, as they are compared.

use crate::report::summary::{Row, Summary};
use crate::timing::{Figures, LoanRecord};

/// A span of the user's is judged only if it rises by this share of the whole path. Shorter ones
/// move by more than any allowance through chance alone.
const LEAST_RISE_OF_PATH: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Time {
    pub(super) us: Option<f64>,
    /// If it can make a regression: the rise below which it makes none.
    pub(super) judged_from_us: Option<f64>,
    /// A later run must have it too.
    pub(super) is_required: bool,
}

impl Time {
    fn shown(us: Option<f64>) -> Self {
        Self { us, ..Self::default() }
    }

    fn judged(us: Option<f64>) -> Self {
        Self { us, judged_from_us: Some(0.0), is_required: true }
    }
}

/// Only the p50 and the p99 are judged. Times further out in the tail move by chance.
fn figures(name: &str, it: Figures, is_judged: bool) -> Vec<(String, Time)> {
    let middle = if is_judged { Time::judged } else { Time::shown };
    let times = [
        ("p50", middle(it.p50)),
        ("p99", middle(it.p99)),
        ("p99.9", Time::shown(it.p99_9)),
        ("p99.99", Time::shown(it.p99_99)),
        ("max", Time::shown(it.max)),
    ];
    times.map(|(figure, time)| (format!("{name} {figure}"), time)).into()
}

fn of_row(name: &str, row: &Row) -> [(String, Time); 2] {
    [("p50", row.took_us.p50), ("p99", row.took_us.p99)]
        .map(|(figure, us)| (format!("{name} {figure}"), Time::shown(us)))
}

fn of_loans(run: &Summary) -> Vec<(String, Time)> {
    let Some(loans) = &run.loans else { return Vec::new() };
    let path = run.times.end_to_end_us;
    let mut times = figures("end to end", path, true);
    for row in &loans.spans {
        let [mut p50, p99] = of_row(&format!("loan({})", row.name), row);
        if ![LoanRecord::LATENCY, LoanRecord::WAITING].contains(&row.name.as_str()) {
            p50.1.judged_from_us = path.p50.map(|path| LEAST_RISE_OF_PATH * path);
        }
        times.extend([p50, p99]);
    }
    times
}

pub(super) fn of_run(run: &Summary) -> Vec<(String, Time)> {
    // The spans of a whole run's loans are only its first source's.
    let mut times = match run.sources.len() {
        1 => of_loans(run),
        _ => figures("end to end", run.times.end_to_end_us, true),
    };
    times.extend(figures("latency", run.times.latency_us, true));
    times.extend(figures("processing", run.times.processing_us, false));
    times.extend(run.spans.iter().flat_map(|row| of_row(&row.name, row)));
    times.extend(run.kernels.iter().flat_map(|row| of_row(&format!("kernel({})", row.name), row)));
    times
}

/// Of one among several.
pub(super) fn of_source(part: &Summary) -> Vec<(String, Time)> {
    let mut times = [of_loans(part), figures("latency", part.times.latency_us, true)].concat();
    times.retain(|(_, time)| time.judged_from_us.is_some());
    times
}
