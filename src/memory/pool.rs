//! The capture buffers that one thread fills and another reads. A buffer changes hands by one
//! compare-and-swap on a word that holds its state and its frame's number, so neither ever waits.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytemuck::{Pod, Zeroable};

use super::{Allocator, HostBlock};
use crate::base::error::Result;
use crate::base::time::Nanos;
use crate::image::RawSettings;

const FREE: u64 = 0;
const FILLING: u64 = 1;
const TAKEN: u64 = 2;
/// The frame's number is added to this.
const READY: u64 = 3;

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
    /// What it was saved with.
    pub(crate) saved: RawSettings,
    /// Of a pipe: the start and the end of its last gap, and 1 if this frame was due in that.
    pub(crate) last_gap: [Nanos; 2],
    pub(crate) is_overdue: u64,
    /// The rest are a decoded camera's, as in its `CapturedFrame`.
    pub(crate) sequence: u64,
    pub(crate) readout: Nanos,
    pub(crate) pending_since: Nanos,
    pub(crate) delivered_at: Nanos,
}

type Words<T> = [T; size_of::<Stamps>() / size_of::<u64>()];

struct Buffer {
    block: Arc<HostBlock>,
    state: AtomicU64,
    stamps: Words<AtomicU64>,
}

impl Buffer {
    /// The stamps may be a later frame's by now. Then a swap on this number fails.
    fn ready(&self) -> Option<(&Self, Stamps)> {
        let number = self.state.load(SeqCst).checked_sub(READY)?;
        let stamps = bytemuck::cast(self.stamps.each_ref().map(|word| word.load(SeqCst)));
        Some((self, Stamps { number, ..stamps }))
    }

    fn swap(&self, from: u64, to: u64) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }
}

/// Nothing is to be had now. The time alone will change that at `until`, if it is given.
#[derive(Debug, PartialEq)]
pub(crate) struct Shortage {
    pub(crate) until: Option<Nanos>,
}

pub(crate) struct Pool {
    buffers: Vec<Buffer>,
    /// Of the first frame that was taken back since the last `take`.
    overtaken_filled_at: AtomicU64,
}

impl Pool {
    /// One being read, one complete, and two filled ahead.
    pub(crate) const BUFFERS: usize = 4;

    pub(crate) fn new(allocator: &Allocator, frame_bytes: usize) -> Result<Self> {
        let buffer = |_| {
            let block = Arc::new(allocator.host(frame_bytes)?);
            Ok(Buffer { block, state: AtomicU64::new(FREE), stamps: Default::default() })
        };
        Ok(Self {
            buffers: (0..Self::BUFFERS).map(buffer).collect::<Result<_>>()?,
            overtaken_filled_at: AtomicU64::new(Nanos::MAX),
        })
    }

    /// For warming up, before any frame is captured.
    pub(crate) fn blocks_mut(&mut self) -> impl Iterator<Item = &mut HostBlock> {
        self.buffers.iter_mut().filter_map(|buffer| Arc::get_mut(&mut buffer.block))
    }

    fn ready(&self) -> impl Iterator<Item = (&Buffer, Stamps)> {
        self.buffers.iter().filter_map(Buffer::ready)
    }

    /// How many frames are ready, from that `number` on.
    pub(crate) fn ready_from(&self, number: u64) -> u64 {
        self.ready().filter(|(_, stamps)| stamps.number >= number).count() as u64
    }

    /// The number of the oldest frame that is ready.
    pub(crate) fn oldest(&self) -> Option<u64> {
        // One look could pass a buffer just before it is filled, and yet see the next frame.
        self.ready().next()?;
        self.ready().map(|(_, stamps)| stamps.number).min()
    }

    pub(crate) fn claim_free(&self) -> Option<Filling<'_>> {
        self.buffers.iter().find(|buffer| buffer.swap(FREE, FILLING)).map(Filling)
    }

    /// Takes back the oldest frame's buffer, once a newer frame is complete.
    pub(crate) fn claim_overtaken(&self, now: Nanos) -> Result<Filling<'_>, Shortage> {
        let (buffer, oldest) =
            self.ready().min_by_key(|(_, stamps)| stamps.number).ok_or(Shortage { until: None })?;
        let newer = self.ready().filter(|(_, stamps)| stamps.number > oldest.number);
        match newer.map(|(_, stamps)| stamps.complete_at).min() {
            Some(at) if at <= now && buffer.swap(READY + oldest.number, FILLING) => {
                self.overtaken_filled_at.fetch_min(oldest.filled_at, SeqCst);
                Ok(Filling(buffer))
            }
            until => Err(Shortage { until }),
        }
    }

    /// Takes the newest complete frame of those `wanted`, and frees all older ones.
    pub(crate) fn take(&self, wanted: Range<u64>, now: Nanos) -> Result<Taken, Shortage> {
        let offered = || self.ready().filter(|(_, stamps)| wanted.contains(&stamps.number));
        let complete = offered().filter(|(_, stamps)| stamps.complete_at <= now);
        let Some((buffer, stamps)) = complete.max_by_key(|(_, stamps)| stamps.number) else {
            return Err(Shortage { until: offered().map(|(_, stamps)| stamps.complete_at).min() });
        };
        if !buffer.swap(READY + stamps.number, TAKEN) {
            return Err(Shortage { until: Some(now) });
        }
        let mut oldest = stamps;
        let mut freed = 0;
        for (older, theirs) in self.ready().filter(|(_, theirs)| theirs.number < stamps.number) {
            older.swap(READY + theirs.number, FREE);
            oldest = if theirs.number < oldest.number { theirs } else { oldest };
            freed += 1;
        }
        if stamps.number > wanted.start {
            oldest.filled_at =
                oldest.filled_at.min(self.overtaken_filled_at.swap(Nanos::MAX, SeqCst));
        }
        let index = self.buffers.iter().take_while(|other| !std::ptr::eq(*other, buffer)).count();
        Ok(Taken { index, stamps, oldest, freed })
    }

    pub(crate) fn block(&self, taken: &Taken) -> &Arc<HostBlock> {
        &self.buffers[taken.index].block
    }

    pub(crate) fn release(&self, taken: Taken) {
        self.buffers[taken.index].state.store(FREE, SeqCst);
    }
}

/// A buffer that the source alone may touch.
pub(crate) struct Filling<'a>(&'a Buffer);

impl Filling<'_> {
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: only the holder of this value moves a buffer on from FILLING, and nobody else
        // touches it in that state.
        unsafe { self.0.block.bytes_unchecked_mut() }
    }

    pub(crate) fn publish(self, stamps: Stamps) {
        let words: Words<u64> = bytemuck::cast(stamps);
        self.0.stamps.iter().zip(words).for_each(|(word, value)| word.store(value, SeqCst));
        self.0.state.store(READY + stamps.number, SeqCst);
    }
}

/// A frame that nobody will write to. If it is dropped, its buffer is never filled again, which is
/// right when the GPU may still be reading it.
pub(crate) struct Taken {
    index: usize,
    pub(crate) stamps: Stamps,
    /// Of this frame and those that were freed in its favour. It was filled when the first frame
    /// since the last one taken was.
    pub(crate) oldest: Stamps,
    pub(crate) freed: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANY: Range<u64> = 0..u64::MAX;

    /// Frame `n` is complete at `100 * n`.
    fn publish(filling: Filling, number: u64) {
        filling.publish(Stamps { number, complete_at: 100 * number, ..Stamps::default() });
    }

    fn full_pool() -> Pool {
        let pool = Pool::new(&Allocator::Plain, 16).unwrap();
        (1..=4).for_each(|number| publish(pool.claim_free().unwrap(), number));
        pool
    }

    #[test]
    fn the_newest_complete_frame_is_taken_and_older_ones_are_freed() {
        let pool = full_pool();
        assert_eq!(pool.take(ANY, 99).err(), Some(Shortage { until: Some(100) }));
        let taken = pool.take(ANY, 350).unwrap();
        assert_eq!((taken.stamps.number, taken.oldest.complete_at, taken.freed), (3, 100, 2));
        assert_eq!(std::iter::from_fn(|| pool.claim_free()).count(), 2);
    }

    #[test]
    fn a_source_that_was_late_still_shows_after_it_has_caught_up() {
        let pool = Pool::new(&Allocator::Plain, 16).unwrap();
        for number in 1..=6 {
            let filling = pool.claim_free().or_else(|| pool.claim_overtaken(650).ok()).unwrap();
            filling.publish(Stamps {
                number,
                complete_at: 100 * number,
                filled_at: 640 + number,
                ..Stamps::default()
            });
        }
        assert_eq!(pool.take(ANY, 650).unwrap().oldest.filled_at, 641);
    }

    #[test]
    fn a_buffer_being_read_is_never_refilled() {
        let pool = full_pool();
        let taken = pool.take(ANY, 100).unwrap();
        assert_eq!(pool.claim_overtaken(299).err(), Some(Shortage { until: Some(300) }));
        for number in 5..50 {
            assert!(pool.claim_free().is_none());
            let mut filling = pool.claim_overtaken(100 * number).unwrap();
            assert_ne!(filling.bytes_mut().as_mut_ptr(), pool.block(&taken).as_ptr());
            publish(filling, number);
        }
        pool.release(taken);
        assert!(pool.claim_free().is_some());
    }
}
