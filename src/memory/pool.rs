//! The capture pool: buffers that a source's thread fills and the frame thread reads.
//!
//! ```text
//! free ─► filling ─► ready ─► taken ─► free
//!            ▲         ├─► free, if a newer frame is taken
//!            └─────────┘ if no buffer is free and a newer frame is complete
//! ```
//!
//! A buffer changes hands by one compare-and-swap on a word that holds both its state and its
//! frame's number, so neither thread ever waits for the other.
//!
//! `tests/loom` compiles this file too; see `docs/dev/ordering.md`.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use bytemuck::{Pod, Zeroable};

use super::block::{Allocator, HostBlock};
use crate::base::error::Result;
use crate::base::time::Nanos;
use crate::image::RawSettings;
use crate::sys::sync::{Arc, AtomicU64, fence};

// The values of `Buffer::state`.
const FREE: u64 = 0;
const FILLING: u64 = 1;
const TAKEN: u64 = 2;
/// A ready buffer's state is `READY + frame number`.
const READY: u64 = 3;

/// The times and counts that a source publishes with each frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stamps {
    pub(crate) number: u64,
    /// When the frame counts as complete. A file's frames are filled before then.
    pub(crate) complete_at: Nanos,
    pub(crate) filled_at: Nanos,
    /// How many earlier frames were never delivered.
    pub(crate) lost_before: u64,
    pub(crate) corrupt_before: u64,
    /// For a saved raw frame, the settings that it was saved with.
    pub(crate) saved: RawSettings,
    /// For a pipe, the start and the end of its last gap.
    pub(crate) last_gap: [Nanos; 2],
    /// For a pipe, 1 if this frame was due during that gap.
    pub(crate) is_overdue: u64,
    /// An `ExternalFrame` that is read in place of the buffer, or zeros.
    pub(crate) external: [u64; 3],
    // The remaining fields are for a frame that a helper thread took from a camera or from GStreamer.
    /// The `Activity` of that thread between `delivered_at` and `filled_at`.
    pub(crate) helper_activity: u64,
    pub(crate) sequence: u64,
    pub(crate) readout: Nanos,
    pub(crate) pending_since: Nanos,
    pub(crate) delivered_at: Nanos,
}

const STAMP_WORDS: usize = size_of::<Stamps>() / size_of::<u64>();

struct Buffer {
    block: Arc<HostBlock>,
    state: AtomicU64,
    stamps: [AtomicU64; STAMP_WORDS],
}

impl Buffer {
    /// Returns the frame's stamps if the buffer is ready.
    ///
    /// The source may refill the buffer meanwhile, and then the stamps are partly a later frame's.
    /// Their number is always the earlier frame's, so a transition from that number fails.
    fn ready_stamps(&self) -> Option<Stamps> {
        let number = self.state.load(SeqCst).checked_sub(READY)?;
        let stamps = bytemuck::cast(self.stamps.each_ref().map(|word| word.load(SeqCst)));
        Some(Stamps { number, ..stamps })
    }

    /// Changes the state to `to` if it is `from`, and returns whether it was.
    fn transition(&self, from: u64, to: u64) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }
}

/// No buffer or frame is available yet.
#[derive(Debug, PartialEq)]
pub(crate) struct Shortage {
    /// When to try again, if one will become available through the passing of time alone.
    pub(crate) until: Option<Nanos>,
}

/// The capture buffers of one source. No method but `new` blocks or allocates.
pub(crate) struct Pool {
    buffers: Vec<Buffer>,
    /// The `filled_at` of the first frame that the source has reclaimed since the last `take`, or
    /// `Nanos::MAX`.
    overtaken_filled_at: AtomicU64,
}

impl Pool {
    /// Enough for one frame being read, one that is complete, and two that are filled ahead.
    pub(crate) const BUFFERS: usize = 4;

    pub(crate) fn new(allocator: &Allocator, frame_bytes: usize) -> Result<Self> {
        let mut buffers = Vec::with_capacity(Self::BUFFERS);
        for _ in 0..Self::BUFFERS {
            let block = Arc::new(allocator.host(frame_bytes)?);
            buffers.push(Buffer { block, state: AtomicU64::new(FREE), stamps: Default::default() });
        }
        Ok(Self { buffers, overtaken_filled_at: AtomicU64::new(Nanos::MAX) })
    }

    /// Returns the buffers' memory, for the warm-up to use before any frame is captured.
    pub(crate) fn blocks_mut(&mut self) -> impl Iterator<Item = &mut HostBlock> {
        self.buffers.iter_mut().filter_map(|buffer| Arc::get_mut(&mut buffer.block))
    }

    /// Returns the index and the stamps of each ready buffer. They are loaded one by one, not as a
    /// snapshot.
    fn ready(&self) -> impl Iterator<Item = (usize, Stamps)> {
        let buffers = self.buffers.iter().enumerate();
        buffers.filter_map(|(index, buffer)| Some((index, buffer.ready_stamps()?)))
    }

    /// Returns how many ready frames have this `number` or a later one.
    pub(crate) fn ready_from(&self, number: u64) -> u64 {
        self.ready().filter(|(_, stamps)| stamps.number >= number).count() as u64
    }

    /// Returns the number of the oldest ready frame.
    pub(crate) fn oldest(&self) -> Option<u64> {
        // One scan can pass a buffer just before it is filled, and yet see the next frame. A scan
        // that starts after any frame has been seen cannot miss the oldest.
        self.ready().next()?;
        self.ready().map(|(_, stamps)| stamps.number).min()
    }

    /// Claims a free buffer for the source to fill.
    pub(crate) fn claim_free(&self) -> Option<Filling<'_>> {
        let index = self.buffers.iter().position(|buffer| buffer.transition(FREE, FILLING))?;
        Some(Filling { buffer: &self.buffers[index], index })
    }

    /// Returns whether nothing uses the buffer with this [`Filling::index`].
    pub(crate) fn is_free(&self, index: usize) -> bool {
        self.buffers[index].state.load(SeqCst) == FREE
    }

    /// Frees every frame that has not been taken.
    pub(crate) fn discard_ready(&self) {
        for (index, stamps) in self.ready() {
            self.buffers[index].transition(READY + stamps.number, FREE);
        }
    }

    /// Reclaims the oldest frame's buffer for the source, provided that a newer frame is complete.
    pub(crate) fn claim_overtaken(&self, now: Nanos) -> Result<Filling<'_>, Shortage> {
        let Some((index, oldest)) = self.ready().min_by_key(|(_, stamps)| stamps.number) else {
            return Err(Shortage { until: None });
        };
        let newer = self.ready().filter(|(_, stamps)| stamps.number > oldest.number);
        let overtaken_at = newer.map(|(_, stamps)| stamps.complete_at).min();
        let is_overtaken = overtaken_at.is_some_and(|moment| moment <= now);
        let buffer = &self.buffers[index];
        if !is_overtaken || !buffer.transition(READY + oldest.number, FILLING) {
            return Err(Shortage { until: overtaken_at });
        }
        self.overtaken_filled_at.fetch_min(oldest.filled_at, SeqCst);
        Ok(Filling { buffer, index })
    }

    /// Takes the newest complete frame whose number is `wanted`, and frees all older frames. Only
    /// the frame thread may call it.
    pub(crate) fn take(&self, wanted: Range<u64>, now: Nanos) -> Result<Taken, Shortage> {
        let candidates = || self.ready().filter(|(_, stamps)| wanted.contains(&stamps.number));
        let complete = candidates().filter(|(_, stamps)| stamps.complete_at <= now);
        let Some((index, stamps)) = complete.max_by_key(|(_, stamps)| stamps.number) else {
            let until = candidates().map(|(_, stamps)| stamps.complete_at).min();
            return Err(Shortage { until });
        };
        if !self.buffers[index].transition(READY + stamps.number, TAKEN) {
            // The source has just reclaimed this frame, so a newer one is complete.
            return Err(Shortage { until: Some(now) });
        }
        let mut taken = Taken { index, stamps, oldest: stamps, freed: 0 };
        self.free_older_frames(&mut taken);
        if stamps.number > wanted.start {
            let overtaken_filled_at = self.overtaken_filled_at.swap(Nanos::MAX, SeqCst);
            taken.oldest.filled_at = taken.oldest.filled_at.min(overtaken_filled_at);
        }
        Ok(taken)
    }

    /// Frees the ready frames that are older than `taken`, and notes them in it.
    fn free_older_frames(&self, taken: &mut Taken) {
        let number = taken.stamps.number;
        for (index, older) in self.ready().filter(|(_, stamps)| stamps.number < number) {
            // If this fails, the source has reclaimed the buffer, which is as good.
            self.buffers[index].transition(READY + older.number, FREE);
            if older.number < taken.oldest.number {
                taken.oldest = older;
            }
            taken.freed += 1;
        }
    }

    /// Returns the memory of a frame that has been taken.
    pub(crate) fn block(&self, taken: &Taken) -> &Arc<HostBlock> {
        &self.buffers[taken.index].block
    }

    /// Gives a frame's buffer back to the source. Nothing may be reading it any more.
    pub(crate) fn release(&self, taken: Taken) {
        self.buffers[taken.index].state.store(FREE, SeqCst);
    }
}

/// A buffer that only the source may access.
pub(crate) struct Filling<'a> {
    buffer: &'a Buffer,
    index: usize,
}

impl Filling<'_> {
    /// Returns the buffer's position in its pool.
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Frees the buffer without publishing a frame.
    pub(crate) fn cancel(self) {
        self.buffer.transition(FILLING, FREE);
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: only the holder of this value moves a buffer on from `FILLING`, and no other
        // thread accesses its memory in that state.
        unsafe { self.buffer.block.bytes_unchecked_mut() }
    }

    /// Offers the frame to the frame thread.
    pub(crate) fn publish(self, stamps: Stamps) {
        let values: [u64; STAMP_WORDS] = bytemuck::cast(stamps);
        for (word, value) in self.buffer.stamps.iter().zip(values) {
            word.store(value, SeqCst);
        }
        self.buffer.state.store(READY + stamps.number, SeqCst);
    }
}

/// A frame that nothing writes to until it is released. If this value is dropped instead, its
/// buffer is never filled again, which is right when the GPU may still be reading it.
pub(crate) struct Taken {
    index: usize,
    pub(crate) stamps: Stamps,
    /// The stamps of the oldest among this frame and those that were freed in its favour. Its
    /// `filled_at` also takes in the frames that the source has reclaimed since the last `take`.
    pub(crate) oldest: Stamps,
    /// How many older frames were freed in favour of this one.
    pub(crate) freed: u64,
}

/// Returns whether another thread still holds a capture buffer, and so may be reading it.
pub(crate) fn is_shared(block: &Arc<HostBlock>) -> bool {
    let is_shared = Arc::strong_count(block) > 1;
    // The count is loaded relaxed. The fence orders the other thread's reads, which came before it
    // dropped its reference, before the buffer's next use.
    fence(Acquire);
    is_shared
}
