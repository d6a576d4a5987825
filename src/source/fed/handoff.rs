//! The state through which a `Feeder` passes one frame at a time to the frame thread.
//!
//! A frame goes from `EMPTY` to `OFFERED` (by the feeder), to `TAKEN` and back to `EMPTY` (both by the
//! frame thread). If the source is closed first, the feeder withdraws its offer.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use crate::base::time::{self, Nanos};
use crate::memory::HostBlock;
use crate::source::cadence::SharedCadence;
use crate::sys::event_count::EventCount;

const EMPTY: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;

/// A frame that the program offers.
pub(super) struct Offer {
    pub(super) address: u64,
    pub(super) sequence: u64,
    pub(super) complete_at: Nanos,
    pub(super) offered_at: Nanos,
}

#[derive(Default)]
struct AtomicOffer {
    address: AtomicU64,
    sequence: AtomicU64,
    complete_at: AtomicU64,
    offered_at: AtomicU64,
}

/// What became of an offer.
pub(super) enum OfferOutcome {
    /// The frame thread took the frame, and has released it.
    Released,
    /// The source ended before the frame was taken.
    Refused,
    /// The run ended while the frame was taken, so the backend may still be reading it.
    NeverReleased,
}

pub(super) struct Handoff {
    /// The buffer that frames are copied to. `None` if they are read in place.
    pub(super) buffer: Option<HostBlock>,
    pub(super) frame_bytes: usize,
    /// The number of frames that the user asked for.
    pub(super) limit: u64,
    state: AtomicU8,
    offer: AtomicOffer,
    /// The frames so far, including the lost ones.
    pub(super) total: AtomicU64,
    pub(super) lost: AtomicU64,
    pub(super) cadence: Arc<SharedCadence>,
    /// The source's one feeder has been given out.
    pub(super) has_feeder: AtomicBool,
    pub(super) stopped: AtomicBool,
    /// The frame thread will release nothing more, so the feeder must not wait for it.
    closed: AtomicBool,
    /// Wakes the frame thread.
    pub(super) offered: EventCount,
    /// Wakes the feeder.
    released: EventCount,
}

impl Handoff {
    pub(super) fn new(
        buffer: Option<HostBlock>,
        frame_bytes: usize,
        limit: Option<u64>,
        cadence: Arc<SharedCadence>,
    ) -> Self {
        Self {
            buffer,
            frame_bytes,
            limit: limit.unwrap_or(u64::MAX),
            state: AtomicU8::new(EMPTY),
            offer: AtomicOffer::default(),
            total: AtomicU64::new(0),
            lost: AtomicU64::new(0),
            cadence,
            has_feeder: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            offered: EventCount::default(),
            released: EventCount::default(),
        }
    }

    /// Returns whether no frame is offered or taken.
    pub(super) fn is_empty(&self) -> bool {
        self.state.load(SeqCst) == EMPTY
    }

    fn transition(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    /// Offers a frame, and blocks the feeder until it is released or the source is closed.
    pub(super) fn offer_and_wait(&self, offer: Offer) -> OfferOutcome {
        let total_before = self.total.load(SeqCst);
        self.offer.address.store(offer.address, SeqCst);
        self.offer.sequence.store(offer.sequence, SeqCst);
        self.offer.complete_at.store(offer.complete_at, SeqCst);
        self.offer.offered_at.store(offer.offered_at, SeqCst);
        if self.stopped.load(SeqCst) || !self.transition(EMPTY, OFFERED) {
            return OfferOutcome::Refused;
        }
        self.offered.notify();
        self.released.wait_for(|| self.is_empty() || self.closed.load(SeqCst));

        let is_withdrawn = self.transition(OFFERED, EMPTY);
        if !is_withdrawn && !self.is_empty() {
            OfferOutcome::NeverReleased
        } else if self.total.load(SeqCst) > total_before {
            OfferOutcome::Released
        } else {
            OfferOutcome::Refused
        }
    }

    /// Takes the frame that is on offer, if any, for the frame thread. Never blocks.
    pub(super) fn try_take(&self) -> Option<Offer> {
        if !self.transition(OFFERED, TAKEN) {
            return None;
        }
        Some(Offer {
            address: self.offer.address.load(SeqCst),
            sequence: self.offer.sequence.load(SeqCst),
            complete_at: self.offer.complete_at.load(SeqCst),
            offered_at: self.offer.offered_at.load(SeqCst),
        })
    }

    /// Gives the frame that was taken back to the feeder.
    pub(super) fn release(&self) {
        // The program could not feed another frame until now, so a silence counts from here.
        self.cadence.mark_active(time::now());
        self.state.store(EMPTY, SeqCst);
        self.released.notify();
    }

    /// Makes the frame thread stop waiting for frames, and refuses later offers.
    pub(super) fn mark_stopped(&self) {
        self.cadence.mark_stopped(time::now());
        self.stopped.store(true, SeqCst);
        self.offered.notify();
    }

    /// Makes the feeder stop waiting for its frame to be released.
    pub(super) fn mark_closed(&self) {
        self.closed.store(true, SeqCst);
        self.released.notify();
    }
}
