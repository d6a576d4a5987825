//! How the host learns that a stage has finished: tickets and done words.
//!
//! Each job carries a new ticket. A stage writes its results, fences, and stores that ticket in its
//! done word (`signal_done` in `include/steadyframe.cuh`). This file is the host's half.
//!
//! `tests/loom` compiles this file too; see `docs/dev/ordering.md`.

use std::sync::atomic::Ordering::Relaxed;

use crate::plan::Signal;
use crate::sys::fence;
use crate::sys::sync::AtomicU32;

/// This bit of a ticket asks for the picture's RGB, where that is written only on request. The job
/// has no room for another field, since users' compiled kernels know its layout.
pub(crate) const RGB_REQUEST: u32 = 1 << 31;

/// How far a stage has got with the current job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StageState {
    Queued,
    Running,
    Done,
}

/// The ticket of a slot's current job. Each slot counts for itself, so that a done word left from
/// an earlier frame never matches.
#[derive(Default)]
pub(crate) struct Ticket(pub(super) AtomicU32);

impl Ticket {
    /// Returns the ticket for a new job. It is never zero, which is what fresh memory holds.
    pub(crate) fn advance(&self) -> u32 {
        let ticket = (self.0.load(Relaxed).wrapping_add(1) & !RGB_REQUEST).max(1);
        self.0.store(ticket, Relaxed);
        ticket
    }

    /// Adds [`RGB_REQUEST`] to the ticket of a job that has not been submitted, and returns it.
    pub(crate) fn request_rgb(&self) -> u32 {
        self.0.fetch_or(RGB_REQUEST, Relaxed) | RGB_REQUEST
    }

    pub(crate) fn is_rgb_requested(&self) -> bool {
        self.0.load(Relaxed) & RGB_REQUEST != 0
    }

    /// Returns whether all these stages are done. If they are, the calling thread may then read
    /// their results. It never blocks.
    ///
    /// This is the only place that turns a done word into the right to read results.
    #[inline]
    pub(crate) fn acquire_results(&self, signals: &[Signal]) -> bool {
        let ticket = self.0.load(Relaxed);
        let are_done = signals.iter().all(|signal| signal.done.load(Relaxed) == ticket);
        if are_done {
            fence::with_gpu();
        }
        are_done
    }

    /// Returns a stage's progress, for diagnosis. It does not fence, so even after
    /// [`StageState::Done`] the results may not be visible yet.
    pub(crate) fn state_of(&self, signal: &Signal) -> StageState {
        let ticket = self.0.load(Relaxed);
        if signal.done.load(Relaxed) == ticket {
            StageState::Done
        } else if signal.started.load(Relaxed) == ticket {
            StageState::Running
        } else {
            StageState::Queued
        }
    }
}
