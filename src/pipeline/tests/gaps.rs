//! Cameras and fed sources that fall silent. `simulation` tests pipes that do so.

use super::support::camera::*;
use super::*;
use crate::base::time::{self, SECOND};
use crate::testing::camera::Event::{Dropped, Flagged, Pause, Short};
use crate::testing::camera::{Driver, ScriptedCamera};

#[test]
fn a_camera_that_pauses_loses_the_frames_that_were_due_unless_it_is_triggered() {
    for driver in [Driver::Uvc, Driver::Tegra] {
        let run_with_pause = |source| {
            run_at_1_fps(source, &[Pause(6 * SECOND)], Hooks::default(), |it| it.driver = driver)
        };
        let report = run_with_pause(camera());
        assert_eq!(report.frames().lost, 6, "{report}");
        assert_eq!(report.longest_miss_run(), 6, "{report}");
        assert_eq!(only_miss(&report)["evidence"]["kind"], "silent");
        assert_says(&report, &["There was a gap: no frame came from /dev/scripted for"]);
        let length_us = json(&report)["gaps"]["longest"]["length_us"].as_f64().unwrap();
        assert!((5.5e6..7e6).contains(&length_us), "{report}");

        let report = run_with_pause(camera().triggered(true));
        assert_eq!(report.frames().missed(), 0, "{report}");
        assert!(json(&report)["gaps"].is_null(), "{report}");
    }
}

#[test]
fn a_cameras_fates_follow_its_own_clock_and_the_causes_add_up_under_seeded_faults() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut events = Vec::new();
        // The fate that each frame must get, in the order of the sensor's clock.
        let mut fates = vec!["on_time"; 12];
        for _ in 0..random.usize(..9) {
            let seconds = random.u64(4..9);
            let (fault, fate, frames) = match random.u8(..3) {
                0 => (Pause(seconds * SECOND), "lost", seconds as usize),
                1 => (Dropped, "lost", 1),
                _ => (Flagged, "corrupt", 1),
            };
            events.extend([fault, FRAME]);
            fates.extend(vec![fate; frames]);
            fates.push("on_time");
        }
        // The run ends after 40 frames, even if that is in the middle of a pause.
        fates.resize(40, "on_time");

        let report = run_at_1_fps(camera(), &events, Hooks::default(), |_| {});
        for fate in ["on_time", "lost", "corrupt"] {
            let expected = fates.iter().filter(|&&other| other == fate).count();
            assert_eq!(json(&report)["frames"][fate], expected, "seed {seed}: {report}");
        }
        assert_causes_add_up(&report);
    }
}

#[test]
fn frames_that_are_lost_or_damaged_as_the_run_ends_have_their_cause() {
    for (last_events, kind) in [([Dropped; 3], "lost"), ([Flagged, Short, Flagged], "damaged")] {
        let report = run_camera(camera(), 8, playing(Driver::Uvc, &[&[FRAME; 5], &last_events]));
        let miss = only_miss(&report.unwrap());
        assert_eq!(miss["evidence"], serde_json::json!({ "kind": kind, "frames": 3 }));
        assert_eq!(miss["first_frame"], 5);
        assert_eq!(miss["last_frame"], 7);
    }
}

#[test]
fn the_metrics_give_the_last_misses_their_cause_too() {
    let device = ScriptedCamera::new(playing(Driver::Uvc, &[&[FRAME; 5], &[Flagged; 3]]));
    let ready = prepare_on(&device, cpu_pipeline(camera(), 8)).unwrap();
    let metrics = ready.metrics();
    ready.run(|_| {}).unwrap();
    assert_says(metrics, &[r#"missed_frames_total{cause="camera",source="/dev/scripted"} 3"#]);
}

#[test]
fn a_fed_source_that_pauses_loses_frames_unless_it_is_triggered_or_has_no_rate() {
    let frames_lost = |source| {
        let live = fed_pipeline(source).backend(Backend::Cpu).prepare().unwrap().start();
        let mut feeder = live.feeder(0).unwrap();
        let start = Duration::from_nanos(time::now().saturating_sub(20 * SECOND));
        for (sequence, second) in [0, 1, 2, 3, 13, 14].into_iter().enumerate() {
            let captured_at = start + Duration::from_secs(second);
            feeder.feed(&FED_FRAME, sequence as u64, Some(captured_at)).unwrap();
        }
        drop(feeder);
        let report = live.stop().unwrap();
        assert_causes_add_up(&report);
        report.frames().lost
    };
    assert_eq!(frames_lost(Source::fed().fps(1.0)), 9);
    assert_eq!(frames_lost(Source::fed().fps(1.0).triggered(true)), 0);
    assert_eq!(frames_lost(Source::fed()), 0);
}

#[test]
fn a_fed_source_that_is_silent_until_the_stop_is_named() {
    let pipeline = fed_pipeline(Source::fed().fps(100.0)).backend(Backend::Cpu);
    let live = pipeline.prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    for sequence in 0..5 {
        feeder.feed(&FED_FRAME, sequence, None).unwrap();
    }
    // The stop is stamped by this thread's clock.
    time::skip_ahead(time::nanos(HOUR));

    let report = live.stop().unwrap();
    assert!(report.frames().lost >= 359_999, "{report}");
    assert_causes_add_up(&report);
    assert_says(&report, &["no frame came from fed for 3"]);
}
