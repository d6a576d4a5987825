//! A line in the log for each troubled frame, at a bounded rate.

use super::summary::Blamed;
use crate::diagnose::{Finding, Trouble};
use crate::ledger::{Gap, RunInfo};
use crate::time::{Micros, Nanos, SECOND};

/// So many messages can come at once.
const BURST: u64 = 10;
/// The time to earn another message. It doubles while messages are being held back.
const PAUSES: std::ops::RangeInclusive<Nanos> = SECOND..=64 * SECOND;

pub(crate) struct TroubleLog {
    /// Spikes have an allowance of their own, so that they cannot crowd out a miss.
    misses: Allowance,
    spikes: Allowance,
}

impl TroubleLog {
    /// For a message of the caller's. It says how many were held back since the last.
    #[cfg(feature = "watch")]
    pub(crate) fn allow(&mut self, is_miss: bool, now: Nanos) -> Option<u64> {
        if is_miss { &mut self.misses } else { &mut self.spikes }.spend(now)
    }

    pub(crate) fn new() -> Self {
        Self { misses: Allowance::FULL, spikes: Allowance::FULL }
    }

    /// `None` if the message is held back.
    pub(crate) fn message(
        &mut self,
        info: &RunInfo,
        finding: &Finding,
        now: Nanos,
    ) -> Option<String> {
        let trouble = finding.trouble?;
        let allowance = if matches!(trouble, Trouble::Spike { .. }) {
            &mut self.spikes
        } else {
            &mut self.misses
        };
        let held_back = allowance.spend(now)?;

        let (frame, latency) = (finding.frame, Micros::of(finding.latency));
        let deadline = Micros::of(info.deadline);
        let mut message = match trouble {
            Trouble::Late if finding.latency <= info.deadline => {
                format!("frame {frame} late: it was due in a gap")
            }
            Trouble::Late => {
                format!("frame {frame} late: {latency} against a deadline of {deadline}")
            }
            Trouble::NoSlot => {
                format!("frame {frame} skipped: the consumer has yet to take the kept frames")
            }
            Trouble::Failed => format!("frame {frame} failed after {latency}"),
            Trouble::AtEnd => format!("the run ended at frame {frame}"),
            Trouble::AfterGap if finding.gap.frames() == 0 => {
                format!("frame {frame} came after a gap")
            }
            Trouble::AfterGap => format!("frame {frame} on time"),
            Trouble::Spike { usual } => {
                format!(
                    "frame {frame} spiked: {latency}, usually {}, but on time",
                    Micros::of(usual)
                )
            }
        };
        let Gap { skipped, lost, corrupt } = finding.gap;
        for (count, fate) in [(skipped, "skipped"), (lost, "lost"), (corrupt, "corrupt")] {
            if count > 0 {
                message += &format!(", after {count} {fate}");
            }
        }
        let (blamed, first) = (Blamed::new(info, finding), finding.blamed_frame(info));
        let since =
            if first < frame { format!(", counted from frame {first}") } else { String::new() };
        message += &format!(
            "\n{blamed}{since}\ncause: {}, {}. {}",
            blamed.cause, blamed.explanation, blamed.remedy
        );
        if held_back > 0 {
            message +=
                &format!("\n({held_back} more like it were not logged; the report counts them)");
        }
        Some(message)
    }
}

/// A token bucket.
struct Allowance {
    /// When all that has been spent will have been earned again.
    full_at: Nanos,
    next_at: Nanos,
    pause: Nanos,
    held_back: u64,
}

impl Allowance {
    const FULL: Self = Self { full_at: 0, next_at: 0, pause: *PAUSES.start(), held_back: 0 };

    /// Allows a message, and says how many were held back since the last one.
    fn spend(&mut self, now: Nanos) -> Option<u64> {
        if now < self.next_at {
            self.held_back += 1;
            return None;
        }
        let held_back = std::mem::take(&mut self.held_back);
        if now >= self.full_at {
            (self.full_at, self.pause) = (now, *PAUSES.start());
        }
        if held_back > 0 && self.full_at > now {
            self.pause = (2 * self.pause).min(*PAUSES.end());
            self.full_at = now + (BURST - 1) * self.pause;
        }
        self.full_at += self.pause;
        self.next_at = self.full_at.saturating_sub((BURST - 1) * self.pause);
        Some(held_back)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lasting_trouble_gets_a_burst_and_then_a_line_a_minute_and_all_is_counted() {
        let mut allowance = Allowance::FULL;
        let frames = 0..60 * 3600;
        let logged: Vec<_> = frames
            .clone()
            .filter_map(|frame| allowance.spend(100 * SECOND + frame * SECOND / 60))
            .collect();
        assert_eq!(logged[..10], [0; 10]);
        assert!((60..80).contains(&logged.len()), "{} lines in an hour", logged.len());
        assert_eq!(
            logged.iter().map(|held_back| held_back + 1).sum::<u64>() + allowance.held_back,
            frames.end
        );

        let after_a_calm = (0..20).filter_map(|_| allowance.spend(5000 * SECOND));
        assert_eq!(after_a_calm.count(), 10);
    }

    #[test]
    fn rare_trouble_is_always_logged() {
        let mut allowance = Allowance::FULL;
        assert!((1..1000).all(|second| allowance.spend(second * SECOND) == Some(0)));
    }
}
