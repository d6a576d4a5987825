//! Runs the command against a real V4L2 driver, the kernel's virtual camera `vivid`.
//!
//! `make test-all` boots a guest that has the module. The tests load it themselves, so they must run
//! one at a time.

mod bars;
mod harness;

use std::fs::{self, File};
use std::time::Duration;

use bars::{Bars, DUMP_FOLDER, assert_dump_shows};
use harness::{
    Process, Vivid, assert_fails, eventually, parse_json, run, succeed, succeed_with_json,
};
use serde_json::Value;

/// A small run on the first camera, with limits that an emulated machine cannot miss.
const RUN: &str = "steadyframe run --source /dev/video0 --size 320x180 --branches stats \
                   --deadline 1h --hang-limit 1h --json -";

/// Captures the colour bars with these `options`, checks the picture, and returns the capture route.
fn capture_bars(options: &str, bars: Bars) -> Value {
    let controls = "--control test_pattern='100% Colorbar' --control osd_text_mode=none";
    let report = succeed_with_json(&format!(
        "{RUN} {controls} --fps 15 --frames 6 --dump {DUMP_FOLDER} {options}"
    ));
    assert_eq!(report["frames"]["total"], 6, "{options}");
    assert_dump_shows(bars, options);
    report["sources"][0]["capture_route"].clone()
}

/// Starts a run, and returns once it has taken a frame, which its dump shows.
fn start_streaming(options: &str) -> Process {
    let _ = fs::remove_dir_all("/tmp/first");
    let mut process = Process::spawn(&format!("{RUN} --fps 15 --dump /tmp/first {options}"));
    let has_a_file = |folder| {
        fs::read_dir(folder)
            .is_ok_and(|mut entries| entries.any(|entry| entry.unwrap().path().is_file()))
    };
    eventually("the first frame", || {
        // A run of several sources has a folder for each.
        let has_dumped = has_a_file("/tmp/first") || has_a_file("/tmp/first/0");
        if !has_dumped {
            process.assert_running();
        }
        has_dumped
    });
    process
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn every_format_shows_the_colour_bars_tight_and_padded_on_both_kinds_of_queue() {
    // The module's `multiplanar` is 1 for a single-planar queue, and 2 for a multi-planar one.
    for planar in [1, 2] {
        let _vivid = Vivid::load(&format!("multiplanar={planar}"));
        let mut formats =
            vec!["yuyv", "uyvy", "nv12", "yuv420", "yuv422", "rgb24", "bgr24", "grey"];
        formats.extend(["yvyu", "nv21", "nv16", "nv24", "bgrx", "rgba"]);
        if planar == 2 {
            formats.push("yuv444");
        }
        for format in formats {
            let bars = if format == "grey" { Bars::Grey } else { Bars::Colour };
            for stride in ["", "--stride 1344"] {
                let route = capture_bars(&format!("--format {format} {stride}"), bars);
                assert_eq!(route, "userptr");
            }
        }
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn a_driver_that_refuses_user_pointers_has_its_own_buffers_mapped() {
    for (planar, format) in [(1, "yuyv"), (2, "yuv444")] {
        let _vivid = Vivid::load(&format!("allocators=1 multiplanar={planar}"));
        let route = capture_bars(&format!("--format {format} --strict-zero-copy"), Bars::Colour);
        assert_eq!(route, "mmap");
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn the_matrix_and_the_range_come_from_the_driver() {
    let _vivid = Vivid::load("");
    capture_bars("--control y_cbcr_encoding=2 --control quantization=1", Bars::Colour);
    let report = succeed_with_json(&format!("{RUN} --frames 1"));
    assert_eq!(report["sources"][0]["matrix"], "bt709");
    assert_eq!(report["sources"][0]["range"], "full");
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn cameras_are_listed_without_their_metadata_nodes_and_a_mode_is_chosen() {
    let _vivid = Vivid::load("node_types=0x20001");
    let list = succeed_with_json("steadyframe cameras --json -");
    assert_eq!(list["cameras"].as_array().unwrap().len(), 1);
    let text = succeed("steadyframe cameras");
    assert!(text.contains("--format yuyv --size 640x360 --fps 40  # or 30, 25"), "{text}");
    assert!(text.contains("brightness=128"), "{text}");
    assert_fails("steadyframe run --source /dev/video1", 1, &["metadata node"]);

    let report = succeed_with_json(
        "steadyframe run --source /dev/video0 --branches stats --frames 20 --json -",
    );
    let source = &report["sources"][0];
    assert_eq!(source["width"], 640);
    assert_eq!(source["format"], "yuyv");
    assert_eq!(source["fps"], 40.0);
    assert_eq!(source["timestamp"]["point"], "end_of_frame");
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn an_impossible_request_is_refused_with_a_remedy() {
    let _vivid = Vivid::load("");
    assert_fails(
        "steadyframe run --source /dev/video0 --size 600x400",
        2,
        &["would give", "--size 640x360"],
    );
    assert_fails(&format!("{RUN} --fps 33"), 2, &["asked for 33 fps", "--fps 60  # or 50"]);
    assert_fails(&format!("{RUN} --control brightness=999"), 2, &["brightness takes 0 to 255"]);
    assert_fails("steadyframe run --source /dev/null", 1, &["is no camera"]);
    assert_fails("steadyframe run --source /dev/video9", 1, &["Check its cable"]);
    let _other_run = start_streaming("");
    assert_fails(RUN, 1, &["in use by another program"]);
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn each_fault_ends_in_recovery_with_no_descriptor_leaked() {
    let failed_restarts = "inject_vidioc_reqbufs_error=1,inject_vidioc_streamon_error=1,\
                           inject_fatal_streaming_error=1";
    for (faults, fate) in [
        ("percentage_of_dropped_buffers=50", "lost"),
        ("inject_v4l2_buf_flag_error=1", "corrupt"),
        ("inject_vidioc_qbuf_error=1", "lost"),
        ("inject_fatal_streaming_error=1", "lost"),
        (failed_restarts, "lost"),
        ("disconnect=1", "lost"),
    ] {
        let _vivid = Vivid::load("");
        let _ = fs::remove_file("/tmp/run.sfr");
        let mut process = start_streaming("--record /tmp/run.sfr");
        // Let the run finish its dump and open all its files.
        std::thread::sleep(Duration::from_millis(500));
        let descriptors_before = process.lasting_descriptors();

        succeed(&format!("v4l2-ctl -c {faults}"));
        // Missed frames are recorded only once a later frame has come, so this shows the recovery.
        eventually(&format!("a {fate} frame after {faults}"), || {
            // Each report takes CPU time from the run, so they are spaced out.
            std::thread::sleep(Duration::from_millis(200));
            succeed_with_json("steadyframe report /tmp/run.sfr --json -")["frames"][fate] != 0
        });
        eventually(&format!("at most {descriptors_before} descriptors after {faults}"), || {
            process.assert_running();
            process.lasting_descriptors() <= descriptors_before
        });

        succeed(&format!("kill {}", process.id()));
        let output = process.wait();
        assert_eq!(output.status, 0, "{faults}: {}", output.stderr);
        let missed = parse_json(&output.stdout)["frames"][fate].as_u64().unwrap();
        assert_ne!(missed, 0, "{faults}: {}", output.stderr);
    }
}

/// Unplugs the first camera during a run, and keeps it away until the run has ended.
fn run_and_unplug(options: &str) -> harness::Output {
    // The camera would come back when its last descriptor closes.
    let _descriptor = File::open("/dev/video0").unwrap();
    let mut process = start_streaming(options);
    succeed("v4l2-ctl -c disconnect=1");
    process.wait()
}

const UNPLUGGED_WARNING: &str = "WARN /dev/video0 was unplugged";

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn a_camera_that_stays_away_is_warned_of_once_and_its_frames_are_counted() {
    let _vivid = Vivid::load("");
    let output = run_and_unplug("--frames 90");
    assert_eq!(output.status, 0, "{output:?}");
    assert!(output.stderr.contains("inferred"), "{output:?}");
    assert_eq!(output.stderr.matches(UNPLUGGED_WARNING).count(), 1, "{output:?}");
    assert_eq!(parse_json(&output.stdout)["frames"]["total"], 90);
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn an_outage_ends_the_run_if_asked() {
    let _vivid = Vivid::load("");
    let output = run_and_unplug("--no-reconnect");
    assert_eq!(output.status, 1, "{output:?}");
    assert!(output.stderr.contains("--no-reconnect"), "{output:?}");
    assert!(!output.stderr.contains(UNPLUGGED_WARNING), "{output:?}");
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn counters_that_wrap_invent_no_loss_and_no_latency() {
    for control in
        ["wrap_sequence_number=on", "wrap_timestamp=1", "wrap_timestamp=2", "timestamp_source=1"]
    {
        let _vivid = Vivid::load("");
        let report =
            succeed_with_json(&format!("{RUN} --fps 60 --duration 3s --control {control}"));
        let duration_us = report["duration_us"].as_f64().unwrap();
        let frames_due = 60.0 * duration_us / 1e6;
        assert!(report["frames"]["total"].as_f64().unwrap() < frames_due + 30.0, "{control}");
        assert!(report["latency_us"]["max"].as_f64() < Some(duration_us), "{control}");
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn one_of_two_cameras_is_unplugged_and_the_other_goes_on_and_is_saved() {
    let _vivid =
        Vivid::load("n_devs=2 node_types=1,1 multiplanar=1,2 num_inputs=1,1 input_types=0,0");
    let bars = "control=test_pattern=1,control=osd_text_mode=2";
    let output = run_and_unplug(&format!(
        "--frames 60 --source kept=/dev/video1,{bars},save=/tmp/kept.frames"
    ));
    assert_eq!(output.status, 0, "{output:?}");
    let sources = &parse_json(&output.stdout)["sources"];
    assert_ne!(sources[0]["frames"]["lost"], 0, "{output:?}");
    assert_eq!(sources[1]["frames"]["total"], 60, "{output:?}");
    assert!(output.stderr.contains("outages of /dev/video0"), "{output:?}");
    assert!(!output.stderr.contains("outages of kept"), "{output:?}");

    let replay = succeed_with_json(&format!(
        "steadyframe run --source /tmp/kept.frames --branches stats --unpaced \
         --dump {DUMP_FOLDER} --json -"
    ));
    let count = |fate: &str| replay["frames"][fate].as_u64().unwrap();
    assert!(count("on_time") + count("late") > 1);
    assert_dump_shows(Bars::Colour, "the replay");
    fs::remove_file("/tmp/kept.frames").unwrap();
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn bayer_and_deep_grey_show_the_colour_bars() {
    let _vivid = Vivid::load("");
    for (order_index, order) in ["rggb", "bggr", "grbg", "gbrg"].into_iter().enumerate() {
        for (bits_index, bits) in [8, 10, 12, 16].into_iter().enumerate() {
            // The options alternate, so that every order and every depth meets both.
            let options = ["--neutral", "--stride 1088"][(order_index + bits_index) % 2];
            capture_bars(&format!("--format {order}{bits} {options}"), Bars::Colour);
        }
    }
    for format in ["y10", "y12", "y16"] {
        capture_bars(&format!("--format {format}"), Bars::Grey);
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn the_acceptance_script_goes_on_without_a_gpu_and_says_what_it_could_not_settle() {
    let _vivid = Vivid::load("");
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().display();
    let output = run(&format!(
        "steadyframe-accept --output {folder} --size 320x180 --quick --fps 15 --format rggb10 \
         --branches stats --exposure off"
    ));
    assert_eq!(output.status, 1, "{}", output.stdout);
    for line in [
        "selftest    FAILED: error: there is no CUDA driver",
        "watch       FAILED: error: there is no CUDA driver",
        "capture     done",
        "userptr from vivid, to the cpu",
        "frames agree, but no GPU read them",
        "raw shift   0 (",
        "gate        not settled",
    ] {
        assert!(output.stdout.contains(line), "{line}: {}", output.stdout);
    }

    let archived = succeed(&format!("tar -tzf {folder}/*.tar.gz"));
    for name in ["summary.txt", "doctor.json", "capture.sfr", "system.txt"] {
        assert!(archived.contains(name), "{name}: {archived}");
    }
    assert!(!archived.contains("png"), "{archived}");
    assert!(succeed("steadyframe doctor").contains("fine     cameras       /dev/video0 (vivid"));
}
