//! When the next results are due. The consumer sets its own timer by this, so it learns of an
//! overdue frame even while the frame thread is stuck.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::time::{MICROSECOND, Nanos};

/// A deadline that moves forward by less than this is not worth waking the consumer for.
const TIMER_SLACK: Nanos = 50 * MICROSECOND;

/// A frame whose deadline has passed, and which has no results yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overdue {
    /// As in [`Frame::source`](crate::Frame::source).
    pub source: usize,
    /// As in [`Frame::number`](crate::Frame::number).
    pub number: u64,
    /// Whether the pipeline has taken the frame. If not, the frame is only expected from the
    /// source's rate, and may never come.
    pub has_begun: bool,
}

/// The frame whose results come next, and their deadline. The frame thread writes it, and the
/// consumer reads it.
pub(crate) struct DeadlineTracker {
    deadline: Nanos,
    /// `None` if the source has no steady rate from which to predict the next frame.
    period: Option<Nanos>,
    /// `due_at << 1 | has_begun`. Zero means that no frame is expected.
    due: AtomicU64,
    number: AtomicU64,
}

const HAS_BEGUN: u64 = 1;

impl DeadlineTracker {
    pub(crate) fn new(deadline: Nanos, period: Option<Nanos>) -> Self {
        Self { deadline, period, due: AtomicU64::new(0), number: AtomicU64::new(0) }
    }

    /// Stores the expected frame, and returns the previous `due`.
    ///
    /// The number is stored last here and loaded first in `read`, so that a reader never pairs a new
    /// frame with the old frame's deadline.
    fn set(&self, number: u64, due: u64) -> u64 {
        let previous = self.due.swap(due, SeqCst);
        self.number.store(number, SeqCst);
        previous
    }

    /// Sets the deadline of a frame that has been taken. Returns whether the consumer must be woken,
    /// because the timer that it sleeps on would fire too late or not at all.
    pub(super) fn begin(&self, number: u64, complete_at: Nanos) -> bool {
        let due_at = complete_at + self.deadline;
        let was_expected = self.number.load(SeqCst) == number;
        let expected_due_at = self.set(number, due_at << 1 | HAS_BEGUN) >> 1;
        !was_expected || expected_due_at == 0 || due_at + TIMER_SLACK < expected_due_at
    }

    /// Expects the frame after `number`, one period later.
    pub(super) fn end(&self, number: u64, complete_at: Nanos) {
        let next_due_at = self.period.map_or(0, |period| complete_at + period + self.deadline);
        self.set(number + 1, next_due_at << 1);
    }

    /// Returns the frame that is expected, and the moment at which it becomes overdue.
    pub(crate) fn read(&self, source: usize) -> Option<(Overdue, Nanos)> {
        let number = self.number.load(SeqCst);
        let due = self.due.load(SeqCst);
        if due == 0 {
            return None;
        }
        Some((Overdue { source, number, has_begun: due & HAS_BEGUN != 0 }, due >> 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    #[test]
    fn the_consumer_is_woken_unless_its_own_timer_suits_the_frame() {
        let as_expected = (1, 2 * SECOND, false);
        let sooner = (1, 3 * SECOND / 2, true);
        let another_frame = (5, 6 * SECOND, true);
        for (number, complete_at, must_wake) in [as_expected, sooner, another_frame] {
            let tracker = DeadlineTracker::new(7, Some(SECOND));
            assert!(tracker.begin(0, SECOND));
            tracker.end(0, SECOND);
            let expected = Overdue { source: 0, number: 1, has_begun: false };
            assert_eq!(tracker.read(0), Some((expected, 2 * SECOND + 7)));
            assert_eq!(tracker.begin(number, complete_at), must_wake);
        }
    }
}
