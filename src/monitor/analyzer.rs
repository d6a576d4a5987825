//! Passes each record to the diagnosis and the recording, keeps the baselines up to date, and makes
//! the report at the end. It starts no thread and reads no clock.

use std::sync::Arc;

use crate::base::time::Nanos;
use crate::base::wall_clock::{ClockReading, WallClock};
use crate::diagnose::{Analyses, Circumstance, Finding};
use crate::recording::{End, Entry, Writer};
use crate::report::{FinalState, RecordingSummary, Report};
use crate::timing::{
    BaselineEstimator, FrameCounters, LoanRecord, Outcome, Record, RunInfo, SetRecord,
};

/// The live analysis of a run. Sources are identified by their position in the run.
///
/// Whatever reaches the diagnosis goes into the recording too, so that reading the recording later
/// gives the same findings.
pub(crate) struct Analyzer {
    estimators: Vec<BaselineEstimator>,
    pub(crate) analyses: Analyses,
    pub(super) clock: WallClock,
    /// `None` if the run is not recorded.
    pub(crate) writer: Option<Writer>,
}

impl Analyzer {
    pub(crate) fn new(sources: &[Arc<RunInfo>], writer: Option<Writer>) -> Self {
        let estimators = sources.iter().map(|info| BaselineEstimator::new(info)).collect();
        Self { estimators, analyses: Analyses::new(sources), clock: WallClock::default(), writer }
    }

    /// Takes a reading of the clocks, by which the report finds steps and suspensions.
    pub(crate) fn note_clocks(&mut self, reading: ClockReading) {
        let was_suspended = self.clock.observe(reading);
        // A reader dates a block's frames by the clocks at the block's start.
        if let Some(writer) = self.writer.as_mut().filter(|_| was_suspended) {
            writer.flush(&self.analyses);
        }
    }

    /// Adds a circumstance that affects all sources, such as the board's clocks.
    pub(crate) fn note(&mut self, circumstance: Circumstance) {
        self.note_for(0, circumstance);
    }

    /// Adds a circumstance of one source.
    pub(crate) fn note_for(&mut self, source: usize, circumstance: Circumstance) {
        if let Some(writer) = &mut self.writer {
            writer.add(source, &Entry::Circumstance(circumstance.clone()), &self.analyses);
        }
        self.analyses.note(source, circumstance);
    }

    /// Diagnoses one frame, and returns a finding if it was a miss or a spike.
    ///
    /// `counters` are the source's, with this frame counted. A warm-up frame only feeds the baseline.
    pub(crate) fn analyze(
        &mut self,
        source: usize,
        record: &Record,
        counters: FrameCounters,
    ) -> Option<Finding> {
        let finding = if record.outcome == Outcome::WarmUp {
            None
        } else if let Some(writer) = &mut self.writer {
            writer.observe(source, record, counters, &mut self.analyses)
        } else {
            self.analyses.observe(source, record)
        };
        let analysis = &self.analyses.each[source];
        let estimator = &mut self.estimators[source];
        if record.has_results() {
            estimator.learn_span_usage(analysis.last_span_usage());
        }
        if let Some(baseline) = estimator.learn(record, analysis.conditions()) {
            self.note_for(source, Circumstance::Baseline(baseline));
        }
        finding
    }

    /// Diagnoses one loan against the end-to-end deadline.
    pub(crate) fn analyze_loan(&mut self, source: usize, loan: &LoanRecord) -> Vec<Finding> {
        match &mut self.writer {
            Some(writer) => writer.observe_loan(source, loan, &mut self.analyses),
            None => self.analyses.each[source].observe_loan(loan),
        }
    }

    /// Counts what became of one frame in the frame sets.
    pub(crate) fn analyze_set(&mut self, source: usize, record: &SetRecord) {
        if let Some(writer) = &mut self.writer {
            writer.add(source, &Entry::Set(*record), &self.analyses);
        }
        self.analyses.each[source].aggregates.sets.add(record);
    }

    /// Finishes the recording and returns the report. `ends` has an entry for each source.
    pub(crate) fn close(self, started_at: Nanos, mut ends: Vec<(FrameCounters, End)>) -> Report {
        let path = self.writer.map(|writer| writer.finish(&mut ends, &self.analyses));
        let closings = ends.into_iter().map(|(counters, end)| {
            let recording = path.as_ref().map(|path| RecordingSummary::new(path, &end));
            FinalState { recording, ..FinalState::new(counters, started_at, end) }
        });
        Report::new(self.analyses, self.clock, closings)
    }
}
