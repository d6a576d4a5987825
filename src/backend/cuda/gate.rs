//! The gate: the word in mapped memory that an armed graph waits for, and its timeout thread.
//!
//! Some CUDA calls wait for all queued work while they hold a lock of the driver's, so a closed
//! gate can be part of a deadlock. The timeout thread, which never calls CUDA, ends any such
//! deadlock by opening a gate that has been closed for too long.
//!
//! While the gate is closed, the posted job is a skip. So a thread that opens the gate without a
//! frame has only the one word to store.
//!
//! `tests/loom` compiles this file too; see `docs/dev/ordering.md`.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytemuck::Zeroable;

use super::mailbox::JobMailbox;
use super::params::Job;
use crate::base::error::Result;
use crate::base::time::{self, MILLISECOND, Nanos};
use crate::memory::{Allocator, HostBlock};
use crate::sys::event_count::EventCount;
use crate::sys::sync::{AtomicBool, AtomicU64, JoinHandle};
use crate::sys::{fence, sched, signals};

/// The gate's timeout. Users are promised 100 ms, and the timeout thread needs time to wake.
pub(super) const LONGEST_CLOSED: Nanos = 95 * MILLISECOND;

// The values of the word that the GPU waits for.
const WORD_CLOSED: u32 = 0;
const WORD_OPEN: u32 = 1;

// The values of `Shared::state`. Any other value is the moment at which the gate was closed.
const OPEN: u64 = 0;
/// The timeout thread has claimed the gate, and has yet to store the word.
const OPENING: u64 = 1;

/// What the frame thread and the timeout thread share.
struct Shared {
    word: HostBlock,
    /// Decides which of the two threads opens a closed gate. The word cannot do that, because
    /// mapped memory has no compare-and-swap on Nano and TX2.
    state: AtomicU64,
    /// Notified when the timeout thread has opened the gate.
    opened: EventCount,
    is_stopped: AtomicBool,
    /// Notified when `is_stopped` is set.
    stopped: EventCount,
}

/// The frame thread's handle on the gate. Dropping it ends the timeout thread.
pub(super) struct Gate {
    shared: Arc<Shared>,
    timeout_thread: Option<JoinHandle<()>>,
}

impl Gate {
    /// Returns an open gate, and starts its timeout thread.
    pub(super) fn new(allocator: &Allocator) -> Result<Self> {
        let shared = Arc::new(Shared {
            word: allocator.host(size_of::<u32>())?,
            state: AtomicU64::new(OPEN),
            opened: EventCount::default(),
            is_stopped: AtomicBool::new(false),
            stopped: EventCount::default(),
        });
        shared.store_word(WORD_OPEN);
        let timeout_thread = sched::spawn("gate", {
            let shared = shared.clone();
            move || shared.open_whenever_overdue()
        })?;
        Ok(Self { shared, timeout_thread: Some(timeout_thread) })
    }

    /// Returns the memory of the word that the graph is to wait for.
    pub(super) fn word(&self) -> &HostBlock {
        &self.shared.word
    }

    /// Posts a skip job, closes the gate, and starts the timeout. Call it before the graph's
    /// launch, which may itself block.
    ///
    /// Every earlier graph must have passed its wait node, or closing the gate would block it, and
    /// must have read its job.
    pub(super) fn close(&self, mailbox: &mut JobMailbox) {
        mailbox.post(Job { skip: 1, ..Job::zeroed() });
        self.shared.store_word(WORD_CLOSED);
        self.shared.state.store(time::now(), SeqCst);
    }

    /// Gives `job` to the graph that waits at the gate, and opens the gate. Returns false, and
    /// posts nothing, if the gate is open already.
    pub(super) fn open_with(&self, mailbox: &mut JobMailbox, job: Job) -> bool {
        if !self.claim() {
            return false;
        }
        mailbox.post(job);
        self.shared.store_word(WORD_OPEN);
        true
    }

    /// Opens the gate if it is closed, so that a waiting graph runs as a skip.
    pub(super) fn open_as_skip(&self) {
        if self.claim() {
            self.shared.store_word(WORD_OPEN);
        }
    }

    /// Takes a closed gate away from the timeout thread. If it returns true, the caller must open
    /// the gate. If it returns false, the gate is open.
    fn claim(&self) -> bool {
        let Shared { state, opened, .. } = &*self.shared;
        let claim_if_closed = |state| (state > OPENING).then_some(OPEN);
        let is_claimed = state.fetch_update(SeqCst, SeqCst, claim_if_closed).is_ok();
        // If the timeout thread is opening the gate, its store must not land after the gate is next
        // closed. This waits asleep, so that the thread can finish even at a lower priority.
        opened.wait_for(|| state.load(SeqCst) == OPEN);
        is_claimed
    }
}

impl Shared {
    fn store_word(&self, value: u32) {
        // SAFETY: the block has four bytes, and the host accesses them only here.
        let word = unsafe { self.word.as_atomic_word() };
        word.store(value, Relaxed);
        fence::with_gpu();
    }

    /// The body of the timeout thread.
    fn open_whenever_overdue(&self) {
        signals::block_all();
        loop {
            let epoch = self.stopped.epoch();
            let now = time::now();
            let state = self.state.load(SeqCst);
            if self.is_stopped.load(SeqCst) {
                return;
            }
            // An open gate is treated as if it were closed now. One that is closed later is due
            // later, so `close` need not wake this thread.
            let closed_at = if state == OPEN { now } else { state.min(now) };
            let due_at = closed_at + LONGEST_CLOSED;
            if now < due_at {
                self.stopped.wait(epoch, Some(due_at));
            } else if self.state.compare_exchange(state, OPENING, SeqCst, SeqCst).is_ok() {
                self.store_word(WORD_OPEN);
                self.state.store(OPEN, SeqCst);
                self.opened.notify();
            }
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, SeqCst);
        self.shared.stopped.notify();
        if let Some(thread) = self.timeout_thread.take() {
            let _ = thread.join();
        }
    }
}
