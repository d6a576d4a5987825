//! The launches of the first stage, which has one pass or two.
//!
//! | The plan | First pass | Second pass |
//! |---|---|---|
//! | The tensors read the capture buffer | Only relays the job | |
//! | The tensors should start early | Converts their rows, and keeps them | Converts the other rows |
//! | There is an intermediate picture | Writes it | Makes the picture from it, if that is needed |
//! | Otherwise | Writes the planes, and keeps any rows | |

use std::mem::offset_of;

use bytemuck::Zeroable;

use super::launch::{Launch, ptx};
use super::scratch::Scratch;
use crate::backend::cuda::params::{self, BLOCK, RUN, RowGroup, WARPS};
use crate::base::error::Result;
use crate::base::span::UNPACK;
use crate::image::{Colour, FrameFormat, Packing};
use crate::memory::RGB_REQUEST;
use crate::plan::{
    Branch, DirectRead, Gather, Intermediate, Layout, Routing, Steps, TensorInput, Totals,
};

/// No ticket is zero, so each has one of these bits.
const EVERY_TICKET: u32 = u32::MAX;

// The most blocks that a pass gets for each multiprocessor.

/// A pass usually has the GPU to itself.
const BLOCKS: u32 = 4;
/// The tensors run beside the pass over the rows that they do not need.
const BLOCKS_BESIDE_TENSORS: u32 = 3;
/// The ring of rows that Bayer's `unpack` keeps leaves room for no more blocks.
const BAYER_BLOCKS: u32 = 3;

/// A pass with more blocks than this in all queues so many reads that the tensors' writes must wait.
const MOST_BLOCKS_BESIDE_TENSORS: u32 = 96;

/// The least number of rows in a band of Bayer. The rows just above and below a band are read
/// twice, so thin bands would be wasteful.
const BAND_ROWS: u32 = 30;

/// What the launches depend on of the GPU.
#[derive(Clone, Copy)]
pub(in crate::backend::cuda) struct Gpu {
    pub(in crate::backend::cuda) multiprocessors: u32,
    /// Whether the kernels write results for the host across PCIe.
    pub(in crate::backend::cuda) writes_across_bus: bool,
}

impl Launch {
    /// Replaces an `unpack` by a kernel that only reads the frame. `bench` times it as the least
    /// that any `unpack` could take.
    pub(crate) fn only_read(&mut self, frame_bytes: usize, multiprocessors: u32) {
        let mut argument: params::Unpack =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&self.argument));
        let chunks = frame_bytes.div_ceil(16) as u32;
        argument.part.size = [chunks, 1];
        argument.channel_sums = 0;
        argument.is_last_pass = 1;
        let blocks = chunks.div_ceil(BLOCK).min(multiprocessors * 2 * BLOCKS);
        *self = Self::new(ptx!("floor"), "unpack_floor", blocks, argument);
    }
}

pub(super) fn launch(scratch: &mut Scratch, layout: &Layout, gpu: Gpu) -> Result<Launch> {
    let part = layout.unpacked_part();
    let whole_stage = only_pass(scratch, layout, &part);
    if layout.routing.tensor_input == TensorInput::Capture {
        return Ok(Launch::new(ptx!("unpack_nothing"), "unpack_nothing", 1, whole_stage));
    }
    let groups = row_groups(layout, &part);
    let multiprocessors = gpu.multiprocessors;
    let all_blocks = multiprocessors * BLOCKS;
    let mut converter = Converter { scratch, part: &part, multiprocessors };
    if let Some(intermediate) = &layout.intermediate {
        return through_intermediate(converter, layout, intermediate, whole_stage, &groups);
    }

    let (kept, others): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.kept != 0);
    if !layout.routing.writes_picture() {
        return converter.pass(whole_stage, &kept, all_blocks);
    }
    // A second pass costs a launch, and must last long enough for the tensors to run beside it.
    let has_rows_for_two = !kept.is_empty() && others.len() >= kept.len();
    if !has_rows_for_two || !should_start_tensors_early(layout, gpu) {
        return converter.pass(whole_stage, &groups, all_blocks);
    }
    let first = params::Unpack { is_last_pass: 0, ..whole_stage };
    let second = params::Unpack { mapped_job: 0, ..whole_stage };
    let second_blocks = MOST_BLOCKS_BESIDE_TENSORS.min(multiprocessors * BLOCKS_BESIDE_TENSORS);
    let first = converter.pass(first, &kept, all_blocks)?;
    Ok(first.followed_by(converter.pass(second, &others, second_blocks)?))
}

/// Returns whether the tensors should be made while the rows that they do not need are still read.
///
/// The consumer may want a tensor early. Or a tensor may be written across PCIe, which can carry
/// that at the same time as the frame. Otherwise the whole frame is done sooner in one pass.
fn should_start_tensors_early(layout: &Layout, gpu: Gpu) -> bool {
    let regions = &layout.regions[..layout.tensors.len()];
    regions.iter().any(|region| region.is_early || (gpu.writes_across_bus && !region.on_device))
}

/// Returns the argument of a pass that is the whole stage, without its rows.
fn only_pass(scratch: &Scratch, layout: &Layout, part: &FrameFormat) -> params::Unpack {
    let mut planes = [params::Plane::zeroed(); 3];
    for (entry, plane) in planes.iter_mut().zip(part.planes()) {
        *entry = params::Plane { offset: plane.offset as u32, stride: plane.stride as u32 };
    }
    let red = match part.pixels.packing() {
        Packing::Bayer { red: (x, y) } => x + 2 * y,
        _ => 0,
    };
    let orientation = part.view.orientation();
    let channel_sums = scratch.totals() + offset_of!(Totals, channel_sums) as u64;
    let has_stats = layout.region_of(Branch::Stats).is_some();
    params::Unpack {
        stage: scratch.stage(UNPACK, 0),
        geometry: layout.geometry,
        mapped_job: scratch.mailbox.block.address(),
        relay: scratch.relay(),
        channel_sums: if has_stats { channel_sums } else { 0 },
        tones: scratch.tones(),
        kept_frame: scratch.kept_frame,
        targets: params::Targets {
            intermediate: 0,
            writes_luma: layout.routing.writes_luma.into(),
            rgb_tickets: match layout.routing {
                Routing { is_rgb_on_request: true, .. } => RGB_REQUEST,
                Routing { writes_rgb: true, .. } => EVERY_TICKET,
                Routing { writes_rgb: false, .. } => 0,
            },
        },
        planes,
        part: params::Part {
            size: [part.width, part.height],
            skip: [part.view.left, part.view.top],
            mirrors: [orientation.mirrors_x.into(), orientation.mirrors_y.into()],
            red,
        },
        colour: Colour::new(part.matrix, part.range).into(),
        is_last_pass: 1,
        ..Zeroable::zeroed()
    }
}

/// Returns all the part's rows, with those marked that are kept for the tensors.
fn row_groups(layout: &Layout, part: &FrameFormat) -> Vec<RowGroup> {
    let (_, rows_in_group) = part.pixels.group_size();
    let tops = (0..part.height as u16).step_by(rows_in_group as usize);
    let mut groups: Vec<_> = tops.map(|top| RowGroup { top, kept: 0 }).collect();
    if layout.keeps_rows() {
        let reads = layout.tensors.iter().filter_map(|tensor| DirectRead::new(part, tensor));
        for row in reads.flat_map(|read| read.taps.rows).flat_map(|tap| tap.sources()) {
            groups[row / rows_in_group as usize].kept |= 1 << (row % rows_in_group as usize);
        }
    }
    groups
}

fn through_intermediate(
    mut converter: Converter,
    layout: &Layout,
    intermediate: &Intermediate,
    whole_stage: params::Unpack,
    groups: &[RowGroup],
) -> Result<Launch> {
    let reading = converter.scratch.intermediate;
    let first_word = reading.words + (size_of::<u32>() * intermediate.first_word()) as u64;
    let needs_picture = layout.routing.writes_picture();
    let first = params::Unpack {
        geometry: intermediate.geometry,
        targets: params::Targets {
            intermediate: first_word,
            writes_luma: 0,
            rgb_tickets: EVERY_TICKET,
        },
        channel_sums: 0,
        is_last_pass: (!needs_picture).into(),
        ..whole_stage
    };
    let all_blocks = converter.multiprocessors * BLOCKS;
    let first = converter.pass(first, groups, all_blocks)?;
    if !needs_picture {
        return Ok(first);
    }
    let entry = match intermediate.gather {
        Gather::Turn(_) => "remap_turn",
        Gather::Lens { .. } => "remap_lens",
    };
    let second = params::Remap { pass: params::Unpack { mapped_job: 0, ..whole_stage }, reading };
    // A block takes a cell.
    let blocks = (layout.geometry.cell_count() as u32).min(all_blocks);
    let Some((steps, offset)) = intermediate.distorted.zip(layout.distorted_offset()) else {
        return Ok(first.followed_by(Launch::new(ptx!("remap"), entry, blocks, second)));
    };
    let Steps { origin, step_x, step_y } = steps;
    let distorted = params::Reading { origin, step_x, step_y, ..reading };
    let second = params::RemapBoth { remap: second, distorted, offset, tickets: RGB_REQUEST };
    Ok(first.followed_by(Launch::new(ptx!("remap"), "remap_lens_both", blocks, second)))
}

/// Makes the launches that read a part of the frame.
struct Converter<'a> {
    scratch: &'a mut Scratch,
    part: &'a FrameFormat,
    multiprocessors: u32,
}

impl Converter<'_> {
    /// Returns the pass over `groups`, with up to `most_blocks` blocks. Bayer's has a limit of its own.
    fn pass(
        &mut self,
        mut argument: params::Unpack,
        groups: &[RowGroup],
        most_blocks: u32,
    ) -> Result<Launch> {
        let pixels = self.part.pixels;
        let runs_across = self.part.width.div_ceil(RUN);
        if pixels.is_bayer() {
            let entry = if pixels.bits() == 8 { "unpack_bayer" } else { "unpack_deep_bayer" };
            let bands = runs_across * self.part.height.div_ceil(BAND_ROWS);
            let blocks = bands.min(self.multiprocessors * BAYER_BLOCKS);
            return Ok(Launch::new(ptx!("bayer"), entry, blocks, argument));
        }
        argument.row_groups = self.scratch.upload(groups)?;
        argument.row_group_count = groups.len() as u32;
        let format = if pixels.is_raw() { "deep_grey" } else { pixels.name() };
        // A warp takes a run of one group.
        let warps = runs_across * argument.row_group_count;
        let blocks = warps.div_ceil(WARPS).min(most_blocks);
        let is_planar = self.part.planes().len() > 1;
        let ptx = if is_planar { ptx!("unpack_planar") } else { ptx!("unpack_packed") };
        Ok(Launch::new(ptx, &format!("unpack_{format}"), blocks, argument))
    }
}
