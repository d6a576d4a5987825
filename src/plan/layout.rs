//! The work done on each frame, and where its results lie in a slot. Both backends write this
//! layout, and `kernels/` mirrors its structs.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

use crate::base::error::{Error, Result};
use crate::base::named::named_enum;
use crate::base::span::MAX_STAGES;
use crate::image::{CELL, FrameFormat, Letterbox, TensorMemory, TensorSpec};

/// Results start on their own lines of any cache, and suit the widest store.
const ALIGNMENT: usize = 256;

/// Lies on both sides of a user's result, so that a write just outside it is noticed.
pub(crate) const GUARD: [u8; ALIGNMENT] = [0xa5; ALIGNMENT];

/// A cell of `corners` is its score above this many bits of place, which counts down in raster
/// order: the largest word is the best corner, and the first of equals. Zero means no corner.
pub(crate) const PLACE_BITS: u32 = 10;

pub(crate) const HIGHEST_CORNER_THRESHOLD: u8 = 254;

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
pub(crate) struct OutputRegion {
    pub(crate) name: String,
    /// `None` for a user's.
    pub(crate) branch: Option<Branch>,
    /// The consumer wants it before the others.
    pub(crate) is_early: bool,
    /// In the slot's picture block, rather than with its results.
    pub(crate) on_device: bool,
    pub(crate) bytes: Range<usize>,
}

impl OutputRegion {
    /// Where each `GUARD` starts.
    pub(crate) fn guards(&self) -> impl Iterator<Item = usize> + use<> {
        self.branch
            .is_none()
            .then(|| [self.bytes.start - GUARD.len(), self.bytes.end])
            .into_iter()
            .flatten()
    }
}

/// A frame's unpacked picture, for CUDA code. The addresses are the GPU's; on the CPU backend, the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DevicePicture {
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
    /// The pixels from one row to the next, in both planes.
    pub pitch: u32,
    /// A byte a pixel.
    pub luma: u64,
    /// Four bytes a pixel: red, green, blue, and one to ignore.
    pub rgb: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) frame: FrameFormat,
    pub(crate) geometry: Geometry,
    pub(crate) tensor: TensorSpec,
    pub(crate) letterbox: Letterbox,
    pub(crate) corner_threshold: u8,
    /// Branch `i` is stage `i + 1`, after `unpack`.
    pub(crate) regions: Vec<OutputRegion>,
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

        if !(1..=HIGHEST_CORNER_THRESHOLD).contains(&corner_threshold) {
            return Err(Error::settings(format!(
                "--corner-threshold can be 1 to {HIGHEST_CORNER_THRESHOLD}"
            )));
        }
        let (width, height) = (frame.view.width, frame.view.height);
        let pitch = width.next_multiple_of(CELL);
        let rgb_offset = (pitch * height).next_multiple_of(ALIGNMENT as u32);
        let geometry = Geometry { width, height, pitch, rgb_offset };

        let mut picture_bytes = rgb_offset as usize + 4 * geometry.plane_bytes();
        let mut result_bytes = MAX_STAGES * size_of::<Signal>();
        let region = |&branch: &Branch| {
            let (length, on_device) = match branch {
                Branch::Tensor => (tensor.bytes(), tensor.memory == TensorMemory::Device),
                Branch::Corners => (4 * geometry.cell_count(), false),
                Branch::Stats => (size_of::<Totals>() + 4 * geometry.cell_count(), false),
            };
            let end = if on_device { &mut picture_bytes } else { &mut result_bytes };
            let start = end.next_multiple_of(ALIGNMENT);
            *end = start + length;
            OutputRegion {
                name: branch.to_string(),
                branch: Some(branch),
                is_early: false,
                on_device,
                bytes: start..*end,
            }
        };
        let regions =
            Branch::ALL.iter().filter(|branch| branches.contains(branch)).map(region).collect();
        let letterbox = Letterbox::new(frame.view, &tensor);
        Ok(Self {
            frame,
            geometry,
            tensor,
            letterbox,
            corner_threshold,
            regions,
            picture_bytes,
            result_bytes,
        })
    }

    /// For a user's branch, between two guards.
    pub(crate) fn add_region(&mut self, name: &str, bytes: usize) {
        let start = self.result_bytes.next_multiple_of(ALIGNMENT) + GUARD.len();
        self.result_bytes = start + bytes + GUARD.len();
        self.regions.push(OutputRegion {
            name: name.into(),
            branch: None,
            is_early: false,
            on_device: false,
            bytes: start..start + bytes,
        });
    }

    /// What a fresh slot holds besides zeros: whether it is on the device, where, and its bytes.
    pub(crate) fn presets(&self) -> impl Iterator<Item = (bool, usize, Vec<u8>)> {
        let padding = self
            .region_of(Branch::Tensor)
            .map(|region| (region.on_device, region.bytes.start, self.tensor.padding()));
        padding.into_iter().chain(
            self.regions.iter().flat_map(OutputRegion::guards).map(|at| (false, at, GUARD.into())),
        )
    }

    pub(crate) fn region_of(&self, branch: Branch) -> Option<&OutputRegion> {
        self.regions.iter().find(|region| region.branch == Some(branch))
    }

    pub(crate) fn stage_count(&self) -> usize {
        1 + self.regions.len()
    }

    pub(crate) fn stage_names(&self) -> Vec<&str> {
        ["unpack"]
            .into_iter()
            .chain(self.regions.iter().map(|region| region.name.as_str()))
            .collect()
    }
}
