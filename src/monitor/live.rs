//! How the live page and the ROS node ask the recorder about the run. The recorder never waits for them.

use crossbeam_channel::{Receiver, Sender};

use crate::base::wall_clock::WallClock;
use crate::diagnose::Analyses;
use crate::report::live::{Health, LiveSource};
use crate::report::{FinalState, Report};

/// Each has at most one request of each kind under way, besides any that it has given up.
const QUEUE_LENGTH: usize = 4;

/// Each request carries the channel for its answer.
pub(crate) enum LiveRequest {
    Sources(Sender<Vec<LiveSource>>),
    Health(Sender<Vec<Health>>),
    Report(Sender<ReportSoFar>),
}

/// A copy of the run's totals. The asking thread makes the report of it, which spares the recorder.
pub(crate) struct ReportSoFar {
    pub(super) analyses: Analyses,
    pub(super) clock: WallClock,
    pub(super) states: Vec<FinalState>,
}

impl ReportSoFar {
    pub(crate) fn into_report(self) -> Report {
        Report::new(self.analyses, self.clock, self.states.into_iter())
    }
}

/// The asking end of the requests. If the recorder cannot answer one, its channel is disconnected.
#[derive(Clone)]
pub(crate) struct LiveHandle(Sender<LiveRequest>);

impl LiveHandle {
    pub(super) fn new() -> (Self, Receiver<LiveRequest>) {
        let (sender, receiver) = crossbeam_channel::bounded(QUEUE_LENGTH);
        (Self(sender), receiver)
    }

    pub(crate) fn ask_for_sources(&self) -> Receiver<Vec<LiveSource>> {
        self.ask(LiveRequest::Sources)
    }

    pub(crate) fn ask_for_health(&self) -> Receiver<Vec<Health>> {
        self.ask(LiveRequest::Health)
    }

    pub(crate) fn ask_for_report(&self) -> Receiver<ReportSoFar> {
        self.ask(LiveRequest::Report)
    }

    fn ask<T>(&self, request: fn(Sender<T>) -> LiveRequest) -> Receiver<T> {
        let (reply, answer) = crossbeam_channel::bounded(1);
        let _ = self.0.try_send(request(reply));
        answer
    }
}
