//! The import of NVMM, with real GStreamer, the mock of NVIDIA's elements and libraries, and the
//! scripted driver. The mock aborts if an import is made or ended out of order.
#![allow(unsafe_code)]

use std::process::Command;
use std::sync::{Arc, Mutex};

use libloading::Library;

use super::support::script::{DeferredScript, assert_all_freed};
use super::*;
use crate::GpuImport;
use crate::testing::gstreamer::set_environment;

const JETPACKS: [&str; 2] = ["MOCK_JETPACK=6", "MOCK_JETPACK=4"];
const FRAMES: usize = 12;
const HEIGHT: usize = 34;
/// A moving picture in block-linear NVMM, whose pitch is not its width.
const MOVING: &str = "videotestsrc horizontal-speed=5 ! video/x-raw,format=NV12,width=70,height=34,\
                      framerate=500/1 ! nvvidconv ! video/x-raw(memory:NVMM)";

/// Runs `test` in a new process for each of the mock's `settings`. GStreamer and the dynamic loader
/// read their paths only once.
fn with_mock(settings: &[&str], test: impl Fn()) {
    const IS_CHILD: &str = "STEADYFRAME_TEST_WITH_MOCK";
    if std::env::var_os(IS_CHILD).is_some() {
        return test();
    }
    for setting in settings {
        let (name, value) = setting.split_once('=').unwrap();
        let output = set_environment(&mut Command::new(std::env::current_exe().unwrap()))
            .args(["--ignored", "--exact", std::thread::current().name().unwrap()])
            .envs([(IS_CHILD, "1"), (name, value)])
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{setting}: {}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}

fn mock() -> &'static Library {
    // SAFETY: the mock has no initialisers.
    Box::leak(Box::new(unsafe { Library::new("libnvbufsurface.so.1.0.0") }.unwrap()))
}

fn mock_count(name: &str) -> i32 {
    // SAFETY: each of the mock's counters has this signature.
    unsafe { mock().get::<extern "C" fn() -> i32>(name) }.unwrap()()
}

/// Returns the first row of the luma and of the chroma of the frame that the GPU is reading.
fn rows_in_flight(script: &Script, stride: usize) -> Vec<u8> {
    let luma = script.input().unwrap();
    let chroma = (luma + HEIGHT * stride).wrapping_add_signed(script.plane_shift().unwrap());
    // SAFETY: the scripted GPU's addresses are the host's, and the frame must be held meanwhile.
    let row = |at| unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(at), 70) };
    [row(luma), row(chroma)].concat()
}

/// Runs a source, and returns the report and what the GPU read of each frame. `stride` is the one that
/// the frames are expected to have. Each frame is checked not to change while it is read.
fn read_frames(pipeline: Pipeline, stride: usize) -> (Value, Vec<Vec<u8>>) {
    let frames = Arc::new(Mutex::new(Vec::new()));
    let seen = frames.clone();
    let deferred = DeferredScript::new(move |script, step| {
        if step.text == "kernel(stats)" {
            let before = rows_in_flight(script, stride);
            std::thread::sleep(Duration::from_millis(20));
            seen.lock().unwrap().push([before, rows_in_flight(script, stride)]);
        }
        OK
    });
    let ready = pipeline.deadline(HOUR).prepare_with(deferred.script.driver_and(mock())).unwrap();
    deferred.activate();
    let report = json(&ready.run(|_| {}).unwrap());
    assert_eq!(report["sources"][0]["stride"], stride);

    eventually(|| {
        mock_count("mock_surfaces_alive") == 0 && deferred.script.state().inventory.is_empty()
    });
    assert_all_freed(deferred.script);
    let frames = frames.lock().unwrap();
    assert!(
        frames.iter().all(|[before, after]| before == after),
        "a frame changed while it was read"
    );
    (report, frames.iter().map(|[before, _]| before.clone()).collect())
}

fn unpaced(source: Source) -> Pipeline {
    Pipeline::new(source).unpaced(true).frames(FRAMES as u64)
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn imported_frames_equal_the_copied_ones_and_each_surface_is_imported_once() {
    with_mock(&JETPACKS, || {
        let source = || Source::gstreamer(MOVING);
        let (report, copied) = read_frames(unpaced(source().gpu_import(GpuImport::Off)), 72);
        assert_eq!(report["sources"][0]["capture_route"], "gstreamer_copy");
        assert_eq!(mock_count("mock_registrations_made"), 0);
        assert_eq!(copied.len(), FRAMES);
        assert!(copied.windows(2).all(|pair| pair[0] != pair[1]));

        let (report, cached) = read_frames(unpaced(source().strict_zero_copy(true)), 256);
        assert_eq!(cached, copied);
        assert_eq!(report["sources"][0]["capture_route"], "nvmm");
        assert_eq!(report["copied_bytes_per_frame"], 0);
        assert_says(
            &report["sources"][0]["gstreamer"]["conversions"],
            &["pitch-linear", "block-linear"],
        );
        assert_eq!(mock_count("mock_registrations_made"), 4);

        let (_, per_frame) = read_frames(unpaced(source().gpu_import(GpuImport::PerFrame)), 256);
        assert_eq!(per_frame, copied);
        assert!(mock_count("mock_registrations_made") >= 4 + FRAMES as i32);
    });
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_surface_is_imported_again_if_an_element_has_destroyed_its_image() {
    with_mock(&["MOCK_UNMAPS=1"], || {
        read_frames(unpaced(Source::gstreamer(MOVING)), 256);
        assert!(mock_count("mock_registrations_made") >= FRAMES as i32);
    });
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn the_converters_hd_frames_have_one_matrix_on_every_route() {
    with_mock(&JETPACKS, || {
        for (import, stride) in [(GpuImport::Cached, 256), (GpuImport::Off, 72)] {
            let source = Source::csi(0).size(70, 720).gpu_import(import);
            let pipeline = Pipeline::new(source).frames(1);
            let ready = pipeline.prepare_with(Script::new(|_| OK).driver_and(mock())).unwrap();
            let source = &json(&ready.run(|_| {}).unwrap())["sources"][0];
            assert_eq!(source["stride"], stride);
            assert_eq!(source["matrix"], "bt601");
            assert_says(&source["assumed"], &["matrix"]);
        }
    });
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_live_frame_is_held_while_it_is_read_and_across_outages() {
    with_mock(&JETPACKS, || {
        let failing = MOVING.replace("speed=5", "speed=5 is-live=true ! identity error-after=60");
        let pipeline = Pipeline::new(Source::gstreamer(failing)).duration(Duration::from_secs(2));
        let (report, frames) = read_frames(pipeline.alone_on_gpu(true), 256);
        assert!(!frames.is_empty());
        assert_says(&report["warnings"], &["outages of"]);
        assert_eq!(report["submit"], "graph");
    });
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_csi_camera_is_imported_and_its_colours_are_the_surfaces() {
    with_mock(&["MOCK_FULL_709=1"], || {
        let source = Source::csi(0).size(70, HEIGHT as u32).fps(25.0);
        let (report, _) = read_frames(Pipeline::new(source).frames(5), 256);
        let source = &report["sources"][0];
        assert_eq!(
            [&source["capture_route"], &source["matrix"], &source["range"]],
            ["nvmm", "bt709", "full"]
        );
        assert_eq!(source["fps"], 25.0);
        assert_says(&report["notes"], &["when Argus handed the frame over"]);
    });
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn nvmm_that_cannot_be_imported_is_copied_unless_that_is_forbidden() {
    with_mock(&["MOCK_NO_DISPLAY=1"], || {
        let (report, frames) = read_frames(unpaced(Source::gstreamer(MOVING)), 72);
        assert_eq!(frames.len(), FRAMES);
        assert_says(&report["sources"][0]["gstreamer"]["conversions"], &["no EGL image"]);

        let strict = unpaced(Source::gstreamer(MOVING).strict_zero_copy(true));
        let refusal = strict.prepare_with(Script::new(|_| OK).driver_and(mock())).unwrap_err();
        assert_says(refusal, &["must be copied", "no EGL image", "--strict-zero-copy"]);
    });
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_surface_that_a_hung_kernel_reads_is_never_freed() {
    with_mock(&JETPACKS[..1], || {
        let hanging = DeferredScript::new(|_, step| {
            if step.text == "kernel(unpack)" {
                std::thread::sleep(Duration::MAX);
            }
            OK
        });
        let pipeline = unpaced(Source::gstreamer(MOVING)).hang_limit(Duration::from_secs(2));
        let ready = pipeline.prepare_with(hanging.script.driver_and(mock())).unwrap();
        hanging.activate();
        assert_eq!(ready.run(|_| {}).unwrap_err().error().kind(), ErrorKind::Hang);
        assert!(mock_count("mock_surfaces_alive") > 0);
    });
}
