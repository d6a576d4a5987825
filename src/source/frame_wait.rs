//! How the frame thread spends its wait for a frame. Waking takes tens of microseconds, and from a
//! deep idle state far more, so it can get up a little before the frame is due.

use crate::base::time::{self, MICROSECOND, Nanos};

const LONGEST_LEAD: Nanos = 200 * MICROSECOND;
/// At a high rate the lead is cut to this part of the period, which bounds its cost.
const LEADS_IN_A_PERIOD: Nanos = 64;

/// One frame's wait. The default never spins.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FrameWait {
    /// It spins for so long before a frame is due, and after.
    lead: Nanos,
    pub(crate) sleeps: u64,
    pub(crate) slept: Nanos,
}

impl FrameWait {
    pub(crate) const ALWAYS_SPIN: Self = Self { lead: Nanos::MAX, sleeps: 0, slept: 0 };

    pub(crate) fn early(period: Nanos) -> Self {
        Self { lead: LONGEST_LEAD.min(period / LEADS_IN_A_PERIOD), ..Self::default() }
    }

    /// How long it may sleep now. Zero means that it is to spin.
    pub(super) fn patience(&self, now: Nanos, due_at: Option<Nanos>) -> Nanos {
        match due_at {
            Some(due_at) if now <= due_at.saturating_add(self.lead) => {
                due_at.saturating_sub(now).saturating_sub(self.lead)
            }
            None if self.lead == Self::ALWAYS_SPIN.lead => 0,
            _ => Nanos::MAX,
        }
    }

    pub(super) fn sleep<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        let since = time::now();
        let result = sleep();
        (self.sleeps, self.slept) = (self.sleeps + 1, self.slept + (time::now() - since));
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::{MILLISECOND, SECOND};

    #[test]
    fn it_spins_only_around_the_moment_when_a_frame_is_due() {
        let patience = |frame_wait: FrameWait| {
            [999_000, 999_900, 1_000_100, 1_001_000]
                .map(|now| frame_wait.patience(now * MICROSECOND, Some(SECOND)))
        };
        assert_eq!(patience(FrameWait::early(SECOND / 60)), [800_000, 0, 0, Nanos::MAX]);
        assert_eq!(
            patience(FrameWait::early(64 * MICROSECOND)),
            [999_000, 99_000, Nanos::MAX, Nanos::MAX]
        );
        assert_eq!(patience(FrameWait::default()), [MILLISECOND, 100_000, Nanos::MAX, Nanos::MAX]);
        assert_eq!(patience(FrameWait::ALWAYS_SPIN), [0; 4]);
        assert_eq!(
            [FrameWait::early(SECOND), FrameWait::ALWAYS_SPIN]
                .map(|frame_wait| frame_wait.patience(0, None)),
            [Nanos::MAX, 0]
        );
    }
}
