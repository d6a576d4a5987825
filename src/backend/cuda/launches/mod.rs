//! Each stage's kernel, grid and argument, fixed before the first frame.
//!
//! A grid has only a few blocks for each multiprocessor. Kernels loop over the rest of their work,
//! which keeps down the number of fences.

mod launch;
mod scratch;
mod tensor;
mod unpack;

pub(crate) use self::launch::{Launch, ptx};
pub(super) use self::scratch::Scratch;
pub(super) use self::unpack::Gpu;
use super::params::{self, RUN, WARPS};
use crate::base::error::Result;
use crate::image::CELL;
use crate::plan::{Branch, Layout, stage_of_branch};

/// The most blocks of `corners` and of `stats` for each multiprocessor. Whichever has more work is
/// left to finish alone, and then needs that many to keep the GPU busy.
const BLOCKS: u32 = 4;

/// Returns the launch of `unpack`, followed by those of the built-in branches. The tables that they
/// read are added to `scratch`.
pub(super) fn plan(scratch: &mut Scratch, layout: &Layout, gpu: Gpu) -> Result<Vec<Launch>> {
    let unpack = unpack::launch(scratch, layout, gpu)?;
    let multiprocessors = gpu.multiprocessors;
    let tensor_blocks =
        tensor::most_blocks(layout, starts_tensors_early(layout, &unpack), multiprocessors);
    let mut launches = vec![unpack];
    for (index, region) in layout.regions.iter().enumerate() {
        let Some(branch) = region.branch else { continue };
        let stage = scratch.stage(stage_of_branch(index), region.bytes.start);
        launches.push(match branch {
            Branch::Tensor => {
                tensor::launch(scratch, layout, &layout.tensors[index], stage, tensor_blocks)?
            }
            Branch::Corners => corners(layout, stage, multiprocessors),
            Branch::Stats => stats(scratch, layout, stage, multiprocessors),
        });
    }
    Ok(launches)
}

/// Returns whether the tensors need only the first of `unpack`'s two passes.
pub(super) fn starts_tensors_early(layout: &Layout, unpack: &Launch) -> bool {
    layout.keeps_rows() && unpack.second_pass.is_some()
}

fn corners(layout: &Layout, stage: params::Stage, multiprocessors: u32) -> Launch {
    let geometry = layout.geometry;
    let threshold = layout.corner_threshold.into();
    let argument = params::Corners { stage, geometry, threshold, unused: 0 };
    // A warp takes a cell.
    let warps = geometry.cell_count() as u32;
    let blocks = warps.div_ceil(WARPS).min(multiprocessors * BLOCKS);
    Launch::new(ptx!("corners"), "corners", blocks, argument)
}

fn stats(scratch: &Scratch, layout: &Layout, stage: params::Stage, multiprocessors: u32) -> Launch {
    let geometry = layout.geometry;
    let argument = params::Stats { stage, geometry, totals: scratch.totals() };
    let strips = geometry.width.div_ceil(RUN) * geometry.height.div_ceil(CELL);
    let blocks = strips.min(multiprocessors * BLOCKS);
    Launch::new(ptx!("stats"), "stats", blocks, argument)
}
