//! Owns all threads of a run. It starts them together, and stops them in an order that a hang
//! cannot block.

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use super::sets::SetQueue;
use super::source_runtime::SourceRuntime;
use super::stills::Stills;
use crate::base::error::Result;
use crate::base::latch::{Latch, LatchGuard};
use crate::base::time::{self, Nanos};
use crate::board::Sensors;
use crate::monitor::logger::AsyncLogger;
use crate::monitor::watchdog::Hang;
use crate::monitor::{
    Failure, Gatherer, LiveHandle, PanicGuard, Recorder, SourceMonitor, SourceState,
};
use crate::recording::Writer;
use crate::report::{Metrics, Report};
use crate::sys::event_count::EventCount;
use crate::sys::sched;

type RunResult = Result<Report, Failure>;

/// The threads of a run. Dropping it stops them, at any point of the set-up or the run.
pub(crate) struct Runtime {
    /// `None` unless the run has frame sets. It refers to the slots, so it is dropped first.
    pub(crate) sets: Option<Arc<SetQueue>>,
    pub(crate) sources: Vec<SourceRuntime>,
    /// Wakes the consumer for the results of any source.
    pub(crate) consumer: Arc<EventCount>,
    pub(crate) is_recorded: bool,
    pub(crate) metrics: Metrics,
    pub(crate) has_live_page: bool,
    /// Set with the recorder.
    pub(crate) live: Option<LiveHandle>,
    /// An entry for each source, which is `None` unless the live page shows its picture.
    pub(crate) stills: Vec<Option<Stills>>,
    /// Every thread of the run waits for this before it does anything with frames.
    pub(crate) start_latch: Latch,
    start_guard: Option<LatchGuard>,
    /// Set before the start latch opens.
    started_at: Arc<OnceLock<Nanos>>,
    stopped_at: Arc<OnceLock<Nanos>>,
    recorder: Option<JoinHandle<RunResult>>,
}

impl Runtime {
    /// Returns a run that has no sources yet.
    pub(crate) fn new() -> Self {
        let (start_latch, start_guard) = Latch::closed();
        Self {
            sets: None,
            sources: Vec::new(),
            consumer: Arc::default(),
            is_recorded: false,
            metrics: Metrics::new(),
            has_live_page: false,
            live: None,
            stills: Vec::new(),
            start_latch,
            start_guard: Some(start_guard),
            started_at: Arc::default(),
            stopped_at: Arc::default(),
            recorder: None,
        }
    }

    /// Takes ownership of a source whose frame thread is waiting for the start.
    pub(crate) fn add_source(&mut self, source: SourceRuntime) -> &mut SourceRuntime {
        let index = self.sources.len();
        self.sources.push(source);
        &mut self.sources[index]
    }

    pub(crate) fn source_states(&self) -> Vec<Arc<SourceState>> {
        self.sources.iter().map(|source| source.state.clone()).collect()
    }

    /// Spawns the recorder thread, once every source has been added.
    pub(crate) fn spawn_recorder(
        &mut self,
        sources: Vec<SourceMonitor>,
        sensors: Sensors,
        gatherer: Option<Gatherer>,
        logger: AsyncLogger,
        writer: Option<Writer>,
    ) -> Result<()> {
        self.is_recorded = writer.is_some();
        let stopped_at = self.stopped_at.clone();
        let mut recorder = Recorder { sources, sensors, gatherer, logger, stopped_at, live: None };
        self.live = Some(recorder.serve_requests(self.has_live_page));
        let panic_guard = PanicGuard(self.source_states());
        let start_latch = self.start_latch.clone();
        let started_at = self.started_at.clone();
        let thread = sched::spawn("recorder", move || {
            let _panic_guard = panic_guard;
            start_latch.wait();
            recorder.run(*started_at.get_or_init(time::now), writer)
        })?;
        self.recorder = Some(thread);
        Ok(())
    }

    /// Releases all threads. Calling it again does nothing.
    pub(crate) fn start(&mut self) {
        self.started_at.get_or_init(time::now);
        self.start_guard = None;
    }

    /// Stops the sources and joins the recorder, which first waits for the last frames or a hang.
    /// Returns `None` if there is no recorder, or it has been joined already.
    fn stop(&mut self) -> Option<std::thread::Result<RunResult>> {
        for source in &self.sources {
            source.resources.control.stop();
        }
        // The threads of a run that was never started must be released too, so that they can end.
        self.start();
        self.stopped_at.get_or_init(time::now);
        self.recorder.take().map(JoinHandle::join)
    }

    /// Stops the run, has the frame threads free their memory, and returns the report.
    pub(crate) fn finish(mut self) -> RunResult {
        let recorder_result = self.stop().expect("a prepared run has a recorder");
        let mut frame_threads: Vec<_> =
            self.sources.iter_mut().filter_map(|source| source.frame_thread.take()).collect();
        // This leaves each frame thread as the last owner of its memory.
        drop(self);

        // All shut down at once. Behind one hung kernel, each would otherwise wait out its own limit.
        for thread in &mut frame_threads {
            thread.request_shutdown();
        }
        let mut first_hang = None;
        for thread in &mut frame_threads {
            let hang = thread.join();
            first_hang = first_hang.or(hang);
        }

        let result = recorder_result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        match first_hang {
            Some(hang) => Err(failure_with_hang(result, hang)),
            None => result,
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Makes a hang the run's error, even if it came after the report or after another error. The caller
/// must learn of any hang, because the process may then be unable to exit normally.
fn failure_with_hang(result: RunResult, hang: Hang) -> Failure {
    match result {
        Ok(report) => Failure::after(report, hang.error),
        Err(failure) if failure.error.kind() == hang.error.kind() => failure,
        Err(failure) => Failure { error: hang.error, ..failure },
    }
}
