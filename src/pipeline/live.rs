//! The public states of a run: [`Ready`] before its start, and [`Live`] until it is stopped.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::consumer::{Frame, Next, Poll, ResultPoller, too_many_loans_error};
use super::runtime::Runtime;
use super::sets::{NextSet, SetPoller};
use crate::base::error::{Error, Result};
use crate::base::time::{self, Nanos};
use crate::monitor::{CrashNote, Failure, Progress};
use crate::plan::Layout;
use crate::report::{self, Metrics, Report};
use crate::source::Feeder;
use crate::timing::RunInfo;

/// A pipeline that is set up and warmed up, and has yet to take a frame.
#[must_use]
pub struct Ready(Runtime);

/// A running pipeline. Dropping it stops the run, as [`stop`](Self::stop) does.
#[must_use]
pub struct Live {
    pub(super) runtime: Runtime,
    /// The source that is polled first next time. It rotates, so that no source can starve another.
    first_to_poll: usize,
    pollers: Vec<ResultPoller>,
    set_poller: SetPoller,
}

/// What the set-up arrived at: each source's mode, backend, submit mode and scheduling. It displays
/// as text for people.
#[derive(Clone, Debug)]
pub struct Plan(Vec<Arc<RunInfo>>);

impl Ready {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self(runtime)
    }

    /// Returns the camera modes, backends and other choices that the set-up arrived at.
    pub fn plan(&self) -> Plan {
        Plan(self.0.sources.iter().map(|source| source.resources.info.clone()).collect())
    }

    pub(crate) fn first_source(&self) -> (&RunInfo, &Layout) {
        let resources = &self.0.sources[0].resources;
        (&resources.info, &resources.slots.layout)
    }

    /// Returns a handle with which a handler of fatal signals can complete the recording.
    pub fn crash_note(&self) -> CrashNote {
        CrashNote::new(self.0.source_states(), self.0.is_recorded)
    }

    /// Returns the run's counters, which any thread can read while it runs.
    pub fn metrics(&self) -> Metrics {
        self.0.metrics.clone()
    }

    /// Returns what the live page reads: the recorder, and each source's pictures.
    #[cfg(feature = "run")]
    pub(crate) fn live_feeds(
        &self,
    ) -> (crate::monitor::LiveHandle, Vec<Option<super::stills::Stills>>) {
        (self.0.live.clone().expect("a prepared run has a recorder"), self.0.stills.clone())
    }

    /// Starts the sources.
    pub fn start(self) -> Live {
        let Self(mut runtime) = self;
        runtime.start();
        let pollers = vec![ResultPoller::default(); runtime.sources.len()];
        Live { runtime, first_to_poll: 0, pollers, set_poller: SetPoller::default() }
    }

    /// Runs to the end, and calls `each` with the newest results whenever its last call has returned.
    ///
    /// A [fed](crate::Source::fed) source needs [`start`](Self::start) instead, and so do
    /// [frame sets](crate::Pipeline::sync_tolerance).
    pub fn run(self, mut each: impl FnMut(&Frame)) -> Result<Report, Failure> {
        let mut live = self.start();
        let has_fed_source = (0..live.pollers.len()).any(|source| live.feeder(source).is_ok());
        if has_fed_source {
            let error = Error::settings(
                "nothing can feed this source: use start, and its feeder, in place of run",
            );
            return Err(Failure::after(live.stop()?, error));
        }
        if live.has_sets() {
            let error = Error::settings("this run has frame sets: use start and wait_set");
            return Err(Failure::after(live.stop()?, error));
        }
        loop {
            match live.wait(Duration::MAX) {
                Ok(Next::Frame(frame)) => each(&frame),
                // `wait` fails only for loans that are held, and `each` cannot hold one.
                Ok(Next::End) | Err(_) => break,
                Ok(_) => {}
            }
        }
        live.stop()
    }
}

impl Live {
    /// Waits for results that the consumer has not seen. With several sources, they take turns.
    ///
    /// The frame thread never waits for the consumer. A consumer that comes late gets the newest
    /// results, and misses those in between.
    ///
    /// This allocates only for an error and, under an end-to-end deadline, the first time that a
    /// thread gets a frame. Timing a span allocates, and so does ending a loan that is measured end
    /// to end.
    ///
    /// # Errors
    /// [`TooManyLoans`](crate::ErrorKind::TooManyLoans) if there are new results, but the consumer holds as many frames
    /// of their source as it may. The run goes on regardless. If one of those loans is being
    /// [finished on a stream](Frame::finish_on), this waits for it instead, and returns
    /// [`Hang`](crate::ErrorKind::Hang) each time that the wait has lasted the hang limit.
    /// [`Settings`](crate::ErrorKind::Settings) if the run has frame sets.
    pub fn wait(&mut self, timeout: Duration) -> Result<Next> {
        if self.has_sets() {
            return Err(Error::settings(
                "with --sync-tolerance the frames come in sets: take them with wait_set, or in Python with sets()",
            ));
        }
        let Runtime { sources, consumer, .. } = &self.runtime;
        let timeout_at = time::now() + time::nanos(timeout);
        loop {
            // Read before the polls, so that a result that arrives after its poll ends the wait.
            let epoch = consumer.epoch();
            let mut at_loan_cap = None;
            // Stays `None` if every source has ended.
            let mut wake_at: Option<Nanos> = None;
            for index in (self.first_to_poll..sources.len()).chain(0..self.first_to_poll) {
                let source = &sources[index];
                match self.pollers[index].poll(source, index)? {
                    Poll::Ready(next) => {
                        self.first_to_poll = index + 1;
                        return Ok(next);
                    }
                    Poll::Pending { until } => {
                        wake_at = Some(until.min(wake_at.unwrap_or(timeout_at)));
                    }
                    Poll::TooManyLoans => at_loan_cap = Some(source),
                    Poll::Ended => {}
                }
            }

            if let Some(source) = at_loan_cap {
                return Err(too_many_loans_error(source));
            }
            if wake_at.is_none() {
                return Ok(Next::End);
            }
            if time::now() >= timeout_at {
                return Ok(Next::Timeout);
            }
            consumer.wait(epoch, wake_at);
        }
    }

    /// Waits for a [frame set](crate::Pipeline::sync_tolerance) that the consumer has not seen. A
    /// consumer that comes late gets the newest, and misses those in between.
    ///
    /// Unlike [`wait`](Self::wait), this allocates a few bytes for each set.
    ///
    /// # Errors
    /// As for `wait`, but [`Settings`](crate::ErrorKind::Settings) if the run has no sets.
    pub fn wait_set(&mut self, timeout: Duration) -> Result<NextSet> {
        let Runtime { sets: Some(sets), sources, consumer, .. } = &self.runtime else {
            return Err(Error::settings(
                "this run has no frame sets: give it several sources and a --sync-tolerance",
            ));
        };
        let timeout_at = time::now() + time::nanos(timeout);
        loop {
            let epoch = consumer.epoch();
            match self.set_poller.poll(sets, sources)? {
                ControlFlow::Break(next) => return Ok(next),
                ControlFlow::Continue(_) if time::now() >= timeout_at => {
                    return Ok(NextSet::Timeout);
                }
                ControlFlow::Continue(until) => consumer.wait(epoch, Some(until.min(timeout_at))),
            }
        }
    }

    pub(crate) fn has_sets(&self) -> bool {
        self.runtime.sets.is_some()
    }

    /// Takes the one feeder of a [`Source::fed`](crate::Source::fed). Sources are counted from 0.
    pub fn feeder(&self, source: usize) -> Result<Feeder> {
        let runtime = self.runtime.sources.get(source);
        let feeder = runtime.and_then(|runtime| runtime.resources.control.clone().feeder());
        feeder.ok_or_else(|| {
            Error::settings(format!(
                "source {source} is not one that is fed, or its feeder has been taken: each \
                 Source::fed has one"
            ))
        })
    }

    /// Sets the gains of a Bayer source's red, green and blue, each 0.125 to 8, from its next frame
    /// on. This switches its automatic white balance off.
    pub fn set_white_balance(&self, source: usize, gains: [f32; 3]) -> Result<()> {
        let runtime = self.runtime.sources.get(source);
        let Some(controls) = runtime.and_then(|runtime| runtime.resources.raw_controls.as_ref())
        else {
            return Err(Error::settings(format!(
                "there is no Bayer source {source}: they are counted from 0"
            )));
        };
        controls.set_by_hand(gains)
    }

    /// Returns the counts and latencies so far. Asking costs the frame thread nothing.
    pub fn progress(&self) -> Progress {
        Progress::of(self.runtime.sources.iter().map(|source| &*source.state))
    }

    /// Ends the run and returns its report. Frames that the consumer holds stay valid.
    ///
    /// After a hang, the stuck thread and its memory are leaked. The driver may then block the
    /// process's normal exit, so leave through `_exit`.
    pub fn stop(self) -> Result<Report, Failure> {
        self.runtime.finish()
    }
}

impl Plan {
    #[cfg(feature = "run")]
    pub(crate) fn of_source(&self, source: usize) -> Option<&RunInfo> {
        self.0.get(source).map(Arc::as_ref)
    }

    /// Whether the sources' frames are matched into sets.
    #[doc(hidden)]
    pub fn has_sets(&self) -> bool {
        self.0[0].sets.is_some()
    }

    /// Returns each source's name, and whether its results are computed on a GPU.
    #[doc(hidden)]
    pub fn sources(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().map(|info| (info.source.name.as_str(), info.is_on_gpu()))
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
