//! The rows of a frame's timeline, as both pages draw them.

use crate::base::span::{Activity, SpanKey};
use crate::base::time::Nanos;
use crate::diagnose::FrameTimeline;
use crate::timing::Interval;

/// A span or a kernel, with its time counted from the moment at which the frame was complete.
pub(crate) struct Bar {
    pub(crate) key: SpanKey,
    pub(crate) time: Interval,
}

impl Bar {
    fn new(key: SpanKey, time: Interval, timeline: &FrameTimeline) -> Self {
        let since_start = |moment: Nanos| moment.saturating_sub(timeline.complete_at);
        Self { key, time: Interval { start: since_start(time.start), end: since_start(time.end) } }
    }

    /// Returns a bar for each span that took any time.
    pub(crate) fn of_spans(timeline: &FrameTimeline) -> impl Iterator<Item = Self> {
        let spans = timeline.spans.iter().filter(|span| span.took > 0);
        spans.map(|span| Self::new(span.key, Interval::of(span), timeline))
    }
}

/// Returns a frame's spans, followed by its kernels.
pub(crate) fn bars(timeline: &FrameTimeline) -> Vec<Bar> {
    // Our own code is the sum of many small pieces, so its bar is drawn only if it is large.
    let is_minor = |bar: &Bar| {
        bar.key.activity == Activity::OWN_CODE && bar.time.length() <= timeline.latency / 4
    };
    let mut bars: Vec<_> = Bar::of_spans(timeline).filter(|bar| !is_minor(bar)).collect();
    for (stage, kernel) in timeline.kernels.iter().enumerate() {
        bars.push(Bar::new(
            SpanKey::of_stage(Activity::KERNEL, stage),
            kernel.interval(),
            timeline,
        ));
    }
    bars
}
