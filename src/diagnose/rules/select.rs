//! Picks the span that is to blame for a frame's delay.

use super::case::{Case, Delay};
use crate::base::span::{Activity, Span};
use crate::base::time::Nanos;
use crate::timing::{Measure, Role};

/// Returns the delay of the span with the largest excess, or `None` if there are no spans. A wait
/// for a free slot outranks every other span, because it decided the frame's outcome.
pub(super) fn largest_delay<'a>(
    case: &'a Case,
    spans: impl Iterator<Item = Span>,
) -> Option<Delay<'a>> {
    let is_steady = is_steadily_late(case);
    let delays = spans.map(|span| Delay::new(span, case.baseline(), is_steady));
    delays.max_by_key(|delay| (delay.activity() == Activity::NO_SLOT, delay.excess))
}

/// Returns whether the usual times alone miss the deadline or the next frame, and this frame was
/// not far slower than that. A small excess is then not the reason for the miss.
fn is_steadily_late(case: &Case) -> bool {
    let Case { record, info, roles, .. } = case;
    let mut usual_latency: Nanos = 0;
    let mut usual_decoding: Nanos = 0;
    let mut usual_processing: Nanos = 0;
    for span in record.own_spans() {
        let usual = span.took - case.baseline().excess(Measure::Span(span.key), span.took);
        usual_latency += usual;
        if roles.role(span.key.activity) == Role::Decoding {
            usual_decoding += usual;
        } else if !info.is_before_dequeue(span.key.activity) {
            usual_processing += usual;
        }
    }
    // The decoder works on one frame while the frame thread works on the one before, so only the
    // slower of the two limits the rate.
    let usual_work = usual_processing.max(usual_decoding);
    let is_too_slow =
        usual_latency > info.deadline || info.period().is_some_and(|period| usual_work > period);
    is_too_slow && record.latency() < 2 * usual_latency && !record.follows_silence()
}
