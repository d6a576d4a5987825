//! A thread that calls the user's logger, which may block or panic, so that the watchdog and the
//! recorder never do.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use crate::error::Result;
use crate::sys::sched;

const BACKLOG: usize = 256;
/// A logger that is stuck is left behind after this long.
const PATIENCE: Duration = Duration::from_secs(1);

/// Dropping it waits until all messages have been logged.
pub(crate) struct Messenger {
    messages: Option<Sender<String>>,
    gone: Receiver<()>,
}

impl Messenger {
    pub(crate) fn new() -> Result<Self> {
        let (sender, messages) = crossbeam_channel::bounded::<String>(BACKLOG);
        let (alive, gone) = crossbeam_channel::bounded(0);
        sched::spawn("log", move || {
            let _alive: Sender<()> = alive;
            messages.iter().for_each(|message| log::warn!("{message}"));
        })?;
        Ok(Self { messages: Some(sender), gone })
    }

    /// Never waits: if the logger has fallen far behind, the message is lost.
    pub(crate) fn warn(&self, message: String) {
        let _ = self.messages.as_ref().map(|messages| messages.try_send(message));
    }
}

impl Drop for Messenger {
    fn drop(&mut self) {
        self.messages = None;
        let _ = self.gone.recv_timeout(PATIENCE);
    }
}
