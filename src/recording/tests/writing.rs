//! Tests of the writer: size limits, a stalled disk, and a file that is replaced during the run.

use std::io::Read;
use std::os::fd::OwnedFd;

use super::{add_frames, drain, json, json_of_run, read};
use crate::Recording;
use crate::base::output_file::OutputFile;
use crate::recording::Writer;
use crate::recording::disk::Disk;
use crate::recording::store::Store;
use crate::testing::eventually;
use crate::testing::invented::{self, Run};

#[test]
fn a_recording_gives_the_live_report_even_where_records_were_dropped() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut run = Run::new(invented::info(), invented::writer(file.path(), None));
    add_frames(&mut run, 0..3000, 97);
    for _ in 0..5 {
        run.dropped_frame(|frame| frame.launch = 20_000);
    }
    add_frames(&mut run, 0..100, 97);
    let live = run.close();

    let recording = Recording::open(file.path()).unwrap();
    assert_eq!(json_of_run(&live), json_of_run(recording.report()));
    let state = &json(recording.report())["recording"];
    assert_eq!(state["ended_cleanly"], true);
    assert_eq!(state["records_read"], 3100);
}

#[test]
fn a_limit_holds_and_keeps_the_totals_and_the_frames_around_incidents() {
    const LIMIT: u64 = 3_000_000;
    const LATE_EVERY: u64 = 20_011;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.sfr");
    let mut run = Run::new(invented::info(), invented::writer(&path, Some(LIMIT)));
    for first in (0..100_000).step_by(1000) {
        add_frames(&mut run, first..first + 1000, LATE_EVERY);
        assert!(path.metadata().unwrap().len() <= LIMIT / 3 * 2);
    }
    let live = run.close();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);

    // Damage the first copy of the aggregates, so that the reader needs the second.
    let mut bytes = std::fs::read(&path).unwrap();
    let in_aggregates = bytes.windows(10).position(|window| window == b"statistics").unwrap();
    bytes[in_aggregates] = b'?';
    let (replayed, numbers) = read(&bytes).unwrap();
    assert_eq!(json_of_run(&live), json_of_run(&replayed));
    assert!(numbers.len() < 30_000);

    let has_frames_around =
        |frame: u64| (frame - 60..frame + 60).all(|number| numbers.binary_search(&number).is_ok());
    for incident in 1..5 {
        assert!(has_frames_around(incident * LATE_EVERY - 1), "incident {incident}");
    }
    assert!(has_frames_around(99_900), "the newest frames");
}

#[test]
fn a_disk_that_stalls_costs_records_and_they_are_counted() {
    // A pipe that nobody reads stands for the stalled disk.
    let (mut read_end, write_end) = std::io::pipe().unwrap();
    let output = OutputFile::new(OwnedFd::from(write_end).into(), "stalled".into());
    let writer = Writer::new(Store::of_file(Disk::new(output, None), false)).unwrap();
    let mut run = Run::new(invented::info(), Some(writer));
    run.usual_frames(120_000);
    let warning = run.analyzer.writer.as_mut().unwrap().tick(&run.analyzer.analyses).unwrap();
    assert!(warning.contains("too slow"));

    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        read_end.read_to_end(&mut bytes).unwrap();
        bytes
    });
    eventually(|| {
        drain(&mut run);
        !run.analyzer.writer.as_ref().unwrap().is_disk_behind()
    });
    let unwritten = json(&run.close())["recording"]["records_unwritten"].as_u64().unwrap();
    eventually(|| reader.is_finished());
    let (report, numbers) = read(&reader.join().unwrap()).unwrap();
    assert!(unwritten > 0);
    assert_eq!(unwritten, 120_000 - numbers.len() as u64);
    assert_eq!(report.frames().on_time, 120_000);
}

#[test]
fn a_limited_recording_whose_path_another_run_has_taken_is_kept_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.sfr");
    let mut run = Run::new(invented::info(), invented::writer(&path, Some(3_000_000)));
    add_frames(&mut run, 0..2000, 999);
    std::fs::remove_file(&path).unwrap();
    std::fs::write(&path, "another run").unwrap();
    add_frames(&mut run, 2000..40_000, 999);
    let live = run.close();

    let kept = folder.path().join("run.kept-1.sfr");
    assert_eq!(std::fs::read(&path).unwrap(), b"another run");
    assert_eq!(json(&live)["recording"]["path"], kept.to_str().unwrap());
    assert!(live.warnings()[0].contains("during the run: all of it is kept"), "{live}");
    assert_eq!(json_of_run(Recording::open(kept).unwrap().report()), json_of_run(&live));
}
