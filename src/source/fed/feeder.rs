//! The program's end of a fed source.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use super::handoff::{Handoff, Offer, OfferOutcome};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::time::{self, Nanos};

/// Feeds a [`Source::fed`](crate::Source::fed), from any thread. Dropping it ends that source.
///
/// Each frame has a `sequence` number, and numbers that are left out count as lost frames.
/// `complete_at` is the time at which the frame was complete, on `CLOCK_MONOTONIC`, or `None` for now.
/// Latency counts from that time. Unless the source is [triggered](crate::Source::triggered), the
/// frames that are due while none is fed count as missed too.
#[doc(alias = "appsrc")]
pub struct Feeder(pub(super) Arc<Handoff>);

impl Feeder {
    /// The size of one frame, with the padding of its rows.
    pub fn frame_bytes(&self) -> usize {
        self.0.frame_bytes
    }

    /// Whether the source is a [`Source::fed_in_place`](crate::Source::fed_in_place).
    pub fn is_in_place(&self) -> bool {
        self.0.buffer.is_none()
    }

    /// Copies a frame from host memory, and blocks until the pipeline has processed or skipped it.
    ///
    /// # Errors
    /// Returns [`ErrorKind::Ended`] once the source has ended, and another kind if the frame's length
    /// or its time is wrong.
    pub fn feed(
        &mut self,
        frame: &[u8],
        sequence: u64,
        complete_at: Option<Duration>,
    ) -> Result<()> {
        let Handoff { buffer, frame_bytes, .. } = &*self.0;
        let complete_at = checked_time(complete_at)?;
        let buffer = buffer.as_ref().ok_or_else(|| {
            Error::settings("this source reads frames in place: use feed_in_place, or Source::fed")
        })?;
        if frame.len() != *frame_bytes {
            return Err(Error::input(format!(
                "the frame has {} bytes, but this source's have {frame_bytes}: set its size, format and stride",
                frame.len()
            )));
        }
        if !self.0.is_empty() {
            return Err(ended_error());
        }
        // SAFETY: the backend reads the buffer only while a frame is offered or taken, and neither is
        // the case. Only a feeder can change that, and this is the only one.
        unsafe { buffer.bytes_unchecked_mut() }.copy_from_slice(frame);
        self.hand_over(buffer.address(), sequence, complete_at)
    }

    /// Like [`feed`](Self::feed), but with no copy, for a
    /// [`Source::fed_in_place`](crate::Source::fed_in_place). `address` is the GPU's address of device
    /// memory or of mapped host memory. On the CPU backend it is a host address.
    ///
    /// # Safety
    /// A whole frame must lie at `address`, all writes to it must have ended, and it must stay
    /// unchanged until this returns. After an [`ErrorKind::Cuda`] it must stay until
    /// [`Live::stop`](crate::Live::stop) has returned, and for ever if that reports a hang.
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
        if !self.is_in_place() {
            return Err(Error::settings(
                "this source copies its frames: use feed, or Source::fed_in_place",
            ));
        }
        if address == 0 {
            return Err(Error::input("the frame's address is null: give that of its first byte"));
        }
        self.hand_over(address, sequence, checked_time(complete_at)?)
    }

    fn hand_over(&self, address: u64, sequence: u64, complete_at: Nanos) -> Result<()> {
        let offer = Offer { address, sequence, complete_at, offered_at: time::now() };
        match self.0.offer_and_wait(offer) {
            OfferOutcome::Released => Ok(()),
            OfferOutcome::NeverReleased if self.is_in_place() => Err(Error::new(
                ErrorKind::Cuda,
                "the run failed while the GPU had this frame, and may still read it: stopping it says why",
            )),
            OfferOutcome::NeverReleased | OfferOutcome::Refused => Err(ended_error()),
        }
    }
}

fn ended_error() -> Error {
    Error::new(
        ErrorKind::Ended,
        "the source has ended, and takes no more frames: stopping the run says why",
    )
}

fn checked_time(complete_at: Option<Duration>) -> Result<Nanos> {
    complete_at.map_or_else(|| Ok(time::now()), time::checked_frame_time)
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.0.cadence.mark_ended(time::now());
        self.0.mark_stopped();
    }
}

impl std::fmt::Debug for Feeder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Feeder").finish_non_exhaustive()
    }
}
