//! What all threads of a run share, and how one tells the others that it is over.

use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};

use super::crash::Crash;
use super::watchdog::{Hang, Watched};
use crate::error::{Error, ErrorKind};
use crate::sys::bell::Bell;
use crate::time::Nanos;

#[derive(Clone)]
pub(super) enum Ending {
    Finished,
    Failed(Error),
    Hung(Hang),
}

#[derive(Default)]
pub(super) struct Shared {
    pub(super) watched: Arc<Watched>,
    /// Rings for each result, and at the end.
    pub(super) consumer: Bell,
    pub(super) crash: Crash,
    /// Set before any thread is let go.
    pub(super) started_at: OnceLock<Nanos>,
    ending: OnceLock<Ending>,
}

impl Shared {
    pub(super) fn ending(&self) -> Option<&Ending> {
        self.ending.get()
    }

    /// The first ending stands.
    pub(super) fn end(&self, ending: Ending) {
        self.ending.get_or_init(|| ending);
        self.consumer.ring();
    }
}

/// Ends the run if its thread panics, so that nobody waits for that thread.
pub(super) struct PanicGuard(pub(super) Arc<Shared>);

impl Drop for PanicGuard {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.end(Ending::Failed(thread_died()));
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
