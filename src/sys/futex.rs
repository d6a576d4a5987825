//! Linux's futex: sleeping on an atomic word, and waking those who sleep on it.
//!
//! The calls go through libc's `syscall`, so that a user's `LD_PRELOAD` library that fakes the clock
//! can also adjust their timeouts.

use std::sync::atomic::AtomicU32;

use crate::base::time::{Nanos, SECOND};

/// Blocks until [`wake_all`] or the moment `until`, unless `word` differs from `expected`.
/// It may also return for no reason, so the caller must check its condition again.
pub(super) fn wait(word: &AtomicU32, expected: u32, until: Option<Nanos>) {
    let until = until.map(|moment| libc::timespec {
        tv_sec: (moment / SECOND) as _,
        tv_nsec: (moment % SECOND) as _,
    });
    // Unlike `FUTEX_WAIT`, this operation takes an absolute time on the monotonic clock.
    futex(word, libc::FUTEX_WAIT_BITSET, expected, until.as_ref());
}

/// Wakes every thread that is blocked in [`wait`] on `word`.
pub(super) fn wake_all(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
}

/// Errors are ignored: each one means "check again", which callers do anyway.
fn futex(word: &AtomicU32, operation: i32, value: u32, until: Option<&libc::timespec>) {
    // SAFETY: the word and the time, if there is one, outlive the call, which only reads them.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            operation | libc::FUTEX_PRIVATE_FLAG,
            value,
            until.map_or(std::ptr::null(), std::ptr::from_ref),
            std::ptr::null::<u32>(),
            libc::FUTEX_BITSET_MATCH_ANY,
        );
    }
}
