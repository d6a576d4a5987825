//! Frames that come from files and pipes.

use crate::harness::*;

#[test]
fn a_pipe_gives_every_frame_when_unpaced() {
    let y4m = run_with_input(&format!("{SMALL} --source - --unpaced --json -"), &clip(50));
    let raw = run_with_input(
        &format!("{SMALL} --source - --size 16x16 --format nv12 --unpaced --json -"),
        &[7; 50 * 384],
    );
    for finished in [y4m, raw] {
        assert_eq!(finished.exits(0).report_of(50)["frames"]["on_time"], 50);
    }
}

#[test]
fn the_report_says_what_a_pipe_copies_what_is_not_measured_and_which_colours_are_assumed() {
    let folder = temp_folder();
    let clip = [b"YUV4MPEG2 W16 H16 XCOLORRANGE=FULL\nFRAME\n".as_slice(), &[9; 384]].concat();
    for (flags, colour, assumed) in [
        ("", "bt601 (assumed), full range (stated)", vec!["matrix", "fps"]),
        (" --matrix 709 --fps 5", "bt709 (stated), full range (stated)", vec![]),
    ] {
        let outputs = "--json - --record a.sfr --save a.frames --overwrite";
        let mut process = spawn(&folder, &format!("{SMALL} --source - {outputs}{flags}"));
        process.write_input(&clip);
        let said = [colour, "384 bytes a frame, out of the pipe", "before it, is not measured"];
        let report = process.finish().exits(0).says(&said).report_of(1);
        assert_eq!(report["copied_bytes_per_frame"], 384);
        assert_eq!(report["sources"][0]["assumed"], Value::from(assumed));
        let page = run_in(&folder, "report a.sfr --html -").exits(0).stdout;
        assert!(said.iter().all(|part| page.contains(part)), "{page}");
        run_in(&folder, &format!("{SMALL} --source a.frames --json -")).exits(0).says(&[colour]);
    }
}

#[test]
fn a_file_keeps_its_headers_schedule_and_can_loop() {
    let folder = temp_folder();
    std::fs::write(folder.path().join("clip.y4m"), clip(5)).unwrap();
    let arguments = format!("{SMALL} --source clip.y4m --loop --frames 51 --json -");
    let report = run_in(&folder, &arguments).exits(0).report_of(51);
    assert_eq!(report["sources"][0]["timestamp"]["point"], "schedule");
    assert!(report["duration_us"].as_f64() >= Some(100_000.0), "frames came before their time");
}

#[test]
fn each_frame_of_a_file_has_one_fate_even_if_the_pipeline_cannot_keep_up() {
    let folder = temp_folder();
    std::fs::write(folder.path().join("clip.y4m"), clip(200)).unwrap();
    // No machine fills this tensor in a period of 50 µs.
    let arguments = "run --backend cpu --hang-limit 1h --source clip.y4m --fps 20000 --json -";
    let report = run_in(&folder, arguments).exits(0).report_of(200);
    assert!(report["latency_us"]["count"].as_u64() < Some(200), "no frame was dropped");
}

#[test]
fn a_last_frame_that_is_cut_off_is_counted_and_explained() {
    let finished =
        run_with_input(&format!("{SMALL} --source - --unpaced --json -"), &clip(4)[..2000]);
    let report =
        finished.exits(0).says(&["number 3, is cut off after 409 of 512 bytes"]).report_of(4);
    assert_eq!(report["frames"]["on_time"], 3);
    assert_eq!(report["frames"]["corrupt"], 1);
}

#[test]
fn damage_fails_the_run_but_keeps_the_report() {
    let damaged = [clip(3), b"rubbish\nmore".to_vec()].concat();
    let report = run_with_input(&format!("{SMALL} --source - --unpaced --json -"), &damaged)
        .exits(1)
        .report_of(3);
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
fn a_pipe_that_freezes_exceeds_the_limits_unless_it_is_triggered_or_unpaced() {
    let folder = temp_folder();
    let run = |flags: &str| {
        let arguments = format!("{SMALL} --source - --duration 4s --json - {flags}");
        let mut process = spawn(&folder, &arguments);
        process.write_input(&clip(1));
        let _still_open = process.take_input();
        process.finish()
    };
    std::thread::scope(|scope| {
        for limit in ["--max-missed 10", "--max-consecutive-missed 10"] {
            scope.spawn(move || {
                let finished =
                    run(limit).exits(3).says(&["There was a gap: no frame came from standard"]);
                assert_eq!(finished.json()["causes"][0]["worst"]["evidence"]["kind"], "silent");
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
    let folder = temp_folder();
    let mut process = spawn(&folder, &format!("{SMALL} --source - --fps 0.01 --max-missed 0"));
    process.write_input(&clip(2));
    assert!(process.finish().exits(0).stdout.contains("All 2 frames kept"));
}

#[test]
fn a_silent_pipe_ends_a_run_once_all_its_frames_have_been_due() {
    let folder = temp_folder();
    let mut process = spawn(&folder, &format!("{SMALL} --source - --frames 600 --json -"));
    process.write_input(&clip(3));
    let _still_open = process.take_input();
    let report = process.finish().exits(0).report_of(600);
    assert_eq!(report["frames"]["lost"], 597);
}

#[test]
fn a_silent_pipe_does_not_outlast_the_duration() {
    let folder = temp_folder();
    let mut process = spawn(&folder, &format!("{SMALL} --source - --duration 100ms --json -"));
    process.write_input(&clip(1)[..100]);
    let _still_open = process.take_input();
    process.finish().exits(1).report_of(0);
}
