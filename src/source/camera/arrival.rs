//! When a frame was complete, judged without its stamp: by when its queue was last seen empty, and
//! by the camera's pace.

use crate::base::time::{MILLISECOND, Nanos};

/// A thread that wakes up later than this after its timeout was held up.
const WAKE_UP: Nanos = MILLISECOND;

pub(super) struct Arrivals {
    /// No frame was waiting then.
    empty_at: Nanos,
    /// When the last frame was complete, and whether that was measured rather than inferred.
    last: Option<(Nanos, bool)>,
    /// The last two intervals that were measured. One may have been a pause.
    intervals: [Nanos; 2],
}

impl Arrivals {
    pub(super) fn new(period: Nanos) -> Self {
        Self { empty_at: 0, last: None, intervals: [period; 2] }
    }

    pub(super) fn note_empty_queue(&mut self, at: Nanos) {
        self.empty_at = at;
    }

    /// A frame that ends a wait within its `timeout` has only just come.
    pub(super) fn note_wake_up(&mut self, timeout: Nanos, now: Nanos) {
        if now.saturating_sub(self.empty_at) <= timeout + WAKE_UP {
            self.empty_at = now;
        }
    }

    pub(super) fn interval(&self) -> Nanos {
        self.intervals[0].min(self.intervals[1])
    }

    /// For the next frame, whose buffer was `queued_at`.
    pub(super) fn estimate(&self, queued_at: Nanos, now: Nanos) -> Nanos {
        let earliest = self.empty_at.max(queued_at);
        let by_pace = self.last.map_or(earliest, |(last, _)| last + self.interval());
        // A thread that was not held up needs no pace, which a camera may have changed.
        if self.has_just_come(now) { now } else { by_pace.max(earliest).min(now) }
    }

    fn has_just_come(&self, now: Nanos) -> bool {
        now.saturating_sub(self.empty_at) <= WAKE_UP
    }

    pub(super) fn note_frame(&mut self, complete_at: Nanos, is_by_stamp: bool, now: Nanos) {
        let is_measured = is_by_stamp || self.has_just_come(now);
        if let Some((last, true)) = self.last.replace((complete_at, is_measured))
            && is_measured
        {
            self.intervals = [self.intervals[1], complete_at.saturating_sub(last)];
        }
    }
}
