//! Decides whether the frame thread sleeps or spins while it waits for a frame. Waking takes tens of
//! microseconds, and far more from a deep idle state, so the thread can wake early and spin.

use crate::base::time::{self, MICROSECOND, Nanos};

const MAX_LEAD: Nanos = 200 * MICROSECOND;
/// At a high rate the lead is cut to this fraction of the period, which bounds the cost of
/// spinning.
const MIN_LEADS_PER_PERIOD: Nanos = 64;

/// The policy for one frame's wait, and a count of its sleeps. The default never spins.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FrameWait {
    /// The thread spins from this long before a frame is due until this long after.
    lead: Nanos,
    pub(crate) sleeps: u64,
    pub(crate) slept: Nanos,
}

impl FrameWait {
    pub(crate) const ALWAYS_SPIN: Self = Self { lead: Nanos::MAX, sleeps: 0, slept: 0 };

    /// Returns the policy that spins only around the moment at which a frame is due.
    pub(crate) fn early(period: Nanos) -> Self {
        Self { lead: MAX_LEAD.min(period / MIN_LEADS_PER_PERIOD), ..Self::default() }
    }

    /// Returns how long the thread may sleep from `now`. Zero means that it is to spin.
    pub(super) fn sleep_limit(&self, now: Nanos, due_at: Option<Nanos>) -> Nanos {
        match due_at {
            Some(due_at) if now <= due_at.saturating_add(self.lead) => {
                due_at.saturating_sub(now).saturating_sub(self.lead)
            }
            None if self.lead == Self::ALWAYS_SPIN.lead => 0,
            _ => Nanos::MAX,
        }
    }

    /// Runs a call that blocks, and counts it as a sleep.
    pub(super) fn sleep<T>(&mut self, sleep: impl FnOnce() -> T) -> T {
        let since = time::now();
        let result = sleep();
        self.sleeps += 1;
        self.slept += time::now() - since;
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::{MILLISECOND, SECOND};

    #[test]
    fn the_thread_spins_only_around_the_moment_when_a_frame_is_due() {
        let sleep_limit = |frame_wait: FrameWait| {
            [999_000, 999_900, 1_000_100, 1_001_000]
                .map(|now| frame_wait.sleep_limit(now * MICROSECOND, Some(SECOND)))
        };
        assert_eq!(sleep_limit(FrameWait::early(SECOND / 60)), [800_000, 0, 0, Nanos::MAX]);
        assert_eq!(
            sleep_limit(FrameWait::early(64 * MICROSECOND)),
            [999_000, 99_000, Nanos::MAX, Nanos::MAX]
        );
        assert_eq!(
            sleep_limit(FrameWait::default()),
            [MILLISECOND, 100_000, Nanos::MAX, Nanos::MAX]
        );
        assert_eq!(sleep_limit(FrameWait::ALWAYS_SPIN), [0; 4]);
        assert_eq!(
            [FrameWait::early(SECOND), FrameWait::ALWAYS_SPIN]
                .map(|frame_wait| frame_wait.sleep_limit(0, None)),
            [Nanos::MAX, 0]
        );
    }
}
