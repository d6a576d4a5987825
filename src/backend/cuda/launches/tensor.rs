//! The launch of a tensor, whose kernel depends on its filter and on what it reads.

use bytemuck::Zeroable;

use super::launch::{Launch, ptx};
use super::scratch::Scratch;
use crate::backend::cuda::params::{self, BLOCK, SEGMENT, WARPS};
use crate::base::error::Result;
use crate::image::{
    ChannelOrder, Colour, Filter, Footprints, FrameFormat, Packing, Taps, TensorMemory,
};
use crate::plan::{DirectRead, Layout, TensorInput, TensorPlan};

/// Returns the pixels that a warp of `tensor_antialias` takes at a time. That is one for each lane,
/// but fewer for a small tensor, which reads as much as a large one and so needs as many warps.
fn antialias_segment(tensor: &TensorPlan) -> u32 {
    const ENOUGH_WARPS: u32 = 256;
    let (width, height) = tensor.letterbox.inner;
    (width * height / ENOUGH_WARPS).clamp(1, BLOCK / WARPS)
}

/// Returns the most blocks that each tensor gets.
pub(super) fn most_blocks(layout: &Layout, runs_beside_unpack: bool, multiprocessors: u32) -> u32 {
    if runs_beside_unpack {
        // With more blocks, their writes and fences hold up the reads of `unpack`.
        (2 * multiprocessors / 3).clamp(1, 16)
    } else if layout.regions.len() == 1 {
        4 * multiprocessors
    } else {
        // The branches share the GPU.
        2 * multiprocessors
    }
}

pub(super) fn launch(
    scratch: &mut Scratch,
    layout: &Layout,
    tensor: &TensorPlan,
    stage: params::Stage,
    most_blocks: u32,
) -> Result<Launch> {
    // A warp takes a segment.
    let blocks_for = |params::TensorOutput { inner: [width, height], segment, .. }| {
        (width.div_ceil(segment) * height).div_ceil(WARPS).min(most_blocks)
    };

    let input = layout.routing.tensor_input;
    let part = layout.unpacked_part();
    if matches!(input, TensorInput::Capture | TensorInput::KeptRows) {
        let read = DirectRead::new(&part, tensor).expect("the routing has planned this read");
        let argument = direct_argument(scratch, &part, tensor, &read, stage)?;
        let blocks = blocks_for(argument.output);
        let is_rgb = matches!(part.pixels.packing(), Packing::PackedRgb { .. });
        let entry = if is_rgb { "tensor_direct_rgb" } else { "tensor_direct_yuv" };
        return Ok(Launch::new(ptx!("tensor_direct"), entry, blocks, argument));
    }

    let reading = if input == TensorInput::Rgb { rgb_plane(layout) } else { scratch.intermediate };
    if tensor.spec.filter == Filter::Antialias {
        let footprints = Footprints::new(&tensor.letterbox);
        let argument = params::Antialias {
            stage,
            output: output_of(tensor, antialias_segment(tensor)),
            columns: scratch.upload(&footprints.columns)?,
            rows: scratch.upload(&footprints.rows)?,
            weights: scratch.upload(&footprints.weights)?,
            reading,
        };
        let blocks = blocks_for(argument.output);
        return Ok(Launch::new(ptx!("tensor_antialias"), "tensor_antialias", blocks, argument));
    }

    let taps = upload_taps(scratch, &Taps::new(&tensor.letterbox))?;
    let argument = params::Tensor { stage, output: output_of(tensor, SEGMENT), taps, reading };
    let entry = if reading.offsets == 0 { "tensor" } else { "tensor_lens" };
    Ok(Launch::new(ptx!("tensor"), entry, blocks_for(argument.output), argument))
}

/// Returns how to read the RGB plane of a job's slot.
fn rgb_plane(layout: &Layout) -> params::Reading {
    params::Reading {
        origin: (layout.geometry.rgb_offset as usize / size_of::<u32>()) as i32,
        step_x: 1,
        step_y: layout.geometry.pitch as i32,
        ..Zeroable::zeroed()
    }
}

fn output_of(
    TensorPlan { spec, letterbox, .. }: &TensorPlan,
    segment: u32,
) -> params::TensorOutput {
    params::TensorOutput {
        size: [spec.width, spec.height],
        offset: letterbox.offset().into(),
        inner: letterbox.inner.into(),
        element_bytes: spec.element.bytes() as u32,
        channels: spec.channels() as u32,
        is_interleaved: spec.is_interleaved().into(),
        is_bgr: (spec.order == ChannelOrder::Bgr).into(),
        on_device: (spec.memory == TensorMemory::Device).into(),
        segment,
        scale: spec.scale(),
        bias: spec.bias(),
    }
}

fn upload_taps(scratch: &mut Scratch, taps: &Taps) -> Result<params::Taps> {
    Ok(params::Taps {
        columns: scratch.upload(&taps.columns)?,
        rows: scratch.upload(&taps.rows)?,
        blends_columns: taps.columns.iter().any(|tap| tap.weight > 0).into(),
        unused: 0,
    })
}

fn direct_argument(
    scratch: &mut Scratch,
    part: &FrameFormat,
    tensor: &TensorPlan,
    read: &DirectRead,
    stage: params::Stage,
) -> Result<params::Direct> {
    let packing = part.pixels.packing();
    let mut components = packing.components();
    let mut colour = Colour::new(part.matrix, part.range);
    if packing == Packing::Grey {
        // The kernel takes three samples, so luma stands in for chroma, with no effect.
        components.resize(3, components[0]);
        colour = Colour { red_v: 0, green_u: 0, green_v: 0, blue_u: 0, ..colour };
    }
    let components = std::array::from_fn(|index| {
        let component = components[index];
        let plane = part.planes()[component.plane];
        params::Component {
            offset: plane.offset as u32,
            stride: plane.stride as u32,
            byte: component.byte,
            step: component.step,
            shift_x: component.shift_x,
            shift_y: component.shift_y,
        }
    });
    let first_group = packing.plane_groups()[0];
    Ok(params::Direct {
        stage,
        output: output_of(tensor, read.segment),
        taps: upload_taps(scratch, &read.taps)?,
        kept_frame: scratch.kept_frame,
        components,
        colour: colour.into(),
        planes: part.planes().len() as u32,
        group_shift: first_group.shift,
        group_bytes: first_group.bytes,
        unused: 0,
    })
}
