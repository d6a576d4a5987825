//! A monitor that has started, and the recorder thread that it owns.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use super::frame::MonitoredFrame;
use super::ledger::{Ledger, lock};
use super::source::LoopSource;
use crate::base::error::Result;
use crate::base::time::{self, Nanos};
use crate::board::Sensors;
use crate::monitor::logger::AsyncLogger;
use crate::monitor::{
    Ending, Failure, Gatherer, LiveHandle, Progress, Recorder, SourceInputs, SourceMonitor,
    SourceState, records,
};
use crate::recording::{Destination, Writer};
use crate::report::{Metrics, Report};
use crate::sys::sched;
use crate::timing::RunInfo;

/// Holds each frame of your own loop against a deadline, and explains the late ones. It uses none of
/// the pipeline, and needs no GPU.
///
/// ```
/// use std::time::Duration;
/// use steadyframe::MonitorBuilder;
///
/// let monitor = MonitorBuilder::new(Duration::from_millis(60)).start()?;
/// for _ in 0..10 {
///     let frame = monitor.frame();
///     let image = frame.time("capture", || vec![0_u8; 640 * 480]);
///     frame.time("detect", || image.iter().max());
/// }
/// assert_eq!(monitor.stop().frames().total, 10);
/// # Ok::<(), steadyframe::Error>(())
/// ```
///
/// Any thread may begin frames, and they may overlap. Dropping the monitor stops it.
#[must_use]
pub struct Monitor {
    ledger: Arc<Mutex<Ledger>>,
    state: Arc<SourceState>,
    metrics: Metrics,
    #[cfg_attr(not(feature = "run"), allow(dead_code))]
    pub(crate) live: LiveHandle,
    stopped_at: Arc<OnceLock<Nanos>>,
    recorder: Option<JoinHandle<Result<Report, Failure>>>,
}

impl Monitor {
    pub(super) fn start(
        info: RunInfo,
        sensors: Sensors,
        gatherer: Option<Gatherer>,
        hang_limit: Duration,
        recording: &Destination,
        has_live_page: bool,
    ) -> Result<Self> {
        let state = SourceState::new(Arc::default(), None);
        state.register_frame_thread();
        let (record_producer, records) = records::ring();
        let (usage_producer, usages) = rtrb::RingBuffer::new(records::CAPACITY);
        let ledger = Ledger::new(&info, state.clone(), record_producer, usage_producer);
        let ledger = Arc::new(Mutex::new(ledger));
        let source =
            LoopSource::new(ledger.clone(), state.clone(), usages, time::nanos(hang_limit));
        let inputs = SourceInputs {
            info: Arc::new(info),
            state: state.clone(),
            source: Box::new(source),
            records,
            loans: crossbeam_channel::never(),
            duration: None,
            hang_limit,
        };

        let metrics = Metrics::new();
        let stopped_at = Arc::<OnceLock<Nanos>>::default();
        let mut recorder = Recorder {
            sources: vec![SourceMonitor::new(0, inputs, &metrics)],
            sensors,
            gatherer,
            logger: AsyncLogger::new()?,
            stopped_at: stopped_at.clone(),
            live: None,
        };
        let live = recorder.serve_requests(has_live_page);
        let writer = recording.create()?.map(Writer::new).transpose()?;
        let started_at = time::now();
        let recorder = sched::spawn("recorder", move || recorder.run(started_at, writer))?;
        Ok(Self { ledger, state, metrics, live, stopped_at, recorder: Some(recorder) })
    }

    /// Begins a frame, whose latency counts from now.
    pub fn frame(&self) -> MonitoredFrame {
        MonitoredFrame::begin(&self.ledger, None)
    }

    /// Begins a frame that was captured earlier, at this time on `CLOCK_MONOTONIC`. Its latency
    /// counts from then, and gaps are found between these times.
    ///
    /// # Errors
    /// If the time lies in the future, or more than a minute in the past.
    pub fn frame_captured_at(&self, captured_at: Duration) -> Result<MonitoredFrame> {
        let captured_at = time::checked_frame_time(captured_at)?;
        Ok(MonitoredFrame::begin(&self.ledger, Some(captured_at)))
    }

    /// Returns the counts and latencies so far.
    pub fn progress(&self) -> Progress {
        Progress::of([&*self.state].into_iter())
    }

    /// Returns the loop's counters, which any thread can read while it runs.
    pub fn metrics(&self) -> Metrics {
        self.metrics.clone()
    }

    /// Ends the accounts, and returns the report. A frame that is still under way counts as `failed`
    /// if it is past its deadline.
    pub fn stop(mut self) -> Report {
        let recorded = self.join_recorder().expect("only this and a drop end the recorder");
        let result = recorded.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        result.unwrap_or_else(|failure| failure.report)
    }

    fn join_recorder(&mut self) -> Option<std::thread::Result<Result<Report, Failure>>> {
        let recorder = self.recorder.take()?;
        let now = time::now();
        lock(&self.ledger).close(now);
        self.state.end(Ending::Finished);
        self.stopped_at.get_or_init(|| now);
        Some(recorder.join())
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.join_recorder();
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.progress()).finish()
    }
}
