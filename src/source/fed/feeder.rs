//! The program's end of a fed source.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time::{self, Nanos, SECOND};
use crate::memory::HostBlock;
use crate::source::cadence::SharedCadence;
use crate::sys::event_count::EventCount;

pub(super) const EMPTY: u8 = 0;
pub(super) const OFFERED: u8 = 1;
pub(super) const TAKEN: u8 = 2;
/// A time further from now than this is on another clock.
const FURTHEST: Nanos = 60 * SECOND;

pub(super) struct Handoff {
    /// The frames are copied to it, unless they are read in place.
    pub(super) buffer: Option<HostBlock>,
    pub(super) frame_bytes: usize,
    pub(super) limit: u64,
    pub(super) state: AtomicU8,
    /// The address, the sequence number, the time of the capture, and that of the offer.
    pub(super) offer: [AtomicU64; 4],
    pub(super) total: AtomicU64,
    pub(super) lost: AtomicU64,
    pub(super) cadence: Arc<SharedCadence>,
    pub(super) has_feeder: AtomicBool,
    pub(super) stopped: AtomicBool,
    pub(super) closed: AtomicBool,
    pub(super) offered: EventCount,
    pub(super) returned: EventCount,
}

/// Feeds a [`Source::fed`](crate::Source::fed), from any thread. Dropping it ends that source.
///
/// Each frame has a `sequence` number, in which gaps count as lost frames, and the time at which it
/// was complete, on `CLOCK_MONOTONIC`; `None` is now. Latency counts from that time. Unless the source
/// is [triggered](crate::Source::triggered), the frames that are due while none is fed are missed too.
#[doc(alias = "appsrc")]
pub struct Feeder(pub(super) Arc<Handoff>);

impl Feeder {
    /// Copies a frame from host memory, and returns when it has had its fate.
    ///
    /// # Errors
    /// [`ErrorKind::Ended`] once the source has ended; others if the frame or its time is wrong.
    pub fn feed(
        &mut self,
        frame: &[u8],
        sequence: u64,
        complete_at: Option<Duration>,
    ) -> Result<()> {
        let Handoff { buffer, frame_bytes, state, .. } = &*self.0;
        let complete_at = moment(complete_at)?;
        let buffer = buffer.as_ref().ok_or_else(|| {
            Error::settings("this source reads frames in place: use feed_in_place, or Source::fed")
        })?;
        if frame.len() != *frame_bytes {
            return Err(Error::input(format!(
                "the frame has {} bytes, but this source's have {frame_bytes}: set its size, format and stride",
                frame.len()
            )));
        }
        if state.load(SeqCst) != EMPTY {
            return Err(ended());
        }
        // SAFETY: the backend reads the buffer only while it is on offer or taken, and there is one feeder.
        unsafe { buffer.bytes_unchecked_mut() }.copy_from_slice(frame);
        self.0.hand_over(buffer.address(), sequence, complete_at)
    }

    /// The same with no copy, for a [`Source::fed_in_place`](crate::Source::fed_in_place). `address` is
    /// the GPU's for device memory or for mapped host memory; on the CPU backend it is the host's.
    ///
    /// # Safety
    /// It is trusted that a whole frame lies there, that all writes to it have ended, and that it stays
    /// unchanged until this returns. After [`ErrorKind::Cuda`] it must stay until
    /// [`Live::stop`](crate::Live::stop) has returned, and for good if that tells of a hang.
    ///
    /// The GPU reads in aligned units of 16 bytes, so the memory must be readable from the multiple
    /// of 16 at or below the frame's start to the one at or above its end. The extra bytes affect no
    /// result, and may change meanwhile. They lie in the frame's own pages, so any mapping has them.
    pub unsafe fn feed_in_place(
        &mut self,
        address: u64,
        sequence: u64,
        complete_at: Option<Duration>,
    ) -> Result<()> {
        match (&self.0.buffer, address) {
            (Some(_), _) => Err(Error::settings(
                "this source copies its frames: use feed, or Source::fed_in_place",
            )),
            (_, 0) => Err(Error::input("the frame's address is null: give that of its first byte")),
            _ => self.0.hand_over(address, sequence, moment(complete_at)?),
        }
    }
}

fn ended() -> Error {
    Error::new(
        ErrorKind::Ended,
        "the source has ended, and takes no more frames: stopping the run says why",
    )
}

fn moment(given: Option<Duration>) -> Result<Nanos> {
    let now = time::now();
    match given.map_or(now, time::nanos) {
        given if given <= now + SECOND && now <= given + FURTHEST => Ok(given.min(now)),
        given => Err(Error::input(format!(
            "the frame's time is {} s, but CLOCK_MONOTONIC stands at {} s: convert it to that clock, or give none",
            given / SECOND,
            now / SECOND
        ))),
    }
}

impl Handoff {
    pub(super) fn request_stop(&self) {
        self.cadence.stop(time::now());
        self.stopped.store(true, SeqCst);
        self.offered.notify();
    }

    pub(super) fn swap(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    fn hand_over(&self, address: u64, sequence: u64, complete_at: Nanos) -> Result<()> {
        let values = [address, sequence, complete_at, time::now()];
        let before = self.total.load(SeqCst);
        self.offer.iter().zip(values).for_each(|(word, value)| word.store(value, SeqCst));
        if self.stopped.load(SeqCst) || !self.swap(EMPTY, OFFERED) {
            return Err(ended());
        }
        self.offered.notify();
        self.returned.wait_for(|| self.state.load(SeqCst) == EMPTY || self.closed.load(SeqCst));
        if self.swap(OFFERED, EMPTY) || self.state.load(SeqCst) == EMPTY {
            return if self.total.load(SeqCst) > before { Ok(()) } else { Err(ended()) };
        }
        match self.buffer {
            Some(_) => Err(ended()),
            None => Err(Error::new(
                ErrorKind::Cuda,
                "the run failed while the GPU had this frame, and may still read it: stopping it says why",
            )),
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.0.cadence.end(time::now());
        self.0.request_stop();
    }
}

impl std::fmt::Debug for Feeder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Feeder").finish_non_exhaustive()
    }
}
