//! The report, the verdict and the exit status.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn json_that_goes_to_standard_error_leaves_the_log_there_whole() {
    let folder = temp_folder();
    let log = folder.path().join("log");
    std::fs::write(&log, "earlier\n").unwrap();
    let appended = std::fs::File::options().append(true).open(&log).unwrap();
    let arguments = format!("{SMALL} --frames 1 --json /dev/stderr");
    execute(command(&folder, &arguments).stderr(appended)).exits(0);
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.starts_with("earlier\n") && log.contains("\"schema\""), "{log}");
}

#[test]
fn the_json_has_its_promised_fields() {
    let finished = run(&format!("{SMALL} --size 64x48 --unpaced --frames 100 --json -")).exits(0);
    let report =
        finished.says(&["backend   cpu (as asked)", "100 on time", "worst frames"]).report_of(100);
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
    let finished =
        run("run --backend cpu --size 16x16 --branches stats --fps 200 --duration 100ms --json -");
    let report = finished.report_of(20);
    assert_eq!(report["sources"][0]["deadline_us"], 5000.0);
}

#[test]
fn misses_fail_a_run_only_beyond_a_given_allowance() {
    let late =
        "run --backend cpu --size 16x16 --branches stats --unpaced --frames 40 --deadline 1ns";
    let finished =
        run(&format!("{late} --json -")).exits(0).says(&["WARN frame 0 late: ", " took "]);
    assert!(finished.stderr.matches("WARN").count() < 40, "the log is not bounded");

    let report = finished.report_of(40);
    let missed_by = |cause: &Value| cause["frames_missed"].as_u64().unwrap();
    assert_eq!(items(&report["causes"]).iter().map(missed_by).sum::<u64>(), 40);
    let incident = &report["incidents"][0];
    assert_eq!(incident["cause"] == "unknown", incident["evidence"].is_null());
    let started_ms = report["started_unix_ms"].as_i64().unwrap();
    assert!(incident["time_unix_ms"].as_i64().unwrap() >= started_ms - 1);

    run(&format!("{late} --max-missed 40 --max-consecutive-missed 40")).exits(0);
    run(&format!("{late} --max-missed 99%")).exits(3).says(&["40 of 40 frames", "allows 39"]);
    run(&format!("{late} --max-consecutive-missed 39")).exits(3).says(&["40 frames in a row"]);
}

#[test]
fn one_missed_frame_is_reported_in_the_singular() {
    let late =
        "run --backend cpu --size 16x16 --branches stats --unpaced --frames 1 --deadline 1ns";
    run(&format!("{late} --max-missed 0")).exits(3).says(&["error: 1 of 1 frame was not on time"]);
    run(&format!("{late} --max-consecutive-missed 0")).exits(3).says(&["1 frame in a row was not"]);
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
    let late = "run --backend cpu --size 16x16 --branches stats --deadline 1ns --json -";
    for signal in [Signal::INT, Signal::TERM] {
        let folder = temp_folder();
        let mut process = spawn(&folder, late);
        process.wait_for_log(" late: ");
        process.send(signal);
        let report = process.finish().exits(0).json();
        assert!(report["frames"]["late"].as_u64() > Some(0));
    }
}

#[test]
fn a_refused_cpu_is_a_warning_in_the_report() {
    let finished =
        run(&format!("{SMALL} --size 16x16 --unpaced --frames 1 --cpu 100000 --json -")).exits(0);
    let report = finished.says(&["WARN CPU 100000 was refused", "Give --cpu one of"]).report_of(1);
    assert!(report["scheduling"]["cpu"].is_null());
    assert!(report["warnings"][0].as_str().unwrap().contains("refused"));
}

#[test]
fn realtime_is_either_granted_or_explained() {
    let report = run(&format!("{SMALL} --size 16x16 --unpaced --frames 1 --realtime --json -"))
        .exits(0)
        .report_of(1);
    let scheduling = &report["scheduling"];
    let warnings = report["warnings"].to_string();
    assert_eq!(scheduling["fifo_priority"].is_null(), warnings.contains("LimitRTPRIO"));
    assert_eq!(scheduling["memory_locked"] == false, warnings.contains("LimitMEMLOCK"));
}

#[test]
fn the_report_says_whether_mappings_made_after_the_set_up_are_locked() {
    let folder = temp_folder();
    let mut process = spawn(&folder, &format!("{SMALL} --source - --realtime --json -"));
    process.write_input(&clip(1));
    // The recorder's stack is mapped after the set-up.
    eventually(|| process.has_thread("sf-recorder"));

    let read = |name| std::fs::read_to_string(format!("/proc/{}/{name}", process.id())).unwrap();
    let limits = read("limits");
    let is_unlimited = limits
        .lines()
        .filter_map(|line| line.strip_prefix("Max locked memory"))
        .any(|values| values.trim_start().starts_with("unlimited"));
    let mappings = read("smaps");
    let are_all_locked = mappings
        .lines()
        .filter(|line| line.starts_with("VmFlags: rd wr"))
        .all(|flags| flags.contains(" lo "));

    let report = process.finish().exits(0).report_of(1);
    assert_eq!(report["scheduling"]["future_memory_locked"], are_all_locked);
    assert_eq!(are_all_locked, is_unlimited);
}
