//! A thread that calls the user's logger, which may block or panic, so that the watchdog and the
//! recorder never do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use crate::base::error::Result;
use crate::sys::sched;

const BACKLOG: usize = 256;
/// A logger that is stuck is left behind after this long.
const PATIENCE: Duration = Duration::from_secs(1);

/// Dropping it waits until all messages have been logged.
pub(crate) struct AsyncLogger {
    messages: Option<Sender<String>>,
    lost: Arc<AtomicU64>,
    gone: Receiver<()>,
}

impl AsyncLogger {
    pub(crate) fn new() -> Result<Self> {
        let (sender, messages) = crossbeam_channel::bounded::<String>(BACKLOG);
        let (alive, gone) = crossbeam_channel::bounded(0);
        let lost = Arc::new(AtomicU64::new(0));
        let untold = lost.clone();
        sched::spawn("log", move || {
            let _alive: Sender<()> = alive;
            for message in &messages {
                log::warn!("{message}");
                if let count @ 1.. = untold.swap(0, SeqCst) {
                    log::warn!(
                        "{count} messages were lost while the log was blocked: see the report"
                    );
                }
            }
        })?;
        Ok(Self { messages: Some(sender), lost, gone })
    }

    /// Never waits: if the logger has fallen far behind, the message is only counted.
    pub(crate) fn warn(&self, message: String) {
        if self.messages.as_ref().is_some_and(|messages| messages.try_send(message).is_err()) {
            self.lost.fetch_add(1, SeqCst);
        }
    }
}

impl Drop for AsyncLogger {
    fn drop(&mut self) {
        self.messages = None;
        let _ = self.gone.recv_timeout(PATIENCE);
    }
}
