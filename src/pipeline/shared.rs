//! What the threads of one source share, and how one tells the others that it is over.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};

use super::crash::Crash;
use crate::base::error::{Error, ErrorKind};
use crate::monitor::watchdog::{Hang, Watched};

use crate::sys::event_count::EventCount;

#[derive(Clone)]
pub(super) enum Ending {
    Finished,
    Failed(Error),
    Hung(Hang),
}

pub(super) struct Shared {
    pub(super) watched: Arc<Watched>,
    /// Rings for each result, and at the end. All sources have the same.
    pub(super) consumer: Arc<EventCount>,
    pub(super) crash: Crash,
    /// Set by the recorder, which alone hears of a source's own error.
    pub(super) has_failed: AtomicBool,

    ending: OnceLock<Ending>,
}

impl Shared {
    /// `label` is the source's name, in a run that has several.
    pub(super) fn new(consumer: Arc<EventCount>, label: Option<String>) -> Arc<Self> {
        let watched = Arc::new(Watched { label, ..Watched::default() });
        Arc::new(Self {
            watched,
            consumer,
            crash: Crash::default(),
            has_failed: false.into(),
            ending: OnceLock::new(),
        })
    }

    pub(super) fn labelled(&self, message: impl ToString) -> String {
        self.watched.labelled(message)
    }

    pub(super) fn ending(&self) -> Option<&Ending> {
        self.ending.get()
    }

    /// The first ending stands.
    pub(super) fn end(&self, ending: Ending) {
        self.ending.get_or_init(|| ending);
        self.consumer.notify();
    }
}

/// Ends these sources if its thread panics, so that nobody waits for that thread.
pub(super) struct PanicGuard(pub(super) Vec<Arc<Shared>>);

impl Drop for PanicGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.iter().for_each(|shared| shared.end(Ending::Failed(thread_died())));
        }
    }
}

pub(super) fn thread_died() -> Error {
    Error::new(
        ErrorKind::System,
        "a thread of the pipeline panicked: please report this, with its message",
    )
}

/// Nothing is sent: a cue is given by dropping the sender.
pub(super) fn cue() -> (Sender<()>, Receiver<()>) {
    crossbeam_channel::bounded(0)
}
