//! Whose each slot is.
//!
//! ```text
//! free ─► in flight ─► published ─► loaned ─► free
//!             │            └─► free, if a newer frame comes first
//!             └─ stays in flight for good if its work never finishes
//! ```
//!
//! A slot can be *pinned* as well, for an early result or a copy. Then it is not claimed.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use bytemuck::{Pod, Zeroable};

use super::{Allocator, Slot};
use crate::base::error::Result;
use crate::base::span::MAX_STAGES;
use crate::base::time::Nanos;
use crate::image::Gains;
use crate::plan::{Branch, Layout, Totals};

pub(super) const FREE: u64 = 0;
const IN_FLIGHT: u64 = 1;
pub(super) const LOANED: u64 = 2;

/// Twice the frame's number is added to this, and `KEPT` if the slot must wait for the consumer.
pub(super) const PUBLISHED: u64 = 4;
const KEPT: u64 = 1;

/// What the consumer is told of a frame.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FrameMeta {
    pub(crate) number: u64,
    pub(crate) sequence: u64,
    pub(crate) complete_at: Nanos,
    pub(crate) readout: Nanos,
    pub(crate) latency: Nanos,
    pub(crate) gains: Gains,
}

type Words<T> = [T; size_of::<FrameMeta>() / size_of::<u64>()];

pub(super) struct Entry {
    pub(super) slot: Slot,
    pub(super) state: AtomicU64,
    meta: Words<AtomicU64>,
    /// While it is in flight: a bit for each stage that is on offer, and above those the frame's number.
    pub(super) early: AtomicU64,
    pub(super) early_pins: AtomicU32,
    pub(super) copy_pins: AtomicU32,
}

impl Entry {
    pub(super) fn swap(&self, from: u64, to: u64) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    /// The store that offers the slot orders these.
    fn describe(&self, meta: FrameMeta) {
        let words: Words<u64> = bytemuck::cast(meta);
        self.meta.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
    }

    pub(super) fn meta(&self) -> FrameMeta {
        bytemuck::cast(self.meta.each_ref().map(|word| word.load(Relaxed)))
    }
}

/// One thread claims and publishes, and others borrow. None ever waits for another.
pub(crate) struct Slots {
    pub(crate) layout: Arc<Layout>,
    pub(crate) allocator: Allocator,
    pub(super) entries: Vec<Entry>,
    /// The slot published last. The next job compares with its picture, so it is not claimed.
    pub(super) newest: AtomicUsize,
    pub(crate) max_loans: usize,
    /// Loans that have been given back, but for the consumer's work on the GPU.
    pub(super) draining: AtomicU32,
    untaken: AtomicU64,
}

impl Slots {
    pub(crate) fn new(
        allocator: &Allocator,
        layout: Arc<Layout>,
        count: usize,
        max_loans: usize,
    ) -> Result<Self> {
        let entry = |_| {
            let slot = Slot::new(allocator, &layout)?;
            let [early_pins, copy_pins] = Default::default();
            Ok(Entry {
                slot,
                state: FREE.into(),
                meta: Default::default(),
                early: 0.into(),
                early_pins,
                copy_pins,
            })
        };
        let entries = (0..count).map(entry).collect::<Result<_>>()?;
        Ok(Self {
            layout,
            allocator: allocator.clone(),
            entries,
            newest: AtomicUsize::new(usize::MAX),
            max_loans,
            draining: 0.into(),
            untaken: 0.into(),
        })
    }

    pub(super) fn states(&self) -> impl Iterator<Item = (usize, u64)> {
        self.entries.iter().map(|entry| entry.state.load(SeqCst)).enumerate()
    }

    fn claimable(&self) -> Option<usize> {
        let newest = self.newest.load(Relaxed);
        let is_pinned =
            |entry: &Entry| entry.early_pins.load(SeqCst) + entry.copy_pins.load(SeqCst) > 0;
        self.states().position(|(index, state)| {
            state == FREE && index != newest && !is_pinned(&self.entries[index])
        })
    }

    /// Only the claiming thread moves a slot on from `FREE`, so a store is enough.
    pub(crate) fn claim(&self) -> Option<InFlight<'_>> {
        let index = self.claimable()?;
        self.entries[index].state.store(IN_FLIGHT, Relaxed);
        Some(InFlight { slots: self, index })
    }

    /// The totals of the frame published last. Only the claiming thread may ask.
    pub(crate) fn newest_totals(&self) -> Option<Totals> {
        let slot = &self.entries.get(self.newest.load(Relaxed))?.slot;
        // SAFETY: the newest slot's work has ended, and it is not claimed while it is the newest.
        let result = unsafe { slot.host_result(self.layout.region_of(Branch::Stats)?) }?;
        Some(bytemuck::pod_read_unaligned(&result[..size_of::<Totals>()]))
    }

    /// No slot can be claimed, and one is being kept for the consumer.
    pub(crate) fn is_held_up_by_kept_frames(&self) -> bool {
        self.claimable().is_none()
            && self.states().any(|(_, state)| state >= PUBLISHED && state & KEPT != 0)
    }

    /// How many results newer ones have replaced before the consumer took them.
    pub(crate) fn untaken(&self) -> u64 {
        self.untaken.load(SeqCst)
    }

    /// For their signals alone.
    pub(crate) fn in_flight(&self) -> impl Iterator<Item = &Slot> {
        self.states()
            .filter(|&(_, state)| state == IN_FLIGHT)
            .map(|(index, _)| &self.entries[index].slot)
    }
}

/// A slot that the backend alone may touch. If it is dropped, the slot is never used again.
pub(crate) struct InFlight<'a> {
    slots: &'a Slots,
    index: usize,
}

impl InFlight<'_> {
    pub(crate) fn slot(&self) -> &Slot {
        &self.slots.entries[self.index].slot
    }

    /// The last frame's slot, which nothing writes to until this one is published.
    pub(crate) fn previous(&self) -> Option<&Slot> {
        self.slots.entries.get(self.slots.newest.load(Relaxed)).map(|entry| &entry.slot)
    }

    /// Offers the result of a stage that is done, ahead of the rest. Any thread may.
    pub(crate) fn offer_early(&self, stage: usize, meta: FrameMeta) {
        let entry = &self.slots.entries[self.index];
        entry.describe(meta);
        entry.early.fetch_or(meta.number << MAX_STAGES | 1 << stage, SeqCst);
    }

    /// Offers the results, and reclaims those that nobody took, unless they are to be kept.
    pub(crate) fn publish(self, meta: FrameMeta, keep: bool) {
        let entry = &self.slots.entries[self.index];
        entry.early.store(0, SeqCst);
        entry.describe(meta);
        entry.state.store(PUBLISHED + 2 * meta.number + u64::from(keep) * KEPT, SeqCst);
        self.slots.newest.store(self.index, SeqCst);
        for (index, state) in self.slots.states() {
            let is_outdated = index != self.index && state >= PUBLISHED && state & KEPT == 0;
            if is_outdated && self.slots.entries[index].swap(state, FREE) {
                self.slots.untaken.fetch_add(1, SeqCst);
            }
        }
    }

    /// Frees a slot whose work has ended, without offering its results.
    pub(crate) fn discard(self) {
        self.slots.entries[self.index].state.store(FREE, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{FrameFormat, PixelFormat, TensorSpec};
    use crate::memory::Loan;

    fn slots(count: usize, max_loans: usize) -> Arc<Slots> {
        let frame = FrameFormat::new(PixelFormat::Grey, (16, 16), None).unwrap();
        let layout = Layout::new(frame, &[Branch::Stats], TensorSpec::default(), 20).unwrap();
        Arc::new(Slots::new(&Allocator::Plain, Arc::new(layout), count, max_loans).unwrap())
    }

    fn publish(slots: &Slots, number: u64, keep: bool) -> Option<usize> {
        let claim = slots.claim()?;
        let index = claim.index;
        claim.publish(FrameMeta { number, ..FrameMeta::default() }, keep);
        Some(index)
    }

    fn lend(slots: &Arc<Slots>) -> Option<Loan> {
        slots.lend().ok().unwrap()
    }

    #[test]
    fn loans_kept_for_ever_are_never_claimed_and_never_stop_the_frames() {
        let slots = slots(4, 2);
        let loans = [0, 1].map(|number| publish(&slots, number, false).and(lend(&slots)).unwrap());
        for number in 2..100 {
            let index = publish(&slots, number, false).unwrap();
            assert!(loans.iter().all(|loan| loan.index != index));
        }
        assert!(slots.lend().is_err());
        drop(loans);
        assert_eq!(lend(&slots).unwrap().meta.number, 99);
        assert!(lend(&slots).is_none());
    }

    #[test]
    fn kept_frames_wait_for_the_consumer_and_come_in_order() {
        let slots = slots(4, 2);
        for (number, keep) in [(0, false), (1, true), (2, false), (3, true), (4, true), (5, false)]
        {
            publish(&slots, number, keep).unwrap();
        }
        assert!(slots.claim().is_none() && slots.is_held_up_by_kept_frames());
        let numbers: Vec<_> = std::iter::from_fn(|| lend(&slots)).map(|l| l.meta.number).collect();
        assert_eq!(numbers, [1, 3, 4, 5]);
    }

    #[test]
    fn a_slot_whose_work_never_finished_is_never_reused() {
        let slots = slots(3, 1);
        let lost = slots.claim().unwrap().index;
        assert!((0..10).all(|number| publish(&slots, number, false).unwrap() != lost));
    }

    #[test]
    fn a_slot_that_is_being_copied_is_not_claimed() {
        let slots = slots(4, 1);
        assert!(slots.lend_for_copy().is_none());
        publish(&slots, 0, false);
        let copy = slots.lend_for_copy().unwrap();
        let _held = publish(&slots, 1, false).and(lend(&slots));
        assert!((2..10).all(|number| publish(&slots, number, false).unwrap() != copy.index));
        assert_eq!(slots.lend_for_copy().unwrap().meta.number, 9);
    }

    #[test]
    fn a_ticket_is_never_zero() {
        let slots = slots(3, 1);
        let slot = &slots.entries[0].slot;
        slot.ticket.store(u32::MAX, Relaxed);
        assert_eq!(slot.next_ticket(), 1);
    }
}
