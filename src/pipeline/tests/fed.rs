//! Sources whose frames the user's program feeds in.
#![allow(unsafe_code)]

use super::support::script::DeferredScript;
use super::*;
use crate::base::time;
use crate::memory::{Allocator, HostBlock};
use crate::{PixelFormat, TensorLayout, TensorSpec, TensorType};

fn monotonic_now() -> Duration {
    Duration::from_nanos(time::now())
}

#[test]
fn a_second_feeder_a_short_frame_and_a_time_in_the_future_are_refused() {
    let live = fed_pipeline(Source::fed()).backend(Backend::Cpu).prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    assert_says(live.feeder(0).unwrap_err(), &["has been taken"]);
    assert_says(feeder.feed(&[0; 511], 0, None).unwrap_err(), &["511 bytes", "512"]);
    let in_the_future = Some(monotonic_now() + HOUR);
    assert_says(feeder.feed(&FED_FRAME, 0, in_the_future).unwrap_err(), &["CLOCK_MONOTONIC"]);
    assert_adds_up(live.stop().unwrap().frames(), 0);
}

#[test]
fn fed_frames_keep_their_numbers_and_their_times() {
    let pipeline =
        fed_pipeline(Source::fed()).backend(Backend::Cpu).deadline(Duration::from_secs(20));
    let mut live = pipeline.prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();

    // The user's camera drops two frames, and then starts to count again.
    for (sequence, number, age_s) in [(7, 0, 0), (10, 3, 0), (0, 4, 21)] {
        let captured_at = monotonic_now().saturating_sub(Duration::from_secs(age_s));
        feeder.feed(&[number as u8; 512], sequence, Some(captured_at)).unwrap();

        let frame = next_frame(&mut live);
        assert_eq!(frame.sequence(), sequence);
        assert_eq!(frame.number(), number);
        assert_eq!(frame.captured_at_monotonic(), captured_at);
        assert_eq!(frame.stats().unwrap().histogram()[number as usize], 512);
        let wall_clock_age = frame.captured_at().elapsed().unwrap();
        assert!(wall_clock_age.abs_diff(monotonic_now() - captured_at) < Duration::from_secs(10));
    }

    let report = live.stop().unwrap();
    assert_eq!(feeder.feed(&FED_FRAME, 1, None).unwrap_err().kind(), ErrorKind::Ended);
    assert_adds_up(report.frames(), 5);
    assert_eq!(report.frames().lost, 2);
    assert_eq!(json(&report)["copied_bytes_per_frame"], 512);
}

#[test]
fn a_frame_that_is_fed_in_place_is_read_where_it_lies_and_a_hang_is_reported() {
    let hanging = DeferredScript::new(|_, step| {
        if step.text == "kernel(unpack)" {
            std::thread::sleep(Duration::MAX);
        }
        OK
    });
    let pipeline = fed_pipeline(Source::fed_in_place()).hang_limit(Duration::from_secs(2));
    let live = pipeline.prepare_with(hanging.script.driver()).unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    // SAFETY: the scripted driver reads no frame.
    let mut feed = || unsafe { feeder.feed_in_place(0x1000, 0, None) };

    feed().unwrap();
    assert_eq!(hanging.script.input(), Some(0x1000));

    hanging.activate();
    assert_eq!(feed().unwrap_err().kind(), ErrorKind::Cuda);
    assert_eq!(live.stop().unwrap_err().report().frames().failed, 1);
}

#[test]
fn frames_that_were_never_fed_are_the_cameras_fault() {
    let live = fed_pipeline(Source::fed()).backend(Backend::Cpu).prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    for sequence in [0, 10] {
        feeder.feed(&FED_FRAME, sequence, None).unwrap();
        std::thread::sleep(Duration::from_millis(500));
    }
    assert_eq!(only_miss(&live.stop().unwrap())["cause"], "camera");
}

#[test]
fn run_refuses_a_source_that_it_could_never_feed() {
    let ready = fed_pipeline(Source::fed()).backend(Backend::Cpu).prepare().unwrap();
    assert_says(ready.run(|_| {}).unwrap_err(), &["use start"]);
}

/// Feeds 48×32 frames with planes of their own, and returns each frame's tensor.
fn tensors_of_separate_planes(backend: Backend, allocator: &Allocator) -> Vec<Vec<u8>> {
    let mut tensors = Vec::new();
    for pixels in [PixelFormat::Nv12, PixelFormat::Yuv420] {
        let source =
            Source::fed_in_place().size(48, 32).format(pixels).stride(64).chroma_stride(80);
        let spec = TensorSpec::new(48, 32).element(TensorType::U8).layout(TensorLayout::Nhwc);
        let pipeline = Pipeline::new(source.triggered(true)).tensor(spec).backend(backend);
        let mut live = pipeline.omit_picture(true).prepare().unwrap().start();
        let mut feeder = live.feeder(0).unwrap();

        // The planes are allocated last to first, and the frame is pure red.
        let mut planes = [(); 3].map(|()| allocator.host(80 * 32).unwrap());
        planes.reverse();
        planes[0].bytes_mut().fill(81);
        let count = if pixels == PixelFormat::Nv12 {
            planes[1].bytes_mut().copy_from_slice(&[90, 240].repeat(40 * 32));
            2
        } else {
            planes[1].bytes_mut().fill(90);
            planes[2].bytes_mut().fill(240);
            3
        };
        let addresses = planes.each_ref().map(HostBlock::address);
        let (release, released) = crossbeam_channel::unbounded();
        let release = move || release.send(planes).unwrap();
        // SAFETY: the callback owns the planes.
        unsafe { feeder.feed_planes(&addresses[..count], 0, None, release) }.unwrap();
        // The frame is processed even though its feeder has gone.
        drop(feeder);
        tensors.push(next_frame(&mut live).tensor().unwrap().bytes().unwrap().to_vec());
        assert_eq!(json(&live.stop().unwrap())["copied_bytes_per_frame"], 0);
        assert_eq!(released.try_iter().count(), 1);
    }
    tensors
}

#[test]
fn planes_are_read_wherever_they_lie() {
    let red = [254, 0, 0].repeat(48 * 32);
    assert_eq!(tensors_of_separate_planes(Backend::Cpu, &Allocator::Plain), [&red[..]; 2]);
}

#[test]
#[ignore = "needs a GPU"]
fn planes_are_read_wherever_they_lie_on_the_gpu() {
    let allocator = Allocator::Cuda(crate::backend::cuda::real_gpu());
    let red = [254, 0, 0].repeat(48 * 32);
    assert_eq!(tensors_of_separate_planes(Backend::Cuda, &allocator), [&red[..]; 2]);
}

#[test]
fn planes_are_released_once_unless_the_gpu_hangs_with_them() {
    let hanging = DeferredScript::new(|_, step| {
        if step.text == "kernel(unpack)" {
            std::thread::sleep(Duration::MAX);
        }
        OK
    });
    let source = Source::fed_in_place().size(32, 16).format(PixelFormat::Nv12).triggered(true);
    let pipeline = Pipeline::new(source).hang_limit(Duration::from_secs(2));
    let live = pipeline.prepare_with(hanging.script.driver()).unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    let (release, released) = crossbeam_channel::unbounded();
    let mut feed = |name: &'static str, planes: &[u64]| {
        let release = release.clone();
        // SAFETY: the scripted driver reads no frame.
        unsafe { feeder.feed_planes(planes, 0, None, move || release.send(name).unwrap()) }
    };

    assert_says(feed("too few", &[0x1000]).unwrap_err(), &["1 plane,", "nv12 has 2"]);
    assert_says(feed("misaligned", &[0x1000, 0x9001]).unwrap_err(), &["multiple of 16"]);
    feed("read", &[0x1000, 0x9000]).unwrap();
    for name in ["too few", "misaligned", "read"] {
        assert_eq!(released.recv_timeout(Duration::from_secs(60)), Ok(name));
    }

    hanging.activate();
    feed("hung", &[0x1000, 0x9000]).unwrap();
    assert_eq!(feed("too late", &[0x1000, 0x9000]).unwrap_err().kind(), ErrorKind::Ended);
    live.stop().unwrap_err();
    assert_eq!(Vec::from_iter(released.try_iter()), ["too late"]);
}
