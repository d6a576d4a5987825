//! When the next results are due. The consumer holds its own clock against it, so it hears of a late
//! frame even while the frame thread is stuck.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::base::time::{MICROSECOND, Nanos};

/// A frame that is earlier than expected by less than this is not worth waking the consumer for.
const SLACK: Nanos = 50 * MICROSECOND;

/// A frame whose deadline has passed, and which has no results yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overdue {
    /// As in [`Frame::source`](crate::Frame::source).
    pub source: usize,
    /// As in [`Frame::number`](crate::Frame::number).
    pub number: u64,
    /// If not, it is only the source's rate that says it should have come.
    pub has_begun: bool,
}

pub(super) struct DeadlineTracker {
    deadline: Nanos,
    /// If the source keeps one.
    period: Option<Nanos>,
    /// Twice the moment, and one more once the frame has been taken; zero if none is awaited.
    due: AtomicU64,
    number: AtomicU64,
}

impl DeadlineTracker {
    pub(super) fn new(deadline: Nanos, period: Option<Nanos>) -> Self {
        Self { deadline, period, due: 0.into(), number: 0.into() }
    }

    /// The number goes last here and first in `read`, so a new one never gets the old moment.
    fn set(&self, number: u64, due: u64) -> u64 {
        let before = self.due.swap(due, SeqCst);
        self.number.store(number, SeqCst);
        before
    }

    /// True if a consumer that is asleep would wake too late.
    pub(super) fn begin(&self, number: u64, complete_at: Nanos) -> bool {
        let due_at = complete_at + self.deadline;
        let is_awaited = self.number.load(SeqCst) == number;
        let expected = self.set(number, 2 * due_at + 1) / 2;
        !is_awaited || expected == 0 || due_at + SLACK < expected
    }

    pub(super) fn end(&self, number: u64, complete_at: Nanos) {
        self.set(
            number + 1,
            self.period.map_or(0, |period| 2 * (complete_at + period + self.deadline)),
        );
    }

    /// The frame that is awaited, and when it will be overdue.
    pub(super) fn read(&self, source: usize) -> Option<(Overdue, Nanos)> {
        let number = self.number.load(SeqCst);
        let due = self.due.load(SeqCst);
        (due != 0).then_some((Overdue { source, number, has_begun: due % 2 == 1 }, due / 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::SECOND;

    #[test]
    fn the_consumer_is_woken_unless_its_own_timer_suits_the_frame() {
        for (number, complete_at, wakes) in
            [(1, 2 * SECOND, false), (1, 3 * SECOND / 2, true), (5, 6 * SECOND, true)]
        {
            let deadline_tracker = DeadlineTracker::new(7, Some(SECOND));
            assert!(deadline_tracker.begin(0, SECOND));
            deadline_tracker.end(0, SECOND);
            assert_eq!(
                deadline_tracker.read(0),
                Some((Overdue { source: 0, number: 1, has_begun: false }, 2 * SECOND + 7))
            );
            assert_eq!(deadline_tracker.begin(number, complete_at), wakes);
        }
    }
}
