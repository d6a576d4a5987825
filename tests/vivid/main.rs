//! The command against a real V4L2 driver, the kernel's `vivid`. `make test-all` boots a guest that
//! has it. The tests load the module themselves, so they run one at a time.

use std::io::BufReader;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

const RUN: &str = "steadyframe run --source /dev/video0 --size 320x180 --branches stats --deadline 1h --hang-limit 1h --json -";
/// White, yellow, cyan, green, magenta, red, blue and black.
const BARS: [[u8; 3]; 8] =
    [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]];

struct Vivid;

impl Vivid {
    /// One webcam.
    fn load(options: &str) -> Self {
        succeed(&format!(
            "modprobe vivid n_devs=1 node_types=0x1 num_inputs=1 input_types=0 {options}"
        ));
        Self
    }
}

impl Drop for Vivid {
    /// This fails while any descriptor is open.
    fn drop(&mut self) {
        let (status, _, said) = finish(spawn("rmmod vivid"));
        assert!(status == 0 || std::thread::panicking(), "{said}");
    }
}

fn spawn(line: &str) -> Child {
    Command::new("sh")
        .args(["-c", &format!("exec {line}")])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn finish(child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[track_caller]
fn succeed(line: &str) -> String {
    let (status, stdout, stderr) = finish(spawn(line));
    assert_eq!(status, 0, "{line}: {stderr}");
    stdout
}

#[track_caller]
fn assert_fails(line: &str, status: i32, words: &[&str]) {
    let (got, _, said) = finish(spawn(line));
    assert!(got == status && words.iter().all(|word| said.contains(word)), "{line}: {got}, {said}");
}

#[track_caller]
fn report(json: &str) -> Value {
    let report: Value = serde_json::from_str(json).unwrap();
    let fates = ["on_time", "late", "skipped", "lost", "corrupt", "failed"]
        .map(|fate| report["frames"][fate].as_u64().unwrap());
    assert_eq!(report["frames"]["total"], fates.iter().sum::<u64>());
    report
}

/// Returns the route.
fn assert_shows_bars(options: &str, is_grey: bool) -> Value {
    let controls = "--control test_pattern='100% Colorbar' --control osd_text_mode=none";
    let report = report(&succeed(&format!(
        "{RUN} {controls} --fps 15 --frames 6 --dump /tmp/bars {options}"
    )));
    assert_dump_shows_bars(options, is_grey);
    report["sources"][0]["capture_route"].clone()
}

fn assert_dump_shows_bars(options: &str, is_grey: bool) {
    let png = std::fs::read_dir("/tmp/bars")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.extension().unwrap() == "png");
    let mut reader = png::Decoder::new(BufReader::new(std::fs::File::open(png.unwrap()).unwrap()))
        .read_info()
        .unwrap();
    let mut rgb = vec![0; reader.output_buffer_size().unwrap()];
    let size =
        reader.next_frame(&mut rgb).map(|it| (it.width as usize, it.height as usize)).unwrap();
    std::fs::remove_dir_all("/tmp/bars").unwrap();
    for (y, (bar, lit)) in [0, size.1 / 2, size.1 - 1]
        .into_iter()
        .flat_map(|y| BARS.iter().enumerate().map(move |bar| (y, bar)))
    {
        let grey = (
            54 * lit[0] + 183 * lit[1] + 18 * lit[2],
            &rgb[3 * (y * size.0 + (2 * bar + 1) * size.0 / 16)..][..3],
        );
        let is_near =
            |(&got, &lit): (&u8, &u8)| got.abs_diff(if is_grey { grey.0 } else { 255 * lit }) <= 5;
        assert!(
            grey.1.iter().zip(lit).all(is_near),
            "{options}: bar {bar} of row {y} is {:?}",
            grey.1
        );
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn every_format_shows_the_colour_bars_tight_and_padded_on_both_kinds_of_queue() {
    for planar in [1, 2] {
        let _vivid = Vivid::load(&format!("multiplanar={planar}"));
        for format in ["yuyv", "uyvy", "nv12", "yuv420", "yuv422", "rgb24", "bgr24", "grey"]
            .into_iter()
            .chain((planar == 2).then_some("yuv444"))
        {
            for stride in ["", "--stride 1088"] {
                assert_eq!(
                    assert_shows_bars(&format!("--format {format} {stride}"), format == "grey"),
                    "userptr"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn a_driver_that_refuses_our_memory_has_its_own_mapped() {
    for (planar, format) in [(1, "yuyv"), (2, "yuv444")] {
        let _vivid = Vivid::load(&format!("allocators=1 multiplanar={planar}"));
        assert_eq!(
            assert_shows_bars(&format!("--format {format} --strict-zero-copy"), false),
            "mmap"
        );
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn the_matrix_and_the_range_come_from_the_driver() {
    let _vivid = Vivid::load("");
    assert_shows_bars("--control y_cbcr_encoding=2 --control quantization=1", false);
    let source = report(&succeed(&format!("{RUN} --frames 1")))["sources"][0].clone();
    assert_eq!((&source["matrix"], &source["range"]), (&"bt709".into(), &"full".into()));
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn cameras_are_listed_without_their_metadata_nodes_and_a_mode_is_chosen() {
    let _vivid = Vivid::load("node_types=0x20001");
    let list: Value = serde_json::from_str(&succeed("steadyframe cameras --json -")).unwrap();
    assert_eq!(list["cameras"].as_array().unwrap().len(), 1);
    let text = succeed("steadyframe cameras");
    assert!(
        text.contains("--format yuyv --size 640x360 --fps 40  # or 30, 25")
            && text.contains("brightness=128"),
        "{text}"
    );
    assert_fails("steadyframe run --source /dev/video1", 1, &["metadata node"]);

    let source = report(&succeed(
        "steadyframe run --source /dev/video0 --branches stats --frames 20 --json -",
    ))["sources"][0]
        .clone();
    assert_eq!(
        (&source["width"], &source["format"], &source["fps"]),
        (&640.into(), &"yuyv".into(), &40.0.into())
    );
    assert_eq!(source["timestamp"]["point"], "end_of_frame");
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn what_cannot_be_had_is_refused_with_a_remedy() {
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
    let mut first = streaming("");
    assert_fails(RUN, 1, &["in use by another program"]);
    first.kill().and(first.wait()).unwrap();
}

/// Returns once the run has taken a frame, which its dump shows.
fn streaming(options: &str) -> Child {
    let _ = std::fs::remove_dir_all("/tmp/first");
    let mut child = spawn(&format!("{RUN} --fps 15 --dump /tmp/first {options}"));
    let has_a_file = |folder| {
        std::fs::read_dir(folder).into_iter().flatten().any(|entry| entry.unwrap().path().is_file())
    };
    while !["/tmp/first", "/tmp/first/0"].into_iter().any(has_a_file) {
        assert!(child.try_wait().unwrap().is_none(), "{:?}", finish(child));
        std::thread::sleep(Duration::from_millis(20));
    }
    child
}

fn descriptors(child: &Child) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().count()
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn each_fault_ends_in_recovery_with_no_descriptor_leaked() {
    for (faults, fate) in [
        ("percentage_of_dropped_buffers=50", "lost"),
        ("inject_v4l2_buf_flag_error=1", "corrupt"),
        ("inject_vidioc_qbuf_error=1", "lost"),
        ("inject_fatal_streaming_error=1", "lost"),
        (
            "inject_vidioc_reqbufs_error=1,inject_vidioc_streamon_error=1,inject_fatal_streaming_error=1",
            "lost",
        ),
        ("disconnect=1", "lost"),
    ] {
        let _vivid = Vivid::load("");
        let _ = std::fs::remove_file("/tmp/run.sfr");
        let child = streaming("--record /tmp/run.sfr");
        let fates =
            || report(&succeed("steadyframe report /tmp/run.sfr --json -"))["frames"].clone();
        std::thread::sleep(Duration::from_millis(500));
        let before = descriptors(&child);
        succeed(&format!("v4l2-ctl -c {faults}"));
        // These are only counted once a later frame has come.
        while fates()[fate] == 0 {
            std::thread::sleep(Duration::from_millis(200));
        }
        assert!(descriptors(&child) <= before, "{faults}");
        succeed(&format!("kill {}", child.id()));
        let (status, json, said) = finish(child);
        assert!(status == 0 && report(&json)["frames"][fate] != 0, "{faults}: {said}");
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn a_camera_that_stays_away_is_said_once_or_ends_the_run_if_asked() {
    for (options, status, words) in
        [("--frames 90", 0, "inferred"), ("--no-reconnect", 1, "--no-reconnect")]
    {
        let _vivid = Vivid::load("");
        // It comes back when its last descriptor closes.
        let _held = std::fs::File::open("/dev/video0").unwrap();
        let child = streaming(options);
        succeed("v4l2-ctl -c disconnect=1");
        let (got, json, said) = finish(child);
        assert!(
            got == status
                && said.contains(words)
                && said.matches("WARN /dev/video0 was unplugged").count() == (1 - status) as usize,
            "{said}"
        );
        assert!(status == 1 || report(&json)["frames"]["total"] == 90);
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn counters_that_wrap_invent_no_loss_and_no_latency() {
    for control in
        ["wrap_sequence_number=on", "wrap_timestamp=1", "wrap_timestamp=2", "timestamp_source=1"]
    {
        let _vivid = Vivid::load("");
        let report = report(&succeed(&format!("{RUN} --fps 60 --duration 3s --control {control}")));
        assert!(
            report["frames"]["total"].as_f64().unwrap()
                < 60e-6 * report["duration_us"].as_f64().unwrap() + 30.0,
            "{control}"
        );
        assert!(report["latency_us"]["max"].as_f64() < report["duration_us"].as_f64(), "{control}");
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn one_of_two_cameras_is_unplugged_and_the_other_goes_on_and_is_saved() {
    let _vivid =
        Vivid::load("n_devs=2 node_types=1,1 multiplanar=1,2 num_inputs=1,1 input_types=0,0");
    let _held = std::fs::File::open("/dev/video0").unwrap();
    let bars = "control=test_pattern=1,control=osd_text_mode=2";
    let child =
        streaming(&format!("--frames 60 --source kept=/dev/video1,{bars},save=/tmp/kept.frames"));
    succeed("v4l2-ctl -c disconnect=1");
    let (status, json, said) = finish(child);
    let sources = &report(&json)["sources"];
    assert!(
        status == 0 && sources[0]["frames"]["lost"] != 0 && sources[1]["frames"]["total"] == 60,
        "{said}"
    );
    assert!(said.contains("outages of /dev/video0") && !said.contains("outages of kept"), "{said}");

    let replayed = report(&succeed(
        "steadyframe run --source /tmp/kept.frames --branches stats --unpaced --dump /tmp/bars --json -",
    ));
    assert!(
        replayed["frames"]["on_time"].as_u64() > Some(1)
            || replayed["frames"]["late"].as_u64() > Some(1)
    );
    assert_dump_shows_bars("the replay", false);
    std::fs::remove_file("/tmp/kept.frames").unwrap();
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn bayer_and_deep_grey_show_the_colour_bars() {
    let _vivid = Vivid::load("");
    for (turn, order) in ["rggb", "bggr", "grbg", "gbrg"].into_iter().enumerate() {
        for (index, bits) in [8, 10, 12, 16].into_iter().enumerate() {
            let options = ["--neutral", "--stride 1088"][(turn + index) % 2];
            assert_shows_bars(&format!("--format {order}{bits} {options}"), false);
        }
    }
    for format in ["y10", "y12", "y16"] {
        assert_shows_bars(&format!("--format {format}"), true);
    }
}

#[test]
#[ignore = "needs vivid: `make test-all`"]
fn the_acceptance_script_goes_on_without_a_gpu_and_says_what_it_could_not_settle() {
    let _vivid = Vivid::load("");
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().display();
    let (status, said, _) = finish(spawn(&format!(
        "steadyframe-accept --output {output} --size 320x180 --quick --fps 15 --format rggb10 --branches stats --exposure off"
    )));
    for part in [
        "selftest    FAILED: error: there is no CUDA driver",
        "watch       FAILED: error: there is no CUDA driver",
        "capture     done",
        "userptr from vivid, to the cpu",
        "frames agree, but no GPU read them",
        "raw shift   0 (",
        "gate        not settled",
    ] {
        assert!(status == 1 && said.contains(part), "{part}: {said}");
    }
    let names = succeed(&format!("tar -tzf {output}/*.tar.gz"));
    assert!(
        ["summary.txt", "doctor.json", "capture.sfr", "system.txt"]
            .iter()
            .all(|name| names.contains(name))
    );
    assert!(
        !names.contains("png")
            && succeed("steadyframe doctor").contains("fine     cameras       /dev/video0 (vivid")
    );
}
