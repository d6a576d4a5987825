//! The program's end of a fed source.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::handoff::{Handoff, Offer, OfferOutcome};
use super::releaser::PendingRelease;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::plural::count_of;
use crate::base::time::{self, Nanos};
use crate::memory::ExternalFrame;

/// Feeds a [`Source::fed`](crate::Source::fed), from any thread. Dropping it ends that source.
///
/// Each frame has a `sequence` number, and numbers that are left out count as lost frames.
/// `complete_at` is the time at which the frame was complete, on `CLOCK_MONOTONIC`, or `None` for now.
/// Latency counts from that time. Unless the source is [triggered](crate::Source::triggered), the
/// frames that are due while none is fed count as missed too.
#[doc(alias = "appsrc")]
pub struct Feeder {
    pub(super) handoff: Arc<Handoff>,
    pub(super) releaser: Sender<PendingRelease>,
}

impl Feeder {
    /// The size of one frame, with the padding of its rows.
    pub fn frame_bytes(&self) -> usize {
        self.handoff.format.frame_bytes()
    }

    /// Whether the source is a [`Source::fed_in_place`](crate::Source::fed_in_place).
    pub fn is_in_place(&self) -> bool {
        self.handoff.buffer.is_none()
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
        let frame_bytes = self.frame_bytes();
        let complete_at = checked_time(complete_at)?;
        let buffer = self.handoff.buffer.as_ref().ok_or_else(|| {
            Error::settings("this source reads frames in place: use feed_in_place, or Source::fed")
        })?;
        if frame.len() != frame_bytes {
            return Err(Error::input(format!(
                "the frame has {} bytes, but this source's have {frame_bytes}: set its size, format and stride",
                frame.len()
            )));
        }
        if !self.handoff.wait_until_empty() {
            return Err(ended_error());
        }
        // SAFETY: the backend reads the buffer only while a frame is offered or taken, and neither is
        // the case. Only a feeder can change that, and this is the only one.
        unsafe { buffer.bytes_unchecked_mut() }.copy_from_slice(frame);
        self.hand_over(ExternalFrame::contiguous(buffer.address()), sequence, complete_at)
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
        self.check_addresses(&[address])?;
        self.hand_over(ExternalFrame::contiguous(address), sequence, checked_time(complete_at)?)
    }

    /// Like [`feed_in_place`](Self::feed_in_place), but each plane has an address of its own, and the
    /// call does not wait for this frame. It waits only until the frame before has been read.
    ///
    /// `release` is called exactly once, when nothing will read the planes again: on a thread of the
    /// library's, or on this one if the frame is refused. Only if the GPU faults or hangs while it has
    /// the frame is `release` neither called nor dropped.
    ///
    /// The planes' strides are the source's [`stride`](crate::Source::stride) and
    /// [`chroma_stride`](crate::Source::chroma_stride).
    ///
    /// # Errors
    /// As for [`feed`](Self::feed), and if the planes are too few, too many or misaligned. They are
    /// aligned if they lie directly after one another, or if every address and stride is a multiple
    /// of 16.
    ///
    /// # Safety
    /// As for [`feed_in_place`](Self::feed_in_place), for each plane and until `release` is called.
    pub unsafe fn feed_planes(
        &mut self,
        planes: &[u64],
        sequence: u64,
        complete_at: Option<Duration>,
        release: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let offered = self
            .locate(planes)
            .and_then(|frame| self.offer(frame, sequence, checked_time(complete_at)?));
        let offer = match offered {
            Ok(offer) => offer,
            Err(error) => {
                release();
                return Err(error);
            }
        };
        let handoff = self.handoff.clone();
        // If the releaser has ended, the error holds the callback, and dropping it runs that here.
        let _ = self.releaser.send(PendingRelease {
            handoff,
            offer,
            callback: Some(Box::new(release)),
        });
        self.handoff.callback_queued.notify();
        Ok(())
    }

    fn check_addresses(&self, addresses: &[u64]) -> Result<()> {
        if !self.is_in_place() {
            return Err(Error::settings(
                "this source copies its frames: use feed, or Source::fed_in_place",
            ));
        }
        if addresses.contains(&0) {
            return Err(Error::input("the frame's address is null: give that of its first byte"));
        }
        Ok(())
    }

    fn locate(&self, addresses: &[u64]) -> Result<ExternalFrame> {
        self.check_addresses(addresses)?;
        let format = &self.handoff.format;
        let planes = format.planes();
        if addresses.len() != planes.len() {
            return Err(Error::input(format!(
                "the frame has {}, but {} has {}: give an address for each, or set the source's format",
                count_of(addresses.len() as u64, "plane"),
                format.pixels,
                planes.len()
            )));
        }
        ExternalFrame::of_planes(addresses, planes).map_err(|index| {
            Error::input(format!(
                "plane {index} is not aligned as the first is: make each plane's address and stride \
                 a multiple of 16"
            ))
        })
    }

    fn offer(&self, frame: ExternalFrame, sequence: u64, complete_at: Nanos) -> Result<u64> {
        let offer = Offer { frame, sequence, complete_at, offered_at: time::now() };
        self.handoff.offer(offer).ok_or_else(ended_error)
    }

    fn hand_over(&self, frame: ExternalFrame, sequence: u64, complete_at: Nanos) -> Result<()> {
        let offer = self.offer(frame, sequence, complete_at)?;
        match self.handoff.wait_for_outcome(offer) {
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
        // A frame that was fed by its planes may not have been taken yet.
        self.handoff.wait_until_empty();
        self.handoff.cadence.mark_ended(time::now());
        self.handoff.mark_stopped();
    }
}

impl std::fmt::Debug for Feeder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Feeder").finish_non_exhaustive()
    }
}
