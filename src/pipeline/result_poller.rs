//! What one source has for the consumer, each time that it asks.

use std::sync::atomic::Ordering::SeqCst;

use super::source_runtime::SourceRuntime;
use super::{Frame, Next};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time::{self, Micros, Nanos};
use crate::memory::AtLoanCap;

const NEVER: Nanos = Nanos::MAX;

#[derive(Clone, Default)]
pub(super) struct ResultPoller {
    last_early_offer: u64,
    /// The first frame that has not been called overdue.
    next_overdue: u64,
    /// Since when results have been waiting for a loan that drains.
    blocked_since: Option<Nanos>,
    /// For good, although a thread that was given up may yet come back with results.
    is_closed: bool,
}

#[expect(clippy::large_enum_variant, reason = "it is only returned, and a box would allocate")]
pub(super) enum Answer {
    Here(Next),
    /// When the consumer's bell rings, or at this moment, which may be `NEVER`.
    Later(Nanos),
    AtLoanCap,
    Closed,
}

impl ResultPoller {
    pub(super) fn ask(&mut self, source_runtime: &SourceRuntime, source: usize) -> Result<Answer> {
        let SourceRuntime { resources, shared, hang_limit, .. } = source_runtime;
        if self.is_closed {
            return Ok(Answer::Closed);
        }
        // Before the slots are looked at, so that the last results are not missed.
        let has_ended = shared.ending().is_some();
        match resources.slots.lend() {
            Ok(Some(loan)) => {
                self.blocked_since = None;
                return Ok(Answer::Here(Next::Frame(Frame::new(loan, source, source_runtime))));
            }
            Ok(None) => {}
            Err(AtLoanCap) => return Ok(Answer::AtLoanCap),
        }

        let now = time::now();
        let limit = time::nanos(*hang_limit);
        let is_blocked = resources.slots.has_published() && !shared.has_failed.load(SeqCst);
        let gives_up_at =
            if is_blocked { *self.blocked_since.get_or_insert(now) + limit } else { NEVER };
        if has_ended {
            self.is_closed = !is_blocked || now >= gives_up_at;
            return Ok(if self.is_closed { Answer::Closed } else { Answer::Later(gives_up_at) });
        }
        if now >= gives_up_at {
            self.blocked_since = None;
            let message = format!(
                "results have waited {} for work on a loan to end: look for a hang or a fault on that stream; if it is only slow, raise --hang-limit",
                Micros::of(limit)
            );
            return Err(Error::new(ErrorKind::Hang, shared.labelled(message)));
        }

        if let Some(loan) = resources.slots.lend_early(&mut self.last_early_offer) {
            return Ok(Answer::Here(Next::Early(Frame::unaccounted(
                loan,
                source,
                &resources.info,
                shared,
            ))));
        }
        let awaited = resources
            .deadline_tracker
            .as_ref()
            .and_then(|deadline_tracker| deadline_tracker.read(source));
        Ok(match awaited.filter(|(frame, _)| frame.number >= self.next_overdue) {
            Some((frame, due_at)) if now > due_at => {
                self.next_overdue = frame.number + 1;
                Answer::Here(Next::Overdue(frame))
            }
            Some((_, due_at)) => Answer::Later(gives_up_at.min(due_at + 1)),
            None => Answer::Later(gives_up_at),
        })
    }
}
