//! What differs from one GPU to another.

use super::*;
use crate::TensorMemory;
use crate::testing::cuda::Gpu;

#[test]
fn a_grid_has_no_more_blocks_than_the_gpu_runs_at_once() {
    // The numbers are blocks for each multiprocessor. Three blocks of the Bayer kernel need more
    // than 64 KiB of shared memory, and so do four of `corners`.
    for (gpu, bayer_blocks, corners_blocks) in
        [(Gpu::NANO, 2, 3), (Gpu::TX2, 2, 3), (Gpu::XAVIER_NX, 3, 4)]
    {
        for format in [PixelFormat::Rggb8, PixelFormat::Rggb10] {
            let script = Script::on(gpu);
            let pipeline = Pipeline::new(Source::synthetic().size(640, 480).format(format));
            drop(pipeline.prepare_with(script.driver()).unwrap());

            let grids = script.state().grids.clone();
            assert_eq!(grids["unpack"], bayer_blocks * gpu.multiprocessors, "{format}");
            assert_eq!(grids["corners"], corners_blocks * gpu.multiprocessors);
            // More blocks of `stats` would fit, but a grid is kept small.
            assert_eq!(grids["stats"], 4 * gpu.multiprocessors);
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
    // With a discrete card, host memory is cached whatever the card's compute capability.
    for gpu in [Gpu::XAVIER_NX, Gpu::GTX_1080] {
        assert!(warnings_on(gpu, small(1).tensor(large)).is_empty());
    }
}

#[test]
#[allow(unsafe_code)]
fn a_custom_result_and_saved_frames_are_warned_of_on_those_jetsons_too() {
    let folder = tempfile::tempdir().unwrap();
    // SAFETY: the branch enqueues nothing.
    let pipeline = unsafe { small(1).cuda_branch("mask", 100_000, |_| Ok(())) };
    let warnings = warnings_on(Gpu::NANO, pipeline.save(folder.path().join("saved")));
    assert_says(&warnings[0], &["mask is 100000 bytes", "in one piece"]);
    assert_says(&warnings[1], &["--save", "caches"]);
}
