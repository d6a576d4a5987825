//! A crashing process's last words to its recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::shared::Shared;
use crate::base::span::{CallInProgress, CurrentCall};
use crate::sys::sched;

const NAPS: u32 = 1000;
const NAP: Duration = Duration::from_millis(1);

/// Lets a handler of a fatal signal complete the recording before the process dies.
#[derive(Clone)]
pub struct CrashNote {
    /// Each source's.
    pub(super) shared: Vec<Arc<Shared>>,
    pub(super) is_recorded: bool,
}

/// What the handler leaves for the recorder.
#[derive(Default)]
pub(super) struct Crash {
    pub(super) frame_thread: AtomicU32,
    call: CurrentCall,
    /// The number after the frame thread's last frame, if it is that thread which crashed.
    begun: AtomicU64,
    signal: AtomicI32,
    pub(super) is_written: AtomicBool,
}

impl CrashNote {
    /// Has the recorder write all its records, the signal and, if this is a frame thread, the
    /// call that it is in. It waits a second at most, in which the other threads go on.
    ///
    /// It is async-signal-safe. Without a recording it does nothing.
    pub fn write(&self, signal: i32) {
        if !self.is_recorded {
            return;
        }
        for Shared { crash, watched, .. } in self.shared.iter().map(Arc::as_ref) {
            if sched::thread_id() == crash.frame_thread.load(SeqCst) {
                crash.call.post(watched.current_call.read());
                crash
                    .begun
                    .store(watched.counters.last_begun().map_or(0, |frame| frame + 1), SeqCst);
            }
            crash.signal.store(signal, SeqCst);
        }
        let is_written = || self.shared.iter().all(|shared| shared.crash.is_written.load(SeqCst));
        (0..NAPS).take_while(|_| !is_written()).for_each(|_| std::thread::sleep(NAP));
    }
}

impl Crash {
    /// The signal, the frame and the call, once.
    pub(super) fn take(&self) -> Option<(i32, Option<u64>, Option<CallInProgress>)> {
        let signal = self.signal.swap(0, SeqCst);
        (signal != 0).then(|| (signal, self.begun.load(SeqCst).checked_sub(1), self.call.read()))
    }
}

impl std::fmt::Debug for CrashNote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CrashNote").finish_non_exhaustive()
    }
}
