//! A scripted `tegra-video` with an IMX219.

use super::support::camera::*;
use super::*;
use crate::board::lay_out;
use crate::testing::camera::{Driver, Event, IMX219, ScriptedCamera, State};

/// The control for how long the driver waits for a frame. A value of -1 means for ever.
const TIMEOUT: &str = "Override Capture Timeout ms";

fn imx219(state: &mut State) {
    state.driver = Driver::Tegra;
    state.modes = IMX219.into();
    state.raw_shift = Some(6);
}

/// Returns a camera of whose frames only a corner is processed, which saves time.
fn cropped() -> Source {
    camera().crop(0, 0, 64, 64)
}

#[test]
fn the_stock_camera_starts_with_no_options_and_at_every_size_whatever_mode_it_was_left_in() {
    for (previous_mode, ignores_sensor_mode) in [(0, false), (4, false), (4, true)] {
        let mode_for = |source| {
            chosen_mode(source, |state| {
                imx219(state);
                state.controls.insert("Sensor Mode", previous_mode);
                state.ignores_sensor_mode = ignores_sensor_mode;
            })
        };
        assert_eq!(mode_for(cropped()), "1920x1080 rggb10 30.0");
        for mode in &IMX219[..5] {
            let (width, height) = mode.size;
            let expected = format!("{width}x{height} rggb10 {}.0", mode.fps);
            assert_eq!(mode_for(cropped().size(width, height)), expected);
        }
    }
}

#[test]
fn a_mode_is_found_by_its_number_or_by_a_rate_that_the_driver_does_not_list() {
    for (source, expected) in [
        (cropped().control("sensor_mode", 3), "1640x1232 rggb10 30.0"),
        (cropped().control("sensor_mode", 5).fps(90.0), "1280x720 rggb10 90.0"),
        (cropped().fps(120.0), "1280x720 rggb10 120.0"),
        (cropped().size(1280, 720).fps(120.0), "1280x720 rggb10 120.0"),
        (cropped().control("frame_rate", 10_000_000), "1920x1080 rggb10 10.0"),
        // One past the last mode leaves the choice to the size.
        (cropped().control("sensor_mode", 6).size(1280, 720), "1280x720 rggb10 60.0"),
    ] {
        assert_eq!(chosen_mode(source, imx219), expected);
    }

    let conflicting = || cropped().control("sensor_mode", 2).size(1280, 720);
    const CONFLICT: &str = "gives 1920x1080 in that sensor_mode";
    assert_says(set_up_error(conflicting(), imx219), &[CONFLICT]);
    let ignored = run_camera(conflicting(), 1, |state| {
        imx219(state);
        state.ignores_sensor_mode = true;
    });
    assert_says(&ignored.unwrap().warnings()[0], &[CONFLICT]);

    let too_quick = set_up_error(cropped().fps(200.0), imx219);
    assert_eq!(too_quick.kind(), ErrorKind::Settings);
    assert_says(
        too_quick,
        &["--size 1280x720 --fps 60", "--size 1280x720 --control sensor_mode=5"],
    );
}

#[test]
fn a_mode_that_has_just_failed_is_not_suggested() {
    let error = set_up_error(cropped().size(1920, 1080), |state| {
        imx219(state);
        state.only_size = Some((3280, 2464));
    });
    assert_says(&error, &["would give 3280x2464", "--size 3280x2464"]);
    assert!(!error.to_string().contains("--size 1920x1080"), "{error}");
}

#[test]
fn the_camera_is_set_up_through_its_controls_and_its_stamps_are_not_trusted() {
    let device = ScriptedCamera::new(|state| state.driver = Driver::Tegra);
    let source = camera().fps(59.94).control("gain", 99);
    let ready = prepare_on(&device, cpu_pipeline(source, 1)).unwrap();
    assert_says(
        ready.plan(),
        &["at 59.94 fps", "start of frame, on the unknown clock", "estimated"],
    );
    for (name, value) in [
        ("Bypass Mode", 0),
        ("Exposure", 2495),
        ("Frame Rate", 59_940_000),
        ("Gain", 99),
        ("Low Latency Mode", 1),
        ("Override Enable", 1),
        ("Preferred Stride", 1728),
    ] {
        assert_eq!(device.state().controls[name], value, "{name}");
    }
}

#[test]
fn only_a_triggered_stream_waits_without_a_timeout_and_none_stops_under_a_long_one() {
    const LONGEST: i64 = i32::MAX as i64;
    let triggered = || camera().triggered(true);
    // The numbers are the timeout before the run, while it streams, and after it.
    for (source, before, during, after) in [
        (triggered(), 2500, -1, 2500),
        (triggered(), 9000, -1, 9000),
        (triggered(), LONGEST, -1, 2500),
        (camera(), LONGEST, 2500, 2500),
        (camera(), -1, 2500, 2500),
        (camera().control(TIMEOUT, 9000), 2500, 9000, 9000),
    ] {
        let device = ScriptedCamera::new(|state| {
            state.driver = Driver::Tegra;
            state.controls.insert(TIMEOUT, before);
            state.events = [FRAME, Event::Fails(libc::EIO)].into();
        });
        let mut live = prepare_on(&device, cpu_pipeline(source, u64::MAX)).unwrap().start();
        wait_for_frame(&mut live, |frame| frame.number() > 1);
        live.stop().unwrap();
        let state = device.state();
        assert_eq!(state.timeouts_at_stop, [during; 2], "one before the outage, and one after");
        assert_eq!(state.controls[TIMEOUT], after);
    }

    let never_starts = ScriptedCamera::new(|state| {
        state.driver = Driver::Tegra;
        state.refusals = 3;
    });
    assert!(prepare_on(&never_starts, cpu_pipeline(triggered(), 1)).is_err());
    assert_eq!(never_starts.state().controls[TIMEOUT], 2500);
}

#[test]
fn in_the_dark_the_sensor_gets_its_highest_gain() {
    let device = ScriptedCamera::new(|state| {
        state.driver = Driver::Tegra;
        state.raw_shift = Some(6);
        state.stops_darker = 10;
    });
    let mut live = prepare_on(&device, cpu_pipeline(cropped(), 100_000)).unwrap().start();
    wait_for_frame(&mut live, |_| device.state().controls["Gain"] >= 170);
    live.stop().unwrap();
    assert_eq!(device.state().sensor_gain, 170);

    let by_hand =
        run_camera(camera().control("gain", 171), 1, |state| state.driver = Driver::Tegra);
    assert_says(&by_hand.unwrap().warnings()[0], &["ignores the highest gain: give 170"]);
}

#[test]
fn a_report_says_if_the_drivers_threads_could_not_be_measured() {
    let root = tempfile::tempdir().unwrap();
    let lacks_thread_evidence = |driver| {
        let device = ScriptedCamera::new(|state| state.driver = driver);
        let ready =
            prepare_on_with(&device, cpu_pipeline(camera(), 1), rooted_at(root.path())).unwrap();
        let report = json(&ready.run(|_| {}).unwrap());
        report["missing_evidence"].to_string().contains("camera_threads")
    };
    assert!(lacks_thread_evidence(Driver::Tegra));
    assert!(!lacks_thread_evidence(Driver::Uvc));

    let stat = "5000000 (vi-output, imx2) S 2 0 0 0 -1 2129984 0 0 0 0 0 0 0 0 20 0 1 0 77 0";
    lay_out(root.path(), &[("proc/5000000/stat", stat), ("proc/5000000/schedstat", "1 2 3")]);
    assert!(!lacks_thread_evidence(Driver::Tegra));
}

#[test]
fn nanos_stamps_and_sequence_invent_no_loss_and_no_latency() {
    let nano = tempfile::tempdir().unwrap();
    lay_out(nano.path(), &[("proc/device-tree/compatible", "nvidia,p3449\0nvidia,tegra210\0")]);
    // A container may hide the device tree, and then only the driver shows that this is a Nano.
    let container = tempfile::tempdir().unwrap();
    for root in [&nano, &container] {
        let on_nano = |source, events| {
            run_at_1_fps(source, events, rooted_at(root.path()), |state| {
                state.driver = Driver::Nano
            })
        };
        let with_readout = on_nano(camera().readout(Duration::from_millis(16)), &[]);
        assert_says(&with_readout.warnings()[0], &["--readout is ignored"]);
        assert_says(&with_readout, &["arming", "estimated, from its arrival"]);
        // The stamps of the two frames after a pause are older by all of it.
        let paused = on_nano(camera().triggered(true), &[Event::Dropped; 30]);
        for report in [with_readout, paused] {
            assert_eq!(report.frames().on_time, 40, "{report}");
            assert_eq!(json(&report)["age_us"], json(&report)["latency_us"]);
        }
        let dropped = on_nano(camera(), &[Event::Dropped; 2]).frames();
        assert_eq!(dropped, Fates { total: 40, on_time: 38, lost: 2, ..Fates::default() });
    }
}
