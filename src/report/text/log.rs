//! A message in the log for each troubled frame, at a bounded rate.

use super::rate_limit::RateLimit;
use super::summary::Blamed;
use crate::base::time::{Micros, Nanos};
use crate::diagnose::{Evidence, Finding, Trouble};
use crate::timing::{Gap, RunInfo};

pub(crate) struct TroubleLog {
    misses: RateLimit,
    /// Spikes and results that were not taken have a limit of their own, and so crowd out no miss.
    others: RateLimit,
}

impl TroubleLog {
    pub(crate) fn new() -> Self {
        Self { misses: RateLimit::FULL, others: RateLimit::FULL }
    }

    /// Returns what is to be logged now. `severity` is how long the event held frames up.
    pub(crate) fn offer(
        &mut self,
        is_miss: bool,
        severity: Nanos,
        now: Nanos,
        message: impl FnOnce() -> String,
    ) -> Option<String> {
        if is_miss { &mut self.misses } else { &mut self.others }.offer(severity, now, message)
    }

    /// The same for a finding.
    pub(crate) fn offer_finding(
        &mut self,
        finding: &Finding,
        period: Option<Nanos>,
        now: Nanos,
        message: impl FnOnce() -> String,
    ) -> Option<String> {
        // Their gap has had its message.
        if finding.blame.evidence == Some(Evidence::CatchingUp) {
            return None;
        }
        let is_miss = !matches!(finding.trouble?, Trouble::Spike { .. } | Trouble::NotTaken);
        let time_of_gap = finding.gap.frames().saturating_mul(period.unwrap_or(0));
        self.offer(is_miss, finding.delay().max(time_of_gap), now, message)
    }

    /// Call this often, so that what was held back is told even if no more trouble comes.
    pub(crate) fn summaries_due(&mut self, now: Nanos) -> impl Iterator<Item = String> {
        [self.misses.summary_if_due(now), self.others.summary_if_due(now)].into_iter().flatten()
    }

    pub(crate) fn last_summaries(&mut self) -> impl Iterator<Item = String> {
        [self.misses.summary(), self.others.summary()].into_iter().flatten()
    }
}

pub(crate) fn log_message(info: &RunInfo, finding: &Finding) -> String {
    let frame = finding.frame;
    let latency = Micros::of(finding.latency);
    let deadline = Micros::of(info.deadline);
    let mut message = match finding.trouble {
        Some(Trouble::Late) => {
            format!("frame {frame} late: {latency} against a deadline of {deadline}")
        }
        Some(Trouble::NoSlot) => {
            format!("frame {frame} skipped: the consumer has yet to take the kept frames")
        }
        Some(Trouble::Failed) => format!("frame {frame} failed after {latency}"),
        Some(Trouble::AtEnd) => format!("the run ended with frame {frame}"),
        Some(Trouble::NotTaken) => format!("frame {frame} was never taken"),
        Some(Trouble::AfterGap) if finding.gap.frames() == 0 => {
            format!("frame {frame} came after a gap")
        }
        Some(Trouble::AfterGap) | None => format!("frame {frame} on time"),
        Some(Trouble::Spike { usual }) => {
            format!("frame {frame} spiked: {latency}, usually {}, but on time", Micros::of(usual))
        }
    };
    let Gap { skipped, lost, corrupt } = finding.gap;
    for (count, fate) in [(skipped, "skipped"), (lost, "lost"), (corrupt, "corrupt")] {
        if count > 0 && finding.trouble != Some(Trouble::NotTaken) {
            message += &format!(", after {count} {fate}");
        }
    }
    let blamed = Blamed::new(info, finding);
    if blamed.took_us > 0.0 {
        message += &format!("\n{blamed}");
        let first = finding.blamed_frame(info);
        if first < frame {
            message += &format!(", counted from frame {first}");
        }
    }
    message + &format!("\ncause: {}, {}. {}", blamed.cause, blamed.explanation, blamed.remedy)
}
