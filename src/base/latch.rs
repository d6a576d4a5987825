//! A one-time signal between threads.

use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

/// A latch that threads can wait on. It starts closed, and stays open once it has opened.
#[derive(Clone)]
pub(crate) struct Latch(Receiver<()>);

/// Keeps a [`Latch`] closed until the last clone is dropped.
///
/// Opening on drop means that a thread which panics or returns early still releases the waiters.
#[derive(Clone)]
pub(crate) struct LatchGuard {
    _sender: Sender<()>,
}

impl Latch {
    /// Returns a closed latch, and the guard that keeps it closed.
    pub(crate) fn closed() -> (Self, LatchGuard) {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        (Self(receiver), LatchGuard { _sender: sender })
    }

    /// Blocks until the latch is open.
    pub(crate) fn wait(&self) {
        // Nothing is ever sent, so this returns only when the last sender has been dropped.
        let _ = self.0.recv();
    }

    /// Blocks until the latch is open, or for `timeout` at most. Returns whether it is open.
    pub(crate) fn wait_timeout(&self, timeout: Duration) -> bool {
        self.0.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latch_opens_when_its_last_guard_is_dropped() {
        let (latch, first) = Latch::closed();
        let second = first.clone();
        drop(first);
        assert!(!latch.wait_timeout(Duration::ZERO));
        drop(second);
        assert!(latch.wait_timeout(Duration::ZERO));
    }
}
