//! The operating system in a model: threads, a clock that only the model moves, and the futex.
//!
//! Loom runs all of a model's threads on one real thread, and switches between them only at its own
//! operations. So the state below is shared by all of them, and using it orders nothing.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use loom::thread::Thread;

use self::time::Nanos;
use super::sync::{AtomicBool, AtomicU32, JoinHandle};

/// The most threads that a model may have at once, with its first.
pub(super) const MAX_THREADS: usize = 3;

struct Sleeper {
    thread: Thread,
    word: *const AtomicU32,
    until: Option<Nanos>,
}

thread_local! {
    static NOW: Cell<Nanos> = const { Cell::new(0) };
    /// An atomic that is touched with the clock, so that loom tries each reading of the clock both
    /// before and after each change.
    static CLOCK_CONFLICTS: RefCell<Option<Rc<AtomicBool>>> = const { RefCell::new(None) };
    static SLEEPERS: RefCell<Vec<Sleeper>> = const { RefCell::new(Vec::new()) };
    static SPAWNED: Cell<usize> = const { Cell::new(0) };
}

loom::thread_local!(static THREAD_INDEX: Cell<usize> = Cell::new(0));

/// Starts one execution of a model afresh.
pub(crate) fn reset() {
    NOW.set(1_000 * time::MILLISECOND);
    CLOCK_CONFLICTS.set(Some(Rc::default()));
    SLEEPERS.set(Vec::new());
    SPAWNED.set(0);
}

pub(super) fn thread_index() -> usize {
    THREAD_INDEX.with(Cell::get)
}

/// Starts a thread. Those after the second share its index, so they must run one after another.
pub(crate) fn spawn<T: 'static>(body: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    SPAWNED.set(SPAWNED.get() + 1);
    let index = SPAWNED.get().min(MAX_THREADS - 1);
    loom::thread::spawn(move || {
        THREAD_INDEX.with(|cell| cell.set(index));
        body()
    })
}

fn wake(should_wake: impl Fn(&Sleeper) -> bool) {
    let woken: Vec<_> = SLEEPERS
        .with_borrow_mut(|sleepers| sleepers.extract_if(.., |one| should_wake(one)).collect());
    for sleeper in woken {
        sleeper.thread.unpark();
    }
}

pub(crate) mod time {
    use std::rc::Rc;
    use std::sync::atomic::Ordering::SeqCst;

    use super::{AtomicBool, CLOCK_CONFLICTS, NOW, wake};

    pub(crate) type Nanos = u64;
    pub(crate) const MILLISECOND: Nanos = 1_000_000;

    fn conflicts() -> Rc<AtomicBool> {
        CLOCK_CONFLICTS.with_borrow(|atomic| atomic.clone().expect("a model is running"))
    }

    pub(crate) fn now() -> Nanos {
        conflicts().load(SeqCst);
        NOW.get()
    }

    /// Moves the clock on, and wakes the threads whose timeouts have passed.
    pub(crate) fn advance(by: Nanos) {
        conflicts().announce_write();
        NOW.set(NOW.get() + by);
        wake(|sleeper| sleeper.until.is_some_and(|until| until <= NOW.get()));
    }
}

/// Stands in for `src/sys/futex.rs`. It never wakes a thread without cause, so a lost wake-up ends
/// in a deadlock, which loom reports.
pub(crate) mod futex {
    use std::sync::atomic::Ordering::SeqCst;

    use super::{AtomicU32, NOW, Nanos, SLEEPERS, Sleeper, time, wake};

    pub(crate) fn wait(word: &AtomicU32, expected: u32, until: Option<Nanos>) {
        if until.is_some_and(|until| until <= time::now()) {
            return;
        }
        // Linux has a full barrier before it reads the word. No other thread runs between this load
        // and the `park`, just as Linux compares and queues under one lock.
        if word.load(SeqCst) != expected || until.is_some_and(|until| until <= NOW.get()) {
            return;
        }
        let thread = loom::thread::current();
        SLEEPERS.with_borrow_mut(|sleepers| sleepers.push(Sleeper { thread, word, until }));
        loom::thread::park();
    }

    pub(crate) fn wake_all(word: &AtomicU32) {
        word.announce_write();
        wake(|sleeper| std::ptr::eq(sleeper.word, word));
    }
}

pub(crate) mod sched {
    use super::JoinHandle;
    use crate::base::error::Result;

    pub(crate) fn spawn(_name: &str, body: impl FnOnce() + 'static) -> Result<JoinHandle<()>> {
        Ok(super::spawn(body))
    }
}

pub(crate) mod signals {
    pub(crate) fn block_all() {}
}
