//! The word in mapped memory that an armed graph waits for, and a thread that never calls CUDA and
//! opens it when it is overdue. That ends any deadlock in the driver of which the gate is a part.
//!
//! While the gate is closed the mapped job is a skip, so whoever opens it without a frame has only
//! the one word to store.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::thread::JoinHandle;

use crate::base::error::Result;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::{Allocator, HostBlock};
use crate::sys::event_count::EventCount;
use crate::sys::{fence, sched, signals};

/// The promise is 100 ms, and the keeper needs time to wake.
pub(super) const LONGEST_CLOSED: Nanos = 95 * MILLISECOND;

/// Any other state is the moment at which it was closed.
const OPEN: u64 = 0;
/// The keeper has claimed it, and has yet to store the word.
const OPENING: u64 = 1;

struct Shared {
    word: HostBlock,
    state: AtomicU64,
    opened: EventCount,
    is_over: AtomicBool,
    over: EventCount,
}

pub(super) struct Gate {
    shared: Arc<Shared>,
    reconnector: Option<JoinHandle<()>>,
}

impl Gate {
    /// It starts open.
    pub(super) fn new(allocator: &Allocator) -> Result<Self> {
        let word = allocator.host(size_of::<u32>())?;
        let [opened, over] = Default::default();
        let shared =
            Arc::new(Shared { word, state: OPEN.into(), opened, is_over: false.into(), over });
        shared.store(1);
        let theirs = shared.clone();
        Ok(Self { shared, reconnector: Some(sched::spawn("gate", move || theirs.keep())?) })
    }

    pub(super) fn address(&self) -> u64 {
        self.shared.word.address()
    }

    /// No graph may be short of the gate still. Call it before the launch, which may itself block.
    pub(super) fn close(&self) {
        self.shared.store(0);
        self.shared.state.store(time::now(), SeqCst);
    }

    /// True if the gate is closed, and now the caller's to [`open`](Self::open). If not, it is open.
    pub(super) fn claim(&self) -> bool {
        let Shared { state, opened, .. } = &*self.shared;
        let is_ours =
            state.fetch_update(SeqCst, SeqCst, |state| (state > OPENING).then_some(OPEN)).is_ok();
        // Asleep, so that a keeper of lower priority can finish. Its store must not land on the next gate.
        opened.wait_for(|| state.load(SeqCst) == OPEN);
        is_ours
    }

    /// Lets a graph that is waiting run as a skip.
    pub(super) fn let_through(&self) {
        if self.claim() {
            self.open();
        }
    }

    /// The job must have been posted.
    pub(super) fn open(&self) {
        self.shared.store(1);
    }
}

impl Shared {
    fn store(&self, value: u32) {
        // SAFETY: the block is aligned and this long, and is only ever accessed as this word.
        let word = unsafe { AtomicU32::from_ptr(self.word.as_ptr().cast()) };
        word.store(value, Relaxed);
        fence::with_gpu();
    }

    fn keep(&self) {
        signals::block_all();
        loop {
            let epoch = self.over.epoch();
            let now = time::now();
            let closed_at = self.state.load(SeqCst);
            if self.is_over.load(SeqCst) {
                return;
            }
            // A gate that is closed later is due later.
            let due_at = if closed_at == OPEN { now } else { closed_at.min(now) } + LONGEST_CLOSED;
            if now < due_at {
                self.over.wait(epoch, Some(due_at));
            } else if self.state.compare_exchange(closed_at, OPENING, SeqCst, SeqCst).is_ok() {
                self.store(1);
                self.state.store(OPEN, SeqCst);
                self.opened.notify();
            }
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
        self.shared.over.notify();
        self.reconnector.take().map(JoinHandle::join);
    }
}
