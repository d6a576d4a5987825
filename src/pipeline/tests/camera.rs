//! A scripted camera's capture routes, damaged frames and outages.

use super::support::camera::*;
use super::support::script::{DeferredScript, assert_all_freed};
use super::*;
use crate::testing::camera::Event::{self, Dropped, Fails, Flagged, Short, Silence};
use crate::testing::camera::{Driver, SIZE, ScriptedCamera, State, picture};
use crate::testing::cuda::{Gpu, UNKNOWN};
use crate::testing::logger::{capture_log, logged_with};

/// CUDA's `CUDA_ERROR_NOT_SUPPORTED`.
const NOT_SUPPORTED: u32 = 801;

/// The bytes in a row of the scripted camera's picture, as Tegra's driver pads it.
const TEGRA_STRIDE: u32 = 1728;

/// Checks that on each route, every frame has the results that the same picture gives from a file.
fn assert_routes_give_the_picture(backend: Backend) {
    let (width, height) = SIZE;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, picture(2 * width)).unwrap();
    let from_file = cpu_pipeline(Source::file(file.path()).size(width, height), 1);
    let (expected, _) = run_collecting(from_file.prepare().unwrap(), Results::of);

    // Each request for buffers that the driver refuses rules out one more route.
    for (refusals, route, copied_bytes) in
        [(0, "userptr", 0), (1, "mmap", 0), (2, "mmap_copy", TEGRA_STRIDE * height)]
    {
        let device = ScriptedCamera::new(|state| {
            state.driver = Driver::Tegra;
            state.refusals = refusals;
        });
        let ready = prepare_on(&device, cpu_pipeline(camera(), 40).backend(backend)).unwrap();
        let (is_right, report) = run_collecting(ready, |frame| Results::of(frame) == expected[0]);
        assert!(!is_right.is_empty());
        assert!(!is_right.contains(&false), "a wrong picture by {route}");

        let report = json(&report);
        assert_eq!(report["sources"][0]["capture_route"], route);
        assert_eq!(report["sources"][0]["stride"], TEGRA_STRIDE);
        assert_eq!(report["copied_bytes_per_frame"], copied_bytes);
    }
}

#[test]
fn each_route_gives_the_right_picture_at_tegras_stride() {
    assert_routes_give_the_picture(Backend::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn each_route_gives_the_right_picture_with_the_real_kernels() {
    assert_routes_give_the_picture(Backend::Cuda);
}

#[test]
fn the_kernel_reads_the_drivers_buffer_which_is_not_requeued_meanwhile() {
    let device = ScriptedCamera::new(playing(Driver::Uvc, &[&[Event::Frames(3); 20]]));
    let device_in_hook = device.clone();
    // A kernel fails unless its input is a capture buffer that the camera cannot be writing.
    let deferred = DeferredScript::new(move |script, step| {
        if !step.text.starts_with("kernel") {
            return OK;
        }
        let input = script.input().unwrap();
        // This leaves time for a buffer to be requeued too early.
        std::thread::sleep(Duration::from_millis(1));
        let state = device_in_hook.state();
        let is_capture_buffer = state.addresses.contains(&input);
        let is_queued = state.queued.iter().any(|&(_, address)| address == input);
        if is_capture_buffer && !is_queued { OK } else { UNKNOWN }
    });
    let pipeline = cpu_pipeline(camera(), 60).backend(Backend::Cuda).submit(Submit::Streams);
    let ready = prepare_on_with(&device, pipeline, deferred.script.driver()).unwrap();
    deferred.activate();

    let fates = ready.run(|_| {}).unwrap().frames();
    let newest_of_each_three = Fates { total: 60, on_time: 20, skipped: 40, ..Fates::default() };
    assert_eq!(fates, newest_of_each_three);
    assert_all_freed(deferred.script);
}

#[test]
fn a_route_is_chosen_only_if_a_frame_arrives_through_it() {
    let report = run_camera(camera(), 1, |state| state.ignores_our_memory = true).unwrap();
    assert_says(report, &["0 bytes a frame, by mmap from uvcvideo, which makes a copy of its own"]);
}

#[test]
fn frames_are_copied_as_a_last_resort_unless_zero_copy_is_strict() {
    let prepare = |is_strict| {
        let device = ScriptedCamera::new(|state| state.ignores_our_memory = true);
        let script = Script::new(|step| {
            if step.text.starts_with("cuMemHostRegister") { NOT_SUPPORTED } else { OK }
        });
        let pipeline = cpu_pipeline(camera().strict_zero_copy(is_strict), 1).backend(Backend::Cuda);
        prepare_on_with(&device, pipeline, script.driver())
    };
    assert_says(
        prepare(true).unwrap_err(),
        &[
            "userptr: 8 frames were announced, but none arrived",
            "mmap: cuMemHostRegister",
            "--strict-zero-copy",
        ],
    );
    assert_says(prepare(false).unwrap().plan(), &["814080 bytes a frame, by mmap_copy"]);
}

#[test]
fn damaged_and_dropped_frames_get_their_fates_with_or_without_a_gap_in_the_sequence() {
    let events = [Dropped, Dropped, FRAME, FRAME, FRAME, Flagged, FRAME, Short];
    let run = |source, driver| {
        run_at_1_fps(source, &events, Hooks::default(), |state| state.driver = driver)
    };
    for driver in [Driver::Uvc, Driver::Tegra] {
        let report = run(camera(), driver);
        assert_eq!(
            report.frames(),
            Fates { total: 40, on_time: 36, lost: 2, corrupt: 2, ..Fates::default() }
        );
        // Tegra's sequence numbers do not show a dropped frame.
        let are_inferred = report.to_string().contains("2 of the lost frames are inferred");
        assert_eq!(are_inferred, driver == Driver::Tegra);
    }

    // No frame is due from a triggered camera, so a long interval is no loss.
    assert_eq!(
        run(camera().triggered(true), Driver::Tegra).frames(),
        Fates { total: 40, on_time: 38, corrupt: 2, ..Fates::default() }
    );
}

#[test]
fn bad_first_frames_rule_out_no_route() {
    let route = |configure: &dyn Fn(&mut State)| {
        source_report(camera(), configure)["capture_route"].clone()
    };
    for partial_frames in [1, 3, 7] {
        assert_eq!(route(&|state| state.partial_frames = partial_frames), "userptr");
    }
    assert_eq!(route(&|state| state.failed_starts = 1), "userptr");
    assert_eq!(route(&|state| state.failed_starts = 2), "mmap");

    let error = set_up_error(camera(), |state| state.partial_frames = 99);
    assert_says(error, &["none arrived whole"]);
}

#[test]
fn a_gpu_that_misses_the_cpus_cache_gets_a_copy_of_frames_that_the_cpu_writes() {
    let prepare = |gpu, driver, source| {
        let device = ScriptedCamera::new(|state| state.driver = driver);
        let pipeline = cpu_pipeline(source, 1).backend(Backend::Cuda);
        prepare_on_with(&device, pipeline, Script::on(gpu).driver())
    };
    for (gpu, driver, route) in [
        (Gpu::NANO, Driver::Uvc, "mmap_copy"),
        (Gpu::TX2, Driver::Uvc, "mmap_copy"),
        (Gpu::NANO, Driver::Nano, "userptr"),
        (Gpu::XAVIER_NX, Driver::Uvc, "userptr"),
        (Gpu::GTX_1080, Driver::Uvc, "userptr"),
    ] {
        let report = prepare(gpu, driver, camera()).unwrap().run(|_| {}).unwrap();
        assert_eq!(json(&report)["sources"][0]["capture_route"], route);
        assert_eq!(report.to_string().contains("this GPU does not see"), route == "mmap_copy");
    }
    let strict = prepare(Gpu::NANO, Driver::Uvc, camera().strict_zero_copy(true));
    assert_says(strict.unwrap_err(), &["must be copied", "leave out --strict-zero-copy"]);
}

#[test]
fn a_mode_that_the_driver_would_replace_is_refused_with_the_modes_that_it_has() {
    const MODE: &str = "--format yuyv --size 848x480";
    let error = |source| set_up_error(source, |_| {});
    assert_says(
        error(camera().size(640, 480)),
        &["asked for 640x480 YUYV, but would give 848x480", MODE],
    );
    assert_says(error(camera().format(PixelFormat::Nv12)), &["does not offer nv12", MODE]);
    assert_says(error(camera().fps(60.0)), &["asked for 60 fps, but would give 30.00", MODE]);
    assert_says(error(camera().control("Gain", 171)), &["gain takes 0 to 170"]);
    assert_eq!(error(camera().control("focus", 1)).kind(), ErrorKind::Settings);
}

#[test]
fn a_camera_that_fails_is_opened_again_with_its_controls() {
    capture_log();
    for errno in [libc::ENODEV, libc::EIO] {
        let device = ScriptedCamera::new(playing(Driver::Uvc, &[&[FRAME; 5], &[Fails(errno)]]));
        // The camera has a path that no other test uses, because all tests share the log.
        let source = Source::camera("/dev/flaky").control("gain", 99);
        let mut live = prepare_on(&device, cpu_pipeline(source, u64::MAX)).unwrap().start();
        wait_for_frame(&mut live, |frame| frame.number() > 5);
        let report = live.stop().unwrap();

        assert!(report.frames().lost >= 3);
        assert_says(report, &["outages of /dev/flaky: 1", "are inferred"]);
        assert_eq!(device.state().open_count, 0);
        assert_eq!(device.state().controls["Gain"], 99);
    }
    // Only ENODEV means that the camera was unplugged.
    assert_eq!(logged_with("/dev/flaky was unplugged").len(), 1);
}

#[test]
fn an_outage_ends_the_run_if_reconnecting_is_off() {
    let events = playing(Driver::Uvc, &[&[FRAME; 5], &[Fails(libc::EIO)]]);
    let failure = run_camera(camera().reconnect(false), u64::MAX, events).unwrap_err();
    assert_eq!(failure.error().kind(), ErrorKind::Input);
    assert_eq!(failure.report().frames().on_time, 5);
    assert_says(failure, &["failed: Input/output error", "--no-reconnect"]);
}

#[test]
fn the_frames_that_were_due_in_a_silence_are_lost_unless_the_camera_is_triggered() {
    let fates = |source| {
        run_camera(source, 50, playing(Driver::Uvc, &[&[FRAME; 5], &[Silence]])).unwrap().frames()
    };
    assert_eq!(fates(camera()), Fates { total: 50, on_time: 5, lost: 45, ..Fates::default() });
    assert_eq!(fates(camera().triggered(true)).lost, 0);
}
