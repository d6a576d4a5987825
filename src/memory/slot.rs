//! A slot: the memory for one frame's picture, results and signals.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::block::{Allocator, DeviceBlock, HostBlock};
use super::ticket::{StageState, Ticket};
use crate::base::error::Result;
use crate::base::span::MAX_STAGES;
use crate::plan::{DevicePicture, GUARD, Geometry, Layout, OutputRegion, Signal};

pub(crate) struct Slot {
    /// The unpacked picture, followed by any results that stay on the device.
    pub(crate) picture: DeviceBlock,
    /// Each stage's signal, followed by the results that the host reads.
    pub(crate) results: HostBlock,
    ticket: Ticket,
}

impl Slot {
    pub(crate) fn new(allocator: &Allocator, layout: &Layout) -> Result<Self> {
        let mut picture = allocator.device(layout.picture_bytes)?;
        let mut results = allocator.host(layout.result_bytes)?;
        for preset in layout.presets() {
            preset.write_with(|offset, bytes| {
                if preset.on_device {
                    return picture.write(offset, bytes);
                }
                results.bytes_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
                Ok(())
            })?;
        }
        Ok(Self { picture, results, ticket: Ticket::default() })
    }

    /// Starts a new job in this slot, and returns its ticket.
    pub(crate) fn next_ticket(&self, requests_rgb: bool) -> u32 {
        let ticket = self.ticket.advance();
        if requests_rgb { self.ticket.request_rgb() } else { ticket }
    }

    /// Returns whether the last job wrote the picture's RGB.
    pub(crate) fn has_rgb(&self, layout: &Layout) -> bool {
        let routing = layout.routing;
        routing.writes_rgb && (!routing.is_rgb_on_request || self.ticket.is_rgb_requested())
    }

    /// Returns the offset of the distorted picture, if the last job wrote one.
    pub(crate) fn distorted_offset(&self, layout: &Layout) -> Option<u32> {
        layout.distorted_offset().filter(|_| self.ticket.is_rgb_requested())
    }

    pub(crate) fn signals(&self) -> &[Signal; MAX_STAGES] {
        // SAFETY: the layout puts the signals at the start of the block, which is page-aligned, and
        // they are atomics, which others may write at any time.
        unsafe { &*self.results.as_ptr().cast() }
    }

    /// Returns whether all of `stages` are done, in which case their results may be read. See
    /// [`Ticket::acquire_results`].
    #[inline]
    pub(crate) fn acquire_results(&self, stages: Range<usize>) -> bool {
        self.ticket.acquire_results(&self.signals()[stages])
    }

    /// Returns a stage's progress, for diagnosis. To read its results, use
    /// [`acquire_results`](Self::acquire_results) instead.
    pub(crate) fn state_of(&self, stage: usize) -> StageState {
        self.ticket.state_of(&self.signals()[stage])
    }

    /// Returns three times for each stage of the last job, on the backend's clock: when the stage
    /// started, when its last block started, and when it ended.
    pub(crate) fn stamps(&self) -> impl Iterator<Item = [u64; 3]> {
        self.signals().iter().map(|signal| {
            [
                signal.started_at.load(Relaxed),
                signal.last_block_at.load(Relaxed),
                signal.ended_at.load(Relaxed),
            ]
        })
    }

    /// Returns a branch's result in place, or `None` if it is in device memory.
    ///
    /// # Safety
    /// No job may write to that result while the slice lives.
    pub(crate) unsafe fn host_result(&self, region: &OutputRegion) -> Option<&[u8]> {
        if region.on_device {
            return None;
        }
        // SAFETY: the layout puts the region inside the block, and the caller rules out writers.
        unsafe {
            let start = self.results.as_ptr().add(region.bytes.start);
            Some(std::slice::from_raw_parts(start, region.bytes.len()))
        }
    }

    /// Returns the backend's address of a branch's result.
    pub(crate) fn address_of(&self, region: &OutputRegion) -> u64 {
        let block = if region.on_device { self.picture.address() } else { self.results.address() };
        block + region.bytes.start as u64
    }

    /// Returns the picture, whose addresses are zero unless the layout keeps it.
    pub(crate) fn device_picture(&self, layout: &Layout) -> DevicePicture {
        let Geometry { width, height, pitch, rgb_offset } = layout.geometry;
        let address_of = |offset: u32| {
            if layout.keeps_picture { self.picture.address() + u64::from(offset) } else { 0 }
        };
        DevicePicture { width, height, pitch, luma: address_of(0), rgb: address_of(rgb_offset) }
    }

    /// Returns whether a custom branch has overwritten the guard bytes around its result.
    ///
    /// # Safety
    /// No job may be writing to the slot.
    pub(crate) unsafe fn is_overrun(&self, region: &OutputRegion) -> bool {
        region.guards().any(|offset| {
            // SAFETY: the caller rules out writers.
            let results = unsafe { self.results.bytes() };
            results[offset..][..GUARD.len()] != GUARD
        })
    }

    /// Copies a branch's result into `to`, which must have the result's length.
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

    /// Returns a range of the picture block, or `None` if that is on a GPU.
    ///
    /// # Safety
    /// No job may be writing to that range while the result lives.
    pub(super) unsafe fn picture_in_place(&self, offset: usize, length: usize) -> Option<&[u8]> {
        let DeviceBlock::Plain(block) = &self.picture else { return None };
        // SAFETY: the layout puts the range inside the block, and the caller rules out writers.
        Some(unsafe { std::slice::from_raw_parts(block.as_ptr().add(offset), length) })
    }

    /// Returns a range of the picture block, which is copied if it is on a GPU.
    ///
    /// # Safety
    /// No job may be writing to that range while the result lives.
    pub(crate) unsafe fn read_picture(
        &self,
        offset: usize,
        length: usize,
    ) -> Result<Cow<'_, [u8]>> {
        // SAFETY: this function has the same contract as the one that it calls.
        if let Some(range) = unsafe { self.picture_in_place(offset, length) } {
            return Ok(range.into());
        }
        let mut copy = vec![0; length];
        // SAFETY: the caller rules out writers.
        unsafe { self.picture.read(offset, &mut copy) }?;
        Ok(copy.into())
    }
}
