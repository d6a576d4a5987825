//! Joins troubled frames that follow one another into one incident. It keeps the worst incidents,
//! and totals for all.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cause, Finding};
use crate::span::Activity;
use crate::time::Nanos;

const INCIDENTS_KEPT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Incident {
    pub(crate) first_frame: u64,
    pub(crate) last_frame: u64,
    pub(crate) frames_missed: u64,
    pub(crate) worst_latency: Nanos,
    /// The frame that explains the others.
    pub(crate) culprit: Finding,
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
    fn severity(&self) -> (u64, Nanos) {
        (self.frames_missed, self.worst_latency)
    }
}

impl Incidents {
    pub(super) fn add(&mut self, finding: &Finding) {
        // Frames whose records were dropped may have been on time. And a stall in a pipeline that is
        // steadily late answers for its own frames, not for all.
        let is_apart = |open: Incident| {
            finding.first_frame() > open.last_frame + 1
                || open.culprit.blame.is_steady != finding.blame.is_steady
        };
        if self.open.is_some_and(is_apart) {
            self.close();
        }
        self.extend(finding);
    }

    /// Adds it to the incident that is under way, whatever frames lie between.
    pub(super) fn extend(&mut self, finding: &Finding) {
        let incident = self.open.get_or_insert(Incident {
            first_frame: finding.first_frame(),
            last_frame: finding.frame,
            frames_missed: 0,
            worst_latency: 0,
            culprit: *finding,
        });
        incident.last_frame = finding.frame;
        incident.frames_missed = incident.frames_missed.saturating_add(finding.missed());
        incident.worst_latency = incident.worst_latency.max(finding.latency);
        if guilt(finding) > guilt(&incident.culprit) {
            incident.culprit = *finding;
        }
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

/// A frame that only waited for the one before it never takes the blame from that one. Of frames
/// that are steadily late, the quickest shows best what is always wrong.
fn guilt(finding: &Finding) -> (bool, bool, bool, Nanos) {
    let (blame, cause) = (&finding.blame, finding.blame.cause());
    (
        cause == Cause::Hang,
        blame.key().activity != Activity::PREVIOUS_FRAME,
        cause == Cause::SlowConsumer,
        if blame.is_steady { Nanos::MAX - finding.latency } else { blame.excess() },
    )
}
