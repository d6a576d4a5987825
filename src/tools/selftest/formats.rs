//! The checks `formats` and `routes`: the kernels' results equal the CPU backend's, byte for byte.

use std::sync::Arc;

use super::cases::{self, LARGE_SIZES, SMALL_SIZES};
use super::check::{Outcome, failure};
use super::harness::Harness;
use super::routes::{Routes, routes};
use crate::backend::Submit;
use crate::backend::cpu::CpuEngine;
use crate::backend::cuda::CudaEngine;
use crate::base::error::Result;
use crate::image::PixelFormat;
use crate::plan::Layout;
use crate::sys::cuda::Context;

pub(super) fn check_formats(gpu: &Arc<Context>) -> Result<Outcome> {
    let sizes = [&SMALL_SIZES[..], &LARGE_SIZES].concat();
    let mut frames = 0;
    for layout in cases::layouts(&sizes) {
        let layout = layout?;
        frames += compare(gpu, &layout, &layout)?;
    }
    let formats = PixelFormat::ALL.len();
    let sizes = sizes.len();
    Ok(Outcome::Passed(format!(
        "{formats} formats at {sizes} sizes, padding poisoned: {frames} frames equal the CPU's exactly"
    )))
}

pub(super) fn check_routes(gpu: &Arc<Context>) -> Result<Outcome> {
    let sizes = [&SMALL_SIZES[..], &LARGE_SIZES].concat();
    let mut cases = 0;
    let mut frames = 0;
    for case in routes(&sizes) {
        let Routes { omitted, kept } = case?;
        frames += compare(gpu, &omitted, &kept)?;
        // Keeping the picture changes less, so a part of the cases is enough for that.
        if cases % 3 == 0 {
            frames += compare(gpu, &kept, &kept)?;
        }
        cases += 1;
    }
    Ok(Outcome::Passed(format!(
        "{cases} mixes of tensors, turns, flips and lenses: {frames} frames equal the CPU's exactly"
    )))
}

/// Compares the backends in each submit mode that the driver allows, and returns how many frames
/// were compared. The CPU does the same work with `cpu_layout`.
fn compare(gpu: &Arc<Context>, layout: &Arc<Layout>, cpu_layout: &Arc<Layout>) -> Result<usize> {
    let on_cpu = Harness::on_cpu(cpu_layout)?;
    let on_gpu = Harness::on_gpu(gpu, layout, |_| {})?;
    let mut pair = Backends { on_gpu, on_cpu, layout, frames: 0 };
    let mut pictures = cases::pictures(&layout.frame);
    pair.compare(&pictures, Submit::Streams)?;
    if gpu.api.missing_for_graphs().is_some() {
        return Ok(pair.frames);
    }

    pair.on_gpu.engine.capture_graph()?;
    // The probe is a job too, so the CPU runs one to stay in step.
    pair.on_gpu.probe_visibility(&pictures[1])?;
    pair.on_cpu.process(&pictures[1])?;
    // The pictures are rotated so that no slot gets the one whose results it holds already.
    pictures.rotate_left(2);
    pair.compare(&pictures, Submit::Graph)?;

    let refusal = pair.on_gpu.engine.arm_from_now_on()?;
    if refusal.is_none() {
        pictures.rotate_left(1);
        pair.compare(&pictures, Submit::Armed)?;
    }
    Ok(pair.frames)
}

/// Both backends, which are given the same jobs.
struct Backends<'a> {
    on_gpu: Harness<CudaEngine>,
    on_cpu: Harness<CpuEngine>,
    layout: &'a Layout,
    /// How many frames have been compared.
    frames: usize,
}

impl Backends<'_> {
    /// Fails at the first picture whose outputs differ. `submit` is the mode that the GPU is in.
    fn compare(&mut self, pictures: &[Vec<u8>], submit: Submit) -> Result<()> {
        let layout = self.layout;
        for picture in pictures {
            // Each backend gets different noise, so reading the padding cannot give equal results.
            self.on_cpu.process(&cases::poisoned(&layout.frame, picture, 2))?;
            self.on_gpu.process(&cases::poisoned(&layout.frame, picture, 3))?;
            let output = self.on_gpu.output()?;
            if let Some(difference) = output.difference(&self.on_cpu.output()?, layout) {
                let case = cases::describe(layout);
                let frame = self.frames;
                return Err(failure(format!(
                    "{case}, frame {frame}, under {submit}: {difference}"
                )));
            }
            self.frames += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cuda::real_gpu;
    use crate::image::{Filter, TensorLayout, View};
    use crate::image::{FrameFormat, TensorSpec, TensorType};
    use crate::plan::{Branch, NamedTensor, Work};
    use crate::tools::selftest::routes::lens;

    fn assert_equals_the_cpus(layout: Layout) {
        let layout = Arc::new(layout);
        assert_eq!(compare(&real_gpu(), &layout, &layout).unwrap(), 9);
    }

    fn without_picture(format: FrameFormat, branches: &[Branch], specs: &[TensorSpec]) -> Layout {
        let named = |(index, &spec)| NamedTensor { name: format!("t{index}"), spec };
        let tensors = specs.iter().enumerate().map(named).collect();
        let work = Work {
            branches: branches.into(),
            tensors,
            corner_threshold: 20,
            keeps_picture: false,
            shows_picture: false,
            shows_distorted: false,
        };
        Layout::for_work(format, &work).unwrap()
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn each_route_at_1080p_equals_the_cpus() {
        let size = (1920, 1080);
        for pixels in [PixelFormat::Yuyv, PixelFormat::Nv12] {
            let plain = FrameFormat::new(pixels, size, None).unwrap();
            let turned = plain.clone().with_view(View { rotation: 90, ..plain.view }).unwrap();
            let mut undistorted = plain.clone();
            undistorted.lens = Some(lens(size, 1));
            for format in [plain, turned, undistorted] {
                for branches in [&[], Branch::ALL] {
                    assert_equals_the_cpus(without_picture(
                        format.clone(),
                        branches,
                        &[TensorSpec::default()],
                    ));
                }
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_most_tensors_and_the_most_extreme_scales_equal_the_cpus() {
        let mut format = FrameFormat::new(PixelFormat::Nv24, (4096, 4096), Some(65536)).unwrap();
        let bytes = TensorSpec::new(4096, 4096).element(TensorType::U8).layout(TensorLayout::Nhwc);
        assert_equals_the_cpus(without_picture(format.clone(), &[], &[bytes; 7]));
        format.lens = Some(lens((4096, 4096), 2));
        let extremes = [TensorSpec::new(1, 1), bytes.region(7, 9, 1, 2)];
        assert_equals_the_cpus(without_picture(
            format,
            &[],
            &extremes.map(|spec| spec.filter(Filter::Antialias)),
        ));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_largest_frame_and_tensor_equal_the_cpus() {
        let format = FrameFormat::new(PixelFormat::Yuv444, (8192, 8192), Some(65536)).unwrap();
        let tensor = TensorSpec::new(4096, 4096).element(TensorType::F32);
        let layout = Layout::new(format, Branch::ALL, tensor, 20).unwrap();
        assert_equals_the_cpus(layout);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn each_branch_alone_equals_the_cpus() {
        for &branch in Branch::ALL {
            let format = FrameFormat::new(PixelFormat::Nv12, (1920, 1080), None).unwrap();
            let layout = Layout::new(format, &[branch], TensorSpec::default(), 20).unwrap();
            assert_equals_the_cpus(layout);
        }
    }
}
