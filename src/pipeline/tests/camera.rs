//! Whole runs on a scripted camera.

use super::consumer::contents;
use super::*;
use crate::pipeline::Hooks;
use crate::testing::camera::Event::{self, *};
use crate::testing::camera::{self, Driver, SIZE, ScriptedCamera, State};
use crate::testing::cuda::{Gpu, OK, UNKNOWN};
use crate::{Error, ErrorKind, Next, Ready};

pub(super) fn camera() -> Source {
    Source::camera("/dev/scripted")
}

pub(super) fn pipeline(source: Source, frames: u64) -> Pipeline {
    Pipeline::new(source)
        .tensor(TensorSpec::new(16, 16))
        .backend(Backend::Cpu)
        .frames(frames)
        .deadline(HOUR)
        .hang_limit(HOUR)
}

pub(super) fn prepare(
    pipeline: Pipeline,
    device: &ScriptedCamera,
    hooks: Hooks,
) -> Result<Ready, Error> {
    pipeline.prepare_with(Hooks { open_camera: device.opener(), ..hooks })
}

pub(super) fn run(
    source: Source,
    frames: u64,
    change: impl FnOnce(&mut State),
) -> Result<Report, Failure> {
    let device = ScriptedCamera::new(change);
    let ending = prepare(pipeline(source, frames), &device, Hooks::default()).unwrap().run(|_| {});
    assert_adds_up(ending.as_ref().unwrap_or_else(Failure::report).frames());
    assert_causes_add_up(ending.as_ref().unwrap_or_else(Failure::report));
    assert_eq!(device.state().open_count, 0);
    ending
}

pub(super) fn playing(is_tegra: bool, events: &[&[Event]]) -> impl FnOnce(&mut State) {
    move |state| {
        state.driver = if is_tegra { Driver::Tegra } else { Driver::Uvc };
        state.events = events.concat().into();
    }
}

/// What the report says of the source, after one frame.
pub(super) fn source_of(source: Source, change: impl FnOnce(&mut State)) -> Value {
    json(&run(source, 1, change).unwrap())["sources"][0].clone()
}

pub(super) fn refusal(source: Source, change: impl FnOnce(&mut State)) -> Error {
    prepare(pipeline(source, 1), &ScriptedCamera::new(change), Hooks::default()).unwrap_err()
}

/// Every frame on each route has the results of the same picture from a file.
fn assert_routes_give_the_picture(backend: Backend) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, camera::picture(2 * SIZE.0)).unwrap();
    let mut expected = None;
    let from_file = pipeline(Source::file(file.path()).size(SIZE.0, SIZE.1), 1);
    from_file.prepare().unwrap().run(|frame| expected = Some(contents(frame))).unwrap();

    for (refusals, route, copied) in
        [(0, "userptr", 0), (1, "mmap", 0), (2, "mmap_copy", 1728 * 480)]
    {
        let device =
            ScriptedCamera::new(|state| (state.driver, state.refusals) = (Driver::Tegra, refusals));
        let mut verdicts = Vec::new();
        let ready =
            prepare(pipeline(camera(), 40).backend(backend), &device, Hooks::default()).unwrap();
        let report =
            json(&ready.run(|frame| verdicts.push(Some(contents(frame)) == expected)).unwrap());
        assert!(!verdicts.is_empty() && !verdicts.contains(&false), "a wrong picture by {route}");
        let source = &report["sources"][0];
        assert_eq!(
            (&source["capture_route"], &source["stride"], &report["copied_bytes_per_frame"]),
            (&route.into(), &1728.into(), &copied.into())
        );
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
    let device = ScriptedCamera::new(playing(false, &[&[FrameReader(3); 20]]));
    let theirs = device.clone();
    let script = std::sync::Arc::new(std::sync::OnceLock::<&Script>::new());
    let own = script.clone();
    let driver = Script::new(move |step| {
        let Some(input) =
            own.get().filter(|_| step.text.starts_with("kernel")).and_then(|script| script.input())
        else {
            return OK;
        };
        std::thread::sleep(Duration::from_millis(1));
        let state = theirs.state();
        if state.addresses.contains(&input)
            && state.queued.iter().all(|&(_, queued)| queued != input)
        {
            OK
        } else {
            UNKNOWN
        }
    });
    let ready = prepare(
        pipeline(camera(), 60).backend(Backend::Cuda).submit(Submit::Streams),
        &device,
        driver.driver(),
    )
    .unwrap();
    script.get_or_init(|| driver);
    let fates = ready.run(|_| {}).unwrap().frames();
    assert_eq!((fates.on_time, fates.skipped), (20, 40), "the newest of each three");
    assert!(driver.state().inventory.is_empty());
}

#[test]
fn a_route_is_believed_only_if_a_frame_arrives_and_a_copy_can_be_refused() {
    let deaf = run(camera(), 1, |state| state.ignores_our_memory = true).unwrap();
    assert_says(deaf, &["0 bytes a frame, by mmap from uvcvideo, which makes a copy of its own"]);

    let strict = |strict| {
        let device = ScriptedCamera::new(|state| state.ignores_our_memory = true);
        let driver =
            Script::new(|step| if step.text.starts_with("cuMemHostRegister") { 801 } else { OK });
        prepare(
            pipeline(camera().strict_zero_copy(strict), 1).backend(Backend::Cuda),
            &device,
            driver.driver(),
        )
    };
    assert_says(
        strict(true).unwrap_err(),
        &[
            "userptr: 8 frames were announced, but none arrived",
            "mmap: cuMemHostRegister",
            "--strict-zero-copy",
        ],
    );
    assert_says(strict(false).unwrap().plan(), &["814080 bytes a frame, by mmap_copy"]);
}

#[test]
fn damaged_and_dropped_frames_get_their_fates_with_or_without_a_gap_in_the_sequence() {
    for is_tegra in [false, true] {
        let events = [
            &[FrameReader(1); 12][..],
            &[Dropped, Dropped],
            &[FrameReader(1); 3],
            &[Flagged, FrameReader(1), Short],
        ];
        let report = run(camera(), 30, playing(is_tegra, &events)).unwrap();
        assert_eq!(
            report.frames(),
            Fates { total: 30, on_time: 26, lost: 2, corrupt: 2, ..Fates::default() }
        );
        assert_eq!(report.to_string().contains("2 of the lost frames are inferred"), is_tegra);
        assert!(report.latency().max < Some(Duration::from_secs(600)));
    }
    let triggered =
        run(camera().triggered(true), 30, playing(true, &[&[FrameReader(1); 12], &[Dropped]]));
    assert_eq!(triggered.unwrap().frames().on_time, 30);
}

#[test]
fn bad_first_frames_condemn_no_route() {
    for partial_frames in [1, 3, 7] {
        let source = source_of(camera(), |state| state.partial_frames = partial_frames);
        assert_eq!(source["capture_route"], "userptr");
    }
    assert_eq!(source_of(camera(), |state| state.failed_starts = 1)["capture_route"], "userptr");
    assert_eq!(source_of(camera(), |state| state.failed_starts = 2)["capture_route"], "mmap");
    assert_says(refusal(camera(), |state| state.partial_frames = 99), &["none arrived whole"]);
}

#[test]
fn a_gpu_that_misses_the_cpus_cache_gets_a_copy_of_frames_that_the_cpu_writes() {
    let prepared = |gpu, driver, source| {
        let device = ScriptedCamera::new(|state| state.driver = driver);
        prepare(pipeline(source, 1).backend(Backend::Cuda), &device, Script::on(gpu).driver())
    };
    for (gpu, driver, route) in [
        (Gpu::NANO, Driver::Uvc, "mmap_copy"),
        (Gpu::TX2, Driver::Uvc, "mmap_copy"),
        (Gpu::NANO, Driver::Nano, "userptr"),
        (Gpu::XAVIER_NX, Driver::Uvc, "userptr"),
        (Gpu::GTX_1080, Driver::Uvc, "userptr"),
    ] {
        let report = prepared(gpu, driver, camera()).unwrap().run(|_| {}).unwrap();
        assert_eq!(json(&report)["sources"][0]["capture_route"], route);
        assert_eq!(report.to_string().contains("this GPU does not see"), route == "mmap_copy");
    }
    let strict = prepared(Gpu::NANO, Driver::Uvc, camera().strict_zero_copy(true));
    assert_says(strict.unwrap_err(), &["must be copied", "leave out --strict-zero-copy"]);
}

#[test]
fn what_the_driver_would_swap_is_refused_with_the_modes_that_it_has() {
    let refusal = |source| refusal(source, |_| {});
    const MODE: &str = "--format yuyv --size 848x480";
    assert_says(
        refusal(camera().size(640, 480)),
        &["asked for 640x480 YUYV, but would give 848x480", MODE],
    );
    assert_says(refusal(camera().format(crate::PixelFormat::Nv12)), &["does not offer nv12", MODE]);
    assert_says(refusal(camera().fps(60.0)), &["asked for 60 fps, but would give 30.00", MODE]);
    assert_says(refusal(camera().control("Gain", 171)), &["gain takes 0 to 170"]);
    assert_eq!(refusal(camera().control("focus", 1)).kind(), ErrorKind::Settings);
}

#[test]
fn a_camera_that_fails_is_opened_again_with_its_controls() {
    logged();
    for error in [libc::ENODEV, libc::EIO] {
        let device = ScriptedCamera::new(playing(false, &[&[FrameReader(1); 5], &[Fails(error)]]));
        // A name of its own, as all tests share the log.
        let source = Source::camera("/dev/flaky").control("gain", 99);
        let mut live =
            prepare(pipeline(source, u64::MAX), &device, Hooks::default()).unwrap().start();
        while !matches!(live.wait(HOUR).unwrap(), Next::Frame(frame) if frame.number() > 5) {}
        let report = live.stop().unwrap();
        assert_adds_up(report.frames());
        assert!(report.frames().lost >= 3 && device.state().open_count == 0);
        assert_says(report, &["outages of /dev/flaky: 1", "are inferred"]);
        assert_eq!(device.state().controls["Gain"], 99);
    }
    assert_eq!(
        logged().iter().filter(|line| line.starts_with("/dev/flaky was unplugged")).count(),
        1
    );
}

#[test]
fn an_outage_ends_the_run_if_asked_and_silence_counts_its_frames_as_lost() {
    let failure = run(
        camera().reconnect(false),
        u64::MAX,
        playing(false, &[&[FrameReader(1); 5], &[Fails(libc::EIO)]]),
    )
    .unwrap_err();
    assert_eq!((failure.error().kind(), failure.report().frames().on_time), (ErrorKind::Input, 5));
    assert_says(failure, &["failed: Input/output error", "--no-reconnect"]);

    let events = [&[FrameReader(1); 5][..], &[Silence]];
    assert_eq!(
        run(camera(), 50, playing(false, &events)).unwrap().frames(),
        Fates { total: 50, on_time: 5, lost: 45, ..Fates::default() }
    );
    assert_eq!(
        run(camera().triggered(true), 50, playing(false, &events)).unwrap().frames().lost,
        0
    );
}
