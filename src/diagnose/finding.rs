//! The verdict on one frame.

use serde::Serialize;

use crate::ledger::Gap;
use crate::span::SpanKey;
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    Late,
    NoSlot,
    Failed,
    /// The frame was on time, but those before it were not processed.
    AfterGap,
    /// The frame was on time, but far slower than this.
    Spike {
        usual: Nanos,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    Hang,
    #[default]
    Unknown,
}

/// The span that answers for a frame's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Blame {
    pub(crate) span: SpanKey,
    pub(crate) at: Nanos,
    pub(crate) took: Nanos,
    /// `None` for a span that no earlier frame had.
    pub(crate) usual: Option<Nanos>,
    pub(crate) cause: Cause,
}

impl Blame {
    pub(super) fn excess(&self) -> Nanos {
        self.took.saturating_sub(self.usual.unwrap_or(0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Finding {
    pub(crate) frame: u64,
    pub(crate) trouble: Option<Trouble>,
    pub(crate) gap: Gap,
    pub(crate) latency: Nanos,
    pub(crate) blame: Blame,
}

impl Finding {
    /// The frames that were not on time: those of the gap, and perhaps this one.
    pub(super) fn missed(&self) -> u64 {
        let itself =
            matches!(self.trouble, Some(Trouble::Late | Trouble::NoSlot | Trouble::Failed));
        self.gap.frames() + u64::from(itself)
    }

    pub(super) fn first_frame(&self) -> u64 {
        self.frame.saturating_sub(self.gap.frames())
    }

    /// The first frame that the blamed span held up.
    pub(crate) fn blamed_frame(&self) -> u64 {
        if self.blame.span.activity.is_before_dequeue() { self.first_frame() } else { self.frame }
    }
}
