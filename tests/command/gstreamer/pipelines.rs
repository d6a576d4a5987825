//! `gst:` and `csi://`.

use rustix::process::Signal;

use super::*;

const LIVE: &str = "videotestsrc is-live=true ! video/x-raw,format=NV12,width=64,height=48";

fn colour(rgb: &str, caps: &str) -> String {
    format!(
        "gst:videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xff{rgb} ! video/x-raw,{caps}"
    )
}

/// Returns the report of a source, and the mean red, green and blue of its first frame.
fn mean_colour(source: &str) -> (Value, Vec<f64>) {
    let folder = temp_folder();
    let report = start(&folder, source, "--dump .").finish().exits(0).json();
    let stats = read_json(folder.path().join("000000.stats.json"));
    (report, items(&stats["mean_rgb"]).iter().map(|mean| mean.as_f64().unwrap()).collect())
}

/// `videoconvert` is up to 4 levels off, and the wrong matrix would be 9 off.
#[track_caller]
fn assert_is_orange(mean: &[f64]) {
    let errors = mean.iter().zip([224.0, 128.0, 32.0]).map(|(mean, exact)| (mean - exact).abs());
    assert!(errors.fold(0.0, f64::max) <= 5.0, "{mean:?}");
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn every_readable_format_is_read_as_it_comes_at_awkward_sizes() {
    let folder = temp_folder();
    for (format, width) in [
        ("NV12", 1278),
        ("NV12", 37),
        ("NV21", 38),
        ("NV16", 38),
        ("NV24", 37),
        ("I420", 426),
        ("I420", 37),
        ("Y42B", 38),
        ("Y444", 37),
        ("YUY2", 38),
        ("UYVY", 38),
        ("YVYU", 38),
        ("RGB", 37),
        ("BGR", 37),
        ("RGBA", 37),
        ("BGRx", 37),
        ("GRAY8", 37),
    ] {
        // GStreamer writes the same frames to a file, whose layout another part of the code knows.
        let source = format!(
            "gst:videotestsrc num-buffers=2 horizontal-speed=3 ! video/x-raw,format={format},width={width},height=34 \
             ! tee name=t ! queue ! filesink location=frames t. ! queue"
        );
        let (report, pulled) = pictures(&folder, &source, "--matrix bt601", 2);
        assert_eq!(report["sources"][0]["gstreamer"]["conversions"], json!([]));
        let file_bytes = fs::metadata(folder.path().join("frames")).unwrap().len();
        assert_eq!(report["copied_bytes_per_frame"], file_bytes / 2, "{format}");
        let flags = format!("--size {width}x34 --format {format} --padding gstreamer");
        assert!(pulled == pictures(&folder, "frames", &flags, 2).1, "{format} {width}");
    }
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn the_colours_follow_the_caps_and_only_what_cannot_be_read_is_converted() {
    for (caps, is_converted) in [
        ("format=I420,colorimetry=bt601", false),
        ("format=YV12,colorimetry=bt709", false),
        ("format=NV12,width=1280,height=720", false),
        ("format=Y41B,width=44,height=34", false),
        ("format=v210", true),
        ("format=xRGB", true),
        ("format=YUY2,width=641", true),
    ] {
        let (report, mean) = mean_colour(&colour("e08020", caps));
        assert_is_orange(&mean);
        assert_eq!(
            items(&report["sources"][0]["gstreamer"]["conversions"]).len(),
            usize::from(is_converted),
            "{caps}"
        );
        if !is_converted {
            assert_eq!(
                items(&report["sources"][0]["assumed"]).is_empty(),
                caps.contains("colorimetry")
            );
        }
    }
    let tagged = |colorimetry| {
        let rgb = colour("e08020", "format=RGB");
        mean_colour(&format!("{rgb} ! videoconvert ! video/x-raw,format=I420,{colorimetry}"))
    };
    let (report, mean) = tagged("colorimetry=1:4:0:0");
    assert_is_orange(&mean);
    assert_eq!(report["sources"][0]["range"], "full");

    let (report, _) = tagged("colorimetry=bt2020");
    assert_eq!(report["sources"][0]["matrix"], "bt709");
    assert_has(&report["sources"][0]["gstreamer"]["conversions"], "neither BT.601 nor BT.709");
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_text_from_opencv_or_a_shell_works_and_settings_go_before_it() {
    for source in [
        "gst:videotestsrc num-buffers=9 ! video/x-raw, width=(int)64, height=(int)48 ! videoconvert ! video/x-raw, format=(string)BGR ! appsink drop=true max-buffers=1 sync=true",
        "gst: videotestsrc num-buffers=9 ! \\\n 'video/x-raw,width=64,height=48,format=BGR' ! ",
        "gst:videotestsrc num-buffers=9 ! appsink name=sink caps=video/x-raw,format=BGR,width=64,height=48",
        "format=bgr24,gst:videotestsrc name=a!b num-buffers=9 ! appsink caps=video/x-raw,format=RGB16,width=64",
        "size=64x48,format=bgr24,left=gst:videotestsrc num-buffers=9",
    ] {
        let report = play(source, "--unpaced").exits(0).report_of(9);
        assert_eq!(report["frames"]["on_time"], 9);
        assert_eq!(
            (&report["sources"][0]["width"], &report["sources"][0]["format"]),
            (&json!(64), &json!("bgr24"))
        );
    }
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_live_source_of_so_many_frames_gives_them_all() {
    let report = play(&format!("gst:{}", LIVE.replace("true", "true num-buffers=10")), "")
        .exits(0)
        .report_of(10);
    assert_eq!(report["frames"]["lost"], 0);
    assert_eq!(report["sources"][0]["timestamp"]["point"], "pts");
    assert_has(&report["notes"], "the time that the source element gave the frame");
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_rate_that_a_live_pipeline_does_not_take_is_warned_of() {
    let report = play(&format!("gst:{LIVE},framerate=30/1"), "--fps 15 --frames 2").exits(0).json();
    assert_has(&report["warnings"], "sends 30.00 fps");
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn time_in_a_queue_counts_and_the_queue_is_named() {
    let source = format!("gst:{LIVE} ! queue ! queue name=slow min-threshold-time=500000000");
    let report = play(&source, "--frames 45").exits(0).says(&["steady backlog"]).report_of(45);
    for time in ["age_us", "latency_us"] {
        assert!(report[time]["p50"].as_f64().unwrap() > 450_000.0, "{}", report[time]);
    }
    assert_has(&report["warnings"], "the queue slow holds");
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn buffers_that_are_dropped_upstream_are_counted_as_lost() {
    let source =
        format!("gst:{} ! identity drop-probability=0.3", LIVE.replace("48", "48,framerate=100/1"));
    let report = play(&source, "--frames 100").exits(0).report_of(100);
    let lost = report["frames"]["lost"].as_u64().unwrap();
    assert!((5..=60).contains(&lost), "{lost}");
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_live_pipeline_that_keeps_failing_is_restarted_with_a_bounded_log() {
    let source =
        format!("gst:{} ! identity error-after=30", LIVE.replace("48", "48,framerate=1000/1"));
    let folder = temp_folder();
    let mut run = start(&folder, &source, "");
    run.wait_for_log("(outage 10)");
    assert!(run.wait_for_log("(outage ").contains("(outage 16)"));
    run.send(Signal::INT);
    assert_has(&run.finish().exits(0).json()["warnings"], "Failed after iterations");

    play(&source, "--no-reconnect").exits(1).says(&["Failed after iterations", "--no-reconnect"]);
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_change_of_caps_ends_the_run_unless_a_live_source_changes_back() {
    let concat = |is_live: bool, widths: &[(u32, i32)]| {
        let mut source = "gst:concat name=c ! appsink".to_owned();
        for (width, frames) in widths {
            source += &format!(
                " videotestsrc is-live={is_live} num-buffers={frames} ! video/x-raw,format=NV12,width={width} ! c."
            );
        }
        source
    };
    let changed = ["cannot change its mode", "32x240 nv12", "rather than 64x240 nv12"];
    play(&concat(false, &[(64, 5), (32, 5)]), "--unpaced").exits(1).says(&changed).report_of(5);
    play(&concat(true, &[(64, 5), (32, -1)]), "").exits(1).says(&changed);
    play(&concat(true, &[(64, 5), (32, 3), (64, 5)]), "").exits(0);
    play(&concat(true, &[(64, 5), (32, 3), (64, 5)]), "--no-reconnect").exits(1).says(&changed);
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_pipeline_that_blocks_for_good_does_not_hold_up_the_end() {
    let folder = temp_folder();
    // The second branch's element sleeps for an hour, and a pipeline cannot stop until that ends.
    let stuck = "videotestsrc is-live=true ! identity sleep-time=3600000000 ! fakesink async=false";
    let source = format!("gst:{stuck} {LIVE}");
    start(&folder, &source, "--frames 5").finish().exits(0).report_of(5);

    let counted = format!("gst:{stuck} {}", LIVE.replace("true", "true num-buffers=5"));
    play(&counted, "--no-reconnect --triggered").exits(0).report_of(5);

    let mut waiting = start(&folder, "gst:appsrc is-live=true", "--triggered");
    eventually(|| waiting.has_thread("sf-gstreamer"));
    waiting.send(Signal::INT);
    assert_eq!(waiting.wait().code(), Some(1));
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn each_mistake_gets_its_reason_and_its_remedy() {
    let live = format!("gst:{LIVE}");
    for (source, flags, status, words) in [
        ("gst:", "", 2, &["the pipeline is empty"][..]),
        (
            "gst:videotestsrc ! avdec_none",
            "",
            1,
            &["no element \"avdec_none\"", "gstreamer1.0-libav"],
        ),
        ("videotestsrc ! video/x-raw,width=64", "", 2, &["put gst: in front"]),
        ("gst:videotestsrc ! video/x-raw,deadline=8ms", "", 2, &["as in deadline=8ms,gst:"]),
        ("gst:videotestsrc colour=1", "", 1, &["no property \"colour\""]),
        ("gst:videotestsrc ! fakesink", "", 1, &["could not link", "with no sink"]),
        ("gst:audiotestsrc", "", 1, &["not-negotiated", "ends in raw video"]),
        ("gst:filesrc location=absent ! decodebin", "", 1, &["No such file"]),
        ("gst:videotestsrc ! video/x-raw,width=8", "", 1, &["16 to 8192"]),
        ("gst:videotestsrc num-buffers=0", "", 1, &["ended before its first frame"]),
        ("gst:videotestsrc ! appsink videotestsrc ! appsink", "", 2, &["several appsinks"]),
        ("gst:videotestsrc", "--stride 999", 2, &["its own strides"]),
        ("gst:videotestsrc", "--triggered", 2, &["is not live"]),
        (&live, "--size 32x32", 2, &["is 64x48", "--crop"]),
        (&live, "--unpaced", 2, &["is live"]),
        (&live, "--strict-zero-copy", 1, &["must be copied", "CPU backend"]),
        ("csi://1", "", 1, &["ended before its first frame", "nvargus-daemon"]),
        ("csi://left", "", 2, &["csi://0"]),
        ("csi://0", "--source csi://0", 2, &["one camera"]),
    ] {
        play(source, flags).exits(status).says(words);
    }
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_streams_frames_are_saved_and_its_recording_is_read() {
    let folder = temp_folder();
    let flags = "--size 70x34 --frames 6 --save all.frames --record run.sfr";
    let live = start(&folder, "csi://0", flags).finish().exits(0).report_of(6);
    let recorded = run_in(&folder, "report run.sfr --json -").exits(0).json();
    assert_eq!(recorded["sources"][0], live["sources"][0]);
    assert_eq!(
        play(&format!("{}/all.frames", folder.path().display()), "").exits(0).json()["sources"][0]
            ["width"],
        70
    );
}
