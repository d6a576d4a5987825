//! All that is known of one frame. It has a fixed size, so the frame thread can hand it on.

use super::Gap;
use crate::span::{MAX_STAGES, Span, Spans};
use crate::time::Nanos;

/// How the frame thread's work on a frame ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A scratch frame: it has no fate, but it shows what is usual.
    #[default]
    WarmUp,
    OnTime,
    Late,
    NoSlot,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interval {
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
}

impl Interval {
    pub(crate) fn length(&self) -> Nanos {
        self.end.saturating_sub(self.start)
    }
}

/// When each stage ran, `unpack` first.
pub(crate) type Kernels = [Interval; MAX_STAGES];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) number: u64,
    pub(crate) outcome: Outcome,
    /// The frames since the last record.
    pub(crate) gap: Gap,
    pub(crate) complete_at: Nanos,
    pub(crate) dequeued_at: Nanos,
    pub(crate) done_at: Nanos,
    /// They tile the time up to `done_at`: from `complete_at`, or after a gap from its first frame.
    pub(crate) spans: Spans,
    /// On the backend's own clock.
    pub(crate) kernels: Kernels,
}

impl Record {
    pub(crate) fn has_results(&self) -> bool {
        !matches!(self.outcome, Outcome::NoSlot | Outcome::Failed)
    }

    /// The spans that tile this frame's own latency, without the time of a gap before it.
    pub(crate) fn own_spans(&self) -> impl DoubleEndedIterator<Item = Span> + Clone {
        self.spans.as_slice().iter().map(|span| {
            let before = self.complete_at.saturating_sub(span.start).min(span.took);
            Span { start: span.start + before, took: span.took - before, ..*span }
        })
    }

    pub(crate) fn latency(&self) -> Nanos {
        self.done_at.saturating_sub(self.complete_at)
    }

    pub(crate) fn processing(&self) -> Nanos {
        self.done_at.saturating_sub(self.dequeued_at)
    }
}
