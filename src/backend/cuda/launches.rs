//! Each stage's kernel, grid and argument, fixed before the first frame.

use std::ffi::{CStr, CString};
use std::mem::offset_of;

use bytemuck::Pod;

use super::params::{self, BLOCK, RUN, WARPS};
use crate::base::error::Result;
use crate::base::span::{MAX_STAGES, UNPACK};
use crate::image::{CELL, Colour, Packing, TensorType, Tones};
use crate::memory::{Allocator, DeviceBlock, HostBlock};
use crate::plan::{Branch, Layout, Totals};
use crate::sys::fence;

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

/// The most blocks for each multiprocessor. Kernels loop over the rest of their work, which keeps
/// down the number of fences. `unpack` has the GPU to itself, and the branches share it.
const UNPACK_BLOCKS: u32 = 4;
const BRANCH_BLOCKS: u32 = 2;
/// It has the most work on a textured picture, and then is left to finish alone.
const CORNERS_BLOCKS: u32 = 4;
/// Its ring of rows leaves room for no more.
const BAYER_BLOCKS: u32 = 3;

/// The rows above and below a band of Bayer are read twice, so a band has at least this many.
const BAND_ROWS: u32 = 30;

pub(crate) struct Launch {
    pub(crate) ptx: &'static CStr,
    pub(crate) entry: CString,
    /// The engine launches fewer if the GPU cannot run so many at once.
    pub(crate) blocks: u32,
    pub(crate) argument: Vec<u64>,
}

/// The device memory in which the stages keep their own affairs.
#[repr(C)]
struct Workspace {
    /// First, as it is read sixteen bytes at a time.
    tones: Tones,
    relay: params::Job,
    relay_ready: u32,
    /// A line of the cache for each.
    blocks_done: [[u32; 32]; MAX_STAGES],
    totals: Totals,
}

/// The memory that the launches' arguments point to.
pub(super) struct Scratch {
    job: HostBlock,
    workspace: DeviceBlock,
}

impl Scratch {
    pub(super) fn new(allocator: &Allocator, layout: &Layout) -> Result<Self> {
        let taps = layout.letterbox.taps();
        let taps = bytemuck::cast_slice(&taps);
        let mut workspace = allocator.device(size_of::<Workspace>() + taps.len())?;
        workspace.write(offset_of!(Workspace, tones), &layout.frame.gamma.tones())?;
        workspace.write(size_of::<Workspace>(), taps)?;
        Ok(Self { job: allocator.host(size_of::<params::Job>())?, workspace })
    }

    /// The last job's `unpack` must have ended, or be behind its gate. This ends in a fence.
    pub(super) fn post(&mut self, job: params::Job) {
        self.job.bytes_mut().copy_from_slice(bytemuck::bytes_of(&job));
        fence::with_gpu();
    }

    fn at(&self, offset: usize) -> u64 {
        self.workspace.address() + offset as u64
    }

    pub(super) fn stage(&self, index: usize, result_offset: usize) -> params::Stage {
        params::Stage {
            job: self.at(offset_of!(Workspace, relay)),
            blocks_done: self
                .at(offset_of!(Workspace, blocks_done) + index * size_of::<[u32; 32]>()),
            index: index as u32,
            result_offset: result_offset as u32,
        }
    }

    /// `unpack`, then the built-in branches.
    pub(super) fn launches(&self, layout: &Layout, multiprocessors: u32) -> Vec<Launch> {
        let branches = layout.regions.iter().enumerate().filter_map(|(index, region)| {
            Some(self.branch(layout, index, region.branch?, multiprocessors))
        });
        [self.unpack(layout, multiprocessors)].into_iter().chain(branches).collect()
    }

    fn unpack(&self, layout: &Layout, multiprocessors: u32) -> Launch {
        let frame = layout.frame.part_in_view();
        let channel_sums = offset_of!(Workspace, totals) + offset_of!(Totals, channel_sums);
        let plane =
            |index: usize| frame.planes().get(index).map(|p| [p.offset as u32, p.stride as u32]);
        let argument = params::Unpack {
            stage: self.stage(UNPACK, 0),
            geometry: layout.geometry,
            mapped_job: self.job.address(),
            relay: self.at(offset_of!(Workspace, relay)),
            channel_sums: layout.region_of(Branch::Stats).map_or(0, |_| self.at(channel_sums)),
            tones: self.at(offset_of!(Workspace, tones)),
            planes: [0, 1, 2].map(|index| plane(index).unwrap_or_default()),
            part: params::Part {
                size: [frame.width, frame.height],
                skip: [frame.view.left, frame.view.top],
                is_turned: frame.view.is_turned().into(),
                red: if let Packing::Bayer { red } = frame.pixels.packing() {
                    red.0 + 2 * red.1
                } else {
                    0
                },
            },
            colour: Colour::new(frame.matrix, frame.range).into(),
        };
        // A warp takes all the rows that share a row of the last plane.
        let rows = frame.planes().last().map_or(0, |plane| plane.rows as u32);
        let across = frame.width.div_ceil(RUN);
        let by_runs = (across * rows).div_ceil(WARPS).min(multiprocessors * UNPACK_BLOCKS);
        let by_bands = (across * rows.div_ceil(BAND_ROWS)).min(multiprocessors * BAYER_BLOCKS);
        let (ptx, kind, blocks) = match frame.pixels.packing() {
            Packing::Bayer { .. } if frame.pixels.bits() == 8 => (ptx!("bayer"), "bayer", by_bands),
            Packing::Bayer { .. } => (ptx!("bayer"), "deep_bayer", by_bands),
            Packing::DeepGrey => (ptx!("unpack"), "deep_grey", by_runs),
            _ => (ptx!("unpack"), frame.pixels.name(), by_runs),
        };
        Launch::new(ptx, &format!("unpack_{kind}"), blocks, argument)
    }

    fn branch(
        &self,
        layout: &Layout,
        index: usize,
        branch: Branch,
        multiprocessors: u32,
    ) -> Launch {
        let region = &layout.regions[index];
        let stage = self.stage(index + 1, region.bytes.start);
        let geometry = layout.geometry;
        let most = multiprocessors * BRANCH_BLOCKS;
        match branch {
            Branch::Tensor => {
                let spec = &layout.tensor;
                let inner = layout.letterbox.inner;
                let argument = params::Tensor {
                    stage,
                    geometry,
                    taps: self.at(size_of::<Workspace>()),
                    size: [spec.width, spec.height],
                    offset: layout.letterbox.offset().into(),
                    inner: inner.into(),
                    is_f32: (spec.element == TensorType::F32).into(),
                    on_device: region.on_device.into(),
                    scale: spec.scale(),
                    bias: spec.bias(),
                };
                // A warp takes 64 columns of four rows.
                let blocks = (inner.0.div_ceil(64) * inner.1.div_ceil(4)).div_ceil(WARPS);
                Launch::new(ptx!("tensor"), "tensor", blocks.min(most), argument)
            }
            Branch::Corners => {
                let threshold = layout.corner_threshold.into();
                let argument = params::Corners { stage, geometry, threshold, unused: 0 };
                let blocks = (geometry.cell_count() as u32).div_ceil(WARPS);
                Launch::new(
                    ptx!("corners"),
                    "corners",
                    blocks.min(multiprocessors * CORNERS_BLOCKS),
                    argument,
                )
            }
            Branch::Stats => {
                let totals = self.at(offset_of!(Workspace, totals));
                let blocks = geometry.width.div_ceil(RUN) * geometry.height.div_ceil(CELL);
                Launch::new(
                    ptx!("stats"),
                    "stats",
                    blocks.min(most),
                    params::Stats { stage, geometry, totals },
                )
            }
        }
    }
}

impl Launch {
    /// Makes an `unpack` only read the frame, which is the least that it could take.
    pub(crate) fn only_read(&mut self, frame_bytes: usize, multiprocessors: u32) {
        let mut argument: params::Unpack =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&self.argument));
        let chunks = frame_bytes.div_ceil(16) as u32;
        argument.part.size = [chunks, 1];
        argument.channel_sums = 0;
        let blocks = chunks.div_ceil(BLOCK).min(multiprocessors * 2 * UNPACK_BLOCKS);
        *self = Self::new(ptx!("floor"), "unpack_floor", blocks, argument);
    }

    pub(crate) fn new(ptx: &'static CStr, entry: &str, blocks: u32, argument: impl Pod) -> Self {
        let argument = bytemuck::cast_slice(std::slice::from_ref(&argument)).to_vec();
        Self { ptx, entry: CString::new(entry).unwrap_or_default(), blocks, argument }
    }
}
