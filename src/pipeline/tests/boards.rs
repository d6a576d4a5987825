//! What differs from one GPU to another.

use super::*;
use crate::testing::cuda::Gpu;
use crate::{PixelFormat, TensorMemory};

#[test]
fn a_grid_has_no_more_blocks_than_the_gpu_runs_at_once() {
    // Four blocks of `corners` need more than 64 KiB of shared memory, and so do three of Bayer.
    for (gpu, bayer, corners) in [(Gpu::NANO, 2, 3), (Gpu::TX2, 2, 3), (Gpu::XAVIER_NX, 3, 4)] {
        for pixels in ["rggb8", "rggb10"] {
            let pixels: PixelFormat = pixels.parse().unwrap();
            let script = Script::on(gpu);
            let pipeline = Pipeline::new(Source::synthetic().size(640, 480).format(pixels));
            drop(pipeline.prepare_with(script.driver()).unwrap());
            let grids = script.state().grids.clone();
            assert_eq!(grids["unpack"], bayer * gpu.multiprocessors, "{pixels}");
            assert_eq!(grids["corners"], corners * gpu.multiprocessors);
            // More would fit, but the branches share the GPU.
            assert_eq!(grids["stats"], 2 * gpu.multiprocessors);
        }
    }
}

fn warnings_on(gpu: Gpu, pipeline: Pipeline) -> Vec<String> {
    let report = run_scripted(pipeline, Script::on(gpu)).unwrap();
    serde_json::from_value(json(&report)["warnings"].clone()).unwrap()
}

#[test]
fn a_large_result_in_mapped_memory_is_warned_of_on_jetsons_before_xavier() {
    let large = TensorSpec::new(640, 640);
    for gpu in [Gpu::NANO, Gpu::TX2] {
        let warnings = warnings_on(gpu, small(1).tensor(large));
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert_says(&warnings[0], &["tensor is 2457600 bytes", "caches", "--tensor-memory device"]);
        assert!(warnings_on(gpu, small(1).tensor(large.memory(TensorMemory::Device))).is_empty());
        assert!(warnings_on(gpu, small(1)).is_empty());
    }
    // A card's host memory is cached, whatever its compute capability.
    for gpu in [Gpu::XAVIER_NX, Gpu::GTX_1080] {
        assert!(warnings_on(gpu, small(1).tensor(large)).is_empty());
    }
}

#[test]
#[allow(unsafe_code)]
fn a_users_result_and_saved_frames_are_uncached_there_too() {
    let folder = tempfile::tempdir().unwrap();
    // SAFETY: it enqueues nothing.
    let pipeline = unsafe { small(1).cuda_branch("mask", 100_000, |_| Ok(())) };
    let warnings = warnings_on(Gpu::NANO, pipeline.save(folder.path().join("saved")));
    assert_says(&warnings[0], &["mask is 100000 bytes", "in one piece"]);
    assert_says(&warnings[1], &["--save", "caches"]);
}
