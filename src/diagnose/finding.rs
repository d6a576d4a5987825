//! The verdict on one frame.

use serde::{Deserialize, Serialize};

use super::{Cause, Evidence};
use crate::base::span::{Span, SpanKey};
use crate::base::time::Nanos;
use crate::timing::{Gap, Kernel, Record, RunInfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trouble {
    Late,
    NoSlot,
    Failed,
    /// The frame was on time, but those before it were not processed, or none had come.
    AfterGap,
    /// The run ended with frames that were not processed, of which this is the last.
    AtEnd,
    /// The consumer never took some results, of which this frame's are the last.
    NotTaken,
    /// The frame was on time, but far slower than this.
    Spike {
        usual: Nanos,
    },
}

/// The span that answers for a frame's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blame {
    pub(crate) span: Span,
    /// `None` for a span that no earlier frame had.
    pub(crate) usual: Option<Nanos>,
    pub(crate) evidence: Option<Evidence>,
    /// A usual frame would have been in trouble too.
    #[serde(default)]
    pub(crate) is_steady: bool,
}

impl Blame {
    pub(crate) fn key(&self) -> SpanKey {
        self.span.key
    }

    pub(crate) fn cause(&self) -> Cause {
        Cause::of(self.evidence)
    }

    pub(crate) fn excess(&self) -> Nanos {
        self.span.took.saturating_sub(self.usual.unwrap_or(0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) frame: u64,
    pub(crate) trouble: Option<Trouble>,
    pub(crate) gap: Gap,
    pub(crate) latency: Nanos,
    pub(crate) blame: Blame,
}

impl Finding {
    /// The frames that were not on time: those of the gap, and perhaps this one.
    pub(crate) fn missed(&self) -> u64 {
        let itself =
            matches!(self.trouble, Some(Trouble::Late | Trouble::NoSlot | Trouble::Failed));
        self.gap.frames() + u64::from(itself)
    }

    pub(super) fn first_frame(&self) -> u64 {
        let is_in_gap = matches!(self.trouble, Some(Trouble::AtEnd | Trouble::NotTaken));
        (self.frame + u64::from(is_in_gap)).saturating_sub(self.gap.frames())
    }

    /// The longest time by which a frame was held up.
    pub(crate) fn delay(&self) -> Nanos {
        self.latency.max(self.blame.span.took)
    }

    /// The first frame that the blamed span held up.
    pub(crate) fn blamed_frame(&self, info: &RunInfo) -> u64 {
        if info.is_before_dequeue(self.blame.key().activity) {
            self.first_frame()
        } else {
            self.frame
        }
    }
}

/// One frame's spans and kernels, to be drawn. All times are on the host's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FrameTimeline {
    pub(crate) frame: u64,
    pub(crate) complete_at: Nanos,
    pub(crate) latency: Nanos,
    pub(crate) spans: Vec<Span>,
    pub(crate) kernels: Vec<Kernel>,
}

impl FrameTimeline {
    pub(super) fn of(record: &Record) -> Self {
        let frame = record.number;
        let complete_at = record.complete_at;
        let latency = record.latency();
        Self {
            frame,
            complete_at,
            latency,
            spans: record.own_spans().collect(),
            kernels: record.kernels().to_vec(),
        }
    }
}
