//! An event count: a condition variable that needs no lock.
//!
//! `tests/loom` compiles this file too; see `docs/dev/ordering.md`.

use std::sync::atomic::Ordering::SeqCst;

use super::futex;
use super::sync::AtomicU32;
use crate::base::time::Nanos;

/// Lets threads sleep until another thread has changed a condition.
///
/// A waiter reads the [`epoch`](Self::epoch), tests its condition, and then calls
/// [`wait`](Self::wait). A notifier changes the condition, and then calls
/// [`notify`](Self::notify). A notification that comes after the test changes the epoch, so the
/// waiter cannot sleep through it.
#[derive(Debug, Default)]
pub(crate) struct EventCount {
    notifications: AtomicU32,
    /// The number of threads in `wait`.
    sleepers: AtomicU32,
}

/// The number of notifications that an [`EventCount`] had received at some moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Epoch(u32);

impl EventCount {
    /// Returns the current epoch. Call it before testing the condition.
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.notifications.load(SeqCst))
    }

    /// Wakes all waiters. It never blocks, and makes no system call unless a thread is waiting.
    pub(crate) fn notify(&self) {
        self.notifications.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            futex::wake_all(&self.notifications);
        }
    }

    /// Blocks until a notification later than `epoch`, or until the moment `until`. It may return
    /// earlier.
    pub(crate) fn wait(&self, epoch: Epoch, until: Option<Nanos>) {
        self.sleepers.fetch_add(1, SeqCst);
        futex::wait(&self.notifications, epoch.0, until);
        self.sleepers.fetch_sub(1, SeqCst);
    }

    /// Blocks until `is_met` returns true, testing it again after each notification.
    pub(crate) fn wait_for(&self, mut is_met: impl FnMut() -> bool) {
        loop {
            let epoch = self.epoch();
            if is_met() {
                return;
            }
            self.wait(epoch, None);
        }
    }
}
