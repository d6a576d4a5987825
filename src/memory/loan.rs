//! The borrowers' side of the slots.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::slots::{Entry, FREE, LOANED, PUBLISHED};
use super::{FrameMeta, Slots};
use crate::base::error::Result;
use crate::base::span::MAX_STAGES;
use crate::plan::{DevicePicture, Layout, OutputRegion};

pub(crate) struct AtLoanCap;

enum Hold {
    Whole,
    /// The offer, whose low bits are the stages that are done.
    Early(u64),
    #[cfg_attr(not(any(feature = "publish", test)), allow(dead_code))]
    Copy,
}

/// Results that nothing writes to while this value lives. It may outlive the pipeline.
pub(crate) struct Loan {
    pub(crate) slots: Arc<Slots>,
    pub(super) index: usize,
    hold: Hold,
    is_draining: bool,
    pub(crate) meta: FrameMeta,
}

impl Slots {
    /// Whether the consumer may have this slot, beside those that it holds.
    fn has_room_for(&self, wanted: usize) -> bool {
        let is_held = |&(index, state): &(usize, u64)| {
            index != wanted && (state == LOANED || self.entries[index].early_pins.load(SeqCst) > 0)
        };
        self.states().filter(is_held).count() < self.max_loans
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst) > 0
    }

    fn loan(self: &Arc<Self>, index: usize, hold: Hold) -> Loan {
        Loan {
            slots: self.clone(),
            index,
            hold,
            is_draining: false,
            meta: self.entries[index].meta(),
        }
    }

    /// Lends the oldest published frame: a kept one, or else the newest. A loan that is draining
    /// will make room by itself, so that is no error.
    pub(crate) fn lend(self: &Arc<Self>) -> Result<Option<Loan>, AtLoanCap> {
        let oldest =
            || self.states().filter(|&(_, state)| state >= PUBLISHED).min_by_key(|&(_, s)| s);
        while let Some((index, state)) = oldest() {
            let is_draining = self.is_draining();
            if !self.has_room_for(index) {
                return if is_draining { Ok(None) } else { Err(AtLoanCap) };
            }
            // One pass can miss a frame that was published behind it, and see a later one.
            if oldest() == Some((index, state)) && self.entries[index].swap(state, LOANED) {
                return Ok(Some(self.loan(index, Hold::Whole)));
            }
        }
        Ok(None)
    }

    /// Whether `lend` has a frame, now or once there is room.
    pub(crate) fn has_published(&self) -> bool {
        self.states().any(|(_, state)| state >= PUBLISHED)
    }

    /// Lends what is done of the frame in flight, unless that offer has been `seen`.
    pub(crate) fn lend_early(self: &Arc<Self>, seen: &mut u64) -> Option<Loan> {
        let offers = self.entries.iter().map(|entry| entry.early.load(SeqCst)).enumerate();
        let (index, offer) = offers.filter(|&(_, offer)| offer > *seen).last()?;
        self.has_room_for(index).then(|| self.entries[index].early_pins.fetch_add(1, SeqCst))?;
        let loan = self.loan(index, Hold::Early(offer));
        // An offer ends before its slot can be claimed again, so a pin that came before that holds.
        let still = self.entries[index].early.load(SeqCst);
        *seen = offer;
        (still != 0 && still >> MAX_STAGES == offer >> MAX_STAGES).then_some(loan)
    }

    /// Lends the newest results, whoever else has them. It needs a slot to spare.
    #[cfg(any(feature = "publish", test))]
    pub(crate) fn lend_for_copy(self: &Arc<Self>) -> Option<Loan> {
        loop {
            let index = self.newest.load(SeqCst);
            self.entries.get(index)?.copy_pins.fetch_add(1, SeqCst);
            let is_newest = self.newest.load(SeqCst) == index;
            let loan = self.loan(index, Hold::Copy);
            if is_newest {
                return Some(loan);
            }
        }
    }
}

impl Loan {
    fn entry(&self) -> &Entry {
        &self.slots.entries[self.index]
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.slots.layout
    }

    /// The places whose results are there.
    pub(crate) fn regions(&self) -> impl Iterator<Item = &OutputRegion> {
        let done = if let Hold::Early(offer) = self.hold { offer } else { u64::MAX };
        self.layout()
            .regions
            .iter()
            .zip(1..)
            .filter(move |(_, stage)| done >> stage & 1 != 0)
            .map(|(region, _)| region)
    }

    fn region(&self, name: &str) -> Option<&OutputRegion> {
        self.regions().find(|region| region.name == name)
    }

    pub(crate) fn host_result(&self, name: &str) -> Option<&[u8]> {
        // SAFETY: that stage is done, the slot is not claimed, and the slice cannot outlive the loan.
        unsafe { self.entry().slot.host_result(self.region(name)?) }
    }

    pub(crate) fn address_of(&self, name: &str) -> Option<u64> {
        self.region(name).map(|region| self.entry().slot.address_of(region))
    }

    pub(crate) fn device_picture(&self) -> DevicePicture {
        self.entry().slot.device_picture(self.layout().geometry)
    }

    /// `to` has the result's length. Nothing is copied if there is none.
    pub(crate) fn copy_result(&self, name: &str, to: &mut [u8]) -> Result<()> {
        // SAFETY: that stage is done, and the slot is not claimed.
        self.region(name)
            .map_or(Ok(()), |region| unsafe { self.entry().slot.copy_result(region, to) })
    }

    pub(crate) fn copy_rgb_words(&self) -> Result<Vec<u8>> {
        let geometry = self.layout().geometry;
        // SAFETY: `unpack` is done before any branch, and the slot is not claimed.
        unsafe {
            self.entry().slot.copy_picture(geometry.rgb_offset as usize, 4 * geometry.plane_bytes())
        }
    }

    /// Says that it will end by itself. The result undoes that, for a loan that is leaked instead.
    pub(crate) fn drain(&mut self) -> impl FnOnce() + use<> {
        let slots = self.slots.clone();
        slots.draining.fetch_add(1, SeqCst);
        self.is_draining = true;
        move || _ = slots.draining.fetch_sub(1, SeqCst)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        match self.hold {
            Hold::Whole => self.entry().state.store(FREE, SeqCst),
            Hold::Early(_) => _ = self.entry().early_pins.fetch_sub(1, SeqCst),
            Hold::Copy => _ = self.entry().copy_pins.fetch_sub(1, SeqCst),
        }
        // Last, so that whoever sees none draining sees the room as well.
        self.slots.draining.fetch_sub(self.is_draining.into(), SeqCst);
    }
}
