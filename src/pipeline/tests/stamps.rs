//! A scripted camera's stamps and rate. Its frames are seconds apart on the frame thread's clock, so
//! the machine's own delays do not count.

use super::camera::{camera, pipeline, prepare};
use super::*;
use crate::Recording;
use crate::base::time::{Nanos, SECOND};
use crate::pipeline::Hooks;
use crate::testing::camera::Event::{self, *};
use crate::testing::camera::{Driver, Mode, ScriptedCamera, State};

const DEADLINE: Nanos = 10 * SECOND;

/// 40 frames at 1 fps, with these events after the twelfth.
pub(super) fn paced_run(
    source: Source,
    events: &[Event],
    hooks: Hooks,
    change: impl FnOnce(&mut State),
) -> Report {
    let device = ScriptedCamera::new(|state| {
        state.modes = vec![Mode::new(b"GREY", (64, 64), 1)];
        state.interval = Some(SECOND);
        state.events = [&[FrameReader(1); 12], events].concat().into();
        change(state);
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let pipeline = pipeline(source, 40).deadline(Duration::from_nanos(DEADLINE));
    let pipeline = pipeline.record(file.path()).overwrite(true);
    let report = prepare(pipeline, &device, hooks).unwrap().run(|_| {}).unwrap();
    let replayed = json(Recording::open(file.path()).unwrap().report());
    for field in ["verdict", "warnings", "sources", "incidents"] {
        assert_eq!(json(&report)[field], replayed[field]);
    }
    report
}

#[test]
fn a_constant_stamp_makes_no_frame_late_hides_none_and_is_reported() {
    let constant = |events| {
        paced_run(camera(), events, Hooks::default(), |state| state.repeats_its_stamp = true)
    };
    let calm = constant(&[]);
    assert_eq!(calm.frames().on_time, 40);
    let timestamp = &json(&calm)["sources"][0]["timestamp"];
    assert_eq!((&timestamp["estimated"], &timestamp["rejected"]), (&true.into(), &40.into()));
    assert_says(&calm.warnings()[0], &["40 of the stamps", "Times are estimated"]);
    for text in [format!("{calm}"), format!("{calm:#}")] {
        assert_eq!(text.matches("40 could not be true, so times are estimated").count(), 1);
    }

    // The six buffers fill in its first five seconds, so the newest frame has waited for fifteen.
    let stalled = constant(&[Stall(2 * DEADLINE)]);
    assert_eq!((stalled.frames().late, stalled.frames().skipped), (1, 5));
}

#[test]
fn a_wrong_stamp_costs_no_frame_whichever_way_losses_are_counted() {
    for driver in [Driver::Uvc, Driver::Tegra] {
        for error in [-1, -100, 100].map(|seconds| seconds * SECOND as i64) {
            let change = |state: &mut State| state.driver = driver;
            let report = paced_run(camera(), &[WrongStamp(error)], Hooks::default(), change);
            assert_eq!(report.frames().on_time, 40, "{report}");
            assert_eq!(json(&report)["sources"][0]["timestamp"]["rejected"], 1);
        }
    }
    let good = paced_run(camera(), &[], Hooks::default(), |_| {});
    assert_eq!(json(&good)["sources"][0]["timestamp"]["estimated"], false);
    assert!(good.warnings().is_empty());
}

#[test]
fn an_old_stamp_that_could_be_true_is_the_cameras_delay_and_not_the_threads() {
    let device = ScriptedCamera::new(|state| {
        state.modes = vec![Mode::new(b"GREY", (64, 64), 1)];
        state.interval = Some(8 * SECOND);
        // The driver falls behind by a second a frame, until that is more than an interval.
        let stamps_age = (1..=12).map(|seconds| WrongStamp(-seconds * SECOND as i64));
        state.events = [FrameReader(1); 10].into_iter().chain(stamps_age).collect();
    });
    let pipeline = pipeline(camera().triggered(true), 20).deadline(Duration::from_secs(9));
    let report = json(&prepare(pipeline, &device, Hooks::default()).unwrap().run(|_| {}).unwrap());
    let worst = &report["worst_frames"][0];
    assert!(worst["on_time"] == false && worst["cause"] == "camera", "{worst}");
    assert!(worst["took_us"].as_f64().unwrap() > 9e6, "{worst}");
}

#[test]
fn a_rate_that_falls_short_is_in_the_verdict_with_the_cameras_own_remedy() {
    let verdict = |source, driver, interval| {
        let report = paced_run(source, &[], Hooks::default(), |state| {
            state.driver = driver;
            state.interval = Some(interval);
        });
        json(&report)["verdict"].as_str().unwrap().to_owned()
    };
    assert_says(
        verdict(camera(), Driver::Uvc, 2 * SECOND),
        &["All 40", "sent 0.5 fps rather than 1.0", "--control exposure_dynamic_framerate=0"],
    );
    assert_says(
        verdict(camera(), Driver::Hdmi, 2 * SECOND),
        &["sent 0.5 fps rather than 30.0", "give it as --fps"],
    );
    for (source, interval) in [(camera(), SECOND), (camera().triggered(true), 2 * SECOND)] {
        assert!(!verdict(source, Driver::Uvc, interval).contains("fell short"));
    }
}
