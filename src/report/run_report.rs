//! The public [`Report`].

use std::fmt;
use std::time::Duration;

use super::model::{FinalState, Summaries};
use super::{export, html, text};
use crate::base::error::Error;
use crate::base::wall_clock::WallClock;
use crate::diagnose::{Aggregates, Analyses};
use crate::timing::{Fates, Figures, RunInfo};

/// The closing report of a run.
///
/// It displays as text for people. `{:#}` leaves out the [`Plan`](crate::Plan) at the top, except
/// for any lines of the plan that changed during the run.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) summaries: Summaries,
}

/// The distribution of a time over a run's frames.
///
/// The maximum is exact, and a percentile is within 0.1%. A percentile is `None` if the run had too
/// few frames for it: p99 needs 100, and p99.9 needs 1000.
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
    /// Takes the analysis and the final state of each source.
    pub(crate) fn new(
        analyses: Analyses,
        clock: WallClock,
        states: impl Iterator<Item = FinalState>,
    ) -> Self {
        Self { summaries: Summaries::new(analyses, clock, states) }
    }

    /// Adds the error that ended the run, unless the report has an earlier one.
    pub(crate) fn failed_with(mut self, error: &Error) -> Self {
        self.summaries.combined.error.get_or_insert_with(|| error.to_string());
        self
    }

    /// Returns the settings and the aggregates of the first source.
    pub(crate) fn details(&self) -> (&RunInfo, &Aggregates) {
        let summary = &self.summaries.combined;
        (&summary.info, &summary.aggregates)
    }

    /// Returns the report of one source alone, counted from 0. The other methods cover all sources.
    pub fn of_source(&self, source: usize) -> Option<Self> {
        let summary = self.summaries.sources().get(source)?;
        Some(Self { summaries: Summaries::single(summary.clone()) })
    }

    /// Returns how many frames had each fate.
    pub fn frames(&self) -> Fates {
        self.summaries.combined.frames
    }

    /// Returns the largest number of consecutive frames that were not on time.
    pub fn longest_miss_run(&self) -> u64 {
        self.summaries.combined.longest_miss_run
    }

    /// Returns the time from the moment a frame was complete until all its results were visible.
    pub fn latency(&self) -> Percentiles {
        percentiles(self.summaries.combined.times.latency_us)
    }

    /// Returns the part of the latency that came after the frame thread took the frame.
    pub fn processing(&self) -> Percentiles {
        percentiles(self.summaries.combined.times.processing_us)
    }

    /// Returns the time from the moment a frame was complete until its loan was
    /// [finished](crate::Frame::finish).
    pub fn end_to_end(&self) -> Percentiles {
        percentiles(self.summaries.combined.times.end_to_end_us)
    }

    /// Returns how many finished loans missed the
    /// [end-to-end deadline](crate::Pipeline::end_to_end_deadline).
    pub fn late_end_to_end(&self) -> u64 {
        self.summaries.combined.loans.as_ref().map_or(0, |loans| loans.late)
    }

    /// Returns how many frames missed either deadline. If loans are measured, that includes the
    /// results that were never taken. With frame sets, it includes the frames that a fault left
    /// without a partner.
    pub fn missed(&self) -> u64 {
        let summary = &self.summaries.combined;
        let end_to_end = summary.loans.as_ref().map_or(0, |loans| loans.further_misses);
        let unmatched = summary.sets.as_ref().map_or(0, |sets| sets.further_misses);
        summary
            .frames
            .missed()
            .saturating_add(end_to_end)
            .saturating_add(unmatched)
            .min(summary.frames.total)
    }

    /// Like [`longest_miss_run`](Self::longest_miss_run), for the end-to-end deadline.
    pub fn longest_miss_run_end_to_end(&self) -> u64 {
        self.summaries.combined.loans.as_ref().map_or(0, |loans| loans.longest_miss_run)
    }

    /// Returns how many [frame sets](crate::FrameSet) were complete, whether or not they were taken.
    pub fn complete_sets(&self) -> u64 {
        self.summaries.combined.sets.as_ref().map_or(0, |sets| sets.complete)
    }

    /// Returns how many frames with results were in no complete set, for any reason.
    pub fn unmatched(&self) -> u64 {
        self.summaries.combined.sets.as_ref().map_or(0, |sets| sets.unmatched)
    }

    /// Returns the time from the earliest stamp of a complete set to its latest.
    pub fn set_skew(&self) -> Percentiles {
        percentiles(
            self.summaries.combined.sets.as_ref().map(|sets| sets.skew_us).unwrap_or_default(),
        )
    }

    /// Like [`longest_miss_run`](Self::longest_miss_run), for the frames that had no partner.
    #[cfg(feature = "run")]
    pub(crate) fn longest_unmatched_run(&self) -> u64 {
        self.summaries.combined.sets.as_ref().map_or(0, |sets| sets.longest_miss_run)
    }

    /// Returns the few sentences that sum the run up.
    pub fn verdict(&self) -> &str {
        &self.summaries.combined.verdict.text
    }

    /// Returns what the system refused and what was odd about the input, each with its remedy.
    pub fn warnings(&self) -> &[String] {
        &self.summaries.combined.warnings
    }

    /// Returns the whole report as one JSON object. Later releases only add fields.
    pub fn to_json(&self) -> String {
        export::json::to_string(&self.summaries.combined)
    }

    /// Returns one page for a browser, with charts. The page needs no other file and no network.
    pub fn to_html(&self) -> String {
        html::Page(&self.summaries).to_string()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::write_report(f, &self.summaries)
    }
}

/// Returns the JSON report of a run that ended, for this `reason`, before any source was ready.
#[cfg(feature = "flags")]
pub fn unstarted_json(reason: &str) -> String {
    use crate::base::wall_clock::ClockReading;
    use crate::board;
    use crate::recording::End;

    let machine = board::describe("/".as_ref());
    let info = RunInfo { version: env!("CARGO_PKG_VERSION").into(), machine, ..RunInfo::default() };
    let now = ClockReading::now();
    let end = End { error: Some(reason.into()), ..End::at(now) };
    let state = FinalState::new(Default::default(), now.at, end);
    // A report is built from at least one source, so this one gets a blank source and then drops it.
    let analyses = Analyses::new(&[info.into()]);
    let mut report = Report::new(analyses, WallClock::default(), std::iter::once(state));
    report.summaries.combined.sources.clear();
    report.to_json()
}

fn percentiles(figures: Figures) -> Percentiles {
    let duration = |us: Option<f64>| us.map(|us| Duration::from_nanos((us * 1e3).round() as u64));
    Percentiles {
        count: figures.count,
        p50: duration(figures.p50),
        p90: duration(figures.p90),
        p99: duration(figures.p99),
        p99_9: duration(figures.p99_9),
        p99_99: duration(figures.p99_99),
        max: duration(figures.max),
    }
}
