//! Finds out, without blocking, whether there is a set for the consumer.

use std::ops::ControlFlow::{self, Break, Continue};

use super::frame_set::NextSet;
use super::queue::{SetPoll, SetQueue};
use crate::base::error::Result;
use crate::base::time::{self, Nanos};
use crate::pipeline::consumer::{loan_hang_error, too_many_loans_error};
use crate::pipeline::source_runtime::SourceRuntime;

#[derive(Default)]
pub(crate) struct SetPoller {
    /// Since when a set has been waiting for a draining loan to end.
    blocked_since: Option<Nanos>,
}

impl SetPoller {
    /// Returns a set or the end. Otherwise returns when to poll again, unless the consumer is
    /// notified before that.
    pub(crate) fn poll(
        &mut self,
        queue: &SetQueue,
        sources: &[SourceRuntime],
    ) -> Result<ControlFlow<NextSet, Nanos>> {
        let blocked_since = self.blocked_since.take();
        let source = match queue.poll(sources) {
            SetPoll::Ready(set) => return Ok(Break(NextSet::Set(set))),
            SetPoll::Ended => return Ok(Break(NextSet::End)),
            SetPoll::Pending { until } => return Ok(Continue(until.unwrap_or(Nanos::MAX))),
            SetPoll::TooManyLoans { source } => return Err(too_many_loans_error(&sources[source])),
            SetPoll::Draining { source } => &sources[source],
        };
        let now = time::now();
        let blocked_since = blocked_since.unwrap_or(now);
        let timeout_at = blocked_since + time::nanos(source.hang_limit);
        if now < timeout_at {
            self.blocked_since = Some(blocked_since);
            Ok(Continue(timeout_at))
        } else if sources.iter().all(|source| source.state.ending().is_some()) {
            Ok(Break(NextSet::End))
        } else {
            Err(loan_hang_error(source))
        }
    }
}
