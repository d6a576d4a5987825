//! The `unpack` stage on the CPU, which makes the rows of the picture that the branches read.
//!
//! The CPU's caches make an RGB row cheap, so its branches always read luma and RGB, whatever the
//! plan's route for the GPU. If only tensors read the picture, the rows that none needs are left out.

use super::remap::Remapper;
use super::rows::ViewConverter;
use crate::image::{Levels, Taps};
use crate::memory::HostPlanes;
use crate::plan::{Geometry, Layout};

pub(super) struct Unpacker {
    geometry: Geometry,
    converter: ViewConverter,
    /// `Some` if the picture is made from an intermediate one.
    remapper: Option<Remapper>,
    /// The rows of the picture that are made, in rising order.
    rows: Vec<usize>,
}

impl Unpacker {
    pub(super) fn new(layout: &Layout) -> Self {
        Self {
            geometry: layout.geometry,
            converter: ViewConverter::new(layout.unpacked_part()),
            remapper: layout.intermediate.clone().map(Remapper::new),
            rows: needed_rows(layout),
        }
    }

    /// Writes the two planes of the picture.
    pub(super) fn run(
        &mut self,
        frame: &HostPlanes,
        levels: &Levels,
        luma: &mut [u8],
        rgb: &mut [u32],
    ) {
        let Self { geometry, converter, remapper, rows } = self;
        converter.begin_frame();
        if let Some(remapper) = remapper {
            remapper.fill(|y, luma, rgb| converter.convert(frame, levels, y, luma, rgb));
        }
        for &y in rows.iter() {
            let start = y * geometry.pitch as usize;
            let luma = &mut luma[start..][..geometry.width as usize];
            let rgb = &mut rgb[start..][..geometry.width as usize];
            match remapper {
                Some(remapper) => remapper.gather_row(y, luma, rgb),
                None => converter.convert(frame, levels, y, luma, rgb),
            }
        }
    }

    /// Writes the distorted picture of the frame that was run last.
    pub(super) fn write_distorted(&self, rgb: &mut [u32]) {
        let Some(remapper) = &self.remapper else { return };
        for (y, row) in rgb.chunks_mut(self.geometry.pitch as usize).enumerate() {
            remapper.gather_distorted_row(y, &mut row[..self.geometry.width as usize]);
        }
    }
}

fn needed_rows(layout: &Layout) -> Vec<usize> {
    if layout.routing.writes_picture() {
        return (0..layout.geometry.height as usize).collect();
    }
    // Only bilinear tensors do without the picture.
    let taps = layout.tensors.iter().flat_map(|tensor| Taps::new(&tensor.letterbox).rows);
    let mut rows: Vec<_> = taps.flat_map(|tap| tap.sources()).collect();
    rows.sort_unstable();
    rows.dedup();
    rows
}
