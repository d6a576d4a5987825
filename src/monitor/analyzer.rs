//! From records to findings, into the recording, and at the end to the report.

use std::sync::Arc;

use crate::base::time::Nanos;
use crate::diagnose::{Analyses, Circumstance, Finding};
use crate::recording::{End, Entry, Writer};
use crate::report::{Closing, RecordingSummary, Report};
use crate::timing::{BaselineEstimator, FrameCounters, LoanRecord, Outcome, Record, RunInfo};

pub(crate) struct Analyzer {
    estimators: Vec<BaselineEstimator>,
    pub(crate) analyses: Analyses,
    pub(crate) writer: Option<Writer>,
}

impl Analyzer {
    pub(crate) fn new(sources: &[Arc<RunInfo>], writer: Option<Writer>) -> Self {
        let estimators = sources.iter().map(|info| BaselineEstimator::new(info)).collect();
        Self { estimators, analyses: Analyses::new(sources), writer }
    }

    /// For what bears on all sources.
    pub(crate) fn note(&mut self, circumstance: Circumstance) {
        self.note_for(0, circumstance);
    }

    fn note_for(&mut self, source: usize, circumstance: Circumstance) {
        if let Some(writer) = &mut self.writer {
            writer.add(source, &Entry::Circumstance(circumstance.clone()), &self.analyses);
        }
        self.analyses.note(source, circumstance);
    }

    pub(crate) fn examine(
        &mut self,
        source: usize,
        record: &Record,
        totals: FrameCounters,
    ) -> Option<Finding> {
        let finding = match &mut self.writer {
            _ if record.outcome == Outcome::WarmUp => None,
            Some(writer) => writer.observe(source, record, totals, &mut self.analyses),
            None => self.analyses.observe(source, record),
        };
        if let Some(baseline) =
            self.estimators[source].learn(record, self.analyses.each[source].conditions())
        {
            self.note_for(source, Circumstance::Baseline(baseline));
        }
        finding
    }

    pub(crate) fn examine_loan(&mut self, source: usize, loan: &LoanRecord) -> Vec<Finding> {
        match &mut self.writer {
            Some(writer) => writer.observe_loan(source, loan, &mut self.analyses),
            None => self.analyses.each[source].observe_loan(loan),
        }
    }

    /// Takes each source's totals and end.
    pub(crate) fn close(self, started_at: Nanos, mut ends: Vec<(FrameCounters, End)>) -> Report {
        let path = self.writer.map(|writer| writer.finish(&mut ends, &self.analyses));
        let closing = |(counters, end)| {
            let recording = path.as_ref().map(|path| RecordingSummary::new(path, &end));
            Closing { counters, started_at, end, recording }
        };
        Report::new(self.analyses, ends.into_iter().map(closing))
    }
}
