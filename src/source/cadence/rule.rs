//! The rule that separates a gap from jitter, from a start-up and from a shutdown.

use crate::base::time::{Nanos, SECOND};
use crate::timing::Interval;

/// A frame that is overdue by fewer periods than this is only jitter.
const GAP_PERIODS: u64 = 3;
/// How long a producer may pause after its first frame, as GStreamer does after its preroll, and
/// after its second.
const START_UP_PAUSES: [Nanos; 2] = [5 * SECOND, SECOND];
/// A producer may take this long to exit after its last frame.
pub(super) const MAX_SHUTDOWN: Nanos = SECOND;

/// Says how long a silence must be to be a gap.
#[derive(Clone, Copy)]
pub(crate) struct GapRule {
    pub(crate) period: Nanos,
    /// A frame must be overdue by at least this long, however short the period is.
    pub(crate) shortest: Nanos,
}

impl GapRule {
    /// Returns the time from when the next frame was due until `now`, if that is long enough to be
    /// a gap.
    pub(crate) fn gap(self, last_at: Nanos, now: Nanos) -> Option<Interval> {
        let gap = Interval { start: last_at + self.period, end: now };
        (gap.length() >= self.shortest.max(GAP_PERIODS * self.period)).then_some(gap)
    }

    /// Like [`gap`](Self::gap), but allows the pauses of a start-up. `frames` have come so far.
    pub(crate) fn gap_after(self, frames: u64, last_at: Nanos, now: Nanos) -> Option<Interval> {
        self.gap(last_at, now).filter(|gap| gap.length() >= allowed_start_up_pause(frames))
    }

    /// Like [`gap`](Self::gap), for the silence that a run ended in. That may be up to
    /// [`MAX_SHUTDOWN`] long if the source `has_ended` by itself, or was still starting up.
    pub(crate) fn last_gap(
        self,
        frames: u64,
        last_at: Nanos,
        now: Nanos,
        has_ended: bool,
    ) -> Option<Interval> {
        let may_pause = has_ended || allowed_start_up_pause(frames) > 0;
        self.gap(last_at, now).filter(|gap| !may_pause || gap.length() >= MAX_SHUTDOWN)
    }

    /// Returns how many frames are due in so much `time`, to the nearest.
    pub(crate) fn frames_in(self, time: Nanos) -> u64 {
        (time + self.period / 2) / self.period
    }
}

/// Returns how long a source may pause after so many `frames`.
pub(super) fn allowed_start_up_pause(frames: u64) -> Nanos {
    START_UP_PAUSES.get(frames.saturating_sub(1) as usize).copied().unwrap_or(0)
}

/// Returns how many of the frames that were `due` in a gap are lost beyond those that the source's
/// own sequence `numbered` as lost. A numbering that covers three quarters of the gap is taken as
/// exact, and the rest as the error of the rate.
pub(crate) fn left_unnumbered(due: u64, numbered: u64) -> u64 {
    if 4 * numbered < 3 * due { due - numbered } else { 0 }
}
