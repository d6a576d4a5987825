//! The diagnosis of one source, frame by frame.

use std::sync::Arc;

use super::context::Context;
use super::rules::{self, Case};
use super::{Aggregates, Blame, Circumstance, Finding, Tail, Trouble, attribution, tail};
use crate::base::span::{Activity, Span};
use crate::base::time::{MICROSECOND, Nanos};
use crate::timing::{
    Conditions, Inquiry, LoanRecord, Measure, Names, Outcome, Record, RunInfo, SpanUsage,
};

/// A spike takes at least twice the usual latency, and at least this much more than it.
const SPIKE_EXCESS: Nanos = 500 * MICROSECOND;
/// No frame counts as a spike until the usual latency has been learned from this many.
const FRAMES_BEFORE_SPIKES: u64 = 8;

/// Diagnoses one source's frames in order, and keeps the totals for its report.
pub(crate) struct Analysis {
    pub(crate) info: Arc<RunInfo>,
    roles: Names,
    context: Context,
    pub(crate) aggregates: Aggregates,
}

impl Analysis {
    pub(super) fn new(info: Arc<RunInfo>) -> Self {
        Self {
            roles: Names::new(&info),
            info,
            context: Context::default(),
            aggregates: Aggregates::default(),
        }
    }

    pub(super) fn note(&mut self, circumstance: Circumstance) {
        match circumstance {
            Circumstance::Activities(names) => Arc::make_mut(&mut self.info).activities = names,
            other => self.context.apply(other),
        }
    }

    /// Returns the circumstances in force. Given these, a new analysis can continue from this point,
    /// so each block of a recording begins with them.
    pub(crate) fn circumstances(&self) -> Vec<Circumstance> {
        let mut circumstances = vec![
            Circumstance::Baseline(self.context.baseline.clone()),
            Circumstance::Conditions(self.context.conditions),
            Circumstance::Stop(self.context.stop),
        ];
        if self.info.is_own_loop() {
            circumstances.push(Circumstance::Activities(self.info.activities.clone()));
            circumstances.push(Circumstance::SpanUsage(self.context.span_usage.clone()));
        }
        circumstances.extend(self.context.contention.clone().map(Circumstance::Contention));
        circumstances
    }

    /// Drops the contention that was to apply to the next frame or loan.
    pub(crate) fn forget_contention(&mut self) {
        self.context.contention = None;
    }

    /// Returns the usage of the spans of the frame that was observed last, in a monitored loop.
    pub(crate) fn last_span_usage(&self) -> &[(Activity, SpanUsage)] {
        self.context.previous_frame.as_ref().map_or(&[], |(_, usage)| usage)
    }

    /// Returns when the frame that was observed last was complete.
    pub(crate) fn last_complete_at(&self) -> Option<Nanos> {
        self.context.previous_complete_at
    }

    pub(crate) fn conditions(&self) -> &Conditions {
        &self.context.conditions
    }

    /// Returns a copy of the record whose kernel stamps are on the host's clock.
    pub(crate) fn on_host_clock(&self, record: &Record) -> Record {
        record.on_host_clock(self.context.baseline.calibration)
    }

    /// Returns what is wrong with a frame, or `None` if nothing is.
    pub(crate) fn trouble_with(&self, record: &Record) -> Option<Trouble> {
        match record.outcome {
            Outcome::Late => Some(Trouble::Late),
            Outcome::NoSlot => Some(Trouble::NoSlot),
            Outcome::Failed => Some(Trouble::Failed),
            _ if record.gap.frames() > 0 || record.follows_silence() => Some(Trouble::AfterGap),
            _ => self.spike(record.latency()),
        }
    }

    fn spike(&self, latency: Nanos) -> Option<Trouble> {
        let usual = self.usual_latency()?;
        let is_spike = self.context.baseline.frames >= FRAMES_BEFORE_SPIKES
            && latency >= usual + usual.max(SPIKE_EXCESS);
        is_spike.then_some(Trouble::Spike { usual })
    }

    fn usual_latency(&self) -> Option<Nanos> {
        self.context.baseline.of(Measure::Latency)
    }

    /// Returns what has to be measured to find the culprits of the next frame, if it is in trouble.
    pub(crate) fn inquiry(&self, record: &Record, frame_thread: u32) -> Option<Inquiry> {
        self.trouble_with(record).filter(|_| record.outcome != Outcome::WarmUp)?;
        let record = &self.on_host_clock(record);
        let finding = self.finding(record, rules::blame_trouble(&self.case(record)));
        attribution::about_frame(&finding, record, frame_thread, &self.info)
    }

    /// Like [`Self::inquiry`], for the next loan.
    pub(crate) fn inquiry_on_loan(&mut self, loan: &LoanRecord) -> Option<Inquiry> {
        let finding = self.aggregates.loans.finding_if_late(loan, &self.info)?;
        attribution::about_loan(&finding, loan, &self.info)
    }

    /// Diagnoses the source's next frame. Returns a finding if anything was wrong with it.
    pub(super) fn observe(&mut self, record: &Record) -> Option<Finding> {
        // The late frames of a watched program are explained by its stalls instead.
        if self.info.watched.is_some() {
            self.aggregates.timeline.add(record);
            self.aggregates.statistics.add(record);
            return None;
        }
        let record = &self.on_host_clock(record);
        let contention = self.context.contention.take();
        let mut finding = None;
        if self.trouble_with(record).is_some() {
            finding = Some(self.finding(record, rules::blame_trouble(&self.case(record))));
        }
        if let Some((finding, contention)) = finding.as_mut().zip(contention.as_ref()) {
            attribution::attribute(finding, &self.info, contention);
        }
        match &finding {
            Some(finding) => self.add(finding),
            None => self.aggregates.incidents.close(),
        }
        self.aggregates.timeline.add(record);
        if record.has_results() {
            self.aggregates.statistics.add(record);
            self.keep_if_worst_or_usual(record, contention.and(finding.as_ref()));
        }
        self.context.advance(record, finding.as_ref());
        finding
    }

    fn case<'a>(&'a self, record: &'a Record) -> Case<'a> {
        Case { record, info: &self.info, roles: &self.roles, context: &self.context }
    }

    fn finding(&self, record: &Record, blame: Blame) -> Finding {
        Finding {
            frame: record.number,
            trouble: self.trouble_with(record),
            gap: record.gap,
            latency: record.latency(),
            blame,
            culprits: Vec::new(),
        }
    }

    /// Keeps the frame for the report to show, if its latency is among the worst or within 5% of
    /// the usual. `of_trouble` is its finding, if culprits were looked for.
    fn keep_if_worst_or_usual(&mut self, record: &Record, of_trouble: Option<&Finding>) {
        let latency = record.latency();
        if self.aggregates.is_among_worst(latency) {
            let mut finding = self.finding(record, rules::blame_latency(&self.case(record)));
            // What was found out about the same span holds for its part in this frame too.
            if let Some(known) = of_trouble.filter(|known| known.blame.key() == finding.blame.key())
            {
                finding.blame.evidence = known.blame.evidence;
                finding.culprits = known.culprits.clone();
            }
            self.aggregates.add_worst_frame(finding, record);
        }
        if self.usual_latency().is_some_and(|usual| usual.abs_diff(latency) <= usual / 20) {
            self.aggregates.offer_usual_frame(record);
        }
    }

    /// Adds a finding to the source's incidents and gaps.
    pub(crate) fn add(&mut self, finding: &Finding) {
        self.aggregates.incidents.add(finding, self.info.period());
        self.aggregates.gaps.add(finding);
    }

    /// Diagnoses a loan that has ended.
    pub(crate) fn observe_loan(&mut self, loan: &LoanRecord) -> Vec<Finding> {
        let contention = self.context.contention.take();
        self.aggregates.loans.observe(loan, &self.info, contention.as_deref())
    }

    /// Returns the findings for the misses at the end of the run, which have no record. `hang` is
    /// the frame and the call that the watchdog gave up on, if any.
    pub(crate) fn last_findings(&self, hang: Option<(u64, Span)>, tail: Tail) -> Vec<Finding> {
        tail::findings(hang, tail, &self.info, &self.context)
    }

    /// Closes the open incidents, and returns the totals.
    pub(crate) fn finish(mut self) -> Aggregates {
        self.aggregates.incidents.close();
        self.aggregates.loans.incidents.close();
        self.aggregates
    }
}
