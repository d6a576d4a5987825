//! The work done on each frame, and where its results lie in a slot. Both backends write this
//! layout, and `kernels/` mirrors its structs.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, Result};
use crate::image::{CELL, FrameFormat, Letterbox, TensorMemory, TensorSpec};
use crate::named::named_enum;
use crate::span::MAX_STAGES;

/// Results start on their own lines of any cache, and suit the widest store.
const ALIGNMENT: usize = 256;

/// A cell of `corners` is its score above this many bits of place, which counts down in raster
/// order: the largest word is the best corner, and the first of equals. Zero means no corner.
pub(crate) const PLACE_BITS: u32 = 10;

named_enum! {
    /// A stage that runs beside the others, on the unpacked picture.
    pub enum Branch as "branch" {
        /// A network's input.
        Tensor = "tensor",
        /// A tracker's input: the best corner of each cell.
        Corners = "corners",
        /// Exposure and health.
        Stats = "stats",
    }
}

/// A stage's progress. Only ever loaded and stored, with no ordering of its own: that is a plain
/// access, which is all that mapped memory allows on Nano and TX2.
#[repr(C, align(64))]
pub(crate) struct Signal {
    pub(crate) started_at: AtomicU64,
    pub(crate) last_block_at: AtomicU64,
    pub(crate) ended_at: AtomicU64,
    pub(crate) started: AtomicU32,
    pub(crate) done: AtomicU32,
}

/// The head of the result of `stats`. Each tile's sum of absolute changes follows it, as a `u32`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Totals {
    pub(crate) histogram: [u32; 256],
    pub(crate) channel_sums: [u64; 3],
    pub(crate) gradient_energy: u64,
}

/// The unpacked picture: luma, a byte a pixel, then RGB, a word a pixel with red lowest. Rows of
/// both are `pitch` pixels apart, and the pixels past `width` are zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Geometry {
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) pitch: u32,
    pub(crate) rgb_offset: u32,
}

impl Geometry {
    /// Cells across and down. Those at the right and bottom edges may be partial.
    pub(crate) fn cells(&self) -> (usize, usize) {
        ((self.pitch / CELL) as usize, self.height.div_ceil(CELL) as usize)
    }

    pub(crate) fn cell_count(&self) -> usize {
        self.cells().0 * self.cells().1
    }

    /// Of luma. RGB takes four times as many.
    pub(crate) fn plane_bytes(&self) -> usize {
        self.pitch as usize * self.height as usize
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) branch: Branch,
    /// In the slot's picture block, rather than with its results.
    pub(crate) on_device: bool,
    pub(crate) bytes: Range<usize>,
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) frame: FrameFormat,
    pub(crate) geometry: Geometry,
    pub(crate) tensor: TensorSpec,
    pub(crate) letterbox: Letterbox,
    pub(crate) corner_threshold: u8,
    /// Branch `i` is stage `i + 1`, after `unpack`.
    pub(crate) places: Vec<Place>,
    pub(crate) picture_bytes: usize,
    pub(crate) result_bytes: usize,
}

impl Layout {
    pub(crate) fn new(
        frame: FrameFormat,
        branches: &[Branch],
        tensor: TensorSpec,
        corner_threshold: u8,
    ) -> Result<Self> {
        tensor.check()?;
        if branches.is_empty() {
            return Err(Error::settings("no branch is on: name at least one in --branches"));
        }
        if !(1..=254).contains(&corner_threshold) {
            return Err(Error::settings("--corner-threshold can be 1 to 254"));
        }
        let (width, height) = (frame.view.width, frame.view.height);
        let pitch = width.next_multiple_of(CELL);
        let rgb_offset = (pitch * height).next_multiple_of(ALIGNMENT as u32);
        let geometry = Geometry { width, height, pitch, rgb_offset };

        let mut picture_bytes = rgb_offset as usize + 4 * geometry.plane_bytes();
        let mut result_bytes = MAX_STAGES * size_of::<Signal>();
        let place = |&branch: &Branch| {
            let (length, on_device) = match branch {
                Branch::Tensor => (tensor.bytes(), tensor.memory == TensorMemory::Device),
                Branch::Corners => (4 * geometry.cell_count(), false),
                Branch::Stats => (size_of::<Totals>() + 4 * geometry.cell_count(), false),
            };
            let end = if on_device { &mut picture_bytes } else { &mut result_bytes };
            let start = end.next_multiple_of(ALIGNMENT);
            *end = start + length;
            Place { branch, on_device, bytes: start..*end }
        };
        let places =
            Branch::ALL.iter().filter(|branch| branches.contains(branch)).map(place).collect();
        let letterbox = Letterbox::new(frame.view, &tensor);
        Ok(Self {
            frame,
            geometry,
            tensor,
            letterbox,
            corner_threshold,
            places,
            picture_bytes,
            result_bytes,
        })
    }

    pub(crate) fn place_of(&self, branch: Branch) -> Option<&Place> {
        self.places.iter().find(|place| place.branch == branch)
    }

    pub(crate) fn stage_count(&self) -> usize {
        1 + self.places.len()
    }

    pub(crate) fn stage_names(&self) -> Vec<&'static str> {
        ["unpack"].into_iter().chain(self.places.iter().map(|place| place.branch.name())).collect()
    }
}
