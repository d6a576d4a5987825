//! Shares the frame thread's counters with other threads, through a sequence lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::FrameCounters;

const WORDS: usize = FrameCounters::WORDS;

/// A copy of [`FrameCounters`] that one thread writes without ever waiting. Any thread can read a
/// consistent snapshot.
#[derive(Default)]
pub(crate) struct SharedCounters {
    /// The sequence number, which is odd during a write.
    version: AtomicU64,
    words: [AtomicU64; WORDS],
    /// One more than the number of the last frame that was begun, or zero before the first.
    begun: AtomicU64,
}

impl SharedCounters {
    /// Notes that the frame thread has taken `frame`. This is a single store, because it adds to
    /// the frame's latency.
    pub(crate) fn begin(&self, frame: u64) {
        self.begun.store(frame + 1, Release);
    }

    /// Takes back a frame that was begun and will never be counted.
    pub(crate) fn forget_begun(&self) {
        self.begun.store(0, Release);
    }

    pub(crate) fn last_begun(&self) -> Option<u64> {
        self.begun.load(Acquire).checked_sub(1)
    }

    /// Returns the frame that has been begun but not yet counted, if there is one.
    pub(crate) fn frame_in_flight(&self) -> Option<u64> {
        self.read().unsettled(self.last_begun())
    }

    /// Stores a new snapshot. Only the frame thread may call this. It never blocks or allocates.
    pub(crate) fn publish(&self, counters: &FrameCounters) {
        let version = self.version.load(Relaxed);
        self.version.store(version + 1, Relaxed);
        // A reader that sees any of the new words must also see the odd version.
        fence(Release);
        let values: &[u64; WORDS] = bytemuck::cast_ref(counters);
        for (word, &value) in self.words.iter().zip(values) {
            word.store(value, Relaxed);
        }
        self.version.store(version + 2, Release);
    }

    /// Returns the latest snapshot. Sleeps briefly and retries if a write is in progress.
    pub(crate) fn read(&self) -> FrameCounters {
        loop {
            let version = self.version.load(Acquire);
            let values = self.words.each_ref().map(|word| word.load(Relaxed));
            fence(Acquire);
            if version.is_multiple_of(2) && self.version.load(Relaxed) == version {
                return bytemuck::cast(values);
            }
            // Sleep rather than yield: a yield would not let a writer of lower priority finish.
            std::thread::sleep(std::time::Duration::from_micros(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_never_sees_half_of_a_write() {
        let shared = SharedCounters::default();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for value in 1..200_000_u64 {
                    shared.publish(&bytemuck::cast([value; WORDS]));
                }
            });
            // The writer never waits, so this loop ends.
            while !writer.is_finished() {
                let words: [u64; WORDS] = bytemuck::cast(shared.read());
                assert_eq!(words, [words[0]; WORDS]);
            }
        });
    }
}
