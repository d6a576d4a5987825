//! A source's rate, stated or learned.

use crate::base::time::{MILLISECOND, Nanos};
use crate::timing::SHORTEST_GAP;

/// A rate that nobody stated is known after so many even intervals, if they last this long.
const EVEN_INTERVALS: u64 = 8;
const EVEN_TIME: Nanos = 500 * MILLISECOND;

/// What is known of a source's rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rate {
    /// Its period.
    Stated(Nanos),
    /// It is learned from the frames.
    Unstated,
    /// A triggered or unpaced source has no frame that is due.
    None,
}

/// A source's period: the stated one, or that of its last run of even intervals.
pub(crate) struct PeriodFinder {
    rate: Rate,
    learned: Option<Nanos>,
    intervals: u64,
    took: Nanos,
    longest: Nanos,
}

impl PeriodFinder {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, learned: None, intervals: 0, took: 0, longest: 0 }
    }

    pub(crate) fn period(&self) -> Option<Nanos> {
        match self.rate {
            Rate::Stated(period) => Some(period),
            Rate::Unstated => self.learned,
            Rate::None => None,
        }
    }

    pub(crate) fn observe(&mut self, interval: Nanos) {
        self.intervals += 1;
        self.took += interval;
        self.longest = self.longest.max(interval);
        let mean = self.took / self.intervals;
        if self.longest > SHORTEST_GAP.max(2 * mean) {
            *self = Self { intervals: 1, took: interval, longest: interval, ..*self };
        } else if self.intervals >= EVEN_INTERVALS && self.took >= EVEN_TIME {
            *self = Self { learned: Some(mean), ..Self::new(self.rate) };
        }
    }
}
