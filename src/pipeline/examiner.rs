//! From records to findings, into the recording, and at the end to the report.

use std::sync::Arc;

use crate::diagnose::{Analysis, Circumstance, Finding};
use crate::ledger::{Learner, Outcome, Record, RunInfo, Tally};
use crate::recording::{End, Entry, Writer};
use crate::report::{Closing, RecordingSummary, Report, Summary};
use crate::time::Nanos;

pub(crate) struct Examiner {
    learner: Learner,
    pub(crate) analysis: Analysis,
    pub(crate) writer: Option<Writer>,
}

impl Examiner {
    pub(crate) fn new(info: &Arc<RunInfo>, writer: Option<Writer>) -> Self {
        Self { learner: Learner::new(info), analysis: Analysis::new(info.clone()), writer }
    }

    pub(crate) fn note(&mut self, circumstance: Circumstance) {
        if let Some(writer) = &mut self.writer {
            writer.add(&Entry::Circumstance(circumstance.clone()), &self.analysis);
        }
        self.analysis.note(circumstance);
    }

    pub(crate) fn examine(&mut self, record: &Record, totals: Tally) -> Option<Finding> {
        let finding = match &mut self.writer {
            _ if record.outcome == Outcome::WarmUp => None,
            Some(writer) => writer.observe(record, totals, &mut self.analysis),
            None => self.analysis.observe(record),
        };
        if let Some(baseline) = self.learner.learn(record, self.analysis.conditions()) {
            self.note(Circumstance::Baseline(baseline));
        }
        finding
    }

    pub(crate) fn close(
        self,
        info: Arc<RunInfo>,
        tally: Tally,
        started_at: Nanos,
        mut end: End,
    ) -> Report {
        let recording = self.writer.map(|writer| {
            let path = writer.path.clone();
            writer.finish(tally, &mut end, &self.analysis);
            RecordingSummary::new(&path, &end)
        });
        Report::new(Summary::new(
            info,
            self.analysis,
            Closing { tally, started_at, end, recording },
        ))
    }
}
