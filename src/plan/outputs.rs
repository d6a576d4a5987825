//! What the stages write. Both backends write the same bytes.
//!
//! The kernels declare the `repr(C)` structs here a second time, in CUDA C++. `kernels/offsets.cuh`
//! explains how the two declarations are kept alike.

use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};

use crate::image::CELL;

/// The result of `corners` is one `u32` for each cell: the corner's score, shifted left by this many
/// bits, and below it the corner's place in the cell. Places count down in raster order, so the
/// largest word is the best corner, and the first one if scores are equal. Zero means no corner.
pub(crate) const PLACE_BITS: u32 = 10;

/// A stage's progress, which the stage writes and the host polls. The times are on the GPU's clock,
/// or on the host's for the CPU backend.
///
/// Use only relaxed loads and stores on the fields. These compile to plain accesses, which are all
/// that mapped memory allows on Nano and TX2.
#[repr(C, align(64))]
pub(crate) struct Signal {
    pub(crate) started_at: AtomicU64,
    /// The start time of the block that ended last.
    pub(crate) last_block_at: AtomicU64,
    pub(crate) ended_at: AtomicU64,
    /// The job's ticket, once the stage has started.
    pub(crate) started: AtomicU32,
    /// The done word: the job's ticket, once the stage's results are visible.
    pub(crate) done: AtomicU32,
}

/// The start of the result of `stats`. One `u32` for each tile follows it, which is the sum of the
/// absolute changes in the tile's luma since the last frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Totals {
    /// The number of pixels at each level of luma.
    pub(crate) histogram: [u32; 256],
    /// The sums of red, green and blue.
    pub(crate) channel_sums: [u64; 3],
    /// The sum of the squared differences in luma between adjacent pixels, across and down.
    pub(crate) gradient_energy: u64,
}

/// The shape of the unpacked picture. Luma comes first, with one byte per pixel. RGB follows, with
/// one word per pixel and red in the lowest byte.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Geometry {
    pub(crate) width: u32,
    pub(crate) height: u32,
    /// The pixels from one row to the next, in both planes. It is a multiple of [`CELL`], and the
    /// pixels past `width` are zero.
    pub(crate) pitch: u32,
    /// The bytes from the start of luma to the start of RGB.
    pub(crate) rgb_offset: u32,
}

impl Geometry {
    /// Returns the number of cells in a row. The last one may be partial.
    pub(crate) fn cells_across(&self) -> usize {
        (self.pitch / CELL) as usize
    }

    /// Returns the number of rows of cells. The last row may be partial.
    pub(crate) fn cells_down(&self) -> usize {
        self.height.div_ceil(CELL) as usize
    }

    /// Returns the numbers of cells across and down.
    pub(crate) fn cells(&self) -> (usize, usize) {
        (self.cells_across(), self.cells_down())
    }

    pub(crate) fn cell_count(&self) -> usize {
        self.cells_across() * self.cells_down()
    }

    /// Returns the size of the luma plane.
    pub(crate) fn plane_bytes(&self) -> usize {
        self.pitch as usize * self.height as usize
    }

    /// Returns the size of the RGB plane.
    pub(crate) fn rgb_bytes(&self) -> usize {
        size_of::<u32>() * self.plane_bytes()
    }

    /// Returns the size of the luma plane with the rows after it into which `corners` may read. An
    /// RGB plane is longer than those rows.
    pub(crate) fn luma_bytes_with_margin(&self) -> usize {
        const MARGIN_ROWS: usize = 48;
        self.rgb_offset as usize + MARGIN_ROWS * self.pitch as usize
    }

    /// Returns the bytes from the start of luma to the end of RGB.
    pub(crate) fn total_bytes(&self) -> usize {
        self.rgb_offset as usize + self.rgb_bytes()
    }
}

/// A frame's unpacked picture, for CUDA code. The addresses are the GPU's. On the CPU backend they
/// are the host's. Both are zero if the picture is [omitted](crate::Pipeline::omit_picture).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DevicePicture {
    /// The width in pixels.
    pub width: u32,
    /// The height in pixels.
    pub height: u32,
    /// The pixels from one row to the next, in both planes.
    pub pitch: u32,
    /// The address of the luma plane, which has one byte per pixel.
    pub luma: u64,
    /// The address of the RGB plane, which has four bytes per pixel: red, green, blue, and one to
    /// ignore.
    pub rgb: u64,
}
