//! Joins troubled frames that follow one another into one incident, and keeps the worst incidents.

use std::collections::BTreeMap;

use super::{Cause, Finding};
use crate::span::Activity;
use crate::time::Nanos;

const INCIDENTS_KEPT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Incident {
    pub(crate) first_frame: u64,
    pub(crate) last_frame: u64,
    pub(crate) frames_missed: u64,
    pub(crate) worst_latency: Nanos,
    /// The frame that explains the others.
    pub(crate) culprit: Finding,
}

#[derive(Default)]
pub(crate) struct Incidents {
    open: Option<Incident>,
    /// The mildest first.
    closed: BTreeMap<(u64, Nanos, u64), Incident>,
    omitted: u64,
}

impl Incidents {
    pub(super) fn add(&mut self, finding: &Finding) {
        // Frames whose records were dropped may have been on time.
        let follows = |open: &Incident| finding.first_frame() <= open.last_frame + 1;
        if finding.trouble.is_none() || !self.open.as_ref().is_some_and(follows) {
            self.close();
        }
        if finding.trouble.is_none() {
            return;
        }
        let incident = self.open.get_or_insert(Incident {
            first_frame: finding.first_frame(),
            last_frame: finding.frame,
            frames_missed: 0,
            worst_latency: 0,
            culprit: *finding,
        });
        incident.last_frame = finding.frame;
        incident.frames_missed += finding.missed();
        incident.worst_latency = incident.worst_latency.max(finding.latency);
        if guilt(finding) > guilt(&incident.culprit) {
            incident.culprit = *finding;
        }
    }

    fn close(&mut self) {
        if let Some(incident) = self.open.take() {
            let severity = (incident.frames_missed, incident.worst_latency, incident.first_frame);
            self.closed.insert(severity, incident);
        }
        if self.closed.len() > INCIDENTS_KEPT {
            self.closed.pop_first();
            self.omitted += 1;
        }
    }

    /// In the order in which they happened.
    pub(crate) fn kept(&self) -> Vec<Incident> {
        let mut kept: Vec<_> = self.closed.values().chain(&self.open).copied().collect();
        kept.sort_by_key(|incident| incident.first_frame);
        kept
    }

    pub(crate) fn omitted(&self) -> u64 {
        self.omitted
    }
}

/// A frame that only waited for the one before it never takes the blame from that one.
fn guilt(finding: &Finding) -> (bool, bool, Nanos) {
    let blame = &finding.blame;
    (blame.cause == Cause::Hang, blame.span.activity != Activity::PREVIOUS_FRAME, blame.excess())
}
