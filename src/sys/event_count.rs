//! A way to wake another thread that takes no lock: a futex.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::base::time::{Nanos, SECOND};

/// To wait for a condition: [`epoch`](Self::listen), test it, then [`wait`](Self::wait).
#[derive(Debug, Default)]
pub(crate) struct EventCount {
    notifications: AtomicU32,
    sleepers: AtomicU32,
}

/// How often a bell had rung when a thread began to listen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Epoch(u32);

impl EventCount {
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.notifications.load(SeqCst))
    }

    /// Never blocks, and makes no system call unless somebody sleeps.
    pub(crate) fn notify(&self) {
        self.notifications.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            self.futex(libc::FUTEX_WAKE, i32::MAX as u32, None);
        }
    }

    /// Sleeps until a ring later than `epoch`, or the moment `until`. It may return early.
    pub(crate) fn wait(&self, epoch: Epoch, until: Option<Nanos>) {
        let until = until.map(|moment| libc::timespec {
            tv_sec: (moment / SECOND) as _,
            tv_nsec: (moment % SECOND) as _,
        });
        self.sleepers.fetch_add(1, SeqCst);
        // Unlike the plain wait, this one takes a moment on the monotonic clock.
        self.futex(libc::FUTEX_WAIT_BITSET, epoch.0, until.as_ref());
        self.sleepers.fetch_sub(1, SeqCst);
    }

    /// Sleeps until `is_met`, testing it again after each ring.
    pub(crate) fn wait_for(&self, mut is_met: impl FnMut() -> bool) {
        loop {
            let epoch = self.epoch();
            if is_met() {
                return;
            }
            self.wait(epoch, None);
        }
    }

    fn futex(&self, operation: i32, value: u32, until: Option<&libc::timespec>) {
        // SAFETY: the word and the time, if there is one, outlive the call, which only reads them.
        // Each of its errors means "look again", which callers do anyway.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                self.notifications.as_ptr(),
                operation | libc::FUTEX_PRIVATE_FLAG,
                value,
                until.map_or(std::ptr::null(), std::ptr::from_ref),
                std::ptr::null::<u32>(),
                libc::FUTEX_BITSET_MATCH_ANY,
            );
        }
    }
}
