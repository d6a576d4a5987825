//! The kernels against the CPU backend, byte for byte.

use std::sync::Arc;

use super::bench::{Bench, SLOTS};
use super::cases::{self, LARGE_SIZES, SMALL_SIZES};
use super::{Shown, wrong};
use crate::backend::{Engine, Submit};
use crate::base::error::Result;
use crate::base::time::{self, Micros};
use crate::image::PixelFormat;
use crate::memory::StageState;
use crate::plan::Layout;
use crate::sys::cuda::{Context, DeviceMemory};

pub(super) fn check_formats(gpu: &Arc<Context>) -> Result<Shown> {
    let sizes = [&SMALL_SIZES[..], &LARGE_SIZES].concat();
    let mut frames = 0;
    for layout in cases::layouts(&sizes) {
        frames += compare(gpu, &layout?)?;
    }
    let formats = PixelFormat::ALL.len();
    let sizes = sizes.len();
    Ok(Shown::That(format!(
        "{formats} formats at {sizes} sizes, padding poisoned: {frames} frames equal the CPU's exactly"
    )))
}

/// Returns how many frames were compared.
fn compare(gpu: &Arc<Context>, layout: &Arc<Layout>) -> Result<usize> {
    let mut on_cpu = Bench::on_cpu(layout)?;
    let mut on_gpu = Bench::on_gpu(gpu, layout, |_| {})?;
    let mut pictures = cases::pictures(&layout.frame);
    let mut frames = 0;
    let has_graphs = gpu.api.missing_for_graphs().is_none();
    for &submit in
        &[Submit::Streams, Submit::Graph, Submit::Armed][..if has_graphs { 3 } else { 1 }]
    {
        if submit == Submit::Armed {
            if on_gpu.engine.arm_from_now_on()?.is_some() {
                break;
            }
            pictures.rotate_left(1);
        }
        if submit == Submit::Graph {
            on_gpu.engine.capture_graph()?;
            on_gpu.probe_visibility(&pictures[1])?;
            on_cpu.process(&pictures[1])?;
            // No slot is to get the picture that it has already.
            pictures.rotate_left(2);
        }
        for picture in &pictures {
            // Other poison for each, so that reading the padding cannot give equal results.
            on_cpu.process(&cases::poisoned(&layout.frame, picture, 2))?;
            on_gpu.process(&cases::poisoned(&layout.frame, picture, 3))?;
            if let Some(difference) = on_gpu.output()?.difference(&on_cpu.output()?, layout) {
                let case = cases::describe(layout);
                return Err(wrong(format!("{case}, frame {frames}, under {submit}: {difference}")));
            }
            frames += 1;
        }
    }
    Ok(frames)
}

pub(super) fn check_skip_job(gpu: &Arc<Context>) -> Result<Shown> {
    let layout = cases::layout(PixelFormat::Yuyv, (64, 64), 0)?;
    let mut bench = Bench::on_gpu(gpu, &layout, |_| {})?;
    let [noise, scene, _] = cases::pictures(&layout.frame);
    (0..2 * SLOTS).try_for_each(|_| bench.process(&scene))?;
    let untouched = bench.output()?;
    bench.skip(&noise)?;
    if (0..layout.stage_count())
        .any(|stage| bench.last_slot().state_of(stage) != StageState::Queued)
    {
        return Err(wrong("a skip job set a signal".into()));
    }
    let after_skip = bench.output()?;
    bench.process(&scene)?;
    for (output, when) in
        [(after_skip, "after a skip job"), (bench.output()?, "in the frame after a skip job")]
    {
        if let Some(difference) = output.difference(&untouched, &layout) {
            return Err(wrong(format!("{when}, {difference}")));
        }
    }
    Ok(Shown::That("a skip job writes nothing, and leaves the next frame right".into()))
}

/// With nobody to open it, and a call that waits for it.
pub(super) fn check_gate(gpu: &Arc<Context>) -> Result<Shown> {
    let layout = cases::layout(PixelFormat::Yuyv, (64, 64), 0)?;
    let mut bench = Bench::on_gpu(gpu, &layout, |_| {})?;
    let [_, scene, _] = cases::pictures(&layout.frame);
    (0..2 * SLOTS).try_for_each(|_| bench.process(&scene))?;
    let expected = bench.output()?;
    if let Some(skipped) = bench.change_to(gpu, Submit::Armed, &scene)? {
        return Ok(skipped);
    }
    bench.engine.stand_by();
    let began_at = time::now();
    DeviceMemory::allocate_and_free(gpu, 64 << 20)?;
    let waited = Micros::of(time::now() - began_at);
    bench.process(&scene)?;
    match bench.output()?.difference(&expected, &layout) {
        Some(difference) => Err(wrong(format!("after an overdue gate, {difference}"))),
        None => Ok(Shown::That(format!(
            "cuMemFree behind a closed gate returned after {waited}, and the next frame is right"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cuda::real_gpu;
    use crate::image::{FrameFormat, TensorSpec, TensorType};
    use crate::plan::Branch;

    #[test]
    #[ignore = "needs a GPU"]
    fn the_largest_frame_and_tensor_equal_the_cpus() {
        let format = FrameFormat::new(PixelFormat::Yuv444, (8192, 8192), Some(65536)).unwrap();
        let layout = Layout::new(
            format,
            Branch::ALL,
            TensorSpec::new(4096, 4096).element(TensorType::F32),
            20,
        );
        assert_eq!(compare(&real_gpu(), &Arc::new(layout.unwrap())).unwrap(), 9);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn each_branch_alone_equals_the_cpus() {
        for &branch in Branch::ALL {
            let format = FrameFormat::new(PixelFormat::Nv12, (1920, 1080), None).unwrap();
            let layout = Layout::new(format, &[branch], TensorSpec::default(), 20).unwrap();
            assert_eq!(compare(&real_gpu(), &Arc::new(layout)).unwrap(), 9);
        }
    }
}
