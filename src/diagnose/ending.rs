//! The misses of a run's last moments, which have no record after them to carry their cause.

use serde::{Deserialize, Serialize};

use super::{Analysis, Blame, Evidence, Finding, Trouble};
use crate::base::span::{Activity, Span};
use crate::base::time::micros;
use crate::timing::{FrameCounters, Gap, Interval, Measure};

/// The frames after the last one that was taken.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tail {
    pub(crate) frames: Gap,
    /// The number after the last of them.
    pub(crate) end: u64,
    /// From the last results until the source was closed, or the gap that it ended in.
    pub(crate) time: Interval,
    pub(crate) reason: TailReason,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TailReason {
    /// The frame thread would have taken any frame that came.
    #[default]
    Source,
    /// The same, and the source was in a gap.
    Gap,
    Failure,
    Hang,
}

impl Tail {
    /// Of a source whose frame thread ended well. The `counters` has counted the `frames`.
    pub(crate) fn of_source(
        frames: Gap,
        counters: &FrameCounters,
        since_last_frame: Interval,
        gap: Option<Interval>,
    ) -> Self {
        let reason = if gap.is_some() { TailReason::Gap } else { TailReason::Source };
        Self { frames, end: counters.fates().total, time: gap.unwrap_or(since_last_frame), reason }
    }
}

impl Analysis {
    /// `hang` is the frame and the call that were given up.
    pub(crate) fn last_findings(&self, hang: Option<(u64, Span)>, tail: Tail) -> Vec<Finding> {
        let of_hang = hang.map(|(frame, span)| self.hang_finding(frame, span));
        let of_tail = (tail.frames.frames() > 0).then(|| Finding {
            frame: tail.end.saturating_sub(1),
            trouble: Some(Trouble::AtEnd),
            gap: tail.frames,
            latency: 0,
            blame: match of_hang {
                Some(finding) => finding.blame,
                None => self.blame_for(tail),
            },
        });
        of_hang.into_iter().chain(of_tail).collect()
    }

    fn hang_finding(&self, frame: u64, span: Span) -> Finding {
        let blame = Blame {
            span,
            usual: self.around.baseline.of(Measure::Span(span.key)),
            evidence: Some(Evidence::GivenUp { after_us: micros(span.took) }),
            is_steady: false,
        };
        Finding {
            frame,
            trouble: Some(Trouble::Failed),
            gap: Gap::default(),
            latency: span.took,
            blame,
        }
    }

    fn blame_for(&self, Tail { frames, time, reason, .. }: Tail) -> Blame {
        let stop = self.around.stop;
        let for_us = micros(time.length());
        let evidence = match reason {
            TailReason::Hang => Some(Evidence::GivenUp { after_us: for_us }),
            TailReason::Failure => None,
            _ if 2 * stop.overlap(&time) > time.length() => {
                Some(Evidence::Stopped { at_most_us: micros(stop.length()) })
            }
            TailReason::Gap => Some(Evidence::Silent { for_us }),
            _ if frames.skipped > frames.lost + frames.corrupt => None,
            _ if frames.corrupt > frames.lost => Some(Evidence::Damaged { frames: frames.corrupt }),
            _ if self.info.source.saved => Some(Evidence::NotSaved { frames: frames.lost }),
            _ => Some(Evidence::Lost { frames: frames.lost }),
        };
        let activity = match reason {
            TailReason::Source | TailReason::Gap => Activity::SOURCE,
            TailReason::Failure | TailReason::Hang => Activity::PREVIOUS_FRAME,
        };
        let span = Span { key: activity.into(), start: time.start, took: time.length() };
        Blame { span, usual: None, evidence, is_steady: false }
    }
}
