//! The garbage collections of the program that hosts the library, such as Python's.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, PoisonError};

use crate::base::time::Nanos;
use crate::timing::Interval;

/// The latest collections, the oldest first, each with the id of the thread that ran it.
static RECENT: Mutex<VecDeque<(Interval, u32)>> = Mutex::new(VecDeque::new());
/// Spares a span the lock if no collection has ended since that span began.
static LAST_END: AtomicU64 = AtomicU64::new(0);

/// For how long collections ran on one thread, and on all the others.
#[derive(Default)]
pub(crate) struct Collecting {
    pub(crate) on_this_thread: Nanos,
    pub(crate) on_other_threads: Nanos,
}

/// Notes that the calling thread has been collecting garbage for `took`, until now.
#[cfg(any(feature = "run", test))]
pub fn note_garbage_collection(took: std::time::Duration) {
    use crate::base::time::{self, MICROSECOND};

    const KEPT: usize = 256;
    // The many short collections of a young generation would displace those that matter.
    const SHORTEST: Nanos = 100 * MICROSECOND;

    let took = time::nanos(took);
    if took < SHORTEST {
        return;
    }
    let end = time::now();
    let collection = Interval { start: end.saturating_sub(took), end };
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    if recent.len() == KEPT {
        recent.pop_front();
    }
    recent.push_back((collection, crate::sys::sched::thread_id()));
    LAST_END.store(end, SeqCst);
}

/// Returns for how long collections ran within `time`, as the thread with this id sees it.
pub(crate) fn during(time: Interval, thread: u32) -> Collecting {
    let mut collecting = Collecting::default();
    if LAST_END.load(SeqCst) <= time.start {
        return collecting;
    }
    for (collection, collector) in RECENT.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        if *collector == thread {
            collecting.on_this_thread += collection.overlap(&time);
        } else {
            collecting.on_other_threads += collection.overlap(&time);
        }
    }
    collecting
}
