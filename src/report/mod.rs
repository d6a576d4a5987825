//! What a run has to say: to people, to scripts and to the log.

pub(crate) mod checkup;
mod compare;
mod csv;
mod explanation;
mod gaps;
mod html;
mod loans;
mod log;
mod metrics;
mod notes;
mod plan;
mod rate_limit;
mod remedy;
mod replay;
mod several;
mod steady;
mod summary;
#[cfg(test)]
mod tests;
mod text;
mod trace;
mod verdict;
pub(crate) mod watched;

use std::fmt;
use std::time::Duration;

pub use compare::Comparison;
pub(crate) use log::{TroubleLog, log_message};
pub(crate) use metrics::Meters;
pub use metrics::Metrics;
pub(crate) use plan::write_plans;
pub use replay::Recording;
#[cfg(test)]
pub(crate) use replay::replay;
use summary::Summary;
pub(crate) use summary::{Closing, RecordingSummary};

use crate::base::error::Error;
use crate::diagnose::{Aggregates, Analyses};
use crate::timing::{Fates, Figures, RunInfo};

/// The closing report of a run. It displays as text for people; `{:#}` leaves out the
/// [`Plan`](crate::Plan) at its top, but for any lines of it that have changed.
#[derive(Clone, Debug)]
pub struct Report {
    /// Of all sources together.
    whole: Box<Summary>,
    /// Empty if there is only one.
    parts: Vec<Summary>,
}

/// The spread of a time over a run's frames. The maximum is exact, and a percentile is within
/// 0.1%. A percentile that too few frames support is `None`: p99 needs 100, p99.9 needs 1000.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Percentiles {
    /// How many frames were measured.
    pub count: u64,
    /// The median.
    pub p50: Option<Duration>,
    /// One frame in ten took longer.
    pub p90: Option<Duration>,
    /// One frame in 100 took longer.
    pub p99: Option<Duration>,
    /// One frame in 1000 took longer.
    pub p99_9: Option<Duration>,
    /// One frame in 10,000 took longer.
    pub p99_99: Option<Duration>,
    /// No frame took longer.
    pub max: Option<Duration>,
}

impl Report {
    pub(crate) fn new(analyses: Analyses, closings: impl Iterator<Item = Closing>) -> Self {
        let each = analyses.finish().into_iter().zip(closings);
        let parts: Vec<_> =
            each.map(|(analysis, closing)| Summary::new(analysis, closing)).collect();
        match <[_; 1]>::try_from(parts) {
            Ok([only]) => Self { whole: Box::new(only), parts: Vec::new() },
            Err(parts) => Self { whole: Box::new(several::join(&parts)), parts },
        }
    }

    fn parts(&self) -> &[Summary] {
        if self.parts.is_empty() { std::slice::from_ref(&self.whole) } else { &self.parts }
    }

    /// The report of one source alone, counted from 0. All other figures cover every source.
    pub fn of_source(&self, source: usize) -> Option<Self> {
        Some(Self { whole: Box::new(self.parts().get(source)?.clone()), parts: Vec::new() })
    }

    /// An earlier error stands.
    pub(crate) fn failed_with(mut self, error: &Error) -> Self {
        self.whole.error.get_or_insert_with(|| error.to_string());
        self
    }

    pub(crate) fn details(&self) -> (&RunInfo, &Aggregates) {
        (&self.whole.info, &self.whole.aggregates)
    }

    /// What became of the frames.
    pub fn frames(&self) -> Fates {
        self.whole.frames
    }

    /// The most frames in a row that were not on time.
    pub fn longest_miss_run(&self) -> u64 {
        self.whole.longest_miss_run
    }

    /// From the moment a frame was complete until all its results were visible.
    pub fn latency(&self) -> Percentiles {
        percentiles(self.whole.times.latency_us)
    }

    /// The part of the latency from the moment the frame thread took the frame.
    pub fn processing(&self) -> Percentiles {
        percentiles(self.whole.times.processing_us)
    }

    /// From the moment a frame was complete until its loan was [finished](crate::Frame::finish).
    pub fn end_to_end(&self) -> Percentiles {
        percentiles(self.whole.times.end_to_end_us)
    }

    /// How many of those missed the [end-to-end deadline](crate::Pipeline::end_to_end_deadline).
    pub fn late_end_to_end(&self) -> u64 {
        self.whole.loans.as_ref().map_or(0, |loans| loans.late)
    }

    /// What the system refused, and what was odd about the input, each with its remedy.
    pub fn warnings(&self) -> &[String] {
        &self.whole.warnings
    }

    /// All of the report, as one JSON object. Later releases only add fields.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.whole).expect("a summary has no map that JSON lacks")
    }

    /// One page for a browser, with charts. It needs no other file, and no network.
    pub fn to_html(&self) -> String {
        html::Page(self).to_string()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::write_report(f, self)
    }
}

/// The JSON of a run that was ended, for this `reason`, before any of its sources was ready.
#[cfg(feature = "flags")]
pub fn unstarted_json(reason: &str) -> String {
    use crate::base::time;
    use crate::{board, recording::End};

    let machine = board::describe("/".as_ref());
    let info = RunInfo { version: env!("CARGO_PKG_VERSION").into(), machine, ..RunInfo::default() };
    let at = time::now();
    let end =
        End { at, unix_offset: time::unix_offset(), error: Some(reason.into()), ..End::default() };
    let closing = Closing { counters: Default::default(), started_at: at, end, recording: None };
    let mut report = Report::new(Analyses::new(&[info.into()]), [closing].into_iter());
    report.whole.sources.clear();
    report.to_json()
}

fn percentiles(Figures { count, p50, p90, p99, p99_9, p99_99, max }: Figures) -> Percentiles {
    let duration = |us: Option<f64>| us.map(|us| Duration::from_nanos((us * 1e3).round() as u64));
    let [p50, p90, p99, p99_9, p99_99, max] = [p50, p90, p99, p99_9, p99_99, max].map(duration);
    Percentiles { count, p50, p90, p99, p99_9, p99_99, max }
}
