//! The report, the verdict and the exit status.

use std::io::{BufRead, BufReader};

use serde_json::json;

use super::*;

#[test]
fn json_that_goes_to_standard_error_leaves_the_log_there_whole() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    std::fs::write(&log, "earlier\n").unwrap();
    let appended = std::fs::File::options().append(true).open(&log).unwrap();
    let arguments = format!("{SMALL} --frames 1 --json /dev/stderr");
    assert!(command(folder.path(), &arguments).stderr(appended).output().unwrap().status.success());
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.starts_with("earlier\n") && log.contains("\"schema\""), "{log}");
}

#[test]
fn the_json_has_its_promised_fields() {
    let ran = run(&format!("{SMALL} --size 64x48 --unpaced --frames 100 --json -")).exits(0);
    let report = ran.says(&["backend   cpu (as asked)", "100 on time", "worst frames"]).report();
    for (pointer, value) in [
        ("/schema", json!(1)),
        ("/backend", json!("cpu")),
        ("/submit", json!("threads")),
        ("/copied_bytes_per_frame", json!(0)),
        ("/frames/on_time", json!(100)),
        ("/longest_miss_run", json!(0)),
        ("/latency_us/count", json!(100)),
        ("/latency_us/p99_9", Value::Null),
        ("/latency_us/p99_99", Value::Null),
        ("/age_us/p50", Value::Null),
        ("/incidents_omitted", json!(0)),
        ("/error", Value::Null),
        ("/kernels/3/name", json!("stats")),
        ("/overlap/branches", json!(3)),
        ("/sources/0/name", json!("synthetic")),
        ("/sources/0/capture_route", json!("plain")),
        ("/sources/0/deadline_us", json!(3.6e9)),
        (
            "/sources/0/timestamp",
            json!({ "clock": "monotonic", "point": "dequeue", "estimated": false, "rejected": 0 }),
        ),
        ("/sources/0/frames", report["frames"].clone()),
        ("/sources/0/processing_us", report["latency_us"].clone()),
    ] {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer}");
    }
    let [p50, p99, max] =
        ["p50", "p99", "max"].map(|figure| report["latency_us"][figure].as_f64().unwrap());
    assert!(0.0 < p50 && p50 <= p99 && p99 <= max);
    assert_eq!(report["worst_frames"][0]["latency_us"], max);
}

#[test]
fn a_duration_on_a_schedule_is_a_number_of_frames_and_the_deadline_a_period() {
    let report =
        run("run --backend cpu --size 16x16 --branches stats --fps 200 --duration 100ms --json -")
            .report();
    assert_eq!(
        (&report["frames"]["total"], &report["sources"][0]["deadline_us"]),
        (&json!(20), &json!(5000.0))
    );
}

#[test]
fn misses_fail_a_run_only_beyond_a_given_allowance() {
    let late =
        "run --backend cpu --size 16x16 --branches stats --unpaced --frames 40 --deadline 1ns";
    let ran = run(&format!("{late} --json -")).exits(0).says(&["WARN frame 0 late: ", " took "]);
    assert!(ran.stderr.matches("WARN").count() < 40, "the log is not bounded");
    let incident = &ran.report()["incidents"][0];
    let causes = ran.report()["causes"].as_array().unwrap().clone();
    assert_eq!(
        causes.iter().map(|cause| cause["frames_missed"].as_u64().unwrap()).sum::<u64>(),
        40
    );
    assert_eq!(incident["cause"] == "unknown", incident["evidence"].is_null());
    assert!(
        incident["time_unix_ms"].as_i64()
            >= ran.report()["started_unix_ms"].as_i64().map(|start| start - 1)
    );

    run(&format!("{late} --max-missed 40 --max-consecutive-missed 40")).exits(0);
    run(&format!("{late} --max-missed 99%")).exits(3).says(&["40 of 40 frames", "allows 39"]);
    run(&format!("{late} --max-consecutive-missed 39")).exits(3).says(&["40 frames in a row"]);
}

#[test]
fn wrong_usage_exits_with_2_and_a_remedy() {
    for (options, remedy) in [
        ("--size 8x8", "16 to 8192"),
        ("--size 641x480", "even width"),
        ("--format h264", "use one of yuyv"),
        ("--format mjpeg", "for a camera"),
        ("--duration 5", "with its unit"),
        ("--deadline 0s", "such as 8ms"),
        ("--fps 0", "--fps 0.001 to 100000"),
        ("--frames 0", "raise --frames"),
        ("--branches tensor,edges", "tensor, corners, stats"),
        ("--tensor-size 0x9", "1 to 4096"),
        ("--tensor-deviation 0", "above 0"),
        ("--dump-frames 3", "--dump"),
    ] {
        run(&format!("run --backend cpu {options}")).exits(2).says(&[remedy]);
    }
}

#[test]
fn a_signal_ends_the_run_with_its_report() {
    for signal in ["-INT", "-TERM"] {
        let folder = tempfile::tempdir().unwrap();
        let mut child = spawn(
            folder.path(),
            "run --backend cpu --size 16x16 --branches stats --deadline 1ns --json -",
        );
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains(" late: ")));
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill {signal} {}", child.id()))
                .status()
                .unwrap()
                .success()
        );
        assert!(finish(child).exits(0).report()["frames"]["late"].as_u64() > Some(0));
    }
}

#[test]
fn a_refused_cpu_is_a_warning_in_the_report() {
    let ran =
        run(&format!("{SMALL} --size 16x16 --unpaced --frames 1 --cpu 100000 --json -")).exits(0);
    let report = ran.says(&["WARN CPU 100000 was refused", "Give --cpu one of"]).report();
    assert!(
        report["scheduling"]["cpu"].is_null()
            && report["warnings"][0].as_str().unwrap().contains("refused")
    );
}

#[test]
fn realtime_is_either_granted_or_explained() {
    let report = run(&format!("{SMALL} --size 16x16 --unpaced --frames 1 --realtime --json -"))
        .exits(0)
        .report();
    let scheduling = &report["scheduling"];
    let warnings = report["warnings"].to_string();
    assert_eq!(scheduling["fifo_priority"].is_null(), warnings.contains("LimitRTPRIO"));
    assert_eq!(scheduling["memory_locked"] == false, warnings.contains("LimitMEMLOCK"));
}

#[test]
fn the_report_says_whether_mappings_made_after_the_set_up_are_locked() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = spawn(folder.path(), &format!("{SMALL} --source - --realtime --json -"));
    child.stdin.as_mut().unwrap().write_all(&clip(1)).unwrap();
    let process = format!("/proc/{}", child.id());
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    // The recorder's stack is mapped after the set-up.
    eventually(|| {
        let mut threads = Path::new(&process).join("task").read_dir().unwrap().flatten();
        threads.find(|thread| read(&thread.path().join("comm")).starts_with("sf-recorder"))
    });
    let limits = read(&Path::new(&process).join("limits"));
    let is_unlimited = limits
        .lines()
        .filter_map(|line| line.strip_prefix("Max locked memory"))
        .any(|values| values.trim_start().starts_with("unlimited"));
    let mappings = read(&Path::new(&process).join("smaps"));
    let are_all_locked = mappings
        .lines()
        .filter(|line| line.starts_with("VmFlags: rd wr"))
        .all(|flags| flags.contains(" lo "));

    let report = finish(child).exits(0).report();
    assert_eq!(report["scheduling"]["future_memory_locked"], are_all_locked);
    assert_eq!(are_all_locked, is_unlimited);
}
