//! A source's rate, stated or learned.

use crate::base::time::{MILLISECOND, Nanos};
use crate::timing::SHORTEST_GAP;

/// A rate that nobody stated is learned from at least so many even intervals in a row, which
/// together last at least [`MIN_EVEN_TIME`].
const MIN_EVEN_INTERVALS: u64 = 8;
const MIN_EVEN_TIME: Nanos = 500 * MILLISECOND;

/// What is known of a source's rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rate {
    /// The user or the source stated the rate. The value is the period.
    Stated(Nanos),
    /// The rate has to be learned from the frames.
    Unstated,
    /// No frame is ever due, because the source is triggered or unpaced.
    None,
}

/// Gives a source's period: the stated one, or the mean of its last stretch of even intervals.
pub(crate) struct PeriodFinder {
    rate: Rate,
    learned: Option<Nanos>,
    /// The number of intervals in the current stretch. The next two fields are their sum and
    /// maximum.
    intervals: u64,
    duration: Nanos,
    longest: Nanos,
}

impl PeriodFinder {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, learned: None, intervals: 0, duration: 0, longest: 0 }
    }

    pub(crate) fn period(&self) -> Option<Nanos> {
        match self.rate {
            Rate::Stated(period) => Some(period),
            Rate::Unstated => self.learned,
            Rate::None => None,
        }
    }

    /// Notes the interval between two frames.
    pub(crate) fn observe(&mut self, interval: Nanos) {
        self.intervals += 1;
        self.duration += interval;
        self.longest = self.longest.max(interval);
        let mean = self.duration / self.intervals;
        let is_uneven = self.longest > SHORTEST_GAP.max(2 * mean);
        if is_uneven {
            // A new stretch begins with this interval.
            *self = Self { intervals: 1, duration: interval, longest: interval, ..*self };
        } else if self.intervals >= MIN_EVEN_INTERVALS && self.duration >= MIN_EVEN_TIME {
            *self = Self { learned: Some(mean), ..Self::new(self.rate) };
        }
    }
}
