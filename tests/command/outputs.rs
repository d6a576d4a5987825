//! Outputs that cannot be written, that belong to others, that vanish, or that nobody reads.

use std::fs;
use std::io::PipeWriter;
use std::os::fd::AsRawFd;

use super::*;

fn json_in(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn terminate(child: &Child) {
    let kill = format!("kill -TERM {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// A run on a pipe that has had one frame, and waits for more.
fn waiting_run(folder: &Path, outputs: &str) -> Child {
    let child = spawn(folder, &format!("{SMALL} --source - --unpaced {outputs}"));
    child.stdin.as_ref().unwrap().write_all(&clip(1)).unwrap();
    child
}

fn has_thread(child: &Child, name: &str) -> Option<()> {
    let threads = fs::read_dir(format!("/proc/{}/task", child.id())).ok()?.flatten();
    let mut names =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.any(|its| its.trim() == name).then_some(())
}

/// Its reader stays open, and never reads.
fn full_pipe() -> (std::io::PipeReader, PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
    let mut options = fs::File::options();
    std::os::unix::fs::OpenOptionsExt::custom_flags(options.write(true), libc::O_NONBLOCK);
    let mut without_blocking = options.open(path).unwrap();
    while without_blocking.write(&[0; 4096]).is_ok() {}
    (reader, writer)
}

#[test]
fn only_an_earlier_report_or_an_empty_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let run = |options: &str| run_in(&folder, &format!("{SMALL} --unpaced --frames 2 {options}"));
    for (name, contents) in [
        ("clip.y4m", clip(2)),
        ("start.sh", b"#!/bin/sh\n".into()),
        ("robot.json", br#"{"schema": 1, "cameras": ["left"]}"#.into()),
    ] {
        fs::write(path(name), &contents).unwrap();
        run(&format!("--overwrite --json {name}")).exits(2).says(&["no report", name]);
        assert_eq!(fs::read(path(name)).unwrap(), contents);
    }
    run("--source clip.y4m --json ./clip.y4m").exits(2).says(&["overwrite the source"]);

    fs::write(path("a.json"), "").unwrap();
    run("--record a.sfr --json a.json").exits(0);
    // As `jq -c` leaves it.
    fs::write(path("a.json"), json_in(path("a.json")).to_string()).unwrap();
    run("--source absent.y4m --json a.json").exits(1);
    assert_eq!(json_in(path("a.json"))["frames"]["total"], 2);
    for _ in 0..2 {
        for arguments in [
            "report a.sfr --json a.json --html a.html --csv a.csv --trace a.trace",
            "report --compare a.sfr a.sfr --json a.json",
            "doctor --json a.json",
            "cameras --json a.json",
        ] {
            assert!(!run_in(&folder, arguments).stderr.contains("overwrite"), "{arguments}");
        }
    }
    run("--json /dev/null").exits(0);
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_source_is_waited_for() {
    for outputs in [
        "--json absent/a.json",
        "--json /dev/full",
        "--record absent/a.sfr",
        "--save absent/a.frames",
        "--dump /proc",
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut child = spawn(folder.path(), &format!("{SMALL} --source - {outputs}"));
        let _silent = child.stdin.take();
        let (option, path) = outputs.split_once(' ').unwrap();
        finish(child).exits(1).says(&[&format!("{option} needs"), path]);
    }
}

#[test]
fn every_subcommand_refuses_a_full_device_before_its_work() {
    for arguments in [
        "bench --json /dev/full",
        "cameras --json /dev/full",
        "doctor --json /dev/full",
        "report absent.sfr --html /dev/full",
        "selftest --json /dev/full",
        "watch --json /dev/full echo started",
    ] {
        let ran = run(arguments).exits(1).says(&["needs a file that you can write to"]);
        assert_eq!(ran.stdout, "", "{arguments}");
    }
}

#[test]
fn a_watched_programs_status_stands_even_if_the_json_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let outputs = folder.path().join("outputs");
    fs::create_dir(&outputs).unwrap();
    // A file takes the folder's place, so neither the JSON nor a temporary copy can be made.
    fs::write(folder.path().join("spoil.sh"), "rm -r outputs; touch outputs; exit 7").unwrap();
    let mut watch = command(folder.path(), "watch --json outputs/a.json sh spoil.sh");
    watch.env("TMPDIR", outputs);
    finish(watch.spawn().unwrap()).exits(7).says(&["cannot write --json"]);
}

#[test]
fn outputs_that_are_deleted_during_the_run_are_kept_or_said_to_be_lost() {
    let folder = tempfile::tempdir().unwrap();
    let inner = folder.path().join("v");
    fs::create_dir(&inner).unwrap();
    let child =
        waiting_run(folder.path(), "--json v/a.json --record v/a.sfr --save v/a.frames --dump v");
    eventually(|| inner.join("000000.rgb.png").exists().then_some(()));
    for name in ["a.json", "a.sfr", "a.frames", "000000.rgb.png"] {
        fs::remove_file(inner.join(name)).unwrap();
    }
    finish(child).exits(0).says(&["\"v/a.json\" was deleted", "1 of the 1 frames in \"v/\""]);
    let warnings = json_in(inner.join("a.json"))["warnings"].to_string();
    assert_eq!(warnings.matches("was deleted during the run: all of it is kept").count(), 2);
    for arguments in ["report v/a.sfr", &format!("{SMALL} --source v/a.frames --unpaced")] {
        let report = run_in(&folder, &format!("{arguments} --json -")).exits(0).report();
        assert_eq!((&report["frames"]["on_time"], &report["error"]), (&1.into(), &Value::Null));
    }
}

#[test]
fn files_that_another_run_has_since_written_stay_its_own() {
    const OUTPUTS: &str = "--json a.json --record a.sfr --overwrite";
    let folder = tempfile::tempdir().unwrap();
    let first = waiting_run(folder.path(), OUTPUTS);
    eventually(|| folder.path().join("a.sfr").exists().then_some(()));
    run_in(&folder, &format!("{SMALL} --unpaced --frames 7 {OUTPUTS}")).exits(0);
    finish(first).exits(0).says(&["\"a.json\" was replaced", "a.kept-1.json"]);
    for (stem, frames) in [("a", 7), ("a.kept-1", 1)] {
        let report = json_in(folder.path().join(format!("{stem}.json")));
        assert_eq!(report["frames"]["total"], frames);
    }
    let recorded = |name| {
        run_in(&folder, &format!("report {name} --json -")).report()["frames"]["total"].clone()
    };
    assert_eq!([recorded("a.sfr"), recorded("a.kept-1.sfr")], [7, 1]);
}

#[test]
fn streams_that_nobody_reads_hold_up_neither_the_end_nor_the_json() {
    for (length, is_signalled) in [("--duration 100ms", false), ("--duration 1h", true)] {
        let folder = tempfile::tempdir().unwrap();
        let (_unread, full) = full_pipe();
        let late = "run --backend cpu --size 16x16 --branches stats --deadline 1ns --json a.json";
        let mut command = command(folder.path(), &format!("{late} {length}"));
        let Running(child) =
            &mut Running(command.stdout(full.try_clone().unwrap()).stderr(full).spawn().unwrap());
        if is_signalled {
            eventually(|| has_thread(child, "sf-recorder"));
            terminate(child);
        }
        eventually(|| child.try_wait().unwrap());
        assert!(json_in(folder.path().join("a.json"))["frames"]["total"].is_u64());
    }
}

#[test]
fn a_report_that_nobody_reads_is_kept_in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let (_unread, full) = full_pipe();
    let mut command = command(folder.path(), &format!("{SMALL} --unpaced --frames 2"));
    finish(command.env("TMPDIR", folder.path()).stdout(full).spawn().unwrap())
        .exits(1)
        .says(&["nobody reads it. The report is kept in"]);
    let kept = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_to_string(kept).unwrap().contains("All 2 frames kept"));
}

#[test]
fn a_run_that_is_stopped_before_its_first_frame_leaves_valid_json() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = spawn(folder.path(), &format!("{SMALL} --source - --json a.json"));
    let _silent = child.stdin.take();
    eventually(|| has_thread(&child, "sf-prepare"));
    terminate(&child);
    finish(child).exits(1).says(&["stopped before its source was ready"]);
    let report = json_in(folder.path().join("a.json"));
    assert_eq!((&report["schema"], &report["frames"]["total"]), (&1.into(), &0.into()));
    assert!(report["error"].is_string());
}
