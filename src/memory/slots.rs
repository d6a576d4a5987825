//! Slots: each owns one frame's picture, results and signals.
//!
//! ```text
//! free ─► in flight ─► published ─► loaned ─► free
//!             │            └─► free, if a newer frame comes first
//!             └─ stays in flight for good if its work never finishes
//! ```

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::layout::{Place, Signal};
use super::{Allocator, Branch, DeviceBlock, HostBlock, Layout, Totals};
use crate::error::Result;
use crate::image::Gains;
use crate::span::MAX_STAGES;
use crate::time::Nanos;

pub(crate) struct Slot {
    pub(crate) picture: DeviceBlock,
    pub(crate) results: HostBlock,
    /// Counted for each slot, so that a done word left from any earlier frame never matches.
    ticket: AtomicU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StageState {
    Queued,
    Running,
    Done,
}

impl Slot {
    pub(crate) fn new(allocator: &Allocator, layout: &Layout) -> Result<Self> {
        let mut picture = allocator.device(layout.picture_bytes)?;
        let mut results = allocator.host(layout.result_bytes)?;
        if let Some(place) = layout.place_of(Branch::Tensor) {
            let padding = layout.tensor.padding();
            match place.on_device {
                true => picture.write(place.bytes.start, &padding)?,
                false => results.bytes_mut()[place.bytes.clone()].copy_from_slice(&padding),
            }
        }
        Ok(Self { picture, results, ticket: AtomicU32::new(0) })
    }

    /// Starts a job. A ticket is never zero, which is what fresh memory holds.
    pub(crate) fn next_ticket(&self) -> u32 {
        let ticket = self.ticket.load(Relaxed).wrapping_add(1).max(1);
        self.ticket.store(ticket, Relaxed);
        ticket
    }

    pub(crate) fn signals(&self) -> &[Signal; MAX_STAGES] {
        // SAFETY: the layout puts the signals at the start of the block, which is page-aligned, and
        // they are atomics, which others may write at any time.
        unsafe { &*self.results.as_ptr().cast() }
    }

    pub(crate) fn state_of(&self, stage: usize) -> StageState {
        let (signal, ticket) = (&self.signals()[stage], self.ticket.load(Relaxed));
        if signal.done.load(Relaxed) == ticket {
            StageState::Done
        } else if signal.started.load(Relaxed) == ticket {
            StageState::Running
        } else {
            StageState::Queued
        }
    }

    /// When each stage of the last job started, its last block did, and it ended, on the backend's
    /// clock.
    pub(crate) fn stamps(&self) -> impl Iterator<Item = [u64; 3]> {
        let of = |signal: &Signal| {
            [&signal.started_at, &signal.last_block_at, &signal.ended_at].map(|at| at.load(Relaxed))
        };
        self.signals().iter().map(of)
    }

    /// A branch's result where it lies, if that is host memory.
    ///
    /// # Safety
    /// No job may write to the slot while the slice lives.
    pub(crate) unsafe fn host_result(&self, place: &Place) -> Option<&[u8]> {
        // SAFETY: the caller rules out writers.
        (!place.on_device).then(|| &unsafe { self.results.bytes() }[place.bytes.clone()])
    }

    /// # Safety
    /// No job may be writing to the slot.
    pub(crate) unsafe fn copy_result(&self, place: &Place) -> Result<Vec<u8>> {
        // SAFETY: the caller rules out writers.
        match unsafe { self.host_result(place) } {
            Some(bytes) => Ok(bytes.to_vec()),
            // SAFETY: as above.
            None => unsafe { self.copy_picture(place.bytes.start, place.bytes.len()) },
        }
    }

    /// # Safety
    /// No job may be writing to the slot.
    pub(crate) unsafe fn copy_picture(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut copy = vec![0; length];
        // SAFETY: the caller rules out writers.
        unsafe { self.picture.read(offset, &mut copy) }?;
        Ok(copy)
    }
}

const FREE: u64 = 0;
const IN_FLIGHT: u64 = 1;
const LOANED: u64 = 2;
/// Twice the frame's number is added to this, and `KEPT` if the slot must wait for the consumer.
const PUBLISHED: u64 = 4;
const KEPT: u64 = 1;

/// What the consumer is told of a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    pub(crate) number: u64,
    pub(crate) latency: Nanos,
    pub(crate) gains: Gains,
}

struct Entry {
    slot: Slot,
    state: AtomicU64,
    latency: AtomicU64,
    gains: AtomicU64,
}

impl Entry {
    fn swap(&self, from: u64, to: u64) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }
}

/// One thread claims and publishes, and another borrows. Neither ever waits for the other.
pub(crate) struct Slots {
    pub(crate) layout: Arc<Layout>,
    entries: Vec<Entry>,
    /// The slot published last. The next job compares with its picture, so it is not claimed.
    newest: AtomicUsize,
    pub(crate) max_loans: usize,
}

pub(crate) struct AtLoanCap;

impl Slots {
    pub(crate) fn new(
        allocator: &Allocator,
        layout: Arc<Layout>,
        count: usize,
        max_loans: usize,
    ) -> Result<Self> {
        let entry = |_| {
            let slot = Slot::new(allocator, &layout)?;
            Ok(Entry {
                slot,
                state: AtomicU64::new(FREE),
                latency: AtomicU64::new(0),
                gains: AtomicU64::new(0),
            })
        };
        let entries = (0..count).map(entry).collect::<Result<_>>()?;
        Ok(Self { layout, entries, newest: AtomicUsize::new(usize::MAX), max_loans })
    }

    fn states(&self) -> impl Iterator<Item = (usize, u64)> {
        self.entries.iter().map(|entry| entry.state.load(SeqCst)).enumerate()
    }

    fn claimable(&self) -> Option<usize> {
        let newest = self.newest.load(Relaxed);
        self.states().position(|(index, state)| state == FREE && index != newest)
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
        let result = unsafe { slot.host_result(self.layout.place_of(Branch::Stats)?) }?;
        Some(bytemuck::pod_read_unaligned(&result[..size_of::<Totals>()]))
    }

    /// No slot can be claimed, and one is being kept for the consumer.
    pub(crate) fn is_held_up_by_kept_frames(&self) -> bool {
        self.claimable().is_none()
            && self.states().any(|(_, state)| state >= PUBLISHED && state & KEPT != 0)
    }

    /// For their signals alone.
    pub(crate) fn in_flight(&self) -> impl Iterator<Item = &Slot> {
        self.states()
            .filter(|&(_, state)| state == IN_FLIGHT)
            .map(|(index, _)| &self.entries[index].slot)
    }

    /// Lends the oldest published frame: a kept one, or else the newest.
    pub(crate) fn lend(self: &Arc<Self>) -> Result<Option<Loan>, AtLoanCap> {
        let oldest =
            || self.states().filter(|&(_, state)| state >= PUBLISHED).min_by_key(|&(_, s)| s);
        while let Some((index, state)) = oldest() {
            if self.states().filter(|&(_, state)| state == LOANED).count() >= self.max_loans {
                return Err(AtLoanCap);
            }
            // One pass can miss a frame that was published behind it, and see a later one.
            let entry = &self.entries[index];
            if oldest() == Some((index, state)) && entry.swap(state, LOANED) {
                let (number, latency) = ((state - PUBLISHED) / 2, entry.latency.load(SeqCst));
                let delivery = Delivery { number, latency, gains: Gains(entry.gains.load(SeqCst)) };
                return Ok(Some(Loan { slots: self.clone(), index, delivery }));
            }
        }
        Ok(None)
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

    /// Offers the results, and reclaims those that nobody took, unless they are to be kept.
    pub(crate) fn publish(self, delivery: Delivery, keep: bool) {
        let entry = &self.slots.entries[self.index];
        entry.latency.store(delivery.latency, SeqCst);
        entry.gains.store(delivery.gains.0, SeqCst);
        entry.state.store(PUBLISHED + 2 * delivery.number + u64::from(keep) * KEPT, SeqCst);
        self.slots.newest.store(self.index, Relaxed);
        for (index, state) in self.slots.states() {
            if index != self.index && state >= PUBLISHED && state & KEPT == 0 {
                self.slots.entries[index].swap(state, FREE);
            }
        }
    }

    /// Frees a slot whose work has ended, without offering its results.
    pub(crate) fn discard(self) {
        self.slots.entries[self.index].state.store(FREE, SeqCst);
    }
}

/// A slot that nothing writes to while this value lives. It may outlive the pipeline.
pub(crate) struct Loan {
    slots: Arc<Slots>,
    index: usize,
    pub(crate) delivery: Delivery,
}

impl Loan {
    fn slot(&self) -> &Slot {
        &self.slots.entries[self.index].slot
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.slots.layout
    }

    pub(crate) fn host_result(&self, branch: Branch) -> Option<&[u8]> {
        // SAFETY: a loaned slot is not claimed, and the slice cannot outlive the loan.
        unsafe { self.slot().host_result(self.layout().place_of(branch)?) }
    }

    /// Empty if the branch is off.
    pub(crate) fn copy_result(&self, branch: Branch) -> Result<Vec<u8>> {
        let place = self.layout().place_of(branch);
        // SAFETY: a loaned slot is not claimed.
        place.map_or(Ok(Vec::new()), |place| unsafe { self.slot().copy_result(place) })
    }

    pub(crate) fn copy_picture(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        // SAFETY: a loaned slot is not claimed.
        unsafe { self.slot().copy_picture(offset, length) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.slots.entries[self.index].state.store(FREE, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{FrameFormat, PixelFormat, TensorSpec};

    fn slots(count: usize, max_loans: usize) -> Arc<Slots> {
        let frame = FrameFormat::new(PixelFormat::Grey, (16, 16), None).unwrap();
        let layout = Layout::new(frame, &[Branch::Stats], TensorSpec::default(), 20).unwrap();
        Arc::new(Slots::new(&Allocator::Plain, Arc::new(layout), count, max_loans).unwrap())
    }

    fn publish(slots: &Slots, number: u64, keep: bool) -> Option<usize> {
        let claim = slots.claim()?;
        let index = claim.index;
        claim.publish(Delivery { number, latency: 0, gains: Gains::NEUTRAL }, keep);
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
        assert_eq!(lend(&slots).unwrap().delivery.number, 99);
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
        let numbers: Vec<_> =
            std::iter::from_fn(|| lend(&slots)).map(|l| l.delivery.number).collect();
        assert_eq!(numbers, [1, 3, 4, 5]);
    }

    #[test]
    fn a_slot_whose_work_never_finished_is_never_reused() {
        let slots = slots(3, 1);
        let lost = slots.claim().unwrap().index;
        assert!((0..10).all(|number| publish(&slots, number, false).unwrap() != lost));
    }

    #[test]
    fn a_ticket_is_never_zero() {
        let slots = slots(3, 1);
        let slot = &slots.entries[0].slot;
        slot.ticket.store(u32::MAX, Relaxed);
        assert_eq!(slot.next_ticket(), 1);
    }
}
