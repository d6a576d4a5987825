//! Sources that GStreamer supplies. A test whose name has `h264` needs more plug-ins than the tests'
//! GStreamer 1.14 has.

#[path = "../../../src/testing/gstreamer.rs"]
mod environment;
mod files;
mod pipelines;
mod rtsp;

use std::fs;
use std::path::Path;

use crate::harness::*;

/// Starts a small run of `source`, whose report goes to standard output.
fn start(folder: impl AsRef<Path>, source: &str, flags: &str) -> Process {
    let arguments = format!("{SMALL} --branches stats --json - {flags}");
    let mut command = command(folder, arguments.trim_end());
    Process::start(environment::set_environment(&mut command).args(["--source", source]))
}

fn play(source: &str, flags: &str) -> Finished {
    start(temp_folder().path(), source, flags).finish()
}

/// Plays every frame of a source, and returns the report and each frame's picture as a PNG.
fn pictures(folder: &TempDir, source: &str, flags: &str, frames: u64) -> (Value, Vec<Vec<u8>>) {
    let dump = temp_folder();
    let flags = format!(
        "--unpaced --dump {} --dump-frames 0..{} {flags}",
        dump.path().display(),
        frames - 1
    );
    let report = start(folder, source, &flags).finish().exits(0).report_of(frames);
    let read = |frame| fs::read(dump.path().join(format!("{frame:06}.rgb.png"))).unwrap();
    (report, (0..frames).map(read).collect())
}

#[track_caller]
fn assert_has(json: &Value, words: &str) {
    assert!(json.to_string().contains(words), "{words:?} is missing from {json}");
}

#[test]
fn the_command_does_not_link_to_gstreamer() {
    // A library that is linked to would have its name among the first strings of the file.
    let start = &fs::read(STEADYFRAME).unwrap()[..1 << 16];
    let has = |name: &[u8]| start.windows(name.len()).any(|window| window == name);
    assert!(has(b"libc.so.6") && !has(b"libgst") && !has(b"libglib"));
}

#[test]
fn without_gstreamer_its_package_is_named_and_other_sources_work() {
    let folder = temp_folder();
    fs::write(folder.path().join("libgstreamer-1.0.so.0"), "not a library").unwrap();
    fs::write(folder.path().join("clip.mp4"), b"\0\0\0\x20ftypisom").unwrap();
    let run = |arguments: &str| {
        execute(command(&folder, arguments).env("LD_LIBRARY_PATH", folder.path()))
    };
    for source in ["gst:videotestsrc", "csi://0", "rtsp://127.0.0.1/camera", "clip.mp4"] {
        run(&format!("{SMALL} --source {source}"))
            .exits(1)
            .says(&["apt install gstreamer1.0-plugins-base"]);
    }
    run(&format!("{SMALL} --size 16x16 --frames 1")).exits(0);
    assert!(run("doctor").stdout.contains("libgstreamer-1.0.so.0 cannot be loaded"));
}

#[test]
fn a_password_is_in_no_message_about_the_options() {
    let folder = temp_folder();
    let url = "rtsp://me:hun,ter@2@127.0.0.1/camera";
    fs::write(folder.path().join("run.toml"), format!("source = '{url},fps=x'")).unwrap();
    for arguments in [
        format!("run --source {url},fps=x"),
        format!("run --source left={url},tensor=a,type=none"),
        format!("run --source {}", url.replace("rtsp", "http")),
        format!("run --size {url}"),
        format!("run {url}"),
        "run --config run.toml".into(),
    ] {
        let stderr = run_in(&folder, &arguments).exits(2).stderr;
        assert!(!stderr.contains("hun") && !stderr.contains("ter@"), "{stderr}");
    }
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn doctor_gives_the_version_and_what_is_missing() {
    let mut doctor = command("/", "doctor --json -");
    let checkup = execute(environment::set_environment(&mut doctor)).json();
    let finding =
        items(&checkup["findings"]).iter().find(|finding| finding["name"] == "gstreamer").unwrap();
    if environment::oldest_prefix().is_some() {
        assert_has(&finding["found"], "\"1.14.");
        assert_has(&finding["found"], "without h264parse, avdec_h264");
        assert_has(&finding["fix"], "gstreamer1.0-libav");
    } else {
        assert_eq!(finding["status"], "fine");
    }
}
