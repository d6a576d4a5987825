//! One frame's picture, results and signals.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::{Allocator, DeviceBlock, HostBlock};
use crate::base::error::Result;
use crate::base::span::MAX_STAGES;
use crate::plan::{DevicePicture, Geometry, Layout};
use crate::plan::{GUARD, OutputRegion, Signal};

pub(crate) struct Slot {
    pub(crate) picture: DeviceBlock,
    pub(crate) results: HostBlock,
    /// Counted for each slot, so that a done word left from any earlier frame never matches.
    pub(super) ticket: AtomicU32,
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
        for (on_device, at, bytes) in layout.presets() {
            match on_device {
                true => picture.write(at, &bytes)?,
                false => results.bytes_mut()[at..][..bytes.len()].copy_from_slice(&bytes),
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
        let signal = &self.signals()[stage];
        let ticket = self.ticket.load(Relaxed);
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
    /// No job may write to that result while the slice lives.
    pub(crate) unsafe fn host_result(&self, region: &OutputRegion) -> Option<&[u8]> {
        // SAFETY: the layout has it inside the block, and the caller rules out writers.
        (!region.on_device).then(|| unsafe {
            std::slice::from_raw_parts(
                self.results.as_ptr().add(region.bytes.start),
                region.bytes.len(),
            )
        })
    }

    /// Where the backend has a branch's result.
    pub(crate) fn address_of(&self, region: &OutputRegion) -> u64 {
        (if region.on_device { self.picture.address() } else { self.results.address() })
            + region.bytes.start as u64
    }

    pub(crate) fn device_picture(
        &self,
        Geometry { width, height, pitch, rgb_offset }: Geometry,
    ) -> DevicePicture {
        let luma = self.picture.address();
        DevicePicture { width, height, pitch, luma, rgb: luma + u64::from(rgb_offset) }
    }

    /// # Safety
    /// No job may be writing to the slot.
    pub(crate) unsafe fn is_overrun(&self, region: &OutputRegion) -> bool {
        // SAFETY: the caller rules out writers.
        region.guards().any(|at| unsafe { self.results.bytes() }[at..][..GUARD.len()] != GUARD)
    }

    /// `to` has the result's length.
    ///
    /// # Safety
    /// No job may be writing to that result.
    pub(crate) unsafe fn copy_result(&self, region: &OutputRegion, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller rules out writers.
        unsafe {
            match self.host_result(region) {
                Some(bytes) => to.copy_from_slice(bytes),
                None => self.picture.read(region.bytes.start, to)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// No job may be writing to that range.
    pub(crate) unsafe fn copy_picture(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut copy = vec![0; length];
        // SAFETY: the caller rules out writers.
        unsafe { self.picture.read(offset, &mut copy) }?;
        Ok(copy)
    }
}
