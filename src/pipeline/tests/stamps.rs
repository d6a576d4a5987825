//! A scripted camera's stamps and rate.

use super::support::camera::*;
use super::*;
use crate::base::time::SECOND;
use crate::testing::camera::Event::{Stall, WrongStamp};
use crate::testing::camera::{Driver, Mode, ScriptedCamera};

/// Returns what the JSON report says about the source's stamps.
fn stamps_in(report: &Report) -> Value {
    json(report)["sources"][0]["timestamp"].clone()
}

#[test]
fn a_constant_stamp_makes_no_frame_late_hides_none_and_is_reported() {
    let run_with_constant_stamp = |events| {
        run_at_1_fps(camera(), events, Hooks::default(), |state| state.repeats_its_stamp = true)
    };
    let undisturbed = run_with_constant_stamp(&[]);
    assert_eq!(undisturbed.frames().on_time, 40);
    assert_eq!(stamps_in(&undisturbed)["estimated"], true);
    assert_eq!(stamps_in(&undisturbed)["rejected"], 40);
    assert_says(&undisturbed.warnings()[0], &["40 of the stamps", "Times are estimated"]);
    for text in [format!("{undisturbed}"), format!("{undisturbed:#}")] {
        assert_eq!(text.matches("40 could not be true, so times are estimated").count(), 1);
    }

    // The six buffers fill in the stall's first five seconds, so the newest frame waits fifteen.
    let stalled = run_with_constant_stamp(&[Stall(2 * DEADLINE_AT_1_FPS)]).frames();
    assert_eq!(stalled.late, 1);
    assert_eq!(stalled.skipped, 5);
}

#[test]
fn a_wrong_stamp_costs_no_frame_whichever_way_losses_are_counted() {
    for driver in [Driver::Uvc, Driver::Tegra] {
        for error_s in [-1, -100, 100] {
            let events = [WrongStamp(error_s * SECOND as i64)];
            let report = run_at_1_fps(camera(), &events, Hooks::default(), |it| it.driver = driver);
            assert_eq!(report.frames().on_time, 40, "{report}");
            assert_eq!(stamps_in(&report)["rejected"], 1);
        }
    }
    let with_good_stamps = run_at_1_fps(camera(), &[], Hooks::default(), |_| {});
    assert_eq!(stamps_in(&with_good_stamps)["estimated"], false);
    assert!(with_good_stamps.warnings().is_empty());
}

#[test]
fn an_old_stamp_that_could_be_true_is_the_cameras_delay_and_not_the_threads() {
    let device = ScriptedCamera::new(|state| {
        state.modes = vec![Mode::new(b"GREY", (64, 64), 1)];
        state.interval = Some(8 * SECOND);
        state.events = [FRAME; 10].into();
        // The driver falls behind by a second a frame, until that is more than an interval.
        state.events.extend((1..=12).map(|seconds| WrongStamp(-seconds * SECOND as i64)));
    });
    let pipeline = cpu_pipeline(camera().triggered(true), 20).deadline(Duration::from_secs(9));
    let report = json(&prepare_on(&device, pipeline).unwrap().run(|_| {}).unwrap());

    let worst = &report["worst_frames"][0];
    assert_eq!(worst["on_time"], false, "{worst}");
    assert_eq!(worst["cause"], "camera", "{worst}");
    assert!(worst["took_us"].as_f64().unwrap() > 9e6, "{worst}");
}

#[test]
fn a_rate_that_falls_short_is_in_the_verdict_with_the_cameras_own_remedy() {
    let verdict = |source, driver, interval| {
        let report = run_at_1_fps(source, &[], Hooks::default(), |state| {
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
