//! The ownership of slots, from the frame thread's side. `loan.rs` has the consumer's side.
//!
//! ```text
//! free ─► in flight ─► published ─► loaned ─► free
//!             │            └─► free, if a newer frame comes first
//!             └─ stays in flight for good if its work never finishes
//! ```
//!
//! In any state a slot can also be *pinned*, by a loan of an early result, a retained loan or a loan
//! for copying.
//! The frame thread does not claim a pinned slot.
//!
//! `tests/loom` compiles this file too; see `docs/dev/ordering.md`.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytemuck::{Pod, Zeroable};

use super::block::Allocator;
use super::slot::Slot;
use crate::base::error::Result;
use crate::base::span::MAX_STAGES;
use crate::base::time::Nanos;
use crate::image::Gains;
use crate::plan::Layout;
use crate::sys::sync::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

// The values of `Entry::state`.
pub(super) const FREE: u64 = 0;
const IN_FLIGHT: u64 = 1;
pub(super) const LOANED: u64 = 2;
/// A published slot's state is `PUBLISHED + 2 * frame number`, plus `KEPT` if it applies. So an
/// older frame has a lower state, and a compare-and-swap cannot take one frame for another.
const PUBLISHED: u64 = 4;
/// The frame waits for the consumer, even when a newer one is published.
const KEPT: u64 = 1;

pub(super) fn is_published(state: u64) -> bool {
    state >= PUBLISHED
}

pub(super) fn published_state(number: u64, is_kept: bool) -> u64 {
    PUBLISHED + 2 * number + u64::from(is_kept) * KEPT
}

fn is_kept(state: u64) -> bool {
    is_published(state) && state & KEPT != 0
}

/// The facts about a frame that the consumer gets with its results.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FrameMeta {
    pub(crate) number: u64,
    pub(crate) sequence: u64,
    /// How many earlier frames had results.
    pub(crate) results_before: u64,
    pub(crate) complete_at: Nanos,
    pub(crate) readout: Nanos,
    pub(crate) latency: Nanos,
    pub(crate) gains: Gains,
}

impl FrameMeta {
    /// Returns the source's stamp.
    pub(crate) fn stamp(&self) -> Nanos {
        self.complete_at.saturating_sub(self.readout)
    }
}

const META_WORDS: usize = size_of::<FrameMeta>() / size_of::<u64>();

/// A slot, and the atomics that say who owns it.
pub(super) struct Entry {
    pub(super) slot: Slot,
    pub(super) state: AtomicU64,
    meta: [AtomicU64; META_WORDS],
    /// The early results of the frame in flight: `frame number << MAX_STAGES`, plus a bit for each
    /// stage that is on offer. Zero means that there are none.
    pub(super) early_offer: AtomicU64,
    /// The number of loans of early results, and of retained loans.
    pub(super) early_pins: AtomicU32,
    /// The number of loans for copying.
    pub(super) copy_pins: AtomicU32,
}

impl Entry {
    fn new(slot: Slot) -> Self {
        Self {
            slot,
            state: AtomicU64::new(FREE),
            meta: Default::default(),
            early_offer: AtomicU64::new(0),
            early_pins: AtomicU32::new(0),
            copy_pins: AtomicU32::new(0),
        }
    }

    /// Changes the state to `to` if it is `from`, and returns whether it was.
    pub(super) fn transition(&self, from: u64, to: u64) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    fn is_pinned(&self) -> bool {
        let early_pins = self.early_pins.load(SeqCst);
        let copy_pins = self.copy_pins.load(SeqCst);
        early_pins + copy_pins > 0
    }

    /// These stores can be relaxed, because the store that offers the slot comes after them.
    fn store_meta(&self, meta: FrameMeta) {
        let values: [u64; META_WORDS] = bytemuck::cast(meta);
        for (word, value) in self.meta.iter().zip(values) {
            word.store(value, Relaxed);
        }
    }

    pub(super) fn load_meta(&self) -> FrameMeta {
        bytemuck::cast(self.meta.each_ref().map(|word| word.load(Relaxed)))
    }
}

/// All the slots of one source. The frame thread claims and publishes them, and other threads
/// borrow them. No method but `new` blocks or allocates.
pub(crate) struct Slots {
    pub(crate) layout: Arc<Layout>,
    pub(crate) allocator: Allocator,
    pub(super) entries: Vec<Entry>,
    /// The index of the slot published last, or `usize::MAX` before the first. The next job
    /// compares its picture with this slot's, so this slot is never claimed.
    pub(super) newest: AtomicUsize,
    pub(crate) max_loans: usize,
    /// The number of loans that the consumer has given back, but that its GPU work still reads.
    pub(super) draining: AtomicU32,
    untaken: AtomicU64,
    /// How many results can be on offer at once, if they wait for the other frames of their set.
    set_depth: Option<usize>,
    /// Set while the live page waits for a frame that has its RGB.
    pub(crate) is_rgb_wanted: AtomicBool,
    /// Set while the consumer wants the planes that are written on request.
    pub(crate) are_pictures_wanted: AtomicBool,
}

impl Slots {
    pub(crate) fn new(
        allocator: &Allocator,
        layout: Arc<Layout>,
        count: usize,
        max_loans: usize,
    ) -> Result<Self> {
        let mut entries = Vec::with_capacity(count);
        for _ in 0..count {
            entries.push(Entry::new(Slot::new(allocator, &layout)?));
        }
        Ok(Self {
            layout,
            allocator: allocator.clone(),
            entries,
            newest: AtomicUsize::new(usize::MAX),
            max_loans,
            draining: AtomicU32::new(0),
            untaken: AtomicU64::new(0),
            set_depth: None,
            is_rgb_wanted: AtomicBool::new(false),
            are_pictures_wanted: AtomicBool::new(false),
        })
    }

    /// With a depth, the newest so many results stay on offer, to be lent by their number. Whoever
    /// matches them into sets then counts the untaken ones.
    pub(crate) fn with_set_depth(self, set_depth: Option<usize>) -> Self {
        Self { set_depth, ..self }
    }

    /// Returns each slot's index and state. The states are loaded one by one, not as a snapshot.
    pub(super) fn states(&self) -> impl Iterator<Item = (usize, u64)> {
        self.entries.iter().map(|entry| entry.state.load(SeqCst)).enumerate()
    }

    fn find_claimable(&self) -> Option<usize> {
        let newest = self.newest.load(Relaxed);
        self.states().position(|(index, state)| {
            state == FREE && index != newest && !self.entries[index].is_pinned()
        })
    }

    /// Claims a free slot for the next job, if there is one. Only the frame thread may call it.
    pub(crate) fn claim(&self) -> Option<InFlight<'_>> {
        let index = self.find_claimable()?;
        // No other thread moves a slot on from `FREE`, so a plain store is enough.
        self.entries[index].state.store(IN_FLIGHT, Relaxed);
        Some(InFlight { slots: self, index })
    }

    /// Returns the slot published last. Only the frame thread may call it.
    pub(super) fn newest_slot(&self) -> Option<&Slot> {
        let entry = self.entries.get(self.newest.load(Relaxed))?;
        Some(&entry.slot)
    }

    /// Returns whether no slot can be claimed while one is being kept for the consumer.
    pub(crate) fn is_held_up_by_kept_frames(&self) -> bool {
        self.find_claimable().is_none() && self.states().any(|(_, state)| is_kept(state))
    }

    /// Returns how many frames' results were replaced by newer ones before the consumer took them.
    pub(crate) fn untaken(&self) -> u64 {
        self.untaken.load(SeqCst)
    }

    pub(crate) fn count_untaken(&self) {
        self.untaken.fetch_add(1, SeqCst);
    }

    /// Returns the index and the state of the oldest published slot.
    pub(super) fn oldest_published(&self) -> Option<(usize, u64)> {
        self.states().filter(|&(_, state)| is_published(state)).min_by_key(|&(_, state)| state)
    }

    /// Returns the slots that are in flight. The caller may read only their signals.
    pub(crate) fn in_flight(&self) -> impl Iterator<Item = &Slot> {
        self.states()
            .filter(|&(_, state)| state == IN_FLIGHT)
            .map(|(index, _)| &self.entries[index].slot)
    }
}

/// A claimed slot, which only the backend may write to. If this value is dropped, the slot is
/// never used again, since the GPU may still be writing to it.
pub(crate) struct InFlight<'a> {
    slots: &'a Slots,
    pub(super) index: usize,
}

impl InFlight<'_> {
    fn entry(&self) -> &Entry {
        &self.slots.entries[self.index]
    }

    pub(crate) fn slot(&self) -> &Slot {
        &self.entry().slot
    }

    /// Returns the last frame's slot, which nothing writes to until this one is published.
    pub(crate) fn previous(&self) -> Option<&Slot> {
        self.slots.newest_slot()
    }

    /// Offers the result of a stage that is done, ahead of the other stages. Any thread may call it.
    pub(crate) fn offer_early(&self, stage: usize, meta: FrameMeta) {
        let entry = self.entry();
        entry.store_meta(meta);
        entry.early_offer.fetch_or(meta.number << MAX_STAGES | 1 << stage, SeqCst);
    }

    /// Offers all the results to the consumer. With `keep`, a newer frame does not replace them.
    pub(crate) fn publish(self, meta: FrameMeta, keep: bool) {
        let entry = self.entry();
        entry.early_offer.store(0, SeqCst);
        entry.store_meta(meta);
        entry.state.store(published_state(meta.number, keep), SeqCst);
        self.slots.newest.store(self.index, SeqCst);
        match self.slots.set_depth {
            Some(depth) => self.free_slot_beyond(depth),
            None => self.free_outdated_slots(),
        }
    }

    /// Frees the oldest frame if more than `depth` are on offer. If the consumer has just taken that
    /// one, there are no longer too many.
    fn free_slot_beyond(&self, depth: usize) {
        // The oldest is found first, so that a loan in between cannot make a newer one the oldest.
        let oldest = self.slots.oldest_published();
        let on_offer = self.slots.states().filter(|&(_, state)| is_published(state)).count();
        if let Some((index, state)) = oldest.filter(|_| on_offer > depth) {
            self.slots.entries[index].transition(state, FREE);
        }
    }

    /// Frees the older frames that the consumer has not taken, unless they are kept.
    fn free_outdated_slots(&self) {
        for (index, state) in self.slots.states() {
            let is_outdated = index != self.index && is_published(state) && !is_kept(state);
            if is_outdated && self.slots.entries[index].transition(state, FREE) {
                self.slots.count_untaken();
            }
        }
    }

    /// Frees a slot whose work has ended, without offering its results.
    pub(crate) fn discard(self) {
        self.entry().state.store(FREE, SeqCst);
    }
}
