//! Sources whose frames the user's program feeds in.
#![allow(unsafe_code)]

use super::support::script::DeferredScript;
use super::*;
use crate::base::time;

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
