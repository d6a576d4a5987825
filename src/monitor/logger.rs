//! A thread that calls the user's logger. That logger may block or panic, which the watchdog and
//! the recorder must never do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use crate::base::error::Result;
use crate::base::latch::Latch;
use crate::sys::sched;

const QUEUE_LENGTH: usize = 256;
/// The longest wait for the queued messages at the end. A thread that is still blocked is detached.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Queues warnings for the logging thread. Dropping it waits until they have been logged.
pub(crate) struct AsyncLogger {
    queue: Option<Sender<String>>,
    /// How many messages found the queue full, and have not been reported yet.
    dropped: Arc<AtomicU64>,
    thread_ended: Latch,
}

impl AsyncLogger {
    pub(crate) fn new() -> Result<Self> {
        let (queue, messages) = crossbeam_channel::bounded(QUEUE_LENGTH);
        let (thread_ended, running) = Latch::closed();
        let dropped = Arc::new(AtomicU64::new(0));
        let body = {
            let dropped = dropped.clone();
            move || {
                let _running = running;
                log_messages(&messages, &dropped);
            }
        };
        sched::spawn("log", body)?;
        Ok(Self { queue: Some(queue), dropped, thread_ended })
    }

    /// Queues a warning without blocking. If the queue is full, the message is only counted.
    pub(crate) fn warn(&self, message: String) {
        if let Some(queue) = &self.queue
            && queue.try_send(message).is_err()
        {
            self.dropped.fetch_add(1, SeqCst);
        }
    }
}

impl Drop for AsyncLogger {
    fn drop(&mut self) {
        // Closing the queue ends the thread once it has logged the rest.
        self.queue = None;
        self.thread_ended.wait_timeout(FLUSH_TIMEOUT);
    }
}

fn log_messages(messages: &Receiver<String>, dropped: &AtomicU64) {
    for message in messages {
        log::warn!("{message}");
        let count = dropped.swap(0, SeqCst);
        if count > 0 {
            log::warn!("{count} messages were lost while the log was blocked: see the report");
        }
    }
}
