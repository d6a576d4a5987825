//! `run --record`, and `report`.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::harness::*;

const TINY: &str = "run --backend cpu --size 16x16 --branches stats --hang-limit 1h";

fn fixture(name: &str) -> String {
    format!("{}/tests/recordings/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn report_gives_the_live_runs_verdicts_in_every_form() {
    let folder = temp_folder();
    let record = format!("{TINY} --fps 2000 --frames 300 --deadline 40us --record a.sfr --json -");
    let mut live = run_in(&folder, &record).report_of(300);
    let export = "report a.sfr --json - --csv a.csv --trace a.trace --html a.html";
    let mut replayed = run_in(&folder, export).exits(0).report_of(300);

    // Only the field `recording` may differ.
    assert_eq!(live["recording"].take()["records_unwritten"], 0);
    assert_eq!(replayed["recording"].take()["ended_cleanly"], true);
    assert_eq!(live, replayed);

    let text = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let processed = live["latency_us"]["count"].as_u64().unwrap() as usize;
    assert_eq!(text("a.csv").lines().count(), 1 + processed);
    let trace = read_json(folder.path().join("a.trace"));
    let stats_events = items(&trace["traceEvents"]).iter().filter(|event| event["name"] == "stats");
    assert_eq!(stats_events.count(), processed);
    assert!(text("a.html").contains(live["verdict"].as_str().unwrap()));
}

#[test]
fn nothing_is_overwritten_unasked() {
    let folder = temp_folder();
    let record = |options| run_in(&folder, &format!("{TINY} --unpaced --frames 3 {options}"));
    std::fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    record("--record a.sfr").exits(0);
    let files =
        || ["a.sfr", "notes.txt"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
    let before = files();

    record("--record a.sfr --json new.json").exits(2).says(&["exists already", "--overwrite"]);
    record("--record notes.txt --overwrite").exits(2).says(&["it is no recording"]);
    record("--json a.sfr").exits(2).says(&["would overwrite a recording"]);
    record("--record b.sfr --overwrite --json ./b.sfr").exits(2);
    run_in(&folder, "report a.sfr --html a.sfr").exits(2).says(&["would overwrite a recording"]);
    run_in(&folder, "report a.sfr --html - --csv -").exits(2).says(&["that of --html"]);
    assert!(files() == before);
    assert_eq!(names_in(&folder), ["a.sfr", "notes.txt"]);

    record("--record a.sfr --overwrite").exits(0);
    record("--record .").exits(0);
    assert!(files() != before);
    assert_eq!(names_in(&folder).len(), 3);
}

#[test]
fn a_run_that_is_killed_or_crashes_leaves_a_recording_that_says_so() {
    // An emulator may hand a SIGSEGV that was sent to the recorder's thread, which cannot block it.
    let fatal = if runner().is_empty() { Signal::SEGV } else { Signal::ABORT };
    let crashed = format!("it crashed with signal {}", fatal.as_raw());
    for (signal, words) in [(Signal::KILL, "it was killed"), (fatal, &crashed)] {
        let folder = temp_folder();
        let mut process = spawn(&folder, &format!("{TINY} --fps 200 --deadline 1h --record a.sfr"));
        let recorded_frames = || {
            let json = run_in(&folder, "report a.sfr --json -").stdout;
            let report: Value = serde_json::from_str(&json).ok()?;
            report["frames"]["on_time"].as_u64()
        };
        let before = eventually_some(|| recorded_frames().filter(|&frames| frames > 0));

        process.send(signal);
        assert_eq!(process.wait().signal(), Some(signal.as_raw()));
        assert!(recorded_frames() >= Some(before));
        run_in(&folder, "report a.sfr --json -").exits(0).says(&["did not end cleanly", words]);
    }
}

#[test]
fn a_full_disk_costs_records_but_no_frame() {
    let folder = temp_folder();
    let arguments = format!("{TINY} --unpaced --frames 3000 --deadline 1h --record a.sfr --json -");
    let script = format!(r#"ulimit -f 200; exec {} "$0" {arguments}"#, runner());
    let finished = execute(shell(&folder, &script).arg(STEADYFRAME)).exits(0);
    let live = finished.says(&["not written", "too large"]).report_of(3000);
    assert_eq!(live["frames"]["on_time"], 3000);

    let replayed = run_in(&folder, "report a.sfr --json -").exits(0).json();
    let unwritten = live["recording"]["records_unwritten"].as_u64().unwrap();
    let written = replayed["recording"]["records_read"].as_u64().unwrap();
    assert_eq!(unwritten + written, 3000);
    assert_eq!(replayed["recording"]["damaged_blocks"], 0);
}

#[test]
fn a_comparison_can_fail_a_job() {
    let folder = temp_folder();
    std::fs::copy(fixture("drills-h200/late-source-0.sfr"), folder.path().join("a")).unwrap();
    std::fs::copy(fixture("drills-h200/slow-kernel-0.sfr"), folder.path().join("b")).unwrap();
    assert!(run_in(&folder, "report --compare a b").exits(0).stdout.contains("slow_kernel"));
    run_in(&folder, "report --compare b b --max-regression 0%").exits(0);
    run_in(&folder, &format!("{TINY} --frames 200 --unpaced --deadline 1ns --record c"));
    run_in(&folder, "report --compare a c --max-regression 10% --json -")
        .exits(3)
        .says(&["200 frames were missed", "changed   backend"]);
}

#[test]
fn a_file_that_is_not_a_recording_gets_a_remedy() {
    let folder = temp_folder();
    for (contents, words) in [
        ("", "is empty"),
        ("{\"schema\": 1}", "is JSON"),
        ("YUV4MPEG2 W16 H16 F30:1", "--record FILE"),
        ("steadyframe\0\x01\0\0\0", "cut off"),
    ] {
        std::fs::write(folder.path().join("it"), contents).unwrap();
        run_in(&folder, "report it").exits(1).says(&[words]);
    }
    run_in(&folder, "report /dev/null").exits(1).says(&["not a regular file"]);
    run_in(&folder, "report it --max-regression 5%").exits(2);
}
