//! Custom branches and users' work on loans, with a real driver and NVRTC.
#![allow(unsafe_code)]

use cudarc::driver::{CudaContext, DevicePtr, result};

use super::support::gpu::in_separate_processes;
use super::*;
use crate::backend::cuda::{ptx, real_gpu};
use crate::sys::cuda::{Module, Stream};
use crate::{Enqueue, Kernel, TensorMemory};

/// Returns a kernel that misbehaves in one `frame`: it takes `delay_us` longer and, unless `index`
/// is 0, writes to that word of its result, which has four words.
fn wayward(frame: u32, delay_us: u32, index: i64) -> Kernel {
    let source = include_str!("../../../tests/kernels/wayward.cu");
    // SAFETY: a test that makes the kernel write outside its result has a process of its own, and
    // reads no result afterwards.
    let kernel = unsafe { Kernel::from_cuda("wayward", source) };
    kernel.parameters([u64::from(frame) | u64::from(delay_us) << 32, index as u64])
}

const WIDTH: usize = 333;
const HEIGHT: usize = 77;
const THRESHOLD: u8 = 99;

/// Returns the result that the centroid kernel must give for frame `number`.
fn expected_centroid(luma: &[u8], number: u32) -> [u32; 4] {
    let bright: Vec<_> = (0..luma.len()).filter(|&pixel| luma[pixel] > THRESHOLD).collect();
    let mean = |coordinate: fn(&usize) -> usize| {
        bright.iter().map(coordinate).sum::<usize>() as f32 / bright.len() as f32
    };
    let x = mean(|pixel| pixel % WIDTH);
    let y = mean(|pixel| pixel / WIDTH);
    [x.to_bits(), y.to_bits(), bright.len() as u32, number + 1]
}

/// Feeds 200 frames of noise, and checks the results of `centroid` and of a harmless [`wayward`].
fn assert_kernels_see_their_inputs(submit: Submit, centroid: Kernel) {
    let source = Source::fed().size(WIDTH as u32, HEIGHT as u32).format(PixelFormat::Grey);
    let pipeline = Pipeline::new(source)
        .submit(submit)
        .kernel(centroid.parameters(u32::from(THRESHOLD)))
        .kernel(wayward(0, 0, 0));
    let mut live = pipeline.prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut previous_pixel = None;

    for number in 0..200 {
        let luma: Vec<_> = (0..WIDTH * HEIGHT).map(|_| random.u8(..)).collect();
        feeder.feed(&luma, number.into(), None).unwrap();
        let frame = next_frame(&mut live);
        let result = |name| *frame.result::<[u32; 4]>(name).unwrap();
        assert_eq!(result("centroid"), expected_centroid(&luma, number), "{submit}");

        let pixel = u32::from(luma[1]);
        let pixel_below = u32::from(luma[WIDTH + 1]);
        let expected = [100 + number, pixel, previous_pixel.unwrap_or(pixel), pixel_below];
        assert_eq!(result("wayward"), expected, "{submit}");
        previous_pixel = Some(pixel);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_gets_the_picture_its_parameters_and_its_state() {
    // SAFETY: the kernel writes only its result and its state.
    let centroids = unsafe {
        [
            Kernel::from_cuda("centroid", include_str!("../../../examples/centroid.cu")),
            // This PTX is what a user of release 1 compiled. It must never be generated again.
            Kernel::from_ptx("centroid", include_str!("../../../tests/kernels/centroid-1.ptx")),
        ]
    };
    for submit in SUBMIT_MODES {
        for centroid in &centroids {
            assert_kernels_see_their_inputs(submit, centroid.clone());
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_slow_kernel_is_blamed_by_name_and_the_consumer_does_not_wait_for_it() {
    for submit in SUBMIT_MODES {
        let pipeline = Pipeline::new(Source::synthetic().size(640, 480).fps(50.0))
            .submit(submit)
            .frames(60)
            .deadline(Duration::from_millis(15))
            .kernel(wayward(40, 300_000, 0))
            .early("corners")
            .tell_overdue(true)
            // The next frame is waiting, and could replace the slow one before this thread wakes.
            .keep(..);
        let mut live = pipeline.prepare().unwrap().start();

        let mut events = Vec::new();
        let mut latencies = Vec::new();
        loop {
            match next_event(&mut live) {
                Next::Early(frame) => {
                    assert!(frame.corners().is_some());
                    events.push((frame.number(), "early"));
                }
                Next::Overdue(frame) => events.push((frame.number, "overdue")),
                Next::Frame(frame) => {
                    latencies.push((frame.latency(), frame.number()));
                    events.push((frame.number(), "whole"));
                }
                Next::Timeout | Next::End => break,
            }
        }
        let (_, slowest) = latencies.into_iter().max().unwrap();
        let events_of_slowest: Vec<_> =
            events.iter().filter(|(number, _)| *number == slowest).map(|(_, kind)| *kind).collect();
        assert_eq!(events_of_slowest, ["early", "overdue", "whole"], "{submit}: {events:?}");

        let worst = &json(&live.stop().unwrap())["worst_frames"][0];
        assert_eq!(worst["span"], "kernel(wayward)", "{submit}");
        assert_eq!(worst["cause"], "slow_kernel", "{submit}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_writes_out_of_bounds_is_named() {
    in_separate_processes(|submit| {
        // The write far outside comes last, because its fault spoils CUDA for this process.
        for (index, expected) in [
            (4, "wayward wrote outside"),
            (-1, "wayward wrote outside"),
            (1 << 40, "If wayward reaches outside"),
        ] {
            let pipeline = small(99).submit(submit).kernel(wayward(50, 0, index));
            let failure = pipeline.prepare().unwrap().run(|_| {}).unwrap_err();
            assert_says(&failure, &[expected]);
            assert_eq!(failure.report().frames().on_time, 50);
            assert_eq!(failure.report().frames().failed, 1);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn slow_work_on_a_loan_shows_end_to_end_and_is_blamed() {
    let gpu = real_gpu();
    let stream = Stream::new(&gpu, 0).unwrap();
    let hog = Module::load(&gpu, ptx!("faulty")).unwrap().kernel(c"hog").unwrap();
    let pipeline = Pipeline::new(Source::synthetic().fps(20.0))
        .frames(30)
        .end_to_end_deadline(Duration::from_millis(20));
    let mut live = pipeline.prepare().unwrap().start();

    while let Next::Frame(frame) = next_event(&mut live) {
        let work_us = if frame.number() == 29 { 300_000 } else { 100 };
        // SAFETY: the kernel takes a number and touches no memory, and the stream outlives the run.
        unsafe {
            stream.launch(&hog, 1, 32, &[work_us]).unwrap();
            frame.finish_on(stream.handle()).unwrap();
        }
    }
    let report = live.stop().unwrap();
    assert!(report.end_to_end().max >= Some(Duration::from_millis(300)));

    let report = json(&report);
    let last_incident = items(&report["incidents"]).next_back().unwrap();
    assert_eq!(last_incident["span"], "work on the stream");
    assert_eq!(last_incident["cause"], "slow_consumer");
    assert_eq!(last_incident["against"], "end_to_end");
}

#[test]
#[ignore = "needs a GPU"]
fn cudarcs_safe_layer_feeds_device_memory_and_reads_the_tensor_in_a_branch() {
    const TENSOR_BYTES: usize = 3 * 16 * 16 * 2;
    const MISALIGNMENT: usize = 3;
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let luma: Vec<_> = (0..64 * 48).map(|pixel| (pixel * 7) as u8).collect();
    let pipeline = |source: Source| {
        Pipeline::new(source.size(63, 48).stride(64).format(PixelFormat::Grey))
            .tensor(TensorSpec::new(16, 16).memory(TensorMemory::Device))
    };
    let mut on_cpu = pipeline(Source::fed()).backend(Backend::Cpu).prepare().unwrap().start();
    on_cpu.feeder(0).unwrap().feed(&luma, 0, None).unwrap();
    let expected = next_frame(&mut on_cpu);

    let copy_tensor = |context: &Enqueue| {
        let tensor = context.tensor.unwrap();
        let stream = context.stream.cast();
        // SAFETY: the tensor and the result both have that many bytes.
        Ok(unsafe { result::memcpy_dtod_async(context.result, tensor, TENSOR_BYTES, stream) }?)
    };
    // SAFETY: the branch only copies the tensor into its own result, on its own stream.
    let on_gpu =
        unsafe { pipeline(Source::fed_in_place()).cuda_branch("copy", TENSOR_BYTES, copy_tensor) };
    let mut on_gpu = on_gpu.prepare().unwrap().start();
    let device_memory = stream.clone_htod(&[&[0; MISALIGNMENT], &luma[..]].concat()).unwrap();
    stream.synchronize().unwrap();
    let mut feeder = on_gpu.feeder(0).unwrap();
    let address = device_memory.device_ptr(&stream).0 + MISALIGNMENT as u64;
    // SAFETY: a whole frame lies at the address, and stays there until the test ends.
    unsafe { feeder.feed_in_place(address, 0, None) }.unwrap();

    let frame = next_frame(&mut on_gpu);
    assert!(Results::of(&frame) == Results::of(&expected));
    let (_, copied_tensor) = frame.own_results().next().unwrap();
    assert_eq!(copied_tensor, expected.tensor().unwrap().copy_bytes().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_reads_the_samples_of_a_frame_at_any_address() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let mut samples = vec![0; 2 * 600 * 48];
    fastrand::Rng::with_seed(1).fill(&mut samples);
    // Alone the tensor reads the frame itself, and beside `stats` it reads the kept rows.
    for branches in [&[Branch::Tensor][..], &[Branch::Tensor, Branch::Stats]] {
        let start = |source: Source, backend| {
            let pipeline = Pipeline::new(source.size(600, 48)).backend(backend).omit_picture(true);
            let pipeline = pipeline.branches(branches.to_vec()).tensor(TensorSpec::new(141, 12));
            pipeline.prepare().unwrap().start()
        };
        let tensor_of = |live: &mut Live| next_frame(live).tensor().unwrap().copy_bytes().unwrap();
        let mut on_cpu = start(Source::fed(), Backend::Cpu);
        on_cpu.feeder(0).unwrap().feed(&samples, 0, None).unwrap();
        let expected = tensor_of(&mut on_cpu);

        let mut on_gpu = start(Source::fed_in_place(), Backend::Cuda);
        let mut feeder = on_gpu.feeder(0).unwrap();
        for skew in 0..16 {
            let memory = stream.clone_htod(&[&[0; 16][..skew], &samples[..]].concat()).unwrap();
            stream.synchronize().unwrap();
            let address = memory.device_ptr(&stream).0 + skew as u64;
            // SAFETY: a whole frame lies at the address, and stays there until the call returns.
            unsafe { feeder.feed_in_place(address, skew as u64, None) }.unwrap();
            assert!(tensor_of(&mut on_gpu) == expected, "{branches:?}, {skew} bytes in");
        }
    }
}
