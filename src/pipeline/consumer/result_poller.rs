//! Finds out, without blocking, what one source has for the consumer.

use super::frame::Frame;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::plural::count_of;
use crate::base::time::{self, Micros, Nanos};
use crate::memory::AtLoanCap;
use crate::pipeline::realtime::Overdue;
use crate::pipeline::source_runtime::SourceRuntime;

const NEVER: Nanos = Nanos::MAX;

/// What [`Live::wait`](crate::Live::wait) ended with.
#[derive(Debug)]
#[non_exhaustive]
pub enum Next {
    /// The newest results, or the oldest of those that are [kept](crate::Pipeline::keep).
    Frame(Frame),
    /// An [early](crate::Pipeline::early) branch of the frame in flight is done. The results of the
    /// other branches are `None`. The whole frame follows, unless a newer one replaces it.
    Early(Frame),
    /// A frame has no results at its deadline. This comes once for a frame, and only after
    /// [`tell_overdue`](crate::Pipeline::tell_overdue).
    Overdue(Overdue),
    /// Nothing new came in time.
    Timeout,
    /// The run has ended. [`Live::stop`](crate::Live::stop) says whether it failed.
    End,
}

/// The outcome of polling one source.
#[expect(clippy::large_enum_variant, reason = "it is only returned, and a box would allocate")]
pub(crate) enum Poll {
    Ready(Next),
    /// Poll again when the consumer is notified, or at this moment, which may be `NEVER`.
    Pending {
        until: Nanos,
    },
    /// There are results, but the consumer holds as many loans as it may.
    TooManyLoans,
    /// The source will never have anything again.
    Ended,
}

/// What the consumer has been given of one source so far.
#[derive(Clone, Default)]
pub(crate) struct ResultPoller {
    last_early_offer: u64,
    /// The first frame that has not been reported as overdue.
    next_overdue: u64,
    /// Since when results have been waiting for a draining loan to end.
    blocked_since: Option<Nanos>,
    /// Once set this stays set, even if a hung frame thread comes back and publishes results.
    has_ended: bool,
}

impl ResultPoller {
    /// Polls the source at position `index`. Whole results come first, then early ones, and then the
    /// notice of an overdue frame.
    pub(crate) fn poll(&mut self, source: &SourceRuntime, index: usize) -> Result<Poll> {
        if self.has_ended {
            return Ok(Poll::Ended);
        }
        let SourceRuntime { resources, state, .. } = source;
        // The ending is read before the slots, so that the last results are not missed.
        let has_loop_ended = state.ending().is_some();
        match resources.slots.lend() {
            Ok(Some(loan)) => {
                self.blocked_since = None;
                return Ok(Poll::Ready(Next::Frame(Frame::timed(loan, index, source, None))));
            }
            Ok(None) => {}
            Err(AtLoanCap) => return Ok(Poll::TooManyLoans),
        }

        // Results that are published but were not lent are waiting for a draining loan.
        let now = time::now();
        let hang_limit = time::nanos(source.hang_limit);
        let is_blocked = resources.slots.has_published() && !state.has_failed();
        let timeout_at =
            if is_blocked { *self.blocked_since.get_or_insert(now) + hang_limit } else { NEVER };
        if has_loop_ended {
            self.has_ended = !is_blocked || now >= timeout_at;
            return Ok(if self.has_ended {
                Poll::Ended
            } else {
                Poll::Pending { until: timeout_at }
            });
        }
        if now >= timeout_at {
            self.blocked_since = None;
            return Err(loan_hang_error(source));
        }

        if let Some(loan) = resources.slots.lend_early(&mut self.last_early_offer) {
            let frame = Frame::untimed(loan, index, &resources.info, state);
            return Ok(Poll::Ready(Next::Early(frame)));
        }

        if let Some(tracker) = &resources.deadline_tracker
            && let Some((frame, due_at)) = tracker.read(index)
            && frame.number >= self.next_overdue
        {
            if now <= due_at {
                return Ok(Poll::Pending { until: timeout_at.min(due_at + 1) });
            }
            self.next_overdue = frame.number + 1;
            return Ok(Poll::Ready(Next::Overdue(frame)));
        }
        Ok(Poll::Pending { until: timeout_at })
    }
}

/// The error for results that have waited the hang limit for a draining loan of this source.
pub(crate) fn loan_hang_error(source: &SourceRuntime) -> Error {
    let message = format!(
        "results have waited {} for work on a loan to end: look for a hang or a fault on that \
         stream; if it is only slow, raise --hang-limit",
        Micros::of(time::nanos(source.hang_limit))
    );
    Error::new(ErrorKind::Hang, source.state.labelled(message))
}

/// The error for a consumer that holds as many loans of this source as it may.
pub(crate) fn too_many_loans_error(source: &SourceRuntime) -> Error {
    let held = count_of(source.resources.slots.max_loans as u64, "frame");
    let message = format!("the consumer holds {held}: drop one, or raise max_loans");
    Error::new(ErrorKind::TooManyLoans, message)
}
