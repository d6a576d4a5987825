//! Finds how many frames were lost before each one that came.
//!
//! Most drivers skip the sequence numbers of lost frames. Tegra's sequence counts buffers and not
//! frames: a drop skips no number, and Nano's sequence advances every millisecond. So on Tegra,
//! losses are inferred from the intervals between stamps.

use crate::base::time::Nanos;

/// This many even intervals establish the camera's pace.
const EVEN_INTERVALS_FOR_PACE: u32 = 8;
/// More long intervals in a row than this are taken as a new, slower pace.
const MAX_LONG_INTERVALS: u32 = 4;
/// After a gap of more periods than this, the sensor may have restarted at another phase.
const MAX_PERIODS_IN_PHASE: u64 = 8;
/// A cap on the period, which keeps the arithmetic from overflowing after an absurd stamp.
const MAX_PERIOD: Nanos = 1 << 40;
/// A step of the sequence as large as this means that the sequence has started again.
const RESTART_STEP: u32 = 0x1000_0000;

/// What shows that a frame was lost.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LossEvidence {
    Sequence,
    Stamps,
    /// A triggered camera on Tegra has neither a useful sequence nor a pace.
    Nothing,
}

/// Follows the frames of one stream. No method allocates.
pub(crate) struct LossDetector {
    evidence: LossEvidence,
    last_sequence: Option<u32>,
    last_stamp: Option<Nanos>,
    /// A moving average of the even intervals between stamps.
    period: Nanos,
    even_intervals: u32,
    /// The frames that seem to be missing from the long intervals since the last even one.
    suspected_losses: u64,
    long_intervals: u32,
    /// The buffers since `last_stamp` that had no usable stamp.
    unstamped_buffers: u64,
}

impl LossDetector {
    pub(crate) fn new(evidence: LossEvidence) -> Self {
        Self {
            evidence,
            last_sequence: None,
            last_stamp: None,
            period: 0,
            even_intervals: 0,
            suspected_losses: 0,
            long_intervals: 0,
            unstamped_buffers: 0,
        }
    }

    /// Returns whether losses are inferred from times, and not read from sequence numbers.
    pub(crate) fn infers_losses(&self) -> bool {
        self.evidence != LossEvidence::Sequence
    }

    /// Returns whether a stamp is no later than the last one. After a timeout, Tegra returns its
    /// buffers with the stamps that they had before.
    pub(crate) fn is_stale(&self, stamp: Nanos) -> bool {
        self.last_stamp.is_some_and(|last| stamp <= last)
    }

    /// Call this when the driver's clock has stepped, so that the step is not taken for a gap.
    pub(crate) fn forget_stamps(&mut self) {
        self.last_stamp = None;
        self.unstamped_buffers = 0;
    }

    /// Call this after a gap whose frames the caller counts itself. Returns the losses that were
    /// suspected before the gap, for the caller to count too.
    pub(crate) fn restart_after_gap(&mut self) -> u64 {
        self.forget_stamps();
        self.take_suspected_losses()
    }

    /// Takes the next frame, and returns how many frames are found to have been lost before it.
    /// `stamp` is the driver's, or `None` if that was rejected.
    pub(crate) fn lost_before(&mut self, sequence: u32, stamp: Option<Nanos>) -> u64 {
        if self.evidence == LossEvidence::Sequence {
            return self.lost_by_sequence(sequence);
        }
        let Some(stamp) = stamp.filter(|&stamp| !self.is_stale(stamp)) else {
            self.unstamped_buffers += 1;
            return 0;
        };
        match self.last_stamp.replace(stamp) {
            Some(last) if self.evidence == LossEvidence::Stamps => {
                self.lost_by_interval(stamp - last)
            }
            _ => 0,
        }
    }

    fn lost_by_sequence(&mut self, sequence: u32) -> u64 {
        let Some(last) = self.last_sequence.replace(sequence) else { return 0 };
        match sequence.wrapping_sub(last) {
            step @ 1..RESTART_STEP => u64::from(step) - 1,
            _ => 0,
        }
    }

    /// The frames missing from a long interval count only once the pace has come back, because a
    /// camera that slows down in dim light looks the same at first. A camera that is triggered
    /// unevenly never establishes a pace, and so loses no frames.
    fn lost_by_interval(&mut self, interval: Nanos) -> u64 {
        let periods =
            interval.saturating_add(self.period / 2).checked_div(self.period).unwrap_or(0);
        let is_in_phase =
            periods > 0 && interval.abs_diff(periods * self.period) <= self.period / 8;
        let unstamped_buffers = std::mem::take(&mut self.unstamped_buffers);
        if is_in_phase && periods == 1 {
            self.period = (7 * self.period + interval) / 8;
            self.even_intervals = self.even_intervals.saturating_add(1);
            return self.take_suspected_losses();
        }

        let looks_like_loss = is_in_phase || periods > MAX_PERIODS_IN_PHASE;
        let has_pace = self.even_intervals >= EVEN_INTERVALS_FOR_PACE;
        if looks_like_loss && has_pace && self.long_intervals < MAX_LONG_INTERVALS {
            // A buffer without a stamp has been counted already, and stands for one of the frames.
            self.suspected_losses += (periods - 1).saturating_sub(unstamped_buffers);
            self.long_intervals += 1;
        } else {
            // Start again, with this interval as the pace.
            self.period = interval.min(MAX_PERIOD);
            self.even_intervals = 0;
            self.suspected_losses = 0;
            self.long_intervals = 0;
        }
        0
    }

    fn take_suspected_losses(&mut self) -> u64 {
        self.long_intervals = 0;
        std::mem::take(&mut self.suspected_losses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::{MICROSECOND, MILLISECOND};

    /// Returns the losses found in stamps that are so far apart, with a little jitter. As on Tegra,
    /// the sequence skips no number, but starts again now and then.
    fn lost_on_tegra(intervals_ms: &[&[u64]]) -> u64 {
        let mut detector = LossDetector::new(LossEvidence::Stamps);
        let mut stamp = 0;
        let mut lost = 0;
        for (index, interval_ms) in intervals_ms.concat().into_iter().enumerate() {
            let jitter = index as u64 % 3 * 90 * MICROSECOND;
            stamp += interval_ms * MILLISECOND + jitter;
            lost += detector.lost_before(index as u32 % 25, Some(stamp));
        }
        lost
    }

    #[test]
    fn drops_that_leave_no_gap_in_the_sequence_are_found_in_the_stamps() {
        assert_eq!(lost_on_tegra(&[&[33; 20], &[66], &[33; 3], &[99, 66], &[33; 20]]), 4);
    }

    #[test]
    fn a_timeout_costs_its_frames_less_the_buffers_that_came_back_without_a_stamp() {
        let before_ms = (1..=20).map(|number| number * 33);
        let stale_ms = [500, 533];
        let after_ms = (0..9).map(|number| 660 + 2519 + number * 33);
        let mut detector = LossDetector::new(LossEvidence::Stamps);
        let mut lost = 0;
        for stamp_ms in before_ms.chain(stale_ms).chain(after_ms) {
            lost += detector.lost_before(0, Some(stamp_ms * MILLISECOND));
        }
        assert_eq!(lost, 75 - 2);
    }

    #[test]
    fn a_camera_that_slows_down_in_dim_light_loses_no_frames() {
        let slowing = [40, 50, 66, 66, 99, 99];
        assert_eq!(lost_on_tegra(&[&[33; 20], &[66; 40], &[33; 20], &slowing, &[33; 20]]), 0);
    }

    #[test]
    fn a_camera_that_is_triggered_unevenly_loses_no_frames() {
        let mut random = fastrand::Rng::with_seed(5);
        let intervals_ms: Vec<_> = (0..5000).map(|_| random.u64(20..400)).collect();
        assert_eq!(lost_on_tegra(&[&intervals_ms]), 0);
    }

    #[test]
    fn a_sequence_may_wrap_or_start_again() {
        let mut detector = LossDetector::new(LossEvidence::Sequence);
        let sequences = [u32::MAX - 1, u32::MAX, 1, 2, 900, 0, 1];
        let lost = sequences.map(|sequence| detector.lost_before(sequence, None));
        assert_eq!(lost, [0, 0, 1, 0, 897, 0, 0]);
    }
}
