//! Users' own work, with a real driver and NVRTC.
#![allow(unsafe_code)]

use super::consumer::{contents, next_frame};
use super::gpu::in_own_processes;
use super::*;
use crate::backend::cuda::real_gpu;
use crate::sys::cuda::{Module, Stream};
use crate::{Kernel, Next, PixelFormat};

const WAYS: [Submit; 3] = [Submit::Streams, Submit::Graph, Submit::Armed];

fn wayward(frame: u32, delay_us: u32, index: i64) -> Kernel {
    // SAFETY: the tests that have it write elsewhere have a process of their own, and read nothing after.
    let kernel =
        unsafe { Kernel::from_cuda("wayward", include_str!("../../../tests/kernels/wayward.cu")) };
    kernel.parameters([u64::from(frame) | u64::from(delay_us) << 32, index as u64])
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_gets_the_picture_its_parameters_and_its_state() {
    // SAFETY: it writes only its result and its state.
    let centroids = unsafe {
        [
            Kernel::from_cuda("centroid", include_str!("../../../examples/centroid.cu")),
            // As a user of the first release compiled it. It is never made again.
            Kernel::from_ptx("centroid", include_str!("../../../tests/kernels/centroid-1.ptx")),
        ]
    };
    for (submit, centroid) in WAYS.into_iter().flat_map(|way| centroids.clone().map(|it| (way, it)))
    {
        let pipeline =
            Pipeline::new(Source::fed().size(333, 77).format(PixelFormat::Grey)).submit(submit);
        let mut live = pipeline
            .kernel(centroid.parameters(99_u32))
            .kernel(wayward(0, 0, 0))
            .prepare()
            .unwrap()
            .start();
        let mut feeder = live.feeder(0).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut previous = None;
        for number in 0..200 {
            let luma: Vec<_> = (0..333 * 77).map(|_| random.u8(..)).collect();
            feeder.feed(&luma, number.into(), None).unwrap();
            let frame = next_frame(&mut live);
            let bright = || (0..luma.len()).filter(|&at| luma[at] > 99);
            let mean = |of: fn(usize) -> usize| {
                (bright().map(of).sum::<usize>() as f32 / bright().count() as f32).to_bits()
            };
            assert_eq!(
                *frame.result::<[u32; 4]>("centroid").unwrap(),
                [mean(|at| at % 333), mean(|at| at / 333), bright().count() as u32, number + 1],
                "{submit}"
            );
            let expected = [
                100 + number,
                luma[1].into(),
                previous.replace(luma[1]).unwrap_or(luma[1]).into(),
                luma[334].into(),
            ];
            assert_eq!(*frame.result::<[u32; 4]>("wayward").unwrap(), expected, "{submit}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_slow_kernel_is_blamed_by_name_and_the_consumer_does_not_wait_for_it() {
    for submit in WAYS {
        let pipeline = Pipeline::new(Source::synthetic().size(640, 480).fps(50.0))
            .submit(submit)
            .frames(60)
            .deadline(Duration::from_millis(15));
        let mut live = pipeline
            .kernel(wayward(40, 300_000, 0))
            .early("corners")
            .tell_overdue(true)
            // The next frame is waiting, and could replace the slow one's results before this thread wakes.
            .keep(..)
            .prepare()
            .unwrap()
            .start();
        let mut events = Vec::new();
        let mut slowest = (Duration::ZERO, 0);
        loop {
            match live.wait(HOUR).unwrap() {
                Next::Early(frame) if frame.corners().is_some() => {
                    events.push((frame.number(), "early"))
                }
                Next::Overdue(frame) => events.push((frame.number, "overdue")),
                Next::Frame(frame) => {
                    slowest = slowest.max((frame.latency(), frame.number()));
                    events.push((frame.number(), "whole"));
                }
                _ => break,
            }
        }
        let of_slowest: Vec<_> = events
            .iter()
            .filter(|(number, _)| *number == slowest.1)
            .map(|(_, event)| *event)
            .collect();
        assert_eq!(of_slowest, ["early", "overdue", "whole"], "{submit}: {events:?}");
        let worst = &json(&live.stop().unwrap())["worst_frames"][0];
        assert_eq!(
            ["span", "cause"].map(|key| worst[key].clone()),
            ["kernel(wayward)", "slow_kernel"],
            "{submit}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_writes_out_of_bounds_is_named() {
    in_own_processes(|submit| {
        for (index, words) in [
            (4, "wayward wrote outside"),
            (-1, "wayward wrote outside"),
            (1 << 40, "If wayward reaches outside"),
        ] {
            let failure = small(99)
                .submit(submit)
                .kernel(wayward(50, 0, index))
                .prepare()
                .unwrap()
                .run(|_| {})
                .unwrap_err();
            assert_says(&failure, &[words]);
            assert_eq!(
                (failure.report().frames().on_time, failure.report().frames().failed),
                (50, 1)
            );
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn slow_work_on_a_loan_shows_end_to_end_and_is_blamed() {
    let gpu = real_gpu();
    let stream = Stream::new(&gpu, 0).unwrap();
    let hog =
        Module::load(&gpu, crate::backend::cuda::ptx!("faulty")).unwrap().kernel(c"hog").unwrap();
    let mut live = Pipeline::new(Source::synthetic().fps(20.0))
        .frames(30)
        .end_to_end_deadline(Duration::from_millis(20))
        .prepare()
        .unwrap()
        .start();
    while let Next::Frame(frame) = live.wait(HOUR).unwrap() {
        // SAFETY: the kernel takes a number and touches no memory, and the stream outlives the run.
        unsafe {
            stream
                .launch(&hog, 1, 32, &[if frame.number() == 29 { 300_000 } else { 100 }])
                .unwrap();
            frame.finish_on(stream.handle()).unwrap();
        }
    }
    let report = live.stop().unwrap();
    assert!(report.end_to_end().max >= Some(Duration::from_millis(300)));
    let incidents = json(&report)["incidents"].clone();
    let last = incidents.as_array().unwrap().last().unwrap();
    assert_eq!(
        ["span", "cause", "against"].map(|key| last[key].clone()),
        ["work on the stream", "slow_consumer", "end_to_end"]
    );
}

#[test]
#[ignore = "needs a GPU"]
fn cudarcs_safe_layer_feeds_device_memory_and_reads_the_tensor_in_a_branch() {
    use cudarc::driver::{CudaContext, DevicePtr, result};
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let luma = (0..64 * 48).map(|at| (at * 7) as u8).collect::<Vec<_>>();
    let source = |source: Source| {
        Pipeline::new(source.size(63, 48).stride(64).format(PixelFormat::Grey))
            .tensor(TensorSpec::new(16, 16).memory(crate::TensorMemory::Device))
    };
    let mut on_cpu = source(Source::fed()).backend(Backend::Cpu).prepare().unwrap().start();
    on_cpu.feeder(0).unwrap().feed(&luma, 0, None).unwrap();

    let copy = |given: &crate::Enqueue| {
        let tensor = given.tensor.unwrap();
        let stream = given.stream.cast();
        // SAFETY: both are as long as the tensor.
        Ok(unsafe { result::memcpy_dtod_async(given.result, tensor, 1536, stream) }?)
    };
    // SAFETY: it copies the tensor into its result, on its stream.
    let mut live = unsafe { source(Source::fed_in_place()).cuda_branch("copy", 1536, copy) }
        .prepare()
        .unwrap()
        .start();
    // At an odd address.
    let on_device = stream.clone_htod(&[&[0; 3], &luma[..]].concat()).unwrap();
    stream.synchronize().unwrap();
    let mut feeder = live.feeder(0).unwrap();
    let address = on_device.device_ptr(&stream).0 + 3;
    // SAFETY: the frame is there, and stays.
    unsafe { feeder.feed_in_place(address, 0, None) }.unwrap();
    let frame = next_frame(&mut live);
    let expected = next_frame(&mut on_cpu);
    assert!(contents(&frame) == contents(&expected));
    assert_eq!(
        frame.own_results().next().unwrap().1,
        expected.tensor().unwrap().copy_bytes().unwrap()
    );
}
