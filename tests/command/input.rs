//! Files and pipes.

use super::*;

#[test]
fn a_pipe_gives_every_frame_when_unpaced() {
    let y4m = run_with_input(&format!("{SMALL} --source - --unpaced --json -"), &clip(50));
    let raw = run_with_input(
        &format!("{SMALL} --source - --size 16x16 --format nv12 --unpaced --json -"),
        &[7; 50 * 384],
    );
    for ran in [y4m, raw] {
        assert_eq!(ran.exits(0).report()["frames"]["on_time"], 50);
    }
}

#[test]
fn the_report_tells_what_a_pipe_copies_and_hides_and_which_colours_are_assumed() {
    let folder = tempfile::tempdir().unwrap();
    let clip = [b"YUV4MPEG2 W16 H16 XCOLORRANGE=FULL\nFRAME\n".as_slice(), &[9; 384]].concat();
    for (flags, colour, assumed) in [
        ("", "bt601 (assumed), full range (stated)", vec!["matrix", "fps"]),
        (" --matrix 709 --fps 5", "bt709 (stated), full range (stated)", vec![]),
    ] {
        let outputs = "--json - --record a.sfr --save a.frames --overwrite";
        let child = spawn(folder.path(), &format!("{SMALL} --source - {outputs}{flags}"));
        child.stdin.as_ref().unwrap().write_all(&clip).unwrap();
        let said = [colour, "384 bytes a frame, out of the pipe", "before it, is not measured"];
        let report = finish(child).exits(0).says(&said).report();
        assert_eq!(report["copied_bytes_per_frame"], 384);
        assert_eq!(report["sources"][0]["assumed"], Value::from(assumed));
        let page = run_in(&folder, "report a.sfr --html -").exits(0).stdout;
        assert!(said.iter().all(|part| page.contains(part)), "{page}");
        run_in(&folder, &format!("{SMALL} --source a.frames --json -")).exits(0).says(&[colour]);
    }
}

#[test]
fn a_file_keeps_its_headers_schedule_and_can_loop() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("clip.y4m"), clip(5)).unwrap();
    let report = run_in(&folder, &format!("{SMALL} --source clip.y4m --loop --frames 51 --json -"))
        .exits(0)
        .report();
    assert_eq!(
        (&report["frames"]["total"], &report["sources"][0]["timestamp"]["point"]),
        (&51.into(), &"schedule".into())
    );
    assert!(report["duration_us"].as_f64() >= Some(100_000.0), "frames came before their time");
}

#[test]
fn a_last_frame_that_is_cut_off_is_counted_and_explained() {
    let ran = run_with_input(&format!("{SMALL} --source - --unpaced --json -"), &clip(4)[..2000]);
    let report = ran.exits(0).says(&["number 3, is cut off after 409 of 512 bytes"]).report();
    assert_eq!(
        (&report["frames"]["on_time"], &report["frames"]["corrupt"]),
        (&3.into(), &1.into())
    );
}

#[test]
fn damage_fails_the_run_but_keeps_the_report() {
    let damaged = [clip(3), b"rubbish\nmore".to_vec()].concat();
    let report = run_with_input(&format!("{SMALL} --source - --unpaced --json -"), &damaged)
        .exits(1)
        .report();
    assert_eq!(report["frames"]["on_time"], 3);
    assert!(report["error"].as_str().unwrap().contains("no FRAME marker"));
}

#[test]
fn input_with_no_frames_exits_with_1() {
    let piped = |bytes: &[u8]| run_with_input(&format!("{SMALL} --source -"), bytes).exits(1);
    piped(b"").says(&["standard input is empty"]);
    piped(&clip(0)).says(&["no frame was processed"]);
    piped(b"\0\0\0\x20ftypisom").says(&["MP4", "ffmpeg"]);
    run("run --source .").exits(1).says(&["is a directory"]);
}

#[test]
fn a_pipe_that_freezes_fails_the_gates_unless_it_is_triggered_or_unpaced() {
    let folder = tempfile::tempdir().unwrap();
    let run = |flags: &str| {
        let arguments = format!("{SMALL} --source - --duration 4s --json - {flags}");
        let mut child = spawn(folder.path(), &arguments);
        let mut still_open = child.stdin.take().unwrap();
        still_open.write_all(&clip(1)).unwrap();
        finish(child)
    };
    std::thread::scope(|scope| {
        for gate in ["--max-missed 10", "--max-consecutive-missed 10"] {
            scope.spawn(move || {
                let ran =
                    run(gate).exits(3).says(&["There was a gap: no frame came from standard"]);
                assert_eq!(ran.report()["causes"][0]["worst"]["evidence"]["kind"], "silent");
            });
        }
        for exempt in ["--max-missed 0 --triggered", "--max-missed 0 --unpaced"] {
            scope.spawn(move || run(exempt).exits(0).says(&["The one frame kept"]));
        }
    });
}

#[test]
fn frames_that_a_pipe_queued_before_the_start_are_not_skipped() {
    // A period is 100 s, so no machine is too slow for the second frame to wait its turn.
    let folder = tempfile::tempdir().unwrap();
    let child = spawn(folder.path(), &format!("{SMALL} --source - --fps 0.01 --max-missed 0"));
    child.stdin.as_ref().unwrap().write_all(&clip(2)).unwrap();
    assert!(finish(child).exits(0).stdout.contains("All 2 frames kept"));
}

#[test]
fn a_silent_pipe_ends_a_run_once_all_its_frames_have_been_due() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = spawn(folder.path(), &format!("{SMALL} --source - --frames 600 --json -"));
    let mut still_open = child.stdin.take().unwrap();
    still_open.write_all(&clip(3)).unwrap();
    let frames = finish(child).exits(0).report()["frames"].take();
    assert_eq!((&frames["total"], &frames["lost"]), (&600.into(), &597.into()));
}

#[test]
fn a_silent_pipe_does_not_outlast_the_duration() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = spawn(folder.path(), &format!("{SMALL} --source - --duration 100ms --json -"));
    let mut still_open = child.stdin.take().unwrap();
    still_open.write_all(&clip(1)[..100]).unwrap();
    assert_eq!(finish(child).exits(1).report()["frames"]["total"], 0);
}
