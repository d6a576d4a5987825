//! The rules that explain a frame's delay.
//!
//! `select` picks the span to blame, and [`explain`] looks for the evidence. A measured time counts
//! only if it accounts for at least half of the delay, because `unknown` is more useful than a wrong
//! guess. A few events, such as a major page fault, count by themselves.
//!
//! | A rule about | Belongs in | And is called from |
//! |---|---|---|
//! | The source: frames that are late, lost, damaged or bunched | `source` | [`RULES`] |
//! | The process or the frame thread: scheduling, page faults, driver calls | `host` | [`RULES`], or `host::frame_thread` |
//! | The stages that the frame thread waited for | `stages` | `stages::explain_wait` |
//! | The spans of a user's loop under a `Monitor` | `own_loop` | [`blame_trouble`] and [`blame_latency`] |
//! | Clocks, heat and power | `throttling` | `host` and `stages` |

mod case;
mod host;
mod own_loop;
mod select;
mod source;
mod stages;
mod throttling;

pub(super) use case::Case;
use case::Delay;
pub(super) use own_loop::stuck_span;

use super::{Blame, Evidence};
use crate::base::span::{Activity, Span};
use crate::timing::{Outcome, Role};

/// Returns the evidence that it finds for a delay, or `None` to leave the delay to the next rule.
type Rule = fn(&Case, Delay) -> Option<Evidence>;

/// The rules that are tried first, in order of precedence. A delay that none of them explains is
/// either a wait for the stages, or the frame thread's own time.
const RULES: &[Rule] = &[
    no_free_slot,
    source::not_saved,
    host::stopped,
    source::silent,
    source::damaged,
    source::burst,
    source::late,
    source::slow_decoding,
    host::overrun,
];

/// Explains what was wrong with a frame, and with any frames that were missed just before it.
pub(super) fn blame_trouble(case: &Case) -> Blame {
    if case.info.is_own_loop() {
        return own_loop::blame_trouble(case);
    }
    if let Some(blame) = source::catching_up(case) {
        return blame;
    }
    if let Some(blame) = source::lost_without_delay(case) {
        return blame;
    }
    blame_one_of(case, case.record.spans.as_slice().iter().copied())
}

/// Explains the frame's own latency, leaving out any gap before it.
pub(super) fn blame_latency(case: &Case) -> Blame {
    if case.info.is_own_loop() {
        return own_loop::blame_latency(case);
    }
    if let Some(blame) = source::catching_up(case) {
        return blame;
    }
    blame_one_of(case, case.record.own_spans())
}

fn blame_one_of(case: &Case, spans: impl Iterator<Item = Span>) -> Blame {
    let Some(delay) = select::largest_delay(case, spans) else { return Blame::default() };
    Blame { is_steady: delay.is_steady, ..explain(case, delay) }
}

/// Finds the evidence for a delay.
fn explain(case: &Case, delay: Delay) -> Blame {
    if case.record.outcome == Outcome::Failed {
        return case.blame(delay.span, None);
    }
    for rule in RULES {
        if let Some(evidence) = rule(case, delay) {
            return case.blame(delay.span, Some(evidence));
        }
    }
    let activity = delay.activity();
    if activity == Activity::WAITING || case.roles.role(activity) == Role::Synchronize {
        stages::explain_wait(case, delay)
    } else {
        case.blame(delay.span, host::frame_thread(case, delay))
    }
}

/// The frame was skipped, because the consumer had not freed a slot.
fn no_free_slot(case: &Case, delay: Delay) -> Option<Evidence> {
    let slots = case.info.work.slots;
    (delay.activity() == Activity::NO_SLOT).then_some(Evidence::NoFreeSlot { slots })
}
