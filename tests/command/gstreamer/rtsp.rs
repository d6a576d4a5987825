//! `rtsp://`, against a server that each test starts on loopback.

use rustix::process::Signal;

use super::*;

const SCENE: &str =
    "videotestsrc is-live=true ! video/x-raw,format=I420,width=64,height=48,framerate=30/1";
const H264: &str = "x264enc tune=zerolatency key-int-max=10 ! rtph264pay name=pay0";
const UNCOMPRESSED: &str = "rtpvrawpay name=pay0";
const PASSWORD: &str = "hun,ter@2";

struct Camera {
    server: Process,
    port: String,
}

impl Camera {
    /// Port 0 takes a free one.
    fn start(port: &str, scene: &str, payload: &str) -> Self {
        Self::with_password(port, scene, payload, PASSWORD)
    }

    fn with_password(port: &str, scene: &str, payload: &str, password: &str) -> Self {
        let mut server = piped(environment::helpers().join("rtsp_server").to_str().unwrap());
        let mut server =
            Process::start(server.args([port, &format!("{scene} ! {payload}"), "me", password]));
        let port = server.wait_for_output("port ").replace("port ", "");
        Self { server, port }
    }

    fn url(&self) -> String {
        format!("rtsp://me:{PASSWORD}@127.0.0.1:{}/camera", self.port)
    }
}

/// Starts a run, and returns once it has processed frames.
fn watch(folder: &TempDir, camera: &Camera, flags: &str) -> Process {
    let run = start(folder, &camera.url(), &format!("--dump seen --dump-frames 0..9 {flags}"));
    let dump = folder.path().join("seen");
    eventually(|| dump.exists() && names_in(&dump).len() > 10);
    run
}

fn survives_a_restart_and_a_stall(payload: &str) {
    let folder = temp_folder();
    let camera = Camera::start("0", SCENE, payload);
    let mut run = watch(&folder, &camera, "--fps 30 --record run.sfr --html run.html");

    let port = camera.port.clone();
    drop(camera);
    let mut log = run.wait_for_log("(outage 1)");
    let camera = Camera::start(&port, SCENE, payload);
    log += &run.wait_for_log("is back");

    camera.server.send(Signal::STOP);
    log += &run.wait_for_log("no good frame has come for 3.00 s (outage 2)");
    camera.server.send(Signal::CONT);
    log += &run.wait_for_log("is back");

    run.send(Signal::INT);
    let finished = run.finish().exits(0);
    let report = finished.json();
    assert!(report["frames"]["lost"].as_u64() >= Some(60), "{}", report["frames"]);
    assert_has(&report["warnings"], "camera: 2. In the last");
    assert_has(&report["notes"], "when the frame's packets arrived");

    let files = ["run.sfr", "run.html"]
        .map(|name| String::from_utf8_lossy(&fs::read(folder.path().join(name)).unwrap()).into());
    for text in [log, finished.stdout].iter().chain(&files) {
        assert!(text.contains("me:***@127.0.0.1") && !text.contains("hun,"));
    }
    assert!(!finished.stderr.contains("hun,"));
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn an_h264_camera_is_reconnected_and_its_password_stays_secret() {
    survives_a_restart_and_a_stall(H264);
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn an_uncompressed_camera_is_reconnected_too() {
    survives_a_restart_and_a_stall(UNCOMPRESSED);
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn an_outage_ends_the_run_if_asked_or_if_the_mode_changes() {
    let folder = temp_folder();
    let camera = Camera::start("0", SCENE, UNCOMPRESSED);
    let run = watch(&folder, &camera, "--no-reconnect");
    drop(camera);
    run.finish().exits(1).says(&["Without --no-reconnect"]);

    let folder = temp_folder();
    let camera = Camera::start("0", SCENE, UNCOMPRESSED);
    let run = watch(&folder, &camera, "");
    let port = camera.port.clone();
    drop(camera);
    let _larger = Camera::start(&port, &SCENE.replace("64", "128"), UNCOMPRESSED);
    run.finish().exits(1).says(&["cannot change its mode", "128x48"]);
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn the_report_says_why_a_camera_is_not_back() {
    let folder = temp_folder();
    let camera = Camera::start("0", SCENE, UNCOMPRESSED);
    let mut run = watch(&folder, &camera, "");
    let port = camera.port.clone();
    drop(camera);
    let _changed = Camera::with_password(&port, SCENE, UNCOMPRESSED, "another");
    run.wait_for_log("Unauthorized");
    run.send(Signal::INT);
    assert_has(&run.finish().exits(0).json()["warnings"], "the user name and the password");
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_jitter_buffer_in_a_users_pipeline_is_warned_of() {
    let camera = Camera::start("0", SCENE, UNCOMPRESSED);
    let location = format!("location=rtsp://127.0.0.1:{}/camera user-id=me", camera.port);
    let source = format!("gst:rtspsrc latency=50 {location} user-pw={PASSWORD} ! decodebin");
    let finished = play(&source, "--frames 3").exits(0);
    assert_has(&finished.json()["warnings"], "a jitter buffer of 50.00 ms");
    assert!(!(finished.stdout + &finished.stderr).contains("hun,"));
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_run_ends_while_its_camera_is_frozen() {
    let folder = temp_folder();
    let camera = Camera::start("0", SCENE, UNCOMPRESSED);
    let run = watch(&folder, &camera, "--fps 30 --frames 150");
    camera.server.send(Signal::STOP);
    assert!(run.finish().exits(0).report_of(150)["frames"]["lost"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs GStreamer: `make test-gstreamer`"]
fn a_wrong_password_path_or_port_is_told_apart() {
    let camera = Camera::start("0", SCENE, UNCOMPRESSED);
    let url = camera.url();
    let refusal = |url: &str, words| {
        let finished = play(url, "").exits(1).says(words);
        assert!(!(finished.stdout + &finished.stderr).contains("hun,"));
    };
    refusal(&url.replace("ter", "ger"), &["Unauthorized", "the user name and the password"]);
    refusal(&url.replace("/camera", "/other"), &["Check the stream's path"]);
    drop(camera);
    refusal(&url, &["Failed to connect", "Check the address"]);
}
