//! The ownership of slots, from the borrowers' side. `slots.rs` has the states.
//!
//! `tests/loom` compiles this file too; see `docs/dev/ordering.md`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::slot::Slot;
use super::slots::{Entry, FREE, FrameMeta, LOANED, Slots, is_published, published_state};
use crate::base::error::Result;
use crate::base::span::MAX_STAGES;

/// The consumer asked for a frame while it held as many loans as it may.
pub(crate) struct AtLoanCap;

enum LoanKind {
    /// All the results of a published frame. The slot is in the state `LOANED`.
    Whole,
    /// Some results of a frame in flight, or those of another loan. The slot is pinned. The low bits
    /// of `offer` are the stages that are done, as in the slot's `early_offer`.
    Early { offer: u64 },
    /// All the results of the newest frame, which others may hold too. The slot is pinned.
    Copy,
}

/// Access to results that nothing writes to while this value lives. It may outlive the pipeline.
pub(crate) struct Loan {
    pub(crate) slots: Arc<Slots>,
    pub(super) index: usize,
    kind: LoanKind,
    is_draining: bool,
    pub(crate) meta: FrameMeta,
}

impl Slots {
    /// Returns whether the consumer may have the slot `wanted`, beside those that it holds.
    fn has_room_for(&self, wanted: Option<usize>) -> bool {
        let is_held = |&(index, state): &(usize, u64)| {
            Some(index) != wanted
                && (state == LOANED || self.entries[index].early_pins.load(SeqCst) > 0)
        };
        self.states().filter(is_held).count() < self.max_loans
    }

    /// Returns whether any loan is waiting for the consumer's GPU work to end.
    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst) > 0
    }

    /// The caller must have moved the slot to `LOANED` or pinned it. Dropping the loan undoes that.
    fn new_loan(self: &Arc<Self>, index: usize, kind: LoanKind) -> Loan {
        let meta = self.entries[index].load_meta();
        Loan { slots: self.clone(), index, kind, is_draining: false, meta }
    }

    /// Returns whether the consumer may have one more loan now, of the slot `wanted` if that is known.
    ///
    /// # Errors
    /// If the consumer holds too many loans. While one of them is draining that is no error, since
    /// it will make room by itself.
    pub(crate) fn can_lend(&self, wanted: Option<usize>) -> Result<bool, AtLoanCap> {
        let is_draining = self.is_draining();
        let has_room = self.has_room_for(wanted);
        if has_room || is_draining { Ok(has_room) } else { Err(AtLoanCap) }
    }

    /// Lends the frame of this number, unless it is no longer on offer. The caller must have asked
    /// [`can_lend`](Self::can_lend).
    pub(crate) fn lend_numbered(self: &Arc<Self>, number: u64) -> Option<Loan> {
        let wanted = published_state(number, false);
        let (index, _) = self.states().find(|&(_, state)| state == wanted)?;
        self.entries[index]
            .transition(wanted, LOANED)
            .then(|| self.new_loan(index, LoanKind::Whole))
    }

    /// Lends the oldest published frame, which is a kept one or else the newest. It fails as
    /// [`can_lend`](Self::can_lend) does.
    pub(crate) fn lend(self: &Arc<Self>) -> Result<Option<Loan>, AtLoanCap> {
        while let Some((index, state)) = self.oldest_published() {
            if !self.can_lend(Some(index))? {
                return Ok(None);
            }
            // One scan can pass a slot just before it is published, and yet see a later frame.
            let is_still_oldest = self.oldest_published() == Some((index, state));
            if is_still_oldest && self.entries[index].transition(state, LOANED) {
                return Ok(Some(self.new_loan(index, LoanKind::Whole)));
            }
        }
        Ok(None)
    }

    /// Returns whether [`lend`](Self::lend) has a frame to give, now or once there is room.
    pub(crate) fn has_published(&self) -> bool {
        self.states().any(|(_, state)| is_published(state))
    }

    /// Lends the early results of the frame in flight, if there are more than at the last call.
    /// The caller keeps `last_offer` between calls, starting from zero.
    pub(crate) fn lend_early(self: &Arc<Self>, last_offer: &mut u64) -> Option<Loan> {
        let offers = self.entries.iter().map(|entry| entry.early_offer.load(SeqCst)).enumerate();
        let (index, offer) = offers.filter(|&(_, offer)| offer > *last_offer).last()?;
        if !self.has_room_for(Some(index)) {
            return None;
        }
        let entry = &self.entries[index];
        entry.early_pins.fetch_add(1, SeqCst);
        let loan = self.new_loan(index, LoanKind::Early { offer });
        // An offer is withdrawn before its slot can be claimed again. So if the same frame is still
        // on offer, the frame thread will see the pin in time.
        let current = entry.early_offer.load(SeqCst);
        *last_offer = offer;
        let is_same_frame = current != 0 && current >> MAX_STAGES == offer >> MAX_STAGES;
        is_same_frame.then_some(loan)
    }

    /// Lends the newest results, even if the consumer has them too. It does not count against
    /// `max_loans`, so the pipeline needs one more slot for each thread that calls it.
    pub(crate) fn lend_for_copy(self: &Arc<Self>) -> Option<Loan> {
        loop {
            let index = self.newest.load(SeqCst);
            self.entries.get(index)?.copy_pins.fetch_add(1, SeqCst);
            // The newest slot is never claimed. So if this one is still the newest, the frame
            // thread will see the pin in time.
            let is_still_newest = self.newest.load(SeqCst) == index;
            let loan = self.new_loan(index, LoanKind::Copy);
            if is_still_newest {
                return Some(loan);
            }
        }
    }
}

impl Loan {
    fn entry(&self) -> &Entry {
        &self.slots.entries[self.index]
    }

    /// Returns a second loan of the same results, which pins the slot.
    pub(crate) fn retain(&self) -> Self {
        let offer = match self.kind {
            LoanKind::Early { offer } => offer,
            LoanKind::Whole | LoanKind::Copy => u64::MAX,
        };
        // This loan keeps the frame thread from claiming the slot until the pin is visible.
        self.entry().early_pins.fetch_add(1, SeqCst);
        let kind = LoanKind::Early { offer };
        Self { slots: self.slots.clone(), kind, is_draining: false, ..*self }
    }

    /// Returns the slot. Only the results of the stages that this loan covers may be read.
    pub(crate) fn slot(&self) -> &Slot {
        &self.entry().slot
    }

    /// Returns whether all the frame's stages were done when this loan began.
    pub(super) fn is_whole(&self) -> bool {
        (0..MAX_STAGES).all(|stage| self.covers(stage))
    }

    /// Returns whether this loan includes the result of `stage`.
    pub(crate) fn covers(&self, stage: usize) -> bool {
        match self.kind {
            LoanKind::Early { offer } => offer >> stage & 1 != 0,
            LoanKind::Whole | LoanKind::Copy => true,
        }
    }

    /// Marks the loan as draining: it will be dropped when the consumer's GPU work has ended.
    /// Returns a function that takes the mark back, for a loan that is leaked instead.
    pub(crate) fn drain(&mut self) -> impl FnOnce() + use<> {
        let slots = self.slots.clone();
        slots.draining.fetch_add(1, SeqCst);
        self.is_draining = true;
        move || {
            slots.draining.fetch_sub(1, SeqCst);
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let entry = self.entry();
        match self.kind {
            LoanKind::Whole => entry.state.store(FREE, SeqCst),
            LoanKind::Early { .. } => _ = entry.early_pins.fetch_sub(1, SeqCst),
            LoanKind::Copy => _ = entry.copy_pins.fetch_sub(1, SeqCst),
        }
        // This comes last, so that a thread which sees no loan draining also sees the free slot.
        self.slots.draining.fetch_sub(self.is_draining.into(), SeqCst);
    }
}
