//! Tells a gap from ordinary unevenness, from a start-up and from a shutdown.

use crate::base::time::{Nanos, SECOND};
use crate::timing::Interval;

/// A frame that is overdue by fewer periods is ordinary unevenness.
const GAP_PERIODS: u64 = 3;
/// A producer may pause so long after its first frame, as GStreamer does after its preroll, and
/// after its second.
const START_UP_PAUSES: [Nanos; 2] = [5 * SECOND, SECOND];
/// A producer may take this long to exit after its last frame.
pub(super) const LONGEST_SHUTDOWN: Nanos = SECOND;

/// Says how long a silence must be to be a gap.
#[derive(Clone, Copy)]
pub(crate) struct GapRule {
    pub(crate) period: Nanos,
    pub(crate) shortest: Nanos,
}

impl GapRule {
    /// From when the next frame was due until `now`, if that is a gap.
    pub(crate) fn gap(self, last_at: Nanos, now: Nanos) -> Option<Interval> {
        let gap = Interval { start: last_at + self.period, end: now };
        (gap.length() >= self.shortest.max(GAP_PERIODS * self.period)).then_some(gap)
    }

    /// The same, but for a start-up's pauses. So many `frames` came before it.
    pub(crate) fn gap_after(self, frames: u64, last_at: Nanos, now: Nanos) -> Option<Interval> {
        self.gap(last_at, now).filter(|gap| gap.length() >= start_up_pause(frames))
    }

    /// The same for a silence that a run has ended in. No start-up follows that, but a source that
    /// `has_ended` by itself may have been shutting down.
    pub(crate) fn last_gap(
        self,
        frames: u64,
        last_at: Nanos,
        now: Nanos,
        has_ended: bool,
    ) -> Option<Interval> {
        let has_excuse = has_ended || start_up_pause(frames) > 0;
        self.gap(last_at, now).filter(|gap| !has_excuse || gap.length() >= LONGEST_SHUTDOWN)
    }

    pub(crate) fn frames_in(self, time: Nanos) -> u64 {
        (time + self.period / 2) / self.period
    }
}

/// How long a source may pause after so many `frames`.
pub(super) fn start_up_pause(frames: u64) -> Nanos {
    START_UP_PAUSES.get(frames.saturating_sub(1) as usize).copied().unwrap_or(0)
}

/// Of the frames that were `due` in a gap, those beyond the ones that the source `numbered` as lost.
/// A numbering that covers most of the gap is exact, and the rest is the error of the rate.
pub(crate) fn left_unnumbered(due: u64, numbered: u64) -> u64 {
    if 4 * numbered < 3 * due { due - numbered } else { 0 }
}
