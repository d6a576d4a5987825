//! Completes the recording from the handler of a fatal signal.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::source_state::SourceState;

/// The handler polls, since it may not take a lock. Together these make its limit of one second.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLLS: u32 = 1000;

/// Lets a handler of a fatal signal complete the recording before the process dies.
#[derive(Clone)]
#[doc(alias = "CrashHandler")]
pub struct CrashNote {
    sources: Vec<Arc<SourceState>>,
    is_recorded: bool,
}

impl CrashNote {
    pub(crate) fn new(sources: Vec<Arc<SourceState>>, is_recorded: bool) -> Self {
        Self { sources, is_recorded }
    }

    /// Has the recorder write out its pending records and the signal. If the calling thread is a
    /// frame thread, the call that it was in is written too.
    ///
    /// This waits for a second at most, while the other threads keep running. It is
    /// async-signal-safe. Without a recording it does nothing.
    pub fn write(&self, signal: i32) {
        if !self.is_recorded {
            return;
        }
        for source in &self.sources {
            source.post_crash(signal);
        }
        for _ in 0..MAX_POLLS {
            if self.sources.iter().all(|source| source.crash.is_written.load(SeqCst)) {
                return;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl fmt::Debug for CrashNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CrashNote").finish_non_exhaustive()
    }
}
