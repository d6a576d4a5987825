//! Several sources in one run.

use super::camera::{camera, pipeline, playing};
use super::*;
use crate::base::time::{MICROSECOND, MILLISECOND};
use crate::diagnose::Analyses;
use crate::pipeline::Hooks;
use crate::testing::camera::Event::*;
use crate::testing::camera::ScriptedCamera;
use crate::testing::cuda::OK;
use crate::testing::invented;
use crate::timing::{Outcome, Record};
use crate::{ErrorKind, Next, Recording};

#[test]
fn each_source_has_its_own_settings_and_the_recording_gives_the_one_report() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let late = pipeline(Source::synthetic().size(32, 32).name("late"), 30)
        .unpaced(true)
        .branches([crate::Branch::Stats]);
    let all = on_cpu(50)
        .keep(..)
        .beside(late.deadline(Duration::from_nanos(1)).keep(..).beside(on_cpu(7).keep(..)));
    let mut seen = std::collections::BTreeMap::new();
    let each = |frame: &crate::Frame| {
        *seen
            .entry((frame.source(), frame.source_name().to_owned(), frame.size().0))
            .or_insert(0) += 1
    };
    let report = all.record(file.path()).overwrite(true).prepare().unwrap().run(each).unwrap();
    let expected = [(0, "synthetic#0", 64, 50), (1, "late", 32, 30), (2, "synthetic#2", 64, 7)];
    assert_eq!(
        seen,
        expected.map(|(index, name, width, count)| ((index, name.into(), width), count)).into()
    );
    assert_eq!(report.frames(), Fates { total: 87, on_time: 57, late: 30, ..Fates::default() });
    assert_eq!((report.latency().count, report.of_source(1).unwrap().frames().late), (87, 30));
    assert!(report.of_source(3).is_none());
    assert_says(&report, &["30 of 87 frames missed their source's deadline", "All 7 frames kept"]);

    let recording = Recording::open(&file).unwrap();
    let [mut live, mut replayed] = [&report, recording.report()].map(json);
    assert_eq!(replayed["recording"].take()["records_read"], 87);
    live["recording"].take();
    assert_eq!(live, replayed);
    let mut csv = Vec::new();
    recording.write_csv(&mut csv).unwrap();
    let csv = String::from_utf8(csv).unwrap();
    let late: Vec<_> = csv.lines().filter(|row| row.starts_with("late,")).collect();
    assert!(
        late.len() == 30
            && late.iter().all(
                |row| row.rsplit(',').skip(1).take(2).all(str::is_empty) && !row.ends_with(',')
            ),
        "{csv}"
    );
}

#[test]
fn a_camera_that_fails_or_stays_away_does_not_hold_up_the_others() {
    let cameras = [(); 2].map(|()| {
        ScriptedCamera::new(playing(false, &[&[FrameReader(1); 3], &[Fails(libc::ENODEV)]]))
    });
    let fails = pipeline(camera().name("fails").reconnect(false), u64::MAX);
    let away = pipeline(Source::camera("/dev/other").name("away"), u64::MAX);
    let hooks =
        cameras.iter().map(|it| Hooks { open_camera: it.opener(), ..Hooks::default() }).collect();
    let mut live =
        fails.beside(away).beside(on_cpu(500).keep(..)).prepare_each_with(hooks).unwrap().start();
    while cameras.iter().any(|it| !it.state().events.is_empty()) {
        live.wait(Duration::from_millis(1)).unwrap();
    }
    cameras[1].state().absent_for = u32::MAX;
    while live.progress().frames.on_time < 506 {
        assert!(!matches!(live.wait(Duration::from_millis(1)).unwrap(), Next::End));
    }
    let failure = live.stop().unwrap_err();
    assert_says(&failure, &["fails: ", "unplugged"]);
    let report = json(failure.report());
    assert_adds_up(failure.report().frames());
    assert!(report["sources"][0]["error"].is_string() && report["sources"][1]["error"].is_null());
}

#[test]
fn an_outage_allocates_and_frees_no_pinned_memory() {
    let device = ScriptedCamera::new(playing(false, &[&[FrameReader(1), Fails(libc::EIO)]]));
    let driver = Script::new(|_| OK);
    let hooks = Hooks { open_camera: device.opener(), ..driver.driver() };
    let ready = pipeline(camera(), u64::MAX).backend(Backend::Cuda).prepare_with(hooks).unwrap();
    driver.take_log();
    let mut live = ready.start();
    while !matches!(live.wait(HOUR).unwrap(), Next::Frame(frame) if frame.number() > 1) {}
    assert!(!driver.take_log().iter().any(|call| call.starts_with("cuMem")));
    live.stop().unwrap();
    assert!(driver.state().inventory.is_empty());
}

#[test]
fn skew_pairs_each_stamp_with_the_nearest_and_passes_over_those_that_lost_their_partner() {
    let mut analyses = Analyses::new(&[invented::info().into(), invented::info().into()]);
    // In batches, as the recorder takes them, with the second source ahead.
    for (batch, source) in (0..10).flat_map(|batch| [(batch, 1), (batch, 0)]) {
        for number in (10 * batch..10 * batch + 10).filter(|number| source == 1 || number % 10 != 4)
        {
            let stamp = (100 + 17 * number) * MILLISECOND - source * 250 * MICROSECOND;
            let readout = source * 9 * MILLISECOND;
            let record = Record {
                number,
                complete_at: stamp + readout,
                readout,
                outcome: Outcome::NoSlot,
                ..Record::default()
            };
            analyses.observe(source as usize, &record);
        }
    }
    let skew = analyses.finish().remove(1).aggregates.skew;
    assert_eq!(
        (skew.distances.figures().count, skew.distances.figures().max, skew.sum),
        (90, Some(250.0), 90.0 * -250e3)
    );
}

#[test]
fn sources_that_cannot_go_together_are_refused_before_anything_is_opened() {
    let named = || Pipeline::new(Source::file("absent").name("left"));
    for (pipeline, words) in [
        (named().beside(named()), "two sources are called \"left\""),
        (Pipeline::new(camera()).beside(Pipeline::new(camera())), "one camera"),
        (named().beside(on_cpu(1).record("it")), "one recording"),
        (named().save("it").beside(on_cpu(1).save("./it")), "one file"),
        (named().record("it").record_limit(20_000_000).beside(on_cpu(1)), "32MB"),
        ((0..16).fold(named(), |all, _| all.beside(on_cpu(1))), "up to 16"),
    ] {
        let error = pipeline.prepare().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert_says(error, &[words]);
    }
}
