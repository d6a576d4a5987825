//! A pipeline's life: ready, live, and how it ended.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::result_poller::{Answer, ResultPoller};
use super::runtime::Runtime;
use super::{CrashNote, Frame, Overdue};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time::{self, Nanos};
use crate::plan::Layout;
use crate::report::{self, Metrics, Report};
use crate::source::Feeder;
use crate::timing::{Fates, FrameCounters, RunInfo};

/// A pipeline that has all it needs, and has yet to take a frame.
#[must_use]
pub struct Ready(Runtime);

/// A running pipeline. Dropping it stops the run, as [`stop`](Self::stop) does.
#[must_use]
pub struct Live {
    pub(super) runtime: Runtime,
    /// The source that is looked at first, so that none can crowd out another.
    turn: usize,
    pollers: Vec<ResultPoller>,
}

/// What a pipeline was granted: each source's mode, backend, way to submit and scheduling. It
/// displays as text for people.
#[derive(Clone, Debug)]
pub struct Plan(Vec<Arc<RunInfo>>);

/// What [`Live::wait`] ended with.
#[derive(Debug)]
#[non_exhaustive]
pub enum Next {
    /// The newest results, or the oldest that were to be kept.
    Frame(Frame),
    /// The results so far of the frame in flight, since an [early](crate::Pipeline::early) branch is done.
    /// Those of other branches are `None`. The whole frame follows, unless a newer one replaces it.
    Early(Frame),
    /// If the pipeline is to [tell of that](crate::Pipeline::tell_overdue). It comes once for a frame.
    Overdue(Overdue),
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
    /// Of the last frame that was processed; with several sources, the longest of their last.
    pub last_latency: Duration,
    /// Of all so far.
    pub max_latency: Duration,
    /// How many sources an error or a hang has ended. The others go on.
    pub failed_sources: usize,
}

/// A run that ended badly, and its report up to then.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub struct Failure {
    pub(super) error: Error,
    pub(super) report: Report,
}

impl Ready {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self(runtime)
    }

    /// What was granted.
    pub fn plan(&self) -> Plan {
        Plan(
            self.0
                .source_runtimes
                .iter()
                .map(|source_runtime| source_runtime.resources.info.clone())
                .collect(),
        )
    }

    pub(crate) fn first_source(&self) -> (&RunInfo, &Layout) {
        let resources = &self.0.source_runtimes[0].resources;
        (&resources.info, &resources.slots.layout)
    }

    /// For a handler of fatal signals, in a run that is recorded.
    pub fn crash_note(&self) -> CrashNote {
        let shared = self
            .0
            .source_runtimes
            .iter()
            .map(|source_runtime| source_runtime.shared.clone())
            .collect();
        CrashNote { shared, is_recorded: self.0.is_recorded }
    }

    /// The run's counters, for any thread to read while it runs.
    pub fn metrics(&self) -> Metrics {
        self.0.metrics.clone()
    }

    /// Starts the sources.
    pub fn start(mut self) -> Live {
        self.0.start();
        Live {
            pollers: vec![ResultPoller::default(); self.0.source_runtimes.len()],
            runtime: self.0,
            turn: 0,
        }
    }

    /// Runs to the end, and shows `each` the newest results whenever it is free for more. A source that
    /// is fed needs [`start`](Self::start) instead.
    pub fn run(self, mut each: impl FnMut(&Frame)) -> Result<Report, Failure> {
        let mut live = self.start();
        if (0..live.pollers.len()).any(|source| live.feeder(source).is_ok()) {
            let error = Error::settings(
                "nothing can feed this source: use start, and its feeder, in place of run",
            );
            return Err(Failure { report: live.stop()?.failed_with(&error), error });
        }
        // `each` cannot keep a frame, so there is no error.
        loop {
            match live.wait(Duration::MAX) {
                Ok(Next::Frame(frame)) => each(&frame),
                Ok(Next::End) | Err(_) => break,
                Ok(_) => {}
            }
        }
        live.stop()
    }
}

impl Live {
    /// Waits for results that the consumer has not seen. The frame thread never waits for it: a
    /// consumer that comes late gets the newest results, and misses those between. Sources take turns.
    ///
    /// It allocates only for an error and, under an end-to-end deadline, the first time that a thread
    /// gets a frame. Timing a span allocates, and so does ending a loan that counts end to end.
    ///
    /// # Errors
    /// [`ErrorKind::TooManyLoans`] if there are new results, but the consumer holds as many frames
    /// of their source as it may. The run goes on regardless. For a loan that is being
    /// [finished on a stream](Frame::finish_on), it waits instead, and gives [`ErrorKind::Hang`] each time
    /// that this has lasted the hang limit.
    pub fn wait(&mut self, timeout: Duration) -> Result<Next> {
        let Runtime { source_runtimes, consumer, .. } = &self.runtime;
        let until = time::now() + time::nanos(timeout);
        loop {
            let epoch = consumer.epoch();
            let mut held = None;
            let mut wake_at = None;
            for source in (self.turn..source_runtimes.len()).chain(0..self.turn) {
                match self.pollers[source].ask(&source_runtimes[source], source)? {
                    Answer::Here(next) => {
                        self.turn = source + 1;
                        return Ok(next);
                    }
                    Answer::Later(at) => wake_at = Some(at.min(wake_at.unwrap_or(until))),
                    Answer::AtLoanCap => {
                        held = Some(source_runtimes[source].resources.slots.max_loans)
                    }
                    Answer::Closed => {}
                }
            }
            match (held, wake_at) {
                (Some(held), _) => {
                    let message =
                        format!("the consumer holds {held} frames: drop one, or raise max_loans");
                    return Err(Error::new(ErrorKind::TooManyLoans, message));
                }
                (_, None) => return Ok(Next::End),
                _ if time::now() >= until => return Ok(Next::Timeout),
                _ => consumer.wait(epoch, wake_at),
            }
        }
    }

    /// The one feeder of a [`Source::fed`](crate::Source::fed). Sources are counted from 0.
    pub fn feeder(&self, source: usize) -> Result<Feeder> {
        let feeder = self
            .runtime
            .source_runtimes
            .get(source)
            .and_then(|source_runtime| source_runtime.resources.control.clone().feeder());
        feeder.ok_or_else(|| Error::settings(format!("source {source} is not one that is fed, or its feeder has been taken: each Source::fed has one")))
    }

    /// Sets the gains of a Bayer source's red, green and blue, each 0.125 to 8, from its next frame
    /// on. That ends its automatic white balance.
    pub fn set_white_balance(&self, source: usize, gains: [f32; 3]) -> Result<()> {
        let raw_controls = self
            .runtime
            .source_runtimes
            .get(source)
            .and_then(|source_runtime| source_runtime.resources.raw_controls.as_ref());
        let no_such = || {
            Error::settings(format!("there is no Bayer source {source}: they are counted from 0"))
        };
        raw_controls.ok_or_else(no_such)?.set_by_hand(gains)
    }

    /// How the run stands. Asking costs the frame thread nothing.
    pub fn progress(&self) -> Progress {
        let all_counters = || {
            self.runtime
                .source_runtimes
                .iter()
                .map(|source_runtime| source_runtime.shared.watched.counters.read())
        };
        let longest = |of: fn(FrameCounters) -> Nanos| {
            Duration::from_nanos(all_counters().map(of).max().unwrap_or(0))
        };
        let last_latency = longest(|it| it.last_latency);
        let max_latency = longest(|it| it.max_latency);
        let failed_sources = self
            .runtime
            .source_runtimes
            .iter()
            .filter(|source_runtime| source_runtime.shared.has_failed.load(SeqCst))
            .count();
        Progress {
            failed_sources,
            frames: all_counters().map(|counters| counters.fates()).sum(),
            last_latency,
            max_latency,
        }
    }

    /// Ends the run and gives its report. Frames that the consumer holds stay valid.
    ///
    /// After a hang the stuck thread and its memory are left behind, and the driver may block the
    /// process's normal exit: leave through `_exit`.
    pub fn stop(self) -> Result<Report, Failure> {
        self.runtime.finish()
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
        report::write_plans(f, self.0.iter().map(Arc::as_ref))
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
