//! Each stage's kernel, grid and argument, fixed before the first frame.

use std::ffi::{CStr, CString};
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::mailbox::JobMailbox;
use super::params::{self, BLOCK, RUN, WARPS};
use crate::base::error::Result;
use crate::base::span::{MAX_STAGES, UNPACK};
use crate::image::{CELL, Colour, FrameFormat, Packing, TensorType, Tones};
use crate::memory::{Allocator, DeviceBlock};
use crate::plan::{Branch, Layout, OutputRegion, Totals};

/// Embeds `kernels/ptx/<name>.ptx`.
macro_rules! ptx {
    ($name:literal) => {
        const {
            let text = concat!(
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/", $name, ".ptx")),
                "\0"
            );
            // SAFETY: one zero was just added, and `kernels/compile.py` cuts the text at its first.
            unsafe { std::ffi::CStr::from_bytes_with_nul_unchecked(text.as_bytes()) }
        }
    };
}
pub(crate) use ptx;

// The most blocks that each kernel gets for each multiprocessor. Kernels loop over the rest of
// their work, which keeps down the number of fences.

/// `unpack` has the GPU to itself.
const UNPACK_BLOCKS: u32 = 4;
/// The ring of rows that Bayer's `unpack` keeps leaves room for no more blocks.
const BAYER_BLOCKS: u32 = 3;
/// The branches share the GPU.
const BRANCH_BLOCKS: u32 = 2;
/// `corners` has the most work on a textured picture, and is then left to finish alone.
const CORNERS_BLOCKS: u32 = 4;

/// The least number of rows in a band of Bayer. The rows just above and below a band are read
/// twice, so thin bands would be wasteful.
const BAND_ROWS: u32 = 30;

/// One kernel launch, before its kernel is loaded.
pub(crate) struct Launch {
    pub(crate) ptx: &'static CStr,
    pub(crate) entry: CString,
    /// The engine launches fewer blocks if the GPU cannot run so many at once.
    pub(crate) blocks: u32,
    pub(crate) argument: Vec<u64>,
}

impl Launch {
    pub(crate) fn new(ptx: &'static CStr, entry: &str, blocks: u32, argument: impl Pod) -> Self {
        let argument = bytemuck::cast_slice(std::slice::from_ref(&argument)).to_vec();
        Self { ptx, entry: CString::new(entry).unwrap_or_default(), blocks, argument }
    }

    /// Replaces an `unpack` by a kernel that only reads the frame. `bench` times it as the least
    /// that any `unpack` could take.
    pub(crate) fn only_read(&mut self, frame_bytes: usize, multiprocessors: u32) {
        let mut argument: params::Unpack =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&self.argument));
        let chunks = frame_bytes.div_ceil(16) as u32;
        argument.part.size = [chunks, 1];
        argument.channel_sums = 0;
        let blocks = chunks.div_ceil(BLOCK).min(multiprocessors * 2 * UNPACK_BLOCKS);
        *self = Self::new(ptx!("floor"), "unpack_floor", blocks, argument);
    }
}

/// A counter that is padded to a cache line of the GPU.
type PaddedCounter = [u32; 32];

/// The layout of the device memory that the stages work in. The letterbox's taps follow it.
#[repr(C)]
struct Workspace {
    /// This comes first for alignment: it is read sixteen bytes at a time.
    tones: Tones,
    relay: params::Relay,
    blocks_done: [PaddedCounter; MAX_STAGES],
    totals: Totals,
}

/// The memory that the launches' arguments point to.
pub(super) struct Scratch {
    pub(super) mailbox: JobMailbox,
    workspace: DeviceBlock,
}

impl Scratch {
    pub(super) fn new(allocator: &Allocator, layout: &Layout) -> Result<Self> {
        let taps = layout.letterbox.taps();
        let taps = bytemuck::cast_slice(&taps);
        let mut workspace = allocator.device(size_of::<Workspace>() + taps.len())?;
        workspace.write(offset_of!(Workspace, tones), &layout.frame.gamma.tones())?;
        workspace.write(size_of::<Workspace>(), taps)?;
        Ok(Self { mailbox: JobMailbox::new(allocator)?, workspace })
    }

    /// Returns the GPU's address of an offset into the workspace.
    fn address_of(&self, offset: usize) -> u64 {
        self.workspace.address() + offset as u64
    }

    /// Returns the part of the argument that every stage's kernel takes.
    pub(super) fn stage(&self, index: usize, result_offset: usize) -> params::Stage {
        let counter = offset_of!(Workspace, blocks_done) + index * size_of::<PaddedCounter>();
        params::Stage {
            job: self.address_of(offset_of!(Workspace, relay)),
            blocks_done: self.address_of(counter),
            index: index as u32,
            result_offset: result_offset as u32,
        }
    }

    /// Returns the launch of `unpack`, followed by those of the built-in branches.
    pub(super) fn launches(&self, layout: &Layout, multiprocessors: u32) -> Vec<Launch> {
        let mut launches = vec![self.unpack(layout, multiprocessors)];
        for (index, region) in layout.regions.iter().enumerate() {
            let Some(branch) = region.branch else { continue };
            let stage = self.stage(index + 1, region.bytes.start);
            launches.push(match branch {
                Branch::Tensor => self.tensor(layout, stage, region, multiprocessors),
                Branch::Corners => Self::corners(layout, stage, multiprocessors),
                Branch::Stats => self.stats(layout, stage, multiprocessors),
            });
        }
        launches
    }

    fn unpack(&self, layout: &Layout, multiprocessors: u32) -> Launch {
        let frame = layout.frame.part_in_view();
        let argument = self.unpack_argument(layout, &frame);
        // A warp takes all the rows that share a row of the last plane.
        let rows = frame.planes().last().map_or(0, |plane| plane.rows as u32);
        let runs_across = frame.width.div_ceil(RUN);
        let packing = frame.pixels.packing();
        if matches!(packing, Packing::Bayer { .. }) {
            let entry = if frame.pixels.bits() == 8 { "unpack_bayer" } else { "unpack_deep_bayer" };
            let bands = runs_across * rows.div_ceil(BAND_ROWS);
            let blocks = bands.min(multiprocessors * BAYER_BLOCKS);
            return Launch::new(ptx!("bayer"), entry, blocks, argument);
        }
        let format = match packing {
            Packing::DeepGrey => "deep_grey",
            _ => frame.pixels.name(),
        };
        let blocks = (runs_across * rows).div_ceil(WARPS).min(multiprocessors * UNPACK_BLOCKS);
        Launch::new(ptx!("unpack"), &format!("unpack_{format}"), blocks, argument)
    }

    /// `frame` is the part of the layout's frame that is in view.
    fn unpack_argument(&self, layout: &Layout, frame: &FrameFormat) -> params::Unpack {
        let mut planes = [params::Plane::zeroed(); 3];
        for (entry, plane) in planes.iter_mut().zip(frame.planes().iter()) {
            *entry = params::Plane { offset: plane.offset as u32, stride: plane.stride as u32 };
        }
        let red = match frame.pixels.packing() {
            Packing::Bayer { red: (x, y) } => x + 2 * y,
            _ => 0,
        };
        let sums_offset = offset_of!(Workspace, totals) + offset_of!(Totals, channel_sums);
        let has_stats = layout.region_of(Branch::Stats).is_some();
        params::Unpack {
            stage: self.stage(UNPACK, 0),
            geometry: layout.geometry,
            mapped_job: self.mailbox.block.address(),
            relay: self.address_of(offset_of!(Workspace, relay)),
            channel_sums: if has_stats { self.address_of(sums_offset) } else { 0 },
            tones: self.address_of(offset_of!(Workspace, tones)),
            planes,
            part: params::Part {
                size: [frame.width, frame.height],
                skip: [frame.view.left, frame.view.top],
                is_turned: frame.view.is_turned().into(),
                red,
            },
            colour: Colour::new(frame.matrix, frame.range).into(),
        }
    }

    fn tensor(
        &self,
        layout: &Layout,
        stage: params::Stage,
        region: &OutputRegion,
        multiprocessors: u32,
    ) -> Launch {
        let spec = &layout.tensor;
        let (inner_width, inner_height) = layout.letterbox.inner;
        let argument = params::Tensor {
            stage,
            geometry: layout.geometry,
            taps: self.address_of(size_of::<Workspace>()),
            size: [spec.width, spec.height],
            offset: layout.letterbox.offset().into(),
            inner: [inner_width, inner_height],
            is_f32: (spec.element == TensorType::F32).into(),
            on_device: region.on_device.into(),
            scale: spec.scale(),
            bias: spec.bias(),
        };
        // A warp takes 64 columns of four rows.
        let warps = inner_width.div_ceil(64) * inner_height.div_ceil(4);
        let blocks = warps.div_ceil(WARPS).min(multiprocessors * BRANCH_BLOCKS);
        Launch::new(ptx!("tensor"), "tensor", blocks, argument)
    }

    fn corners(layout: &Layout, stage: params::Stage, multiprocessors: u32) -> Launch {
        let geometry = layout.geometry;
        let threshold = layout.corner_threshold.into();
        let argument = params::Corners { stage, geometry, threshold, unused: 0 };
        // A warp takes a cell.
        let warps = geometry.cell_count() as u32;
        let blocks = warps.div_ceil(WARPS).min(multiprocessors * CORNERS_BLOCKS);
        Launch::new(ptx!("corners"), "corners", blocks, argument)
    }

    fn stats(&self, layout: &Layout, stage: params::Stage, multiprocessors: u32) -> Launch {
        let geometry = layout.geometry;
        let totals = self.address_of(offset_of!(Workspace, totals));
        let strips = geometry.width.div_ceil(RUN) * geometry.height.div_ceil(CELL);
        let blocks = strips.min(multiprocessors * BRANCH_BLOCKS);
        Launch::new(ptx!("stats"), "stats", blocks, params::Stats { stage, geometry, totals })
    }
}
