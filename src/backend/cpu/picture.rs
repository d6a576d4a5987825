//! The unpacked picture, as the CPU backend's branches read it.

use std::ptr::with_exposed_provenance;

use crate::memory::Slot;
use crate::plan::Geometry;

#[derive(Clone, Copy)]
pub(super) struct Picture<'a> {
    pub(super) geometry: Geometry,
    /// This slice extends past the last row of luma, to the end of RGB. A whole vector can
    /// therefore be loaded at any pixel, with no special case for the last ones.
    pub(super) luma: &'a [u8],
    pub(super) rgb: &'a [u32],
}

impl<'a> Picture<'a> {
    /// Borrows the picture that `unpack` wrote into a slot.
    ///
    /// # Safety
    /// The slot must be in ordinary host memory and have this geometry. Nothing may write its luma
    /// or RGB while the picture is in use.
    pub(super) unsafe fn in_slot(slot: &'a Slot, geometry: Geometry) -> Self {
        let start = with_exposed_provenance::<u8>(slot.picture.address() as usize);
        // SAFETY: the address of a block in ordinary memory is its pointer. The caller promises
        // that the block is this long, and that nothing writes to it.
        let luma = unsafe { std::slice::from_raw_parts(start, geometry.total_bytes()) };
        let rgb = bytemuck::cast_slice(&luma[geometry.rgb_offset as usize..]);
        Self { geometry, luma, rgb }
    }
}
