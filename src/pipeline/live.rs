//! A pipeline's life: ready, live, and how it ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::crew::Crew;
use super::{CrashNote, Frame};
use crate::error::{Error, ErrorKind, Result};
use crate::ledger::{Fates, RunInfo};
use crate::memory::AtLoanCap;
use crate::report::{self, Report};
use crate::time;

/// A pipeline that has all it needs, and has yet to take a frame.
#[must_use]
pub struct Ready(Crew);

/// A running pipeline. Dropping it stops the run, as [`stop`](Self::stop) does.
#[must_use]
pub struct Live(Crew);

/// What a pipeline was granted: its source's mode, backend, way to submit and scheduling. It
/// displays as text for people.
#[derive(Clone, Debug)]
pub struct Plan(Arc<RunInfo>);

/// What [`Live::wait`] ended with.
#[derive(Debug)]
#[non_exhaustive]
pub enum Next {
    /// The newest results, or the oldest that were to be kept.
    Frame(Frame),
    /// Nothing new came in time.
    Timeout,
    /// The run has ended, well or badly: [`Live::stop`] says which.
    End,
}

/// How a run stands.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The fates so far.
    pub frames: Fates,
    /// Of the last frame that was processed.
    pub last_latency: Duration,
    /// Of all so far.
    pub max_latency: Duration,
}

/// A run that ended badly, and its report up to then.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub struct Failure {
    pub(super) error: Error,
    pub(super) report: Report,
}

impl Ready {
    pub(super) fn new(crew: Crew) -> Self {
        Self(crew)
    }

    /// What was granted.
    pub fn plan(&self) -> Plan {
        Plan(self.0.rig.info.clone())
    }

    /// For a handler of fatal signals, in a run that is recorded.
    pub fn crash_note(&self) -> CrashNote {
        CrashNote { shared: self.0.shared.clone(), is_recorded: self.0.is_recorded }
    }

    /// Starts the source.
    pub fn start(mut self) -> Live {
        self.0.start();
        Live(self.0)
    }

    /// Runs to the end, and shows `each` the newest results whenever it is free for more.
    pub fn run(self, mut each: impl FnMut(&Frame)) -> Result<Report, Failure> {
        let mut live = self.start();
        // `each` cannot keep a frame, so there is no error.
        while let Ok(Next::Frame(frame)) = live.wait(Duration::MAX) {
            each(&frame);
        }
        live.stop()
    }
}

impl Live {
    /// Waits for results that the consumer has not seen. The frame thread never waits for it: a
    /// consumer that comes late gets the newest results, and misses those between.
    ///
    /// # Errors
    /// [`ErrorKind::TooManyLoans`] if there are new results, but the consumer holds as many frames
    /// as it may. The run goes on regardless.
    pub fn wait(&mut self, timeout: Duration) -> Result<Next> {
        let (Crew { shared, rig, .. }, until) = (&self.0, time::now() + time::nanos(timeout));
        loop {
            let (heard, has_ended) = (shared.consumer.listen(), shared.ending().is_some());
            match rig.slots.lend() {
                Ok(Some(loan)) => return Ok(Next::Frame(Frame::new(loan, rig.info.deadline))),
                Ok(None) if has_ended => return Ok(Next::End),
                Ok(None) if time::now() >= until => return Ok(Next::Timeout),
                Ok(None) => shared.consumer.wait(heard, Some(until)),
                Err(AtLoanCap) => {
                    let held = rig.slots.max_loans;
                    let message =
                        format!("the consumer holds {held} frames: drop one, or raise max_loans");
                    return Err(Error::new(ErrorKind::TooManyLoans, message));
                }
            }
        }
    }

    /// How the run stands. Asking costs the frame thread nothing.
    pub fn progress(&self) -> Progress {
        let tally = self.0.shared.watched.tally.read();
        let [last_latency, max_latency] =
            [tally.last_latency, tally.max_latency].map(Duration::from_nanos);
        Progress { frames: tally.fates(), last_latency, max_latency }
    }

    /// Ends the run and gives its report. Frames that the consumer holds stay valid.
    ///
    /// After a hang the stuck thread and its memory are left behind, and the driver may block the
    /// process's normal exit: leave through `_exit`.
    pub fn stop(self) -> Result<Report, Failure> {
        self.0.finish()
    }
}

impl Failure {
    /// What ended the run.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The report, whose fates still add up.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        report::write_plan(f, &self.0)
    }
}

impl fmt::Debug for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ready").field(&self.plan()).finish()
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Live").field(&self.progress()).finish()
    }
}
