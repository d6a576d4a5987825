//! Several sources in one run.

use std::collections::BTreeMap;

use super::support::camera::{FRAME, camera, playing, prepare_on_with};
use super::support::script::assert_all_freed;
use super::*;
use crate::Recording;
use crate::base::time::{MICROSECOND, MILLISECOND};
use crate::diagnose::Analyses;
use crate::testing::camera::Event::Fails;
use crate::testing::camera::{Driver, ScriptedCamera};
use crate::testing::invented;
use crate::timing::{Outcome, Record};

#[test]
fn each_source_has_its_own_settings_and_the_recording_gives_the_one_report() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let first = small_on_cpu(50).keep(..);
    let always_late = cpu_pipeline(Source::synthetic().size(32, 32).name("late"), 30)
        .unpaced(true)
        .branches([Branch::Stats])
        .deadline(Duration::from_nanos(1))
        .keep(..);
    let last = small_on_cpu(7).keep(..);
    let pipeline = first.beside(always_late.beside(last)).record(file.path()).overwrite(true);

    let mut frame_counts = BTreeMap::new();
    let count_frame = |frame: &Frame| {
        let source = format!("{} {} {:?}", frame.source(), frame.source_name(), frame.size());
        *frame_counts.entry(source).or_insert(0) += 1;
    };
    let report = pipeline.prepare().unwrap().run(count_frame).unwrap();
    let expected =
        [("0 synthetic#0 (64, 48)", 50), ("1 late (32, 32)", 30), ("2 synthetic#2 (64, 48)", 7)];
    assert_eq!(frame_counts, expected.map(|(source, count)| (source.to_owned(), count)).into());

    assert_eq!(report.frames(), Fates { total: 87, on_time: 57, late: 30, ..Fates::default() });
    assert_eq!(report.latency().count, 87);
    assert_eq!(report.of_source(1).unwrap().frames().late, 30);
    assert!(report.of_source(3).is_none());
    assert_says(&report, &["30 of 87 frames missed their source's deadline", "All 7 frames kept"]);

    // The two reports differ only in what they say about the recording itself.
    let recording = Recording::open(&file).unwrap();
    let mut live = json(&report);
    let mut replayed = json(recording.report());
    assert_eq!(replayed["recording"].take()["records_read"], 87);
    live["recording"].take();
    assert_eq!(live, replayed);

    let mut csv = Vec::new();
    recording.write_csv(&mut csv).unwrap();
    let csv = String::from_utf8(csv).unwrap();
    let late_rows: Vec<_> = csv.lines().filter(|row| row.starts_with("late,")).collect();
    assert_eq!(late_rows.len(), 30, "{csv}");
    for row in late_rows {
        // A row ends with the times of the tensor, corners and stats. This source has only stats.
        let (before_stats, stats) = row.rsplit_once(',').unwrap();
        assert!(before_stats.ends_with(",,"), "{row}");
        assert!(!stats.is_empty(), "{row}");
    }
}

#[test]
fn a_camera_that_fails_or_stays_away_does_not_hold_up_the_others() {
    let unplugged_after_3_frames =
        || ScriptedCamera::new(playing(Driver::Uvc, &[&[FRAME; 3], &[Fails(libc::ENODEV)]]));
    let cameras = [unplugged_after_3_frames(), unplugged_after_3_frames()];
    let hooks =
        cameras.iter().map(|it| Hooks { open_camera: it.opener(), ..Hooks::default() }).collect();
    let fails = cpu_pipeline(camera().name("fails").reconnect(false), u64::MAX);
    let away = cpu_pipeline(Source::camera("/dev/other").name("away"), u64::MAX);
    let pipeline = fails.beside(away).beside(small_on_cpu(500).keep(..));
    let ready = pipeline.prepare_each_with(hooks).unwrap();
    cameras[1].state().absent_for = u32::MAX;

    let mut live = ready.start();
    wait_for_frame(&mut live, |frame| frame.source() == 2 && frame.number() == 499);
    eventually(|| cameras.iter().all(|it| it.state().events.is_empty()));
    let failure = live.stop().unwrap_err();

    assert_says(&failure, &["fails: ", "unplugged"]);
    let fates_of = |source| failure.report().of_source(source).unwrap().frames();
    assert_eq!([0, 1, 2].map(|source| fates_of(source).on_time), [3, 3, 500]);
    assert_adds_up(fates_of(2), 500);
    let report = json(failure.report());
    assert!(report["sources"][0]["error"].is_string());
    assert!(report["sources"][1]["error"].is_null());
}

#[test]
fn an_outage_allocates_and_frees_no_pinned_memory() {
    let device = ScriptedCamera::new(playing(Driver::Uvc, &[&[FRAME, Fails(libc::EIO)]]));
    let script = Script::new(|_| OK);
    let pipeline = cpu_pipeline(camera(), u64::MAX).backend(Backend::Cuda);
    let ready = prepare_on_with(&device, pipeline, script.driver()).unwrap();
    script.take_log();

    let mut live = ready.start();
    wait_for_frame(&mut live, |frame| frame.number() > 1);
    assert!(!script.take_log().iter().any(|call| call.starts_with("cuMem")));
    live.stop().unwrap();
    assert_all_freed(script);
}

#[test]
fn skew_pairs_each_stamp_with_the_nearest_and_passes_over_those_that_lost_their_partner() {
    // Source 1 stamps its frames 250 µs before source 0 does, and takes 9 ms to read one out.
    let record = |source: u64, number: u64| {
        let stamp = (100 + 17 * number) * MILLISECOND - source * 250 * MICROSECOND;
        let readout = source * 9 * MILLISECOND;
        let complete_at = stamp + readout;
        Record { number, complete_at, readout, outcome: Outcome::NoSlot, ..Record::default() }
    };
    let mut analyses = Analyses::new(&[invented::info().into(), invented::info().into()]);
    // The records come in batches, as the recorder takes them. Source 0 loses a frame in each.
    for first in (0..100).step_by(10) {
        let batch = first..first + 10;
        for number in batch.clone() {
            analyses.observe(1, &record(1, number));
        }
        for number in batch.filter(|number| number % 10 != 4) {
            analyses.observe(0, &record(0, number));
        }
    }

    let skew = analyses.finish().remove(1).aggregates.skew;
    assert_eq!(skew.distances.figures().count, 90);
    assert_eq!(skew.distances.figures().max, Some(250.0));
    assert_eq!(skew.sum, 90.0 * -250e3);
}

#[test]
fn sources_that_cannot_go_together_are_refused_before_anything_is_opened() {
    let named = || Pipeline::new(Source::file("absent").name("left"));
    for (pipeline, expected) in [
        (named().beside(named()), "two sources are called \"left\""),
        (Pipeline::new(camera()).beside(Pipeline::new(camera())), "one camera"),
        (named().beside(small_on_cpu(1).record("it")), "one recording"),
        (named().save("it").beside(small_on_cpu(1).save("./it")), "one file"),
        (named().record("it").record_limit(20_000_000).beside(small_on_cpu(1)), "32MB"),
        ((0..16).fold(named(), |all, _| all.beside(small_on_cpu(1))), "up to 16"),
    ] {
        let error = pipeline.prepare().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert_says(error, &[expected]);
    }
}
