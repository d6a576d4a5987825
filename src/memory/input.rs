//! Where a backend reads a frame from.

use std::ptr::with_exposed_provenance;

use super::block::HostBlock;
use crate::image::{FrameFormat, MAX_PLANES, Plane};

/// The kernels load this many bytes at a time, from aligned addresses.
const CHUNK: i64 = 16;

/// A frame that is known only by the addresses that the backend uses. On a GPU those can be of
/// device memory, so the host must not dereference them.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct ExternalFrame {
    pub(crate) address: u64,
    /// How far the second and the third plane lie from where the frame's format puts them.
    plane_shifts: [i64; MAX_PLANES - 1],
}

impl ExternalFrame {
    /// A frame whose planes all lie where its format puts them.
    pub(crate) fn contiguous(address: u64) -> Self {
        Self { address, ..Self::default() }
    }

    /// A frame whose `planes` begin at these `addresses`. Fails with the index of a plane that the
    /// kernels cannot reach, because it is not aligned as it would be in a contiguous frame.
    pub(crate) fn of_planes(addresses: &[u64], planes: &[Plane]) -> Result<Self, usize> {
        let mut frame = Self::contiguous(addresses[0].wrapping_sub(planes[0].offset as u64));
        for index in 1..planes.len() {
            let contiguous = frame.address.wrapping_add(planes[index].offset as u64);
            let shift = addresses[index].wrapping_sub(contiguous) as i64;
            if shift % CHUNK != 0 {
                return Err(index);
            }
            frame.plane_shifts[index - 1] = shift;
        }
        Ok(frame)
    }
}

/// The frame that a job reads.
#[derive(Clone, Copy)]
pub(crate) enum FrameInput<'a> {
    /// A capture buffer.
    Block(&'a HostBlock),
    /// Memory of the user's or of GStreamer's, which is read in place.
    External(ExternalFrame),
}

impl<'a> FrameInput<'a> {
    /// Returns the address that the backend uses.
    pub(crate) fn address(self) -> u64 {
        match self {
            Self::Block(block) => block.address(),
            Self::External(frame) => frame.address,
        }
    }

    /// Returns how far the second and the third plane lie from their offsets.
    pub(crate) fn plane_shifts(self) -> [i64; MAX_PLANES - 1] {
        match self {
            Self::Block(_) => Default::default(),
            Self::External(frame) => frame.plane_shifts,
        }
    }

    /// Returns the capture buffer, unless the frame is external.
    pub(crate) fn block(self) -> Option<&'a HostBlock> {
        match self {
            Self::Block(block) => Some(block),
            Self::External(_) => None,
        }
    }

    /// Returns the frame's planes, for the CPU backend to read.
    ///
    /// # Safety
    /// The frame must be one for the CPU backend, have this `format`, and live for `'a`. Nothing may
    /// write to it meanwhile.
    pub(crate) unsafe fn host_planes(self, format: &FrameFormat) -> HostPlanes<'a> {
        let [second_shift, third_shift] = self.plane_shifts();
        let shifts = [0, second_shift, third_shift];
        let mut planes = HostPlanes::default();
        for (index, plane) in format.planes().iter().enumerate() {
            let start = (self.address() + plane.offset as u64).wrapping_add_signed(shifts[index]);
            // SAFETY: the CPU backend's addresses are the host's, and the caller vouches for the
            // frame's format and life, and rules out writers.
            planes.bytes[index] = unsafe {
                std::slice::from_raw_parts(with_exposed_provenance(start as usize), plane.extent())
            };
            planes.offsets[index] = plane.offset;
        }
        planes
    }
}

/// A frame's planes in host memory, each of which may lie anywhere.
#[derive(Clone, Copy, Default)]
pub(crate) struct HostPlanes<'a> {
    bytes: [&'a [u8]; MAX_PLANES],
    /// The offset of each plane's first byte, if the frame were contiguous.
    offsets: [usize; MAX_PLANES],
}

impl<'a> HostPlanes<'a> {
    /// Returns the bytes of plane `index` that a contiguous frame would have at `range`.
    pub(crate) fn get(&self, index: usize, range: std::ops::Range<usize>) -> &'a [u8] {
        &self.bytes[index][range.start - self.offsets[index]..][..range.len()]
    }
}
