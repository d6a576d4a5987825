//! Joins troubled frames that follow one another into one incident, as long as one cause can answer
//! for them. It keeps the worst incidents, and totals for all.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cause, Evidence, Finding, Trouble};
use crate::base::span::Activity;
use crate::base::time::Nanos;
use crate::timing::Interval;

const INCIDENTS_KEPT: usize = 1000;
/// So many misses next to a stall are put down to it, whatever their own evidence: cold caches
/// and shared counters blur its edges.
const EDGE_FRAMES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Incident {
    pub(crate) first_frame: u64,
    pub(crate) last_frame: u64,
    pub(crate) frames_missed: u64,
    pub(crate) worst_latency: Nanos,
    /// The frame that explains the others.
    pub(crate) culprit: Finding,
    /// How many more misses of another cause the culprit's delay can answer for.
    #[serde(default)]
    reach: u64,
}

/// What a cause has cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cost {
    pub(crate) incidents: u64,
    pub(crate) frames_missed: u64,
    pub(crate) worst: Incident,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Incidents {
    open: Option<Incident>,
    /// The worst first.
    closed: Vec<Incident>,
    omitted: u64,
    costs: BTreeMap<Cause, Cost>,
}

impl Incident {
    fn new(finding: &Finding, period: Option<Nanos>) -> Self {
        Self {
            first_frame: finding.first_frame(),
            last_frame: finding.frame,
            frames_missed: finding.missed(),
            worst_latency: finding.latency,
            culprit: *finding,
            reach: misses_to_come(finding, period) + EDGE_FRAMES,
        }
    }

    fn severity(&self) -> (u64, Nanos) {
        (self.frames_missed, self.worst_latency)
    }

    /// `None` if no one cause can answer for both.
    fn joined_by(self, finding: &Finding, period: Option<Nanos>) -> Option<Self> {
        let is_culprit = guilt(finding) > guilt(&self.culprit);
        let reach = if finding.blame.cause() == self.culprit.blame.cause() {
            self.reach.max(misses_to_come(finding, period))
        } else if is_culprit {
            misses_to_come(finding, period) + EDGE_FRAMES.checked_sub(self.frames_missed)?
        } else if follows_from(finding, &self.culprit) {
            self.reach.saturating_sub(finding.missed()).max(self.reach.min(EDGE_FRAMES))
        } else {
            self.reach.checked_sub(finding.missed())?
        };
        Some(Self {
            first_frame: self.first_frame,
            last_frame: finding.frame,
            frames_missed: self.frames_missed.saturating_add(finding.missed()),
            worst_latency: self.worst_latency.max(finding.latency),
            culprit: if is_culprit { *finding } else { self.culprit },
            reach,
        })
    }
}

impl Incidents {
    /// `period` is that of the source, if it has one.
    pub(super) fn add(&mut self, finding: &Finding, period: Option<Nanos>) {
        // Frames whose records were dropped may have been on time. And a stall in a pipeline that is
        // steadily late answers for its own frames, not for all.
        let is_apart = |open: Incident| {
            finding.first_frame() > open.last_frame + 1
                || open.culprit.blame.is_steady != finding.blame.is_steady
        };
        if self.open.is_some_and(is_apart) {
            self.close();
        }
        self.extend(finding, period);
    }

    /// The same, whatever frames lie between it and the incident that is under way.
    pub(super) fn extend(&mut self, finding: &Finding, period: Option<Nanos>) {
        let joined = self.open.and_then(|open| open.joined_by(finding, period));
        if joined.is_none() {
            self.close();
        }
        self.open = Some(joined.unwrap_or_else(|| Incident::new(finding, period)));
    }

    /// Of all incidents, the one under way included.
    pub(crate) fn frames_missed(&self) -> u64 {
        let closed = self.costs.values().map(|cost| cost.frames_missed);
        closed.chain(self.open.map(|open| open.frames_missed)).fold(0, u64::saturating_add)
    }

    /// Ends the incident that is under way, if there is one.
    pub(crate) fn close(&mut self) {
        let Some(incident) = self.open.take() else { return };
        let none_yet = Cost { incidents: 0, frames_missed: 0, worst: incident };
        let cost = self.costs.entry(incident.culprit.blame.cause()).or_insert(none_yet);
        cost.incidents += 1;
        cost.frames_missed = cost.frames_missed.saturating_add(incident.frames_missed);
        if incident.severity() > cost.worst.severity() {
            cost.worst = incident;
        }
        self.closed.insert(
            self.closed.partition_point(|worse| worse.severity() >= incident.severity()),
            incident,
        );
        if self.closed.len() > INCIDENTS_KEPT {
            self.closed.pop();
            self.omitted += 1;
        }
    }

    pub(crate) fn under_way(&self) -> Option<Incident> {
        self.open
    }

    pub(crate) fn worst_first(&self) -> &[Incident] {
        &self.closed
    }

    pub(crate) fn in_order(&self) -> Vec<Incident> {
        let mut kept = self.closed.clone();
        kept.sort_by_key(|incident| incident.first_frame);
        kept
    }

    pub(crate) fn omitted(&self) -> u64 {
        self.omitted
    }

    /// By the frames that they cost, and then by their spikes.
    pub(crate) fn causes_ranked(&self) -> Vec<Cost> {
        let mut costs: Vec<_> = self.costs.values().copied().collect();
        costs.sort_by_key(|cost| std::cmp::Reverse((cost.frames_missed, cost.incidents)));
        costs
    }
}

/// The frames that fell due during its blamed span, less those that it has counted itself.
fn misses_to_come(finding: &Finding, period: Option<Nanos>) -> u64 {
    let due = period.and_then(|period| finding.blame.span.took.checked_div(period));
    due.unwrap_or(0).saturating_sub(finding.missed())
}

/// Whether it shows the culprit's delay again, or the source making up for that.
fn follows_from(finding: &Finding, culprit: &Finding) -> bool {
    let span = finding.blame.span;
    let shared = Interval::of(&span).overlap(&Interval::of(&culprit.blame.span));
    let is_only_lost = span.took == 0 && finding.gap.lost > 0;
    2 * shared > span.took || is_only_lost || finding.blame.evidence == Some(Evidence::CatchingUp)
}

/// A frame that only waited for the one before it never takes the blame from that one. Of frames
/// that are steadily late, the quickest shows best what is always wrong.
fn guilt(finding: &Finding) -> (bool, bool, bool, Nanos) {
    let blame = &finding.blame;
    let cause = finding.blame.cause();
    (
        cause == Cause::Hang,
        blame.key().activity != Activity::PREVIOUS_FRAME
            && finding.trouble != Some(Trouble::NotTaken),
        cause == Cause::SlowConsumer,
        if blame.is_steady { Nanos::MAX - finding.latency } else { blame.excess() },
    )
}
