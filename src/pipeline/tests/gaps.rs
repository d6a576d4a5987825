//! Cameras and fed sources that fall silent. `simulation` has the pipes.

use super::camera::{camera, pipeline, playing, prepare, run};
use super::stamps::paced_run;
use super::*;
use crate::PixelFormat;
use crate::base::time::{self, SECOND};
use crate::pipeline::Hooks;
use crate::testing::camera::Event::{self, *};
use crate::testing::camera::{Driver, ScriptedCamera};

#[test]
fn a_camera_that_pauses_loses_the_frames_that_were_due_unless_it_is_triggered() {
    for driver in [Driver::Uvc, Driver::Tegra] {
        let paused = |source| {
            paced_run(source, &[Pause(6 * SECOND)], Hooks::default(), |it| it.driver = driver)
        };
        let report = paused(camera());
        assert_eq!((report.frames().lost, report.longest_miss_run()), (6, 6), "{report}");
        assert_eq!(the_miss(&report)["evidence"]["kind"], "silent");
        assert_says(&report, &["There was a gap: no frame came from /dev/scripted for"]);
        let length_us = json(&report)["gaps"]["longest"]["length_us"].as_f64().unwrap();
        assert!((5.5e6..7e6).contains(&length_us), "{report}");

        let report = paused(camera().triggered(true));
        assert!(report.frames().missed() == 0 && json(&report)["gaps"].is_null(), "{report}");
    }
}

/// The run's 40 frames end wherever they happen to, in a pause too.
#[test]
fn a_cameras_fates_follow_its_own_clock_and_the_causes_add_up_under_seeded_faults() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut events = Vec::new();
        // Each frame's fate, in the order of the sensor's clock.
        let mut fates = vec!["on_time"; 12];
        for _ in 0..random.usize(..9) {
            let seconds = random.u64(4..9);
            let (event, fate, frames) = match random.u8(..3) {
                0 => (Pause(seconds * SECOND), "lost", seconds as usize),
                1 => (Dropped, "lost", 1),
                _ => (Flagged, "corrupt", 1),
            };
            events.extend([event, FrameReader(1)]);
            fates.extend([vec![fate; frames], vec!["on_time"]].concat());
        }
        fates.resize(40, "on_time");
        let report = paced_run(camera(), &events, Hooks::default(), |_| {});
        for fate in ["on_time", "lost", "corrupt"] {
            let expected = fates.iter().filter(|&&other| other == fate).count();
            assert_eq!(json(&report)["frames"][fate], expected, "seed {seed}: {report}");
        }
        assert_causes_add_up(&report);
    }
}

#[test]
fn frames_that_are_lost_or_damaged_as_the_run_ends_have_their_cause() {
    let cases: [(&[Event], _); 2] =
        [(&[Dropped; 3], "lost"), (&[Flagged, Short, Flagged], "damaged")];
    for (last, kind) in cases {
        let report = run(camera(), 8, playing(false, &[&[FrameReader(1); 5], last])).unwrap();
        let miss = the_miss(&report);
        assert_eq!(miss["evidence"], serde_json::json!({ "kind": kind, "frames": 3 }));
        assert_eq!((&miss["first_frame"], &miss["last_frame"]), (&5.into(), &7.into()));
    }
}

#[test]
fn the_metrics_give_the_last_misses_their_cause_too() {
    let device = ScriptedCamera::new(playing(false, &[&[FrameReader(1); 5], &[Flagged; 3]]));
    let ready = prepare(pipeline(camera(), 8), &device, Hooks::default()).unwrap();
    let metrics = ready.metrics();
    ready.run(|_| {}).unwrap();
    assert_says(metrics, &[r#"missed_frames_total{cause="camera",source="/dev/scripted"} 3"#]);
}

#[test]
fn a_fed_source_that_pauses_loses_frames_unless_it_is_triggered_or_has_no_rate() {
    let lost = |source: Source| {
        let source = source.size(16, 16).format(PixelFormat::Grey);
        let live = pipeline(source, 99).prepare().unwrap().start();
        let mut feeder = live.feeder(0).unwrap();
        let start = Duration::from_nanos(time::now().saturating_sub(20 * SECOND));
        for (sequence, second) in [0, 1, 2, 3, 13, 14].into_iter().enumerate() {
            let at = start + Duration::from_secs(second);
            feeder.feed(&[0; 256], sequence as u64, Some(at)).unwrap();
        }
        drop(feeder);
        let report = live.stop().unwrap();
        assert_causes_add_up(&report);
        report.frames().lost
    };
    let sources = [Source::fed().fps(1.0), Source::fed().fps(1.0).triggered(true), Source::fed()];
    assert_eq!(sources.map(lost), [9, 0, 0]);
}

#[test]
fn a_fed_source_that_is_silent_until_the_stop_is_named() {
    let source = Source::fed().size(16, 16).format(PixelFormat::Grey).fps(100.0);
    let live = pipeline(source, u64::MAX).prepare().unwrap().start();
    let mut feeder = live.feeder(0).unwrap();
    (0..5).for_each(|sequence| feeder.feed(&[0; 256], sequence, None).unwrap());
    // The stop is stamped by this thread's clock.
    time::skip_ahead(time::nanos(HOUR));
    let report = live.stop().unwrap();
    assert!(report.frames().lost >= 359_999, "{report}");
    assert_causes_add_up(&report);
    assert_says(&report, &["no frame came from fed for 3"]);
}
