//! The life of a frame thread. Under its watchdog it sets the source up, waits for the start, runs
//! the loop, and frees everything. So the hang limit covers every CUDA call that this thread makes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::deadline_tracker::DeadlineTracker;
use super::frame_loop::FrameLoop;
use crate::backend::Engine;
use crate::base::error::{ErrorKind, Result};
use crate::base::latch::{Latch, LatchGuard};
use crate::memory::{PictureCopy, PinnedDownload, Slots};
use crate::monitor::watchdog::{self, Hang, WatchedThread};
use crate::monitor::{Ending, PanicGuard, SourceState, panic_error, records};
use crate::pipeline::sets::Arrivals;
use crate::raw::{RawControls, RawReporter, Tuning};
use crate::source::{FrameReceiver, FrameWait, HelperThread, SaveQueue, SourceControl};
use crate::sys::usage::Meter;
use crate::timing::RunInfo;

/// What the frame thread has set up and shares with the other threads.
#[derive(Clone)]
pub(crate) struct SourceResources {
    pub(crate) info: Arc<RunInfo>,
    pub(crate) slots: Arc<Slots>,
    pub(crate) control: Arc<dyn SourceControl>,
    /// `None` unless the source is Bayer.
    pub(crate) raw_controls: Option<Arc<RawControls>>,
    /// `None` unless the source is raw.
    pub(crate) raw_reporter: Option<RawReporter>,
    /// `None` unless the consumer is notified of overdue frames.
    pub(crate) deadline_tracker: Option<Arc<DeadlineTracker>>,
    /// `None` unless the live page shows the picture. The frame thread only frees it, at the end.
    #[allow(clippy::disallowed_types)]
    pub(crate) picture_copy: Option<Arc<std::sync::Mutex<PictureCopy>>>,
    /// `None` unless the consumer asks for pictures frame by frame. It too is only freed here.
    #[allow(clippy::disallowed_types)]
    pub(crate) pinned_download: Option<Arc<std::sync::Mutex<PinnedDownload>>>,
}

/// What a frame thread owns once it is set up. [`FrameLoop`] documents the fields.
pub(crate) struct FrameThread {
    /// The engine is dropped first, so that its work has ended before the memory below is freed.
    pub(crate) engine: Box<dyn Engine>,
    pub(crate) receiver: Box<dyn FrameReceiver>,
    pub(crate) resources: SourceResources,
    pub(crate) records: records::Producer,
    pub(crate) arrivals: Option<Arrivals>,
    pub(crate) save_queue: Option<SaveQueue>,
    pub(crate) frame_wait: FrameWait,
    pub(crate) is_unpaced: bool,
    pub(crate) kept: Vec<Range<u64>>,
    pub(crate) meter: Meter,
    pub(crate) tuning: Tuning,
}

/// A frame thread that is set up, and waiting for the start.
pub(crate) struct Spawned {
    pub(crate) resources: SourceResources,
    /// The source's other threads, which have yet to be spawned.
    pub(crate) helpers: Vec<HelperThread>,
    pub(crate) handle: FrameThreadHandle,
}

/// What the frame thread, or its watchdog, sends back to the thread that spawned it.
type SetUpResult = Result<(SourceResources, Vec<HelperThread>)>;

impl FrameThread {
    /// Spawns the thread and its watchdog, and blocks until `set_up` has run on it, or has hung.
    ///
    /// The thread then waits for `start_latch`. Its handle must not be dropped before that latch has
    /// opened, as the drop would wait for good.
    pub(crate) fn spawn(
        state: &Arc<SourceState>,
        hang_limit: Duration,
        start_latch: Latch,
        set_up: impl FnOnce(&WatchedThread) -> Result<(Self, Vec<HelperThread>)> + Send + 'static,
    ) -> Result<Spawned> {
        let (shutdown_latch, shutdown_guard) = Latch::closed();
        let (result_sender, set_up_result) = crossbeam_channel::unbounded::<SetUpResult>();
        let on_hang = {
            let state = state.clone();
            let result_sender = result_sender.clone();
            move |hang: &Hang| {
                state.end(Ending::Hung(hang.clone()));
                let _ = result_sender.send(Err(hang.error.clone()));
            }
        };
        let body = {
            let state = state.clone();
            move || thread_main(&state, set_up, &result_sender, &start_latch, &shutdown_latch)
        };
        let watchdog =
            watchdog::spawn_watched("frames", state.watched.clone(), hang_limit, body, on_hang)?;
        let handle =
            FrameThreadHandle { shutdown_guard: Some(shutdown_guard), watchdog: Some(watchdog) };
        let (resources, helpers) = set_up_result.recv().unwrap_or_else(|_| Err(panic_error()))?;
        Ok(Spawned { resources, helpers, handle })
    }
}

fn thread_main(
    state: &Arc<SourceState>,
    set_up: impl FnOnce(&WatchedThread) -> Result<(FrameThread, Vec<HelperThread>)>,
    result_sender: &Sender<SetUpResult>,
    start_latch: &Latch,
    shutdown_latch: &Latch,
) {
    let _panic_guard = PanicGuard(vec![state.clone()]);
    let watched = &state.watched;
    state.register_frame_thread();

    let (mut thread, helpers) = match set_up(watched) {
        Ok(parts) => parts,
        Err(error) => {
            let _ = result_sender.send(Err(error));
            return;
        }
    };
    watched.is_set_up.store(true, SeqCst);
    let was_sent = result_sender.send(Ok((thread.resources.clone(), helpers))).is_ok();
    if !was_sent || state.ending().is_some() {
        // The set-up has returned after the watchdog gave it up, so nobody will start this thread.
        watched.is_shutting_down.store(true, SeqCst);
        return;
    }

    start_latch.wait();
    let resources = &thread.resources;
    let frame_loop = FrameLoop {
        receiver: thread.receiver.as_mut(),
        control: resources.control.as_ref(),
        slots: &resources.slots,
        engine: thread.engine.as_mut(),
        records: &mut thread.records,
        arrivals: thread.arrivals.as_mut(),
        save_queue: thread.save_queue.as_mut(),
        shared_counters: &watched.counters,
        consumer: &state.consumer,
        deadline_tracker: resources.deadline_tracker.as_deref(),
        deadline: resources.info.deadline,
        frame_wait: thread.frame_wait,
        is_unpaced: thread.is_unpaced,
        kept: &thread.kept,
        meter: thread.meter,
        tuning: thread.tuning,
    };
    let result = frame_loop.run();

    watched.is_shutting_down.store(true, SeqCst);
    match result {
        Ok(()) => state.end(Ending::Finished),
        // The watchdog is about to end the source, with an error that names the call.
        Err(error) if error.kind() == ErrorKind::Hang => {}
        Err(error) => state.end(Ending::Failed(error)),
    }
    // The other threads drop their references first, so that the memory is freed on this one.
    shutdown_latch.wait();
}

/// Owns a frame thread. Dropping it has the thread free everything, and waits for that or a hang.
pub(crate) struct FrameThreadHandle {
    shutdown_guard: Option<LatchGuard>,
    watchdog: Option<JoinHandle<Option<Hang>>>,
}

impl FrameThreadHandle {
    /// Lets the thread free everything and end, once its loop has ended. This does not wait.
    pub(crate) fn request_shutdown(&mut self) {
        self.shutdown_guard = None;
    }

    /// Blocks until the thread has ended or hung, and returns any hang in its whole life.
    pub(crate) fn join(&mut self) -> Option<Hang> {
        self.request_shutdown();
        self.watchdog.take()?.join().ok()?
    }
}

impl Drop for FrameThreadHandle {
    fn drop(&mut self) {
        self.join();
    }
}
