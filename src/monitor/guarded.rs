//! Runs one piece of work that may hang in a driver, under a watchdog of its own.

use std::sync::Arc;
use std::time::Duration;

use super::source_state::panic_error;
use super::watchdog::{self, Hang, WatchedThread};
use crate::base::error::Result;

/// Runs `work` on a new thread of this `name`, and returns its result, or an error if it hangs.
pub(crate) fn run_guarded<T: Send + 'static>(
    name: &'static str,
    hang_limit: Duration,
    work: impl FnOnce(&WatchedThread) -> Result<T> + Send + 'static,
) -> Result<T> {
    let watched = Arc::<WatchedThread>::default();
    // Either the working thread or the watchdog sends the result.
    let (sender, receiver) = crossbeam_channel::unbounded();
    let body = {
        let watched = watched.clone();
        let sender = sender.clone();
        move || {
            let _ = sender.send(work(&watched));
        }
    };
    let on_hang = move |hang: &Hang| {
        let _ = sender.send(Err(hang.error.clone()));
    };
    watchdog::spawn_watched(name, watched, hang_limit, body, on_hang)?;
    receiver.recv().unwrap_or_else(|_| Err(panic_error()))
}
