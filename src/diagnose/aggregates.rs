//! The totals of one source's diagnosis, from which its report is made.

use serde::{Deserialize, Serialize};

use super::{
    CulpritCosts, Finding, FrameTimeline, Gaps, Incidents, Loans, Sets, Skew, Stalls, WORST_FRAMES,
};
use crate::base::time::Nanos;
use crate::timing::{Record, Statistics, Timeline};

/// Everything that a report needs to know of the frames so far, in bounded memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Aggregates {
    pub(crate) statistics: Statistics,
    pub(crate) timeline: Timeline,
    pub(crate) incidents: Incidents,
    /// The frames with the highest latency, the worst first.
    pub(crate) worst_frames: Vec<(Finding, FrameTimeline)>,
    /// A frame with the usual latency, for comparison with the worst.
    pub(crate) usual_frame: Option<FrameTimeline>,
    #[serde(default)]
    pub(crate) skew: Skew,
    #[serde(default)]
    pub(crate) loans: Loans,
    #[serde(default)]
    pub(crate) stalls: Stalls,
    #[serde(default)]
    pub(crate) gaps: Gaps,
    #[serde(default)]
    pub(crate) sets: Sets,
}

impl Aggregates {
    /// Returns the culprits of the frames, the loans and the stalls together.
    pub(crate) fn culprits(&self) -> CulpritCosts {
        let mut costs = self.incidents.culprits.clone();
        costs.join(&self.loans.incidents.culprits);
        costs.join(&self.stalls.culprits);
        costs
    }

    /// Returns whether the next frame or loan may join an incident.
    pub(crate) fn has_incident_under_way(&self) -> bool {
        self.incidents.under_way().or(self.loans.incidents.under_way()).is_some()
    }

    /// Returns whether a frame with this latency belongs in `worst_frames`.
    pub(super) fn is_among_worst(&self, latency: Nanos) -> bool {
        self.worst_frames.get(WORST_FRAMES - 1).is_none_or(|(last, _)| last.latency < latency)
    }

    pub(super) fn add_worst_frame(&mut self, finding: Finding, record: &Record) {
        let index =
            self.worst_frames.partition_point(|(worse, _)| worse.latency >= finding.latency);
        self.worst_frames.insert(index, (finding, FrameTimeline::of(record)));
        self.worst_frames.truncate(WORST_FRAMES);
    }

    /// Offers a frame with the usual latency as `usual_frame`. That is replaced each time the frame
    /// number has doubled, so that it ends up being from about the second half of the run.
    pub(super) fn offer_usual_frame(&mut self, record: &Record) {
        if self.usual_frame.as_ref().is_none_or(|usual| record.number / 2 > usual.frame) {
            self.usual_frame = Some(FrameTimeline::of(record));
        }
    }
}
