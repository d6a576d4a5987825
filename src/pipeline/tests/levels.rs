//! Shifts and level windows that are found while a run goes on.

use std::ops::Range;

use super::camera::{camera, pipeline, prepare};
use super::*;
use crate::PixelFormat;
use crate::pipeline::Hooks;
use crate::testing::camera::{Driver, Mode, ScriptedCamera};

const SIZE: (u32, u32) = (128, 96);

/// Noise, spread evenly over `samples`.
fn scene(samples: Range<u16>, shift: u32) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let words = (0..SIZE.0 * SIZE.1).map(|_| random.u16(samples.clone()) << shift);
    words.flat_map(u16::to_le_bytes).collect()
}

/// Of one frame.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Look {
    mean: f64,
    levels_used: usize,
}

fn looks(ready: crate::Ready) -> (Vec<Look>, Report) {
    let mut looks = Vec::new();
    let report = ready.run(|frame| {
        let stats = frame.stats().unwrap();
        let levels_used = stats.histogram().iter().filter(|&&count| count > 0).count();
        looks.push(Look { mean: stats.mean_luma(), levels_used });
    });
    (looks, report.unwrap())
}

fn play(source: Source) -> (Vec<Look>, Report) {
    looks(pipeline(source, 999).unpaced(true).keep(..).prepare().unwrap())
}

fn play_file(
    pixels: PixelFormat,
    frames: &[Vec<u8>],
    options: impl FnOnce(Source) -> Source,
) -> (Vec<Look>, Report) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, frames.concat()).unwrap();
    play(options(Source::file(file.path()).size(SIZE.0, SIZE.1).format(pixels)))
}

/// The last frame's look. The camera repeats the last of its `frames`.
fn capture(driver: Driver, code: &[u8; 4], frames: Vec<Vec<u8>>, source: Source) -> (Look, Report) {
    let count = frames.len() as u64 + 2;
    let device = ScriptedCamera::new(|state| {
        state.driver = driver;
        state.modes = vec![Mode::new(code, SIZE, 30)];
        state.contents = frames;
    });
    let (looks, report) =
        looks(prepare(pipeline(source, count), &device, Hooks::default()).unwrap());
    (*looks.last().unwrap(), report)
}

fn raw_of(report: &Report) -> Value {
    json(report)["sources"][0]["raw"].clone()
}

fn is_mid_grey(look: &Look) -> bool {
    (look.mean - 128.0).abs() < 3.0
}

#[test]
fn a_file_that_starts_black_or_dull_is_right_from_its_first_bright_frame() {
    for (pixels, shift, start) in [
        (PixelFormat::Rggb10, 6, 0..1),
        (PixelFormat::Y10, 4, 0..1),
        (PixelFormat::Bggr12, 4, 10..200),
        (PixelFormat::Y12, 2, 10..900),
    ] {
        let start = scene(start, shift);
        let bright = scene(0..1 << pixels.bits(), shift);
        let frames = [start.clone(), start, bright.clone(), bright];
        let (looks, report) = play_file(pixels, &frames, |source| source);
        assert!(looks[2..].iter().all(is_mid_grey), "{pixels}: {looks:?}");
        let raw = raw_of(&report);
        assert!(raw["shift"] == shift && raw["shift_checked"] == true, "{raw}");
        assert_says(&report.warnings()[0], &[&format!("from 0 to {shift} at frame 2")]);
        assert_says(format!("{report:#}"), &[&format!("shift {shift} (as the samples show")]);
    }
}

#[test]
fn a_camera_that_starts_black_gets_its_shift_and_its_black_level_from_the_scene() {
    for (driver, shift) in [(Driver::Tegra, 5), (Driver::Tegra, 0), (Driver::Uvc, 6)] {
        let mut frames = vec![scene(0..1, 0); 15];
        frames.push(scene(64..1024, shift));
        let source = camera().gamma(crate::Gamma::Linear).auto_exposure(false);
        let (look, report) = capture(driver, b"RG10", frames, source);
        let raw = raw_of(&report);
        assert!(is_mid_grey(&look) && raw["shift"] == shift, "{look:?} {raw}");
        assert_eq!(raw["black_level"], 64);
    }
}

#[test]
fn a_shift_that_no_frame_settles_stays_the_default_and_is_said_to_be_unchecked() {
    let widened = [scene(28..228, 4)];
    let (looks, report) = play_file(PixelFormat::Rggb12, &widened, |source| source);
    assert!(is_mid_grey(&looks[0]) && raw_of(&report)["shift_checked"] == false, "{looks:?}");
    assert_says(&report, &["shift 0 (as V4L2 defines it; unchecked)", "fit 4 as well"]);

    let report = play_file(PixelFormat::Y10, &[scene(64..65, 0)], |source| source).1;
    assert_says(&report.warnings()[0], &["0, is unchecked", "no frame so far"]);
    let report = play_file(PixelFormat::Y10, &[scene(64..65, 6)], |source| source).1;
    assert_says(&report.warnings()[0], &["6, is a guess"]);
}

#[test]
fn a_shift_that_is_given_always_wins() {
    let (looks, report) = play_file(PixelFormat::Y12, &[scene(28..228, 4)], |it| it.shift(4));
    assert!(looks[0].mean < 9.0 && report.warnings().is_empty(), "{looks:?} {report}");

    let frames = vec![scene(0..1024, 6); 40];
    let (looks, report) = play_file(PixelFormat::Y10, &frames, |source| source.shift(0));
    assert!(looks.iter().all(|look| look.mean > 250.0) && raw_of(&report)["shift"] == 0);
    assert_says(&report.warnings()[0], &["seem to need --shift 6, not 0"]);
}

#[test]
fn a_shift_that_was_checked_is_checked_again() {
    let frames = [vec![scene(0..1024, 0); 5], vec![scene(0..1024, 6); 40]].concat();
    let (looks, report) = play_file(PixelFormat::Y10, &frames, |source| source);
    assert!(looks[34..].iter().all(is_mid_grey), "{looks:?}");
    assert_says(&report.warnings()[0], &["changed from 0 to 6"]);
}

#[test]
fn a_y16_camera_with_a_narrow_range_gets_a_window_and_says_so() {
    for samples in [29_315..31_015, 0..4096, 7000..9000] {
        let frames = vec![scene(0..1, 0), scene(samples, 0)];
        let (look, report) = capture(Driver::Uvc, b"Y16 ", frames.clone(), camera());
        assert!(is_mid_grey(&look) && look.levels_used == 256, "{look:?}");
        assert_says(&report, &["level window auto", "an automatic level window stretches them"]);

        for source in [camera().neutral(true), camera().auto_level_window(false)] {
            let (look, report) = capture(Driver::Uvc, b"Y16 ", frames.clone(), source);
            assert!(look.levels_used < 20 && report.warnings().is_empty(), "{look:?} {report}");
        }
    }
}

#[test]
fn a_y16_camera_that_only_started_in_the_dark_loses_its_window() {
    let frames = [vec![scene(0..900, 0); 15], vec![scene(0..50_000, 0); 14]].concat();
    let (look, report) = capture(Driver::Uvc, b"Y16 ", frames, camera());
    assert!((look.mean - 97.0).abs() < 2.0 && raw_of(&report)["level_window"].is_null());
    assert_says(&report.warnings()[0], &["had an automatic level window until frame"]);
}

#[test]
fn damaged_frames_do_not_cost_a_thermal_camera_its_window() {
    let thermal = scene(29_315..31_015, 0);
    let mut half_written = thermal.clone();
    half_written[thermal.len() / 2..].fill(0);
    for damaged in [half_written, scene(0..65_535, 0)] {
        let frames = [vec![damaged; 8], vec![thermal.clone(); 30]].concat();
        let (look, _) = capture(Driver::Uvc, b"Y16 ", [&frames[..], &frames].concat(), camera());
        assert!(is_mid_grey(&look) && look.levels_used > 240, "{look:?}");
    }
}

#[test]
fn a_window_that_misses_the_scene_is_warned_of_with_the_scenes_own_range() {
    let thermal = [scene(29_315..31_015, 0)];
    let warnings = |low, high| {
        let report = play_file(PixelFormat::Y16, &thermal, |it| it.level_window(low, high)).1;
        report.warnings().concat()
    };
    for (low, high) in [(20, 37), (40_000, 50_000)] {
        assert_says(warnings(low, high), &["outside the level window", "--level-window 293"]);
    }
    assert_eq!(warnings(30_900, 50_000), "");
}

#[test]
fn a_shift_that_is_given_for_packed_samples_is_warned_of() {
    let mut random = fastrand::Rng::with_seed(1);
    let packed = (0..SIZE.0 * SIZE.1 * 5 / 4).map(|_| random.u8(..)).collect();
    let report = capture(Driver::Uvc, b"Y10P", vec![packed], camera().shift(6)).1;
    assert_says(&report.warnings()[0], &["seem to need --shift 0, not 6"]);
}

#[test]
fn a_file_has_only_the_window_that_is_asked_for() {
    let thermal = [scene(29_315..31_015, 0)];
    let (looks, report) = play_file(PixelFormat::Y16, &thermal, |source| source);
    assert!(looks[0].levels_used < 9, "{looks:?}");
    assert_says(&report.warnings()[0], &["span only 293", "give --level-window auto or 293"]);

    let (looks, report) = play_file(PixelFormat::Y16, &thermal, |it| it.auto_level_window(true));
    assert!(is_mid_grey(&looks[0]) && looks[0].levels_used == 256 && report.warnings().is_empty());

    for (sample, level) in [(900, 0.0), (1000, 0.0), (1100, 51.0), (1500, 255.0), (4000, 255.0)] {
        let flat = [scene(sample..sample + 1, 4)];
        let options = |source: Source| source.shift(4).level_window(1000, 1500);
        let (looks, report) = play_file(PixelFormat::Y12, &flat, options);
        assert!(looks[0].mean == level && raw_of(&report)["level_window"] == "1000:1500");
    }
}

#[test]
fn saved_frames_keep_the_shift_and_the_window_that_each_had() {
    let frames = [scene(0..1, 0), scene(100..600, 6), scene(500..1000, 6), scene(0..300, 6)];
    let [file, saved] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, frames.concat()).unwrap();
    let source = Source::file(file.path()).size(SIZE.0, SIZE.1).format(PixelFormat::Y10);
    let live = pipeline(source.auto_level_window(true), 9).unpaced(true).keep(..);
    let seen = looks(live.save(saved.path()).overwrite(true).prepare().unwrap()).0;

    let (replayed, report) = play(Source::file(saved.path()));
    assert!(seen.len() == 4 && replayed == seen && raw_of(&report)["level_window"] == "saved");
    let neutral = play(Source::file(saved.path()).neutral(true)).0;
    assert!((neutral[2].mean - 187.0).abs() < 1.0, "{neutral:?}");

    let bytes = std::fs::read(&saved).unwrap();
    let last_label = bytes.windows(8).rposition(|text| text == br#""shift":"#).unwrap();
    let damaged = [&bytes[..last_label + 8], b"9", &bytes[last_label + 9..]].concat();
    std::fs::write(&saved, damaged).unwrap();
    let (replayed, report) = play(Source::file(saved.path()));
    assert_eq!(replayed, seen[..3]);
    assert_says(&report.warnings()[0], &["damaged after frame 2"]);
}
