//! Estimates when a frame was complete without using its stamp: from when the driver's queue was
//! last seen empty, and from the camera's pace.

use crate::base::time::{MILLISECOND, Nanos};

/// A thread that takes longer than this to wake up was held up.
const MAX_WAKE_UP_DELAY: Nanos = MILLISECOND;

pub(crate) struct ArrivalTracker {
    /// The last moment at which no frame was waiting in the queue.
    empty_at: Nanos,
    last_frame: Option<LastFrame>,
    /// The last two intervals between frames whose ends were measured.
    intervals: [Nanos; 2],
}

#[derive(Clone, Copy)]
struct LastFrame {
    complete_at: Nanos,
    /// False if `complete_at` was only inferred from the pace.
    is_measured: bool,
}

impl ArrivalTracker {
    pub(super) fn new(period: Nanos) -> Self {
        Self { empty_at: 0, last_frame: None, intervals: [period; 2] }
    }

    pub(crate) fn note_empty_queue(&mut self, at: Nanos) {
        self.empty_at = at;
    }

    /// Notes that a frame has ended a poll with this `timeout`. Unless the thread was held up, that
    /// frame has only just come, so the queue was empty until `now`.
    pub(crate) fn note_wake_up(&mut self, timeout: Nanos, now: Nanos) {
        if now.saturating_sub(self.empty_at) <= timeout + MAX_WAKE_UP_DELAY {
            self.empty_at = now;
        }
    }

    /// Returns the camera's pace. It is the shorter of two intervals, as one may have been a pause.
    pub(super) fn interval(&self) -> Nanos {
        self.intervals[0].min(self.intervals[1])
    }

    /// Estimates when the frame that is dequeued `now` was complete. Its buffer was `queued_at`.
    pub(super) fn estimate(&self, queued_at: Nanos, now: Nanos) -> Nanos {
        // The pace is only a fallback, since a camera may have changed it.
        if self.has_just_come(now) {
            return now;
        }
        let earliest = self.empty_at.max(queued_at);
        let by_pace = self.last_frame.map_or(earliest, |last| last.complete_at + self.interval());
        by_pace.max(earliest).min(now)
    }

    /// Notes the end that was settled on for the frame that is dequeued `now`.
    pub(super) fn note_frame(&mut self, complete_at: Nanos, is_from_stamp: bool, now: Nanos) {
        let is_measured = is_from_stamp || self.has_just_come(now);
        if let Some(last) = self.last_frame
            && last.is_measured
            && is_measured
        {
            self.intervals = [self.intervals[1], complete_at.saturating_sub(last.complete_at)];
        }
        self.last_frame = Some(LastFrame { complete_at, is_measured });
    }

    fn has_just_come(&self, now: Nanos) -> bool {
        now.saturating_sub(self.empty_at) <= MAX_WAKE_UP_DELAY
    }
}
