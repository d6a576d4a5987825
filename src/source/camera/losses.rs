//! How many frames were lost before each one that came.
//!
//! Most drivers leave a gap in their sequence. Tegra's counts buffers and not frames: a drop leaves
//! no gap, and Nano's advances every millisecond. So there it goes by the stamps.

use crate::base::time::Nanos;

/// So many even intervals make a pace, and half as many long ones in a row end it.
const EVEN_INTERVALS: u32 = 8;

/// What shows that a frame was lost.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LossEvidence {
    Sequence,
    Stamps,
    /// Tegra's sequence says nothing, and a trigger keeps no pace.
    Nothing,
}

pub(super) struct Losses {
    evidence: LossEvidence,
    last_sequence: Option<u32>,
    last_stamp: Option<Nanos>,
    period: Nanos,
    even_intervals: u32,
    /// Frames that seem to be missing, and in how many intervals.
    suspected: (u64, u32),
    /// Buffers since the last stamp that had none of their own.
    unstamped: u64,
}

impl Losses {
    pub(super) fn new(evidence: LossEvidence) -> Self {
        Self {
            evidence,
            last_sequence: None,
            last_stamp: None,
            period: 0,
            even_intervals: 0,
            suspected: (0, 0),
            unstamped: 0,
        }
    }

    /// After a timeout Tegra returns its buffers with the stamps that they had.
    pub(super) fn is_stale(&self, stamp: Nanos) -> bool {
        self.last_stamp.is_some_and(|last| stamp <= last)
    }

    /// Call this when the driver's clock has stepped, so that the step is not taken for a gap.
    pub(super) fn forget_stamps(&mut self) {
        self.last_stamp = None;
        self.unstamped = 0;
    }

    /// For a gap whose frames the caller counts at once. Returns those suspected before it.
    pub(super) fn restart_after_gap(&mut self) -> u64 {
        self.forget_stamps();
        std::mem::take(&mut self.suspected).0
    }

    /// Returns the frames lost, and whether they were only inferred. `stamp` is the driver's own,
    /// or `None` if that cannot be true.
    pub(super) fn before(&mut self, sequence: u32, stamp: Option<Nanos>) -> (u64, bool) {
        if self.evidence == LossEvidence::Sequence {
            let step = self.last_sequence.replace(sequence).map(|last| sequence.wrapping_sub(last));
            // A sequence that starts again is no gap.
            let gap = step.filter(|step| (2..0x1000_0000).contains(step));
            return (gap.map_or(0, |step| u64::from(step) - 1), false);
        }
        let Some(stamp) = stamp.filter(|&stamp| !self.is_stale(stamp)) else {
            self.unstamped += 1;
            return (0, true);
        };
        match self.last_stamp.replace(stamp) {
            Some(last) if self.evidence == LossEvidence::Stamps => {
                (self.by_interval(stamp - last), true)
            }
            _ => (0, true),
        }
    }

    /// A long interval counts only once the pace has come back: a camera that slows down in dim
    /// light looks the same at first. One that is triggered unevenly has no pace.
    fn by_interval(&mut self, interval: Nanos) -> u64 {
        let periods =
            (interval.saturating_add(self.period / 2)).checked_div(self.period).unwrap_or(0);
        let fits = periods > 0 && interval.abs_diff(periods * self.period) <= self.period / 8;
        let unstamped = std::mem::take(&mut self.unstamped);
        if fits && periods == 1 {
            (self.period, self.even_intervals) =
                ((7 * self.period + interval) / 8, self.even_intervals.saturating_add(1));
            return std::mem::take(&mut self.suspected).0;
        }
        // After a long gap the sensor may have started again, at another phase.
        if (fits || periods > u64::from(EVEN_INTERVALS))
            && self.even_intervals >= EVEN_INTERVALS
            && self.suspected.1 < EVEN_INTERVALS / 2
        {
            self.suspected =
                (self.suspected.0 + (periods - 1).saturating_sub(unstamped), self.suspected.1 + 1);
        } else {
            self.period = interval.min(1 << 40);
            self.even_intervals = 0;
            self.suspected = (0, 0);
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sequence has no gaps, and starts again half-way.
    fn lost_on_tegra(intervals_ms: &[&[u64]]) -> u64 {
        let mut losses = Losses::new(LossEvidence::Stamps);
        let mut stamp = 0;
        let lost = intervals_ms.concat().into_iter().enumerate().map(|(index, interval)| {
            stamp += interval * 1_000_000 + index as u64 % 3 * 90_000;
            losses.before(index as u32 % 25, Some(stamp)).0
        });
        lost.sum()
    }

    #[test]
    fn drops_that_leave_no_gap_in_the_sequence_are_found_in_the_stamps() {
        assert_eq!(lost_on_tegra(&[&[33; 20], &[66], &[33; 3], &[99, 66], &[33; 20]]), 4);
    }

    #[test]
    fn a_timeout_costs_its_frames_less_the_buffers_that_came_back_without_a_stamp() {
        let mut losses = Losses::new(LossEvidence::Stamps);
        let stamps =
            (1..=20).map(|n| n * 33).chain([500, 533]).chain((0..9).map(|n| 660 + 2519 + n * 33));
        assert_eq!(stamps.map(|ms| losses.before(0, Some(ms * 1_000_000)).0).sum::<u64>(), 75 - 2);
    }

    #[test]
    fn dim_light_and_triggers_invent_no_drops() {
        assert_eq!(
            lost_on_tegra(&[&[33; 20], &[66; 40], &[33; 20], &[40, 50, 66, 66, 99, 99], &[33; 20]]),
            0
        );
        let mut random = fastrand::Rng::with_seed(5);
        assert_eq!(
            lost_on_tegra(&[&std::array::from_fn::<_, 5000, _>(|_| random.u64(20..400))]),
            0
        );
    }

    #[test]
    fn a_sequence_may_wrap_or_start_again() {
        let mut losses = Losses::new(LossEvidence::Sequence);
        let lost = [u32::MAX - 1, u32::MAX, 1, 2, 900, 0, 1]
            .map(|sequence| losses.before(sequence, None).0);
        assert_eq!(lost, [0, 0, 1, 0, 897, 0, 0]);
    }
}
