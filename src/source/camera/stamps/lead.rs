//! The *lead* of a driver's stamps: the time from a stamp to the end of its frame.
//!
//! For stamps at the end of a frame the lead is zero, and for stamps at its start it is the sensor's
//! readout time. On an unknown clock it also includes that clock's offset.

use crate::base::time::Nanos;

/// An estimate is made afresh from each window of this many frames.
pub(super) const WINDOW_FRAMES: u32 = 128;
/// A stream's first frames may all have waited in the queue, so the first estimate takes this many.
const MIN_FRAMES: u32 = 8;
/// Clocks drift, so an estimate may grow by one part in this many of the time that passes.
const DRIFT_DIVISOR: u64 = 10_000;

pub(super) enum Lead {
    Known(i64),
    Estimated(LeadEstimator),
}

impl Lead {
    /// Returns a lead that is to be estimated from the frames to come.
    pub(super) fn unknown() -> Self {
        Self::Estimated(LeadEstimator {
            estimate: None,
            smallest_ages: [i64::MAX; 3],
            frames: 0,
            last_frame_at: 0,
        })
    }

    /// Returns `None` while there are too few frames for an estimate.
    pub(super) fn get(&self) -> Option<i64> {
        match self {
            Self::Known(lead) => Some(*lead),
            Self::Estimated(estimator) => estimator.estimate,
        }
    }
}

/// Estimates the lead from the ages of stamps at their dequeue. A frame that did not wait in the
/// queue has the smallest age, and that age is the lead.
pub(super) struct LeadEstimator {
    estimate: Option<i64>,
    /// The three smallest ages in this window, in rising order. The estimate uses the third, since
    /// the first two may be those of short frames or wrong stamps.
    smallest_ages: [i64; 3],
    /// The frames in this window.
    frames: u32,
    last_frame_at: Nanos,
}

impl LeadEstimator {
    /// Adds the `age` of a stamp whose frame was dequeued `now`.
    pub(super) fn add(&mut self, age: i64, now: Nanos) {
        self.smallest_ages[2] = self.smallest_ages[2].min(age);
        self.smallest_ages.sort_unstable();
        let third_smallest = self.smallest_ages[2];
        self.frames += 1;
        let drift = (now.saturating_sub(self.last_frame_at) / DRIFT_DIVISOR) as i64;
        self.last_frame_at = now;

        self.estimate = match self.estimate {
            // Within a window, the estimate can fall at once, but can rise only by the drift.
            Some(estimate) if self.frames < WINDOW_FRAMES => {
                Some(estimate.saturating_add(drift).min(third_smallest))
            }
            _ if self.frames >= MIN_FRAMES => Some(third_smallest),
            _ => None,
        };
        if self.frames == WINDOW_FRAMES {
            self.smallest_ages = [i64::MAX; 3];
            self.frames = 0;
        }
    }
}
