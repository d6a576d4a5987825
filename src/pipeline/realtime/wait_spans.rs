//! Divides the time before a frame's dequeue into spans. The spans after the dequeue are timed as
//! they happen, but these can only be worked out afterwards, from the source's times.

use crate::backend::ArmingTimes;
use crate::base::span::{Activity, Spans};
use crate::base::time::Nanos;
use crate::source::CapturedFrame;
use crate::sys;

/// Splits the time between the oldest pending frame and the dequeue into spans: the source,
/// decoding, the previous frame, arming and waking up.
///
/// `idle_since` is when the thread had finished with the previous frame. Returns the moment at which
/// both the frame and the thread were ready, which is when the thread should have woken.
pub(super) fn add(
    spans: &mut Spans,
    captured: &CapturedFrame,
    idle_since: Nanos,
    last_arming: Option<ArmingTimes>,
) -> Nanos {
    let CapturedFrame { delivered_at, dequeued_at, withheld_since, .. } = *captured;
    let start = add_delivery(spans, captured);

    // Work on the previous frame cannot have delayed a frame that the driver was still holding back.
    let free_at = withheld_since.map_or(idle_since, |since| since.min(idle_since));
    let free_at = free_at.clamp(start, dequeued_at);
    let due_at = delivered_at.clamp(free_at, dequeued_at);
    spans.add(Activity::PREVIOUS_FRAME.into(), start, free_at);
    spans.add(Activity::SOURCE.into(), free_at, due_at);

    let waking_since = match last_arming {
        Some(arming) => add_arming(spans, arming, due_at, dequeued_at),
        None => due_at,
    };
    spans.add(Activity::WAKING.into(), waking_since, dequeued_at);
    due_at
}

/// Adds the time that the source took whatever the frame thread was doing, and returns its end.
fn add_delivery(spans: &mut Spans, captured: &CapturedFrame) -> Nanos {
    let CapturedFrame { pending_since, delivered_at, decoded_at, dequeued_at, .. } = *captured;
    let start = pending_since.min(dequeued_at);
    let was_decoded = decoded_at > 0;
    if was_decoded {
        let delivered_at = delivered_at.clamp(start, dequeued_at);
        let decoded_at = decoded_at.clamp(start, dequeued_at);
        spans.add(Activity::SOURCE.into(), start, delivered_at);
        spans.add(captured.decoding.into(), delivered_at, decoded_at);
        decoded_at
    } else if captured.is_free_running && delivered_at > start {
        let delivered_at = delivered_at.min(dequeued_at);
        spans.add(Activity::SOURCE.into(), start, delivered_at);
        delivered_at
    } else {
        start
    }
}

/// Adds the part of an arming that ran between `due_at` and `dequeued_at`, and returns its end.
fn add_arming(spans: &mut Spans, arming: ArmingTimes, due_at: Nanos, dequeued_at: Nanos) -> Nanos {
    let began_at = arming.began.clamp(due_at, dequeued_at);
    let disarmed_at = arming.disarmed.clamp(due_at, dequeued_at);
    let armed_at = arming.since.clamp(due_at, dequeued_at);
    for (activity, start, end) in [
        (Activity::WAKING, due_at, began_at),
        (sys::DISARMING, began_at, disarmed_at),
        (sys::ARMING, disarmed_at, armed_at),
    ] {
        // An activity's span keeps the start of its first part, so an empty part is left out.
        if start < end {
            spans.add(activity.into(), start, end);
        }
    }
    armed_at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arming_again_is_charged_only_with_its_own_calls() {
        let captured = CapturedFrame {
            pending_since: 100,
            delivered_at: 100,
            dequeued_at: 200,
            ..CapturedFrame::default()
        };
        let mut spans = Spans::default();
        let arming = ArmingTimes { began: 110, disarmed: 150, since: 180, until: 999 };
        add(&mut spans, &captured, 0, Some(arming));
        let took = |activity: Activity| {
            spans.as_slice().iter().find(|span| span.key == activity.into()).unwrap().took
        };
        assert_eq!([Activity::WAKING, sys::DISARMING, sys::ARMING].map(took), [30, 40, 30]);
    }
}
