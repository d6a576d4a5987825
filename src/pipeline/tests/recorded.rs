//! Whole runs with a recording.

use std::sync::{Arc, OnceLock};

use super::*;
use crate::pipeline::Hooks;
use crate::testing::cuda::OK;
use crate::{CrashNote, Recording};

const CALL: &str = "cuLaunchKernel(corners, stream 2)";

/// What a reader finds after `die`, which runs inside a call of frame 40, has returned.
fn found_after(die: fn(&CrashNote, &std::path::Path)) -> Report {
    let folder = tempfile::tempdir().unwrap();
    let note = Arc::new(OnceLock::new());
    let path = folder.path().join("run.sfr");
    let copy = folder.path().join("copy.sfr");
    let theirs = note.clone();
    let pipeline = small(50).submit(Submit::Streams).record(&path);
    let script = Script::new(move |step| {
        if (step.text, step.repeat) == (CALL, 40) {
            die(theirs.get().unwrap(), &path);
            std::fs::copy(&path, path.with_file_name("copy.sfr")).unwrap();
        }
        OK
    });
    let ready = pipeline.prepare_with(script.driver()).unwrap();
    script.take_log();
    note.set(ready.crash_note()).unwrap();
    ready.run(|_| {}).unwrap();
    Recording::open(copy).unwrap().report().clone()
}

fn wait_for_crash_record(path: &std::path::Path) {
    while !Recording::open(path)
        .is_ok_and(|it| it.report().to_string().contains("had been in progress"))
    {
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_crash_inside_a_call_leaves_every_record_and_the_call() {
    let report = found_after(|note, path| {
        note.write(11);
        wait_for_crash_record(path);
    });
    assert_eq!(report.latency().count, 40);
    assert_says(
        report,
        &[
            "did not end cleanly",
            "signal 11",
            "cuLaunchKernel(corners) had been in progress",
            "in frame 40",
        ],
    );
}

#[test]
fn a_kill_while_a_call_is_stuck_leaves_that_call() {
    let report = found_after(|_, path| wait_for_crash_record(path));
    assert_eq!(report.latency().count, 40);
    assert_says(
        report,
        &["it was killed", "cuLaunchKernel(corners) had been in progress", "in frame 40"],
    );
}

#[test]
fn the_boards_sensors_reach_the_report() {
    let root = tempfile::tempdir().unwrap();
    crate::board::lay_out(
        root.path(),
        &[
            ("sys/class/devfreq/gpu-gpc-0/cur_freq", "1300000000"),
            ("proc/sys/kernel/hostname", "robot-7"),
        ],
    );
    let ready =
        on_cpu(1).prepare_with(Hooks { root: root.path().into(), ..Hooks::default() }).unwrap();
    let report = json(&ready.run(|_| {}).unwrap());
    assert_eq!(
        (&report["machine"]["host"], &report["missing_evidence"][0]),
        (&"robot-7".into(), &"cpu_clock".into())
    );
}
