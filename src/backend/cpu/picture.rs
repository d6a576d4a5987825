//! The unpacked picture, as the CPU backend's branches read it.

use crate::plan::Geometry;

#[derive(Clone, Copy)]
pub(super) struct Picture<'a> {
    pub(super) geometry: Geometry,
    /// This slice extends past the last row of luma. A whole vector can therefore be loaded at any
    /// pixel, with no special case for the last ones.
    pub(super) luma: &'a [u8],
    pub(super) rgb: &'a [u32],
}
