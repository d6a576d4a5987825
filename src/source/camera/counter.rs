//! Numbers a camera's frames, and counts those that were lost or corrupt.
//!
//! The counts go on across outages. All of this runs on the frame thread, or on the decoder's if
//! there is one, and none of it allocates or blocks.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::connector::Connection;
use super::stamps::{FrameEnd, LossDetector, StampCheck};
use super::state::CameraState;
use crate::base::time::{self, Nanos};
use crate::source::cadence::{PeriodFinder, left_unnumbered};
use crate::source::{CapturedFrame, Rate};
use crate::sys::v4l2::Dequeued;
use crate::timing::SourceCounts;

pub(super) struct FrameCounter {
    state: Arc<CameraState>,
    /// The frames that have been numbered so far. The total never exceeds the run's limit.
    counts: SourceCounts,
    period_finder: PeriodFinder,
    /// When the last frame, whole or damaged, was complete. Zero before the run.
    last_frame_at: Nanos,
}

/// The frames that were lost just before one that came.
struct LostFrames {
    total: u64,
    /// How many of them were inferred from times, and not from sequence numbers.
    inferred: u64,
}

impl FrameCounter {
    pub(super) fn new(state: Arc<CameraState>, rate: Rate) -> Self {
        let period_finder = PeriodFinder::new(rate);
        Self { state, counts: SourceCounts::default(), period_finder, last_frame_at: 0 }
    }

    pub(super) fn has_started(&self) -> bool {
        self.last_frame_at != 0
    }

    /// Marks the start of the run, from which on frames are due.
    pub(super) fn start(&mut self, now: Nanos) {
        self.last_frame_at = now;
        self.publish_period();
        self.publish();
    }

    pub(super) fn counts(&self) -> SourceCounts {
        self.counts
    }

    pub(super) fn next_due_at(&self) -> Nanos {
        self.last_frame_at + self.state.period
    }

    /// Returns whether the run has had all its frames. In an outage, those that were due count too.
    pub(super) fn has_reached_limit(&self, is_in_outage: bool) -> bool {
        let missing =
            if is_in_outage { self.state.frames_due_since(self.last_frame_at) } else { 0 };
        self.counts.total + missing >= self.state.limit
    }

    /// Makes the counts visible to other threads.
    pub(super) fn publish(&self) {
        self.state.publish(self.counts, self.last_frame_at);
    }

    fn publish_period(&self) {
        self.state.known_period.store(self.period_finder.period().unwrap_or(0), SeqCst);
    }

    /// Counts a frame that has just been dequeued, and the frames that were lost before it. Returns
    /// the frame, unless it is damaged or lies beyond the run's limit.
    ///
    /// `was_awaited` says that the thread saw the queue stay empty for long enough to make a gap.
    pub(super) fn count_frame(
        &mut self,
        connection: &mut Connection,
        frame: &Dequeued,
        dequeued_at: Nanos,
        was_awaited: bool,
    ) -> Option<CapturedFrame> {
        let is_whole = connection.stream.is_whole(frame);
        let queued_at = connection.stream.queued_at(frame.index);
        // A damaged frame's stamp is not used: after a timeout, Tegra returns buffers with old ones.
        let end = if is_whole {
            connection.stamper.frame_end(frame.stamp, queued_at)
        } else {
            FrameEnd::without_stamp(dequeued_at)
        };
        let complete_at = end.complete_at.min(dequeued_at);
        if end.check == StampCheck::Rejected && !self.is_at_limit() {
            self.state.rejected_stamps.fetch_add(1, SeqCst);
        }

        let due_in_gap =
            if is_whole && was_awaited { self.frames_due_in_gap(complete_at) } else { 0 };
        let lost = find_lost_frames(&mut connection.losses, frame, end.check, due_in_gap);
        if is_whole {
            self.period_finder.observe(complete_at.saturating_sub(self.last_frame_at));
            self.publish_period();
        }
        if is_whole && !self.state.is_triggered {
            let number = self.counts.total + lost.total;
            let window = connection.rate_meter.observe(number, complete_at, queued_at);
            self.state.shortfall.add(window);
        }
        self.count_lost(lost.total - lost.inferred, false);
        self.count_lost(lost.inferred, true);

        let due_or_complete_at = complete_at.min(self.next_due_at());
        // A damaged frame stands for one period, so that a driver's timeouts hide no lost frames.
        self.last_frame_at = if is_whole { complete_at } else { due_or_complete_at };
        if self.is_at_limit() {
            return None;
        }
        let before = self.counts;
        self.counts.total += 1;
        if !is_whole {
            self.counts.corrupt += 1;
            return None;
        }
        let follows_lost_frames = lost.total > 0 && !self.state.is_triggered;
        Some(CapturedFrame {
            number: before.total,
            sequence: frame.sequence.into(),
            before,
            complete_at,
            readout: end.readout,
            pending_since: if follows_lost_frames { due_or_complete_at } else { complete_at },
            delivered_at: complete_at,
            dequeued_at,
            ..CapturedFrame::default()
        })
    }

    /// Counts the last frame, which seemed whole when it was dequeued, as corrupt after all.
    pub(super) fn count_last_as_corrupt(&mut self) {
        self.counts.corrupt += 1;
        self.publish();
    }

    /// Counts the frames that were due in an outage as lost. Call this when the outage ends.
    pub(super) fn count_outage(&mut self) {
        self.count_lost(self.state.frames_due_since(self.last_frame_at), true);
        self.last_frame_at = time::now();
        self.publish();
    }

    fn is_at_limit(&self) -> bool {
        self.counts.total >= self.state.limit
    }

    /// Returns how many frames were due since the last one, if that time makes a gap, or else zero.
    fn frames_due_in_gap(&self, complete_at: Nanos) -> u64 {
        let Some(rule) = self.state.gap_rule() else { return 0 };
        let gap = rule.gap_after(self.counts.total, self.last_frame_at, complete_at);
        gap.map_or(0, |gap| rule.frames_in(gap.length()))
    }

    fn count_lost(&mut self, frames: u64, is_inferred: bool) {
        let frames = frames.min(self.state.limit - self.counts.total);
        self.counts.total += frames;
        self.counts.lost += frames;
        if is_inferred {
            self.state.inferred_losses.fetch_add(frames, SeqCst);
        }
    }
}

/// Combines the losses that the driver's sequence or stamps show with the frames that were due in a
/// gap before this frame, which a camera that pauses does not number.
fn find_lost_frames(
    detector: &mut LossDetector,
    frame: &Dequeued,
    check: StampCheck,
    due_in_gap: u64,
) -> LostFrames {
    if check == StampCheck::ClockStepped {
        detector.forget_stamps();
    }
    let suspected_before_gap = if due_in_gap > 0 { detector.restart_after_gap() } else { 0 };
    let stamp = (check != StampCheck::Rejected).then_some(frame.stamp);
    let detected = detector.lost_before(frame.sequence, stamp);
    let unnumbered = suspected_before_gap + left_unnumbered(due_in_gap, detected);
    let total = detected + unnumbered;
    LostFrames { total, inferred: if detector.infers_losses() { total } else { unnumbered } }
}
