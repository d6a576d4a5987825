//! What the matcher knows of one source.

use std::collections::VecDeque;

use crate::base::time::Nanos;
use crate::timing::Mismatch;

/// The frame thread's end of the wait-free ring that carries a source's arrivals to the matcher.
pub(crate) type Arrivals = rtrb::Producer<Arrival>;

/// A frame whose results have been published.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Arrival {
    pub(crate) number: u64,
    pub(crate) stamp: Nanos,
    /// When the results were visible.
    pub(crate) done_at: Nanos,
    pub(crate) is_late: bool,
}

/// A frame that is waiting for its partners.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waiting {
    pub(super) arrival: Arrival,
    /// Whether newer results have taken its place in the slots.
    pub(super) is_replaced: bool,
    /// A source whose last frame was too long before this one.
    pub(super) too_far_from: Option<usize>,
}

/// The frame that left a source's queue last.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settled {
    pub(super) arrival: Arrival,
    /// `None` if the frame is in a complete set.
    pub(super) mismatch: Option<Mismatch>,
}

/// The last set that was made without a source.
#[derive(Clone, Copy, Debug)]
pub(super) struct GivenUp {
    /// The latest stamp that could have been in that set.
    pub(super) until: Nanos,
    /// The source of that set's oldest frame.
    pub(super) by: usize,
}

#[derive(Debug, Default)]
pub(super) struct Member {
    /// `None` if the source has no steady rate that is known.
    pub(super) period: Option<Nanos>,
    /// The oldest frame comes first.
    pub(super) waiting: VecDeque<Waiting>,
    pub(super) settled: Option<Settled>,
    pub(super) latest: Option<Arrival>,
    /// Set once the source has outlasted the timeout. Sets are then made without it.
    pub(super) is_absent: bool,
    pub(super) given_up: Option<GivenUp>,
    pub(super) has_ended: bool,
}

impl Member {
    pub(super) fn oldest(&self) -> Option<Arrival> {
        self.waiting.front().map(|waiting| waiting.arrival)
    }

    /// Returns the time from the latest frame's stamp to its results.
    pub(super) fn delay(&self) -> Option<Nanos> {
        self.latest.map(|latest| latest.done_at.saturating_sub(latest.stamp))
    }

    /// Queues a frame. The slots keep the results of only the newest `depth`.
    pub(super) fn add(&mut self, arrival: Arrival, depth: usize) {
        self.latest = Some(arrival);
        self.waiting.push_back(Waiting { arrival, is_replaced: false, too_far_from: None });
        if let Some(replaced) = self.waiting.iter_mut().nth_back(depth) {
            replaced.is_replaced = true;
        }
    }
}
