//! From records to incidents. This is a pure function of a run's observations, in their order, so a
//! recording gives the verdicts of the live run.

mod ending;
mod evidence;
mod finding;
mod gaps;
mod incidents;
mod loans;
mod period;
mod rules;
mod sources;
mod stalls;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use ending::{Tail, TailReason};
pub(crate) use evidence::{Cause, Evidence};
pub(crate) use finding::{Blame, Finding, FrameTimeline, Trouble};
pub(crate) use gaps::Gaps;
pub(crate) use incidents::{Cost, Incident, Incidents};
pub(crate) use loans::Loans;
pub(crate) use period::period_between;
use rules::{Case, Surroundings};
use serde::{Deserialize, Serialize};
pub(crate) use sources::{Analyses, Skew};
#[cfg(feature = "watch")]
pub(crate) use stalls::CallKind;
pub(crate) use stalls::{Stall, Stalls};

use crate::base::time::{MICROSECOND, Nanos};
use crate::timing::{
    Baseline, Conditions, Interval, LoanRecord, Measure, Names, Outcome, Record, RunInfo,
    Statistics, Timeline,
};

/// A spike takes at least twice the usual latency, and at least this much more.
const SPIKE_EXCESS: Nanos = 500 * MICROSECOND;
/// So few frames say too little of the usual latency.
const FRAMES_BEFORE_SPIKES: u64 = 8;
pub(crate) const WORST_FRAMES: usize = 5;

/// What bears on the frames that follow.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Circumstance {
    Baseline(Baseline),
    Conditions(Conditions),
    /// The process was stopped at some time within this.
    Stop(Interval),
}

/// All that a report needs of the frames so far, in bounded memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Aggregates {
    pub(crate) statistics: Statistics,
    pub(crate) timeline: Timeline,
    pub(crate) incidents: Incidents,
    /// By latency, the worst first.
    pub(crate) worst_frames: Vec<(Finding, FrameTimeline)>,
    /// One whose latency was the usual.
    pub(crate) usual_frame: Option<FrameTimeline>,
    #[serde(default)]
    pub(crate) skew: Skew,
    #[serde(default)]
    pub(crate) loans: Loans,
    #[serde(default)]
    pub(crate) stalls: Stalls,
    #[serde(default)]
    pub(crate) gaps: Gaps,
}

pub(crate) struct Analysis {
    pub(crate) info: Arc<RunInfo>,
    names: Names,
    around: Surroundings,
    pub(crate) aggregates: Aggregates,
}

impl Analysis {
    fn new(info: Arc<RunInfo>) -> Self {
        Self {
            names: Names::new(&info),
            info,
            around: Surroundings::default(),
            aggregates: Aggregates::default(),
        }
    }

    fn note(&mut self, circumstance: Circumstance) {
        match circumstance {
            Circumstance::Baseline(baseline) => self.around.baseline = baseline,
            Circumstance::Conditions(conditions) => self.around.conditions = conditions,
            Circumstance::Stop(stop) => self.around.stop = stop,
        }
    }

    /// Those in force, with which another analysis could go on from here.
    pub(crate) fn circumstances(&self) -> [Circumstance; 3] {
        let Surroundings { baseline, conditions, stop, .. } = &self.around;
        [
            Circumstance::Baseline(baseline.clone()),
            Circumstance::Conditions(*conditions),
            Circumstance::Stop(*stop),
        ]
    }

    pub(crate) fn conditions(&self) -> &Conditions {
        &self.around.conditions
    }

    pub(crate) fn on_host_clock(&self, record: &Record) -> Record {
        record.on_host_clock(self.around.baseline.calibration)
    }

    fn usual_latency(&self) -> Option<Nanos> {
        self.around.baseline.of(Measure::Latency)
    }

    pub(crate) fn trouble_with(&self, record: &Record) -> Option<Trouble> {
        let spikes_over = |&usual: &Nanos| {
            self.around.baseline.frames >= FRAMES_BEFORE_SPIKES
                && record.latency() >= usual + usual.max(SPIKE_EXCESS)
        };
        match record.outcome {
            Outcome::Late => Some(Trouble::Late),
            Outcome::NoSlot => Some(Trouble::NoSlot),
            Outcome::Failed => Some(Trouble::Failed),
            _ if record.gap.frames() > 0 || record.follows_silence() => Some(Trouble::AfterGap),
            _ => self.usual_latency().filter(spikes_over).map(|usual| Trouble::Spike { usual }),
        }
    }

    /// Takes the next frame, and says what was wrong with it, if anything.
    fn observe(&mut self, record: &Record) -> Option<Finding> {
        // Its stalls take the blame.
        if self.info.watched.is_some() {
            self.aggregates.timeline.add(record);
            self.aggregates.statistics.add(record);
            return None;
        }
        let (record, trouble) = (&self.on_host_clock(record), self.trouble_with(record));
        let case = Case { record, info: &self.info, names: &self.names, around: &self.around };
        let frame = record.number;
        let gap = record.gap;
        let latency = record.latency();
        let with = |blame| Finding { frame, trouble, gap, latency, blame };
        let finding = trouble.map(|_| with(case.blame_for_trouble()));

        let is_usual =
            self.usual_latency().is_some_and(|usual| usual.abs_diff(latency) <= usual / 20);
        let is_among_worst = record.has_results()
            && self
                .aggregates
                .worst_frames
                .get(WORST_FRAMES - 1)
                .is_none_or(|(it, _)| it.latency < latency);
        let as_worst = is_among_worst.then(|| with(case.blame_for_latency()));
        match &finding {
            Some(finding) => self.add(finding),
            None => self.aggregates.incidents.close(),
        }
        let aggregates = &mut self.aggregates;
        aggregates.timeline.add(record);
        if record.has_results() {
            aggregates.statistics.add(record);
            if let Some(finding) = as_worst {
                let place =
                    aggregates.worst_frames.partition_point(|(worse, _)| worse.latency >= latency);
                aggregates.worst_frames.insert(place, (finding, FrameTimeline::of(record)));
                aggregates.worst_frames.truncate(WORST_FRAMES);
            }
            // Renewed ever more seldom, so that it is from the run's middle or later.
            if is_usual
                && aggregates.usual_frame.as_ref().is_none_or(|usual| frame / 2 > usual.frame)
            {
                aggregates.usual_frame = Some(FrameTimeline::of(record));
            }
        }
        self.around.move_past(record, finding.as_ref());
        finding
    }

    pub(crate) fn add(&mut self, finding: &Finding) {
        self.aggregates.incidents.add(finding, self.info.period());
        self.aggregates.gaps.add(finding);
    }

    pub(crate) fn observe_loan(&mut self, loan: &LoanRecord) -> Vec<Finding> {
        self.aggregates.loans.observe(loan, self.info.loan_deadline())
    }

    pub(crate) fn finish(mut self) -> Aggregates {
        self.aggregates.incidents.close();
        self.aggregates.loans.incidents.close();
        self.aggregates
    }
}
