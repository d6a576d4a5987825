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

/// Returns a frame's spans, followed by its kernels.
pub(crate) fn bars(timeline: &FrameTimeline) -> Vec<Bar> {
    let since_start = |moment: Nanos| moment.saturating_sub(timeline.complete_at);
    let bar = |key, time: Interval| Bar {
        key,
        time: Interval { start: since_start(time.start), end: since_start(time.end) },
    };
    let mut bars = Vec::new();
    for span in &timeline.spans {
        // Our own code is the sum of many small pieces, so its bar is drawn only if it is large.
        let is_minor = span.key.activity == Activity::OWN_CODE && span.took <= timeline.latency / 4;
        if span.took > 0 && !is_minor {
            bars.push(bar(span.key, Interval::of(span)));
        }
    }
    for (stage, kernel) in timeline.kernels.iter().enumerate() {
        bars.push(bar(SpanKey::of_stage(Activity::KERNEL, stage), kernel.interval()));
    }
    bars
}
