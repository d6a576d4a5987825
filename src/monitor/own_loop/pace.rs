//! Finds the frames that a loop with a stated rate has left out.

use crate::base::time::Nanos;

/// When a loop's next frame is due.
///
/// The schedule follows the earliest frames, so that a frame which starts late and a next one which
/// starts on time make no gap. Small delays do add up, so a loop that is steadily too slow has gaps.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    period: Nanos,
    /// `None` before the first frame.
    pub(super) due_at: Option<Nanos>,
    latest_start: Nanos,
}

impl Pace {
    pub(super) fn new(period: Nanos) -> Self {
        Self { period, due_at: None, latest_start: 0 }
    }

    /// Returns how many frames are missing if none has begun by `now`.
    pub(super) fn missing_at(&self, now: Nanos) -> u64 {
        let late_by = now.saturating_sub(self.due_at.unwrap_or(now));
        // The frame after a lost one comes a period late, give or take its jitter.
        let jitter = self.period / 10;
        (late_by + jitter) / self.period
    }

    /// Notes that a frame has begun, and returns how many are missing before it.
    pub(super) fn begin(&mut self, now: Nanos) -> u64 {
        // A capture time that is out of order would set the schedule back, and so invent a gap.
        if now < self.latest_start {
            return 0;
        }
        self.latest_start = now;
        let missing = self.missing_at(now);
        // A camera's real rate can be a little below its nominal one, as 29.97 is below 30.
        let drift = self.period / 50;
        let scheduled_at = self.due_at.map_or(now, |due_at| due_at + missing * self.period + drift);
        self.due_at = Some(scheduled_at.min(now) + self.period);
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missing(starts: impl Iterator<Item = Nanos>) -> u64 {
        let mut pace = Pace::new(1000);
        starts.map(|start| pace.begin(start)).sum()
    }

    #[test]
    fn jitter_and_a_rate_that_is_slightly_off_make_no_gap() {
        let mut random = fastrand::Rng::with_seed(1);
        for period in [990, 1000, 1001, 1010] {
            assert_eq!(missing((0..10_000).map(|frame| frame * period + random.u64(..800))), 0);
        }
    }

    #[test]
    fn each_frame_that_is_left_out_is_counted() {
        let mut random = fastrand::Rng::with_seed(2);
        let kept = (0..10_050).filter(|frame| frame % 100 != 99 && frame % 1000 != 98);
        assert_eq!(missing(kept.map(|frame| frame * 1000 + random.u64(..200))), 110);
    }

    #[test]
    fn a_stamp_that_is_out_of_order_leaves_the_schedule_alone() {
        assert_eq!(missing([50_000, 51_000, 3000, 52_000, 53_000].into_iter()), 0);
    }

    #[test]
    fn a_loop_that_is_steadily_too_slow_has_gaps() {
        // The 1,010 frames span 1,414 periods.
        assert!((402..=404).contains(&missing((0..1010).map(|frame| frame * 1400))));
    }
}
