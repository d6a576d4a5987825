//! The log's message for each frame in trouble, and the limits on the rate of those messages.

use super::rate_limit::RateLimit;
use crate::base::time::{Micros, Nanos};
use crate::diagnose::{Evidence, Finding, Trouble};
use crate::report::model::BlameSummary;
use crate::timing::{Gap, RunInfo};

/// Decides which of a source's messages are logged. It returns them, and logs nothing itself.
pub(crate) struct TroubleLog {
    misses: RateLimit,
    /// Spikes and untaken results have a limit of their own, so that they cannot crowd out a miss.
    minor_events: RateLimit,
    /// So do the frames without a partner.
    unmatched: RateLimit,
}

impl TroubleLog {
    pub(crate) fn new() -> Self {
        Self {
            misses: RateLimit::new(),
            minor_events: RateLimit::new(),
            unmatched: RateLimit::new(),
        }
    }

    /// Returns what is to be logged now. `severity` is how long the event delayed frames.
    pub(crate) fn offer(
        &mut self,
        is_miss: bool,
        severity: Nanos,
        now: Nanos,
        message: impl FnOnce() -> String,
    ) -> Option<String> {
        let limit = if is_miss { &mut self.misses } else { &mut self.minor_events };
        limit.offer(severity, now, message)
    }

    /// Like [`Self::offer`], but derives the kind and the severity from a finding.
    pub(crate) fn offer_finding(
        &mut self,
        finding: &Finding,
        period: Option<Nanos>,
        now: Nanos,
        message: impl FnOnce() -> String,
    ) -> Option<String> {
        // The frames that catch up after a gap are covered by the gap's own message.
        if finding.blame.evidence == Some(Evidence::CatchingUp) {
            return None;
        }
        let is_miss = !matches!(finding.trouble?, Trouble::Spike { .. } | Trouble::NotTaken);
        let gap_length = finding.gap.frames().saturating_mul(period.unwrap_or(0));
        self.offer(is_miss, finding.delay().max(gap_length), now, message)
    }

    /// Like [`Self::offer`], for a frame that has no partner.
    pub(crate) fn offer_unmatched(
        &mut self,
        now: Nanos,
        message: impl FnOnce() -> String,
    ) -> Option<String> {
        self.unmatched.offer(0, now, message)
    }

    fn limits(&mut self) -> [&mut RateLimit; 3] {
        [&mut self.misses, &mut self.minor_events, &mut self.unmatched]
    }

    /// Returns the summaries of held-back messages that are due. Call this often, so that they are
    /// logged even if no more trouble comes.
    pub(crate) fn summaries_due(&mut self, now: Nanos) -> impl Iterator<Item = String> {
        self.limits().map(|limit| limit.summary_if_due(now)).into_iter().flatten()
    }

    /// Returns the summaries of all that is still held back, at the end of a run.
    pub(crate) fn last_summaries(&mut self) -> impl Iterator<Item = String> {
        self.limits().map(RateLimit::take_summary).into_iter().flatten()
    }
}

/// Returns a few lines: what happened to the frame, where the time went, why, and who did it.
pub(crate) fn log_message(info: &RunInfo, finding: &Finding) -> String {
    let mut message = describe_trouble(info, finding);
    // The gap of an untaken result counts the results before it, which were not really skipped.
    if finding.trouble != Some(Trouble::NotTaken) {
        let Gap { skipped, lost, corrupt } = finding.gap;
        for (count, fate) in [(skipped, "skipped"), (lost, "lost"), (corrupt, "corrupt")] {
            if count > 0 {
                message += &format!(", after {count} {fate}");
            }
        }
    }
    let blame = BlameSummary::new(info, finding);
    if blame.took_us > 0.0 {
        message += &format!("\n{blame}");
        let first_delayed = finding.blamed_frame(info);
        if first_delayed < finding.frame {
            message += &format!(", counted from frame {first_delayed}");
        }
    }
    format!("{message}\n{}", blame.cause_and_culprits())
}

fn describe_trouble(info: &RunInfo, finding: &Finding) -> String {
    let frame = finding.frame;
    let latency = Micros::of(finding.latency);
    let deadline = Micros::of(info.deadline);
    match finding.trouble {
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
    }
}
