//! The wait-free ring that carries each frame's record from a frame loop to the recorder.

use crate::timing::{FrameCounters, Record};

/// The ring's length. At 1000 frames a second, the recorder may fall four seconds behind.
pub(crate) const CAPACITY: usize = 4096;
pub(crate) const RING_BYTES: usize = CAPACITY * size_of::<CountedRecord>();

/// A frame's record, and the source's counters after that frame was counted.
pub(crate) type CountedRecord = (Record, FrameCounters);
pub(crate) type Producer = rtrb::Producer<CountedRecord>;
pub(crate) type Consumer = rtrb::Consumer<CountedRecord>;

/// Returns an empty ring whose pages have all been written once, so that no push has a page fault.
pub(crate) fn ring<T: Default>() -> (rtrb::Producer<T>, rtrb::Consumer<T>) {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(CAPACITY);
    while producer.push(T::default()).is_ok() {}
    while consumer.pop().is_ok() {}
    (producer, consumer)
}
