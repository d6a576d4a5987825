//! The state that all threads of one source share, and how one of them ends the source.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::watchdog::{Hang, WatchedThread};
use crate::base::error::{Error, ErrorKind};
use crate::base::span::{CallInProgress, CurrentCall};
use crate::sys::event_count::EventCount;
use crate::sys::sched;

/// How a source's frame loop ended.
#[derive(Clone)]
pub(crate) enum Ending {
    /// The source had no more frames, or was stopped.
    Finished,
    Failed(Error),
    Hung(Hang),
}

/// What the frame thread, the watchdog, the recorder and the consumer know of one source.
pub(crate) struct SourceState {
    pub(crate) watched: Arc<WatchedThread>,
    /// Wakes the consumer for each result, and when the source ends. All sources share one.
    pub(crate) consumer: Arc<EventCount>,
    pub(super) crash: CrashState,
    /// The frame thread's id in the kernel.
    frame_thread: AtomicU32,
    has_failed: AtomicBool,
    ending: OnceLock<Ending>,
}

impl SourceState {
    /// `label` goes before the source's messages. It is the source's name, if a run has several.
    pub(crate) fn new(consumer: Arc<EventCount>, label: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            watched: Arc::new(WatchedThread { label, ..WatchedThread::default() }),
            consumer,
            crash: CrashState::default(),
            frame_thread: AtomicU32::new(0),
            has_failed: AtomicBool::new(false),
            ending: OnceLock::new(),
        })
    }

    /// Returns `message` with the source's label before it, if the source has one.
    pub(crate) fn labelled(&self, message: impl ToString) -> String {
        self.watched.labelled(message)
    }

    /// Registers the calling thread as this source's frame thread.
    pub(crate) fn register_frame_thread(&self) {
        self.frame_thread.store(sched::thread_id(), SeqCst);
    }

    pub(super) fn frame_thread_id(&self) -> u32 {
        self.frame_thread.load(SeqCst)
    }

    /// How the frame loop ended, or `None` while it runs.
    pub(crate) fn ending(&self) -> Option<&Ending> {
        self.ending.get()
    }

    /// Ends the source and wakes the consumer. If it has ended already, the first ending is kept.
    pub(crate) fn end(&self, ending: Ending) {
        self.ending.get_or_init(|| ending);
        self.consumer.notify();
    }

    /// Whether an error or a hang ended the source.
    ///
    /// This can be true after [`Ending::Finished`]: a camera that fails just ends the frame loop,
    /// and only the recorder receives its error.
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    pub(super) fn set_failed(&self, has_failed: bool) {
        self.has_failed.store(has_failed, SeqCst);
        self.consumer.notify();
    }

    /// Leaves a fatal signal for the recorder. If the calling thread is the frame thread, its frame
    /// and its call are left too. This is async-signal-safe.
    pub(super) fn post_crash(&self, signal: i32) {
        if sched::thread_id() == self.frame_thread_id() {
            self.crash.call.post(self.watched.current_call.read());
            let last_begun = self.watched.counters.last_begun();
            self.crash.next_frame.store(last_begun.map_or(0, |frame| frame + 1), SeqCst);
        }
        self.crash.signal.store(signal, SeqCst);
    }
}

/// The atomics through which a signal handler passes a [`Crash`] to the recorder.
#[derive(Default)]
pub(super) struct CrashState {
    call: CurrentCall,
    /// One more than the number of the frame that the frame thread began last. Zero means none.
    next_frame: AtomicU64,
    /// Zero means that no crash is waiting for the recorder.
    signal: AtomicI32,
    /// Set by the recorder once the crash is in the recording.
    pub(super) is_written: AtomicBool,
}

/// A fatal signal. The frame and the call are known only if the frame thread itself crashed.
pub(super) struct Crash {
    pub(super) signal: i32,
    pub(super) last_begun: Option<u64>,
    pub(super) call: Option<CallInProgress>,
}

impl CrashState {
    /// Returns a crash that has been posted, once.
    pub(super) fn take(&self) -> Option<Crash> {
        let signal = self.signal.swap(0, SeqCst);
        if signal == 0 {
            return None;
        }
        let last_begun = self.next_frame.load(SeqCst).checked_sub(1);
        Some(Crash { signal, last_begun, call: self.call.read() })
    }
}

/// Fails these sources if the thread that holds it panics, so that nobody waits for that thread.
pub(crate) struct PanicGuard(pub(crate) Vec<Arc<SourceState>>);

impl Drop for PanicGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for source in &self.0 {
                source.end(Ending::Failed(panic_error()));
            }
        }
    }
}

/// The error that a run gets when one of its threads has panicked.
pub(crate) fn panic_error() -> Error {
    Error::new(
        ErrorKind::System,
        "a thread of the pipeline panicked: please report this, with its message",
    )
}
