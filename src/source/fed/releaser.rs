//! The thread that runs the release callbacks of frames that are fed by their planes (`sf-releaser`).
//! A callback may block or take a lock, so the frame thread must not run it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::Receiver;

use super::handoff::{Handoff, OfferOutcome};

/// The callback of a frame that has been offered. Dropping it waits until the frame is released, and
/// then runs the callback. It is therefore run even if the releaser has ended before it came.
pub(super) struct PendingRelease {
    pub(super) handoff: Arc<Handoff>,
    /// The number that `Handoff::offer` returned.
    pub(super) offer: u64,
    pub(super) callback: Option<Box<dyn FnOnce() + Send>>,
}

impl Drop for PendingRelease {
    fn drop(&mut self) {
        let Some(callback) = self.callback.take() else { return };
        match self.handoff.wait_for_outcome(self.offer) {
            // The GPU may still be reading the frame, so nothing that the callback owns is dropped.
            OfferOutcome::NeverReleased => std::mem::forget(callback),
            OfferOutcome::Released | OfferOutcome::Refused => callback(),
        }
    }
}

/// The body of the thread. Runs one callback after another, until the source is stopped.
pub(super) fn run(handoff: &Handoff, pending: Receiver<PendingRelease>) {
    loop {
        handoff.callback_queued.wait_for(|| !pending.is_empty() || handoff.stopped.load(SeqCst));
        let Ok(release) = pending.try_recv() else { return };
        drop(release);
    }
}
